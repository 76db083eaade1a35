
# Copyright (c) 2025, PostgreSQL Global Development Group

# Commands that rewrite, move, freeze or restamp rows, behind a backlog
use strict;
use warnings FATAL => 'all';

use Retain::Divergence;
use Retain::Group;
use Test::More;

my $group = Retain::Group->create(
	2,
	conf => "conflict_retention_min_interval = 10ms\nallow_in_place_tablespaces = on");
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);

$group->on_all(
	"CREATE TABLESPACE other LOCATION '';
	 CREATE TABLE t (id int PRIMARY KEY, v int);
	 CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	 CREATE TABLE rest (v text, id int NOT NULL);
	 ALTER TABLE p ATTACH PARTITION rest DEFAULT;
	 ALTER TABLE p REPLICA IDENTITY FULL;
	 ALTER TABLE rest REPLICA IDENTITY FULL");
$group->subscribe(wait => 0);

# Start with rows 1 and 2, a clean slate and apply stopped.
sub start_over
{
	my ($table) = @_;

	# One node at a time, or a delete could deadlock with the other's apply.
	$node_b->sql("DELETE FROM $table");
	$group->settle;
	$node_a->sql("DELETE FROM $table");
	$node_a->sql("INSERT INTO $table VALUES (1, 0), (2, 0)");
	$group->settle;
	$group->wait_until_ready;
	$group->stall;
	return;
}

# An update of both rows is on its way when row 2 is deleted.
sub race
{
	my ($table) = @_;

	start_over($table);
	$node_a->sql("UPDATE $table SET v = 1");
	$node_b->sql("DELETE FROM $table WHERE id = 2");
	return;
}

foreach my $command (
	'VACUUM FULL t; GRANT SELECT ON t TO PUBLIC',
	'CLUSTER t USING t_pkey',
	'VACUUM FREEZE t',
	'REINDEX TABLE t; REINDEX TABLE CONCURRENTLY t',
	'ALTER TABLE t SET TABLESPACE other; ALTER INDEX t_pkey SET TABLESPACE other',
	'ALTER TABLE t SET TABLESPACE pg_default; BEGIN; CLUSTER t; ROLLBACK')
{
	race('t');
	$node_b->sql($command);
	converges($group, 't', '(1,1)', $command);
}

# A rewrite stops apply only if it has hidden a later write.
start_over('t');
$node_a->sql('INSERT INTO t VALUES (3, 7); UPDATE t SET v = 1 WHERE id = 1');
$group->on_all('ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE bigint');
$node_b->sql('ALTER TABLE t ALTER v TYPE int');
converges($group, 't', '(1,1) (2,0) (3,7)', 'rewrites that hide nothing');
$node_a->sql('ALTER TABLE t ALTER v TYPE int');

my $rewrite = 'ALTER TABLE t ALTER v TYPE int USING v + 0';

race('t');
$node_b->sql("$rewrite; $rewrite");
accept_gap($to_b, 'the table was rewritten');
reports($group, 'accepted_gap:t', 'a rewrite that hides a delete');

start_over('t');
$node_a->sql('UPDATE t SET v = 1');
$node_b->sql("BEGIN; $rewrite; UPDATE t SET v = 2; COMMIT");
accept_gap($to_b, 'the table was rewritten');
reports($group, 'accepted_gap:t', 'a write in the rewriting transaction');

# What pg_repack does
sub exchange_files
{
	my ($one, $other) = @_;

	return "UPDATE pg_class c SET relfilenode = o.relfilenode, reltablespace = o.reltablespace
			FROM pg_class o
			WHERE (c.relname, o.relname) IN (('$one', '$other'), ('$other', '$one'));";
}

race('t');
$node_b->sql(
	"BEGIN; SELECT pg_replication_origin_create('quiet');
	 SELECT pg_replication_origin_session_setup('quiet');
	 CREATE TABLE copy AS TABLE t;"
	  . exchange_files('t', 'copy')
	  . 'DROP TABLE copy; REINDEX TABLE t; COMMIT');
accept_gap($to_b, "the table's file was replaced");
reports($group, 'accepted_gap:t', 'a file that is replaced');

# It repeats the latest changes on the copy, so deletes get its time too.
start_over('t');
$node_b->sql('DELETE FROM t WHERE id = 2');
$node_a->sql('UPDATE t SET v = 1 WHERE id = 2');
$node_b->sql(
	"SELECT pg_replication_origin_session_setup('quiet');
	 CREATE TABLE copy AS TABLE t; INSERT INTO copy VALUES (2, 0);
	 ALTER TABLE copy ADD PRIMARY KEY (id);
	 BEGIN; DELETE FROM copy WHERE id = 2;"
	  . exchange_files('t', 'copy')
	  . exchange_files('t_pkey', 'copy_pkey')
	  . 'DROP TABLE copy; COMMIT');
accept_gap($to_b, "the table's file was replaced");
reports($group, 'accepted_gap:t', 'a delete in a file that is replaced');

race('t');
$node_b->sql('CREATE UNIQUE INDEX CONCURRENTLY copy ON t (id);'
	  . exchange_files('t_pkey', 'copy')
	  . 'DROP INDEX copy');
converges($group, 't', '(1,1)', "a key's file that is replaced");

# TRUNCATE
start_over('t');
$node_b->sql('INSERT INTO t VALUES (3, 0); UPDATE t SET v = 1');
$node_a->sql('TRUNCATE t; INSERT INTO t VALUES (4, 0), (5, 0)');
$node_b->sql(
	'UPDATE t SET v = 2 WHERE id = 2; INSERT INTO t VALUES (5, 2), (6, 2);
	 DELETE FROM t WHERE id = 5');
converges($group, 't', '(2,2) (4,0) (6,2)', 'a concurrent TRUNCATE');

start_over('p');
$node_a->sql("TRUNCATE p; INSERT INTO p VALUES (3, 'a')");
$node_b->sql("TRUNCATE p; INSERT INTO p VALUES (4, 'b')");
$node_a->sql("INSERT INTO p VALUES (5, 'a')");
converges($group, 'p', '(4,b) (5,a)', 'TRUNCATE on both nodes');

start_over('p');
$node_a->sql('TRUNCATE rest');
reports($group, 'withheld:p', 'TRUNCATE of a partition, which is not sent');

# Partitions
sub create_low
{
	return 'CREATE TABLE low PARTITION OF p FOR VALUES FROM (10) TO (20);';
}

start_over('p');
$node_a->sql("INSERT INTO p VALUES (10, 'a')");
$node_b->sql("INSERT INTO p VALUES (10, 'b'); DELETE FROM p WHERE id = 10");
$node_b->sql(create_low());
converges($group, 'p', '(1,0) (2,0)',
	'a new partition has the deletes of the default one');
is( $node_b->sql("SELECT relreplident FROM pg_class WHERE relname = 'low'"),
	'f', 'and its replica identity');

$node_a->sql(create_low());
start_over('p');
$node_a->sql("INSERT INTO p VALUES (3, 'a')");
$group->on_all(
	'DROP TABLE low; CREATE TABLE low (LIKE p);
	 ALTER TABLE p ATTACH PARTITION low FOR VALUES FROM (10) TO (20);
	 ALTER TABLE p DETACH PARTITION low; DROP TABLE low');
converges($group, 'p', '(1,0) (2,0) (3,a)', 'empty partitions come and go');

start_over('p');
$node_a->sql(create_low() . "INSERT INTO p VALUES (10, 'a')");
$node_b->sql(
	'BEGIN;' . create_low() . "COPY low FROM STDIN FREEZE;\n10\tb\n\\.\nCOMMIT;");
converges($group, 'p', '(1,0) (2,0) (10,b)', 'COPY FREEZE');

$node_a->sql('ALTER TABLE p DETACH PARTITION low');
reports($group, 'partition:p', 'rows leave with a partition');
$node_a->sql('ALTER TABLE p ATTACH PARTITION low FOR VALUES FROM (10) TO (20)');
reports($group, 'partition:p', 'rows come with a partition');

$group->stall;
$node_b->sql('DELETE FROM low; DROP TABLE low');
reports($group, 'partition:p', 'a tombstone leaves with a partition');

$node_b->sql('ALTER TABLE t SET UNLOGGED');
reports($group, 'unlogged:t', 'a table that is no longer logged');
like(
	$node_b->sql(
		"SELECT command FROM retain.check() WHERE severity = 'error'"),
	qr/^ALTER TABLE public.t SET LOGGED;$/,
	'which is an error for as long as it lasts');

done_testing();
