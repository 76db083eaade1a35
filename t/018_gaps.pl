
# Copyright (c) 2025, PostgreSQL Global Development Group

# Ways to lose a delete that no local command on the table announces
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('CREATE TABLE u (id int PRIMARY KEY, v int)');
$sub->sql('CREATE UNLOGGED TABLE u (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t VALUES (1, 0), (2, 0); INSERT INTO u TABLE t');
$pair->subscribe;

sub admits
{
	my ($cause, $name) = @_;

	like($pair->verdict_log, qr/may have been deleted.*$cause/, $name);
	$pair->wait_until_ready;
	return;
}

$pair->race('UPDATE u SET v = 1', 'DELETE FROM u', then => sub { $sub->crash });
admits('emptied the unlogged table', 'a crash');

# The other slot still holds an update that this one has applied and forgotten.
$pub->sql("SELECT pg_create_logical_replication_slot('behind', 'pgoutput')");
$pair->race('UPDATE t SET v = 1 WHERE id = 1', 'DELETE FROM t WHERE id = 1');
$pair->wait_for_horizon;
$pair->stall;
$sub->sql(
	"VACUUM t;
	 SELECT pg_replication_origin_advance(roname, '0/0')
	 FROM pg_replication_origin");
$pair->alter("SET (slot_name = 'behind')");

my $offset = $sub->log_offset;

$pair->release;
$pair->verdict($offset);
admits('another publisher or slot', 'a new slot');

# The publisher has row 2 again without sending it, as if it had come from us.
$pair->race(
	"TRUNCATE t;
	 SELECT pg_replication_origin_create('peer');
	 SELECT pg_replication_origin_session_setup('peer');
	 INSERT INTO t VALUES (2, 0);
	 SELECT pg_replication_origin_session_reset();
	 UPDATE t SET v = 1",
	'DELETE FROM t');
admits('truncated by the publisher', 'a replicated TRUNCATE');

$pair->stall;
$sub->sql('CREATE DATABASE clone TEMPLATE postgres', 'template1');
is( $sub->sql(
		"INSERT INTO t VALUES (9, 0); DELETE FROM t; VACUUM t;
		 SELECT pg_relation_size('t')", 'clone'),
	'0',
	'a copy of the database retains nothing');

$sub->configure(max_worker_processes => 0);
$sub->restart;
is( $pair->status('retention_active, waiting_for'),
	'f|setting max_worker_processes',
	'retention stops when no launcher can enforce the limits');

done_testing();
