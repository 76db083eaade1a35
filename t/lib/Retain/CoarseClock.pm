
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::CoarseClock - one clock for several nodes, on which commit times tie

=over

=cut

package Retain::CoarseClock;

use strict;
use warnings FATAL => 'all';

use POSIX                   ();
use PostgreSQL::Test::Utils ();
use Time::HiRes             ();

# The processes that move the clocks, by process ID
my %tickers;

END
{
	local $?;
	kill 'KILL', keys %tickers;
}

sub _set
{
	my ($self) = @_;
	my $now = Time::HiRes::time() + $self->{ahead};
	my $time = int($now / $self->{tick}) * $self->{tick};

	open my $file, '>', "$self->{file}.new" or die "cannot write clock: $!";
	printf $file "%s.%03d\n",
	  POSIX::strftime('%Y-%m-%d %H:%M:%S', localtime int $time),
	  ($time - int $time) * 1000;
	close $file or die "cannot write clock: $!";
	rename "$self->{file}.new", $self->{file} or die "cannot set clock: $!";
	return;
}

sub _start_ticker
{
	my ($self) = @_;
	my $parent = $$;

	$self->{pid} = fork // die "cannot fork: $!";
	if ($self->{pid} == 0)
	{
		# Leave without running the END blocks, which stop the nodes.
		eval {
			while (getppid == $parent)
			{
				$self->_set;
				Time::HiRes::sleep($self->{tick} / 2);
			}
		};
		POSIX::_exit(0);
	}
	$tickers{ $self->{pid} } = 1;
	return;
}

=pod

=item Retain::CoarseClock->start(tick, ahead, node...)

Restart the nodes on a clock that moves only every "tick" seconds.  It is
"ahead" seconds ahead of true time, which should cover any shift that a node has
had.

=cut

sub start
{
	my ($class, $tick, $ahead, @nodes) = @_;
	my $self = bless {
		file => PostgreSQL::Test::Utils::tempdir() . '/clock',
		tick => $tick,
		ahead => $ahead
	}, $class;

	$_->stop for @nodes;
	$self->_set;
	$self->_start_ticker;
	foreach my $node (@nodes)
	{
		$node->set_clock_file($self->{file});
		$node->start;
	}
	return $self;
}

=pod

=item $clock->while_stopped(code)

Run the code while the clock stands still.

=back

=cut

sub while_stopped
{
	my ($self, $code) = @_;

	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
	delete $tickers{ $self->{pid} };

	$code->();
	$self->_start_ticker;
	return;
}

1;
