
# Copyright (c) 2025, PostgreSQL Global Development Group

# What the history holds under last-write-wins
use strict;
use warnings FATAL => 'all';

use Retain::TwoWay;
use Test::More;

my $pair = Retain::TwoWay->create;
my ($first, $second) = $pair->nodes;

$pair->on_both(
	"CREATE TABLE doc (id int PRIMARY KEY, v int, body text);
	 ALTER TABLE doc REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
	 INSERT INTO doc SELECT generate_series(1, 3), 0, repeat('o', 5000);
	 CREATE TABLE narrow (id int PRIMARY KEY, v int);
	 INSERT INTO narrow VALUES (1, 0)");
$pair->subscribe;
$_->wait_until_ready for $pair->directions;

my $count = 'SELECT count(*) FROM retain.conflicts';

foreach my $direction (($pair->directions) x 2)
{
	$direction->on_publisher(
		'UPDATE doc SET v = v + 1; UPDATE narrow SET v = v + 1');
	$direction->catch_up;
}
is_deeply([ $pair->on_both($count) ], [ 0, 0 ],
	'taking turns is no conflict');

$pair->stall;
$first->sql(
	"UPDATE doc SET v = 11 WHERE id < 3; DELETE FROM doc WHERE id = 3;
	 INSERT INTO doc VALUES (4, 11, ''), (5, 11, ''); UPDATE narrow SET v = 11"
);
$second->sql(
	"UPDATE doc SET v = 22 WHERE id IN (1, 3); DELETE FROM doc WHERE id = 2;
	 INSERT INTO doc VALUES (4, 22, ''), (5, 22, ''); DELETE FROM doc WHERE id = 5;
	 UPDATE narrow SET v = 22");
$pair->settle;

my $history = q(
	SELECT relname, key->>'id', conflict_type, outcome, loser->>'v',
	       length(loser->>'body')
	FROM retain.conflicts,
	     LATERAL (SELECT CASE outcome WHEN 'applied' THEN local_row
	                                  ELSE remote_row END) l (loser)
	ORDER BY 1, 2, 3);

is( $second->sql($history),
	join(
		"\n", qw(
		  doc|1|update_origin_differs|skipped|11|5000
		  doc|2|update_deleted|skipped|11|5000
		  doc|3|delete_origin_differs|skipped||
		  doc|4|insert_exists|skipped|11|0
		  doc|5|insert_deleted|skipped|11|0
		  narrow|1|update_origin_differs|skipped|11|)),
	'the winning node has the rows that lost');
is( $first->sql($history),
	join(
		"\n", qw(
		  doc|1|update_origin_differs|applied|11|5000
		  doc|2|delete_origin_differs|applied|11|5000
		  doc|3|update_deleted|applied||
		  doc|4|insert_exists|applied|11|0
		  doc|5|insert_exists|applied|11|0
		  narrow|1|update_origin_differs|applied|11|)),
	'and so has the node that wrote them');

# Expiry deletes rows on both nodes, in a database that publishes everything.
my @offsets = map { $_->log_offset } $pair->nodes;

foreach my $node ($pair->nodes)
{
	$node->configure('pg_retain.history_duration' => '1s');
	$node->wait_until(
		"SELECT pg_stat_get_tuples_deleted('retain._conflict_log'::regclass) > 0"
	);
}
$pair->settle;
unlike($first->log_since($offsets[0]) . $second->log_since($offsets[1]),
	qr/conflict=|ERROR/, 'pruning the history causes no conflicts');

done_testing();
