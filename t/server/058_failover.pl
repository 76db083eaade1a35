
# Copyright (c) 2025, PostgreSQL Global Development Group

# A node of a pair is replaced by its standby, or by a backup.
use strict;
use warnings FATAL => 'all';

use File::Copy qw(copy);
use File::Path qw(rmtree);
use Retain::Divergence;
use Retain::Group;
use Retain::Poll;
use Test::More;

my $group =
  Retain::Group->create(2, conf => 'conflict_retention_min_interval = 10ms');
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);
my $to_a = $group->link($node_b, $node_a);

$group->on_all('CREATE TABLE t (id int PRIMARY KEY, v int)');
$group->subscribe(for => 'ALL TABLES', with => 'failover');

my $standbys = 0;

sub new_standby
{
	my $name = 'standby' . ++$standbys;
	my $standby = Retain::Node->new($name);

	$node_b->sql("SELECT pg_create_physical_replication_slot('$name')");
	$node_b->backup($name);
	$standby->init_from_backup($node_b, $name, has_streaming => 1);
	$standby->append_conf(
		'postgresql.auto.conf',
		sprintf "primary_slot_name = $name
				 primary_conninfo = '%s dbname=postgres application_name=$name'
				 hot_standby_feedback = on", $node_b->connstr);
	$standby->start;

	# The slot is kept once the primary's has caught up with the standby's.
	poll(
		'a lasting copy of the slot',
		sub {
			$node_b->sql(
				"SELECT pg_log_standby_snapshot();
				 SELECT pg_logical_emit_message(false, 'test', '', flush => true)");
			$to_a->catch_up;

			# A slot that moves on past the standby cannot be copied.
			$to_a->stall;
			$node_b->wait_for_replay_catchup($standby);
			$standby->sql('SELECT pg_sync_replication_slots()');
			$to_a->release;
			$standby->sql(
				'SELECT count(*) FROM pg_replication_slots WHERE NOT temporary');
		});
	return $standby;
}

# The standby's data become b's, so that a finds them at the same address.
sub take_over
{
	my ($standby) = @_;

	$standby->stop;
	rmtree($node_b->data_dir);
	rename $standby->data_dir, $node_b->data_dir or die "cannot move: $!";
	$node_b->append_conf('postgresql.conf', 'port = ' . $node_b->port);
	$node_b->append_conf('postgresql.auto.conf', "primary_conninfo = ''");
	$node_b->start;
	$node_b->promote;
	return;
}

# b has deleted a row that a has updated.  While b is away, a inserts another.
sub fails_over
{
	my ($name, $stop, $start) = @_;

	$node_a->sql('DELETE FROM t; INSERT INTO t VALUES (1, 0)');
	$group->settle;
	$to_b->stall;
	$node_a->sql('UPDATE t SET v = 1');
	$node_b->sql('DELETE FROM t; VACUUM t');
	$to_a->catch_up;

	my $horizon = $to_b->status('horizon_xid');

	$stop->();
	$node_a->sql('INSERT INTO t VALUES (2, 0)');
	$start->();
	$node_b->sql('VACUUM t');
	is($to_b->status('horizon_xid, incomplete_since'),
		"$horizon|", "$name: the same horizon, and no gap");
	converges($group, 't', '(2,0)', "$name: apply goes on");
	return;
}

sub start_as_standby
{
	$node_b->set_standby_mode;
	$node_b->start;
	$node_b->restart;
	$node_b->promote;
	return;
}

fails_over('restart as a standby', sub { $node_b->stop }, \&start_as_standby);
fails_over('the same after a crash',
	sub { $node_b->stop('immediate') },
	\&start_as_standby);

my $standby = new_standby();

fails_over('switchover', sub { $node_b->stop }, sub { take_over($standby) });

$standby = new_standby();

# With a synchronous standby, a position is confirmed only once that has it.
$node_b->configure(synchronous_standby_names => $standby->name);
$to_b->alter('SET (synchronous_commit = on)');
$group->settle;
$standby->stop;
$node_a->sql('CREATE TABLE local ()');

my $lsn = $node_a->lsn('flush');

$node_a->wait_for_catchup('a_to_b', 'write', $lsn);

my $received = $node_a->sql('SELECT now()');

is( $node_a->wait_until(
		"SELECT flush_lsn < '$lsn' FROM pg_stat_replication
		 WHERE reply_time > timestamptz '$received' + interval '0.5 s'",
		qr/./),
	't',
	'no position is confirmed that a synchronous standby lacks');
$standby->start;
$node_a->wait_for_catchup('a_to_b', 'flush', $lsn);

# If each node names the other instead, they do not wait for each other.
$to_a->alter('SET (synchronous_commit = on)');
$node_a->configure(synchronous_standby_names => $to_b->{name});
$node_b->configure(synchronous_standby_names => $to_a->{name});
$node_a->sql('SET synchronous_commit = local; DROP TABLE local');
$lsn = $node_a->lsn('flush');
ok( $node_a->wait_until(
		"SELECT flush_lsn >= '$lsn' FROM pg_stat_replication"),
	'nodes that are synchronous to each other');
$_->configure(synchronous_standby_names => '') for $group->nodes;
$_->alter('SET (synchronous_commit = off)') for $group->links;
fails_over(
	'a killed primary',
	sub {
		$to_a->stall;
		$node_b->wait_for_replay_catchup($standby);
		$node_b->stop('immediate');
	},
	sub { take_over($standby); $node_b->crash });

# A base backup has no slots, but it has the horizons.
$to_b->wait_for_horizon;
$to_b->stall;
$node_b->sql('DELETE FROM t');
$node_b->backup('plain');

my $restored = Retain::Node->new('restored');

$restored->init_from_backup($node_b, 'plain');
$restored->start;
is( $restored->sql(
		"VACUUM t; SELECT horizon_xid, incomplete_since, key
		 FROM retain.subscriptions, retain.deleted_rows('t')"),
	$to_b->status('horizon_xid') . '||{"id": 2}',
	'a base backup');
$restored->stop;

# A backup by file copy has the state file, from any moment of the copy.
my $session = $node_b->background_psql('postgres');
my $horizon = $to_b->status('horizon_xid');

$session->query_safe("SELECT pg_backup_start('copy', true)");

my $label = $session->query_safe('SELECT labelfile FROM pg_backup_stop(false)');

$session->quit;
$node_b->stop;
$node_b->backup_fs_cold('early');
$node_b->start;
$group->settle;
$to_b->wait_for_horizon;
$restored = Retain::Node->new('copied');
$restored->init_from_backup($node_b, 'early');
$restored->append_conf('backup_label', $label);
copy(
	$node_b->data_dir . '/pg_replslot/pg_conflict_detection/xid_horizons',
	$restored->data_dir . '/pg_replslot/pg_conflict_detection/xid_horizons')
  or die "cannot copy: $!";
$restored->start;
is($restored->sql('SELECT horizon_xid FROM retain.subscriptions'),
	$horizon, 'a state file that is newer than the backup is not used');
$restored->stop;

$standby = new_standby();
$standby->stop;
$node_a->sql('INSERT INTO t VALUES (3, 0)');
$node_b->sql('INSERT INTO t VALUES (4, 0)');
$group->settle;
$node_a->wait_for_catchup('a_to_b', 'flush', $node_a->lsn('flush'));
$node_b->stop('immediate');
$standby->start;
take_over($standby);
$node_b->sql('INSERT INTO t VALUES (5, 0)');
reports(
	$group,
	'publisher_rewound:t stream_skipped:t',
	'a standby that lacks changes');
is($node_a->rows('t'), '(3,0) (4,0) (5,0)', 'its new ones are applied');

# The primary goes on without logging its horizons, so the standby's are void.
SKIP:
{
	my $stock = Retain::Node::stock_install(18);

	skip 'no stock PostgreSQL 18', 1 unless $stock;

	$standby = new_standby();
	$group->stall;
	$node_b->stop;
	$node_b->adjust_conf('postgresql.conf', $_, undef)
	  for qw(shared_preload_libraries conflict_node_id conflict_retention_min_interval);
	$node_b->set_install_path($stock);
	$node_b->start;
	$node_b->sql('DELETE FROM t');
	$node_b->wait_for_replay_catchup($standby);
	$standby->promote;
	is( $standby->wait_until(
			'SELECT incomplete_reason FROM retain.subscriptions WHERE retention_active',
			qr/./),
		'the server was promoted',
		'a primary with unpatched binaries');
}

done_testing();
