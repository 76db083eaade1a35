
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_repack rebuilds a table of a last-write-wins pair, or its key, behind a
# backlog.  The nodes end equal, or retain.check() has an error for the table.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Daemon;
use Retain::Group;
use Test::More;

note((run_command([qw(pg_repack --version)]))[0]);

# pg_repack's own tables must not be published.
my $group = Retain::Group->create(2);
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);

$group->on_all(
	'CREATE TABLE t (id int PRIMARY KEY, v int); CREATE EXTENSION pg_repack');
$group->subscribe(for => 'TABLE t');

sub repack
{
	my (@options) = @_;
	my $files = "SELECT pg_relation_filenode('t_pkey')";
	my $before = $node_b->sql($files);

	$node_b->command_ok(
		[ qw(pg_repack --dbname=postgres --table=t), @options ],
		join(' ', 'pg_repack', @options));
	isnt($node_b->sql($files), $before, 'it has replaced the key\'s file');
	$node_b->sql('VACUUM t');
	return;
}

# One node at a time, or a delete could deadlock with the other's being applied.
sub empty
{
	foreach my $node ($group->nodes)
	{
		$node->sql('DELETE FROM t');
		$group->settle;
	}
	return;
}

# Start afresh, and leave b with a backlog.  a's changes to rows 1 and 5 should
# win, and those to rows 2, 3 and 4 should lose.
sub fall_behind
{
	empty();
	$node_a->sql('INSERT INTO t SELECT generate_series(1, 3), 0');
	$group->settle;
	$group->wait_until_ready;

	$to_b->stall;
	$node_a->sql(
		'UPDATE t SET v = 1; INSERT INTO t VALUES (4, 1), (5, 1)');
	$node_b->sql(
		'DELETE FROM t WHERE id = 2;
		 UPDATE t SET v = 2 WHERE id = 3;
		 INSERT INTO t VALUES (4, 2);
		 DELETE FROM t WHERE id = 4;');
	return;
}

my $rows = 'TABLE t ORDER BY id';
my $right = "1|1\n3|2\n5|1";
my $errors = "SELECT finding, object FROM retain.check()
			  WHERE severity = 'error'";

sub is_right
{
	my ($name) = @_;

	$group->settle;
	is_deeply([ $group->on_all($rows) ],
		[ ($right) x 2 ], "$name: the last writes have won");
	is_deeply([ $group->on_all($errors) ], [ '', '' ], "$name: no error");
	return;
}

# The new index lacks the deleted rows, but the table still has them.
fall_behind();
repack('--only-indexes');
is_right('key rebuilt behind a backlog');

# A new table has no deleted rows, and its others have lost their commit times.
foreach my $options ([], ['--no-order'])
{
	my $name = join ' ', 'pg_repack', @$options;

	# With nothing in flight, there is nothing to forget.
	fall_behind();
	$group->settle;
	repack(@$options);
	$to_b->wait_until_ready;
	is_right("$name while caught up");
	fall_behind();
	is_right("a backlog after $name");

	fall_behind();
	repack(@$options);

	my $offset = $node_b->log_offset;

	$to_b->release;
	$node_b->wait_for_log(
		qr/cannot tell whether a remote change to relation "public.t"/,
		$offset);
	is($node_b->sql($rows), "1|0\n3|2",
		"$name behind a backlog: apply stops rather than guess");

	$to_b->alter('SET (accept_retention_gap = true)');
	$group->settle;
	$to_b->wait_until_ready;
	is($node_b->wait_until($errors, qr/\A(?!.*apply_down)/s),
		'may_differ|public.t', 'the accepted gap leaves an error');

	# Mend the table by writing a's rows again.
	$node_b->sql('DELETE FROM t WHERE id IN (2, 4)');
	$node_a->sql('UPDATE t SET v = v');
	$group->settle;
	$node_b->sql("SELECT retain.confirm_equal('a_to_b', 't')");
	is_right('mended');
}

# pg_repack runs online, so changes are applied while it copies, and fire its
# trigger.  Some may be in flight when it exchanges the files.
my $script = PostgreSQL::Test::Utils::tempdir() . '/load.pgbench';

append_to_file(
	$script, q{
\set id random(1, 50)
DELETE FROM t WHERE id = :id + 1;
INSERT INTO t VALUES (:id, 0) ON CONFLICT (id) DO UPDATE SET v = t.v + 1;
});

foreach my $round (1 .. 10)
{
	$node_a->sql('INSERT INTO t SELECT generate_series(100, 5000), 0');
	$group->settle;

	my @loads = map {
		Retain::Daemon->start(
			"$PostgreSQL::Test::Utils::log_path/pgbench.log",
			qw(pgbench --no-vacuum --rate=100 --time=3600),
			"--file=$script", $_->connstr('postgres'))
	} $group->nodes;

	$node_b->wait_until('SELECT count(*) > 20 FROM t WHERE id < 100');
	repack($round % 2 ? () : '--only-indexes');
	$_->stop for @loads;
	$_->wait_until(
		"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
		'0')
	  for $group->nodes;
	$to_b->alter('SET (accept_retention_gap = true)');
	$group->settle;
	$to_b->wait_until_ready;

	my ($on_a, $on_b) = $group->on_all($rows);
	my $told = $node_b->sql($errors) =~ /^may_differ\|public\.t$/m;

	note $on_a eq $on_b ? 'equal' : 'different',
	  $told ? ', with an error' : '';
	ok($on_a eq $on_b || $told,
		"under load, round $round: the nodes are equal, or there is an error")
	  or diag map { "$_\n\n" } $group->on_all(
		'SELECT *, pg_xact_commit_timestamp_origin(xmin) FROM t
		 WHERE id < 100 ORDER BY id');

	empty();
	$node_b->sql("SELECT retain.confirm_equal('a_to_b', 't')") if $told;
}

done_testing();
