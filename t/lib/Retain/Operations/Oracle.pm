
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Oracle - what must hold at the end of a seed

=head1 DESCRIPTION

Both functions take a Retain::Operations::Run that has caught up, and complain
to it.  Crashes, and stops of apply, have been seen to by then.

=over

=cut

package Retain::Operations::Oracle;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any uniq);
use Retain::Operations::Load;
use Time::HiRes qw(sleep time);

sub _excerpt
{
	my @lines = @_;

	splice @lines, 8, @lines, '...' if @lines > 8;
	return join '', map { "\n  $_" } @lines;
}

# The rows that the servers do not all have equally often
sub _differences
{
	my ($table, @servers) = @_;
	my %holders;

	foreach my $server (@servers)
	{
		$holders{$_}{ $server->name }++
		  for Retain::Operations::Load::rows($server, $table);
	}

	my @rows = grep {
		my $row = $_;

		uniq(map { $holders{$row}{ $_->name } // 0 } @servers) > 1
	} keys %holders;
	my %id = map { $_ => /"id": (-?\d+)/ ? $1 : 0 } @rows;

	return map { "$_ on " . join ', ', sort keys %{ $holders{$_} } }
	  sort { $id{$a} <=> $id{$b} or $a cmp $b } @rows;
}

sub _check_values
{
	my ($run, $server, $table, $tolerated) = @_;
	my @flaws = grep { !$tolerated || !/^$tolerated:/ }
	  Retain::Operations::Load::flaws($server, $table);

	$run->complain("$table on "
		  . $server->name
		  . ' has values that nobody has committed:'
		  . _excerpt(@flaws))
	  if @flaws;
	return;
}

# Each error of retain.check(), as a hash
sub _errors
{
	my ($server) = @_;
	my $name = $server->name;

	return map {
		my ($finding, $object, $detail) = split /\|/, $_, 3;

		+{
			finding => $finding,
			object => $object,
			text => "$finding for $object on $name: $detail"
		}
	} split /\n/, $server->sql(
		"SELECT finding, object, translate(detail, E'\\n', ' ')
		 FROM retain.check() WHERE severity = 'error'");
}

sub _count_causes
{
	my ($run, $table, $outcome) = @_;
	my $query =
	  "SELECT cause FROM retain.divergences WHERE relid = '$table'::regclass";

	$run->count($outcome);
	$run->count("$outcome: $_")
	  for uniq map { split /\n/, $_->sql($query) } $run->servers;
	return;
}

=pod

=item equal_or_reported(run)

Each table is equal on all servers, or one of them has the lasting error for it.
A table that was expected to converge is equal and has no error.  No other error
is left, now that apply runs again.

=cut

sub equal_or_reported
{
	my ($run) = @_;
	my %differences =
	  map { $_ => [ _differences($_, $run->servers) ] } $run->tables;
	my @different = grep { @{ $differences{$_} } } $run->tables;
	my (%reported, @others);

	# An error may take a moment to come, or to go.
	for (my $deadline = time + 5; time < $deadline; sleep 0.2)
	{
		my @errors = map { _errors($_) } $run->servers;

		%reported = map { $_->{object} =~ s/^public\.//r => $_->{text} }
		  grep { $_->{finding} eq 'may_differ' } @errors;
		@others = grep { $_->{finding} ne 'may_differ' } @errors;
		last unless @others || any { !$reported{$_} } @different;
	}
	$run->complain("an error is left: $_->{text}") for @others;
	$run->complain("an error is out of place: $reported{$_}")
	  for grep { !$differences{$_} && $run->expects('pause', $_) }
	  sort keys %reported;

	foreach my $table ($run->tables)
	{
		my @rows = @{ $differences{$table} };
		my $strict = $run->expects('pause', $table);

		_check_values($run, $_, $table) for $run->servers;
		if ($reported{$table})
		{
			$run->complain(
					"$table should have converged without an error, but has "
				  . $reported{$table}
				  . _excerpt(@rows))
			  if $strict;
			_count_causes($run, $table,
				@rows ? 'tables excused' : 'tables equal, but reported');
		}
		elsif (@rows)
		{
			$run->complain("$table differs in silence:" . _excerpt(@rows));
			$run->count('tables different in silence');
		}
		else
		{
			$run->count('tables equal, '
				  . ($strict ? 'as they had to be' : 'though at risk'));
		}
	}
	return;
}

=pod

=item twins_alike(run)

Twins have the same rows.  An unpatched publisher may fail to tell them of a
rollback, so then that is all that is asked of such values.

=back

=cut

sub twins_alike
{
	my ($run) = @_;

	foreach my $route ($run->routes)
	{
		foreach my $table ($run->tables)
		{
			my @rows = _differences($table, $route->subscribers);

			$run->complain(
				"$table differs between the twins:" . _excerpt(@rows))
			  if @rows;
			$run->count(@rows ? 'tables different' : 'tables equal');
			_check_values($run, ($route->subscribers)[0],
				$table, $route->publisher->stock && 'rolled back');
		}
	}
	return;
}

1;
