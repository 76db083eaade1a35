
# Copyright (c) 2025, PostgreSQL Global Development Group

# The program or a node dies at each step of a migration, or apply fails.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

plan skip_all => 'no injection points'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$one->sql(<<'SQL');
CREATE EXTENSION injection_points;
CREATE TABLE t (id serial PRIMARY KEY);
INSERT INTO t DEFAULT VALUES;
CREATE FUNCTION step(name text, node int) RETURNS bool LANGUAGE sql
  RETURN CASE WHEN current_setting('conflict_node_id')::int = node THEN injection_points_run(name) IS NULL END;
SQL
$group->form;

# Where each step stops: the node, and the kind of process there
my @steps = (
	[ 'pg_retain-migration-fenced', $one, 'client backend' ],
	[ 'pg_retain-migration-drained', $one, 'client backend' ],
	[ 'amid-the-command', $one, 'client backend' ],
	[ 'amid-apply', $two, 'logical replication apply worker' ],
	[ 'pg_retain-migration-closed', $one, 'client backend' ],
	[ 'pg_retain-migration-applied', $one, 'client backend' ]);
my $round = 0;

sub are_equal_and_writable
{
	my ($name) = @_;

	$group->on_all('SET lock_timeout = 60000; INSERT INTO t DEFAULT VALUES; SELECT pg_stat_reset_subscription_stats(NULL)');
	return is($group->differences =~ s/apply failed\n?//gr, '', $name);
}

foreach my $step (@steps)
{
	my ($point, $node, $process) = @$step;

	foreach my $victim ('program', $one, $two)
	{
		my $name = ref $victim ? 'node ' . $victim->name : 'the program';
		my $output = '';

		$round++;
		$node->sql("SELECT injection_points_attach('$point', 'wait')");

		my $run = start_program(
			\$output, 'migrate', $one, qw(-- psql -Xq -v ON_ERROR_STOP=1),
			"--command=ALTER TABLE t ADD a$round uuid DEFAULT gen_random_uuid()",
			"--command=CREATE MATERIALIZED VIEW m$round AS SELECT step('amid-the-command', 1), step('amid-apply', 2) AS two",
			"--command=ALTER TABLE t ADD b$round int; UPDATE t SET b$round = 1");

		$node->wait_for_event($process, $point);
		ref $victim ? $victim->crash : $run->signal('KILL');

		# A backend may have noticed that its client is gone.
		$node->psql('postgres', "SELECT injection_points_detach('$point'); SELECT injection_points_wakeup('$point')");
		$run->finish;
		print "# $output";

		$_->wait_until('SELECT NOT retain._is_attended()') for $one, $two;
		if (grep { $_ ne '' } $group->on_all('SELECT migrating_node FROM retain.node'))
		{
			like(join(' ', run_program('status', $two)), qr/^1 .*it was interrupted.*migrate --finish/s, 'status says so');
			must_run('migrate', $round % 2 ? $one : $two, '--finish');
		}
		are_equal_and_writable("$name is killed at $point");
	}
}

$one->sql("SELECT injection_points_attach('pg_retain-migration-drained', 'error')");
like($one->error('CALL retain.begin_migration()'), qr/error triggered/, 'a start that fails');
$one->sql("SELECT injection_points_detach('pg_retain-migration-drained')");
are_equal_and_writable('takes its fence away');

$two->sql('CREATE INDEX clash ON t (id)');

my $outcome = run_out_of_time(qr/could not end/, 'migrate', $one, qw(-- psql -Xc), 'CREATE UNIQUE INDEX IF NOT EXISTS clash ON t (id)');

# One of the retries can fail for a slot that is still in use.
$outcome = run_out_of_time(qr/already exists/, 'migrate', $one, '--finish') if $outcome !~ /already exists/;
like(
	$outcome,
	qr/node "b" cannot apply the changes of node "a": relation "clash" already exists.*--finish/s,
	'a statement that fails on the other node');
like((run_program('migrate', $one, '--', 'true'))[1], qr/has not been ended/, 'keeps the next migration out');
$two->sql('DROP INDEX clash');
must_run('migrate', $one, '--finish');
are_equal_and_writable('until its cause is mended');

# The first node is lost with a statement that it has not sent.
$one->sql('CALL retain.begin_migration()');
$group->link($one, $two)->stall;
$one->sql('CREATE TABLE unsent (id int)');
$one->stop;
like((run_program('migrate', $two, '--finish'))[1], qr/when that node is up/, 'a migration cannot end without its node');
must_run('migrate', $two, '--lift');
is($two->sql('DELETE FROM t; SELECT DISTINCT cause FROM retain.divergences'), 'fence_lifted', 'but its fence can be lifted');

$one->start;
$group->release;
$two->wait_until("SELECT apply_error ~ 'this node is not fenced' FROM retain.subscriptions");
is($two->sql("SELECT to_regclass('unsent')"), '', 'a node without a fence runs no statement');
like((run_program('status', $one))[1], qr/node "b": it has not run all.*\n *Its fence was lifted/, 'and is first told how to accept it');
$two->sql('ALTER PUBLICATION pg_retain SET (migrating_node = 1)');
must_run('migrate', $one, '--finish');
$two->sql("SELECT retain.confirm_equal('pg_retain_a')");
are_equal_and_writable('until it is told to');

done_testing();
