
# Copyright (c) 2025, PostgreSQL Global Development Group

# Last-write-wins with clocks that differ, and with commit times that tie
use strict;
use warnings FATAL => 'all';

use Retain::TwoWay;
use Test::More;

my $pair = Retain::TwoWay->create(clock => 2);
my ($slow, $fast) = $pair->nodes;
my $rows = "SELECT string_agg(id || ':' || v, ' ' ORDER BY id) FROM t";

sub both_have
{
	my ($expected, $name) = @_;

	$pair->settle;
	is_deeply([ $pair->on_both($rows) ], [ ($expected) x 2 ], $name);
	return;
}

# The first rows bear different times, and the gaps end at different times.
$pair->on_both(
	'CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)'
);
$pair->subscribe;
$slow->sql('UPDATE t SET v = 1; INSERT INTO t VALUES (2, 1)');
both_have('1:1 2:1', 'the first writes of a fresh pair stand');

my $offset = $slow->log_offset;

$fast->sql('UPDATE t SET v = 2 WHERE id = 1');
$slow->wait_until(
	"SELECT count(*) = 1 FROM pg_stat_activity
	 WHERE wait_event = 'LogicalApplyClock'");
$slow->wait_until('SELECT v = 2 FROM t WHERE id = 1');
$slow->sql('UPDATE t SET v = 3 WHERE id = 1');
both_have('1:3 2:1', 'a local write outranks the one that it overwrites');
like(
	$slow->log_since($offset),
	qr/WARNING: .* is waiting \d+ ms for the local clock/,
	'a long wait is reported');

# A clock that is far off must not wedge the subscription.
my $back = ($pair->directions)[1];

$fast->set_clock(3600);
$fast->restart;
$fast->sql('INSERT INTO t VALUES (3, 0)');
$slow->wait_until(
	"SELECT count(*) = 1 FROM pg_stat_activity
	 WHERE wait_event = 'LogicalApplyClock'");
$back->stall;
is($slow->sql($rows), '1:3 2:1', 'a waiting worker can be stopped');

$pair->use_coarse_clock(0.125, 3610);
both_have('1:3 2:1 3:0', 'the change arrives once the clock has passed it');

# Every pair of operations, at one and the same time.  The higher node ID wins,
# though that node writes first.
$slow->sql('DELETE FROM t; INSERT INTO t SELECT generate_series(1, 4), 0');
$pair->settle;
$pair->stall;
$pair->with_clock_stopped(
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
