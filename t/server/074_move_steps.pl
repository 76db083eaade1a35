
# Copyright (c) 2025, PostgreSQL Global Development Group

# The store changes between the steps of a move, and within one.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

plan skip_all => 'no injection points'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $pair = Retain::Pair->create(
	subscriber => {
		conf => "conflict_retention_move_delay = 0
				 shared_buffers = 1MB"
	});
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (v int, pad text STORAGE PLAIN); ALTER TABLE t REPLICA IDENTITY FULL');
$pub->sql('INSERT INTO t VALUES (-1), (0), (1)');
$sub->sql('CREATE EXTENSION injection_points; ALTER TABLE t ADD own int');
$pair->subscribe(with => 'copy_data = off');

# After its first round, the worker applies but leaves the horizon alone.
$pair->stall;
$sub->configure(conflict_retention_min_interval => '1h');

my $xid = $sub->sql('SELECT pg_current_xact_id()::xid');

$pair->release;
$pair->wait_for_horizon($xid);

sub verdict_on
{
	my ($value) = @_;
	my $offset = $sub->log_offset;

	$pub->sql("UPDATE t SET v = v WHERE v = $value");
	return $pair->verdict($offset);
}

# Two deletes of one row commit against the order of their XIDs, so both are stored.
my $older = $sub->background_psql('postgres');

$older->query_safe('BEGIN; INSERT INTO t VALUES (2); DELETE FROM t');
$sub->sql('INSERT INTO t VALUES (2); DELETE FROM t');
$older->query_safe('COMMIT');
$older->quit;
$sub->sql('VACUUM t');

my $stored = 'SELECT moved_rows FROM retain.tables';

is($sub->sql($stored), 2, 'the store has two versions of a row');

# Three rows move, one in each step.  The worker learns the bin after the first.
# The others leave its size as it is, since a third version replaces those two.
my $vacuum = $sub->background_psql('postgres');
my $step = "FROM pg_stat_activity WHERE wait_event = 'retention-move-batch'";

$sub->sql('INSERT INTO t VALUES (-1), (1), (2); DELETE FROM t; CHECKPOINT');
$sub->sql("SELECT injection_points_attach('retention-move-batch', 'wait')");
$vacuum->query_until(
	qr/started/, "SET vacuum_cost_delay = 0.001; SET vacuum_cost_limit = 1;
	 SET vacuum_cost_page_hit = 100;
	 \\echo started
	 VACUUM (TRUNCATE off) t;\n");
$sub->wait_until("SELECT true $step");
while ($sub->sql($stored) == 2)
{
	my $writer = $sub->sql("SELECT backend_xid $step");

	$sub->sql("SELECT injection_points_wakeup('retention-move-batch')");
	$sub->wait_until("SELECT backend_xid::text <> '$writer' $step");
}
is($sub->sql($stored), 3, 'the first step adds a row');
is(verdict_on(0), 'update_missing', 'the worker searches the store');
$sub->sql(
	"SELECT injection_points_detach('retention-move-batch');
	 SELECT injection_points_wakeup('retention-move-batch')");
$vacuum->quit;
is($sub->sql($stored), 3, 'the bin gains as many rows as it loses');
is(verdict_on($_), 'update_deleted', "the worker finds row $_") for -1, 1;

# Without its index the store is scanned for each row.  Once it outgrows a quarter
# of shared_buffers, the scan takes a ring of buffers, in the middle of a step.
$sub->sql(
	"DROP INDEX retain._tombstones_idx;
	 INSERT INTO t SELECT g, string_agg(md5(g || '.' || i), '')
	 FROM generate_series(100, 399) g, generate_series(1, 50) i GROUP BY g;
	 DELETE FROM t");
is($sub->error('VACUUM t'), '', 'a store without its index grows');
is($sub->sql($stored), 303, 'and has every row');

done_testing();
