
# Copyright (c) 2025, PostgreSQL Global Development Group

# What stock binaries make of WAL written with each value of wal_update_delta
use strict;
use warnings FATAL => 'all';
use PostgreSQL::Test::Utils;
use Retain::Node;
use Test::More;

my ($settings) = run_command([qw(postgres --describe-config)]);

plan skip_all => 'the server lacks the wal-delta series'
  unless $settings =~ /^wal_update_delta\t/m;
plan skip_all => 'STOCK_BINDIRS has no PostgreSQL 18'
  unless grep { $_ == 18 } Retain::Node::stock_versions();

my %params = (extension => 0, conf => 'wal_level = replica');
my $stock = Retain::Node->create('stock', stock => 18, %params);
my $patched = Retain::Node->create('patched', %params);

my $on = 'SET wal_update_delta = on;';
my $update = 'UPDATE t SET a = a + 1, b = b + 1;';
my $state = "SELECT a, filler = repeat('x', 1000), b FROM t";
my $refusal =
  qr/FATAL: .*could not locate backup block with ID 0 in WAL record/;

# Update a new table in several ways.  Returns the update records as stock
# pg_waldump shows them, less positions, transaction IDs and file names.
sub update_records
{
	my ($node) = @_;

	$node->sql(
		"CREATE TABLE t AS SELECT 0 AS a, repeat('x', 1000) AS filler, 0 AS b"
	);
	my $start = $node->lsn('insert');
	$node->sql("UPDATE t SET a = 1; UPDATE t SET b = 1;" . $update x 9);

	my ($dump) = run_command(
		[
			$stock->installed_command('pg_waldump'),
			'--path' => $node->data_dir,
			'--start' => $start,
			'--end' => $node->lsn('flush')
		]);
	$dump =~ s/(tx:|lsn:|prev|xmax:|rel) +[0-9A-F\/]+//g;
	return [ grep { /UPDATE/ } split /\n/, $dump ];
}

# A node with these binaries, made from a backup of the given node
sub restore
{
	my ($name, $binaries, $source, $backup, @params) = @_;
	my $node =
	  Retain::Node->new($name, install_path => $binaries->install_path);

	$node->init_from_backup($source, $backup, @params);
	return $node;
}

my $records = update_records($patched);
is(scalar @$records, 11, 'the updates are logged');
is_deeply($records, update_records($stock), "off: the records are stock's");
$stock->stop;

$patched->backup('base');
my $standby =
  restore('standby', $stock, $patched, 'base', has_streaming => 1);
$standby->start;
$patched->sql($update);
$patched->wait_for_replay_catchup($standby);
is($standby->sql($state), '11|t|11', 'off: a stock standby follows');

# A stock standby stops, and goes on once it has patched binaries.
$patched->sql("$on $update");
$standby->wait_for_log($refusal);
$standby->wait_for_log(qr/database system is shut down/);
$standby->stop('immediate', fail_ok => 1);
$standby->backup_fs_cold('stopped');

my $mended = restore('mended', $patched, $standby, 'stopped');
$mended->start;
$patched->wait_for_replay_catchup($mended);
is($mended->sql($state), '12|t|12', 'on: the standby has lost nothing');

# A standby's way back is a restartpoint after the last delta.
$patched->sql('CHECKPOINT');
$patched->wait_for_replay_catchup($mended);
$mended->stop;
$mended->backup_fs_cold('caught_up');

my $follower = restore('follower', $stock, $mended, 'caught_up');
$follower->start;
$patched->sql($update);
$patched->wait_for_replay_catchup($follower);
is($follower->sql($state), '13|t|13', 'a stock standby follows again');
$follower->stop;

# Stock crash recovery stops too, rather than take a delta for the end of WAL.
$patched->sql("$on $update $update");
$patched->stop('immediate');
$patched->backup_fs_cold('crashed');

my $crashed = restore('crashed', $stock, $patched, 'crashed');
ok(!$crashed->start(fail_ok => 1), 'on: stock crash recovery fails');
like($crashed->log_since(0), $refusal, 'at the delta');
$crashed->backup_fs_cold('refused');

my $recovered = restore('recovered', $patched, $crashed, 'refused');
$recovered->start;
is($recovered->sql($state), '15|t|15', 'patched binaries then recover');

# A primary's way back is a clean shutdown.
$recovered->sql("$on $update" . $update);
$recovered->stop;
$recovered->backup_fs_cold('clean');

my $back = restore('back', $stock, $recovered, 'clean');
$back->start;
is($back->sql($state), '17|t|17', 'stock starts after a clean shutdown');
$back->stop;

# The rest is about old rows, at wal_level = logical.
my $publisher = Retain::Node->create('publisher', extension => 0);
my $all = "SET wal_update_delta = 'all';";
my $decode = "pg_logical_slot_get_binary_changes('slot', NULL, NULL,
	'proto_version', '1', 'publication_names', 'pub')";
my $updates = "SELECT data FROM $decode WHERE chr(get_byte(data, 0)) = 'U'";

# Stop the publisher, and start stock binaries on a copy of it.
sub stock_copy
{
	my ($name) = @_;

	$publisher->stop;
	$publisher->backup_fs_cold($name);
	$publisher->start;

	my $node = restore($name, $stock, $publisher, $name);

	$node->start;
	return $node;
}

$publisher->sql(
	"CREATE TABLE t AS SELECT 0 AS a, repeat('x', 1000) AS filler, 0 AS b;
	 ALTER TABLE t REPLICA IDENTITY FULL;
	 CREATE PUBLICATION pub FOR TABLE t;
	 SELECT pg_create_logical_replication_slot('slot', 'pgoutput')");
$publisher->backup('base');

my $reader = restore('reader', $stock, $publisher, 'base', has_streaming => 1);
$reader->start;
$publisher->sql("$on $update");
$publisher->wait_for_replay_catchup($reader);
is($reader->sql($state), '1|t|1', 'on, logical: a stock standby follows');

my $decoder = stock_copy('decoder');
is( $decoder->sql($updates),
	$publisher->sql($updates) || 'an update',
	'on, logical: stock decodes the same');
$decoder->stop;

$publisher->sql("$all $update");
$reader->wait_for_log($refusal);
$reader->wait_for_log(qr/database system is shut down/);
$reader->stop('immediate', fail_ok => 1);

$decoder = stock_copy('refusing');
is($decoder->sql($state), '2|t|2', 'all: stock starts after a clean shutdown');
like(
	$decoder->error($updates),
	qr/ERROR: .*could not locate backup block with ID 0 in WAL record/,
	'all: stock decoding fails');
$decoder->stop;

# A slot's way back is a restart_lsn after the last delta.
my $end = $publisher->lsn('insert');

$publisher->wait_until(
	"SELECT FROM pg_log_standby_snapshot(); SELECT count(*) FROM $decode;
	 SELECT restart_lsn >= '$end' FROM pg_replication_slots", qr/t$/);
$publisher->sql($update);

$decoder = stock_copy('resumed');
is( $decoder->sql($updates),
	$publisher->sql($updates) || 'an update',
	'stock decodes again');

done_testing();
