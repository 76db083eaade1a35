
# Copyright (c) 2025, PostgreSQL Global Development Group

# Last-write-wins gets through a backlog with work that is linear in its length.
#
# MOVE_SCALE multiplies the sizes; the manual's figures are for 10 and 100.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $scale = $ENV{MOVE_SCALE} // 1;
my $pair = Retain::Pair->create(
	conf => 'log_statement = none
			 synchronous_commit = off
			 enable_seqscan = off
			 enable_bitmapscan = off',
	subscriber => { conf => 'conflict_node_id = 1' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both("CREATE TABLE $_ (id int PRIMARY KEY, v int)")
  for qw(hot clustered reindexed);
$pair->subscribe(with => 'conflict_resolution = last_write_wins, copy_data = off');

# Apply what is waiting, and return how many index entries and how many rows in
# sequence that read of a table.
sub reads_of_backlog
{
	my ($table) = @_;

	$sub->sql(
		"SELECT pg_stat_reset_single_table_counters(r)
		 FROM unnest('{$table, ${table}_pkey}'::regclass[]) r");
	$pub->sql("SELECT pg_logical_emit_message(false, 'flush', '', true)");
	$pair->release;
	$pair->catch_up;
	$pair->stall;

	return split /\|/, $sub->sql(
		"SELECT pg_stat_get_tuples_returned('${table}_pkey'::regclass),
				pg_stat_get_tuples_returned('$table'::regclass)");
}

my $rounds = 500 * $scale;

$pair->stall;
$pub->sql(
	"DO \$\$ BEGIN FOR i IN 1..$rounds LOOP
		DELETE FROM hot WHERE id = 1; INSERT INTO hot VALUES (1, i); COMMIT;
	 END LOOP; END \$\$");

my ($entries) = reads_of_backlog('hot');

note "index entries for $rounds changes of a key: $entries";
cmp_ok($entries, '<=', 12 * $rounds, 'a hot key takes a few index entries each time');
is($sub->rows('hot'), "(1,$rounds)", 'and ends up right');

my $rows = 10_000 * $scale;
my $inserts = 100 * $scale;
my %rebuild = (
	clustered => 'CLUSTER clustered USING clustered_pkey',
	reindexed => 'REINDEX INDEX CONCURRENTLY reindexed_pkey');

foreach my $table (sort keys %rebuild)
{
	# The local deletes are later than the remote inserts of every other key.
	$pub->sql("INSERT INTO $table SELECT generate_series(1, $inserts), 0");
	$sub->sql(
		"INSERT INTO $table SELECT generate_series(1, $rows), 1;
		 DELETE FROM $table WHERE id <= $inserts AND id % 2 = 0;
		 UPDATE $table SET id = -id WHERE id = 1;
		 $rebuild{$table};
		 SELECT pg_stat_force_next_flush()");

	my (undef, $scanned) = reads_of_backlog($table);

	note "rows read for $inserts inserts into $rows $table rows: $scanned";
	cmp_ok($scanned, '<=', 2 * $rows, "the $table table is read once");
	is( $sub->sql("SELECT count(*) FROM $table WHERE v = 0"),
		0, 'and no deleted key comes back');
}

done_testing();
