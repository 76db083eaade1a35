
# Copyright (c) 2025, PostgreSQL Global Development Group

# Detection against unpatched publishers, as a plain replication role
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my @versions = Retain::Node::stock_versions();

plan skip_all => 'STOCK_BINDIRS names no server' unless @versions;

my $sub = Retain::Node->create('subscriber');
my $tables = <<'EOF';
CREATE TABLE keyed (id int PRIMARY KEY, v int);
CREATE TABLE keyless (id int, v int);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE parted (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF parted DEFAULT;
CREATE TABLE filler (id int);
INSERT INTO keyed SELECT generate_series(1, 20), 0;
INSERT INTO keyless TABLE keyed;
INSERT INTO parted TABLE keyed;
EOF

foreach my $version (@versions)
{
	my $db = "db$version";
	my $pair = Retain::Pair->create(
		prefix => $db,
		publisher =>
		  { stock => $version, conf => 'logical_decoding_work_mem = 64kB' },
		subscriber => $sub,
		db => $db);
	my ($pub) = $pair->nodes;
	my $id = 0;
	my $race = sub {
		my ($name, $table, $around, @params) = @_;

		$id++;
		is( $pair->race(
				sprintf($around, "UPDATE $table SET v = 1 WHERE id = $id"),
				"DELETE FROM $table WHERE id = $id", @params),
			'update_deleted',
			"$version: $name");
	};

	$_->sql("CREATE DATABASE $db") for $pair->nodes;
	$pair->on_both($tables);
	$pub->sql('CREATE ROLE plain LOGIN REPLICATION');
	$pair->subscribe(
		conninfo => 'user=plain',
		with => 'copy_data = off' . ($version > 14 ? ', two_phase' : ''));
	is($pair->status('status_method'), 'probe', "$version: is probed");

	$race->($_, $_, '%s') for qw(keyed keyless parted);
	$race->(
		'streamed', 'keyed',
		'BEGIN; INSERT INTO filler SELECT generate_series(1, 2000); %s; COMMIT');
	$race->(
		'two-phase', 'keyed',
		"BEGIN; %s; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'");
	$race->($_, 'keyed', '%s', then => "VACUUM; $_; VACUUM")
	  for 'VACUUM FULL keyed', 'CLUSTER keyed USING keyed_pkey',
	  'REINDEX TABLE keyed', 'REINDEX TABLE CONCURRENTLY keyed';
	$race->(
		'crash of ' . $_->name, 'keyed', '%s',
		then => sub { $_->crash; $pair->on_subscriber('VACUUM') })
	  for $pair->nodes;

	# Nothing flushes this commit, so only the horizon can wait for it.
	$pub->configure(wal_writer_delay => '10s', bgwriter_delay => '10s');
	$pair->wait_for_horizon;

	my $offset = $sub->log_offset;

	$pair->on_publisher(
		'SET synchronous_commit = off; UPDATE keyed SET v = 1 WHERE id = 20');
	my ($xid, $seen) = split /\|/,
	  $pair->on_subscriber(
		'DELETE FROM keyed WHERE id = 20 RETURNING pg_current_xact_id(), v');

	$pair->wait_for_status(
		"waiting_for ~ '^apply lag' OR age(horizon_xid) < age('$xid'::xid)");
	$pair->on_subscriber('VACUUM keyed');
	$pair->on_publisher('INSERT INTO filler VALUES (0)');
	is( $pair->verdict($offset),
		$seen ? 'update_origin_differs' : 'update_deleted',
		"$version: asynchronous commit");

	$pair->unsubscribe;
	$pub->stop;
}

done_testing();
