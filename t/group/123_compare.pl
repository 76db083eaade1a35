
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_retain compare, with and without --repair.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(3);
my ($one, $two, $three) = $group->nodes;

$one->sql(<<'SQL');
CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code int UNIQUE, body text, size int GENERATED ALWAYS AS (length(body)) STORED);
CREATE TABLE "o'dd" ("a b" text, at timestamptz, v float8[], PRIMARY KEY ("a b", at)) PARTITION BY LIST ("a b");
CREATE TABLE part (v float8[], at timestamptz NOT NULL, "a b" text NOT NULL);
ALTER TABLE "o'dd" ATTACH PARTITION part DEFAULT;
CREATE TABLE log (id int, doc json);
CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE DEFERRABLE);
INSERT INTO t OVERRIDING SYSTEM VALUE SELECT g, g, 'x' FROM generate_series(1, 2000) g;
INSERT INTO "o'dd" VALUES ('x, "y"', '2020-01-01 00:00+00', '{0.1,NULL}');
INSERT INTO log VALUES (1, '{}'), (1, '{}'), (2, NULL);
SQL
$group->form;
$three->sql("ALTER DATABASE postgres SET datestyle = German; ALTER DATABASE postgres SET extra_float_digits = -10");

# Change one node alone.
sub damage
{
	my ($node, $sql) = @_;

	return $node->sql(
		"SET client_min_messages = error; SET pg_retain.local_ddl = on;
		 SELECT pg_replication_origin_create('damage'); SELECT pg_replication_origin_session_setup('damage'); $sql;
		 SELECT pg_replication_origin_session_reset(); SELECT pg_replication_origin_drop('damage')");
}

sub compared
{
	my ($status, $output) = run_program('compare', @_);

	return "$status\n$output";
}

is(compared($one), "0\nThe nodes are equal.\n", 'equal nodes, whatever their settings');

damage($two, "DELETE FROM t WHERE id = 5; UPDATE t SET code = -code WHERE id IN (6, 7); UPDATE t SET code = 13 + code WHERE code < 0");
damage($three, q{INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (3000, 3000); UPDATE "o'dd" SET v = '{0.2}';
				 TRUNCATE log; INSERT INTO log VALUES (1, '{}'), (2, NULL), (2, NULL)});

is(compared($one), <<'TEXT', 'each key is named');
1
public."o'dd" ("a b", at)=("x, \"y\"","2020-01-01 00:00:00+00"): node "c" has another row
public.log (doc, id)=("{}",1): node "c" lacks the row
public.log (doc, id)=(NULL,2): node "c" has a row too many
public.t (id)=(3000): node "c" has a row too many
public.t (id)=(5): node "b" lacks the row
public.t (id)=(6): node "b" has another row
public.t (id)=(7): node "b" has another row
Differences from node "a": 7.
TEXT
like(compared($one, '--progress'), qr/comparing table 4 of 4, public.t/, 'progress');
isnt($two->sql('TABLE retain.divergences'), '', 'the errors stay');

my @before = $group->digests;

like(compared($one, '--repair'), qr/^0\n.*equal now/s, 'a repair');
is($group->differences . ($group->digests)[1], $before[0], 'makes the others match, and clears the errors');
is($two->sql("SELECT key, local_row -> 'code', remote_row -> 'code' FROM retain.conflicts WHERE conflict_type = 'repair' AND key = '{\"id\": 7}'"),
	'{"id": 7}|6|7', 'it records what it replaced');
is($two->sql('SELECT count(*) FROM pg_replication_origin'), 2, 'and leaves no origin');

# Run compare, and have the code write once it has its snapshots and is at table t.
sub amid
{
	my ($code, $first, $wrong, @options) = @_;
	my $holder = $wrong->background_psql('postgres');
	my $output = '';

	$holder->query_safe('BEGIN; SELECT FROM t WHERE id = 10 FOR UPDATE');

	my $run = start_program(\$output, 'compare', $first, @options);

	$wrong->wait_until("SELECT count(*) FROM pg_stat_activity WHERE query ~ '^SELECT retain._repair' AND wait_event_type = 'Lock'", '1');
	$code->($holder);
	$holder->query_safe('COMMIT');
	$holder->quit;
	$run->finish or die $output;
	return;
}

damage($two, "UPDATE t SET body = 'wrong' WHERE id IN (10, 11, 12); DELETE FROM t WHERE id IN (13, 14)");
amid(
	sub {
		$_[0]->query_safe("UPDATE t SET body = 'held' WHERE id = 10");
		$two->sql("UPDATE t SET body = 'local' WHERE id = 11");
		$three->sql("UPDATE t SET body = 'remote' WHERE id = 12; DELETE FROM t WHERE id = 13");
		$group->link($three, $two)->catch_up;
	},
	$one, $two, '--repair');
is($group->differences . $two->rows('(SELECT id, body FROM t WHERE id BETWEEN 10 AND 14)'),
	'(10,held) (11,local) (12,remote) (14,x)', 'writes during a repair stand');
is($two->sql("SELECT string_agg(key ->> 'id', ',') FROM retain.conflicts WHERE conflict_type = 'repair' AND (key -> 'id')::int BETWEEN 10 AND 14"),
	14, 'and are never touched');

$one->sql('INSERT INTO seat VALUES (1, 1), (2, 2)');
$group->settle;
damage($two, 'UPDATE seat SET place = 3 - place');
must_run('compare', $one, '--repair');
is($two->sql("SELECT count(*) FROM retain.conflicts WHERE relid = 'seat'::regclass AND remote_row IS NULL") . $two->rows('seat'),
	'1(1,1) (2,2)', 'a row is emptied sooner than break a deferrable constraint');

damage($two, 'CREATE FUNCTION f() RETURNS int RETURN 1');
like(compared($one), qr/^0\n.*warning: unlike node "a", node "b" has function public.f\(\)/, 'an object that only one has');
damage($two, 'DROP FUNCTION f; ALTER TABLE t ADD extra int');
like(compared($one), qr/^1\npublic.t: node "b" has other columns/, 'another schema');
like(compared($one, '--repair'), qr/^2\n.*only rows can be repaired/s, 'cannot be repaired');
damage($two, 'ALTER TABLE t DROP extra');

$group->link($one, $two)->stall;
like(run_out_of_time(qr/disabled/, 'compare', $three),
	qr/^2\n.*node "b" has not got all changes in time: .*"pg_retain_a" is disabled/, 'a link that is down');
$two->stop;
like(compared($one), qr/^2\n.*could not reach/, 'a node that is');
like(compared($one, '--nonsense'), qr/^2\n/, 'a bad option');
$three->set_standby_mode;
$three->restart;
like(compared($three), qr/^2\n.* is a standby/, 'a standby');
$_->stop for $one, $three;

# A pair that was made by hand
$group = Retain::Group->create(2, prefix => 'hand_');
($one, $two) = $group->nodes;
$one->sql('CREATE TABLE t (id int PRIMARY KEY, v int)');
$two->sql('CREATE TABLE t (own int NOT NULL DEFAULT 7, v int, id int PRIMARY KEY); INSERT INTO t VALUES (1, 0, 10)');
$one->sql('INSERT INTO t VALUES (10, 1), (11, 1), (12, 1)');
$group->subscribe(for => 'TABLE t');
like(compared($one), qr/^1\n.*Differences from database "postgres" at .*: 3/s, 'a pair');

amid(sub { $one->sql('DELETE FROM t WHERE id = 11'); $group->link($one, $two)->catch_up }, $one, $two,
	'--repair', '--peer', $two);
is($two->rows('t'), '(1,1,10) (7,1,12)', "its node's own columns stay");
is($two->sql("SELECT count(*) FROM retain.conflicts WHERE conflict_type = 'repair'"), 2, 'and no deleted row comes back');

# A table that the subscriptions do not have yet
$_->sql('CREATE TABLE late (id int PRIMARY KEY)') for $one, $two;
$one->sql('ALTER PUBLICATION ' . $one->sql('SELECT pubname FROM pg_publication') . ' ADD TABLE late; INSERT INTO late VALUES (1)');
$two->wait_until("SELECT count(*) > 0 FROM retain.divergences WHERE relid = 'late'::regclass");
like(compared($one), qr/^1\npublic.late \(id\)=\(1\)/, 'is compared if it has a record');

done_testing();
