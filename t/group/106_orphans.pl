
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check() finds the rows whose foreign key a conflict has broken.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$one->sql(<<'SQL');
CREATE TABLE parent (id int PRIMARY KEY, code text COLLATE "C" UNIQUE);
CREATE TABLE child (id int PRIMARY KEY, parent bigint REFERENCES parent ON DELETE CASCADE,
                    "the code" text COLLATE "POSIX" REFERENCES parent (code) ON UPDATE CASCADE);
CREATE TABLE tree (a int, b int, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
CREATE TABLE branch (b int NOT NULL, a int NOT NULL);
ALTER TABLE tree ATTACH PARTITION branch DEFAULT;
CREATE TABLE fruit (id int PRIMARY KEY, a int, b int, FOREIGN KEY (a, b) REFERENCES tree) PARTITION BY LIST (id);
CREATE TABLE basket PARTITION OF fruit DEFAULT;
INSERT INTO parent SELECT g, g FROM generate_series(1, 3000) g;
INSERT INTO child VALUES (1, 1, NULL), (2, NULL, '2');
INSERT INTO tree VALUES (1, 2), (2, 1);
SQL
$group->form;

my $commands = "SELECT command FROM retain.check() WHERE finding = 'orphans'";
my $reads = "SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class WHERE relname ~ '^(parent|child)'";

sub check_reads_nothing
{
	my ($name) = @_;

	return is_deeply([ $group->on_all("BEGIN; $commands; $reads") ], [ 0, 0 ], $name);
}

# Both nodes must report these rows, and nothing once they have been deleted.
sub orphans_are
{
	my ($first, $second, $expected, $name) = @_;

	$group->stall;
	$one->sql($first);
	$two->sql($second);
	$group->come_to_rest;
	is_deeply([ map { $_->sql($_->wait_until($commands, qr/./)) } $one, $two ], [ $expected, $expected ], $name);

	$one->sql('DELETE FROM child WHERE id > 2; DELETE FROM fruit');
	$group->settle;
	return is_deeply([ $group->on_all($commands) ], [ '', '' ], "$name: mended");
}

$one->sql("DELETE FROM parent WHERE id = 1; UPDATE parent SET code = 'new' WHERE id = 2");
$group->settle;
check_reads_nothing('changes that cascade leave nothing to check');

orphans_are('DELETE FROM parent WHERE id = 3', 'INSERT INTO child VALUES (3, 3)', '3|3|', 'a deleted parent');
orphans_are("UPDATE parent SET code = 'other' WHERE id = 4",
	"INSERT INTO child VALUES (4, NULL, '4')", '4||4', 'a changed one');
orphans_are(
	"INSERT INTO parent VALUES (-1, 'same')",
	"INSERT INTO parent VALUES (0, 'same'); INSERT INTO child VALUES (5, 0)",
	'5|0|', 'the loser of a collision, whose children stay');
orphans_are('DELETE FROM parent WHERE id > 10', 'INSERT INTO child VALUES (6, 3000)', '6|3000|', 'one of many');
orphans_are('DELETE FROM tree WHERE a = 1', 'INSERT INTO fruit VALUES (1, 1, 2), (2, 2, 1), (3, 7, NULL)',
	'1|1|2', 'partitions');
orphans_are('TRUNCATE tree, fruit', 'INSERT INTO fruit VALUES (4, 2, 1)', '4|2|1', 'a TRUNCATE');
check_reads_nothing('tables that were found clean are not read again');

# Planning the query runs code of the table's owner.
$two->sql(
	"SET pg_retain.local_ddl = on;
	 CREATE FUNCTION meddle() RETURNS int IMMUTABLE LANGUAGE sql
	   AS 'SELECT length(set_config(''test.meddled'', ''yes'', false))';
	 CREATE INDEX ON child ((id + meddle()))");

$group->stall;
$one->sql('DELETE FROM parent WHERE id = 5');
$two->sql('INSERT INTO child VALUES (7, 5)');
$group->settle;
$two->crash;
like($two->sql("SET default_transaction_read_only = on; SET ROLE pg_monitor; $commands"),
	qr/FROM ONLY public.child/, 'a monitor sees them, also after a crash');
like($two->sql("$commands; SELECT current_setting('test.meddled', true)"), qr/;$/, 'the caller keeps its settings');

done_testing();
