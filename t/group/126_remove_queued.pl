
# Copyright (c) 2025, PostgreSQL Global Development Group

# The rows of a lost node that are in a real collision when it is removed.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

plan skip_all => 'no injection points' if ($ENV{enable_injection_points} // '') ne 'yes';

my $group = Retain::Group->create(3);
my ($one, $two, $lost) = $group->nodes;
my $verdict = 'pg_retain-before-verdict';

$one->sql('CREATE EXTENSION injection_points');
$one->sql("CREATE TABLE $_ (id int PRIMARY KEY, v int UNIQUE)") for qw(t emptied);
$group->form;

# Each survivor holds back the rows that the other has, and lacks a link for a verdict.
$group->stall;
$lost->sql('INSERT INTO t VALUES (9, 7); INSERT INTO emptied VALUES (9, 7)');
$one->sql('INSERT INTO t VALUES (10, 7); INSERT INTO emptied VALUES (10, 7)');
foreach my $link ([ $lost, $two ], [ $lost, $one ], [ $one, $two ])
{
	$group->link(@$link)->release;
	$group->link(@$link)->catch_up;
	$group->link(@$link)->stall if $link->[0] == $lost;
}
is(join(' ', map { $_->sql('SELECT count(*) FROM retain._queued()') } $one, $two), '2 2', 'rows are queued');
$lost->stop('immediate');
$one->sql('TRUNCATE emptied');
$two->sql("SELECT injection_points_attach('$verdict', 'wait')");

like(join(' ', run_program('remove', 'c', '--via', $one, '--timeout=1s')), qr/^1 .*in time/s, 'a removal fails half way');
like(join(' ', run_program('compare', $one, '--timeout=1s')), qr/^2 .*removal .* not been finished/, 'and must be finished');

# The second node's verdict is slow to reach the first.
my $locker = $one->background_psql('postgres');
my $output = '';

$locker->query_safe('BEGIN; SELECT FROM t FOR UPDATE');
$group->link($two, $one)->release;

my $run = start_program(\$output, 'remove', 'c', '--via', $one, '--progress');

$run->pump until $output =~ /waiting for node "b"/;
$two->wait_for_event('logical replication apply worker', $verdict);
$two->sql("SELECT injection_points_detach('$verdict'); SELECT injection_points_wakeup('$verdict')");
$run->pump until $output =~ /waiting for node "a"/;
$locker->quit;
ok($run->finish, 'the removal ends') or diag $output;

is(join(' ', map { $_->rows('t') } $one, $two), '(9,7) (9,7)', 'one row of a collision stays');
is(join('', map { $_->rows('emptied') } $one, $two), '', 'a TRUNCATE is not undone');

done_testing();
