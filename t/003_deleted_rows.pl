
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.deleted_rows()
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	subscriber => { conf => 'conflict_retention_move_delay = -1' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	q{CREATE TABLE t (id int PRIMARY KEY, owner name, secret text);
	  CREATE TABLE keyless (a int, b text);
	  ALTER TABLE keyless ALTER b SET STORAGE EXTERNAL;
	  CREATE TABLE orphan (gone text STORAGE EXTERNAL, kept text STORAGE EXTERNAL);
	  CREATE INDEX ON orphan (length(kept));
	  CREATE TABLE wide (id int PRIMARY KEY, secret text)});
$pub->sql(
	q{CREATE TABLE parted (id int, "Région" text, owner name, PRIMARY KEY ("Région", id));
	  INSERT INTO parted VALUES (1, 'n', 'alice'), (2, 's', 'bob'), (3, 'n', 'alice');
	  INSERT INTO t SELECT i, CASE i % 2 WHEN 1 THEN 'alice' ELSE 'bob' END, 'x'
	  FROM generate_series(1, 9) i;
	  INSERT INTO keyless VALUES (1, NULL), (2, repeat('x', 5000))});
$sub->sql(
	q{CREATE TABLE parted (id int, "Région" text, owner name, PRIMARY KEY ("Région", id))
	  PARTITION BY LIST ("Région");
	  CREATE TABLE north PARTITION OF parted FOR VALUES IN ('n');
	  CREATE TABLE south (owner name, junk int, "Région" text NOT NULL, id int NOT NULL);
	  ALTER TABLE south DROP junk;
	  ALTER TABLE parted ATTACH PARTITION south FOR VALUES IN ('s');
	  CREATE ROLE alice;
	  CREATE ROLE monitor IN ROLE pg_monitor;
	  SELECT pg_replication_origin_create('elsewhere')});
$pair->subscribe;

