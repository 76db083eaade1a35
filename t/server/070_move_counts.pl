
# Copyright (c) 2025, PostgreSQL Global Development Group

# In a stall, with default settings, a subscribed table costs after VACUUM what
# its unsubscribed twin costs.
#
# MOVE_SCALE multiplies the sizes; the manual's figures are for 10 and 100.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $scale = $ENV{MOVE_SCALE} // 1;
my $pair = Retain::Pair->create(
	subscriber => {
		conf => 'log_statement = none
				 synchronous_commit = off
				 shared_buffers = 128MB
				 max_parallel_workers_per_gather = 0'
	});
my ($pub, $sub) = $pair->nodes;

my %columns = (
	queue => 'id bigint PRIMARY KEY, v text',
	hot => 'id int PRIMARY KEY, v int',
	large => 'id int PRIMARY KEY, v text STORAGE EXTERNAL',
	fresh => 'id int PRIMARY KEY, v int',
	keyless => 'id int, v int');

$pair->on_both("CREATE TABLE $_ ($columns{$_})") for keys %columns;
$sub->sql("CREATE TABLE ${_}_off ($columns{$_})") for keys %columns;
$sub->sql('CREATE EXTENSION pageinspect');
$pair->subscribe;
$pair->stall;
$pair->wait_for_status("now() - last_advance > '10 s'");

# Run SQL for a table, named {t} in it, and for its twin; return both outputs.
sub on_twins
{
	my ($table, $sql) = @_;

	return map { $sub->sql($sql =~ s/\{t\}/$_/gr) } $table, "${table}_off";
}

sub repeated
{
	my ($times, $sql) = @_;

	return "DO \$\$ BEGIN FOR i IN 1..$times LOOP $sql; COMMIT; END LOOP; END \$\$;";
}

# The buffers that a query needs once the caches are warm
sub buffers
{
	my ($table, $query) = @_;

	return map {
		my ($line) = /Buffers: shared (.*)/;
		my $sum = 0;

		$sum += $_ for $line =~ /(?:hit|read)=(\d+)/g;
		$sum;
	} on_twins($table,
		"SET enable_seqscan = off; SET enable_bitmapscan = off;
		 $query; EXPLAIN (ANALYZE, BUFFERS) $query");
}

sub at_most
{
	my ($factor, $name, $on, $off) = @_;

	note "$name: $on against $off";
	cmp_ok($on, '<=', $factor * $off, $name);
	return;
}

my $store_size = "SELECT pg_total_relation_size('retain._tombstones')";
my $empty_size = $sub->sql($store_size);
my $deleted = 50_000 * $scale;

on_twins(
	'queue', "INSERT INTO {t} SELECT generate_series(1, $deleted + 100), 'job';
	 DELETE FROM {t} WHERE id <= $deleted; VACUUM ANALYZE {t}");
at_most(2, "buffers for the head of a queue behind $deleted rows",
	buffers('queue', 'SELECT * FROM {t} ORDER BY id LIMIT 1'));
at_most(1, 'bytes in the store for each key',
	$sub->sql($store_size) / $deleted, 149);

my $rounds = 5_000 * $scale;

at_most(
	2,
	"buffers for deleting and inserting a key $rounds times",
	map { s/\D//gr } on_twins(
		'hot',
		'SET enable_seqscan = off; SET enable_bitmapscan = off;'
		  . repeated($rounds, 'DELETE FROM {t} WHERE id = 1; INSERT INTO {t} VALUES (1, i)')
		  . "SELECT pg_stat_force_next_flush();
		 SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read
		 FROM pg_statio_user_tables WHERE relname = '{t}'"));
on_twins('hot', 'VACUUM {t}');
at_most(2, 'buffers for reading it after VACUUM',
	buffers('hot', 'SELECT * FROM {t} WHERE id = 1'));
is($sub->sql("SELECT moved_rows FROM retain.tables WHERE relname = 'hot'"),
	1, 'the store has that key once');

on_twins('large', "INSERT INTO {t} SELECT generate_series(1, 100), repeat('x', 8000)");
at_most(
	1.5,
	'bytes with TOAST after ' . 1000 * $scale . ' updates',
	on_twins(
		'large',
		"UPDATE {t} SET v = repeat('y', 8000); VACUUM {t};" x (10 * $scale)
		  . "SELECT pg_total_relation_size('{t}')"));

my $rows = 20_000 * $scale;

on_twins('fresh', "SET synchronous_commit = on; INSERT INTO {t} SELECT generate_series(1, $rows), 0; VACUUM FREEZE {t}");
at_most(2, "buffers for an index-only scan of $rows rows",
	buffers('fresh', 'SELECT count(id) FROM {t}'));
is( $sub->sql("SELECT relallfrozen FROM pg_class WHERE relname = 'fresh'"),
	0, 'which are not frozen');

on_twins('keyless', 'INSERT INTO {t} VALUES (1, 0)');
on_twins('keyless',
	join '', (repeated(1000, 'UPDATE {t} SET v = v + 1') . 'VACUUM {t};') x (10 * $scale));
at_most(
	2,
	'pages in use of a keyless table after ' . 10_000 * $scale . ' updates',
	on_twins(
		'keyless', "SELECT count(*) FROM generate_series(0, pg_relation_size('{t}') / 8192 - 1) p
		 WHERE EXISTS (SELECT FROM heap_page_items(get_raw_page('{t}', p)) WHERE lp_flags = 1)"));

# The file ends with the live row, wherever the last 1000 updates have put that.
at_most(1, 'pages of its file', $sub->sql("SELECT pg_relation_size('keyless') / 8192"), 5);
is( $sub->sql(
		"SELECT count(*), count(ctid) FROM retain.deleted_rows('keyless')"),
	10_000 * $scale . '|0',
	'the store has every version of its row');

$pair->release;
$pair->wait_for_horizon;
$sub->sql('VACUUM queue');
is($sub->sql($store_size), $empty_size, 'the store is empty after the stall');

done_testing();
