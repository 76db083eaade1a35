
# Copyright (c) 2025, PostgreSQL Global Development Group

# A local table, the conflict history, keeps its rows while it changes shape
use strict;
use warnings FATAL => 'all';

use File::Copy qw(copy);
use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	publisher => { extension => 0 },
	subscriber => {
		extension => 0,
		conf => "shared_preload_libraries = pg_retain\n"
		  . 'allow_in_place_tablespaces = on'
	});
my ($pub, $sub) = $pair->nodes;

$sub->sql(
	"CREATE EXTENSION pg_retain VERSION '1.1';
	 CREATE EXTENSION amcheck;
	 CREATE ROLE keeper;
	 CREATE TABLESPACE aside LOCATION '';
	 ALTER MATERIALIZED VIEW retain._conflict_log OWNER TO keeper, SET TABLESPACE aside,
		SET (autovacuum_vacuum_threshold = 7, toast.autovacuum_vacuum_threshold = 8)"
);

# Deleting any of these rows is a conflict.
$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
$pub->sql('INSERT INTO t SELECT generate_series(1, 9)');
$pair->subscribe(
	with => 'copy_data = off, retain_dead_tuples = off, two_phase = on');
$sub->wait_until("SELECT subtwophasestate = 'e' FROM pg_subscription");

$sub->backup('backup');
my $standby = Retain::Node->new('standby');
$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;

my $keys =
  "SELECT string_agg(key->>'id', ' ' ORDER BY conflict_time) FROM retain.conflicts";
my $index = 'retain._conflict_log_outcome_time_idx';
my $check_index = "SELECT bt_index_parent_check('$index', heapallindexed => true)";

sub conflict
{
	my ($id) = @_;

	$pub->sql("DELETE FROM t WHERE id = $id");
	$pair->catch_up;
	return;
}

sub wait_for_lock
{
	my ($condition) = @_;

	$sub->wait_until(
		"SELECT count(*) = 1 FROM pg_stat_activity
		 WHERE wait_event_type = 'Lock' AND $condition");
	return;
}

# The update has to wait for a prepared transaction, and then for a reader.
conflict(1);
$pub->sql("BEGIN; DELETE FROM t WHERE id = 2; PREPARE TRANSACTION 'p'");
$pair->catch_up;

my ($updater, $reader, $old_snapshot) =
  map { $sub->background_psql('postgres') } 1 .. 3;

$reader->query_safe("BEGIN; $keys");
$updater->query_until(
	qr/started/, "BEGIN ISOLATION LEVEL REPEATABLE READ;
	 \\echo started
	 ALTER EXTENSION pg_retain UPDATE;\n");
wait_for_lock("query LIKE 'ALTER EXTENSION%'");
conflict(3);
$pub->sql("COMMIT PREPARED 'p'");
conflict(4);
is($sub->sql($keys), '1 2 3 4', 'apply goes on while an update waits');

# Now it has its locks, and others wait.
$old_snapshot->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$reader->query_safe('COMMIT');
$updater->query_safe('SELECT 1');
$pub->sql('DELETE FROM t WHERE id = 5');
wait_for_lock("backend_type LIKE 'logical replication%'");
$old_snapshot->query_until(qr/started/, "\\echo started\n$keys;\n");
wait_for_lock("query LIKE '%FROM retain.conflicts;'");
$updater->query_safe('COMMIT');
$pair->catch_up;
is($sub->sql($keys), '1 2 3 4 5', 'no entry is lost to an update');
is($old_snapshot->query_safe('COMMIT'),
	'1 2 3 4', 'a reader that waited finds the entries in the new table');
$_->quit foreach ($updater, $old_snapshot);

# Apply commits asynchronously, so its WAL may not have been flushed yet.
ok($standby->wait_until($keys, '1 2 3 4 5'), 'so does a standby');
$standby->stop;

is( $sub->sql(
		"SELECT c.relowner::regrole, spcname,
				'autovacuum_vacuum_threshold=7' = ANY (c.reloptions),
				'autovacuum_vacuum_threshold=8' = ANY (toast.reloptions)
		 FROM pg_class c JOIN pg_class toast ON toast.oid = c.reltoastrelid
		 LEFT JOIN pg_tablespace s ON s.oid = c.reltablespace
		 WHERE c.relname = '_conflict_log'"),
	'keeper|aside|t|t',
	'owner, tablespace and storage parameters are kept');

# The index
is($sub->error($check_index), '', 'the index has every entry');

my $scans = "SELECT pg_stat_get_numscans('$index'::regclass)";

$sub->sql("INSERT INTO t VALUES (0); SELECT pg_stat_reset()");
$pub->sql('INSERT INTO t VALUES (0)');
$sub->wait_until("$scans > 2");
is($sub->sql($keys), '1 2 3 4 5 0', 'a retried error is found by the index');
$sub->sql('DELETE FROM t');
$pair->catch_up;

$reader->query_safe("BEGIN; ALTER INDEX $index SET TABLESPACE aside");
my $offset = $sub->log_offset;
conflict(6);
like(
	$sub->log_since($offset),
	qr/WARNING:  could not record a conflict.*locked/,
	'apply does not wait for a lock on the index');
$reader->query_safe('ROLLBACK');
$reader->quit;

# A later version, with other columns in another order, and another table
my $scripts = PostgreSQL::Test::Utils::tempdir();
my $columns = $sub->sql(
	"SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum DESC)
	 FROM pg_attribute WHERE attrelid = 'retain._conflict_log'::regclass AND attnum > 0"
);

mkdir "$scripts/extension" or die "could not create a folder: $!";
copy('pg_retain.control', "$scripts/extension") or die "could not copy: $!";
append_to_file(
	"$scripts/extension/pg_retain--1.5--later.sql",
	"CALL retain._define_local_table('_conflict_log', 'retain.conflicts', 'note text, $columns');
	 CREATE INDEX later ON retain._conflict_log (subid) WHERE note IS NULL;
	 CALL retain._define_local_table('_other', 'other things', 'id int')");
$sub->sql(
	"SET extension_control_path = '$scripts';
	 ALTER EXTENSION pg_retain UPDATE TO later");
conflict(7);
is($sub->sql($keys), '1 2 3 4 5 0 7', 'a table can gain a column');
is( $sub->error(
		"SELECT bt_index_parent_check('retain.later', heapallindexed => true)"),
	'',
	'and an index that the library does not know');
like(
	$sub->error('REFRESH MATERIALIZED VIEW retain._other'),
	qr/cannot refresh the storage of other things/,
	'a script can add a table');

like(
	$sub->error("CALL retain._define_local_table('_other', '', 'id int')"),
	qr/only a script of pg_retain can replace a table/,
	'nothing else can replace one');
like(
	$sub->error(
		'BEGIN; ALTER MATERIALIZED VIEW retain._conflict_log RENAME relid_columns TO x;'
		  . $keys),
	qr/is not as this version.*no column "relid_columns" of type text\[\]/s,
	'a table that lacks a column is refused');

done_testing();
