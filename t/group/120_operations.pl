
# Copyright (c) 2025, PostgreSQL Global Development Group

# A group goes through one operation for each seed, while all its nodes write; see
# Retain::Churn.
#
# OPERATIONS_SEEDS is how many seeds to run, OPERATIONS_FIRST_SEED the first, and GROUP_SIZES
# on how many nodes.
use strict;
use warnings FATAL => 'all';

use Retain::Churn;
use Retain::Program;
use Test::More;

my $first = $ENV{OPERATIONS_FIRST_SEED} // 1;
my @seeds = ($first .. $first + ($ENV{OPERATIONS_SEEDS} // 10) - 1);
my ($churn, $group, @spares);
my $last_id = 100;

sub pick
{
	return $_[ rand @_ ];
}

sub cut
{
	$_->stall for grep { rand() < 0.4 } @_;
	return;
}

sub links_of
{
	my ($node) = @_;

	return grep { ($_->nodes)[0] == $node || ($_->nodes)[1] == $node } $group->links;
}

# Make a node that has left fit to join again.
sub recycle
{
	my ($node, $lost) = @_;

	$node->append_conf('postgresql.conf', 'max_logical_replication_workers = 0');
	$node->stop('immediate') if !$lost;
	$node->start;
	$churn->hear($node, $lost);
	$node->sql(
		q{SELECT format('ALTER SUBSCRIPTION %1$I DISABLE; ALTER SUBSCRIPTION %1$I SET (slot_name = NONE);
						 DROP SUBSCRIPTION %1$I', subname) FROM pg_subscription \gexec});
	$node->sql('DROP DATABASE postgres WITH (FORCE); CREATE DATABASE postgres', 'template1');
	$node->append_conf('postgresql.conf', "max_logical_replication_workers = 10\nconflict_node_id = " . ++$last_id);
	$node->restart;
	push @spares, $node;
	return;
}

# Each gets a node, and may return code for when the clients are done.
my @operations = (
	[ 'links are cut one way' => sub { cut($group->links); return } ],
	[
		'a node leaves' => sub {
			my ($node) = @_;

			$group->dismiss($node);
			return sub { recycle($node, 0) };
		}
	],
	[ 'a node joins' => sub { $group->admit(shift @spares, $_[0]); return } ],
	[
		'a node is cut off' => sub {
			my ($node) = @_;
			my $id = 0;

			$_->stall for links_of($node);

			# In as few as ten seeds, the clients alone may never collide.
			$_->sql('INSERT INTO t (seed, id, plain) VALUES (-2, ' . ++$id . ', 0)')
			  for $node, pick(grep { $_ != $node } $group->nodes);
			return;
		}
	],
	[
		'the schema is migrated' => sub {
			my $n = ++$last_id;
			my ($status, $output) = $group->migrate(
				"CREATE TABLE m$n AS SELECT seed, id FROM t; ALTER TABLE m$n ADD k uuid PRIMARY KEY DEFAULT gen_random_uuid();
				 DROP TABLE IF EXISTS migrated; ALTER TABLE m$n RENAME TO migrated;
				 ALTER TABLE t ADD c$n int; ALTER TABLE t DROP c$n", $_[0]);

			# Its DDL can meet a client's transaction in a deadlock, as on one server.
			die $output if $status != 0 && $output !~ /deadlock detected/;
			return;
		}
	],
	[
		'a node is lost' => sub {
			my ($node) = @_;

			pick(grep { ($_->nodes)[0] == $node } $group->links)->stall;
			$node->sql('SELECT write_once(-1, s) FROM generate_series(1, 20) s');
			$node->stop('immediate');
			$group->dismiss($node);
			return sub { recycle($node, 1) };
		}
	],
	[ 'a node joins' => sub { $group->admit(shift @spares, $_[0]); return } ],
	[ 'a node crashes' => sub { cut($group->links); $_[0]->crash; return } ],
	[
		'a clock jumps ahead, and a table is rewritten' => sub {
			$_[0]->set_clock($_[0]{ahead} += 0.02);
			$_[0]->restart;
			pick($group->nodes)->sql('VACUUM FULL t');
			return;
		}
	],
	[ 'the nodes are compared' => sub { must_run('compare', $_[0]); return } ]);

foreach my $size (split ' ', $ENV{GROUP_SIZES} // '3')
{
	next if $size < 3;

	$churn = Retain::Churn->create($size, "of$size");
	$group = $churn->group;

	my @done;

	foreach my $seed (@seeds)
	{
		my ($name, $operation) = @{ $operations[ ($seed - 1) % @operations ] };
		my $afterwards;

		next if $name =~ /joins/ && !@spares;
		srand $seed;
		push @done, $name;
		$churn->run(
			[$seed],
			steps => 24,
			pace => $name =~ /joins|leaves|lost|compared/ ? 0.15 : 0.03,
			crashes => scalar($name =~ /lost|crashes|clock/),
			midway => sub { $afterwards = $operation->(pick($group->nodes)) });
		$afterwards->() if $afterwards;
		$group->release;

		next if $seed % 5 != 0 && $seed != $seeds[-1];
		is($churn->faults, '', "$size nodes, up to seed $seed: " . join '; ', splice @done)
		  or BAIL_OUT('the nodes are spoilt');
	}

	note $churn->losers . ' rows lost a collision';
	cmp_ok($churn->losers, '>', 0, 'there were collisions');
	$_->stop for $group->nodes, splice @spares;
}

done_testing();
