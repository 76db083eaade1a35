
# Copyright (c) 2025, PostgreSQL Global Development Group

# Probing an unpatched publisher through a connection pooler
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Retain::Pooler;
use Test::More;

my @versions = Retain::Node::stock_versions();

plan skip_all => 'STOCK_BINDIRS names no server' unless @versions;

my $sub = Retain::Node->create('subscriber');

foreach my $version (@versions)
{
	my $db = "db$version";
	my $pair = Retain::Pair->create(
		prefix => $db,
		publisher => { stock => $version },
		subscriber => $sub,
		db => $db);
	my ($pub) = $pair->nodes;
	my $pooler = Retain::Pooler->start($pub);

	$_->sql("CREATE DATABASE $db") for $pair->nodes;
	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
	$pair->on_publisher('INSERT INTO t VALUES (1, 0)');
	$pair->subscribe(conninfo => $pooler->conninfo);

	is($pair->status('status_method, incomplete_since'),
		'probe|', "$version: the probe closes the first gap");
	is($pair->race('UPDATE t SET v = 1', 'DELETE FROM t'),
		'update_deleted', "$version: the race is detected");

	# A copy has the same system identifier, but knows of no later commit.
	my $copy = Retain::Node->new("${db}copy",
		install_path => $pub->install_path);

	$pub->backup('copy');
	$copy->init_from_backup($pub, 'copy');
	$copy->start;
	$pair->wait_for_horizon;
	$pooler->send_queries_to($copy);

	my $xid = $sub->sql('SELECT pg_current_xact_id()');

	$pair->wait_for_status('waiting_for',
		qr/^probe connection: the server reached is not the primary/);
	is($pair->status("age(horizon_xid) >= age('$xid'::xid)"),
		't', "$version: another server's answers do not move the horizon");
	$pooler->send_queries_to($pub);
	$pair->wait_for_horizon($xid);

	# Without a pooler the session is the probe's own, and does not time out.
	my $probe =
	  "pg_stat_activity WHERE application_name = 'conflict retention probe'";

	$pair->stall;
	$pair->alter('CONNECTION $$' . $pub->connstr($db) . '$$');
	$pub->sql("ALTER DATABASE $db SET idle_session_timeout = '2s'");
	$pair->release;
	$pair->wait_for_horizon;

	my $pid = $pub->sql("SELECT pid FROM $probe");

	is( $pub->wait_until(
			"SELECT pid FROM $probe AND state_change < now() - interval '3s'",
			qr/./),
		$pid,
		"$version: a direct connection outlasts idle_session_timeout");

	$pair->unsubscribe;
	$_->stop for $pub, $copy;
}

done_testing();
