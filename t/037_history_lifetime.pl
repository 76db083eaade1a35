
# Copyright (c) 2025, PostgreSQL Global Development Group

# How long the entries of retain.conflicts last, and where they go
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(publisher => { extension => 0 });
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t VALUES (1, 0)');
$pair->subscribe(with => 'copy_data = off');

like(
	$sub->error('TABLE retain.conflicts'),
	qr/must be loaded via "shared_preload_libraries".*HINT/s,
	'the view says that the library is not preloaded');
$sub->append_conf('postgresql.conf', 'shared_preload_libraries = pg_retain');
$sub->restart;

# Cause a conflict, and return what apply logged.
sub conflict
{
	my $offset = $sub->log_offset;

	$pub->sql('UPDATE t SET v = v + 1');
	$pair->verdict($offset) eq 'update_missing' or die $pair->verdict_log;
	return $pair->verdict_log;
}

my $count = 'SELECT count(*) FROM retain.conflicts';

# The other node has no extension, so it could not take the history.
my $back = $pair->reversed;
$sub->sql('CREATE PUBLICATION back FOR ALL TABLES');
$pub->sql(
	sprintf q(CREATE SUBSCRIPTION back CONNECTION '%s dbname=postgres'
			  PUBLICATION back WITH (copy_data = off)), $sub->connstr);
conflict();
$sub->sql('INSERT INTO t VALUES (2, 0)');
$back->catch_up;
is($pub->sql('DELETE FROM t WHERE id = 2 RETURNING id'),
	2, 'FOR ALL TABLES does not publish the history');
$pub->sql('DROP SUBSCRIPTION back');
$pair->catch_up;
$sub->sql('REFRESH MATERIALIZED VIEW retain._conflict_log WITH NO DATA');
is($sub->sql($count), 0, 'the history can be emptied');

$sub->sql("SELECT pg_create_logical_replication_slot('all', 'test_decoding')");
conflict();
unlike(
	$sub->sql(
		"SELECT data FROM pg_logical_slot_get_changes('all', NULL, NULL);
		 SELECT pg_drop_replication_slot('all')"),
	qr/_conflict_log/,
	'other output plugins do not see its entries');
command_like(
	[ 'pg_dump', $sub->connstr('postgres') ],
	qr/\A(?!.*_conflict_log).*CREATE EXTENSION/s,
	'nor does pg_dump');
like(
	$sub->error('REFRESH MATERIALIZED VIEW retain._conflict_log'),
	qr/cannot refresh/,
	'a script that refreshes every materialized view does not empty it');
$sub->sql('VACUUM (FREEZE) retain._conflict_log; VACUUM FULL retain._conflict_log');
$sub->crash;
is($sub->sql($count), 1, 'it survives VACUUM and a crash');
is( $sub->error(
		"CREATE EXTENSION amcheck;
		 SELECT bt_index_check('retain._conflict_log_outcome_time_idx', heapallindexed => true)"
	),
	'',
	'with its index');

my $locker = $sub->background_psql('postgres');
$locker->query_safe('BEGIN; DROP EXTENSION pg_retain');
like(
	conflict(),
	qr/WARNING:  could not record a conflict.*locked/,
	'apply goes on while the history is locked');
$locker->query_safe('COMMIT');
$locker->quit;
unlike(conflict(), qr/WARNING/, 'apply goes on without the extension');
$sub->sql('CREATE EXTENSION pg_retain');
conflict();

$pair->unsubscribe;
$sub->backup('backup');
my $standby = Retain::Node->new('standby');
$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;
is($standby->sql('SELECT subname, relname FROM retain.conflicts'),
	'sub|t', 'a standby has it, also after DROP SUBSCRIPTION');
$standby->stop;

$sub->configure('pg_retain.history_duration' => '1s');
is($sub->wait_until($count, '0'), 0, 'entries expire');
$sub->wait_until(
	"SELECT pg_stat_get_tuples_deleted('retain._conflict_log'::regclass) > 0");
ok( $sub->wait_until(
		"SELECT idx_tup_fetch > 0 FROM pg_stat_all_tables WHERE relname = '_conflict_log'"
	),
	'they are found by the index');
$sub->configure('pg_retain.history_duration' => 0);
$sub->wait_until('SHOW pg_retain.history_duration', '0');
is($sub->sql($count), 0, 'they are deleted, with no subscription left');

done_testing();
