
# Copyright (c) 2025, PostgreSQL Global Development Group

# Nodes whose columns differ for a moment
use strict;
use warnings FATAL => 'all';

use Retain::Divergence;
use Retain::Group;
use Test::More;

my $group = Retain::Group->create(
	2,
	conf => "conflict_retention_min_interval = 10ms\nlogical_decoding_work_mem = 64kB");
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);
my $to_a = $group->link($node_b, $node_a);

$group->on_all(
	'CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0);
	 ALTER TABLE t REPLICA IDENTITY FULL;
	 CREATE TABLE empty (id int PRIMARY KEY);
	 CREATE DOMAIN positive AS int CHECK (VALUE > 0)');
$group->subscribe;

sub clean_up
{
	$group->settle;
	$group->on_all('ALTER TABLE t DROP IF EXISTS c');
	$node_a->sql('DELETE FROM t WHERE id > 1; UPDATE t SET v = 0');
	$group->settle;
	return;
}

# a adds the column and runs its statements, b writes without it, then adds it.
sub add_on_both
{
	my ($on_a, $on_b, $column) = @_;

	clean_up();
	$to_b->stall;
	$node_a->sql($on_a);
	$node_b->sql($on_b);
	$to_a->catch_up;
	$node_b->sql("ALTER TABLE t ADD c $column");
	return;
}

add_on_both(
	'ALTER TABLE t ADD c int DEFAULT 5',
	'UPDATE t SET v = 1; INSERT INTO t VALUES (2, 0)',
	'int DEFAULT 2 + 3');
converges($group, 't', '(1,1,5) (2,0,5)', 'a constant default');

add_on_both('ALTER TABLE t ADD c int; UPDATE t SET c = 7',
	'UPDATE t SET v = 1', 'int');
reports($group, 'added_column:t', 'a value that the other node never saw');

add_on_both(
	'ALTER TABLE t ADD c int; ALTER TABLE t ALTER c SET DEFAULT 1',
	'INSERT INTO t VALUES (2, 0)', 'int');
reports($group, 'added_column:t', 'a default that came afterwards');

add_on_both('ALTER TABLE t ADD c int DEFAULT 1', 'SELECT', 'int DEFAULT 2');
reports($group, 'added_column:t added_column:t', 'different defaults');

foreach my $column (
	'timestamptz DEFAULT now()',
	'uuid DEFAULT gen_random_uuid()',
	'int GENERATED ALWAYS AS IDENTITY')
{
	clean_up();
	$group->on_all("ALTER TABLE t ADD c $column");
	reports($group, 'added_column:t added_column:t', $column);
}

clean_up();
$node_a->sql("SET timezone = 'Asia/Tokyo';
	ALTER TABLE t ADD c timestamptz DEFAULT '2000-01-01 00:00+00'");
$group->settle;
$node_b->sql("ALTER TABLE t ADD c timestamptz DEFAULT '2000-01-01 00:00+00'");
$group->on_all(
	'ALTER TABLE empty ADD made timestamptz DEFAULT now(), ADD n positive DEFAULT 1');
converges($group, '(SELECT id, extract(year FROM c + \'1 day\') FROM t)',
	'(1,2000)', 'defaults that leave no difference');

$node_a->sql('ALTER TABLE t DROP c, ADD c timestamptz');
reports($group, 'added_column:t', 'a column that one node adds anew');

# A column that stays local, and one that is taken back in a large transaction
clean_up();
$node_a->sql(
	'ALTER TABLE t ADD c float DEFAULT random(); ALTER TABLE t DROP c;
	 BEGIN; SAVEPOINT s; ALTER TABLE t ADD c int DEFAULT 1;
	 INSERT INTO t SELECT generate_series(2, 2000); ROLLBACK TO s; COMMIT');
$group->settle;
$node_b->sql('ALTER TABLE t ADD c float DEFAULT random()');
$node_a->sql('UPDATE t SET v = 1; INSERT INTO t VALUES (2, 0)');
converges($group, '(SELECT id, v FROM t)', '(1,1) (2,0)', 'a local column');

# Names
clean_up();
$group->on_all('ALTER TABLE t RENAME v TO w');
$node_a->sql('UPDATE t SET w = 1');
converges($group, 't', '(1,1)', 'a column that both rename');

$to_b->stall;
$node_a->sql('UPDATE t SET w = 2');
$group->on_all('ALTER TABLE t RENAME w TO v');
$node_b->sql('ALTER TABLE t ADD w int');
$group->settle;
$node_b->sql('ALTER TABLE t DROP w');
$node_a->sql('INSERT INTO t VALUES (2, 0)');
reports($group, 'added_column:t', 'a change that went to a stand-in');

$group->on_all('ALTER TABLE empty ADD m int');
$group->settle;
$node_a->sql(
	'ALTER TABLE empty RENAME m TO x; ALTER TABLE empty RENAME n TO m;
	 ALTER TABLE empty RENAME x TO n');
reports($group, 'renamed:empty', 'columns that trade names');

$group->stall;
$group->on_all(
	'ALTER TABLE t ADD c timestamptz DEFAULT now(); ALTER TABLE t RENAME TO t2');
reports($group, 'added_column:t2 added_column:t2', 'a table renamed after ADD');
$group->on_all('ALTER TABLE t2 RENAME TO t');

clean_up();
$node_a->sql('ALTER TABLE t ADD x int DEFAULT 1; ALTER TABLE t RENAME x TO c');
$node_b->sql('ALTER TABLE t ADD y int DEFAULT 2; ALTER TABLE t RENAME y TO c');
$node_a->sql('INSERT INTO t VALUES (2, 0)');
reports($group, 'added_column:t', 'columns added under two names');
$node_b->sql('UPDATE t SET v = 0');
reports($group, 'added_column:t', 'on the other node too');

$group->on_all(
	'ALTER TABLE empty ADD g int GENERATED ALWAYS AS (id * 2) STORED, ADD ts timestamp');
$node_a->sql('ALTER TABLE empty ALTER g DROP EXPRESSION');
$node_b->sql('INSERT INTO empty VALUES (1)');
$group->settle;
$node_b->sql('ALTER TABLE empty ALTER g DROP EXPRESSION; INSERT INTO empty VALUES (2)');
reports($group, 'added_column:empty', 'a row that only one node computed');

# Types
$node_b->configure(timezone => 'America/New_York');
$to_b->stall;
$node_a->sql("UPDATE empty SET ts = '2000-01-01'");
$group->on_all("SET timezone = 'UTC'; ALTER TABLE empty ALTER ts TYPE timestamptz");
reports($group, 'coerced_value:empty', 'a time that is read in another zone');

$group->on_all(
	"CREATE DOMAIN wide AS float8; ALTER TABLE empty ADD f wide, ADD s varchar(9);
	 CREATE DOMAIN digits AS varchar(9) CHECK (VALUE::int > 0)");
$node_a->sql("UPDATE empty SET f = 0.5, s = 'x1'");
reports($group, '', 'a domain on both nodes');
$node_b->sql('ALTER TABLE empty ALTER f TYPE real');
$node_a->sql('UPDATE empty SET f = 0.123456789012');
reports($group, 'coerced_value:empty', 'a domain that is wider than the type here');
$node_a->sql('ALTER TABLE empty ALTER s TYPE digits USING substr(s, 2)');
reports($group, 'rewritten_values:empty', 'a type that refuses the old values');

$group->on_all("CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE empty ADD e mood[]");
$node_a->sql("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'");
reports($group, 'rewritten_values:empty', 'an enum value that is renamed');

clean_up();
$node_a->sql('ALTER TABLE t ALTER v TYPE numeric(9, 2)');
$node_b->sql('UPDATE t SET v = 7');
$group->settle;
$node_b->sql('ALTER TABLE t ALTER v TYPE numeric(9, 2)');
converges($group, 't', '(1,7.00)', 'a wider type');

$node_a->sql('ALTER TABLE t ALTER v TYPE numeric; UPDATE t SET v = 1.234');
reports($group, 'coerced_value:t', 'a value that is rounded');

$node_b->sql(
	'ALTER TABLE t ALTER v TYPE numeric; UPDATE t SET v = 1;
	 ALTER TABLE t ALTER v TYPE real');
$group->settle;
$node_a->sql('UPDATE t SET v = 1.23456789012');
reports($group, 'coerced_value:t', 'a value that does not fit another type');

$node_a->sql('ALTER TABLE t ALTER v TYPE real USING v * 2');
reports($group, 'rewritten_values:t', 'values that ALTER TABLE computes');

$group->on_all('ALTER TABLE empty DROP f, REPLICA IDENTITY FULL');
foreach my $case (
	[ 'numeric(10, 2)', 'numeric(10, 1)', '1.20', '1.25' ],
	[ 'float8', 'real', '0.5', '0.123456789012' ],
	[ 'timestamp', 'timestamp(0)', '2000-01-01', '2000-01-01 00:00:00.4' ],
	[ 'timestamp', 'date', '2000-01-01', '2000-01-01 12:00' ],
	[ 'varchar(9)', 'varchar(2)', 'ab', 'ab ' ])
{
	my ($wide, $narrow, $fits, $altered) = @$case;
	my $there_and_back =
	  "ALTER TABLE empty ALTER w TYPE $narrow; ALTER TABLE empty ALTER w TYPE $wide";

	$group->on_all("ALTER TABLE empty ADD w $wide");
	$node_a->sql("UPDATE empty SET w = '$fits'; $there_and_back");
	reports($group, '', "$wide to $narrow, with a value that fits");
	$node_a->sql("UPDATE empty SET w = '$altered'; $there_and_back");
	reports($group, 'rewritten_values:empty', 'and with one that does not');

	$node_b->sql("UPDATE empty SET w = NULL; ALTER TABLE empty ALTER w TYPE $narrow");
	$group->settle;
	$node_a->sql("UPDATE empty SET w = '$altered'");
	reports($group, 'coerced_value:empty', 'which is also noticed on arrival');
	$group->on_all('ALTER TABLE empty DROP w');
}

$node_a->sql(
	"SELECT pg_logical_emit_message(true, 'pg_retain', m)
	 FROM unnest('{\"\", x, \"\\\\x5554463800ff00\"}'::bytea[]) m;
	 UPDATE t SET v = 3");
converges($group, 't', '(1,3)', 'messages that make no sense are ignored');

done_testing();
