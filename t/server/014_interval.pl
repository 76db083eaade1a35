
# Copyright (c) 2025, PostgreSQL Global Development Group

# The interval between rounds, and what an idle pair costs
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

sub interval_becomes
{
	my ($interval, $name) = @_;

	ok($pair->wait_for_status("status_interval = '$interval'"), $name);
	return;
}

$pair->subscribe;
interval_becomes('1 s', 'backs off to wal_receiver_status_interval');

$pair->alter("SET (max_retention_duration = '2s')");
interval_becomes('500 ms', 'or to a quarter of the limit');

$sub->configure(conflict_retention_min_interval => '700ms');
interval_becomes('700 ms', 'the minimum overrides the cap');

$pair->alter('SET (max_retention_duration = 2147483647)');
$sub->configure(
	conflict_retention_min_interval => undef,
	wal_receiver_status_interval => 0);
$pair->wait_for_horizon;
ok($pair->wait_for_status("status_interval IN ('1.6 s', '3.2 s', '6.4 s')"),
	'doubles without feedback, and under the largest limit');

# On a busy machine the short limits can be reached while there is work.
my $stops = $pair->status('stops');

my $session = $sub->background_psql('postgres');
my ($xid, $pid) = split /\|/,
  $session->query_safe('BEGIN; SELECT pg_current_xact_id(), pg_backend_pid()');

interval_becomes('100 ms', 'returns to the minimum when an XID is assigned');
ok($pair->wait_for_status('waiting_for', "local transaction $xid (pid $pid)"),
	'an open transaction is named');
$session->query_safe("PREPARE TRANSACTION 'p'");
$session->quit;
ok($pair->wait_for_status('waiting_for', "local transaction $xid (prepared)"),
	'also when prepared');
$sub->sql("COMMIT PREPARED 'p'");
$pair->wait_for_horizon($xid);
is($pair->status('stops'), $stops, 'the largest limit does not overflow');

# Two nodes that subscribe to each other must not keep each other busy, and an
# idle subscription must not reach its limit.
$sub->configure(wal_receiver_status_interval => undef);

my @pairs = ($pair, $pair->reversed->subscribe);

$pair->alter("SET (max_retention_duration = '3s')");
$_->sql('CREATE EXTENSION pg_walinspect') for $pub, $sub;
$_->wait_for_horizon for @pairs;
$_->wait_for_status("last_advance < now() - interval '1.5 s'") for @pairs;

my @lsns = map { $_->sql('SELECT pg_current_wal_insert_lsn()') } $pub, $sub;

$pair->wait_for_status("last_advance < now() - interval '4.5 s'");

# The background writer logs snapshots, and our own queries prune catalogs.  The
# other node logs that it has passed each, also one just before we began to look.
my @ends = map { $_->sql('SELECT pg_current_wal_insert_lsn()') } $pub, $sub;
my @records;

foreach my $node ($pub, $sub)
{
	my ($start, $end) = (shift @lsns, shift @ends);

	$node->sql('CREATE TABLE flushes_wal ()');
	push @records,
	  [
		split ' ',
		$node->sql(
			"SELECT record_type FROM pg_get_wal_records_info('$start', 'FFFF/0')
			 WHERE start_lsn < '$end'")
	  ];
}

my $background = qr/^(?:RUNNING_XACTS|PRUNE_ON_ACCESS|FPI_FOR_HINT|NEXTOID)/;

foreach my $i (0, 1)
{
	cmp_ok(
		scalar(grep { !/$background/ } @{ $records[$i] }),
		'<=',
		1 + (grep { /$background/ } @{ $records[ 1 - $i ] }),
		'an idle node writes no WAL of its own accord');
}

foreach my $stock (Retain::Node::stock_versions())
{
	push @pairs,
	  $pair->another(
		publisher => { stock => $stock },
		prefix => $stock,
		name => "sub$stock")->subscribe;
}
$_->wait_for_horizon for @pairs;
$stops = $pair->status('stops');

my @nodes = map { ($_->nodes)[0] } @pairs;
my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
my @xids = map { $_->sql($next_xid) } @nodes;

$pair->wait_for_status("last_advance < now() - interval '3.5 s'");
is_deeply([ map { $_->sql($next_xid) } @nodes ],
	\@xids, 'idle nodes assign no XIDs');
is($pair->status('retention_active, stops'), "t|$stops", 'and do not stop');

done_testing();
