
# Copyright (c) 2025, PostgreSQL Global Development Group

# 20 retaining subscriptions over 4 databases with 2,000 tables
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils qw(system_or_bail);
use Retain::Pair;
use Test::More;
use Time::HiRes qw(time);

my $base = Retain::Pair->create(
	conf => 'shared_buffers = 64MB
		max_connections = 40
		max_wal_senders = 30
		max_replication_slots = 30
		max_active_replication_origins = 30
		max_logical_replication_workers = 30
		max_worker_processes = 34
		log_statement = none');
my ($pub, $sub) = $base->nodes;
my @pairs;

# Five schemas of 100 tables in each database, with one subscription each
foreach my $node ($pub, $sub)
{
	# Every index is a file to delete, so the publisher has only those it needs.
	my $keyed = $node == $sub ? 'true' : 't = 100';

	$node->sql('CREATE DATABASE db1');
	$node->sql(
		qq{CREATE EXTENSION pg_retain;
		  SELECT format('CREATE SCHEMA s%s ', s) ||
		         string_agg(format('CREATE TABLE t%s (id int %s)', t,
		                           CASE WHEN $keyed THEN 'PRIMARY KEY' END), ' ')
		  FROM generate_series(1, 5) s, generate_series(1, 100) t GROUP BY s \\gexec
		  SELECT format('INSERT INTO s%s.t100 VALUES (1)', generate_series(1, 5)) \\gexec},
		'db1');
	$node->sql("CREATE DATABASE db$_ TEMPLATE db1 STRATEGY file_copy")
	  foreach 2 .. 4;
}
foreach my $db (1 .. 4)
{
	push @pairs, map {
		$base->another(name => "db${db}_s$_", db => "db$db")->subscribe(
			for => "TABLES IN SCHEMA s$_",
			with => "copy_data = off, max_retention_duration = '1h'",
			wait => 0)
	} 1 .. 5;
}

# How many subscriptions have advanced past a new XID, once that many have
sub advanced
{
	my ($expected) = @_;
	my $xid = $sub->sql('SELECT pg_current_xact_id()::xid');

	return $sub->wait_until(
		"SELECT count(*) FROM retain.subscriptions
		 WHERE age(horizon_xid) < age('$xid'::xid) AND incomplete_since IS NULL",
		$expected);
}

is(advanced(20), 20, 'all horizons advance');

$pairs[-1]->stall;
is(advanced(19), 19, 'a stalled subscription does not hold up the others');
is($sub->sql('SELECT subname, datname FROM retain.slot'),
	'db4_s5|db4', 'and holds the slot');
is( $pairs[-1]->race(
		'UPDATE s5.t100 SET id = 1',
		'DELETE FROM s5.t100',
		then => 'VACUUM s5.t100'),
	'update_deleted',
	'detection works in the last table');
is(advanced(20), 20, 'all advance again');

is( $sub->sql(
		"SELECT count(*) FROM retain.tables WHERE mode = 'deleted_rows' AND detection = 'index'",
		"db$_"),
	'500',
	"the tables of db$_ are protected") foreach 1 .. 4;
is($sub->sql('SELECT count(*) FROM retain.check()', 'db1'), '0',
	'no finding');

foreach my $view (qw(subscriptions slot tables check()))
{
	my $start = time;

	$sub->sql("SELECT * FROM retain.$view", 'db1');
	note sprintf('retain.%s: %.0f ms', $view, 1000 * (time - $start));
}

# Where the file system discards freed blocks at once, deleting thousands of
# files one by one takes longer than the test.
if (Test::More->builder->is_passing && !defined $ENV{PG_TEST_NOCLEAN})
{
	$_->stop('immediate') foreach $sub, $pub;
	system_or_bail('sh', '-c',
		'find "$@" -type f -print0 | xargs -0 -n 200 -P 16 rm',
		'sh', map { $_->data_dir . '/base' } $sub, $pub);
}

done_testing();