# The keys that a role is shown, or its error
sub keys_for
{
	my ($role, $table, $setup) = @_;
	my (undef, $out, $err) = $sub->psql(
		'postgres', "SET ROLE $role; " . ($setup // '') . "
		SELECT string_agg(key::text, ' ' ORDER BY key) FROM retain.deleted_rows('$table')"
	);

	return $err || $out;
}

# Put the horizon between the update of a row and the lower XID that deletes its
# successor, and with that the TOAST value that both have.  The index keeps the
# two from being pruned as one HOT chain.
my ($early, $middle) = map { $sub->background_psql('postgres') } 1 .. 2;

$sub->sql("INSERT INTO orphan VALUES (repeat('g', 5000), repeat('k', 5000))");
my $early_xid = $early->query_safe('BEGIN; SELECT pg_current_xact_id()');

$middle->query_safe('BEGIN; SELECT pg_current_xact_id()');
$sub->sql('UPDATE orphan SET kept = NULL');
$early->query_safe('DELETE FROM orphan; COMMIT');
$sub->wait_until(
	"SELECT xmin::text::int8 > $early_xid FROM pg_replication_slots");
$pair->stall;
$middle->query_safe('COMMIT');
$_->quit foreach ($early, $middle);

my $xid = $sub->sql(
	'BEGIN; DELETE FROM t WHERE id = 1; SELECT pg_current_xact_id(); COMMIT');
$sub->sql(
	"UPDATE t SET id = 20 WHERE id = 2;
	 UPDATE t SET secret = 'y' WHERE id = 4;
	 BEGIN; DELETE FROM t WHERE id = 5; ROLLBACK;
	 SELECT FROM t WHERE id = 6 FOR UPDATE;
	 SELECT pg_replication_origin_session_setup('elsewhere');
	 DELETE FROM t WHERE id = 3");
$sub->sql(
	q{UPDATE keyless SET a = 10 WHERE a = 1;
	  DELETE FROM keyless WHERE a = 2;
	  DELETE FROM parted WHERE id < 3;
	  UPDATE parted SET "Région" = 's' WHERE id = 3;
	  VACUUM;
	  BEGIN; DELETE FROM t WHERE id = 7; PREPARE TRANSACTION 'open'});

is( $sub->sql(
		"SELECT key, operation, origin FROM retain.deleted_rows('t') ORDER BY key"
	),
	qq[{"id": 1}|delete|\n{"id": 2}|update|\n{"id": 3}|delete|elsewhere],
	'only committed deletes and key changes are listed');
is( $sub->sql(
		"SELECT relid, xid, deleted_at = pg_xact_commit_timestamp(xid), bytes
		 FROM retain.deleted_rows('t') WHERE key->>'id' = '1'"),
	"t|$xid|t|94",
	'with their transaction, time and size');
$sub->sql("ROLLBACK PREPARED 'open'");
is( $sub->sql(
		"SELECT key->'a', length(key->>'b'), bytes > 5000
		 FROM retain.deleted_rows('keyless') ORDER BY 1"),
	"1||f\n2|5000|t",
	'without a key, the whole row, with its TOAST values');
is( $sub->sql(
		"SELECT relid, key, operation FROM retain.deleted_rows('parted') ORDER BY key->'id'"
	),
	join("\n",
		'north|{"id": 1, "Région": "n"}|delete',
		'south|{"id": 2, "Région": "s"}|delete',
		'north|{"id": 3, "Région": "n"}|delete'),
	'a partitioned table lists its partitions');

# Rewrites
my $operations = join ' UNION ALL ',
  map { "SELECT md5(key::text), operation FROM retain.deleted_rows('$_')" }
  qw(t keyless parted);
my $before = $sub->sql("$operations ORDER BY 1");

foreach my $command ('VACUUM FULL t, keyless, parted', 'CLUSTER t USING t_pkey')
{
	is($sub->sql("$command; $operations ORDER BY 1"),
		$before, "$command changes no operation");
}

$sub->sql(
	"ALTER TABLE orphan DROP gone, ENABLE ROW LEVEL SECURITY;
	 CREATE POLICY p ON orphan USING (length(orphan::text) > 0);
	 GRANT SELECT ON orphan TO alice");
like(
	keys_for($_, 'orphan'),
	qr/^\{"kept": "k{5000}"\}$/,
	"role $_ does not miss a dropped column's TOAST value")
  foreach qw(NONE alice);

$sub->sql(
	"INSERT INTO wide SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 300) g;
	 UPDATE wide SET id = 2, secret = NULL;
	 ALTER TABLE wide ALTER secret SET STORAGE PLAIN, ENABLE ROW LEVEL SECURITY;
	 CREATE POLICY p ON wide USING (secret IS NULL);
	 GRANT SELECT ON wide TO alice;
	 VACUUM FULL wide;
	 VACUUM FULL wide");
is($sub->sql("SELECT key, operation FROM retain.deleted_rows('wide')"),
	'{"id": 1}|update', 'a row that a rewrite cut down to its key is listed');
like(
	keys_for('alice', 'wide'),
	qr/^psql.*WARNING:  the list .* may be incomplete/,
	'except under row security, which says so');

# Privileges
my $all = '{"id": 1} {"id": 2} {"id": 3}';
like(keys_for($_, 't'), qr/permission denied for table t/, "$_ may not read")
  foreach qw(alice monitor);
$sub->sql(
	'GRANT SELECT (owner) ON t TO alice; GRANT SELECT (a) ON keyless TO alice'
);
like(
	keys_for('alice', 't'),
	qr/permission denied for column "id"/,
	'another column is not enough');
like(
	keys_for('alice', 'keyless'),
	qr/permission denied for column "b"/,
	'a keyless table needs every column');
$sub->sql('GRANT SELECT (id) ON t TO alice');
is(keys_for('alice', 't'), $all, 'the key column is enough');
is( $sub->sql(
		"SET ROLE alice; SELECT count(bytes) FROM retain.deleted_rows('t')"),
	'0',
	'but not for the size');
$sub->sql('GRANT SELECT (id, "Région") ON parted TO alice');
is(scalar(() = keys_for('alice', 'parted') =~ /"id"/g),
	3, "the parent's privileges cover its partitions");
like(
	keys_for('alice', 'south'),
	qr/permission denied for table south/,
	'only through the parent');

# Row security
$sub->sql(
	"GRANT SELECT ON t TO alice;
	 ALTER TABLE t ENABLE ROW LEVEL SECURITY, ADD twice int GENERATED ALWAYS AS (id * 2);
	 CREATE TABLE allowed AS SELECT 2 AS id;
	 GRANT SELECT ON allowed TO alice;
	 CREATE FUNCTION is_third(t) RETURNS boolean RETURN (\$1).id = 3");
is(keys_for('alice', 't'), '', 'no policy, no rows');
foreach my $case (
	[ 'USING (owner = current_user)', '{"id": 1} {"id": 3}' ],
	[
		'USING (EXISTS (SELECT FROM allowed a WHERE a.id = t.id))',
		'{"id": 2}'
	],
	[ 'USING (id NOT IN (SELECT id FROM allowed))', '{"id": 1} {"id": 3}' ],
	[ 'USING (is_third(t))', '{"id": 3}' ],
	[ "USING (twice = 2 AND tableoid = 't'::regclass)", '{"id": 1}' ],
	[ 'FOR DELETE USING (true)', '' ],
	[
		'USING (true); CREATE POLICY r ON t AS RESTRICTIVE USING (id > 2)',
		'{"id": 3}'
	])
{
	my ($policy, $expected) = @$case;

	$sub->sql("DROP POLICY IF EXISTS p ON t; CREATE POLICY p ON t $policy");
	is(keys_for('alice', 't'), $expected, "policy $policy");
}
is(keys_for('NONE', 't'), $all, 'the owner is exempt');
like(
	keys_for('alice', 't', 'SET row_security = off;'),
	qr/would be affected by row-level security/,
	'row_security = off');
$sub->sql(
	'ALTER POLICY r ON t USING (id IN (TABLE allowed)); REVOKE ALL ON allowed FROM alice'
);
like(
	keys_for('alice', 't'),
	qr/permission denied for table allowed/,
	"a policy's subquery runs with the caller's privileges");
$sub->sql("ALTER POLICY r ON t USING (xmin <> '1')");
like(
	keys_for('alice', 't'),
	qr/A policy uses a system column/,
	'a policy that cannot be applied shows nothing');
$sub->sql(
	"ALTER TABLE parted ENABLE ROW LEVEL SECURITY;
	 CREATE POLICY p ON parted USING (owner = 'bob')");
is( keys_for('alice', 'parted'),
	'{"id": 2, "Région": "s"}',
	"the parent's policy applies to a partition with another layout");

# The horizon passes, and VACUUM takes a TOAST value, while its row is read.
SKIP:
{
	skip 'no injection points', 1
	  unless ($ENV{enable_injection_points} // '') eq 'yes';

	my $point = 'pg_retain-before-toast-fetch';
	my $session = $sub->background_psql('postgres');

	$sub->sql(
		"CREATE EXTENSION injection_points;
		 SELECT injection_points_attach('$point', 'wait')");
	$session->query_until(
		qr/started/, "\\echo started
		SELECT count(*) AS n FROM retain.deleted_rows('keyless') \\gset\n");
	$sub->wait_for_event('client backend', $point);
	$pair->release;
	$pair->wait_for_horizon;
	$sub->sql(
		"VACUUM (PROCESS_MAIN off, TRUNCATE off) keyless;
		 SELECT injection_points_wakeup('$point'), injection_points_detach('$point')"
	);
	is($session->query_safe('SELECT :n'), '1', 'that row is left out');
	$session->quit;
}

$pair->release;
$pair->wait_for_horizon;
is(keys_for('NONE', 't'), '',
	'nothing is listed once the horizon has passed');

done_testing();
