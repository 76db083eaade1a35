
# Copyright (c) 2025, PostgreSQL Global Development Group

# What holds the horizon against an unpatched publisher, and what does not
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my @versions = Retain::Node::stock_versions();

plan skip_all => 'STOCK_BINDIRS names no server' unless @versions;

my $sub = Retain::Node->create('subscriber');
my $probe =
  "pg_stat_activity WHERE application_name = 'conflict retention probe'";

foreach my $version (@versions)
{
	my $db = "db$version";
	my $pair = Retain::Pair->create(
		prefix => $db,
		publisher => { stock => $version },
		subscriber => $sub,
		db => $db);
	my ($pub) = $pair->nodes;
	my $id = 0;

	# The cause is shown, apply goes on, and the horizon moves once it ends.
	my $holds = sub {
		my ($name, $cause, $end) = @_;
		my $xid = $sub->sql('SELECT pg_current_xact_id()');

		$pair->wait_for_status('waiting_for', $cause);
		$id++;
		$pair->on_publisher("INSERT INTO t VALUES ($id)");
		$sub->wait_until('SELECT max(id) FROM t', $id, $db);
		is($pair->status("age(horizon_xid) >= age('$xid'::xid)"),
			't', "$version: $name holds the horizon, but not apply");
		$end->();
		$pair->wait_for_horizon($xid);
	};
	my $kill_probe = sub {
		$pub->sql("SELECT pg_terminate_backend(pid, 30000) FROM $probe");
	};

	$_->sql("CREATE DATABASE $db") for $pair->nodes;
	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
	$pub->sql('CREATE ROLE plain LOGIN REPLICATION');
	$pair->subscribe(conninfo => 'user=plain', with => 'copy_data = off');

	my $session = $pub->background_psql($db);

	$session->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t');
	$pair->wait_for_horizon;

	my $remote = $session->query_safe('SELECT pg_current_xact_id()');
	my $commit = "publisher's commit of transaction $remote";

	$holds->(
		'a writer',
		$commit,
		sub {
			is($pair->status('blocking_publisher_xid'),
				$remote, "$version: its XID is shown");

			# A checkpoint proves that it was not committing.
			$pub->wait_until(
				"SELECT state = 'idle' AND query ~ 'pg_control_checkpoint[(][)]\$' FROM $probe");
			$pair->on_publisher('CREATE TABLE moves_wal (); CHECKPOINT');
		});

	$pub->sql('GRANT pg_read_all_stats TO plain');
	$pair->wait_for_horizon;
	$session->query_safe("PREPARE TRANSACTION 'p'");
	$holds->(
		'a prepared transaction',
		$commit, sub { $session->query_safe("COMMIT PREPARED 'p'") });
	$session->quit;

	$pub->sql('ALTER ROLE plain CONNECTION LIMIT 0');
	$kill_probe->();
	$holds->(
		'a connection limit',
		qr/^probe connection: .*too many connections/,
		sub { $pub->sql('ALTER ROLE plain CONNECTION LIMIT -1') });

	my $hba = $pub->data_dir . '/pg_hba.conf';

	rename $hba, "$hba.saved" or die "$hba: $!";
	$pub->append_conf('pg_hba.conf', "local all plain reject\nlocal all all trust");
	$pub->reload;
	$kill_probe->();
	$holds->(
		'pg_hba.conf',
		qr/^probe connection: .*rejects connection/,
		sub {
			rename "$hba.saved", $hba or die "$hba: $!";
			$pub->reload;
		});

	my $pid = $pub->sql("SELECT pid FROM $probe");

	kill 'STOP', $pid;
	$holds->(
		'a probe that hangs',
		'probe connection: no answer',
		sub { kill 'CONT', $pid });

	$pub->restart;
	$pair->wait_for_horizon;
	is($pair->status('stops, incomplete_since'),
		'0|', "$version: no gap after all that and a restart");

	$pair->unsubscribe;
	$pub->stop;
}

done_testing();
