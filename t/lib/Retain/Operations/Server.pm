
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Server - a database that outlives restarts and failovers

=head1 DESCRIPTION

It runs on one Retain::Node, and has a spare one for a standby or a backup.

=over

=cut

package Retain::Operations::Server;

use strict;
use warnings FATAL => 'all';

use File::Path              qw(rmtree);
use PostgreSQL::Test::Utils qw(system_or_bail);
use Retain::Node;
use Retain::Operations::Log;
use Retain::Operations::Session;
use Retain::Poll;

my $conf = <<'EOF';
log_statement = none
log_replication_commands = off
log_line_prefix = '%m [%p %b] '
allow_in_place_tablespaces = on
checkpoint_completion_target = 0
deadlock_timeout = 50ms
hot_standby_feedback = on
logical_decoding_work_mem = 64kB
max_parallel_maintenance_workers = 0
wal_keep_size = 32MB
wal_writer_delay = 10ms
EOF

my $patched_conf = <<'EOF';
shared_preload_libraries = pg_retain
conflict_retention_min_interval = 20ms
conflict_retention_move_delay = 0
EOF

my $nodes_made = 0;

=pod

=item Retain::Operations::Server->create(name, %params)

"conf" and "stock" are as for Retain::Node.

=cut

sub create
{
	my ($class, $name, %params) = @_;

	# Small segments make for small backups.
	my $node = Retain::Node->create(
		$name . '_' . ++$nodes_made,
		stock => $params{stock},
		init => [ extra => ['--wal-segsize=1'] ],
		conf => $conf
		  . ($params{stock} ? '' : $patched_conf)
		  . ($params{conf} // ''));

	return bless {
		name => $name,
		node => $node,
		stock => $params{stock},
		log => Retain::Operations::Log->new
	}, $class;
}

sub name    { return $_[0]{name}; }
sub stock   { return $_[0]{stock}; }
sub version { return $_[0]{node}->pg_version->major; }
sub connstr { return $_[0]{node}->connstr . ' dbname=postgres'; }

=pod

=item $server->session(purpose)

The session that is kept for that purpose.

=item $server->sql(statements)

=item $server->wait_until(query)

Run statements in the main session; poll there until a query gives true.

=item $server->flush_wal()

Flush WAL, and return a position that is past all commits so far.

=cut

sub session
{
	my ($self, $purpose) = @_;

	return $self->{sessions}{$purpose} //=
	  Retain::Operations::Session->new($self->{node});
}

sub sql
{
	my ($self, $sql) = @_;

	return $self->session('main')->query($sql);
}

sub wait_until
{
	my ($self, $query) = @_;

	poll("$self->{name}: $query", sub { $self->sql($query) eq 't' });
	return;
}

sub flush_wal
{
	my ($self) = @_;

	return $self->sql("SELECT pg_logical_emit_message(true, 'flush', '')");
}

=pod

=item $server->read_log()

The Retain::Operations::Log, brought up to date.

=cut

sub _nodes
{
	my ($self) = @_;

	return grep { defined } @$self{qw(spare node)};
}

sub read_log
{
	my ($self) = @_;

	$self->{log}->follow($_)
	  for grep { -e } map { $_->logfile } $self->_nodes;
	return $self->{log};
}

=pod

=item $server->stop(mode)

=item $server->start([standby => 1])

=item $server->promote()

=item $server->destroy()

=cut

sub stop
{
	my ($self, $mode) = @_;

	$self->{node}->stop($mode, fail_ok => 1)
	  or die "$self->{name} did not stop\n";
	$_->quit for values %{ delete $self->{sessions} // {} };
	return;
}

sub start
{
	my ($self, %params) = @_;

	$self->{node}->set_standby_mode if $params{standby};
	$self->{node}->start(fail_ok => 1) or die "$self->{name} did not start\n";
	return;
}

sub promote
{
	my ($self) = @_;

	$self->sql('SELECT pg_promote(wait => false)');
	$self->wait_until('SELECT NOT pg_is_in_recovery()');
	return;
}

sub destroy
{
	my ($self) = @_;

	$_->quit for values %{ delete $self->{sessions} // {} };
	$_->stop('immediate', fail_ok => 1) for $self->_nodes;
	return;
}

=pod

=item $server->take_cold_copy()

=item $server->take_base_backup()

=item $server->restore()

Copy the data directory, of the stopped or of the running server.  Put the copy
back while the server is stopped.

=cut

sub _empty_spare
{
	my ($self) = @_;

	$self->{spare} //= Retain::Node->new(
		$self->{name} . '_' . ++$nodes_made,
		install_path => $self->{node}->install_path);
	rmtree($self->{spare}->data_dir);
	return $self->{spare};
}

sub take_cold_copy
{
	my ($self) = @_;

	system_or_bail(
		'cp', '-RPp',
		$self->{node}->data_dir,
		$self->_empty_spare->data_dir);
	return;
}

sub take_base_backup
{
	my ($self) = @_;

	system_or_bail(
		$self->{node}->installed_command('pg_basebackup'),
		qw(--no-sync --no-manifest --checkpoint=fast --wal-method=fetch),
		'--dbname' => $self->connstr,
		'--pgdata' => $self->_empty_spare->data_dir);
	return;
}

sub restore
{
	my ($self) = @_;

	rmtree($self->{node}->data_dir);
	rename $self->{spare}->data_dir, $self->{node}->data_dir
	  or die "could not restore $self->{name}: $!";
	return;
}

=pod

=item $server->start_standby()

Start a standby, and wait until it has a copy of each failover slot.  Their
subscribers must be running.

=item $server->stop_standby()

Let it catch up, and stop it.

=item $server->fail_over()

Promote the standby in place of the stopped server.

=back

=cut

sub start_standby
{
	my ($self) = @_;
	my $slots =
	  $self->sql('SELECT count(*) FROM pg_replication_slots WHERE failover');

	$self->sql("SELECT pg_create_physical_replication_slot('standby', true)");
	$self->take_base_backup;

	my $standby = $self->{spare};

	$standby->append_conf(
		'postgresql.conf',
		join "\n",
		'port = ' . $standby->port,
		"primary_conninfo = '" . $self->connstr . "'",
		'primary_slot_name = standby',
		'sync_replication_slots = on');
	$standby->set_standby_mode;
	$standby->start(fail_ok => 1)
	  or die "the standby of $self->{name} did not start\n";
	$self->{standby_runs} = 1;

	# A copy is kept only once the original has moved past the copy's start.
	$self->_wait_on_standby(
		"SELECT count(*) = $slots FROM pg_replication_slots WHERE synced AND NOT temporary",
		'SELECT pg_log_standby_snapshot()');
	return;
}

sub _wait_on_standby
{
	my ($self, $query, $meanwhile) = @_;
	my $session = Retain::Operations::Session->new($self->{spare});

	poll(
		"the standby of $self->{name}: $query",
		sub {
			return 1 if $session->query($query) eq 't';
			$self->sql($meanwhile) if $meanwhile;
			return 0;
		});
	$session->quit;
	return;
}

sub stop_standby
{
	my ($self) = @_;

	$self->_wait_on_standby(
		"SELECT pg_last_wal_replay_lsn() > '" . $self->flush_wal . "'");
	$self->{spare}->stop;
	$self->{standby_runs} = 0;
	return;
}

sub fail_over
{
	my ($self) = @_;

	@$self{qw(node spare)} = @$self{qw(spare node)};
	$self->start unless delete $self->{standby_runs};
	$self->promote;

	# A later restart as a standby is not to follow anybody.
	$self->{node}->append_conf('postgresql.conf',
		"primary_conninfo = ''\nprimary_slot_name = ''\nsync_replication_slots = off"
	);
	return;
}

1;
