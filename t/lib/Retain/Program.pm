
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Program - run the program pg_retain

=head1 DESCRIPTION

A node among the arguments stands for the DSN of its database postgres.

=over

=item run_program(arguments)

Return the exit status, and all the output.

=item must_run(arguments)

Return the output, or die.

=item start_program(\$output, arguments)

Return an IPC::Run harness.

=back

=cut

package Retain::Program;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use File::Spec;
use IPC::Run;
use PostgreSQL::Test::Utils;

our @EXPORT = qw(run_program must_run start_program);

sub start_program
{
	my ($output, @arguments) = @_;

	return IPC::Run::start(
		[ 'pg_retain', map { ref ? $_->connstr('postgres') : $_ } @arguments ],
		'<' => File::Spec->devnull,
		'>&' => $output,
		IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
}

sub run_program
{
	my (@arguments) = @_;
	my $output = '';
	my $run = start_program(\$output, @arguments);

	$run->finish;
	print "# pg_retain $arguments[0]:\n$output" =~ s/\n(?=.)/\n# /gr;
	return ($run->full_result(0) >> 8 || $run->full_result(0), $output);
}

sub must_run
{
	my (@arguments) = @_;
	my ($status, $output) = run_program(@arguments);

	croak "pg_retain $arguments[0] failed: $output" if $status != 0;
	return $output;
}

1;
