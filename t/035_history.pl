
# Copyright (c) 2025, PostgreSQL Global Development Group

# What retain.conflicts records, and what it leaves out
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	publisher => { conf => 'logical_decoding_work_mem = 64kB' },
	subscriber => { conf => 'shared_preload_libraries = pg_retain' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	q(CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE, v text);
	  ALTER TABLE t ALTER v SET STORAGE EXTERNAL));
$pub->sql(
	q(CREATE TABLE p (id int PRIMARY KEY, v text);
	  INSERT INTO t SELECT g, g, 'copied' FROM generate_series(1, 50) g));
$sub->sql(
	q(CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
	  CREATE TABLE p1 (v text, id int NOT NULL);
	  ALTER TABLE p ATTACH PARTITION p1 DEFAULT));
$pair->subscribe;

my $since;

# Run SQL on the subscriber, then on the publisher; return the latter's output.
sub provoke
{
	my ($local, $remote) = @_;

	$since = $sub->sql("$local; SELECT clock_timestamp()");
	return $pub->sql($remote);
}

sub entries
{
	return "SELECT $_[0] FROM retain.conflicts WHERE conflict_time > '$since'";
}

sub recorded
{
	$pair->catch_up;
	return $sub->sql(entries(shift));
}

my $rows = 'conflict_type, outcome, key, local_row, remote_row';

provoke('', "UPDATE t SET v = 'remote'");
is(recorded('count(*)'), 0, 'updates of copied rows are left out');

my $xid = provoke(
	"UPDATE t SET v = 'local' WHERE id = 1",
	'UPDATE t SET v = NULL WHERE id = 1 RETURNING xmin');
is( recorded($rows),
	'update_origin_differs|applied|{"id": 1}|{"u": 1, "v": "local", "id": 1}|{"u": 1, "v": null, "id": 1}',
	'update_origin_differs');
is( recorded(
		"subname, relid, schemaname, relname, remote_xid, remote_origin = 'pg_' || subid,
		 local_commit_time = pg_xact_commit_timestamp(local_xid), local_origin,
		 remote_commit_time, remote_finish_lsn IS NOT NULL"),
	"sub|t|public|t|$xid|t|t||"
	  . $pub->sql("SELECT pg_xact_commit_timestamp('$xid')") . '|t',
	'both transactions are described');

provoke("UPDATE t SET v = 'local' WHERE id = 2",
	'DELETE FROM t WHERE id = 2');
is( recorded($rows),
	'delete_origin_differs|applied|{"id": 2}|{"u": 2, "v": "local", "id": 2}|',
	'delete_origin_differs');

provoke('DELETE FROM t WHERE id = 3', 'DELETE FROM t WHERE id = 3');
is(recorded($rows), 'delete_missing|skipped|{"id": 3}||', 'delete_missing');

provoke('', "UPDATE t SET v = repeat('x', 9000) WHERE id = 4");
$pair->catch_up;
$pair->race('UPDATE t SET u = -4 WHERE id = 4', 'DELETE FROM t WHERE id = 4');
is( recorded("$rows, local_commit_time > remote_commit_time"),
	'update_deleted|skipped|{"id": 4}||{"u": -4, "id": 4}|t',
	'update_deleted; a TOAST value that was not sent is not shown as null');

$pub->sql('ALTER TABLE t REPLICA IDENTITY FULL');
$pair->wait_for_horizon;
provoke('', 'UPDATE t SET u = 4 WHERE id = 4');
is( recorded("conflict_type, outcome, key, length(remote_row->>'v')"),
	'update_missing|skipped|{"id": 4}|9000',
	'update_missing; a full replica identity supplies that value');

$pub->sql("INSERT INTO p VALUES (1, 'old')");
$pair->catch_up;
provoke("UPDATE p SET v = 'local'", "UPDATE p SET v = 'remote'");
is( recorded("relid, subscribed_as, $rows"),
	'p1|p|update_origin_differs|applied|{"id": 1}|{"v": "local", "id": 1}|{"v": "remote", "id": 1}',
	'a partition with its own column order');

# Conflicts that stop apply are recorded once, and so are the conflicts that
# their transaction met before.
my $errors = "SELECT apply_error_count FROM pg_stat_subscription_stats";
foreach my $case (
	[
		'insert_exists|t_pkey|{"id": 60}|60',
		'(60, 60)',
		'INSERT INTO t VALUES (60, 61)'
	],
	[
		'update_exists|t_u_key|{"id": 5}|70', '(70, 70)',
		'UPDATE t SET u = 70 WHERE id = 5'
	],
	[
		'multiple_unique_conflicts|t_pkey|{"id": 80}|80',
		'(80, 80), (81, 81)',
		'INSERT INTO t VALUES (80, 81)'
	],
	[
		'insert_exists|t_pkey|{"id": 2999}|2999',
		'(2999, 2999)',
		'INSERT INTO t SELECT generate_series(1000, 2999)',
		'in a parallel apply worker'
	])
{
	my ($expected, $local, $remote, $where) = @$case;
	my $name = (split /\|/, $expected)[0] . ($where ? " $where" : '');
	my $before = $sub->sql($errors);
	my $offset = $sub->log_offset;

	$pub->sql('INSERT INTO t VALUES (0)');
	$pair->catch_up;
	provoke("DELETE FROM t WHERE id = 0; INSERT INTO t VALUES $local",
		"BEGIN; DELETE FROM t WHERE id = 0; $remote; COMMIT");
	$sub->wait_until("SELECT ($errors) >= $before + 3");
	is( $sub->sql(
			entries("outcome, conflict_type, index_name, key, local_row->'id'")),
		"error|$expected",
		"$name is recorded once");
	like($sub->log_since($offset), qr/parallel apply worker exited/, $where)
	  if $where;

	$sub->sql("DELETE FROM t WHERE (id, u) IN ($local)");
	is(recorded("string_agg(outcome, ' ' ORDER BY outcome)"),
		'error skipped', "$name: the rest is recorded when it commits");
}
is($sub->sql('SELECT count(*) FROM t WHERE id >= 60'),
	2002, 'no failed transaction was skipped');

$pair->alter('SET (disable_on_error)');
provoke('INSERT INTO t VALUES (90)', 'INSERT INTO t VALUES (90)');
$sub->wait_until('SELECT NOT subenabled FROM pg_subscription');
$pair->alter(
	"SKIP (lsn = '" . $sub->sql(entries('remote_finish_lsn')) . "')");
$pair->release;
is(recorded('count(*)'), 1, 'disable_on_error; the entry has the LSN to skip');

# Overwrites.  The worker is new, and so is its sample.
sub take_turns
{
	my ($rows, $turns) = @_;

	provoke('', '');
	foreach (1 .. $turns)
	{
		$sub->sql("UPDATE t SET v = 'local' WHERE $rows");
		$pub->sql("UPDATE t SET v = 'remote' WHERE $rows");
		$pair->catch_up;
	}
	return recorded('count(*)');
}
is(take_turns('id = 10', 3), 1, 'turns on one row are recorded once');
is(take_turns('id BETWEEN 10 AND 39', 2), 9, 'ten rows of a table at most');

$pair->stall;
provoke(map { "UPDATE t SET v = '$_' WHERE id BETWEEN 10 AND 39" } qw(a b));
$pair->release;
is(recorded('count(*)'), 30, 'all overwrites from an outage are recorded');

$sub->configure('pg_retain.overwrite_interval' => 0);
$pair->stall;
$pair->release;
$pair->catch_up;
is(take_turns('id = 10', 2), 2, 'sampling can be turned off');

done_testing();
