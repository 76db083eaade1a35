
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Pair - a publisher, a subscriber and one subscription between them

=head1 SYNOPSIS

  use Retain::Pair;

  my $pair = Retain::Pair->create(publisher => { stock => 14, clock => -5 });
  my ($pub, $sub) = $pair->nodes;

  $pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
  $pub->sql('INSERT INTO t VALUES (1, 0)');
  $pair->subscribe;

  is($pair->race('UPDATE t SET v = 1', 'DELETE FROM t'), 'update_deleted');
  $pair->wait_for_horizon;

  # The other direction, and a second subscription
  $pair->reversed->subscribe(with => 'copy_data = off');
  $pair->another(name => 'sub2', db => 'db2')->subscribe;

=head1 DESCRIPTION

The nodes are Retain::Node objects.  Whatever waits dies on a timeout.

=over

=cut

package Retain::Pair;

use strict;
use warnings FATAL => 'all';

use Retain::Node;
use Retain::Poll;

=pod

=item Retain::Pair->create(%params)

Start two nodes; subscribe() makes the subscription.

=over

=item publisher => { parameters }, subscriber => { parameters }

Parameters of Retain::Node->create(): conf, stock, clock and so on.  A node
that is already running may be given instead.

=item conf => text

More lines for postgresql.conf of both.

=item prefix => text

Prefix of the nodes' names, for a test that has several pairs.

=item name => identifier, db => identifier

The subscription, by default "sub", and the database on both nodes, by default
postgres.  The publication is named like the subscription.

=back

=cut

