
# Copyright (c) 2025, PostgreSQL Global Development Group

# A node that is restored from an old backup gets back into its group.
use strict;
use warnings FATAL => 'all';

use File::Path qw(rmtree);
use PostgreSQL::Test::RecursiveCopy;
use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(3);
my ($one, $two, $three) = $group->nodes;

$one->sql('CREATE TABLE t (id serial PRIMARY KEY, v int); CREATE TABLE log (v int)');
$group->form;

sub write_everywhere
{
	# An update of many rows can deadlock with the apply of another.
	$group->stall;
	$group->on_all(
		'INSERT INTO t (v) SELECT 0 FROM generate_series(1, 5); INSERT INTO log VALUES (1);
		 UPDATE t SET v = v + 1 WHERE id % 3 = 0');
	$group->settle;
	$one->sql('DELETE FROM t WHERE id = (SELECT min(id) FROM t)');
	return $group->settle;
}

sub restore
{
	my ($backup) = @_;

	$three->stop('immediate');
	rmtree($three->data_dir);
	PostgreSQL::Test::RecursiveCopy::copypath($three->backup_dir . "/$backup", $three->data_dir);
	chmod 0700, $three->data_dir or die "chmod: $!";
	return $three->start;
}

# The first has no slots, and the second has old ones.
foreach my $kind (qw(backup backup_fs_cold))
{
	write_everywhere();
	$three->stop if $kind =~ /cold/;
	$three->$kind($kind);
	$three->start if $kind =~ /cold/;
	write_everywhere() for 1 .. 2;

	my ($expected) = $group->digests;
	my $rows = $one->sql('SELECT count(*) FROM t');

	restore($kind);
	$three->wait_until("SELECT count(*) > 0 FROM retain.check() WHERE finding = 'may_differ'");
	like(join(' ', run_program('status', $one)), qr/^1 .*may_differ/s, "$kind: it is reported");

	like(scalar $group->migrate(''), qr/may have missed changes/, "$kind: no migration runs");
	must_run('join', $three, '--via', $one);
	must_run('compare', $one, '--repair');
	is(($group->digests)[2], $expected, "$kind: it is repaired");

	$group->on_all('INSERT INTO t (v) VALUES (0); SELECT pg_stat_reset_subscription_stats(NULL)');
	is($group->differences . $two->sql('SELECT count(*) FROM t'), $rows + 3, "$kind: and takes writes, under new keys");
	is((run_program('status', $one))[0], 0, "$kind: all is well");
}

my $link = $group->link($one, $three);
my $new_slot = "SELECT pg_drop_replication_slot('$link->{slot}'); CREATE TEMP TABLE moves_wal ();
	SELECT pg_create_logical_replication_slot('$link->{slot}', 'pgoutput')";
my $output = '';

# A worker connects, and finds a loss, only when compare has begun.
my $retry = $three->sql('SHOW wal_retrieve_retry_interval');

$three->configure(wal_retrieve_retry_interval => '1h');
$three->wait_until("SELECT current_setting('wal_retrieve_retry_interval') = '1h'");
$one->wait_until("SELECT pg_terminate_backend(active_pid) IS NULL FROM pg_replication_slots WHERE slot_name = '$link->{slot}'");
$one->sql($new_slot);

my $run = start_program(\$output, 'compare', $one, '--progress');

$run->pump until $output =~ /waiting until every/;
$three->configure(wal_retrieve_retry_interval => $retry);
ok($run->finish, 'a comparison waits for a worker') or diag $output;
is($three->sql('TABLE retain.divergences'), '', 'and clears what that has found');

sub miss_migration
{
	my ($name, $sql, $author) = @_;

	$three->backup($name);
	must_run('migrate', $author, qw(-- psql -Xc), $sql);
	foreach my $node ($one, $two)
	{
		my $lsn = $node->lsn('flush');

		$node->wait_until("SELECT bool_and(confirmed_flush_lsn >= '$lsn') FROM pg_replication_slots WHERE slot_type = 'logical'");
	}
	restore($name);
	must_run('join', $three, '--via', $one);
	return;
}

my $behind = qr/node "c": it has not run all of the group's migrations/;

miss_migration('own_grant', 'GRANT SELECT ON t TO PUBLIC', $three);
like(join(' ', run_program('compare', $one, '--repair')),
	qr/^1 .*$behind.*a node has missed a migration/s,
	'a node that has lost its own migration, which made no object');

$group->on_all('SELECT retain.confirm_equal(subname) FROM pg_subscription');
like(join(' ', run_program($_, $one)), qr/^1 .*$behind/s, "$_ names it, although it has no divergence") for qw(compare compare status);
like(join(' ', run_program('status', $three, '--json')), qr/^1 .*"missed_migration" : \["c"\]/s, 'also in JSON');
like(scalar $group->migrate('', $_), qr/node "c" has not run all/, 'no migration begins on ' . $_->name) for $one, $three;
like(join(' ', run_program('compare', $three, '--repair')), qr/^2 .*repair from another node/s, 'no repair takes its rows');

$group->link($one, $three)->stall;
like(join(' ', run_program('compare', $one, '--timeout', '100 ms')), qr/^2 .*$behind/s, 'it is named although it does not apply');
$group->release;

must_run('remove', 'b', '--via', $one);
$two->sql('DROP TABLE t, log');
like(join(' ', run_program('join', $two, '--via', $one)), qr/^1 .*$behind/s, 'no node joins');

must_run('remove', 'c', '--via', $one, '--force');
must_run('join', $two, '--via', $one, '--name', 'b');
$three->sql('DROP TABLE t, log');
must_run('join', $three, '--via', $one, '--name', 'c');
unlike(must_run('compare', $one), qr/warning/, 'one that has joined anew has that migration');
like(must_run('migrate', $three, '--confirm'), qr/has missed no migration/, 'and nothing to confirm');

# The manual's last resort
$three->sql('SET pg_retain.local_ddl = on; CREATE VIEW v AS SELECT 1');
$one->sql('CALL retain.begin_migration(); CREATE VIEW v AS SELECT 1');
$three->wait_for_log(qr/relation "v" already exists.*?finished at \S+\n/s);
like(join(' ', run_program('migrate', $three, '--confirm')), qr/^1 .*has not been ended/s, 'a migration must have ended to be confirmed');

my ($finish_lsn) = slurp_file($three->logfile) =~ /relation "v" already exists.*?finished at (\S+)/s;

$three->sql("ALTER SUBSCRIPTION pg_retain_a SKIP (lsn = '$finish_lsn')");
must_run('migrate', $one, '--finish');
like(join(' ', run_program('status', $one)), qr/^1 .*$behind/s, 'a node that has skipped DDL');
must_run('migrate', $three, '--confirm');
must_run('compare', $one, '--repair');
is($group->migrate('DROP VIEW v') . $three->sql("SELECT to_regclass('v')"), '', 'migrates again once that is confirmed');

miss_migration('old_schema', 'ALTER TABLE t ALTER v SET DEFAULT 9', $one);
like(join(' ', run_program('compare', $one, '--repair')), qr/^1 (?=.*lacks default value)(?=.*$behind)/s,
	'a backup from before a migration');
must_run('migrate', $three, '--confirm');
like(join(' ', run_program('compare', $one, '--repair')), qr/^1 (?=.*lacks default value)(?=.*may have missed a migration)/s,
	'which was confirmed but not made up for');
isnt($three->sql('TABLE retain.divergences'), '', 'keeps its errors');

# The loss comes to light only when the schemas have been compared.
my $locker = $two->background_psql('postgres');

$output = '';
$group->on_all('SELECT retain.confirm_equal(subname) FROM pg_subscription');
like(must_run('compare', $one), qr/lacks default value/, 'a difference that is accepted is a warning');
$locker->query_safe('BEGIN; LOCK log');
$run = start_program(\$output, 'compare', $one);
$two->wait_until('SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
$link->stall;
$one->sql($new_slot);
$link->release;
$three->wait_until('SELECT count(*) > 0 FROM retain.divergences');
$locker->quit;
$run->finish;
like($run->result . " $output", qr/^1 .*may have missed a migration/s, 'a loss that is noticed late');

done_testing();
