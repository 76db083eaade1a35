
# Copyright (c) 2025, PostgreSQL Global Development Group

# What the history holds under last-write-wins
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($first, $second) = $group->nodes;

$group->on_all(
	"CREATE TABLE doc (id int PRIMARY KEY, v int, body text);
	 ALTER TABLE doc REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
	 INSERT INTO doc SELECT generate_series(1, 3), 0, repeat('o', 5000);
	 CREATE TABLE narrow (id int PRIMARY KEY, v int);
	 INSERT INTO narrow VALUES (1, 0)");
$group->subscribe;

my $count = 'SELECT count(*) FROM retain.conflicts';

foreach my $link (($group->links) x 2)
{
	$link->on_publisher(
		'UPDATE doc SET v = v + 1; UPDATE narrow SET v = v + 1');
	$link->catch_up;
}
is_deeply([ $group->on_all($count) ], [ 0, 0 ],
	'taking turns is no conflict');

$group->stall;
$first->sql(
	"UPDATE doc SET v = 11 WHERE id < 3; DELETE FROM doc WHERE id = 3;
	 INSERT INTO doc VALUES (4, 11, ''), (5, 11, ''); UPDATE narrow SET v = 11"
);
$second->sql(
	"UPDATE doc SET v = 22 WHERE id IN (1, 3); DELETE FROM doc WHERE id = 2;
	 INSERT INTO doc VALUES (4, 22, ''), (5, 22, ''); DELETE FROM doc WHERE id = 5;
	 UPDATE narrow SET v = 22");
$group->settle;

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
my @offsets = map { $_->log_offset } $group->nodes;

foreach my $node ($group->nodes)
{
	$node->configure('pg_retain.history_duration' => '1s');
	$node->wait_until(
		"SELECT pg_stat_get_tuples_deleted('retain._conflict_log'::regclass) > 0"
	);
}
$group->settle;
unlike($first->log_since($offsets[0]) . $second->log_since($offsets[1]),
	qr/conflict=|ERROR/, 'pruning the history causes no conflicts');

done_testing();
