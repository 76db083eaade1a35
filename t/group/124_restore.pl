
# Copyright (c) 2025, PostgreSQL Global Development Group

# A node that is restored from an old backup gets back into its group.
use strict;
use warnings FATAL => 'all';

use File::Path qw(rmtree);
use PostgreSQL::Test::RecursiveCopy;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(3);
my ($one, $two, $three) = $group->nodes;

$one->sql('CREATE TABLE t (id serial PRIMARY KEY, v int); CREATE TABLE log (v int)');
$group->form;

sub write_everywhere
{
	$group->on_all(
		'INSERT INTO t (v) SELECT 0 FROM generate_series(1, 5); INSERT INTO log VALUES (1);
		 UPDATE t SET v = v + 1 WHERE id % 3 = 0');
	$group->settle;
	$one->sql('DELETE FROM t WHERE id = (SELECT min(id) FROM t)');
	return $group->settle;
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

	$three->stop('immediate');
	rmtree($three->data_dir);
	PostgreSQL::Test::RecursiveCopy::copypath($three->backup_dir . "/$kind", $three->data_dir);
	chmod 0700, $three->data_dir or die "chmod: $!";
	$three->start;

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

$three->backup('old_schema');
$group->migrate('ALTER TABLE t ALTER v SET DEFAULT 9');

my $migrated = $one->lsn('flush');

$one->wait_until("SELECT bool_and(confirmed_flush_lsn >= '$migrated') FROM pg_replication_slots WHERE slot_type = 'logical'");
$three->stop('immediate');
rmtree($three->data_dir);
PostgreSQL::Test::RecursiveCopy::copypath($three->backup_dir . '/old_schema', $three->data_dir);
chmod 0700, $three->data_dir or die "chmod: $!";
$three->start;
must_run('join', $three, '--via', $one);
like(join(' ', run_program('compare', $one, '--repair')), qr/^1 (?=.*lacks default value)(?=.*may have missed a migration)/s,
	'a backup from before a migration');
isnt($three->sql('TABLE retain.divergences'), '', 'keeps its errors');

# The loss comes to light only when the schemas have been compared.
my $locker = $two->background_psql('postgres');
my $link = $group->link($one, $three);
my $output = '';

$group->on_all('SELECT retain.confirm_equal(subname) FROM pg_subscription');
$locker->query_safe('BEGIN; LOCK log');

my $run = start_program(\$output, 'compare', $one);

$two->wait_until('SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
$link->stall;
$one->sql(
	"SELECT pg_drop_replication_slot('$link->{slot}'); CREATE TEMP TABLE moves_wal ();
	 SELECT pg_create_logical_replication_slot('$link->{slot}', 'pgoutput')");
$link->release;
$three->wait_until('SELECT count(*) > 0 FROM retain.divergences');
$locker->quit;
$run->finish;
like($run->result . " $output", qr/^1 .*may have missed a migration/s, 'a loss that is noticed late');

done_testing();
