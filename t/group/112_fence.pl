
# Copyright (c) 2025, PostgreSQL Global Development Group

# What the sessions of either node see of a migration, and it of them.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$one->sql(
	"CREATE TYPE mood AS ENUM ('ok');
	 CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); CREATE TABLE moods (id int PRIMARY KEY, mood mood);
	 INSERT INTO t VALUES (1, 1)");
$group->form;

sub waits_at_fence
{
	my (@statements) = @_;
	my $client = $two->in_background(map { "--command=$_" } @statements);

	$two->wait_for_event('client backend', 'MigrationFence');
	return $client;
}

sub errors_of
{
	my ($client) = @_;

	$client->{run}->finish;
	return $client->{errors};
}

my $session = $one->background_psql('postgres');

# A slow step gives a notice.
$session->query_safe('SET client_min_messages = warning');
$session->query_safe('CALL retain.begin_migration()');
is($two->sql('SELECT count(*) FROM t'), 1, 'reads go on');
like($two->error('SET lock_timeout = 10; DELETE FROM t'), qr/lock timeout/, 'writes wait');
like($two->error('CREATE TABLE n ()'), qr/runs on node 1/, 'DDL is refused');
like(must_run('status', $two), qr/writes wait while node 1 migrates.*A migration is running/s, 'status');
like((run_program('migrate', $two, '--finish'))[1], qr/another migration or pg_retain is at work on node "a"/,
	'nobody else can end it');

my $client = waits_at_fence('BEGIN', 'SELECT FROM t', 'UPDATE t SET v = v + 1', 'COMMIT');

$session->query_safe('ALTER TABLE t ALTER v TYPE bigint; UPDATE t SET v = 10; CALL retain.end_migration();');
is(errors_of($client) . $two->rows('t'), '(1,11)', 'a transaction that had read the table goes on afterwards');

$session->query_safe('CALL retain.begin_migration()');
$client = waits_at_fence('BEGIN ISOLATION LEVEL REPEATABLE READ', 'SELECT FROM t', 'UPDATE t SET v = 0');
$session->query_safe('ALTER TABLE t ADD w int; CALL retain.end_migration();');
like(errors_of($client), qr/conflict with a schema migration/, 'one that must keep its lock gives way');

# This row is written in the old spelling.
my $writer = $one->background_psql('postgres');

$writer->query_safe("BEGIN; INSERT INTO moods VALUES (1, 'ok')");
$session->query_until(qr/begun/,
	"CALL retain.begin_migration();\n\\echo begun\nALTER TYPE mood RENAME VALUE 'ok' TO 'fine';\n");
$one->wait_until("SELECT count(*) FROM pg_locks WHERE NOT granted", '1');
$writer->query_safe('COMMIT');
$session->query_safe('CALL retain.end_migration()');
$writer->quit;
is($group->differences, '', 'writes on the migrating node keep their order with its DDL');

# A transaction holds up the build of an index.
$writer = $one->background_psql('postgres');
$writer->query_safe("BEGIN; INSERT INTO moods VALUES (2, 'fine')");
$one->sql('CALL retain.begin_migration()');
$client = $one->in_background(-c => 'CREATE UNIQUE INDEX CONCURRENTLY ON moods (id, mood)');
$one->wait_until('SELECT phase FROM pg_stat_progress_create_index', 'waiting for writers before build');
like((run_program('migrate', $one, '--finish', '--timeout=100ms'))[1], qr/still open/, 'a migration outlasts its unique index');
$writer->query_safe('COMMIT');
$writer->quit;
is(errors_of($client) . must_run('migrate', $one, '--finish') . $group->differences,
	"Every node takes writes.\n", 'which every node gets');

$writer = $two->background_psql('postgres');

my $pid = $writer->query_safe('BEGIN; INSERT INTO t VALUES (2, 2); SELECT pg_backend_pid();');

like(run_out_of_time(qr/in process/, 'migrate', $one, '--', 'true'),
	qr/^1\n.*node "b" has a transaction that keeps writing, in process $pid/, 'a long transaction is named');
is($two->error('SET lock_timeout = 60000; UPDATE t SET v = 12 WHERE id = 1'), '', 'and nothing stays fenced');
$writer->query_safe('COMMIT');
$writer->quit;

# A collision and a write are on their way when the migration starts.
$group->stall;
$one->sql('INSERT INTO t VALUES (3, 3)');
$two->sql('INSERT INTO t VALUES (4, 3), (5, 5)');
like((run_program('migrate', $one, '--timeout=1s', '--', 'true'))[1],
	qr/disabled subscription|has yet to apply|cannot apply/, 'links must work');
$group->release;
is($group->migrate('UPDATE t SET w = id; ALTER TABLE t ALTER w SET NOT NULL, DROP v; SELECT count(*) FROM t'),
	"4\n", 'a backfill sees every row, and no loser');

# The statement outlasts wal_sender_timeout, and more follows than a socket holds.
$one->configure(wal_sender_timeout => '20s');
is($group->migrate(<<'SQL'), '', 'a long statement');
CREATE FUNCTION slow() RETURNS bool LANGUAGE sql RETURN pg_sleep(22 * (current_setting('conflict_node_id')::int - 1)) IS NOT NULL;
BEGIN;
CREATE MATERIALIZED VIEW slow AS SELECT slow();
CREATE TABLE filler AS SELECT repeat('x', 1000) FROM generate_series(1, 20000);
COMMIT;
SQL
$one->configure(wal_sender_timeout => undef);
is($group->differences, '', 'does not cost the link its connection');

like($one->error('BEGIN; CALL retain.begin_migration()'), qr/inside a transaction block/, 'not in a transaction');
like((run_program('migrate', $one, '--timeout=soon', '--', 'true'))[1], qr/type interval: "soon"/, 'a bad timeout');
like((run_program('migrate', $one, 'true'))[1], qr/needs either "--" and a command/, 'a command without --');

$two->stop;

my ($status, $output) = $group->migrate('CREATE TABLE n ()');

like("$status $output", qr/^1 .*Every node must be up/s, 'a node that is down');
is($one->sql("SELECT to_regclass('n'), migrating_node FROM retain.node"), '|', 'means that nothing is changed');
$session->quit;

done_testing();
