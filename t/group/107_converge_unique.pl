
# Copyright (c) 2025, PostgreSQL Global Development Group

# All nodes write at random, through cut links, crashes and bad clocks; see Retain::Churn.
#
# CONVERGE_SEEDS is how many seeds to run, CONVERGE_FIRST_SEED the first, and GROUP_SIZES
# on how many nodes.
use strict;
use warnings FATAL => 'all';

use Retain::Churn;
use Retain::CoarseClock;
use Test::More;

my $first = $ENV{CONVERGE_FIRST_SEED} // 1;
my @seeds = ($first .. $first + ($ENV{CONVERGE_SEEDS} // 3) - 1);

foreach my $size (split ' ', $ENV{GROUP_SIZES} // '2 3')
{
	my $churn = Retain::Churn->create($size, "of$size");
	my $group = $churn->group;
	my @nodes = $group->nodes;
	my $turn = 0;
	my @unused = @seeds;

	my $scenario = sub {
		my ($name, %params) = @_;

		# Many seeds are shared out among the scenarios.
		my @left = @seeds < 50 ? @seeds : splice @unused, 0, (@seeds + 4) / 5;

		while (my @batch = splice @left, 0, 10)
		{
			$turn++;
			$churn->run(\@batch, steps => int(192 / $size / ($size > 3 ? 2 : 1)), %params);
			is($churn->faults, '', "$size nodes, $name, seeds from $batch[0]") or BAIL_OUT('the nodes are spoilt');
		}
	};

	# Some links, so that changes overtake those that they follow
	my $cut_some = sub {
		my @links = $group->links;

		$links[$_]->stall for grep { ($_ + $turn) % 3 == 0 || $size == 2 && $_ == $turn % 2 } keys @links;
	};

	$scenario->('links cut one way', midway => $cut_some);
	$scenario->(
		'a node cut off',
		midway => sub {
			$_->stall for grep { ($_->nodes)[0] == $nodes[ $turn % $size ] || ($_->nodes)[1] == $nodes[ $turn % $size ] } $group->links;
		});
	$scenario->(
		'a crash while an outage is worked off',
		crashes => 1,
		midway => sub {
			$cut_some->();
			$_[0]->();
			$group->release;
			$nodes[ $turn % $size ]->crash;
		});

	foreach my $i (1 .. $#nodes)
	{
		$nodes[$i]->set_clock(0.1 * $i);
		$nodes[$i]->restart;
	}
	$scenario->('skewed clocks', midway => $cut_some);

	Retain::CoarseClock->start(0.125, 1, @nodes);
	$scenario->('tied commit times', pace => 0);

	# Clients that happen to take turns make no tie.
	for (1 .. 5)
	{
		last if $churn->ties;
		@unused = @seeds;
		$scenario->('tied commit times, again', pace => 0);
	}

	note $churn->losers . ' rows lost a collision, and ' . $churn->ties . ' commit times tied';
	cmp_ok($churn->losers, '>', ($size > 3 ? 0.5 : 2) * @seeds, 'there were collisions');
	cmp_ok($churn->ties, '>', 0, 'and ties');
	$_->stop for @nodes;
}

done_testing();
