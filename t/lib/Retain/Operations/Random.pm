
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Random - random choices that follow from a seed alone

=head1 DESCRIPTION

Perl's own generator will not do, as the test library draws from it too.

=cut

package Retain::Operations::Random;

use strict;
use warnings FATAL => 'all';

use Digest::SHA qw(sha1);
use Exporter 'import';

our @EXPORT = qw(reseed fraction chance one_of shuffled);

my $state;

sub reseed
{
	my @seed = @_;

	$state = "@seed";
	return;
}

sub fraction
{
	$state = sha1($state);
	return unpack('N', $state) / 2**32;
}

sub chance
{
	my ($probability) = @_;

	return fraction() < $probability;
}

sub one_of
{
	my @choices = @_;

	return $choices[ fraction() * @choices ];
}

sub shuffled
{
	my @left = @_;

	return map { splice @left, fraction() * @left, 1 } 1 .. @left;
}

1;
