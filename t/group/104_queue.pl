
# Copyright (c) 2025, PostgreSQL Global Development Group

# What can happen to a row while it waits in the queue.  The pair is made by hand.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

plan skip_all => 'no injection points'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $group = Retain::Group->create(2);
my ($here, $there) = $group->nodes;
my $link = $group->link($there, $here);

$group->on_all('CREATE TABLE t (id numeric PRIMARY KEY, code int UNIQUE, v int); ALTER TABLE t ALTER id SET STORAGE PLAIN');
$here->sql('CREATE EXTENSION injection_points');
$group->subscribe(with => 'resolve_unique_collisions');

my $queued = 'SELECT count(*) FROM retain._queued()';
my $rows = '(SELECT id::int, code, v FROM t)';

sub hold
{
	return $here->sql("SELECT injection_points_attach('$_[0]', 'wait')");
}

sub held
{
	return $here->wait_for_event('logical replication apply worker', $_[0]);
}

sub wake
{
	return $here->sql("SELECT injection_points_detach('$_[0]'); SELECT injection_points_wakeup('$_[0]')");
}

sub clear
{
	$here->sql("DELETE FROM t; SELECT retain.dismiss('t')");
	return $group->come_to_rest;
}

# Have the other node's row 2 wait here for our row, by default 1, while the code
# runs.  That node hears nothing until afterwards.
sub meanwhile
{
	my ($name, $code, $expected, $ours) = @_;

	$group->stall;
	$here->sql('INSERT INTO t (id, code, v) VALUES (' . ($ours // 1) . ', 7, 0)');
	$there->sql('INSERT INTO t (id, code, v) VALUES (2, 7, 0)');
	hold('pg_retain-before-verdict');
	$link->release;
	held('pg_retain-before-verdict');
	$here->sql($queued) == 1 or die 'the row is not queued';

	ref $code ? $code->() : $here->sql($code);
	$here->psql('postgres',
		"SELECT injection_points_detach('pg_retain-before-verdict');
		 SELECT injection_points_wakeup('pg_retain-before-verdict')");
	$here->wait_until($queued, '0');
	$group->come_to_rest;
	is_deeply([ $group->rows($rows) ], [ $expected, $expected ], $name) if defined $expected;
	return clear();
}

meanwhile('nothing', 'SELECT', '(1,7,0)');
meanwhile('the value is freed', 'UPDATE t SET code = 8', '(1,8,0) (2,7,0)');
meanwhile('its key is written here', 'INSERT INTO t VALUES (2.0, 9, 1)', '(1,7,0) (2,9,1)');
meanwhile('and deleted', 'INSERT INTO t VALUES (2, 9, 1); DELETE FROM t; VACUUM t', '');
meanwhile('so that it must not win', 'INSERT INTO t VALUES (2, 9, 1); DELETE FROM t WHERE id = 2', '(3,7,0)', 3);
meanwhile('the table is truncated', 'TRUNCATE t', '');
meanwhile('the node crashes', sub { $here->sql('DELETE FROM t'); $here->crash }, '(2,7,0)');

# A new worker has to know the row by its key, in any spelling.
sub while_stopped
{
	my ($ours, $theirs) = @_;

	return sub {
		$link->alter('DISABLE');
		$here->crash;
		$here->sql($ours);
		$there->sql($theirs);
		$link->release;
	};
}

meanwhile('it is updated there', while_stopped('SELECT', 'UPDATE t SET id = 2.00, code = 8'), '(1,7,0) (2,8,0)');
meanwhile('it is deleted there', while_stopped('DELETE FROM t', 'DELETE FROM t'), '');
meanwhile('or truncated', while_stopped('UPDATE t SET code = 8', 'TRUNCATE t'), '');
meanwhile(
	'a column is added',
	while_stopped('DELETE FROM t; ALTER TABLE t ADD extra int NOT NULL DEFAULT 5', 'ALTER TABLE t ADD extra int NOT NULL DEFAULT 5'),
	'(2,7,0)');

meanwhile(
	'the option cannot be turned off',
	sub {
		$link->alter('DISABLE');
		$here->crash;
		like($here->error("ALTER SUBSCRIPTION b_to_a SET ($_)"), qr/wait for a unique collision/, $_)
		  for 'conflict_resolution = none', 'resolve_unique_collisions = off';
		$link->release;
	},
	'(1,7,0)');

# A local insert comes between the worker's look at the index and its update.
$there->sql('INSERT INTO t VALUES (1, 1, 0)');
$group->settle;
$group->link($here, $there)->stall;
hold('resolution-before-update');
$there->sql('UPDATE t SET code = 7');
held('resolution-before-update');
$here->sql('INSERT INTO t VALUES (2, 7, 0)');
wake('resolution-before-update');
$here->wait_until("SELECT count(*) FROM retain.conflicts WHERE conflict_type = 'unique_collision'", '1');
$group->come_to_rest;
is_deeply([ $group->rows($rows) ], [ ('(1,7,0)') x 2 ], 'a collision that comes about during an update');
clear();

is($here->sql("SELECT count(*) FROM retain.check() WHERE severity = 'error'"), 0, 'none of that is an error');
unlike($here->log_since(0), qr/ERROR: .*(duplicate|conflict detected)/, 'or has stopped apply');

meanwhile('the queue is emptied', while_stopped('REFRESH MATERIALIZED VIEW retain._queue WITH NO DATA', 'SELECT'));
is($here->sql('SELECT cause FROM retain.divergences'), 'queue_lost', 'a loss of the queue is recorded');

$here->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$here->restart;
ok($link->wait_for_status('apply_error IS NOT NULL'), 'without the library, apply stops');
like($here->sql("SELECT string_agg(detail, '') FROM retain.check()"), qr/needs the library pg_retain/, 'and says why');

done_testing();
