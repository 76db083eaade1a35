
# Copyright (c) 2025, PostgreSQL Global Development Group

# Turning retention on: what is protected, refused and warned of
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $first = Retain::Pair->create;
my ($pub, $sub) = $first->nodes;

$first->subscribe;

# A transaction in another database may be older than the slot's xmin.
my $n = 0;
foreach my $stock (0, Retain::Node::stock_versions())
{
	my $node =
	  $stock ? Retain::Node->create("pub$stock", stock => $stock) : $pub;

	foreach my $enabled (qw(true false))
	{
		my $db = 'db' . $n++;
		my $pair = $first->another(publisher => $node, name => $db, db => $db);

		$_->sql("CREATE DATABASE $db") for $pair->nodes;
		$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int);
			INSERT INTO t VALUES (1, 0)');

		my $session = $sub->background_psql($db);
		my $xid = $session->query_safe(
			'BEGIN; TABLE t \g /dev/null
			 SELECT pg_current_xact_id()');

		$first->wait_for_horizon;
		$pair->subscribe(
			with => "copy_data = off, enabled = $enabled",
			wait => 0);
		is($sub->sql('SELECT xmin, subname FROM retain.slot'),
			"$xid|$db", "$db: the slot is lowered to the open transaction");

		$pair->stall;
		$pair->on_publisher('UPDATE t SET v = 1');
		$session->query_safe('DELETE FROM t; COMMIT; TABLE t');
		$session->quit;
		$pair->on_subscriber('VACUUM t');

		my $offset = $sub->log_offset;

		$pair->release;
		is($pair->verdict($offset), 'update_deleted',
			"$db: its delete is detected");
		$pair->unsubscribe;
	}
	$node->stop if $stock;
}

SKIP:
{
	skip 'injection points are not available', 1
	  unless ($ENV{enable_injection_points} // '') eq 'yes';

	# The launcher has read a list without retaining subscriptions, and is
	# about to drop the slot, when a new one is created.
	my $point = 'retention-launcher-after-list';

	$sub->sql('CREATE EXTENSION injection_points');
	$first->unsubscribe;
	$sub->wait_until('SELECT count(*) FROM pg_replication_slots', '0');
	$sub->sql("SELECT injection_points_attach('$point', 'wait')");
	$sub->reload;
	$sub->wait_for_event('logical replication launcher', $point);
	$first->subscribe(with => 'enabled = false', wait => 0);

	my $state = 'horizon_xid, incomplete_since';
	my $before = $first->status($state);

	$sub->sql(
		"SELECT pg_current_xact_id();
		 SELECT injection_points_detach('$point');
		 SELECT injection_points_wakeup('$point')");
	$sub->wait_until('SELECT active FROM pg_replication_slots');
	is($first->status($state), $before,
		'the launcher leaves a subscription that it has not seen alone');
	$first->release;
}

$pub->backup('base');
my $standby = Retain::Node->new('standby');
$standby->init_from_backup($pub, 'base', has_streaming => 1);
$standby->start;

my $to_standby = $standby->connstr . ' dbname=postgres';
my $in_recovery = qr/ERROR: .* publisher that is in recovery/;

like(
	$sub->error(
		"CREATE SUBSCRIPTION s CONNECTION '$to_standby' PUBLICATION sub
		 WITH (retain_dead_tuples)"),
	$in_recovery,
	'CREATE refuses a standby');
like($sub->error("ALTER SUBSCRIPTION sub CONNECTION '$to_standby'"),
	$in_recovery, 'so does a new connection string');

$first->stall;
$first->alter('SET (retain_dead_tuples = off)');
$first->alter("CONNECTION '$to_standby'");
like($sub->error('ALTER SUBSCRIPTION sub SET (retain_dead_tuples)'),
	$in_recovery, 'and turning the option on');

my $offset = $sub->log_offset;
$sub->sql(
	"CREATE SUBSCRIPTION restored CONNECTION '$to_standby' PUBLICATION sub
	 WITH (retain_dead_tuples, connect = false);
	 ALTER SUBSCRIPTION restored ENABLE");
ok($sub->wait_for_log($in_recovery, $offset), 'and a starting worker');
$sub->sql('ALTER SUBSCRIPTION restored DISABLE');
$standby->stop;

$first->on_both('CREATE TABLE t (id int PRIMARY KEY)');
$first->reversed->subscribe(with => 'copy_data = off');
$first->alter("CONNECTION '" . $pub->connstr . " dbname=postgres'");
unlike($sub->error('ALTER SUBSCRIPTION sub SET (retain_dead_tuples)'),
	qr/WARNING|ERROR/, 'no warning with origin = none');
like(
	$sub->error('ALTER SUBSCRIPTION sub SET (origin = ANY)'),
	qr/WARNING: .* changes that its publisher forwards/,
	'a warning with origin = any');

done_testing();