sub create
{
	my ($class, %params) = @_;
	my $self = {
		name => $params{name} // 'sub',
		db => $params{db} // 'postgres'
	};

	foreach my $role (qw(publisher subscriber))
	{
		my $given = $params{$role} // {};

		$self->{$role} =
		  ref $given ne 'HASH'
		  ? $given
		  : Retain::Node->create(($params{prefix} // '') . $role,
			%$given,
			conf => join("\n", $params{conf} // '', $given->{conf} // ''));
	}
	return bless $self, $class;
}

=pod

=item $pair->another(name => identifier [, db => identifier])

=item $pair->reversed([name => identifier])

A pair of the same nodes for one more subscription, in the same direction or in
the opposite one, where the default name is "back".

=cut

sub another
{
	my ($self, %params) = @_;

	return ref($self)->create(%$self, %params);
}

sub reversed
{
	my ($self, %params) = @_;

	return $self->another(
		publisher => $self->{subscriber},
		subscriber => $self->{publisher},
		name => 'back',
		%params);
}

=pod

=item $pair->nodes()

The publisher and the subscriber.

=cut

sub nodes
{
	my ($self) = @_;

	return @$self{qw(publisher subscriber)};
}

=pod

=item $pair->on_publisher(statements)

=item $pair->on_subscriber(statements)

=item $pair->on_both(statements)

Run SQL in the pair's database.  The first two return its output.

=cut

sub on_publisher
{
	my ($self, $sql) = @_;

	return $self->{publisher}->sql($sql, $self->{db});
}

sub on_subscriber
{
	my ($self, $sql) = @_;

	return $self->{subscriber}->sql($sql, $self->{db});
}

sub on_both
{
	my ($self, $sql) = @_;

	$self->on_publisher($sql);
	$self->on_subscriber($sql);
	return;
}

=pod

=item $pair->subscribe(%params)

Create the publication and the subscription, and wait until the tables are
ready and, if it retains, until its initial gap has closed.  Returns the pair.

=over

=item for => text

What to publish; by default "ALL TABLES".

=item with => text

More subscription options.  Unless they are named here, retain_dead_tuples is
on and origin is none.

=item conninfo => text

More connection parameters, such as "user=replicator".

=item wait => 0

Do not wait.

=back

=cut

sub subscribe
{
	my ($self, %params) = @_;
	my $name = $self->{name};
	my $with = $params{with} // '';
	my @options = grep { length } $with;
	my $conninfo =
		$self->{publisher}->connstr
	  . " dbname=$self->{db} "
	  . ($params{conninfo} // '');

	push @options, 'retain_dead_tuples = on'
	  unless $with =~ /\bretain_dead_tuples\b/;
	push @options, 'origin = none' unless $with =~ /\borigin\b/;

	$self->on_publisher(
		"CREATE PUBLICATION $name FOR " . ($params{for} // 'ALL TABLES'));
	$self->on_subscriber(
		"CREATE SUBSCRIPTION $name CONNECTION \$c\$$conninfo\$c\$
		 PUBLICATION $name WITH (" . join(', ', @options) . ')');
	$self->wait_until_ready if $params{wait} // 1;
	return $self;
}

=pod

=item $pair->unsubscribe()

Drop the subscription and the publication.

=cut

sub unsubscribe
{
	my ($self) = @_;

	$self->on_subscriber("DROP SUBSCRIPTION $self->{name}");
	$self->on_publisher("DROP PUBLICATION $self->{name}");
	return;
}

=pod

=item $pair->alter(clause)

ALTER SUBSCRIPTION.

=item $pair->refresh([options])

REFRESH PUBLICATION, then wait as subscribe() does.

=cut

sub alter
{
	my ($self, $clause) = @_;

	# The launcher may start one more worker just after a DISABLE.
	poll(
		"no worker to be left for $clause",
		sub {
			eval { $self->on_subscriber("ALTER SUBSCRIPTION $self->{name} $clause"); 1 }
			  or $@ !~ /worker is still running/ && die $@;
		});
	return;
}

sub refresh
{
	my ($self, $options) = @_;

	$self->alter(
		'REFRESH PUBLICATION' . ($options ? " WITH ($options)" : ''));
	$self->wait_until_ready;
	return;
}

=pod

=item $pair->wait_until_ready()

Wait until every table is synchronized, apply has caught up and no gap is open.

=cut

sub wait_until_ready
{
	my ($self) = @_;

	$self->{subscriber}->wait_until(
		"SELECT count(*) FROM pg_subscription_rel
		 JOIN pg_subscription s ON s.oid = srsubid
		 WHERE subname = '$self->{name}' AND srsubstate <> 'r'",
		'0', $self->{db});
	$self->catch_up;
	if ($self->status('retain_dead_tuples') eq 't')
	{
		$self->wait_for_horizon;
		$self->wait_for_status('incomplete_since IS NULL');
	}
	return;
}

=pod

=item $pair->catch_up([pairs])

Wait until what the publisher has written by now is applied, also by those of its
other pairs.

=cut

# In a group, all subscriptions to a node have the same name.
sub _is_its_walsender
{
	my ($self) = @_;

	return $self->{slot}
	  ? "pid = (SELECT active_pid FROM pg_replication_slots WHERE slot_name = '$self->{slot}')"
	  : "application_name = '$self->{name}'";
}

sub catch_up
{
	my ($self, @others) = @_;
	my $lsn = $self->{publisher}->sql('SELECT pg_current_wal_lsn()');

	$self->{publisher}->wait_until(
		'SELECT ' . join ' AND ',
		map {
			"(SELECT bool_or(replay_lsn >= '$lsn' AND state = 'streaming')
			  FROM pg_stat_replication WHERE " . $_->_is_its_walsender . ')'
		} $self, @others);
	return;
}

=pod

=item $pair->status(expressions)

=item $pair->wait_for_status(expressions [, expected])

Select from the subscription's row of retain.subscriptions, once or until the
output is as expected: a string or a pattern, by default "t".

=cut

sub _status_query
{
	my ($self, $expressions) = @_;

	return "SELECT $expressions FROM retain.subscriptions
			WHERE subname = '$self->{name}' AND datname = '$self->{db}'";
}

sub status
{
	my ($self, $expressions) = @_;

	return $self->{subscriber}->sql($self->_status_query($expressions));
}

sub wait_for_status
{
	my ($self, $expressions, $expected) = @_;

	return $self->{subscriber}
	  ->wait_until($self->_status_query($expressions), $expected);
}

=pod

=item $pair->stall()

=item $pair->release()

Stop apply, and with it the horizon, by disabling the subscription; enable it
again.  Only stall() waits, until the workers and their walsenders are gone, and
so have let go of the origin and the slot.

=item $pair->reconnect()

Replace the worker, and wait until the new one streams.  A worker also restarts
by itself after a change of its subscription, but catch_up() can take the old
one for the new.

=cut

sub stall
{
	my ($self) = @_;

	# On a stock server, a worker leaves pg_stat_subscription before it frees its origin.
	$self->alter('DISABLE');
	$self->{subscriber}->wait_until(
		"SELECT count(*) FROM pg_stat_activity
		 FULL JOIN pg_stat_subscription USING (pid)
		 WHERE pid IS NOT NULL AND
			   coalesce(subname = '$self->{name}',
						backend_type LIKE 'logical replication%worker')", '0');
	$self->{publisher}->wait_until(
		'SELECT count(*) FROM pg_stat_replication WHERE ' . $self->_is_its_walsender, '0');
	return;
}

sub reconnect
{
	my ($self) = @_;

	$self->stall;
	$self->release;
	$self->catch_up;
	return;
}

sub release
{
	my ($self) = @_;

	$self->alter('ENABLE');
	return;
}

=pod

=item $pair->wait_for_horizon([xid])

Wait until the horizon is past an XID of the subscriber, by default a new one.

=cut

sub wait_for_horizon
{
	my ($self, $xid) = @_;

	$xid //= $self->on_subscriber('SELECT pg_current_xact_id()::xid');
	$self->wait_for_status("age(horizon_xid) < age('$xid'::xid)");
	return;
}

=pod

=item $pair->wait_for_clock_difference(seconds)

Run rounds until one has measured that difference of the clocks.  A reply that is
slow to come gives less.

=cut

sub wait_for_clock_difference
{
	my ($self, $seconds) = @_;

	return poll(
		"a clock difference of $seconds s",
		sub {
			$self->wait_for_horizon;
			$self->status("abs(extract(epoch FROM clock_difference) - ($seconds)) < 0.1") eq 't';
		});
}

=pod

=item $pair->race(update, delete [, then => statements or code])

With apply stalled, run the first SQL on the publisher, the second on the
subscriber, and then VACUUM there, or else what "then" gives.  Release apply
and return verdict().

=cut

sub race
{
	my ($self, $update, $delete, %params) = @_;
	my $then = $params{then} // 'VACUUM';

	$self->stall;
	$self->on_publisher($update);
	$self->on_subscriber($delete);
	ref $then ? $then->() : $self->on_subscriber($then);

	my $offset = $self->{subscriber}->log_offset;

	$self->release;
	return $self->verdict($offset);
}

=pod

=item $pair->verdict(offset)

Wait until apply has caught up, and return the types of the conflicts in the
subscriber's log after the offset, in order and joined by commas, or "none".

=item $pair->verdict_log()

The stretch of log that the last verdict was read from.

=cut

sub verdict
{
	my ($self, $offset) = @_;

	$self->catch_up;
	$self->{verdict_log} = $self->{subscriber}->log_since($offset);
	return join(',', $self->{verdict_log} =~ /: conflict=(\w+)/g) || 'none';
}

sub verdict_log
{
	my ($self) = @_;

	return $self->{verdict_log};
}

=pod

=back

=cut

1;
