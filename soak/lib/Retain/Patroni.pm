
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Patroni - a Patroni cluster of two members, set up as the runbook says

=head1 DESCRIPTION

etcd, patroni and patronictl must be on PATH.  Everything listens on the
loopback address.  The members are Retain::Node objects, good for queries and
logs; only Patroni starts and stops their servers.  Whatever waits dies on a
timeout.

=over

=cut

package Retain::Patroni;

use strict;
use warnings FATAL => 'all';

use Carp;
use File::Spec;
use IPC::Run;
use JSON::PP;
use List::Util qw(first);
use PostgreSQL::Test::Utils;
use Retain::Daemon;
use Retain::Node;
use Retain::Poll;

my $loopback = '127.0.0.1';
my @clusters;

END
{
	local $?;
	foreach my $cluster (@clusters)
	{
		foreach my $member ($cluster->members)
		{
			$cluster->cut_power($member);

			# Or else the node's own clean-up would try to stop it again.
			unlink $member->data_dir . '/postmaster.pid';
		}
	}
}

sub _free_address
{
	return "$loopback:" . PostgreSQL::Test::Cluster::get_free_port();
}

# A query's output, or nothing while the server is down
sub _ask
{
	my ($member, $query) = @_;
	my $out;

	IPC::Run::run(
		[ qw(psql -XAt -c), $query, $member->connstr('postgres') ],
		'>' => \$out,
		'2>' => File::Spec->devnull);
	chomp $out;
	return $out;
}

sub _start_etcd
{
	my ($client, $peer) = (_free_address(), _free_address());

	Retain::Daemon->start(
		"$PostgreSQL::Test::Utils::log_path/etcd.log",
		'etcd',
		'--data-dir' => PostgreSQL::Test::Utils::tempdir() . '/etcd',
		'--listen-client-urls' => "http://$client",
		'--advertise-client-urls' => "http://$client",
		'--listen-peer-urls' => "http://$peer",
		'--initial-advertise-peer-urls' => "http://$peer",
		'--initial-cluster' => "default=http://$peer");
	return $client;
}

sub _config_file
{
	my ($member) = @_;

	return $member->basedir . '/patroni.yml';
}

sub _write_config
{
	my ($self, $member, $parameters) = @_;
	my $api = _free_address();
	my $address = "$loopback:" . $member->port;
	my $callback = 'sh ' . File::Spec->rel2abs('soak/drop-stale-slots');
	my $dynamic = {
		ttl => 30,
		loop_wait => 2,
		retry_timeout => 10,
		synchronous_mode => JSON::PP::true,
		ignore_slots =>
		  [ { name => 'pg_conflict_detection', type => 'physical' } ],
		postgresql => {
			use_slots => JSON::PP::true,
			use_pg_rewind => JSON::PP::true,
			parameters => {
				wal_level => 'logical',
				track_commit_timestamp => 'on',
				hot_standby_feedback => 'on',
				sync_replication_slots => 'on',
				%$parameters
			}
		}
	};
	my $config = {
		scope => 'soak',
		name => $member->name,
		etcd3 => { host => $self->{etcd} },
		restapi => { listen => $api, connect_address => $api },
		watchdog => { mode => 'off' },
		bootstrap => {
			dcs => $dynamic,
			initdb => [ 'no-sync', { locale => 'C' }, { encoding => 'UTF8' } ]
		},
		postgresql => {
			listen => $address,
			connect_address => $address,
			data_dir => $member->data_dir,
			pgpass => $member->basedir . '/pgpass',
			authentication => {
				superuser => { username => scalar getpwuid $< },
				replication => { username => 'replicator' }
			},
			basebackup => [ 'no-sync', { checkpoint => 'fast' } ],
			callbacks =>
			  { on_start => $callback, on_role_change => $callback },
			pg_hba => [
				'local all all trust',
				"host all,replication all $loopback/32 trust"
			],
			parameters => {
				unix_socket_directories => $member->host,
				synchronized_standby_slots => $self->other($member)->name
			}
		}
	};

	# JSON is YAML too.
	append_to_file(_config_file($member), encode_json($config));
	return;
}

=pod

=item Retain::Patroni->create(setting => value, ...)

