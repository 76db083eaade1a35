
# Copyright (c) 2025, PostgreSQL Global Development Group

# Last-write-wins on the subscriber of an unpatched publisher
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my @versions = Retain::Node::stock_versions()
  or plan skip_all => 'STOCK_BINDIRS names no unpatched server';

# The oldest and the newest are enough.
splice @versions, 1, -1 if @versions > 2;

my $sub = Retain::Node->create('subscriber');

foreach my $version (@versions)
{
	my $pair = Retain::Pair->create(
		prefix => "v$version",
		publisher => { stock => $version },
		subscriber => $sub);
	my ($pub) = $pair->nodes;

	$pair->on_both(
		'CREATE TABLE t (id int PRIMARY KEY, v text);
		 INSERT INTO t SELECT generate_series(1, 4), 0');
	$pub->sql(
		'CREATE ROLE replicator LOGIN REPLICATION;
		 GRANT SELECT ON t TO replicator');
	$pair->subscribe(
		with => 'copy_data = off',
		conninfo => 'user=replicator');

	my $enable =
	  'ALTER SUBSCRIPTION sub SET (conflict_resolution = last_write_wins)';

	like(
		$sub->error($enable),
		qr/On the publisher, run: ALTER TABLE public.t REPLICA IDENTITY FULL;/,
		"$version: the publisher's tables are checked");
	$pub->sql('ALTER TABLE t REPLICA IDENTITY FULL');
	like(
		$sub->error($enable),
		qr/NOTICE: .* cannot resolve conflicts\nDETAIL: .* this node only/,
		"$version: the user learns that it works one way");

	$pair->stall;
	$sub->sql(
		"UPDATE t SET v = 'early' WHERE id = 1; DELETE FROM t WHERE id = 2");
	$pub->sql(
		"UPDATE t SET v = 'remote'; INSERT INTO t VALUES (5, 'remote')");
	$sub->sql(
		"UPDATE t SET v = 'late' WHERE id = 3; DELETE FROM t WHERE id = 4;
		 INSERT INTO t VALUES (5, 'late'); VACUUM t");
	$pair->release;
	$pair->catch_up;
	is( $sub->sql("SELECT string_agg(id || v, ' ' ORDER BY id) FROM t"),
		'1remote 2remote 3late 5late',
		"$version: the last write wins");

	my $offset = $sub->log_offset;

	$pair->on_both(
		'CREATE TABLE narrow (id int PRIMARY KEY, v int);
		 INSERT INTO narrow VALUES (1, 0), (2, 0)');

	# If these rows arrived after the refresh, they would fall into its gap.
	$pair->catch_up;
	$pair->refresh('copy_data = off');
	$sub->sql('UPDATE narrow SET v = 7 WHERE id = 1');
	$pub->sql('UPDATE narrow SET v = 8');
	is($pair->verdict($offset), 'update_origin_differs',
		"$version: a local write that only this node has is not lost silently"
	);

	$pub->sql(
		"ALTER PUBLICATION sub SET (publish = 'insert'); DELETE FROM narrow");
	ok( $sub->wait_until(
			"SELECT count(*) FROM retain.divergences WHERE cause = 'withheld'", '2'),
		"$version: a running worker notices a restricted publication");
	$pub->sql("ALTER PUBLICATION sub SET (publish = 'insert, update, delete')");

	# Before 16, the publisher would send our own changes back.
	if ($version < 16)
	{
		my $connstr = $sub->connstr . ' dbname=postgres';
		my $forwarded =
		  "SELECT count(*) FROM retain.divergences WHERE cause = 'third_node'";

		# It also forwards writes under an origin, with any commit time or none.
		$pub->configure(logical_decoding_work_mem => '64kB');
		$pub->sql("SELECT pg_replication_origin_create('loader')");
		foreach my $case (
			[ 'small', 1, "UPDATE t SET v = 'loaded' WHERE id = 3" ],
			[
				'streamed', 2,
				"BEGIN; SELECT pg_replication_origin_xact_setup('0/1', now());
				 INSERT INTO narrow SELECT generate_series(10, 5000); COMMIT"
			])
		{
			my ($name, $tables, $write) = @$case;

			$pub->sql(
				"SELECT pg_replication_origin_session_setup('loader'); $write;
				 SELECT pg_replication_origin_session_reset()");
			$pair->catch_up;
			is($sub->sql($forwarded), $tables,
				"$version: a $name transaction with an origin is recorded");
		}

		$sub->sql('CREATE PUBLICATION back FOR TABLE t');
		$pub->sql(
			"CREATE SUBSCRIPTION back CONNECTION '$connstr' PUBLICATION back
			 WITH (enabled = off, create_slot = off)");
		like(
			$sub->error('ALTER SUBSCRIPTION sub REFRESH PUBLICATION'),
			qr/too old to honor origin = none/,
			"$version: a loop is refused");
		$sub->sql('DROP PUBLICATION back');
	}

	$pair->unsubscribe;
	$sub->sql('DROP TABLE t, narrow');
	$pub->stop;
}

done_testing();
