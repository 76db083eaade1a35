
# Copyright (c) 2025, PostgreSQL Global Development Group

# A move that fails, crashes or overtakes somebody loses nothing.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

plan skip_all => 'no injection points'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $pair = Retain::Pair->create(
	subscriber => {
		conf => 'conflict_node_id = 1
				 conflict_retention_move_delay = 0'
	});
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	'CREATE TABLE t (id int PRIMARY KEY, v int);
	 CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
	 CREATE TABLE one PARTITION OF parted FOR VALUES IN (1);
	 CREATE TABLE rest PARTITION OF parted DEFAULT PARTITION BY LIST (id);
	 CREATE TABLE leaf PARTITION OF rest DEFAULT');
$sub->sql('CREATE EXTENSION injection_points');
$pair->subscribe(
	for => 'ALL TABLES WITH (publish_via_partition_root)',
	with => 'conflict_resolution = last_write_wins, copy_data = off');

my $listing = "SELECT count(*), count(ctid) FROM retain.deleted_rows('t')";
my $id = 0;

sub attach { return $sub->sql("SELECT injection_points_attach('$_[0]', '$_[1]')"); }
sub detach { return $sub->sql("SELECT injection_points_detach('$_[0]')"); }
sub wake { detach($_[0]); return $sub->sql("SELECT injection_points_wakeup('$_[0]')"); }

# Start a statement, and return its session once it waits at that point.
sub held_at
{
	my ($point, $sql) = @_;
	my $session = $sub->background_psql('postgres', on_error_stop => 0);

	attach($point, 'wait');
	$session->query_until(qr/go/, "\\echo go\n$sql\n");
	$sub->wait_for_event('client backend', $point);
	return $session;
}

# An INSERT that is on its way must lose to a later delete, whatever the code does.
sub delete_stands
{
	my ($name, $code) = @_;

	$id++;
	$pair->wait_until_ready;
	$sub->sql('VACUUM');
	is( $pair->race(
			"INSERT INTO t VALUES ($id, 0)",
			"INSERT INTO t VALUES ($id, 1); DELETE FROM t",
			then => $code),
		'insert_deleted', $name);
	return;
}

foreach my $point (qw(retention-move-batch retention-move-before-record))
{
	delete_stands(
		"an error at $point",
		sub {
			attach($point, 'error');
			like(
				$sub->error('VACUUM VERBOSE t'),
				qr/WARNING:  could not move the deleted rows of "t".*finished vacuuming/s,
				'VACUUM goes on without the move');
			detach($point);
			is($sub->sql($listing), '1|1', 'the row stays');
			$sub->sql('VACUUM t');
			is($sub->sql($listing), '1|0', 'until the next time');
		});
}

