
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Divergence - test that a group ends equal, or says why it may not

=head1 DESCRIPTION

These work on a Retain::Group.  Each first ends any stall and lets all nodes
catch up.

=over

=cut

package Retain::Divergence;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;

our @EXPORT = qw(converges reports accept_gap);

sub _errors
{
	my ($group) = @_;

	return join ' ', grep { length } $group->on_all(
		"SELECT string_agg(cause || ':' || relid, ' ' ORDER BY cause, relid::text)
		 FROM retain.divergences");
}

=pod

=item converges(group, table, rows, test_name)

Test that all nodes have these rows, and that none reports a divergence.

=cut

sub converges
{
	my ($group, $table, $rows, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$group->settle;
	is_deeply([ $group->rows($table), _errors($group) ],
		[ (map { $rows } $group->nodes), '' ], $name);
	return;
}

=pod

=item reports(group, divergences, test_name)

Test that the nodes, in their order, have these divergences, each as
"cause:table", and that they are errors of retain.check().  Then dismiss them
with the commands that it offers.

=cut

sub reports
{
	my ($group, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$group->settle;

	my $found = _errors($group);

	foreach my $node ($group->nodes)
	{
		$node->sql($_) for $node->sql(
			"SELECT command FROM retain.check()
			 WHERE severity = 'error' AND finding = 'may_differ'") =~
		  /^-- (SELECT retain\.confirm_equal.*)/mg;
	}
	is_deeply([ $found, _errors($group) ], [ $expected, '' ], $name);
	return;
}

=pod

=item accept_gap(link, cause)

Release one link, wait until its apply stops for that cause, and accept
the gap.

=cut

sub accept_gap
{
	my ($link, $cause) = @_;
	my (undef, $node) = $link->nodes;
	my $offset = $node->log_offset;

	$link->release;
	$node->wait_for_log(qr/ERROR:  cannot tell .*\n.*because $cause/, $offset);
	$link->alter('SET (accept_retention_gap = true)');
	return;
}

=pod

=back

=cut

1;
