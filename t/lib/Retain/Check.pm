
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Check - test the findings of retain.check() and their commands

=head1 DESCRIPTION

Findings are read as role "monitor", a member of pg_monitor, which the test
creates.  A condition is an SQL expression on the columns of retain.check().

=over

=cut

package Retain::Check;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;

our @EXPORT = qw(findings wait_for_finding mends);

sub _query
{
	my ($columns, $condition) = @_;

	return "SET ROLE monitor;
		SELECT $columns FROM retain.check(stalled_after => '0') WHERE $condition";
}

=pod

=item findings(node [, condition])

Severity, finding and object, one finding a line.

=cut

sub findings
{
	my ($node, $condition) = @_;

	return $node->sql(
		_query('severity, finding, object', $condition // 'true'));
}

=pod

=item wait_for_finding(node, condition)

Wait for such a finding, and return its command.

=cut

sub wait_for_finding
{
	my ($node, $condition) = @_;

	return $node->wait_until(_query('command', $condition), qr/./);
}

=pod

=item mends(node, condition, test_name [, code])

Wait for such a finding, run its command as a superuser and then the code, and
test that the finding goes away.

=cut

sub mends
{
	my ($node, $condition, $name, $then) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$node->sql(wait_for_finding($node, $condition));
	$then->() if $then;
	is($node->wait_until(_query('count(*)', $condition), '0'),
		'0', "the command mends $name");
	return;
}

=pod

=back

=cut

1;
