
# Copyright (c) 2025, PostgreSQL Global Development Group

# A second unique constraint does not stop apply, and the nodes keep the same row.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$one->sql(<<'SQL');
CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE, v int, big text STORAGE EXTERNAL);
CREATE TABLE ranks (id int PRIMARY KEY, rank int UNIQUE DEFERRABLE);
CREATE TABLE stays (id int PRIMARY KEY, days int4range, EXCLUDE USING gist (days WITH &&));
CREATE TABLE names (id text PRIMARY KEY, name text, folded text GENERATED ALWAYS AS (lower(name)) STORED UNIQUE);
CREATE ROLE reader;
SQL
$two->sql('CREATE ROLE reader');
$group->form;

# Whoever follows a node must never be sent a duplicate either.
my $follower = Retain::Pair->create(prefix => 'cdc_', publisher => $one, name => 'cdc');

$follower->on_subscriber('CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE, v int, big text)');
$follower->subscribe(for => 'TABLE t', with => 'origin = any, retain_dead_tuples = off');

my $emails = '(SELECT id, email FROM t)';
my $losers = "SELECT DISTINCT key ->> 'id' FROM retain.conflicts WHERE conflict_type = 'unique_collision'";

# Run statements on either node while they are apart.
sub apart
{
	my (@steps) = @_;

	$group->stall;
	while (my ($node, $sql) = splice @steps, 0, 2)
	{
		$node->sql($sql);
	}
	return $group->come_to_rest;
}

# Check the rows, and the keys that either node has on record.  Then clear both.
sub outcome_is
{
	my ($rows, $expected, $lost, $name) = @_;
	my %keys = map { $_ => 1 } map { split /\n/ } $group->on_all($losers);

	is_deeply([ $group->rows($rows), join(' ', sort keys %keys) ], [ $expected, $expected, $lost ], $name);
	$group->on_all("SELECT retain.dismiss(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace");
	$one->sql('DELETE FROM t; DELETE FROM ranks');
	return $group->settle;
}

apart($one, "INSERT INTO t VALUES (1, 'x')", $two, "INSERT INTO t VALUES (2, 'x')");
outcome_is($emails, '(1,x)', '2', 'the row with the higher key goes');

$one->sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')");
$group->settle;
apart($one, "UPDATE t SET email = 'x' WHERE id = 2", $two, "UPDATE t SET email = 'x' WHERE id = 1");
outcome_is($emails, '(1,x)', '2', 'also after updates');

apart(
	$one, "INSERT INTO t VALUES (2, 'x'); UPDATE t SET email = 'y'",
	$two, "INSERT INTO t VALUES (1, 'x')");
outcome_is($emails, '(1,x) (2,y)', '', 'a value that was given up is no collision');

apart(
	$one, "INSERT INTO t VALUES (2, 'x'); UPDATE t SET id = 3; DELETE FROM t",
	$two, "INSERT INTO t VALUES (4, 'x')");
outcome_is($emails, '(4,x)', '', 'nor is one of a row that has gone');

$one->sql('INSERT INTO ranks SELECT g, g FROM generate_series(1, 3) g; UPDATE ranks SET rank = rank % 3 + 1');
$group->settle;
is($two->sql('SELECT queued_rows FROM retain.node'), 0, 'values are swapped within their transaction');
apart($one, 'INSERT INTO ranks VALUES (5, 9)', $two, 'INSERT INTO ranks VALUES (4, 9)');
outcome_is('ranks', '(1,2) (2,3) (3,1) (4,9)', '5', 'a deferrable constraint');

apart($one, "INSERT INTO stays VALUES (1, '[1,9)')", $two, "INSERT INTO stays VALUES (2, '[1,3)'), (3, '[5,7)')");
outcome_is('stays', '(1,"[1,9)")', '2 3', 'an exclusion constraint');

$one->sql("INSERT INTO names VALUES ('a', '1'), ('B', '2')");
$group->settle;
apart($one, "UPDATE names SET name = 'X' WHERE id = 'a'", $two, "UPDATE names SET name = 'x' WHERE id = 'B'");
outcome_is('names', '(B,x,x)', 'a', 'a generated column, and keys by their bytes');

# With one link down, one node decides alone, for either row.
foreach my $ids ([ 1, 2 ], [ 2, 1 ])
{
	my ($ours, $theirs) = @$ids;

	$group->stall;
	$one->sql("INSERT INTO t VALUES ($ours, 'x', $ours, repeat('z', 5000))");
	$two->sql("INSERT INTO t VALUES ($theirs, 'x', $theirs, repeat('z', 5000))");
	$group->link($two, $one)->release;
	is( $one->wait_until(
			"SELECT r.v, length(r.big), index_name FROM retain.conflicts, retain.populate_record(NULL::t,
			   CASE outcome WHEN 'applied' THEN local_row ELSE remote_row END) r
			 WHERE conflict_type = 'unique_collision'", qr/./),
		'2|5000|t_email_key',
		"the loser is kept whole (ours is $ours)");
	$group->come_to_rest;
	next if $ours == 2;
	outcome_is($emails, '(1,x)', '2', 'and the other node follows');
}

$one->configure('pg_retain.history_duration' => 1);
$one->wait_until("SELECT count(*) FROM retain.conflicts WHERE conflict_type <> 'unique_collision'", '0');
$one->wait_until("SELECT max(conflict_time) < now() - interval '3 s' FROM retain.conflicts");

my $command = $one->sql("SELECT command FROM retain.check() WHERE finding = 'unique_collision' AND object = 'public.t'");

like($one->sql($command), qr/"email": "x"/, 'it outlasts the history, and retain.check() leads to it');
$one->configure('pg_retain.history_duration' => undef);
like($one->error("SET ROLE reader; SELECT retain.dismiss('t')"), qr/must be owner/, 'the owner dismisses it');
is($one->sql(q{SELECT retain.dismiss('t', '{"id": 1}'), retain.dismiss('t', '{"id": 2}')}), '0|1', 'by its key');
is($one->sql("SELECT count(*) FROM retain.check('3 min')"), 0, 'which ends the finding');
$one->sql('DELETE FROM t');
$group->settle;

# Neither row is ever older than a round.
$group->stall;

my @writers = map { $_->background_psql('postgres') } $one, $two;

$writers[$_]->query_until(
	qr/started/, "INSERT INTO t VALUES ($_, 'x', 0);\n\\echo started
	DO \$\$ BEGIN WHILE (SELECT count(*) = 0 FROM ranks) LOOP
	  UPDATE t SET v = v + 1 WHERE id = $_; COMMIT; PERFORM pg_sleep(0.001);
	END LOOP; END \$\$;\n") for 0, 1;
$group->release;
ok($two->wait_until('SELECT array_agg(id) FROM t', '{0}'), 'rows that change all the time get their verdict');
$one->sql('INSERT INTO ranks VALUES (1, 1)');
$_->quit for @writers;
$group->come_to_rest;
outcome_is($emails, '(0,x)', '1', 'the same on both nodes');

$follower->catch_up;
is( join('', map { $_->sql('SELECT sum(apply_error_count) FROM pg_stat_subscription_stats') } $one, $two, ($follower->nodes)[1]),
	'000', 'apply never failed, here or downstream');

done_testing();
