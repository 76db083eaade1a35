
# Copyright (c) 2025, PostgreSQL Global Development Group

# A loaded publisher and two lagging subscribers go through random operations.
# One subscriber retains and the other does not; otherwise the same is done to
# both.  They must stop at the same transactions and end with the same rows.  No
# process may crash, and every value must be one that somebody wrote.
#
# The seeds take turns at a patched publisher and at each unpatched one.  See
# Retain::Operations for the variables that choose them.
use strict;
use warnings FATAL => 'all';

use List::Util qw(max);
use Retain::Node;
use Retain::Operations;
use Retain::Operations::Oracle;
use Retain::Operations::Route;
use Retain::Operations::Server;
use Test::More;

sub build_sites
{
	my ($stock) = @_;
	my $publisher = {
		name => 'publisher',
		servers => [
			Retain::Operations::Server->create('publisher', stock => $stock)
		]
	};
	my $subscribers = {
		name => 'subscribers',
		servers => [
			map { Retain::Operations::Server->create($_) }
			  qw(retaining control)
		]
	};
	my %options = (
		retaining => 'retain_dead_tuples = on',
		control => 'retain_dead_tuples = off');

	return (
		sites => [ $publisher, $subscribers ],
		routes => [
			Retain::Operations::Route->new(
				$publisher, $subscribers, \%options)
		],
		tables => [qw(narrow wide ranged bounded derived keyless)],
		options => [
			map {
				(   "streaming = $_, origin = any",
					"streaming = $_, origin = none")
			} qw(off on parallel)
		]);
}

my @publishers = (0, Retain::Node::stock_versions());
my @seeds = Retain::Operations::seeds(max(3, scalar @publishers));
my $conflicts = 0;

foreach my $turn (keys @publishers)
{
	my $stock = $publishers[$turn];
	my $counts = Retain::Operations::run_seeds(
		name => $stock ? "stock $stock publisher" : 'patched publisher',
		seeds => [ grep { $_ % @publishers == $turn } @seeds ],
		build => sub { build_sites($stock) },
		oracle => \&Retain::Operations::Oracle::twins_alike);

	$conflicts += $counts->{conflicts} // 0;
}
ok($conflicts, 'there were conflicts to detect');

done_testing();
