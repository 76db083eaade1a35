
# Copyright (c) 2025, PostgreSQL Global Development Group

# A data directory goes from unpatched binaries to patched ones, and back.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

plan skip_all => 'STOCK_BINDIRS has no PostgreSQL 18'
  unless grep { $_ == 18 } Retain::Node::stock_versions();

my $pair = Retain::Pair->create(subscriber => { stock => 18 });
my ($pub, $sub) = $pair->nodes;
my $stock = $sub->install_path;

sub switch_to
{
	my ($install_path) = @_;

	$sub->stop;
	$sub->set_install_path($install_path);
	$sub->start;
	return;
}

# The counters of a table and of the subscription, once they are as expected
sub statistics_are
{
	my ($expected, $name) = @_;

	is( $sub->wait_until(
			"SELECT pg_stat_get_tuples_inserted('t'::regclass), confl_update_missing
			 FROM pg_stat_subscription_stats", $expected),
		$expected,
		$name);
	return;
}

sub race
{
	my ($id, %params) = @_;

	return $pair->race("UPDATE t SET v = 1 WHERE id = $id",
		"DELETE FROM t WHERE id = $id", %params);
}

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('CREATE PUBLICATION sub FOR ALL TABLES');
$sub->sql(
	sprintf q(CREATE SUBSCRIPTION sub CONNECTION '%s dbname=postgres'
			  PUBLICATION sub WITH (copy_data = off)), $pub->connstr);
$pub->sql('INSERT INTO t SELECT generate_series(1, 100)');
$pair->catch_up;
is(race(1), 'update_missing', 'an unpatched server forgets the row');

switch_to(undef);
statistics_are('100|1', 'patched binaries keep the statistics');
$sub->sql('CREATE EXTENSION pg_retain');
$pair->stall;
$pair->alter("SET (retain_dead_tuples, max_retention_duration = '1h')");
$pair->release;
$pair->wait_until_ready;
is(race(2), 'update_deleted', 'patched binaries retain');

# The unpatched client programs, and the patched ones, with the other server
my $plain = Retain::Node->create('plain', stock => 18);
my $dump = $plain->basedir . '/dump';

command_ok(
	[
		"$stock/bin/pg_dump", '--exclude-extension=pg_retain',
		'--file' => $dump,
		$sub->connstr('postgres')
	],
	'unpatched pg_dump of a patched server');
command_ok(
	[
		'psql', '--no-psqlrc', '--set=ON_ERROR_STOP=1',
		'--file' => $dump,
		$plain->connstr('postgres')
	],
	'an unpatched server restores that');
is($plain->sql('SELECT subname, (SELECT count(*) FROM t) FROM pg_subscription'),
	'sub|98', 'with data and subscription');
command_like(
	[ 'pg_dump', $plain->connstr('postgres') ],
	qr/^CREATE SUBSCRIPTION sub .*streaming = parallel\);$/m,
	'patched pg_dump of an unpatched server');
command_like(
	[ 'psql', '-XAc', '\dRs+', $plain->connstr('postgres') ],
	qr/\|Failover\|Synchronous commit\|/,
	'patched psql with an unpatched server');
$plain->stop;

# Nobody turned retention off, and the unpatched server gets a new table.
$pair->stall;
$pub->sql('UPDATE t SET v = 1 WHERE id = 3');
switch_to($stock);
statistics_are('100|2', 'unpatched binaries count update_deleted as missing');
$pair->release;
$pair->on_both('CREATE TABLE later (id int PRIMARY KEY, v int)');
$pair->alter('REFRESH PUBLICATION WITH (copy_data = off)');
$pub->sql('INSERT INTO later VALUES (1)');
$pair->catch_up;
$pair->stall;

switch_to(undef);
like(
	$pair->wait_for_status('retention_active, incomplete_reason', qr/^t/),
	qr/state was missing/,
	'a spell under unpatched binaries is a gap');
$pair->release;
$pair->wait_until_ready;
is($pair->race('UPDATE later SET v = 1', 'DELETE FROM later'),
	'update_deleted', 'the table added meanwhile is protected');

# The way back, as the manual has it
$pair->stall;
$pair->alter('SET (retain_dead_tuples = off)');
$pair->release;
$sub->wait_until('SELECT count(*) FROM pg_replication_slots', '0');
$sub->sql('DROP EXTENSION pg_retain');

switch_to($stock);
statistics_are('100|3', 'unpatched binaries keep the statistics');
$pub->sql('DELETE FROM t WHERE id < 3; UPDATE t SET v = id');
$pair->catch_up;
is( $sub->sql('TABLE t ORDER BY id'),
	$pub->sql('TABLE t ORDER BY id'),
	'the data is whole, and replication goes on');
is($sub->sql("DELETE FROM t; VACUUM t; SELECT pg_relation_size('t')"),
	0, 'nothing is retained any more');

done_testing();
