
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Daemon - a program that runs beside a test, and no longer

=head1 DESCRIPTION

=over

=cut

package Retain::Daemon;

use strict;
use warnings FATAL => 'all';

use Carp;
use File::Spec;
use POSIX ();
use PostgreSQL::Test::Utils;
use Retain::Poll;

my %running;

END
{
	local $?;
	$_->stop('KILL') for values %running;
}

=pod

=item Retain::Daemon->start(logfile, program, argument...)

Start the program, with its output appended to the file.

=cut

sub start
{
	my ($class, $logfile, @command) = @_;
	my $pid = fork // die "cannot fork: $!";

	if ($pid == 0)
	{
		# A server would pass this on as the name of its workers' connections.
		delete $ENV{PGAPPNAME};

		# The test's own handles are tied, so go by descriptors.
		open my $null, '<', File::Spec->devnull or POSIX::_exit(126);
		open my $log, '>>', $logfile or POSIX::_exit(126);
		POSIX::dup2(fileno $null, 0);
		POSIX::dup2(fileno $log, $_) for 1, 2;
		exec { $command[0] } @command or POSIX::_exit(127);
	}
	return $running{$pid} = bless { pid => $pid, logfile => $logfile }, $class;
}

=pod

=item $daemon->wait_for_output(pattern)

=cut

sub wait_for_output
{
	my ($self, $pattern) = @_;
	my $log = $self->{logfile};

	poll(
		"$pattern in $log",
		sub {
			return 1 if -f $log && slurp_file($log) =~ $pattern;
			croak "no $pattern in $log" unless $self->is_running;
			return 0;
		});
	return;
}

=pod

=item $daemon->is_running()

=item $daemon->stop([signal])

Send the signal, by default TERM, and wait for the program to exit.

=cut

sub is_running
{
	my ($self) = @_;
	my $pid = $self->{pid};

	delete $running{$pid} if $running{$pid} && waitpid($pid, POSIX::WNOHANG);
	return exists $running{$pid};
}

sub stop
{
	my ($self, $signal) = @_;

	return unless $self->is_running;
	kill $signal // 'TERM', $self->{pid};
	waitpid $self->{pid}, 0;
	delete $running{ $self->{pid} };
	return;
}

=pod

=back

=cut

1;
