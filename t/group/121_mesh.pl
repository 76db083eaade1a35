
# Copyright (c) 2025, PostgreSQL Global Development Group

# Changes that reach a third node in any order.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(3);
my ($one, $two, $three) = $group->nodes;
my $injects = ($ENV{enable_injection_points} // '') eq 'yes';

$one->sql('CREATE EXTENSION injection_points') if $injects;
$one->sql('CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, code int UNIQUE); CREATE TABLE log (id int)');
$group->form;

sub stall { return $group->link(@_)->stall; }

sub deliver
{
	my $link = $group->link(@_);

	$link->release;
	return $link->catch_up;
}

sub ends_as
{
	my ($rows, $name, $table) = @_;

	is($group->differences . $three->rows($table // 't'), $rows, $name);
	$one->sql('DELETE FROM t');
	return $group->settle;
}

stall($one, $three);
$one->sql('INSERT INTO t VALUES (1, 0), (2, 0)');
deliver($one, $two);
$two->sql('DELETE FROM t WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2');
deliver($two, $three);
$three->sql('VACUUM t');
ends_as('(3,0,)', 'a delete overtakes its insert');

my $reader = $three->background_psql('postgres');

$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
stall($one, $three);
$one->sql('INSERT INTO t VALUES (1, 0)');
deliver($one, $two);
$two->sql('DELETE FROM t');
deliver($two, $three);
is( $three->psql(
		'postgres', q{CREATE INDEX fussy ON t ((1 / coalesce(v + 1, 0))); VACUUM FULL t; DROP INDEX fussy}),
	0,
	'its marker is kept from index expressions');
$reader->quit;
ends_as('', 'and outlasts a rewrite');

$one->sql('INSERT INTO t VALUES (1, 0)');
$group->settle;
$group->stall;
$three->sql('DELETE FROM t');
$two->sql('UPDATE t SET v = 2');
$one->sql('DELETE FROM t');
deliver($one, $three);
ends_as('', 'a second delete counts');

stall($one, $three);
$one->sql('INSERT INTO t VALUES (1, 0); INSERT INTO log VALUES (1)');
deliver($one, $two);
$two->sql('TRUNCATE t, log');
$one->wait_until('SELECT count(*) FROM t', '0');
$one->sql('INSERT INTO t VALUES (2, 0); INSERT INTO log VALUES (2)');
deliver($two, $three);
is($group->differences . $three->rows('log'), '(2)', 'a TRUNCATE overtakes rows without a key');
ends_as('(2,0,)', 'and with one');

$one->sql('INSERT INTO t VALUES (1, 0, 7)');
$group->settle;
stall($one, $three);
$one->sql('UPDATE t SET code = 8');
deliver($one, $two);
$two->sql('INSERT INTO t VALUES (2, 0, 7)');
deliver($two, $three);
$group->link($two, $three)->wait_for_horizon for 1 .. 2;
is($three->sql('SELECT queued_rows FROM retain.node'), 1, 'a value is used again before the news that it is free');
ends_as('(1,0,8) (2,0,7)', 'which is no collision');

$one->stop;
$two->sql('INSERT INTO t VALUES (1, 0), (2, 0)');
deliver($two, $three);
$three->sql('DELETE FROM t WHERE id = 1');
deliver($three, $two);
is($two->rows('t'), '(2,0,)', 'a node that is down holds up nobody');
$one->start;
$group->settle;
$group->on_all('SELECT pg_stat_reset_subscription_stats(NULL)');
ends_as('(2,0,)', 'and catches up');

# The third node's worker for the second has a delete, and has found no row.
sub race
{
	my ($point, $rival, $rows, $name) = @_;

	stall($_, $three) for $one, $two;
	$one->sql('INSERT INTO t VALUES (1, 1)');
	deliver($one, $two);
	$two->sql('DELETE FROM t');

	$three->sql("SELECT injection_points_attach('$point', 'wait')");
	$group->link($two, $three)->release;
	$three->wait_for_event('logical replication apply worker', $point);

	my $client = $rival eq 'local' ? $three->in_background(-c => 'INSERT INTO t VALUES (1, 3)') : undef;

	$group->link($one, $three)->release if !$client;
	$three->wait_until(
		$point =~ /claimed/ ? 'SELECT count(*) FROM pg_locks WHERE NOT granted' : 'SELECT count(*) FROM t', '1');
	$three->sql("SELECT injection_points_detach('$point'); SELECT injection_points_wakeup('$point')");
	$client->{run}->finish or die $client->{errors} if $client;
	return ends_as($rows, $name);
}

SKIP:
{
	skip 'no injection points', 4 unless $injects;

	race('resolution-before-marker', 'remote', '', 'the insert comes in just before the marker');
	race('resolution-key-claimed', 'remote', '', 'or has to wait for it');
	race('resolution-before-marker', 'local', '(1,3,)', 'a local insert comes in just before the marker');
	race('resolution-key-claimed', 'local', '(1,3,)', 'or has to wait for it');
}

$three->sql('DROP SUBSCRIPTION pg_retain_a');
$one->sql('INSERT INTO t VALUES (1, 1)');
like(join(' ', run_program('status', $two)), qr/^1 .*subscribes to a node of the group that this one does not/s,
	'a missing link is an error');
like(join(' ', run_program('compare', $two)), qr/^2 .*a link is missing: node "c"/, 'also for compare');
like(must_run('join', $three, '--via', $two), qr/from node "a" to node "c" gets a new subscription/, 'join makes it anew');
like(join(' ', run_program('status', $two)), qr/^1 .*may_differ/s, 'what it has missed is on record');
like(must_run('compare', $one, '--repair'), qr/public.t \(id\)=\(1\): node "c" lacks the row/, 'and is repaired');
like(must_run('status', $two), qr/No findings/, 'then all is well');

done_testing();
