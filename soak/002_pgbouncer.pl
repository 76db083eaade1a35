
# Copyright (c) 2025, PostgreSQL Global Development Group

# PgBouncer carries a retaining subscription, in each of its pooling modes, to
# a patched publisher and to stock ones.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Daemon;
use Retain::Pair;
use Test::More;

note((run_command([qw(pgbouncer --version)]))[0]);

my @modes = qw(session transaction statement);
my $sub = Retain::Node->create('subscriber');

# Each mode has a database of its own, named like it.  Returns the daemon and
# the parameters that reach it.
sub start_pgbouncer
{
	my ($node) = @_;
	my $dir = $node->basedir;
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	my $server = 'host=' . $node->host . ' port=' . $node->port;
	my $conninfo = "host=127.0.0.1 port=$port";

	append_to_file("$dir/users.txt", '"' . getpwuid($<) . qq(" ""\n));
	append_to_file(
		"$dir/pgbouncer.ini", join "\n",
		'[databases]',
		(map { "$_ = $server dbname=$_ pool_mode=$_" } @modes),
		'[pgbouncer]',
		'listen_addr = 127.0.0.1',
		"listen_port = $port",
		'unix_socket_dir =',
		'auth_type = trust',
		"auth_file = $dir/users.txt",
		'server_round_robin = 1',
		'');

	my $daemon = Retain::Daemon->start(
		"$PostgreSQL::Test::Utils::log_path/pgbouncer_" . $node->name . '.log',
		'pgbouncer', "$dir/pgbouncer.ini");

	$daemon->wait_for_output(qr/process up/);
	return ($daemon, $conninfo);
}

foreach my $version (undef, Retain::Node::stock_versions())
{
	my $kind = $version ? "stock$version" : 'patched';
	my $pub = Retain::Node->create(
		$kind,
		stock => $version,
		conf => 'max_connections = 100');

	foreach my $mode (@modes)
	{
		$_->sql(qq(CREATE DATABASE "$mode")) for $pub, $sub;
	}

	my ($pgbouncer, $conninfo) = start_pgbouncer($pub);

	foreach my $mode (@modes)
	{
		my $name = "$kind, $mode pooling";
		my $pair = Retain::Pair->create(
			publisher => $pub,
			subscriber => $sub,
			db => $mode);

		$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
		$pair->on_publisher('INSERT INTO t VALUES (1, 0)');
		$pair->subscribe(conninfo => $conninfo);

		is( $pair->status('status_method, incomplete_since'),
			$version ? 'probe|' : 'request|',
			"$name: the horizon moves");
		is($pair->race('UPDATE t SET v = 1', 'DELETE FROM t'),
			'update_deleted', "$name: the race is detected");

		if ($version)
		{
			my $writer = $pub->background_psql($mode);
			my $xid =
			  $writer->query_safe('BEGIN; SELECT pg_current_xact_id()');

			# Without this, the probe would see that it is idle.
			$writer->query_until(qr/busy/,
				"\\echo busy\nSELECT pg_sleep(3600);\n");
			$pub->wait_until(
				"SELECT state FROM pg_stat_activity WHERE backend_xid = '$xid'",
				'active');
			$sub->sql('SELECT pg_current_xact_id()');
			is($pair->wait_for_status('blocking_publisher_xid', qr/./),
				$xid, "$name: a writer holds the horizon");
			$pub->sql(
				"SELECT pg_terminate_backend(pid) FROM pg_stat_activity
				 WHERE backend_xid = '$xid'");
			$writer->{run}->finish;
		}

		# The walsender that has answered the worker's checks must not decode.
		$pair->stall;
		$pair->on_publisher('INSERT INTO t VALUES (2, 7)');
		$pair->on_both('ALTER TABLE t ALTER v TYPE bigint');
		$pair->alter('SET (origin = any)');
		$pair->release;
		$pair->wait_until_ready;
		is($pair->on_subscriber('TABLE t'),
			'2|7', "$name: a backlog is decoded as it was written");

		my $state = q{SELECT count(*), current_setting('search_path'),
			(SELECT source FROM pg_settings WHERE name = 'idle_session_timeout')
			FROM pg_prepared_statements;};
		my ($out) = run_command(
			[
				qw(psql -XAt), (-c => $state) x 6,
				"$conninfo dbname=$mode"
			]);

		is( $out,
			join("\n", ('0|"$user", public|default') x 6),
			"$name: other clients find the pool's sessions untouched");

		$pair->unsubscribe;
	}

	$pgbouncer->stop('KILL');
	$pub->stop;
	$sub->sql(qq(DROP DATABASE "$_")) for @modes;
}

done_testing();
