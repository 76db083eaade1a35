
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Node - a PostgreSQL::Test::Cluster that is ready to publish and retain

=head1 SYNOPSIS

  use Retain::Node;

  my $node = Retain::Node->create('a', conf => 'wal_writer_delay = 10s');
  $node->sql('CREATE TABLE t (id int PRIMARY KEY)');
  $node->wait_until('SELECT count(*) = 0 FROM t');

=head1 DESCRIPTION

Most tests get their nodes from Retain::Pair or Retain::Group.  Every method of
PostgreSQL::Test::Cluster works here too.  Whatever waits dies on a timeout.

=over

=cut

package Retain::Node;

use strict;
use warnings FATAL => 'all';

use parent 'PostgreSQL::Test::Cluster';

use Carp;
use File::Basename          qw(dirname);
use File::Spec;
use File::Temp;
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file run_command slurp_file);
use Retain::Poll;

my $base_conf = <<'EOF';
track_commit_timestamp = on
autovacuum = off
shared_buffers = 16MB
max_connections = 30
max_prepared_transactions = 10
max_worker_processes = 16
max_logical_replication_workers = 10
wal_retrieve_retry_interval = 50ms
wal_receiver_status_interval = 1s
EOF

=pod

=item Retain::Node::stock_versions()

The major versions found in STOCK_BINDIRS, a colon-separated list of the bin
folders of unpatched servers, in ascending order.  The list may be empty.

=cut

