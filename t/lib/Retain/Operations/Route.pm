
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Route - the replication from one site to another

=head1 DESCRIPTION

A I<site> is a hash of a C<name> and C<servers>.  Most have one server.  One
with several, the I<twins>, only subscribes; each of them has a subscription of
its own, and all that is done to one is done to the others at the same place in
the stream.

=over

=cut

package Retain::Operations::Route;

use strict;
use warnings FATAL => 'all';

use List::Util qw(first uniq);
use Retain::Poll;

=pod

=item Retain::Operations::Route->new(from, to, options)

The options are a hash of each subscriber's name and its subscription options.

=cut

sub new
{
	my ($class, $from, $to, $options) = @_;

	return bless { from => $from, to => $to, options => $options, lag => '' },
	  $class;
}

sub from        { return $_[0]{from}; }
sub to          { return $_[0]{to}; }
sub name        { return "$_[0]{from}{name} to $_[0]{to}{name}"; }
sub gate        { return "gate_$_[0]{from}{name}_$_[0]{to}{name}"; }
sub publisher   { return $_[0]{from}{servers}[0]; }
sub subscribers { return @{ $_[0]{to}{servers} }; }
sub has_twins   { return $_[0]->subscribers > 1; }
sub lag         { return $_[0]{lag}; }

sub subscription
{
	my ($self, $subscriber) = @_;

	return $self->publisher->name . '_to_' . $subscriber->name;
}

=pod

=item $route->subscribe(publications, options)

=item $route->alter(clause)

=item $route->unsubscribe()

=item $route->drop_slots()

=item $route->advance_slots()

=item $route->create_slots()

The last makes only the slots that are missing.

=item $route->start_over([restored])

Follow a promoted standby that was behind, from its present on.  A retaining
subscription finds out by itself that its origin lies beyond the fork.  Any
other would pass over changes up to there, so its origin is reset.  After a
restore there is no fork to find, and all are reset.

=cut

sub _has_failover
{
	my ($self) = @_;

	return $self->publisher->version >= 17;
}

sub subscribe
{
	my ($self, $publications, $options) = @_;

	@$self{qw(lag skipped)} = ('', {});
	$options .= ', failover' if $self->_has_failover;
	$_->sql(
		sprintf 'CREATE SUBSCRIPTION %s CONNECTION $c$%s$c$ PUBLICATION %s
			WITH (copy_data = off, %s, %s)',
		$self->subscription($_), $self->publisher->connstr,
		join(', ', @$publications), $options,
		$self->{options}{ $_->name }) for $self->subscribers;
	return;
}

sub alter
{
	my ($self, $clause) = @_;

	$_->sql('ALTER SUBSCRIPTION ' . $self->subscription($_) . " $clause")
	  for $self->subscribers;
	return;
}

sub unsubscribe
{
	my ($self) = @_;

	$_->sql('DROP SUBSCRIPTION ' . $self->subscription($_))
	  for $self->subscribers;
	return;
}

sub _on_idle_slots
{
	my ($self, $call) = @_;

	foreach my $name (map { $self->subscription($_) } $self->subscribers)
	{
		my $slot = "FROM pg_replication_slots WHERE slot_name = '$name'";

		$self->publisher->wait_until("SELECT count(*) = 0 $slot AND active");
		$self->publisher->sql("SELECT $call $slot");
	}
	return;
}

sub drop_slots
{
	my ($self) = @_;

	$self->_on_idle_slots('pg_drop_replication_slot(slot_name)');
	return;
}

sub advance_slots
{
	my ($self) = @_;
	my $lsn = $self->publisher->flush_wal;

	$self->_on_idle_slots(
		"CASE WHEN confirmed_flush_lsn < '$lsn' THEN pg_replication_slot_advance(slot_name, '$lsn') END"
	);
	return;
}

sub create_slots
{
	my ($self) = @_;
	my $failover = $self->_has_failover ? ', failover => true' : '';

	$self->publisher->sql(
		"SELECT pg_create_logical_replication_slot('$_', 'pgoutput'$failover)
		 WHERE '$_' NOT IN (SELECT slot_name FROM pg_replication_slots)"
	) for map { $self->subscription($_) } $self->subscribers;
	return;
}

sub start_over
{
	my ($self, $restored) = @_;
	my $chosen = $restored ? 'true' : 'NOT retain_dead_tuples';

	$self->drop_slots;
	$self->create_slots;
	$_->sql(
		"SELECT pg_replication_origin_advance('pg_' || subid, '0/0')
		 FROM retain.subscriptions
		 WHERE $chosen AND subname = '"
		  . $self->subscription($_) . "'") for $self->subscribers;
	return;
}

