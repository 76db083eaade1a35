
# Copyright (c) 2025, PostgreSQL Global Development Group

# When tombstones move to the store and leave it, and what shows of them
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	subscriber => { conf => 'conflict_retention_move_delay = 0' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	'CREATE TABLE t (id int PRIMARY KEY, owner name, secret text);
	 CREATE TABLE shared (n int, big text STORAGE EXTERNAL);
	 CREATE TABLE parted (id int PRIMARY KEY, owner name) PARTITION BY RANGE (id);
	 CREATE TABLE part (owner name, id int NOT NULL);
	 ALTER TABLE parted ATTACH PARTITION part DEFAULT');
$sub->sql(
	'CREATE ROLE alice; CREATE ROLE bob; GRANT SELECT ON t, parted TO alice, bob;
	 ALTER TABLE parted ENABLE ROW LEVEL SECURITY;
	 CREATE POLICY p ON parted USING (owner = current_user)');
$pair->subscribe;
$pair->stall;

sub moved
{
	my ($table) = @_;

	return $sub->sql("SELECT moved_rows FROM retain.tables WHERE relname = '$table'");
}

# The keys that a role gets, and any message
sub keys_for
{
	my ($role, $table) = @_;
	my (undef, $out, $err) = $sub->psql(
		'postgres', "SET ROLE $role;
		SELECT string_agg(key->>'id', ' ' ORDER BY key) FROM retain.deleted_rows('$table')");

	return $out . $err;
}

my $rows = "SELECT key, operation, xid, deleted_at, origin FROM retain.deleted_rows('t') ORDER BY 1";

$sub->sql(
	"INSERT INTO t VALUES (1, 'alice', 's'), (2, 'bob', 's');
	 DELETE FROM t WHERE id = 1; UPDATE t SET id = 3");

my $before = $sub->sql($rows);

foreach my $setting ("conflict_retention_move_delay = '1h'", 'conflict_retention_move_delay = -1', 'ROLE alice')
{
	$sub->psql('postgres', "SET $setting; VACUUM t");
	is(moved('t'), 0, "nothing moves with $setting");
}
like($sub->error('VACUUM VERBOSE t'), qr/moved 2 deleted rows of "t"/, 'VACUUM reports a move');
is($sub->sql($rows), $before, 'the rows are listed as before');
is($sub->sql("SELECT count(ctid), count(bytes) FROM retain.deleted_rows('t')"),
	'0|0', 'without a place or a size');
is($sub->sql("SELECT moved_rows, moved_bytes BETWEEN 2 * 100 AND 2 * 150 FROM retain.tables WHERE relname = 't'"),
	'2|t', 'the view counts them');
like($sub->error('TABLE retain._tombstones'), qr/has not been populated/, 'no query reads the store');

# Row security
$sub->sql(
	"INSERT INTO parted VALUES (1, 'alice'); DELETE FROM parted;
	 INSERT INTO parted VALUES (1, 'bob'), (2, 'bob'); DELETE FROM parted; VACUUM parted");
is(moved('part'), 3, 'a key is kept once for each value that a policy looks at');
is(keys_for('alice', 'parted'), '1', 'so one role sees its own');
is(keys_for('bob', 'parted'), '1 2', 'and so does the other');

$sub->sql('ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id > 1)');
is(keys_for('alice', 't'), '2', 'a later policy on the key applies');
$sub->sql('ALTER POLICY p ON t USING (owner IS NULL OR id IN (SELECT length(t.secret)))');
like(keys_for('alice', 't'), qr/^psql.*WARNING:  the list .* may be incomplete/,
	'one on another column shows nothing, and says so');

# Versions share a large value in the store as they did in the table.
$sub->sql(
	"INSERT INTO shared SELECT 0, string_agg(md5(g::text), '') FROM generate_series(1, 3000) g;"
	  . ('UPDATE shared SET n = n + 1;' x 20 . 'VACUUM shared;') x 2);
is($sub->sql("SELECT moved_rows, moved_bytes / 96000 FROM retain.tables WHERE relname = 'shared'"),
	'40|1', 'a value is stored once');
is($sub->sql("SELECT count(*) FROM retain.deleted_rows('shared'), shared WHERE key->>'big' = big"),
	40, 'and comes back whole');

# A table's rows expire while another's are needed.
$sub->sql('TRUNCATE shared; VACUUM shared');
is(moved('shared') . ' ' . moved('t'), '0 2', 'what TRUNCATE has disowned goes');

# Autovacuum has had to leave these rows once, and comes back to move them.
$sub->configure(autovacuum => 'on', autovacuum_naptime => '1s', conflict_retention_move_delay => '1h');
$sub->sql('INSERT INTO t SELECT generate_series(11, 1010); DELETE FROM t WHERE id > 10');
$sub->wait_until("SELECT autovacuum_count > 0 FROM pg_stat_user_tables WHERE relname = 't'");
is(moved('t'), 2, 'autovacuum moves nothing before its time');
$sub->configure(conflict_retention_move_delay => '1ms');
$sub->wait_until("SELECT moved_rows, n_dead_tup FROM retain.tables WHERE relname = 't'", '1002|0');

$pair->release;
is($sub->wait_until("SELECT pg_relation_size('retain._tombstones')", 0),
	0, 'autovacuum empties the store after the stall');
is($sub->sql('SELECT count(incomplete_since) FROM retain.tables'), 0, 'which opens no gap');

done_testing();
