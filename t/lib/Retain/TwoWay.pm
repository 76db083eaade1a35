
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::TwoWay - two nodes that replicate to each other with last-write-wins

=head1 SYNOPSIS

  use Retain::TwoWay;

  my $pair = Retain::TwoWay->create;
  my ($node_a, $node_b) = $pair->nodes;

  $pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
  $pair->subscribe;
  $pair->stall;
  $_->sql('INSERT INTO t VALUES (1, pg_backend_pid())') for $pair->nodes;
  $pair->settle;

=head1 DESCRIPTION

The nodes are Retain::Node objects with node IDs 1 and 2, and keep a conflict
history.  Whatever waits dies on a timeout.

=over

=cut

package Retain::TwoWay;

use strict;
use warnings FATAL => 'all';

use POSIX ();
use PostgreSQL::Test::Utils;
use Retain::Pair;
use Time::HiRes ();

# The processes that move coarse clocks, by process ID
my %tickers;

END
{
	local $?;
	kill 'KILL', keys %tickers;
}

=pod

=item Retain::TwoWay->create(%params)

Start the nodes.  "conf" has more settings for both, and "clock" shifts the
second node's clock by that many seconds.

=cut

sub create
{
	my ($class, %params) = @_;
	my $forth = Retain::Pair->create(
		conf => "shared_preload_libraries = pg_retain\n"
		  . ($params{conf} // ''),
		publisher => { conf => 'conflict_node_id = 1' },
		subscriber =>
		  { conf => 'conflict_node_id = 2', clock => $params{clock} });

	return bless { directions => [ $forth, $forth->reversed ] }, $class;
}

=pod

=item $pair->nodes()

=item $pair->directions()

The two nodes, and the two Retain::Pair objects that they publish in.

=item $pair->on_both(statements)

Run SQL on each node in turn, and return the two outputs.

=cut

sub nodes
{
	my ($self) = @_;

	return $self->{directions}[0]->nodes;
}

sub directions
{
	my ($self) = @_;

	return @{ $self->{directions} };
}

sub on_both
{
	my ($self, $sql) = @_;

	return map { $_->sql($sql) } $self->nodes;
}

=pod

=item $pair->subscribe()

Subscribe each node to all tables of the other, without waiting for anything.

=item $pair->stall()

Stop apply in both directions.

=item $pair->settle()

End a stall, if any, and wait until each node has the other's changes.

=cut

sub subscribe
{
	my ($self) = @_;

	$_->subscribe(
		for => 'ALL TABLES WITH (publish_via_partition_root)',
		with => 'conflict_resolution = last_write_wins, copy_data = off',
		wait => 0) for $self->directions;
	return;
}

sub stall
{
	my ($self) = @_;

	$_->stall for $self->directions;
	return;
}

sub settle
{
	my ($self) = @_;

	# The commit also flushes any asynchronous ones before it.
	$_->release  for $self->directions;
	$_->catch_up for $self->directions;
	return;
}

=pod

=item $pair->use_coarse_clock(tick, ahead)

Restart both nodes on one clock that moves only every "tick" seconds, so that
commit times tie.  It is "ahead" seconds ahead of true time, which should
cover any shift that a node has had.

=item $pair->with_clock_stopped(code)

Run the code while that clock stands still.

=cut

sub _set_coarse_clock
{
	my ($clock) = @_;
	my $now = Time::HiRes::time() + $clock->{ahead};
	my $time = int($now / $clock->{tick}) * $clock->{tick};

	open my $file, '>', "$clock->{file}.new" or die "cannot write clock: $!";
	printf $file "%s.%03d\n",
	  POSIX::strftime('%Y-%m-%d %H:%M:%S', localtime int $time),
	  ($time - int $time) * 1000;
	close $file or die "cannot write clock: $!";
	rename "$clock->{file}.new", $clock->{file} or die "cannot set clock: $!";
	return;
}

sub _start_ticker
{
	my ($clock) = @_;
	my $parent = $$;

	$clock->{pid} = fork // die "cannot fork: $!";
	if ($clock->{pid} == 0)
	{
		# Leave without running the END blocks, which stop the nodes.
		eval {
			while (getppid == $parent)
			{
				_set_coarse_clock($clock);
				Time::HiRes::sleep($clock->{tick} / 2);
			}
		};
		POSIX::_exit(0);
	}
	$tickers{ $clock->{pid} } = 1;
	return;
}

sub use_coarse_clock
{
	my ($self, $tick, $ahead) = @_;
	my ($library) = run_command([qw(faketime -f +0 printenv LD_PRELOAD)]);
	my $clock = $self->{clock} = {
		file => PostgreSQL::Test::Utils::tempdir() . '/clock',
		tick => $tick,
		ahead => $ahead
	};

	$_->stop for $self->nodes;
	_set_coarse_clock($clock);
	_start_ticker($clock);

	local %ENV = (
		%ENV,
		LD_PRELOAD => $library,
		FAKETIME_TIMESTAMP_FILE => $clock->{file},
		FAKETIME_NO_CACHE => 1,
		FAKETIME_DONT_FAKE_MONOTONIC => 1,
		FAKETIME_DISABLE_SHM => 1,
		NO_FAKE_STAT => 1);

	foreach my $node ($self->nodes)
	{
		$node->set_clock(undef);
		$node->start;
	}
	return;
}

sub with_clock_stopped
{
	my ($self, $code) = @_;
	my $pid = $self->{clock}{pid};

	kill 'KILL', $pid;
	waitpid $pid, 0;
	delete $tickers{$pid};

	$code->();
	_start_ticker($self->{clock});
	return;
}

=pod

=back

=cut

1;
