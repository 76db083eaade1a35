
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.subscriptions and retain.slot
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t SELECT generate_series(1, 10), 0');
is($sub->sql('SELECT count(*) FROM retain.slot'), '0', 'no slot at first');
$pair->subscribe(with => "max_retention_duration = '1h'");

is( $pair->status(
		'retain_dead_tuples, max_retention_duration, conflict_resolution,
		 retention_active, status_method, stops, rounds > 0,
		 last_advance <= now(), horizon_age = age(horizon_xid),
		 status_interval >= \'100ms\', incomplete_since IS NULL'),
	't|3600000|none|t|request|0|t|t|t|t|t',
	'a healthy subscription');
is($pair->wait_for_status('phase, waiting_for, waiting_since', 'idle||'),
	'idle||', 'an idle one waits for nothing');

# The counter of update_deleted is exact.
is( $pair->race(
		'UPDATE t SET v = 1 WHERE id < 3',
		'DELETE FROM t WHERE id < 3'),
	'update_deleted,update_deleted',
	'two deleted rows');
$pair->wait_for_horizon;
$sub->sql('DELETE FROM t WHERE id = 3');
$pair->wait_for_horizon;
$pub->sql('UPDATE t SET v = 1 WHERE id = 3');
$sub->wait_until(
	'SELECT confl_update_missing FROM pg_stat_subscription_stats', '3');
is($pair->status('confl_update_deleted'),
	'2', 'update_missing is not counted');

# What the horizon waits for
my $session = $sub->background_psql('postgres');
my $pid = $session->query_safe('SELECT pg_backend_pid()');
my $xid = $session->query_safe('BEGIN; SELECT pg_current_xact_id()');
$sub->sql('SELECT pg_current_xact_id()');
$pair->wait_for_status(
	'waiting_for, waiting_since IS NOT NULL',
	"local transaction $xid (pid $pid)|t");
is($pair->status('horizon_xid, horizon_age'),
	"$xid|2", 'the horizon stands at a local transaction');

$session->query_safe('ROLLBACK; BEGIN; LOCK TABLE t');
$pub->sql('UPDATE t SET v = 2 WHERE id = 10');
ok($pair->wait_for_status('waiting_for', qr/waiting for a lock/),
	'the view answers while apply is blocked');
$session->quit;

$pair->stall;
is($pair->status('waiting_for, phase, status_interval, status_method'),
	'disabled|||', 'a disabled subscription has no round');
$pair->release;

# Subscriptions of other databases show too, retaining or not.
$_->sql('CREATE DATABASE other') foreach $pair->nodes;
my $plain = $pair->another(name => 'plain', db => 'other');
my $other = $pair->another(name => 'other', db => 'other');
$plain->subscribe(with => 'retain_dead_tuples = off');
$other->subscribe;
is( $plain->status(
		'retain_dead_tuples, retention_active, horizon_xid, waiting_for, rounds'
	),
	'f|f|||0',
	'a subscription that does not retain');

foreach my $holder ($other, $pair)
{
	$holder->stall;
	$sub->sql('SELECT pg_current_xact_id()');
	($holder == $pair ? $other : $pair)->wait_for_horizon;

	# The slot follows the horizons.
	$sub->wait_until('SELECT subname FROM retain.slot', $holder->{name});
	is( $sub->sql('SELECT xmin, xmin_age, subname, datname FROM retain.slot'),
		$holder->status('horizon_xid, horizon_age, subname, datname'),
		"the slot names $holder->{name} as its holder");
	$holder->release;
	$holder->wait_for_horizon;
}
$other->unsubscribe;

# A stop
$pair->stall;
$pair->alter("SET (max_retention_duration = '100ms')");
$pair->wait_for_status('NOT retention_active');
is( $pair->status(
		'horizon_xid, horizon_age, stops, incomplete_since <= now(),
		 incomplete_reason'),
	'||1|t|retention stopped at max_retention_duration',
	'a stopped subscription');
$sub->wait_until('SELECT xmin IS NULL FROM retain.slot');
is($sub->sql('SELECT slot_name, xmin, xmin_age, subname FROM retain.slot'),
	'pg_conflict_detection|||', 'nobody holds the slot');
$pair->alter('SET (max_retention_duration = 0)');
$pair->release;
$pair->wait_until_ready;

# A table's gap shows in the subscription's row.
$pair->stall;
$sub->sql('TRUNCATE t');
is( $pair->status('incomplete_since IS NOT NULL, incomplete_reason'),
	't|a table has a gap of its own',
	'a gap of one table');
$pair->release;
$pair->wait_until_ready;

# On a standby the views work, and show that it retains nothing itself.
$sub->backup('backup');
my $standby = Retain::Node->new('standby');
$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;
is( $standby->sql(
		"SELECT retain_dead_tuples, retention_active, waiting_for, incomplete_since
		 FROM retain.subscriptions WHERE subname = 'sub';
		 SELECT count(*) FROM retain.slot;
		 SELECT relname, mode FROM retain.tables;
		 SELECT count(*) FROM retain.deleted_rows('t');
		 SELECT string_agg(finding, ',') FROM retain.check() WHERE severity <> 'info'"
	),
	"t|f||\n0\nt|deleted_rows\n0\nno_limit",
	'on a standby');

done_testing();
