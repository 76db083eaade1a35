
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Remedies - what an administrator does when apply stops

=head1 DESCRIPTION

Only enough to get apply going again.  Nobody compares or mends the rows, so
whatever a remedy leaves different is for retain.check() to report.

=over

=cut

package Retain::Operations::Remedies;

use strict;
use warnings FATAL => 'all';

use List::Util qw(first);

# Errors that will not go away, as they lie in the remote transaction
my $hopeless = join '|',
  'ALTER SUBSCRIPTION \S+ SKIP',
  'conflict=(?:insert_exists|update_exists|multiple_unique_conflicts)',
  'violates (?:check|unique|exclusion) constraint',
  'no partition of relation',
  'target relation "\S+" does not exist',
  'publisher did not send replica identity column';

# The first that matches is used.  It gets the run, the route and the stop, and
# may return code that tidies up once all routes have caught up.
my @remedies = (
	{
		name => 'accept the gap',
		pattern => qr/SET \(accept_retention_gap = true\)/,
		action => sub {
			my (undef, $route) = @_;

			$route->alter('SET (accept_retention_gap = true)');
			return;
		}
	},
	{
		name => 'add the missing columns for a while',
		pattern => qr/is missing replicated column/,
		action => \&_lend_columns
	},
	{
		name => 'skip the transaction',
		pattern => qr/$hopeless/,
		action => \&_skip
	});

sub _lend_columns
{
	my (undef, $route, $stop) = @_;
	my ($table, $list) =
	  $stop->{text} =~
	  /relation "(\S+)" is missing replicated columns?: (.*)/;
	my @columns = $list =~ /("\w+")/g;
	my $alter = sub {
		my ($format) = @_;

		$_->sql(
			"ALTER TABLE $table " . join ', ',
			map { sprintf $format, $_ } @columns) for $route->subscribers;
	};

	$alter->('ADD IF NOT EXISTS %s int');
	return sub { $alter->('DROP IF EXISTS %s') };
}

sub _skip
{
	my ($run, $route, $stop) = @_;

	# A parallel worker does not know where its transaction ends.
	if ($stop->{parallel})
	{
		$route->alter('SET (streaming = on)');
		return;
	}
	$run->expect('anything');
	$route->skip($stop->{lsn} // die "no LSN to skip in: $stop->{text}");
	return;
}

=pod

=item catch_up(run)

End all lag, and see every route through to the present.  The load must be idle.

=back

=cut

sub catch_up
{
	my ($run) = @_;
	my @tidy;

	$_->set_lag('') for $run->routes;
	foreach my $route ($run->routes)
	{
		my $tries = 0;

		while (my $stop = $route->drain)
		{
			my $remedy = first { $stop->{text} =~ $_->{pattern} } @remedies;

			die "apply has stopped for good:\n$stop->{text}"
			  if !$remedy || ++$tries > 200;

			$run->review_lasting_stop($stop);
			$run->record("  $remedy->{name}, "
				  . $route->name . ': '
				  . ($stop->{text} =~ /ERROR:  (.*)/)[0]);
			$run->count("remedy: $remedy->{name}");
			push @tidy, $remedy->{action}->($run, $route, $stop);
		}
	}
	$_->() for @tidy;
	return;
}

1;
