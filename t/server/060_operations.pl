
# Copyright (c) 2025, PostgreSQL Global Development Group

# A loaded, lagging last-write-wins pair goes through random operations.  Each
# table must end equal, or have an error in retain.check().  No process may
# crash, and every value must be one that somebody wrote.
#
# See Retain::Operations for the variables that choose the seeds.
use strict;
use warnings FATAL => 'all';

use Retain::Operations;
use Retain::Operations::Oracle;
use Retain::Operations::Route;
use Retain::Operations::Server;
use Test::More;

sub build_pair
{
	my (@sites, %options);

	foreach my $name (qw(a b))
	{
		my $server = Retain::Operations::Server->create($name,
			conf => 'conflict_node_id = ' . (@sites + 1));

		push @sites, { name => $name, servers => [$server] };
		$options{$name} =
		  'conflict_resolution = last_write_wins, retain_dead_tuples, origin = none';
	}

	return (
		sites => \@sites,
		routes => [
			Retain::Operations::Route->new(@sites, \%options),
			Retain::Operations::Route->new(reverse(@sites), \%options)
		],
		tables => [qw(narrow wide ranged bounded derived)],
		options => [ 'streaming = on', 'streaming = off' ],
		resolves => 1);
}

my $counts = Retain::Operations::run_seeds(
	name => 'two-way',
	seeds => [ Retain::Operations::seeds(3) ],
	build => \&build_pair,
	oracle => \&Retain::Operations::Oracle::equal_or_reported);

ok($counts->{conflicts}, 'there were conflicts to resolve');

done_testing();
