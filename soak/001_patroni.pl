
# Copyright (c) 2025, PostgreSQL Global Development Group

# Node b of a loaded last-write-wins pair is a Patroni cluster.  Whatever
# befalls its primary, the pair goes on by itself and ends up equal.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Daemon;
use Retain::Pair;
use Retain::Patroni;
use Test::More;

note((run_command([ $_, '--version' ]))[0]) for qw(patroni etcd);

my $node_a = Retain::Node->create(
	'a', conf => q(
shared_preload_libraries = pg_retain
log_statement = none
wal_retrieve_retry_interval = 500ms));
my $cluster = Retain::Patroni->create(
	shared_preload_libraries => 'pg_retain',
	shared_buffers => '16MB',
	fsync => 'off',
	wal_retrieve_retry_interval => '500ms',
	wal_receiver_status_interval => '1s');

# The two directions, between a and the present primary
sub directions
{
	my $to_b = Retain::Pair->create(
		publisher => $node_a,
		subscriber => $cluster->primary,
		name => 'from_a');

	return ($to_b, $to_b->reversed(name => 'from_b'));
}

# The nodes fight over the keys of "hot".  No later write hides a lost row of
# "ledger".  "marks" is for the test's own writes.
$cluster->primary->sql('CREATE EXTENSION pg_retain');
(directions())[0]->on_both(
	q{
	CREATE TABLE hot (id int PRIMARY KEY, v int);
	CREATE TABLE ledger (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
	CREATE TABLE marks (id int PRIMARY KEY, v int);});

my $options = 'conflict_resolution = last_write_wins, copy_data = off';

(directions())[0]->subscribe(with => "$options, synchronous_commit = on");
(directions())[1]->subscribe(
	with => "$options, failover",
	conninfo => $cluster->conninfo);

my $script = PostgreSQL::Test::Utils::tempdir() . '/load.pgbench';

append_to_file(
	$script, q{
\set id random(1, 200)
\set v random(1, 1000000)
BEGIN;
\if :v % 3 = 0
DELETE FROM hot WHERE id = :id;
\else
INSERT INTO hot VALUES (:id, :v) ON CONFLICT (id) DO UPDATE SET v = :v;
\endif
INSERT INTO ledger DEFAULT VALUES;
END;
});

my %loads;

# Start the load wherever it is not running, and wait until it has written.
sub load
{
	foreach my $node ($node_a, $cluster->primary)
	{
		my $name = $node->name;

		next if $loads{$name} && $loads{$name}->is_running;
		$loads{$name} = Retain::Daemon->start(
			"$PostgreSQL::Test::Utils::log_path/pgbench_$name.log",
			qw(pgbench --no-vacuum --client=2 --rate=60 --time=3600),
			"--file=$script",
			$node->connstr('postgres'));
	}
	foreach my $node ($node_a, $cluster->primary)
	{
		wait_for_writes($node, 100);
	}
	return;
}

sub wait_for_writes
{
	my ($node, $count) = @_;
	my $own = 'SELECT count(*) FROM ledger
		WHERE (pg_xact_commit_timestamp_origin(xmin)).roident = 0';

	$node->wait_until("SELECT ($own) >= $count + " . $node->sql($own));
	return;
}

sub stop_load
{
	$_->stop for values %loads;
	$_->wait_until(
		"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
		'0') for $node_a, $cluster->primary;
	return;
}

sub contents
{
	my ($node) = @_;

	return $node->sql(
		join ' UNION ALL ',
		map {
			"SELECT '$_', count(*), sum(hashtextextended(t::text, 0)) FROM $_ t"
		} qw(hot ledger marks));
}

my $errors = "SELECT finding, object, detail FROM retain.check()
			  WHERE severity = 'error'";

# The walsenders that the test has frozen, to stand for a slow network
my %frozen;

END { kill 'CONT', keys %frozen; }

sub freeze_walsender
{
	my ($node, $slot) = @_;
	my $pid = $node->wait_until(
		"SELECT active_pid FROM pg_replication_slots WHERE slot_name = '$slot'",
		qr/^\d+$/);

	kill 'STOP', $pid;
	$frozen{$pid} = 1;
	return $pid;
}

my $mark = 0;

# Run the event behind a backlog.  In it is an update of a row that b has since
# deleted, so the new primary needs the old one's tombstone.
sub behind_backlog
{
	my ($name, $event) = @_;

	$mark++;
	$node_a->sql("INSERT INTO marks VALUES ($mark, 0)");
	(directions())[0]->catch_up;

	my $pid = freeze_walsender($node_a, 'from_a');

	$node_a->sql("UPDATE marks SET v = 1 WHERE id = $mark");
	$cluster->primary->sql("DELETE FROM marks WHERE id = $mark; VACUUM");
	$event->();
	$cluster->primary->sql('VACUUM');
	kill 'CONT', $pid;
	delete $frozen{$pid};

	(directions())[0]->catch_up;
	is($cluster->primary->sql("SELECT count(*) FROM marks WHERE id = $mark"),
		'0', "$name: a delete from before it wins");
	return;
}

# Kill the primary when it has WAL, of its own writes and of applied ones, that
# the standby will never get.  Boot it again once the standby has taken over.
sub kill_primary
{
	my $primary = $cluster->primary;
	my $pid = freeze_walsender($primary, $cluster->other($primary)->name);

	wait_for_writes($node_a, 200);
	$cluster->cut_power($primary);
	delete $frozen{$pid};
	$cluster->primary;
	$cluster->boot($primary);
	return;
}

sub scenario
{
	my ($name, %params) = @_;

	load();
	$cluster->wait_for_standby;

	my $before = $cluster->primary;
	my @nodes = ($node_a, $cluster->members);
	my %offsets = map { $_->name => $_->log_offset } @nodes;

	$params{backlog}
	  ? behind_backlog($name, $params{event})
	  : $params{event}->();

	my $primary = $cluster->primary;

	is( $primary->name,
		($params{same_primary} ? $before : $cluster->other($before))->name,
		"$name: the expected member leads");
	like(
		$primary->log_since($offsets{ $primary->name }),
		qr/received promote request/,
		"$name: it was promoted");

	load();
	$cluster->wait_for_standby;

	# No slot that the former primary has kept may hold back VACUUM here.
	my $xid = $primary->sql('SELECT pg_current_xact_id()::xid');

	$primary->wait_until(
		"SELECT bool_and(age(xmin) < age('$xid'::xid)) FROM pg_replication_slots"
	);
	stop_load();

	foreach my $direction (directions())
	{
		$direction->catch_up;
		$direction->wait_for_horizon;
	}
	is(contents($primary), contents($node_a), "$name: the nodes are equal");
	is($_->sql($errors), '', "$name: no error on " . $_->name)
	  for $node_a, $primary;

	my $log = join '', map { $_->log_since($offsets{ $_->name }) } @nodes;

	is_deeply([ $log =~ /^.*(?:does not know which rows were deleted|cannot tell whether).*$/mg ],
		[], "$name: no gap");
	is_deeply(
		[
			$log =~
			  /^.*(?:TRAP:|PANIC:|was terminated by signal|slot 'pg_conflict_detection').*$/mg
		],
		[],
		"$name: nothing crashed, and Patroni left our slot alone");
	return;
}

scenario('switchover', event => sub { $cluster->switch_over });
scenario(
	'switchover back',
	backlog => 1,
	event => sub { $cluster->switch_over });
scenario('killed primary', event => \&kill_primary);

# The primary is back before its leader key expires.
scenario(
	'power cycle',
	same_primary => 1,
	backlog => 1,
	event => sub {
		my $primary = $cluster->primary;

		$cluster->cut_power($primary);
		$cluster->boot($primary);
	});

# With the standby up, an orderly reboot would be a switchover.
scenario(
	'reboot',
	same_primary => 1,
	event => sub {
		my $primary = $cluster->primary;
		my $standby = $cluster->other($primary);

		$cluster->shut_down($_) for $standby, $primary;
		$cluster->boot($primary);
		$cluster->primary;
		$cluster->boot($standby);
	});

# At the default synchronous_commit, b confirms changes that its standby lacks.
(directions())[0]->alter('SET (synchronous_commit = off)');
load();
$cluster->wait_for_standby;
kill_primary();
$cluster->wait_for_standby;
stop_load();
$_->catch_up for directions();
isnt(contents($cluster->primary),
	contents($node_a), 'asynchronous apply loses changes in a failover');
like(
	$cluster->primary->sql($errors),
	qr/^may_differ\|public\.ledger\|/m,
	'and that is an error');

done_testing();
