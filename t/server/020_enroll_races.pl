
# Copyright (c) 2025, PostgreSQL Global Development Group

# Enrolling a table that others are using
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

# A scan prunes a page that is fuller than the fill factor.
$pair->on_both(
	q(CREATE TABLE t (id int PRIMARY KEY, v int);
	  INSERT INTO t SELECT generate_series(1, 100);
	  ALTER TABLE t SET (fillfactor = 10);
	  CREATE TABLE p (id int PRIMARY KEY, big text) PARTITION BY LIST (id)));
$pub->sql(
	'CREATE PUBLICATION other FOR TABLE p WITH (publish_via_partition_root)');
$pair->subscribe(
	for => 'TABLE t',
	with => 'copy_data = off, retain_dead_tuples = off');

my $turn_on = 'SET client_min_messages = warning;
	ALTER SUBSCRIPTION sub SET (retain_dead_tuples = on)';
my $begin_scans =
  'BEGIN; PREPARE scan AS SELECT v FROM t; EXECUTE scan; EXECUTE scan';
my $end_scans = 'EXECUTE scan; EXECUTE scan; COMMIT';
my ($one, $two) = map { $sub->background_psql('postgres') } 1 .. 2;

sub verdict
{
	my $offset = $sub->log_offset;

	$pair->release;
	return $pair->verdict($offset);
}

sub turn_off
{
	$pair->stall;
	$pair->alter('SET (retain_dead_tuples = off)');
	$sub->wait_until('SELECT count(*) FROM pg_replication_slots', '0');
	return;
}

# This session has all its locks, so it does not hear of the enrollment.
turn_off();
$one->query_safe($begin_scans);
$sub->sql($turn_on);
$pub->sql('UPDATE t SET v = 1 WHERE id = 1');
$sub->sql('DELETE FROM t WHERE id = 1');
$one->query_safe($end_scans);
is(verdict(), 'update_deleted', 'a scan with a stale relcache prunes nothing');

# The deleter is older than the enrolling transaction, and commits first.
turn_off();
$one->query_safe('BEGIN; DELETE FROM t WHERE id = 2');
$two->query_safe("BEGIN; $turn_on");
$pub->sql('UPDATE t SET v = 1 WHERE id = 2');
$one->query_safe('COMMIT');
$sub->sql('TABLE t; TABLE t');
$two->query_safe('COMMIT');
is(verdict(), 'update_deleted', 'nor does one before the enrollment commits');

# A VACUUM of the TOAST table alone holds no lock on the table.
$sub->sql('ALTER TABLE t ADD COLUMN big text');
turn_off();
my $toast = $sub->sql(
	"SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
$one->query_safe("BEGIN; REINDEX TABLE $toast");
like(
	$sub->error("SET lock_timeout = 10; $turn_on"),
	qr/lock timeout/,
	'enrollment waits for maintenance of the TOAST table');
$one->query_safe('COMMIT');
$_->quit foreach ($one, $two);

# The horizon is older than a delete whose TOAST data is partly gone.
$sub->sql($turn_on);
$pair->release;
$pair->alter('ADD PUBLICATION other WITH (copy_data = off)');
$pair->wait_until_ready;
$pair->stall;
$sub->sql(
	q(CREATE TABLE p1 (LIKE p INCLUDING ALL);
	  ALTER TABLE p1 ALTER big SET STORAGE EXTERNAL;
	  INSERT INTO p1 VALUES (1, repeat('x', 9000)), (2, 'small');
	  DELETE FROM p1;
	  VACUUM (PROCESS_MAIN off) p1;
	  ALTER TABLE p ATTACH PARTITION p1 FOR VALUES IN (1, 2)));
is($sub->sql("VACUUM FULL p1; SELECT pg_relation_size('p1')"),
	0, 'enrollment brings back no dead row');

# A standby's session does not hear of an enrollment that is replayed, and
# begins to prune when the standby is promoted.
turn_off();
$sub->backup('backup');
my $standby = Retain::Node->new('standby');
$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;
$one = $standby->background_psql('postgres');
$one->query_safe($begin_scans);
$sub->sql($turn_on);
$sub->wait_for_replay_catchup($standby);
$sub->stop;
$standby->promote;

($pair, $sub) = ($pair->another(subscriber => $standby), $standby);
$pair->wait_for_status('retention_active');
$pub->sql('UPDATE t SET v = 1 WHERE id = 3');
$sub->sql('DELETE FROM t WHERE id = 3');
$one->query_safe($end_scans);
$one->quit;
is(verdict(), 'update_deleted', 'a session from before a promotion');

done_testing();
