
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Log - what a server's log says of crashes and of apply

=head1 DESCRIPTION

A I<stop> is an error of an apply worker that it would meet again if it only
started over.  It is a hash: C<subscription>, C<text> (all lines of the
report), C<lsn> (of the remote transaction, if named), C<parallel> (whether a
parallel worker met it) and C<worker> (a number that grows with each start).

=over

=cut

package Retain::Operations::Log;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils qw(slurp_file);

# What a kill, a restart or bad luck does to a worker.  An error that the
# publisher raises while decoding is not among these.
my $passing = join '|',
  'deadlock detected',
  'connection to server on socket .* failed',
  'server closed the connection',
  'terminating connection due to',
  'no COPY in progress',
  'is (?:already )?active for PID',
  'publisher .* in recovery',
  'while in recovery',
  'lost connection to the logical replication parallel apply worker',
  'tuple to be locked was already moved';

sub new
{
	my ($class) = @_;

	return bless { starts => 0, conflicts => 0, stops => [] }, $class;
}

sub _read_report
{
	my ($self, $text) = @_;

	die "a process crashed: $text"
	  if $text =~ /^TRAP: |\] PANIC:  |was terminated by signal/m;

	my ($pid, $kind, $level, $message) =
	  $text =~ /\A.*?\[(\d+) logical replication (\w+) worker\] (\w+):  (.*)/
	  or return;

	$self->{conflicts}++ if "$level $message" =~ /^LOG conflict detected/;

	# A leader only says that its parallel worker has failed.
	$self->{parallel_error} = $text
	  if $kind eq 'parallel' && $level eq 'ERROR';
	return if $kind ne 'apply';

	$self->{workers}{$pid} =
	  { subscription => $1, worker => ++$self->{starts} }
	  if $message =~ /apply worker for subscription "(\w+)" has started/;

	my $worker = $self->{workers}{$pid};

	return unless $worker && $level eq 'ERROR';

	my $parallel = $text =~ /parallel apply worker exited due to error/;

	$text = $self->{parallel_error} // $text if $parallel;
	return if $text =~ /$passing/;

	my ($lsn) = $text =~ m{finished at (\w+/\w+)};

	push @{ $self->{stops} },
	  { %$worker, text => $text, lsn => $lsn, parallel => $parallel };
	return;
}

=pod

=item $log->follow(file)

Read what has been added to the file, and die if that tells of a crash.

=cut

sub follow
{
	my ($self, $file) = @_;
	my $added = slurp_file($file, $self->{offsets}{$file} // 0);

	$added =~ s/[^\n]+\z//;
	$self->{offsets}{$file} += length $added;

	$self->_read_report($_)
	  for
	  split /^(?=\S+ \S+ \S+ \[.*?\] (?:LOG|WARNING|ERROR|FATAL|PANIC):)/m,
	  $added;
	return;
}

=pod

=item $log->starts()

=item $log->stops()

=item $log->conflicts()

The number of the last worker to start; the stops and the number of conflicts
since forget().

=item $log->forget()

=back

=cut

sub starts    { return $_[0]{starts}; }
sub stops     { return @{ $_[0]{stops} }; }
sub conflicts { return $_[0]{conflicts}; }

sub forget
{
	my ($self) = @_;

	@$self{qw(stops conflicts workers)} = ([], 0, {});
	return;
}

1;