delete_stands(
	'a cancelled move',
	sub {
		my $vacuum = held_at('retention-move-batch', 'VACUUM t;');

		$sub->sql(
			"SELECT pg_cancel_backend(pid) FROM pg_stat_activity
			 WHERE wait_event = 'retention-move-batch'");
		is( ($vacuum->query(
				"SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass"))[0],
			0,
			'the session goes on, without its locks');
		detach('retention-move-batch');
		$vacuum->quit;
	});

delete_stands(
	'a throttled move',
	sub {
		my $vacuum = $sub->background_psql('postgres', on_error_stop => 0);

		# With these, the move lasts until it is cancelled.
		$sub->sql('INSERT INTO t SELECT generate_series(1000, 21000), 0; DELETE FROM t WHERE id >= 1000');
		$vacuum->query_until(
			qr/started/, "SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1;
			 SET vacuum_cost_page_dirty = 1000; CHECKPOINT;
			 \\echo started
			 VACUUM t;\n");
		ok( $sub->wait_until(
				"SELECT pg_cancel_backend(pid) FROM pg_stat_activity
				 WHERE wait_event = 'VacuumDelay' AND backend_xid IS NULL AND backend_xmin IS NULL"),
			'it sleeps without holding back any horizon');
		$vacuum->quit;
	});

delete_stands(
	'a crash before the move takes effect',
	sub {
		my $vacuum = held_at('retention-move-before-record', 'VACUUM t;');

		$sub->sql('CHECKPOINT');
		$sub->crash;
		$vacuum->{run}->kill_kill;
		$sub->sql('VACUUM retain._tombstones');
		is($sub->sql("SELECT pg_relation_size('retain._tombstones')"), 0, 'its copies expire');
	});

delete_stands(
	'expiry beside a move',
	sub {
		my $vacuum = held_at('retention-move-before-record', 'VACUUM t;');

		$sub->sql('VACUUM retain._tombstones');
		is($sub->sql($listing), '1|1', 'a copied row is listed once');
		like(
			$sub->error("SET lock_timeout = '10ms'; DROP EXTENSION pg_retain"),
			qr/lock timeout/,
			'the store cannot go away');
		wake('retention-move-before-record');
		$vacuum->quit;
	});

delete_stands(
	'a locked store',
	sub {
		my $locker = $sub->background_psql('postgres');

		$locker->query_safe('BEGIN; ALTER MATERIALIZED VIEW retain._tombstones SET WITHOUT CLUSTER,
			OWNER TO CURRENT_USER');
		is($sub->error('VACUUM t'), '', 'VACUUM does not wait for the store');
		is($sub->sql('SELECT bool_and(moved_rows IS NULL) FROM retain.tables'), 't', 'nor does the view');
		$locker->quit;
	});

delete_stands(
	'a move beside a listing',
	sub {
		my $reader = held_at('pg_retain-before-store-listing',
			"SELECT count(*) AS n FROM retain.deleted_rows('t') \\gset");

		$sub->sql('VACUUM (TRUNCATE off) t');
		wake('pg_retain-before-store-listing');
		is($reader->query_safe('SELECT :n'), 1, 'the row is listed once');
		$reader->quit;
	});

# The worker has the table locked, and so hears nothing of the table's first
# move, which takes the tombstone that its next insert needs.
$pair->wait_until_ready;
$sub->sql('VACUUM');
$pair->stall;
$pub->sql('INSERT INTO t VALUES (100, 0), (101, 0)');
$sub->sql('INSERT INTO t VALUES (101, 1); DELETE FROM t');
attach('retention-before-store-search', 'wait');

my $offset = $sub->log_offset;

$pair->release;
$sub->wait_for_event('logical replication apply worker', 'retention-before-store-search');
$sub->sql('VACUUM (TRUNCATE off, INDEX_CLEANUP on) t');
is($sub->sql($listing), '1|0', 'the row moves under the worker');
wake('retention-before-store-search');
is($pair->verdict($offset), 'insert_deleted', 'which finds it');

# A partition can get a gap without being locked.  The move waits for its label.
$pair->stall;
$sub->sql('INSERT INTO parted VALUES (2); DELETE FROM parted');

my $dropper = $sub->background_psql('postgres');
my $vacuum = held_at('retention-move-before-record', 'VACUUM leaf;');

$dropper->query_safe('BEGIN; DROP TABLE one');
$dropper->query_until(
	qr/go/, q{\echo go
	DO $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted) AND
			  EXISTS (SELECT FROM pg_locks WHERE relation = 'leaf'::regclass AND pid <> pg_backend_pid()
						AND mode = 'ShareUpdateExclusiveLock') LOOP
			PERFORM pg_sleep(0.001);
		END LOOP;
	END $$; COMMIT;
	});
wake('retention-move-before-record');
$_->quit for $dropper, $vacuum;
like($sub->sql("SELECT incomplete_reason FROM retain.tables WHERE relname = 'leaf'"),
	qr/took over the keys/, 'a move does not overwrite a gap');
$pair->release;

# A TRUNCATE must not take a later row on an all-visible page for an old one.
$pair->wait_until_ready;
$pair->race('TRUNCATE t', 'INSERT INTO t VALUES (200, 1)');
is($sub->rows('t'), '(200,1)', 'a later row outlives a remote TRUNCATE');

# A rewrite hides the deletes in the store too.
$pair->stall;
$pub->sql('INSERT INTO t VALUES (300, 0)');
$sub->sql('INSERT INTO t VALUES (300, 1); DELETE FROM t; VACUUM t; ALTER TABLE t ALTER v TYPE bigint');
$offset = $sub->log_offset;
$pair->release;
$sub->wait_for_log(qr/cannot tell whether a remote change/, $offset);
is($sub->rows('t'), '', 'apply stops for a delete that a rewrite has lost');

done_testing();
