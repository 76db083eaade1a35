
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Program - run the program pg_retain

=head1 DESCRIPTION

A node among the arguments stands for the DSN of its database postgres.

=over

=item run_program(arguments)

Return the exit status, and the output.  The notices that a migration gives
after some seconds of waiting are left out, since a busy machine can cause them.

=item must_run(arguments)

Return the output, or die.

=item run_out_of_time(pattern, arguments)

Run it with a short --timeout until its output matches, and return the exit
status and that output, on separate lines.  On a busy machine the time can run
out at an earlier step, which must be one that can be repeated.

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
use Retain::Poll;

our @EXPORT = qw(run_program must_run run_out_of_time start_program);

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
	return ($run->full_result(0) >> 8 || $run->full_result(0), $output =~ s/^pg_retain: waiting: .*\n//gmr);
}

sub must_run
{
	my (@arguments) = @_;
	my ($status, $output) = run_program(@arguments);

	croak "pg_retain $arguments[0] failed: $output" if $status != 0;
	return $output;
}

sub run_out_of_time
{
	my ($pattern, $command, @arguments) = @_;
	my $outcome;

	poll(sub { "$pattern, but the last run gave $outcome" },
		sub { ($outcome = join "\n", run_program($command, '--timeout=1s', @arguments)) =~ $pattern });
	return $outcome;
}

1;