=pod

=item $route->skip(lsn)

=item $route->kill_workers()

=item $route->kill_walsenders()

=cut

sub skip
{
	my ($self, $lsn) = @_;

	$self->alter("SKIP (lsn = '$lsn')");
	$self->{skipped}{$lsn} = 1;
	return;
}

sub kill_workers
{
	my ($self) = @_;

	$_->sql(
		"SELECT pg_terminate_backend(pid) FROM pg_stat_subscription
			 WHERE subname = '" . $self->subscription($_) . "'"
	) for $self->subscribers;
	return;
}

sub kill_walsenders
{
	my ($self) = @_;

	$self->publisher->sql(
		"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
		 WHERE slot_name = '" . $self->subscription($_) . "'"
	) for $self->subscribers;
	return;
}

=pod

=item $route->set_lag(kind)

Hold back the changes from now on: "disabled" disables the subscription, and
"blocked" has its worker wait for a lock on the table that gate() names.  An
empty string lets them flow.

=cut

my $gate_rows = 0;

sub _disable
{
	my ($self) = @_;

	# A blocked worker would not notice.
	my $left =
	  $self->{lag} eq 'blocked' ? 'pg_terminate_backend(pid)' : 'pid';

	$self->alter('DISABLE');
	$_->wait_until(
		"SELECT count($left) = 0 FROM pg_stat_subscription WHERE subname = '"
		  . $self->subscription($_) . "'")
	  for $self->subscribers;
	$self->_open_gate if $self->{lag} eq 'blocked';
	$self->{lag} = 'disabled';
	return;
}

sub _close_gate
{
	my ($self) = @_;
	my $gate = $self->gate;

	$_->session($gate)->query("BEGIN; LOCK TABLE $gate IN SHARE MODE")
	  for $self->subscribers;
	$self->publisher->sql("INSERT INTO $gate VALUES (" . ++$gate_rows . ')');
	$self->{lag} = 'blocked';
	return;
}

sub _open_gate
{
	my ($self) = @_;

	$_->session($self->gate)->query('ROLLBACK') for $self->subscribers;
	return;
}

sub set_lag
{
	my ($self, $kind) = @_;

	$self->align if $kind;
	return if $kind eq $self->{lag};

	if ($kind eq 'disabled')
	{
		$self->_disable;
	}
	elsif ($kind eq '')
	{
		$self->{lag} eq 'blocked'
		  ? $self->_open_gate
		  : $self->alter('ENABLE');
		$self->{lag} = '';
	}
	elsif ($self->{lag} eq '')
	{
		$self->_close_gate;
	}
	return;
}

=pod

=item $route->drain()

Wait until what the publisher has committed by now is applied and confirmed, or
until apply stops.  Returns the stop, if any; see Retain::Operations::Log.  Dies
unless twins fare alike.

=cut

sub drain
{
	my ($self) = @_;
	my $lsn = $self->publisher->flush_wal;
	my %starts = map { $_->name => $_->read_log->starts } $self->subscribers;
	my @stops =
	  map { $self->_drain_one($_, $lsn, $starts{ $_->name }) }
	  $self->subscribers;

	die 'apply did not stop alike on the twins: ',
	  map { "on $_->{subscription}:\n$_->{text}" } @stops
	  if @stops
	  && (@stops < $self->subscribers
		|| uniq(grep { defined } map { $_->{lsn} } @stops) > 1);

	return (first { $_->{parallel} } @stops) // $stops[0];
}

sub _drain_one
{
	my ($self, $subscriber, $lsn, $starts) = @_;
	my $name = $self->subscription($subscriber);
	my $stop;

	poll(
		"subscription $name to catch up with $lsn, or to stop",
		sub {
			return 1
			  if $self->publisher->sql(
				"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots
				 WHERE slot_name = '$name'") eq 't';

			# What an earlier worker met may have been mended since.
			return $stop = first
			{
					 $_->{worker} > $starts
				  && $_->{subscription} eq $name
				  && !$self->{skipped}{ $_->{lsn} // '' }
			} $subscriber->read_log->stops;
		});
	return $stop // ();
}

=pod

=item $route->align()

Bring twins to the same place in the stream.  They stay there while the
publisher is idle, or the route lags.

=back

=cut

sub align
{
	my ($self) = @_;

	# Stopped workers keep trying, and a local write could let one through.
	$self->_disable if $self->has_twins && !$self->{lag} && $self->drain;
	return;
}

1;
