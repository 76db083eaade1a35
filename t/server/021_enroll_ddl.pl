
# Copyright (c) 2025, PostgreSQL Global Development Group

# Verdicts after commands that enroll a table, release it or open a gap
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pub->sql(
	q(CREATE TABLE p (id int PRIMARY KEY, v int);
	  CREATE TABLE keyless (id int, v int);
	  ALTER TABLE keyless REPLICA IDENTITY FULL));
$sub->sql(
	q(CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
	  CREATE TABLE pd PARTITION OF p DEFAULT;
	  CREATE TABLE keyless (id int, v int)));
$pair->subscribe;

my $id = 0;

# Race an update and a delete of a new row; add the cause of a gap, if any.
sub race
{
	my ($table, %params) = @_;

	$id++;
	$pub->sql("INSERT INTO $table VALUES ($id)");
	$pair->wait_until_ready;

	my $verdict = $pair->race("UPDATE $table SET v = 1 WHERE id = $id",
		"DELETE FROM $table WHERE id = $id", %params);

	return $pair->verdict_log =~ /(.*may have been deleted.*)/
	  ? "$verdict: $1"
	  : $verdict;
}

# Bounds that take just the row of the next race
sub next_bounds
{
	return sprintf 'FOR VALUES FROM (%d) TO (%d)', $id + 1, $id + 2;
}

$sub->sql('CREATE TABLE created PARTITION OF p ' . next_bounds());
is(race('p'), 'update_deleted', 'a new partition');

$sub->sql(
	q(CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler;
	  CREATE TABLE attached (v int, id int NOT NULL) USING heap2;
	  ALTER TABLE p ATTACH PARTITION attached ) . next_bounds());
is(race('p'), 'update_deleted', 'an attached one, of heap by another name');

$pair->stall;
is( $sub->sql(
		"INSERT INTO p VALUES ($id); DELETE FROM attached;
		 ALTER TABLE p DETACH PARTITION attached;
		 VACUUM attached; SELECT pg_relation_size('attached')"),
	0,
	'a detached one retains nothing');
$pair->release;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pair->refresh;
is(race('t'), 'update_deleted', 'a table that REFRESH added');

# Without a key, detection compares the value in the TOAST table.
$pair->on_both(
	q(ALTER TABLE keyless ADD COLUMN big text;
	  ALTER TABLE keyless ALTER big SET STORAGE EXTERNAL,
		ALTER big SET DEFAULT repeat('x', 9000)));
is(race('keyless'), 'update_deleted', 'a new TOAST table');
$sub->sql('ALTER TABLE keyless ALTER v TYPE bigint');
is(race('keyless'), 'update_deleted', 'the TOAST table after a rewrite');

foreach my $case (
	[ 'TRUNCATE t', 'truncated' ],
	[ 'ALTER TABLE t ALTER v TYPE bigint', 'rewritten' ])
{
	like(race('t', then => $case->[0]),
		qr/^update_missing: .*$case->[1]/, $case->[0]);
}

$sub->sql('CREATE TABLE dropped PARTITION OF p ' . next_bounds());
like(
	race('p', then => 'DROP TABLE dropped'),
	qr/^update_missing: .*partition that was dropped/,
	'the default partition knows nothing of a dropped one');
like(
	race('p',
		then => 'CREATE TABLE late PARTITION OF p ' . next_bounds()),
	qr/^update_missing: .*retention began/,
	'nor does a new partition of the default one');

$pair->wait_until_ready;
my $offset = $sub->log_offset;
$pub->sql("UPDATE t SET v = 2 WHERE id = (SELECT max(id) FROM t)");
is($pair->verdict($offset), 'update_missing', 'a row that is long gone');
unlike($pair->verdict_log, qr/may have been deleted/, 'the gap has closed');

done_testing();
