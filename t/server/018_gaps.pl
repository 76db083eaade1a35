
# Copyright (c) 2025, PostgreSQL Global Development Group

# Ways to lose a delete that no local command on the table announces
use strict;
use warnings FATAL => 'all';
use File::Path qw(rmtree);
use File::Path qw(rmtree);
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('CREATE TABLE u (id int PRIMARY KEY, v int)');
$sub->sql('CREATE UNLOGGED TABLE u (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); INSERT INTO u TABLE t');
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
sub change_slot
{
	my ($id, $name) = @_;

	$pub->sql(
		"SELECT pg_create_logical_replication_slot('behind_$id', 'pgoutput');
		 UPDATE t SET v = 1 WHERE id = $id");
	$pair->catch_up;
	$sub->sql("DELETE FROM t WHERE id = $id");
	$pair->wait_for_horizon;
	$pair->stall;
	$sub->sql(
		"VACUUM t;
		 SELECT pg_replication_origin_advance(roname, '0/0')
		 FROM pg_replication_origin");
	$pair->alter("SET (slot_name = 'behind_$id')");

	my $offset = $sub->log_offset;

	$pair->release;
	$pair->verdict($offset);
	admits('another publisher or slot', $name);
	return;
}

change_slot(1, 'a new slot');

# The state is lost, and the worker starts before there is room for a new one.
$sub->sql("SELECT pg_create_physical_replication_slot('in_the_way')");
$sub->stop;
rmtree($sub->data_dir . '/pg_replslot/pg_conflict_detection');
$sub->append_conf('postgresql.conf', 'max_replication_slots = 1');
$sub->start;
$pair->catch_up;
$sub->sql("SELECT pg_drop_replication_slot('in_the_way')");
$pair->wait_until_ready;
change_slot(3, 'a new slot, when the old one was never recorded');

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

# The worker runs before there is a free slot, and so before there is any state.
{
	my $late = Retain::Pair->create(prefix => 'late_');
	my ($source, $node) = $late->nodes;

	$late->subscribe;
	$node->sql("SELECT pg_create_physical_replication_slot('other')");
	$node->stop;
	rmtree($node->data_dir . '/pg_replslot/pg_conflict_detection');
	$node->append_conf('postgresql.conf', 'max_replication_slots = 1');
	$node->start;
	$late->catch_up;
	$node->sql("SELECT pg_drop_replication_slot('other')");
	$late->wait_until_ready;

	# No round can end, and so close a gap, while this clock is behind.
	$late->stall;
	$source->set_clock(-3600);
	$source->restart;
	$late->release;
	$late->catch_up;
	is($late->status('incomplete_reason'), '', 'the next worker opens no gap');
}

done_testing();
