
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_upgrade to a patched server, and from one
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $have_stock = grep { $_ == 18 } Retain::Node::stock_versions();
my $preload = 'shared_preload_libraries = pg_retain';

my $pair = Retain::Pair->create(
	subscriber => $have_stock ? { stock => 18 } : { extension => 0 });
my ($pub, $sub) = $pair->nodes;

# pg_upgrade leaves files in the current directory.
chdir $PostgreSQL::Test::Utils::tmp_check or die "could not chdir: $!";

# Replace the subscriber by a new node with these parameters.
sub upgrade
{
	my ($name, %params) = @_;
	my $new = Retain::Node->create($name, extension => 0, %params);

	$_->stop foreach ($sub, $new);
	command_ok(
		[
			$new->installed_command('pg_upgrade'), '--no-sync',
			'--old-datadir' => $sub->data_dir,
			'--new-datadir' => $new->data_dir,
			'--old-bindir' => $sub->config_data('--bindir'),
			'--new-bindir' => $new->config_data('--bindir'),
			'--socketdir' => $new->host,
			'--old-port' => $sub->port,
			'--new-port' => $new->port,
		],
		"pg_upgrade to node $name");
	$new->start;
	$sub = $new;
	$pair = $pair->another(subscriber => $new);
	return;
}

$pair->on_both(
	q(CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
	  CREATE TABLE t1 PARTITION OF t DEFAULT));
$pub->sql('CREATE PUBLICATION sub FOR TABLE t WITH (publish_via_partition_root)');
$sub->sql(
	sprintf q(CREATE SUBSCRIPTION sub CONNECTION '%s dbname=postgres'
			  PUBLICATION sub WITH (copy_data = off)), $pub->connstr);
$pub->sql('INSERT INTO t SELECT generate_series(1, 5)');
$pair->catch_up;
$pair->stall;

upgrade('first', conf => $preload);
$sub->sql('CREATE EXTENSION pg_retain');
$pair->alter("SET (retain_dead_tuples, max_retention_duration = '1h')");
$pair->release;
$pair->wait_until_ready;
is( $pair->race('UPDATE t SET v = 1 WHERE id = 1', 'DELETE FROM t WHERE id = 1'),
	'update_deleted',
	'retention can be turned on after an upgrade');

$pair->stall;
$pub->sql('UPDATE t SET v = 1 WHERE id = 2');
$sub->sql('DELETE FROM t WHERE id = 2');

upgrade('second', conf => $preload);
like(
	$pair->wait_for_status(
		'retention_active, max_retention_duration, incomplete_reason', qr/^t/),
	qr/^t\|3600000\|.*pg_upgrade/,
	'the options are kept, and a gap is declared');
is($sub->sql('SELECT relid, conflict_type, key FROM retain.conflicts'),
	't1|update_deleted|{"id": 1}', 'the history is kept');

is( $pair->race('UPDATE t SET v = 1 WHERE id = 3', 'DELETE FROM t WHERE id = 3'),
	'update_missing,update_deleted',
	'tables are protected even before the subscription is enabled');
like(
	$pair->verdict_log,
	qr/conflict=update_missing.*may have been deleted.*pg_upgrade/s,
	'the verdict on a delete from before the upgrade names the gap');

SKIP:
{
	skip 'STOCK_BINDIRS has no PostgreSQL 18', 2 unless $have_stock;

	# As to a later release, whose pg_dump knows nothing of our catalog rows
	$pair->stall;
	$sub->sql('DROP EXTENSION pg_retain');
	upgrade('third', stock => 18);
	$pair->release;
	$pub->sql('INSERT INTO t VALUES (6)');
	$pair->catch_up;
	is($sub->sql("SELECT string_agg(id::text, ' ' ORDER BY id) FROM t"),
		'4 5 6', 'an unpatched server carries on');
}

done_testing();
