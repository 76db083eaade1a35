
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check(): apply that is down with no error to show for it.  That takes
# 20 seconds to report, so all cases share one wait.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;
use Time::HiRes qw(time);

my $check = "SELECT object, regexp_replace(detail, ' since .*', '')
			 FROM retain.check() WHERE finding = 'apply_down'";
my $stopped_pid;

END { kill 'CONT', $stopped_pid if $stopped_pid; }

# The publisher's clock is an hour behind, which must not pass for lag.
my $first = Retain::Pair->create(
	conf => 'wal_receiver_status_interval = 10s',
	publisher => { clock => -3600, conf => 'conflict_node_id = 1' },
	subscriber => { conf => 'conflict_node_id = 2' });
my ($pub, $sub) = $first->nodes;
my %pair = map { $_ => $first->another(name => $_) }
  qw(idle silent blocked paused resolving);

$pair{absent} = $first->another(
	name => 'absent',
	subscriber => Retain::Node->create('lone'));
my (undef, $lone) = $pair{absent}->nodes;

foreach my $name (sort keys %pair)
{
	$pair{$name}->on_both("CREATE TABLE $name (id int PRIMARY KEY)");
	$pair{$name}->subscribe(
		for => "TABLE $name",
		with => 'copy_data = off'
		  . (
			$name eq 'resolving'
			? ', conflict_resolution = last_write_wins'
			: ''),
		wait => 0);
	$pair{$name}->wait_for_status("apply_lag = '0'");
}

$lone->configure(max_logical_replication_workers => 0);
$lone->restart;
$pair{$_}->stall for qw(paused resolving);

my $session = $sub->background_psql('postgres');
$session->query_safe('BEGIN; LOCK TABLE blocked IN SHARE MODE');
$pub->sql('INSERT INTO blocked VALUES (1)');
$pair{blocked}->wait_for_status("apply_lag > '0'");

my $idle_pid = "SELECT pid FROM pg_stat_subscription WHERE subname = 'idle'";
my $worker = $sub->sql($idle_pid);
my @xids = map { $_->sql('SELECT pg_snapshot_xmax(pg_current_snapshot())') }
  ($pub, $sub);

# Let the last keepalive for that insert arrive before the silence begins.
$pair{$_}->catch_up for qw(idle silent);
$stopped_pid = $pub->sql(
	"SELECT pid FROM pg_stat_replication WHERE application_name = 'silent'");
kill 'STOP', $stopped_pid;

my $start = $sub->sql('SELECT now()');

is($sub->sql("$check AND object = 'silent'"), '', 'a short silence is none');
$sub->wait_until("SELECT now() > timestamptz '$start' + interval '29 s'");
isnt($sub->sql("$check AND object = 'silent'"), '', 'a silent network shows within 30 seconds');

is( $sub->wait_until($check, qr/resolving/),
	"resolving|subscription resolving has been disabled\n"
	  . 'silent|subscription silent has heard nothing from the publisher',
	'idle, blocked and paused subscriptions are not down');
is( $lone->wait_until($check, qr/./),
	'absent|subscription absent has had no worker connected to the publisher',
	'a server that can start no worker');

is($pair{idle}->status("apply_down_since IS NULL AND apply_lag = '0'"),
	't', 'an idle subscription has no lag');
is($sub->sql($idle_pid), $worker, 'and has kept its worker');
is_deeply(
	[
		map { $_->sql('SELECT pg_snapshot_xmax(pg_current_snapshot())') }
		  ($pub, $sub)
	],
	\@xids,
	'pings assign no XIDs');
is($pair{blocked}->status("apply_lag BETWEEN '10 s' AND '10 min'"),
	't', 'a blocked worker lags, whatever the clocks say');
is($pair{silent}->status('apply_lag'), '', 'in silence the lag is unknown');

# Recovery
kill 'CONT', $stopped_pid;
undef $stopped_pid;
$session->quit;
$pair{paused}->release;
is($sub->sql("$check AND object = 'paused'"),
	'', 'a pause does not count after it has ended');
$sub->sql(
	$sub->sql(
		"SELECT command FROM retain.check()
		 WHERE finding = 'apply_down' AND object = 'resolving'"));
$sub->wait_until("SELECT bool_and(coalesce(apply_lag = '0', false))
	FROM retain.subscriptions");
is($sub->sql($check), '', 'all recover');

done_testing();
