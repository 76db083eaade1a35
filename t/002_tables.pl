
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.tables
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	q{CREATE TABLE keyed (id int PRIMARY KEY, v int) WITH (fillfactor = 50);
	  CREATE TABLE identity (id int PRIMARY KEY, code int NOT NULL UNIQUE);
	  ALTER TABLE identity REPLICA IDENTITY USING INDEX identity_code_key;
	  CREATE TABLE indexed (id int);
	  CREATE INDEX ON indexed (id);
	  CREATE TABLE keyless (id int)});
$pub->sql(
	'CREATE TABLE parted (id int PRIMARY KEY);
	 INSERT INTO keyed SELECT generate_series(1, 10), 0');
$sub->sql(
	'CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
	 CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
	 CREATE TABLE high PARTITION OF parted DEFAULT PARTITION BY HASH (id);
	 CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	 CREATE TABLE child () INHERITS (keyless);
	 CREATE TABLE bystander (id int PRIMARY KEY)');
my $before = $sub->sql('SELECT now()');
$pair->subscribe;

sub row_of
{
	my ($table, $columns) = @_;

	return $sub->sql(
		"SELECT $columns FROM retain.tables WHERE relname = '$table'");
}

is( $sub->sql(
		'SELECT relid, subscribed_as, mode, mode_reason, detection, detection_index
		 FROM retain.tables ORDER BY relname'),
	join("\n",
		'high0|parted|deleted_rows|the table has a primary key|index|high0_pkey',
		'identity|identity|deleted_rows|the table has a replica identity index|index|identity_code_key',
		'indexed|indexed|all_versions|the table has no key|index|indexed_id_idx',
		'keyed|keyed|deleted_rows|the table has a primary key|index|keyed_pkey',
		'keyless|keyless|all_versions|the table has no key|sequential scan|',
		'low|parted|deleted_rows|the table has a primary key|index|low_pkey'),
	'one row per subscribed leaf table');
is( $sub->sql(
		"SELECT bool_and(protected_since BETWEEN '$before' AND now()), count(incomplete_since)
		 FROM retain.tables"),
	't|0',
	'protected since the subscription was made');

$pair->stall;

$sub->sql(
	'UPDATE keyed SET v = 1 WHERE id <= 3;
	 UPDATE keyed SET id = 11 WHERE id = 4;
	 DELETE FROM keyed WHERE id = 5;
	 SELECT pg_stat_force_next_flush()');
is( row_of('keyed', 'n_dead_tup, n_tup_upd, n_tup_hot_upd, hot_update_ratio'),
	'5|4|3|0.750',
	'dead tuples and HOT updates');

$sub->sql('TRUNCATE low');
is( $sub->sql(
		'SELECT relname, incomplete_reason FROM retain.tables WHERE incomplete_since IS NOT NULL'
	),
	'low|the table was truncated',
	'a gap of one table');

$sub->configure(conflict_retention_scope => 'all_versions');
$sub->wait_until('SHOW conflict_retention_scope', 'all_versions');
is( row_of('keyed', 'mode, mode_reason'),
	'all_versions|conflict_retention_scope is all_versions',
	'the scope shows as the reason');
$sub->configure(conflict_retention_scope => undef);
$sub->wait_until('SHOW conflict_retention_scope', 'deleted_rows');

# Neither the view nor check() waits for a lock on a table or on an index.
my $session = $sub->background_psql('postgres');
$session->query_safe(
	'BEGIN; LOCK TABLE parted, keyless; REINDEX INDEX keyed_pkey');
is( $sub->sql(
		"SET lock_timeout = 1;
		 SELECT relname, mode FROM retain.tables WHERE detection = 'unknown' ORDER BY 1;
		 SELECT count(*) FROM retain.check(last_write_wins => true)
		 WHERE finding = 'no_key' AND object = 'public.keyless'"),
	"high0|deleted_rows\nkeyed|deleted_rows\nkeyless|all_versions\nlow|deleted_rows\n1",
	'locked tables are listed without a wait');
$session->quit;
is( $sub->sql(
		"BEGIN; SELECT count(detection) FROM retain.tables;
		 SELECT count(*) FROM pg_locks JOIN pg_class c ON c.oid = relation
		 WHERE pid = pg_backend_pid() AND relnamespace = 'public'::regnamespace"),
	"6\n0",
	'and no lock is kept');

$pair->alter("SET (max_retention_duration = '10ms')");
$pair->wait_for_status('NOT retention_active');
is( row_of('keyed', 'mode, mode_reason, protected_since, incomplete_reason'),
	'none|retention has stopped||retention stopped at max_retention_duration',
	'after a stop');

$pair->alter('SET (retain_dead_tuples = off)');
is( row_of('keyed', 'mode, mode_reason, detection, protected_since'),
	'none|the subscription does not retain dead tuples|none|',
	'without the option');

done_testing();
