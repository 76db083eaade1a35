
# Copyright (c) 2025, PostgreSQL Global Development Group

# Nodes join and leave a group, up to its limit.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Node;
use Retain::Program;
use Test::More;

my $conf = "max_replication_slots = 12\nmax_wal_senders = 12\nlog_statement = none";
my $group = Retain::Group->create(3, conf => $conf);
my ($one, $two, $three) = $group->nodes;

sub new_node
{
	my ($name, $id, $more) = @_;

	return Retain::Node->create($name, conf => "$conf\nshared_preload_libraries = pg_retain\nconflict_node_id = $id\n" . ($more // ''));
}

sub traces
{
	return join ' ', $group->on_all(
		"SELECT (SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'),
				(SELECT count(*) FROM pg_replication_origin), (SELECT count(*) FROM retain.subscriptions)");
}

$one->sql('CREATE TABLE t (id serial PRIMARY KEY, v int UNIQUE); CREATE TABLE log (id int)');
$group->form;

my $new = new_node('d', 2, 'max_logical_replication_workers = 2');

like((run_program('join', $new, '--via', $one))[1], qr/same node ID as/, 'the ID of any node is taken');
$new->append_conf('postgresql.conf', 'conflict_node_id = 4');
$new->restart;
like((run_program('join', $new, '--via', $one))[1], qr/max_logical_replication_workers: .*needs 3 more/, 'a server that is too small');
$new->append_conf('postgresql.conf', 'max_logical_replication_workers = 10');
$new->restart;

# These writes come after the floor is chosen, but before the copy.
$one->sql('INSERT INTO t VALUES (100, 0)');
$group->settle;
$group->link($two, $one)->stall;
$two->sql('UPDATE t SET v = 2; INSERT INTO log VALUES (2)');

my $output = '';
my $run = start_program(\$output, 'join', $new, '--via', $one, '--name=d');

$one->wait_until("SELECT count(*) > 0 FROM pg_stat_activity WHERE state = 'idle in transaction' AND query ~ 'REPEATABLE READ'");
$one->sql('UPDATE t SET v = 1; INSERT INTO log VALUES (1), (1)');
$three->sql('INSERT INTO log VALUES (1), (3)');
$group->link($three, $one)->catch_up;
$group->release;
$run->finish or die $output;
is($new->rows('t') . $new->rows('log'), '(100,1)(1) (1) (1) (2) (3)', 'a node joins with each write once');
like($group->admit($new), qr/in the group already/, 'and again');

# Each survivor gets another part of its changes, and one row that collides.
$group->link($new, $one)->stall;
$new->sql('INSERT INTO t VALUES (101, 101); INSERT INTO log VALUES (4)');
$group->link($new, $two)->catch_up;
$group->link($new, $two)->stall;
$group->link($_, $new)->stall for $one, $two, $three;
$one->sql('INSERT INTO t VALUES (102, 102)');
$group->link($one, $three)->catch_up;
$group->link($two, $three)->stall;
$new->sql('DELETE FROM t WHERE id = 100; INSERT INTO t VALUES (103, 102)');
$group->link($new, $three)->catch_up;
$new->stop('immediate');
$group->link($two, $three)->release;

like((run_program('remove', 'x', '--via', $one))[1], qr/has no node "x"/, 'an unknown name');
like((run_program('remove', 'a', '--via', $one))[1], qr/must name a node that stays/, 'the wrong --via');
like($group->dismiss($new, '--progress'), qr/repairing the others from node "c"/, 'a lost node is removed');
is($group->differences =~ s/apply failed\n?//gr . $one->rows('t') . $one->rows('log'),
	'(101,101) (102,102)(1) (1) (1) (2) (3) (4)', 'all have what any had');
is($three->sql("SELECT remote_row FROM retain.conflicts WHERE conflict_type = 'unique_collision'"),
	'{"v": 102, "id": 103}', 'its row that had collided is on record');
is(traces(), '2|2|2 2|2|2 2|2|2', 'nothing is kept for it');

$new->start;
like((run_program('join', $new, '--via', $one))[1], qr/has been removed/, 'it cannot just come back');
$new->stop;

$group->admit(new_node($_, ord), $two) for 'e' .. 'i';
$group->on_all('INSERT INTO t DEFAULT VALUES; UPDATE t SET v = pg_backend_pid() WHERE id = 101');
$group->come_to_rest;
is($one->sql('SELECT count(*) FROM t') . must_run('compare', $three), "10The nodes are equal.\n", 'eight nodes converge');
like((run_program('join', new_node('j', 10), '--via', $one))[1], qr/at most 8 nodes/, 'a ninth is refused');

# Two are lost together, and one of them was migrating.
my ($behind, $leader, $other) = ($group->nodes)[ -3 .. -1 ];

$leader->sql('CALL retain.begin_migration()');
$group->link($leader, $behind)->stall;
$leader->sql("CREATE FUNCTION f() RETURNS int RETURN 1");
$group->link($leader, $_)->catch_up for grep { $_ != $leader && $_ != $behind } $group->nodes;
$_->stop('immediate') for $leader, $other;
like((run_program('remove', $leader->name, '--via', $one))[1], qr/name both nodes/, 'two lost nodes');
like((run_program('remove', $leader->name, $other->name, '--via', $one))[1],
	qr/node "g" lacks a part of the lost node's migration/, 'and one that they have left behind');
$group->dismiss([ $behind, $leader, $other ], '--force');
is($two->error('SET lock_timeout = 60000; INSERT INTO log VALUES (5)'), '', 'go together, with their fence');

$three->sql('INSERT INTO t VALUES (200, 200)');
like($group->dismiss($three), qr/keeps its rows/, 'a node that is alive');
is($three->sql('INSERT INTO t DEFAULT VALUES; SELECT (SELECT count(*) FROM pg_subscription), count(*) FROM pg_replication_slots WHERE database IS NOT NULL'),
	'0|0', 'is on its own');
is(traces(), join(' ', ('3|3|3') x 4), 'and the others keep nothing for it');
is(must_run('compare', $one) . $one->sql('SELECT count(*), count(*) FILTER (WHERE id = 200) FROM t'),
	"The nodes are equal.\n11|1", 'but its last write');

done_testing();
