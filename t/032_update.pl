
# Copyright (c) 2025, PostgreSQL Global Development Group

# Earlier versions of the extension under this library, and ALTER EXTENSION UPDATE
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $nodes = Retain::Pair->create(
	subscriber => { conf => 'shared_preload_libraries = pg_retain' });
my ($pub, $sub) = $nodes->nodes;

$sub->sql('CREATE ROLE monitor IN ROLE pg_monitor; CREATE ROLE reader');

# Everything in the schema, with the privileges that the scripts gave it
my $objects = q{
	SELECT o.type, o.identity, definition, initprivs,
		   obj_description(id, classid::regclass::name),
		   EXISTS (SELECT FROM pg_depend d
				   WHERE (d.classid, d.objid, deptype) = (x.classid, id, 'e'))
	FROM (SELECT tableoid, oid, pg_get_functiondef(oid) FROM pg_proc WHERE prokind <> 'a'
		  UNION ALL
		  SELECT tableoid, oid, typtype::text FROM pg_type
		  UNION ALL
		  SELECT tableoid, oid,
				 concat(pg_get_viewdef(oid), pg_get_indexdef(oid), reloptions,
						ARRAY(SELECT (attname, atttypid::regtype, attstattarget)
							  FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum))
		  FROM pg_class c WHERE relnamespace = 'retain'::regnamespace
		 ) x (classid, id, definition)
	CROSS JOIN pg_identify_object(classid, id, 0) o
	LEFT JOIN pg_init_privs ON (classoid, objoid) = (classid, id)
	WHERE o.schema = 'retain'
	ORDER BY 1, 2};

foreach my $version ('1.0', '1.1', '1.2')
{
	my $db = 'v' . $version =~ tr/./_/r;
	my $pair = $nodes->another(name => $db, db => $db);

	$nodes->on_both("CREATE DATABASE $db");
	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v text)');
	$pair->on_publisher('INSERT INTO t VALUES (1), (2)');
	$pair->on_subscriber(
		"CREATE EXTENSION pg_retain VERSION '$version';
		 GRANT SELECT ON retain.subscriptions TO reader;
		 GRANT MAINTAIN ON retain._conflict_log TO reader;
		 GRANT EXECUTE ON FUNCTION retain.check, retain._subscriptions, retain._detection TO reader;
		 CREATE VIEW my_subscriptions AS SELECT *, s AS whole FROM retain.subscriptions s;
		 CREATE VIEW my_tables AS SELECT * FROM retain.tables;
		 CREATE VIEW my_findings AS SELECT * FROM retain.check();
		 CREATE VIEW my_conflicts AS SELECT * FROM retain.conflicts;
		 GRANT SELECT ON my_subscriptions, my_tables, my_findings TO monitor");
	$pair->subscribe;

	$pair->race('UPDATE t SET v = 1 WHERE id = 2', 'DELETE FROM t WHERE id = 2');
	$sub->configure('pg_retain.history_duration' => '1s');
	$sub->wait_until(
		"SELECT pg_stat_get_tuples_deleted('retain._conflict_log'::regclass)",
		'1', $db);
	$sub->configure('pg_retain.history_duration' => 0);
	$sub->restart;
	is($pair->on_subscriber('SELECT count(*) FROM retain.conflicts'),
		0, "with $version, entries expire");
	$pair->wait_until_ready;

	# This entry is stored out of line.
	$pair->race(
		'UPDATE t SET v = (SELECT string_agg(md5(i::text), $$$$) FROM generate_series(1, 1000) i)
		 WHERE id = 1',
		'DELETE FROM t WHERE id = 1');

	# These findings come from functions that take a row of retain.subscriptions.
	$pair->stall;
	$pair->on_subscriber('TRUNCATE t');

	my $state =
	  "SELECT conflict_type, key, length(remote_row->>'v') FROM my_conflicts;
		SET ROLE monitor;
		SELECT (whole).waiting_for FROM my_subscriptions WHERE subname = '$db';
		SELECT relid, mode, detection FROM my_tables;
		SELECT finding, command FROM my_findings WHERE finding <> 'no_limit'";
	my $expected = join "\n",
	  'update_deleted|{"id": 1}|32000', 'disabled', 't|deleted_rows|index',
	  "gap|ALTER SUBSCRIPTION $db ENABLE;",
	  "horizon_stalled|ALTER SUBSCRIPTION $db ENABLE;";
	my $entries = 'SELECT md5(c::text) FROM retain.conflicts c';
	my $before = $pair->on_subscriber($entries);

	is($pair->on_subscriber($state), $expected, "version $version works");
	$pair->on_subscriber('ALTER EXTENSION pg_retain UPDATE');
	is($pair->on_subscriber($objects),
		$sub->sql($objects), 'the update leads to what a new database has');
	is($pair->on_subscriber($state), $expected, "it keeps users' views");
	is($pair->on_subscriber($entries), $before, 'and the history');

	my ($dump) = run_command([ 'pg_dump', $sub->connstr($db) ]);

	is( join(', ', sort $dump =~ /^GRANT \w+ ON \w+ retain\.("?\w+).* TO reader;$/mg),
		'"check, _conflict_log, _detection, _moved, _subscriptions, subscriptions',
		'and grants, which pg_dump still dumps');

	$pair->on_subscriber('INSERT INTO t VALUES (3)');
	$pair->on_publisher('INSERT INTO t VALUES (3)');
	$pair->release;
	like(
		$sub->wait_until(
			"SELECT detail FROM retain.check('0')
			 WHERE finding = 'apply_down' AND detail LIKE '%conflict=%'",
			qr/./, $db),
		qr/conflict=insert_exists/,
		'the findings of later versions are there');
	ok( $sub->wait_until(
			"SELECT count(*) = 1 FROM retain.conflicts WHERE outcome = 'error'",
			't', $db),
		'and the history goes on');
	$pair->unsubscribe;
}

is($sub->sql("SELECT extversion FROM pg_extension WHERE extname = 'pg_retain'"),
	'1.5', 'that version is 1.5');

done_testing();
