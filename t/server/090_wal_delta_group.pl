
# Copyright (c) 2025, PostgreSQL Global Development Group

# A group whose nodes log old rows as deltas
use strict;
use warnings FATAL => 'all';
use PostgreSQL::Test::Utils;
use Retain::Group;
use Test::More;

my ($settings) = run_command([qw(postgres --describe-config)]);

plan skip_all => 'the server lacks the wal-delta series'
  unless $settings =~ /^wal_update_delta\t/m;

my $group = Retain::Group->create(2, conf => 'wal_update_delta = all');
my ($first) = $group->nodes;
my @tables = qw(keyed whole);

$first->sql(
	"CREATE TABLE $_ (id int PRIMARY KEY, a int, filler text STORAGE plain,
					  big text STORAGE external, b int);
	 INSERT INTO $_ SELECT i, 0, repeat('f', 1000), repeat('b', 3000), 0
	 FROM generate_series(1, 3) i") for @tables;
$first->sql('ALTER TABLE whole REPLICA IDENTITY FULL');
$group->form;

my (undef, $second) = $group->nodes;
my %start = map { $_->name => $_->lsn('insert') } $group->nodes;

# The later updates win, and the out-of-line value that they keep can reach the
# other node only in their old rows.
$group->stall;
$second->sql(
	"DELETE FROM $_ WHERE id = 1; UPDATE $_ SET big = 'lost' WHERE id = 2")
  for @tables;
$first->sql("UPDATE $_ SET a = a + 1, b = b + 2") for @tables;
$group->settle;

foreach my $node ($group->nodes)
{
	my $name = $node->name;

	is( $node->sql(
			"SELECT count(*) FROM $_
			 WHERE (a, filler, big, b) = (1, repeat('f', 1000), repeat('b', 3000), 2)"),
		3,
		"$name: table $_ has the last writes") for @tables;

	my ($records) = run_command(
		[
			'pg_waldump',
			'--path' => $node->data_dir,
			'--start' => $start{$name},
			'--end' => $node->lsn('flush')
		]);
	my $deltas = () = $records =~ /old_delta/g;

	# The second node has its own update and the one of row 3 that it applied.
	cmp_ok($deltas, '>=', $node == $first ? 3 : 2, "$name: has logged deltas");
}

done_testing();