Start etcd and both members, with these further server settings.

=cut

sub create
{
	my ($class, %parameters) = @_;
	my $self = bless {
		etcd => _start_etcd(),
		members => [ map { Retain::Node->new($_) } qw(b1 b2) ]
	}, $class;

	push @clusters, $self;
	foreach my $member ($self->members)
	{
		$self->_write_config($member, \%parameters);
		$self->boot($member);
		poll('a new member', sub { _ask($member, 'SELECT 1') });
	}
	$self->wait_for_standby;
	return $self;
}

=pod

=item $cluster->members()

=item $cluster->other(member)

=item $cluster->conninfo()

Connection parameters that lead to whichever member is the primary.

=cut

sub members
{
	my ($self) = @_;

	return @{ $self->{members} };
}

sub other
{
	my ($self, $member) = @_;

	return (grep { $_ != $member } $self->members)[0];
}

sub conninfo
{
	my ($self) = @_;

	return
		"host=$loopback,$loopback port="
	  . join(',', map { $_->port } $self->members)
	  . ' target_session_attrs=primary connect_timeout=10';
}

=pod

=item $cluster->primary()

Wait until a member is the primary, and return it.

=cut

sub primary
{
	my ($self) = @_;

	return poll(
		'a primary',
		sub {
			first { _ask($_, 'SELECT pg_is_in_recovery()') eq 'f' }
			  $self->members;
		});
}

sub _patronictl
{
	my ($member, @arguments) = @_;
	my ($out, $err) =
	  run_command([ 'patronictl', '-c', _config_file($member), @arguments ]);

	return $out . $err;
}

=pod

=item $cluster->wait_for_standby()

Wait until the other member could take over: Patroni knows it as synchronous,
and it has a lasting copy of each failover slot.

=cut

sub wait_for_standby
{
	my ($self) = @_;
	my $primary = $self->primary;
	my $slots = 'SELECT count(*) FROM pg_replication_slots WHERE failover';
	my $copies =
	  "$slots AND synced AND NOT temporary AND invalidation_reason IS NULL";

	poll('copies of the slots',
		sub { _ask($self->other($primary), $copies) eq $primary->sql($slots) }
	);
	poll(
		'a synchronous standby',
		sub { _patronictl($primary, 'list') =~ /Sync Standby *\| streaming/ }
	);
	return;
}

=pod

=item $cluster->switch_over()

=cut

sub switch_over
{
	my ($self) = @_;
	my $primary = $self->primary;
	my $standby = $self->other($primary);
	my $output = _patronictl($primary, 'switchover', '--force',
		'--candidate' => $standby->name);

	croak $output if $output =~ /failed|Error/;
	poll('the switchover', sub { $self->primary == $standby });
	return;
}

=pod

=item $cluster->boot(member)

=item $cluster->shut_down(member)

=item $cluster->cut_power(member)

Start a member's Patroni; have it stop its server and exit; kill it and every
process of its server.

=cut

sub boot
{
	my ($self, $member) = @_;

	# These are for the callback.
	local $ENV{PGHOST} = $member->host;
	local $ENV{PGPORT} = $member->port;

	$self->{patroni}{ $member->name } =
	  Retain::Daemon->start($member->logfile, 'patroni',
		_config_file($member));
	return;
}

sub shut_down
{
	my ($self, $member) = @_;

	delete($self->{patroni}{ $member->name })->stop;
	return;
}

sub cut_power
{
	my ($self, $member) = @_;
	my $patroni = delete $self->{patroni}{ $member->name } or return;

	$patroni->stop('KILL');

	my $pidfile = $member->data_dir . '/postmaster.pid';
	my ($pid) = -f $pidfile ? slurp_file($pidfile) =~ /^(\d+)/ : ();

	# The file may be a dead server's, and its process ID someone else's.
	return
	  unless $pid
	  && (stat "/proc/$pid/cwd")[1]
	  && (stat _)[1] == (stat $member->data_dir)[1];

	kill 'STOP', $pid;
	kill 'KILL', split(' ', slurp_file("/proc/$pid/task/$pid/children")),
	  $pid;
	return;
}

=pod

=back

=cut

1;
