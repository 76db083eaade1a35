
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Divergence - test that a pair ends equal, or says why it may not

=head1 DESCRIPTION

These work on a Retain::TwoWay.  Each first ends any stall and lets both nodes
catch up.

=over

=cut

package Retain::Divergence;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;

our @EXPORT = qw(rows converges reports accept_gap);

sub _errors
{
	my ($pair) = @_;

	return join ' ', grep { length } $pair->on_both(
		"SELECT string_agg(cause || ':' || relid, ' ' ORDER BY cause, relid::text)
		 FROM retain.divergences");
}

=pod

=item rows(node, table)

The table's rows, as one line.

=cut

sub rows
{
	my ($node, $table) = @_;

	return $node->sql(
		"SELECT string_agg(r::text, ' ' ORDER BY r.id) FROM $table r");
}

=pod

=item converges(pair, table, rows, test_name)

Test that both nodes have these rows, and that neither reports a divergence.

=cut

sub converges
{
	my ($pair, $table, $rows, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$pair->settle;
	is_deeply([ (map { rows($_, $table) } $pair->nodes), _errors($pair) ],
		[ $rows, $rows, '' ], $name);
	return;
}

=pod

=item reports(pair, divergences, test_name)

Test that the first node and then the second have these divergences, each as
"cause:table", and that they are errors of retain.check().  Then dismiss them
with the commands that it offers.

=cut

sub reports
{
	my ($pair, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$pair->settle;

	my $found = _errors($pair);

	foreach my $node ($pair->nodes)
	{
		$node->sql($_) for $node->sql(
			"SELECT command FROM retain.check()
			 WHERE severity = 'error' AND finding = 'may_differ'") =~
		  /^-- (SELECT retain\.confirm_equal.*)/mg;
	}
	is_deeply([ $found, _errors($pair) ], [ $expected, '' ], $name);
	return;
}

=pod

=item accept_gap(direction, cause)

Release one direction, wait until its apply stops for that cause, and accept
the gap.

=cut

sub accept_gap
{
	my ($direction, $cause) = @_;
	my (undef, $node) = $direction->nodes;
	my $offset = $node->log_offset;

	$direction->release;
	$node->wait_for_log(qr/ERROR:  cannot tell .*\n.*because $cause/, $offset);
	$direction->alter('SET (accept_retention_gap = true)');
	return;
}

=pod

=back

=cut

1;
