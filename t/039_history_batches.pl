
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.conflicts is written in batches
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	publisher => { conf => 'debug_logical_replication_streaming = immediate' },
	subscriber => { conf => 'shared_preload_libraries = pg_retain' });
my ($pub, $sub) = $pair->nodes;

# Deleting any of these rows is a conflict.
$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
$pub->sql('INSERT INTO t SELECT generate_series(1, 9000)');
$pair->subscribe(
	with => 'copy_data = off, retain_dead_tuples = off, two_phase = on');
$sub->wait_until("SELECT subtwophasestate = 'e' FROM pg_subscription");

sub remove
{
	return "DELETE FROM t WHERE id BETWEEN $_[0] AND $_[1];";
}

# Run SQL on the publisher.  Returns the keys of the new entries, and the
# number of XIDs that the subscriber used.
sub apply
{
	my ($sql) = @_;
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $before = $sub->sql(
		"REFRESH MATERIALIZED VIEW retain._conflict_log WITH NO DATA; $next_xid"
	);

	$pub->sql($sql);
	$pair->catch_up;
	return (
		$sub->sql(
			"SELECT count(*), range_agg(int4range(id, id, '[]'))
			 FROM retain.conflicts, CAST(key->'id' AS int) id"),
		$sub->sql($next_xid) - $before);
}

my ($keys, $xids) = apply(remove(1, 1000));
is($keys, '1000|{[1,1001)}', 'every conflict is recorded');
cmp_ok($xids, '<', 10, 'with few XIDs');

($keys) =
  apply('BEGIN;'
	  . remove(1001, 1010)
	  . "PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'; BEGIN;"
	  . remove(1011, 1020)
	  . "PREPARE TRANSACTION 'b'; ROLLBACK PREPARED 'b'");
is($keys, '10|{[1001,1011)}', 'entries share the fate of a prepared transaction');

# Without TOAST, this entry is too large to be written at the end.
$pair->on_both('CREATE TABLE wide (id int PRIMARY KEY, big text)');
$pub->sql('INSERT INTO wide VALUES (1)');
$pair->catch_up;
$pair->refresh('copy_data = off');
$sub->sql(
	'ALTER MATERIALIZED VIEW retain._conflict_log ALTER remote_row SET STORAGE PLAIN'
);
foreach my $end ('COMMIT', "PREPARE TRANSACTION 'c'; COMMIT PREPARED 'c'")
{
	my $start = $sub->log_offset;

	apply("BEGIN; UPDATE wide SET big = repeat(random()::text, 2000); $end");
	like(
		$sub->log_since($start),
		qr/WARNING:  could not record a conflict.*too big/,
		"a write that fails at $end is only a warning");
}

# Several batches, and savepoints that a parallel apply worker follows
$sub->configure(maintenance_work_mem => '256kB');
$pair->stall;
$pair->release;
$pair->catch_up;

my $session = $pub->background_psql('postgres');
my $offset = $sub->log_offset;

$session->query_safe(
	'BEGIN;' . remove(2001, 2010) . 'SAVEPOINT s;' . remove(3001, 4000));
$pub->sql('CHECKPOINT');    # only flushed WAL is sent
$sub->wait_for_log(qr/identity \(id\)=\(4000\)/, $offset);
cmp_ok($sub->sql("SELECT pg_relation_size('retain._conflict_log')"),
	'>', 100_000, 'entries do not pile up in memory');
$session->query_safe(
	'ROLLBACK TO s; SAVEPOINT s;' . remove(5001, 6000) . 'COMMIT');
$session->quit;
$pair->catch_up;
is( $sub->sql(
		"SELECT count(*), range_agg(int4range(id, id, '[]'))
		 FROM retain.conflicts, CAST(key->'id' AS int) id WHERE id > 2000"),
	'1010|{[2001,2011),[5001,6001)}',
	'a rollback to a savepoint takes its own entries, and no others');

# A transaction that fails
$sub->sql('INSERT INTO t VALUES (0)');
$pair->alter('SET (disable_on_error)');
$sub->sql('REFRESH MATERIALIZED VIEW retain._conflict_log WITH NO DATA');
$pub->sql('BEGIN;' . remove(7001, 7100) . 'INSERT INTO t VALUES (0); COMMIT');
$sub->wait_until('SELECT count(*) = 1 FROM retain.conflicts');
is( $sub->sql(
		"SELECT pg_relation_size('retain._conflict_log') = current_setting('block_size')::int"
	),
	't',
	'a failed transaction leaves no dead entries');

done_testing();
