
# Copyright (c) 2025, PostgreSQL Global Development Group

# Last-write-wins with clocks that differ, and with commit times that tie
use strict;
use warnings FATAL => 'all';

use Retain::CoarseClock;
use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($slow, $fast) = $group->nodes;
my $rows = "SELECT string_agg(id || ':' || v, ' ' ORDER BY id) FROM t";

$fast->set_clock(2);
$fast->restart;

sub both_have
{
	my ($expected, $name) = @_;

	$group->settle;
	is_deeply([ $group->on_all($rows) ], [ ($expected) x 2 ], $name);
	return;
}

# The first rows bear different times, and the gaps end at different times.
$group->on_all(
	'CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)'
);
$group->subscribe(wait => 0);
$slow->sql('UPDATE t SET v = 1; INSERT INTO t VALUES (2, 1)');
both_have('1:1 2:1', 'the first writes of a fresh pair stand');

$fast->sql('UPDATE t SET v = 2 WHERE id = 1');
$slow->wait_until('SELECT v = 2 FROM t WHERE id = 1');
$slow->sql('UPDATE t SET v = 3 WHERE id = 1');
both_have('1:3 2:1', 'a local write outranks the one that it overwrites');

# A clock that is far off must not wedge the subscription.
my $offset = $slow->log_offset;

$fast->set_clock(3600);
$fast->restart;
$fast->sql('INSERT INTO t VALUES (3, 0)');
$slow->wait_until(
	"SELECT count(*) = 1 FROM pg_stat_activity
	 WHERE wait_event = 'LogicalApplyClock'");
like(
	$slow->log_since($offset),
	qr/WARNING: .* is waiting \d+ ms for the local clock/,
	'a long wait is reported');
$group->link($fast, $slow)->stall;
is($slow->sql($rows), '1:3 2:1', 'a waiting worker can be stopped');

my $clock = Retain::CoarseClock->start(0.125, 3610, $group->nodes);

both_have('1:3 2:1 3:0', 'the change arrives once the clock has passed it');

# Every pair of operations, at one and the same time.  The higher node ID wins,
# though that node writes first.
$slow->sql('DELETE FROM t; INSERT INTO t SELECT generate_series(1, 4), 0');
$group->settle;
$group->stall;
$clock->while_stopped(
	sub {
		$fast->sql(
			'UPDATE t SET v = 2 WHERE id IN (1, 2); DELETE FROM t WHERE id IN (3, 4);
			 INSERT INTO t SELECT generate_series(5, 7), 2; DELETE FROM t WHERE id = 7'
		);
		$slow->sql(
			'UPDATE t SET v = 1 WHERE id IN (1, 3); DELETE FROM t WHERE id IN (2, 4);
			 INSERT INTO t SELECT generate_series(5, 7), 1; DELETE FROM t WHERE id = 6'
		);
	});
both_have('1:2 2:2 5:2 6:2', 'ties go to the higher node ID');

done_testing();
