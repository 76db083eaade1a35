
# Copyright (c) 2025, PostgreSQL Global Development Group

# A last-write-wins pair of each earlier release is stopped in mid-conflict, and
# its nodes get today's binaries one after the other.  Whatever a release stores
# must keep its meaning.
#
# RELEASE_BINDIRS has the releases' bin folders; scripts/tools lists and builds
# them.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(basename dirname);
use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Pair;
use Test::More;

my @releases = map { dirname($_) } split /:/, $ENV{RELEASE_BINDIRS} // ''
  or BAIL_OUT('RELEASE_BINDIRS names no release; "make soak" sets it');

# The pair under test, the rows that it should end with, and its last key
my ($group, @winners, $last_id);

# Leave changes in flight both ways, with each node once the later writer of
# five keys.  Only the tombstones can decide the first, second and fourth.
sub start_conflicts
{
	my @nodes = $group->nodes;
	my $first_id = $last_id;

	$nodes[0]->sql(
		"INSERT INTO t SELECT $first_id + i, 'nobody'
		 FROM unnest('{1, 2, 3, 6, 7, 8}'::int[]) i");
	$group->settle;
	$group->wait_until_ready;
	$group->stall;

	foreach my $turn ([@nodes], [ reverse @nodes ])
	{
		my ($early, $late) = @$turn;
		my @id = map { $last_id + $_ } 0 .. 5;
		my $writer = "current_setting('conflict_node_id')";
		my $insert = "INSERT INTO t VALUES ($id[4], $writer), ($id[5], $writer)";

		$early->sql(
			"UPDATE t SET writer = $writer WHERE id IN ($id[1], $id[3]);
			 DELETE FROM t WHERE id = $id[2]; $insert");

		my $winner = $late->sql(
			"UPDATE t SET writer = $writer WHERE id IN ($id[2], $id[3]); $insert;
			 DELETE FROM t WHERE id IN ($id[1], $id[4]); SELECT $writer");

		push @winners, map { "($_,$winner,t)" } @id[ 2, 3, 5 ];
		$last_id += 5;
	}
	$group->on_all('VACUUM t');
	return;
}

# What start_conflicts() has caused each time is resolved, counted and recorded.
sub resolves
{
	my ($name) = @_;
	my $times = $last_id / 10;
	my $counts = "SELECT confl_update_deleted FROM retain.subscriptions
				  WHERE datname = 'postgres'";
	my @before = $group->on_all($counts);

	$group->settle;
	is_deeply(
		[ $group->rows("(SELECT id, writer, body = repeat('x', 5000) FROM t)") ],
		[ ("@winners") x 2 ],
		"$name: the last writes win");

	foreach my $node ($group->nodes)
	{
		my $count = 2 + shift @before;

		is( $node->sql(
				"SELECT count(*) FILTER (WHERE outcome = 'applied'),
						count(*) FILTER (WHERE outcome = 'skipped')
				 FROM retain.conflicts WHERE conflict_type = 'update_deleted'"),
			"$times|$times",
			"$name: the history of " . $node->name . ' goes on');
		is($node->wait_until($counts, $count), $count, 'and so does its count');
	}

	$group->wait_until_ready;
	is_deeply(
		[
			$group->on_all(
				"SELECT key FROM retain.deleted_rows('t');
				 SELECT detail FROM retain.check()
				 WHERE severity = 'error' AND datname = 'postgres'")
		],
		[ '', '' ],
		"$name: the horizons advance, and there is no error");
	return;
}

# A subscription without resolution, which is left with a gap in its table
sub add_plain_subscription
{
	my ($link) = @_;
	my $plain = $link->another(name => "plain_$link->{name}", db => 'plain');
	my $table = $link->{name};

	$plain->on_both("CREATE TABLE $table (id int PRIMARY KEY)");
	$plain->subscribe(for => "TABLE $table");
	$plain->stall;
	$plain->on_subscriber("TRUNCATE $table");
	return;
}

# Queries for what a node stores.  They name the columns that it has now, as
# later versions of the extension may have more.
sub state_queries
{
	my ($node) = @_;
	my $columns = sub {
		$node->sql(
			"SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
			 FROM pg_attribute WHERE attrelid = '$_[0]'::regclass AND attnum > 0");
	};
	my $tables = 'SELECT subname, relid, mode, protected_since, incomplete_since,
				  incomplete_reason FROM retain.tables ORDER BY 1, 2;';

	return {
		options => 'SELECT s, retain_dead_tuples, max_retention_duration,
					conflict_resolution
					FROM pg_subscription s JOIN retain.subscriptions USING (subname)
					ORDER BY subname',
		gaps => 'SELECT subname, retention_active, stops, incomplete_since,
				 incomplete_reason FROM retain.subscriptions ORDER BY 1',
		tables => "$tables\n\\connect plain\n$tables",
		tombstones => "VACUUM t; SELECT relid, key, operation, xid, deleted_at, origin
					   FROM retain.deleted_rows('t') ORDER BY key",
		counts => 'SELECT t, confl_update_deleted FROM pg_stat_subscription_stats t
				   JOIN retain.subscriptions USING (subid) ORDER BY subid',
		history => 'SELECT '
		  . $columns->('retain.conflicts')
		  . ' FROM retain.conflicts ORDER BY conflict_time, key'
	};
}

# Test that the code leaves a stalled node's state as it was, but for what it is
# allowed to lose.
sub survives
{
	my ($node, $name, $code, @may_lose) = @_;
	my $queries = state_queries($node);
	my ($link) = grep { ($_->nodes)[1] == $node } $group->links;
	my $horizon = $link->status('horizon_xid');

	delete @$queries{@may_lose};

	my %before = map { $_ => $node->sql($queries->{$_}) } keys %$queries;

	$name .= ' on ' . $node->name;
	is(scalar(split /\n/, $before{tombstones}), 3, "$name: tombstones are at stake");
	$code->();
	is($node->sql($queries->{$_}), $before{$_}, "$name: the same $_")
	  for sort keys %$queries;
	is( $link->status("age(horizon_xid) <= age('$horizon'::xid), incomplete_since"),
		't|',
		"$name: the horizon stands, and there is no gap");
	return;
}

sub upgrade_pair
{
	my ($release, $mode) = @_;

	($last_id, @winners) = (0);
	$group = Retain::Group->create(
		2,
		prefix => basename($release) . "_${mode}_",
		install_path => $release);
	$group->on_all(
		"CREATE TABLE t (id int PRIMARY KEY, writer text,
						 body text STORAGE EXTERNAL DEFAULT repeat('x', 5000));
		 ALTER TABLE t REPLICA IDENTITY FULL;
		 CREATE DATABASE plain;
		 \\connect plain
		 CREATE EXTENSION pg_retain");
	$group->subscribe(with => "max_retention_duration = '1h'");
	add_plain_subscription($_) for $group->links;
	start_conflicts();
	resolves('before the upgrade');

	foreach my $node ($group->nodes)
	{
		start_conflicts();

		# PostgreSQL discards its statistics in crash recovery.
		survives(
			$node,
			'new binaries',
			sub {
				$_->stop($mode) for $group->nodes;
				$node->set_install_path(undef);
				$_->start for $group->nodes;
			},
			$mode eq 'immediate' ? 'counts' : ());
		resolves('conflicts from before the upgrade of ' . $node->name);
		start_conflicts();
		resolves('conflicts after it');
	}

	foreach my $node ($group->nodes)
	{
		start_conflicts();
		survives($node, 'ALTER EXTENSION',
			sub { $node->sql('ALTER EXTENSION pg_retain UPDATE') });
		is( $node->sql(
				"SELECT installed_version = default_version
				 FROM pg_available_extensions WHERE name = 'pg_retain'"),
			't',
			"the extension has today's version");
		resolves('with the new extension on ' . $node->name);
	}

	$_->stop for $group->nodes;
	return;
}

# A release that cannot read the tombstone store must not take a moved row for
# one that never was.
sub go_back_after_move
{
	my ($release) = @_;
	my $pair = Retain::Pair->create(
		prefix => basename($release) . '_back_',
		subscriber => { conf => 'conflict_retention_move_delay = 0' });
	my (undef, $sub) = $pair->nodes;

	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
	$pair->on_publisher('INSERT INTO t VALUES (1, 0)');
	$pair->subscribe;

	my $move_and_go_back = sub {
		like($sub->error('VACUUM VERBOSE t'), qr/moved 1 deleted row/, 'the row moves');
		$sub->stop;
		$sub->adjust_conf('postgresql.conf', 'conflict_retention_move_delay', undef);
		$sub->set_install_path($release);
		$sub->start;
	};

	my $verdict = $pair->race('UPDATE t SET v = 1', 'DELETE FROM t', then => $move_and_go_back);

	if ($sub->has_setting('conflict_retention_move_delay'))
	{
		is($verdict, 'update_deleted', 'the release finds it');
	}
	else
	{
		is($verdict, 'update_missing', 'the release does not find it');
		like($pair->verdict_log, qr/may have been deleted/, 'and reports a gap');
	}
	$_->stop for $pair->nodes;
	return;
}

# With "on", deltas are written only below wal_level = logical.
sub replay_deltas
{
	my ($release) = @_;
	my $node = Retain::Node->create(
		basename($release) . '_deltas',
		install_path => $release,
		conf => "wal_level = replica\nwal_update_delta = on");

	$node->sql(
		"CREATE EXTENSION pg_walinspect;
		 CREATE TABLE t AS SELECT 0 AS a, repeat('x', 1000) AS filler, 0 AS b");

	my $start = $node->lsn('insert');

	$node->sql('UPDATE t SET a = a + 1, b = b + 2;' x 5);
	is( $node->sql(
			"SELECT count(*) FROM pg_get_wal_records_info('$start', 'FFFF/0')
			 WHERE record_type = 'HOT_UPDATE' AND description ~ 'delta'"),
		5,
		'the release writes deltas');

	$node->stop('immediate');
	$node->set_install_path(undef);
	$node->start;
	is($node->sql("SELECT a, filler = repeat('x', 1000), b FROM t"),
		'5|t|10', 'new binaries replay them');
	$node->stop;
	return;
}

my ($settings) = run_command([qw(postgres --describe-config)]);

foreach my $release (@releases)
{
	upgrade_pair($release, $_) for qw(fast immediate);
	go_back_after_move($release);

  SKIP:
	{
		skip 'the server lacks the wal-delta series', 2
		  unless $settings =~ /^wal_update_delta\t/m;
		replay_deltas($release);
	}
}

done_testing();
