
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations - run seeds of random operations on loaded, lagging sites

=head1 DESCRIPTION

OPERATIONS_SEEDS is how many seeds to run, and OPERATIONS_FIRST_SEED the first.
A seed fixes the operations, the writes and the lag, but not how the processes
interleave.  OPERATIONS_ONLY, a pattern, narrows the choice to the operations
whose names match it; this helps to find the cause of a failure.

The operations are listed in the modules under Retain::Operations::Table.  Each
is a hash with a C<name> and one of:

=over

=item everywhere => [ statements, ... ]

Run each element on all sites, in any order, before the next.

=item somewhere => [ statements, ... ]

=item on_publisher => [ statements, ... ]

Run the elements in turn on one site; on one that publishes.

=item code => sub (run, table)

Anything else; see Retain::Operations::Run.

=back

In statements, {t} stands for the table and {n} for a number that no other
operation of the seed has.  The other keys are optional:

=over

=item tables => [ names ]

The tables that it can be done to.  Without this it concerns them all.

=item expect => outcome

What becomes of those when conflicts are resolved, by default "convergence".
See expect() in Retain::Operations::Run.

=item quiet => outcome

What is expected instead if the table is left alone meanwhile, with nothing on
its way.  It is sometimes done that way.

=item claims => word

Operations with the same claim, by default their name, exclude each other on a
table for the rest of the seed.

=item transparent => 1

It does not bear on what apply does, so twins need not be aligned for it.

=item unblocked => 1

It would wait for a blocked apply worker, so lag must be of the other kind.

=item since => major, needs => sub (run)

The oldest version that has it; any other condition.

=item weight => number

How often it is picked, by default 1.  Whatever the weights, consecutive seeds
go through the whole list for one of their operations.

=back

=head1 FUNCTIONS

=over

=cut

package Retain::Operations;

use strict;
use warnings FATAL => 'all';

use List::Util qw(all sum);
use Retain::Operations::Load;
use Retain::Operations::Random;
use Retain::Operations::Run;
use Retain::Operations::Table::Alter;
use Retain::Operations::Table::Maintenance;
use Retain::Operations::Table::Outages;
use Retain::Operations::Table::Partitions;
use Retain::Operations::Table::Publications;
use Retain::Operations::Table::Transactions;
use Test::More;

my $operations_per_seed = 4;