sub _stock_installs
{
	my %installs;

	foreach my $bindir (grep { length } split /:/, $ENV{STOCK_BINDIRS} // '')
	{
		my ($out) = run_command([ "$bindir/pg_config", '--version' ]);
		my ($major) = $out =~ /^PostgreSQL (\d+)/
		  or croak "no pg_config in \"$bindir\"";

		$installs{$major} = dirname($bindir);
	}
	return \%installs;
}

sub stock_versions
{
	my @versions = sort { $a <=> $b } keys %{ _stock_installs() };

	return @versions;
}

=pod

=item Retain::Node::stock_install(major)

The folder in which that version is installed, if it is.

=cut

sub stock_install
{
	my ($major) = @_;

	return _stock_installs()->{$major};
}

=pod

=item Retain::Node->create(name, %params)

Initialize and start a node, with logical WAL, commit timestamps, short retry
intervals and no autovacuum.  Unless it is a stock node, database postgres has
the extension.

=over

=item conf => text

More lines for postgresql.conf.

=item stock => major

Run that unpatched version, one of stock_versions().

=item install_path => folder

Run the patched server that is installed there.

=item clock => seconds

Shift the node's clock with libfaketime; -0.005 is 5 ms behind.

=item init => [ parameters ]

More parameters for init().

=item extension => 0

Do not create the extension.

=back

=cut

sub create
{
	my ($class, $name, %params) = @_;
	my $path = $params{install_path};

	if ($params{stock})
	{
		$path = stock_install($params{stock})
		  or croak "STOCK_BINDIRS has no PostgreSQL $params{stock}";
	}

	my $self = $class->new($name, install_path => $path);

	$self->init(
		allows_streaming => 'logical',
		force_initdb => !!$path,
		@{ $params{init} // [] });

	# init() writes this setting whatever the version.
	$self->adjust_conf('postgresql.conf', 'autovacuum_worker_slots', undef);
	$self->append_conf('postgresql.conf', $base_conf . ($params{conf} // ''));
	$self->set_clock($params{clock});
	$self->start;
	$self->sql('CREATE EXTENSION pg_retain')
	  if $params{extension} // !$params{stock};

	return $self;
}

=pod

=item $node->set_clock(seconds)

Shift the clock from the next start or restart on; 0 or undef for true time.

=item $node->set_clock_file(path)

From then on, read the time from that file instead.

=cut

sub _faketime_env
{
	my ($library) = run_command([qw(faketime -f +0 printenv LD_PRELOAD)]);

	return {
		LD_PRELOAD => $library,
		FAKETIME_DONT_FAKE_MONOTONIC => 1,
		FAKETIME_DISABLE_SHM => 1,
		@_
	};
}

sub set_clock
{
	my ($self, $seconds) = @_;

	$self->{_clock_env} =
	  $seconds ? _faketime_env(FAKETIME => sprintf('%+f', $seconds)) : {};
	return;
}

sub set_clock_file
{
	my ($self, $path) = @_;

	$self->{_clock_env} = _faketime_env(
		FAKETIME_TIMESTAMP_FILE => $path,
		FAKETIME_NO_CACHE => 1,
		NO_FAKE_STAT => 1);
	return;
}

sub start
{
	my ($self, @params) = @_;

	local %ENV = (%ENV, %{ $self->{_clock_env} // {} });
	return $self->SUPER::start(@params);
}

sub restart
{
	my ($self, @params) = @_;

	local %ENV = (%ENV, %{ $self->{_clock_env} // {} });
	return $self->SUPER::restart(@params);
}

=pod

=item $node->set_install_path(folder)

Run the binaries that are installed there, or with undef those under test, from
the next start on.

=cut

sub set_install_path
{
	my ($self, $path) = @_;

	$self->{_install_path} = $path;
	return;
}

=pod

=item $node->crash()

Stop without a checkpoint, and start again.

=cut

sub crash
{
	my ($self) = @_;

	$self->stop('immediate');
	$self->start;
	return;
}

=pod

=item $node->sql(statements [, dbname])

safe_psql(), by default in database postgres.

=cut

sub sql
{
	my ($self, $sql, $dbname) = @_;

	return $self->safe_psql($dbname // 'postgres', $sql);
}

=pod

=item $node->in_background(psql options)

Start psql.  Returns a hash with its IPC::Run harness in "run", and what it
writes to stderr in "errors".

=cut

sub in_background
{
	my ($self, @commands) = @_;
	my $client = { errors => '' };

	$client->{run} = IPC::Run::start(
		[
			qw(psql -XAtq -v ON_ERROR_STOP=1), @commands,
			$self->connstr('postgres')
		],
		'<' => File::Spec->devnull,
		'>' => File::Spec->devnull,
		'2>' => \$client->{errors},
		IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
	return $client;
}

=pod

=item $node->rows(table)

The rows of a table or a subquery as one line, in the order of column "id".

=cut

sub rows
{
	my ($self, $table) = @_;

	return $self->sql(
		"SELECT string_agg(r::text, ' ' ORDER BY r.id) FROM $table r");
}

=pod

=item $node->error(statements [, dbname])

Run statements that should fail, and return what psql wrote to stderr.

=cut

sub error
{
	my ($self, $sql, $dbname) = @_;
	my (undef, undef, $stderr) = $self->psql($dbname // 'postgres', $sql);

	return $stderr;
}

=pod

=item $node->configure(name => value, ...)

ALTER SYSTEM and reload.  An undefined value resets the setting.

=cut

sub configure
{
	my ($self, %settings) = @_;
	my @commands = map {
		defined $settings{$_}
		  ? "ALTER SYSTEM SET $_ = '$settings{$_}';"
		  : "ALTER SYSTEM RESET $_;"
	} sort keys %settings;

	$self->sql("@commands SELECT pg_reload_conf()");
	return;
}

=pod

=item $node->has_setting(name)

Whether the server knows a setting, and so has the series that adds it.

=cut

sub has_setting
{
	my ($self, $name) = @_;

	return $self->sql("SELECT current_setting('$name', true) IS NOT NULL") eq
	  't';
}

=pod

=item $node->wait_until(query [, expected [, dbname]])

Poll until the query's output is as expected, a string or a pattern, by default
"t".  Returns that output.

=cut

sub wait_until
{
	my ($self, $query, $expected, $dbname) = @_;
	my ($out, $err);

	# Writing to psql's input would break the pipe if it cannot connect yet.
	my $script = File::Temp->new;

	append_to_file($script->filename, $query);
	$expected //= 't';
	poll(
		sub { "\"$expected\" from: $query\nlast output: $out$err" },
		sub {
			(undef, $out, $err) = $self->psql($dbname // 'postgres', '', extra_params => [ '--file' => $script->filename ]);
			$err eq ''
			  && (ref $expected ? $out =~ $expected : $out eq $expected);
		});
	return $out;
}

=pod

=item $node->log_offset()

=item $node->log_since(offset)

The present end of the server log, and what was logged after such an offset.

=cut

sub log_offset
{
	my ($self) = @_;

	return -s $self->logfile;
}

sub log_since
{
	my ($self, $offset) = @_;

	return slurp_file($self->logfile, $offset);
}

=pod

=back

=cut

1;
