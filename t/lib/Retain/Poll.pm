
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Poll - the one way in which the tests wait

=over

=cut

package Retain::Poll;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use PostgreSQL::Test::Utils ();
use Time::HiRes             qw(sleep time);

our @EXPORT = qw(poll);

=pod

=item poll(what, code)

Call the code until it returns something true, and return that.  On a timeout,
die with what was awaited: a string, or code that returns one.

=back

=cut

sub poll
{
	my ($what, $code) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $nap = 0.01;

	while (time < $deadline)
	{
		my $result = $code->();

		return $result if $result;
		sleep $nap;
		$nap *= 1.5 if $nap < 0.1;
	}
	confess 'timed out waiting for ' . (ref $what ? $what->() : $what);
}

1;