my @operations = grep { $_->{name} =~ ($ENV{OPERATIONS_ONLY} // '.') }
  map { "Retain::Operations::Table::$_"->operations }
  qw(Alter Maintenance Outages Partitions Publications Transactions);

# What the operations need, besides a seed's tables
my $fixtures = <<'SQL';
CREATE ROLE other_owner;
CREATE TABLESPACE other_space LOCATION '';
CREATE ACCESS METHOD other_heap TYPE TABLE HANDLER heap_tableam_handler;
SQL

=pod

=item seeds(default_count)

The seeds that are asked for.

=cut

sub seeds
{
	my ($default_count) = @_;
	my $first = $ENV{OPERATIONS_FIRST_SEED} // 1;

	return $first .. $first + ($ENV{OPERATIONS_SEEDS} // $default_count) - 1;
}

sub _pick_weighted
{
	my @choices = @_;
	my $point = fraction() * sum(map { $_->{weight} // 1 } @choices);

	foreach my $choice (@choices)
	{
		return $choice if ($point -= $choice->{weight} // 1) < 0;
	}
	return $choices[-1];
}

sub _is_gentle
{
	my ($operation) = @_;

	return ($operation->{expect} // '') ne 'anything' || $operation->{quiet};
}

# A seed's operations, each with its table and whether that is to be quiet.
# Some seeds have only such as must converge.
sub _plan
{
	my ($run, $seed) = @_;
	my %exists = map { $_ => 1 } $run->tables, 'late', '';
	my (@plan, %claimed);
	my $free_tables = sub {
		my ($operation) = @_;
		my $claim = $operation->{claims} // $operation->{name};

		return
		  grep { $exists{$_} && !$claimed{$_}{$claim} }
		  @{ $operation->{tables} // [''] };
	};
	my @choices = grep {
		my $operation = $_;

		(all { $_->version >= ($operation->{since} // 0) } $run->servers)
		  && (!$operation->{needs} || $operation->{needs}->($run))
		  && $free_tables->($operation)
	} @operations;

	die "no operation to choose from\n" unless @choices;

	my $operation = $choices[ $seed % @choices ];
	my $gentle = chance(0.4) && _is_gentle($operation);

	while (@choices && @plan < $operations_per_seed)
	{
		$operation = _pick_weighted(@choices) if @plan;

		my $table = one_of($free_tables->($operation));
		my $quiet = $operation->{quiet} && ($gentle || chance(0.2));

		$claimed{$table}{ $operation->{claims} // $operation->{name} } = 1;
		push @plan, [ $operation, $table, $quiet ];
		@choices =
		  grep { $free_tables->($_) && (!$gentle || _is_gentle($_)) }
		  @choices;
	}
	return shuffled(@plan);
}

sub _perform
{
	my ($run, $number, $operation, $table, $quiet) = @_;
	my $expand = sub { $_[0] =~ s/\{t\}/$table/gr =~ s/\{n\}/$number/gr };

	$run->record(join ', ', grep { $_ } $operation->{name},
		$table, $quiet && 'quiet');
	$run->count("operation: $operation->{name}");
	$run->begin($operation, $table, $quiet);
	$run->expect($operation->{ $quiet ? 'quiet' : 'expect' } // 'convergence',
		$table);
	$run->interlude;

	$operation->{code}->($run, $table) if $operation->{code};
	$run->everywhere($expand->($_)) for @{ $operation->{everywhere} // [] };

	my $site =
	  one_of($operation->{on_publisher} ? $run->publishers : $run->sites);
	my $steps = $operation->{somewhere} // $operation->{on_publisher} // [];

	foreach my $sql (@$steps)
	{
		$run->execute($site, $expand->($sql));
		$run->interlude;
	}
	return;
}

sub _run_seed
{
	my ($run, $seed, $oracle) = @_;
	my $number = 0;

	reseed($seed);

	my @plan = _plan($run, $seed);

	$run->set_up;
	foreach my $entry (@plan)
	{
		reseed($seed, ++$number);
		_perform($run, $number, @$entry);
	}
	$run->catch_up;
	$run->review_stops;
	$oracle->($run);
	$run->tear_down;
	return;
}

=pod

=item run_seeds(%params)

One test for each of "seeds", named after "name".  "build" is code that starts
the servers and returns the parameters for Retain::Operations::Run; they are
used until a seed leaves them in disorder.  "oracle" judges a run at its end.
Prints statistics, and returns them.

=back

=cut

sub run_seeds
{
	my (%params) = @_;
	my (%counts, %rig, $run);

	foreach my $seed (@{ $params{seeds} })
	{
		my $fresh = !%rig;

		%rig = $params{build}->() if $fresh;
		$run = Retain::Operations::Run->new(%rig, counts => \%counts);
		foreach my $server ($fresh ? $run->servers : ())
		{
			Retain::Operations::Load::install($server);
			$server->sql($fixtures);
		}

		if (!eval { _run_seed($run, $seed, $params{oracle}); 1 })
		{
			die $@ if $@ =~ /^death by signal/;
			$run->complain($@);
			foreach my $server ($run->servers)
			{
				eval { $server->read_log; 1 } or $run->complain($@);
				$server->destroy;
			}
			%rig = ();
		}
		ok(!$run->problems, "$params{name}, seed $seed")
		  or diag join "\n", $run->history, '', $run->problems;
	}
	$_->destroy for %rig ? $run->servers : ();

	note sprintf '%6d %s', $counts{$_}, $_ for sort keys %counts;
	return \%counts;
}

1;
