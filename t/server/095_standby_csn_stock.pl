
# Copyright (c) 2025, PostgreSQL Global Development Group

# A standby with standby_csn_snapshots behind a stock primary, and its way back
use strict;
use warnings FATAL => 'all';
use PostgreSQL::Test::Utils;
use Retain::Node;
use Test::More;

my ($settings) = run_command([qw(postgres --describe-config)]);

plan skip_all => 'the server lacks the standby-csn series'
  unless $settings =~ /^standby_csn_snapshots\t/m;
plan skip_all => 'STOCK_BINDIRS has no PostgreSQL 18'
  unless grep { $_ == 18 } Retain::Node::stock_versions();

my $primary = Retain::Node->create(
	'primary',
	stock => 18,
	extension => 0,
	conf => 'wal_level = replica');
my $count = 'SELECT count(*) FROM t';

$primary->sql('CREATE TABLE t (id int)');
my $writer = $primary->background_psql('postgres');
$writer->query_safe('BEGIN;' . 'INSERT INTO t VALUES (1); SAVEPOINT s;' x 100);
$primary->sql('INSERT INTO t VALUES (2)');
$primary->backup('base');

my $standby = Retain::Node->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'standby_csn_snapshots = on');
$standby->start;
is($standby->sql($count), 1, 'opens during an overflowed transaction');

$writer->query_safe('COMMIT');
$writer->quit;
$primary->sql('CHECKPOINT');
$primary->wait_for_replay_catchup($standby);
is($standby->sql($count), 101, 'sees its commit');

my $stats = "SELECT stats_reset FROM pg_stat_slru WHERE name = 'other'";
my $reset = $standby->sql($stats);

# Stock binaries pass over the log that a restartpoint has written.
$standby->stop;
is( scalar(
		grep { length == 15 } slurp_dir($standby->data_dir . '/pg_subtrans')),
	1,
	'the log is on disk');
$standby->adjust_conf('postgresql.conf', 'standby_csn_snapshots', undef);
$standby->backup_fs_cold('stopped');

my $back = Retain::Node->new('back', install_path => $primary->install_path);
$back->init_from_backup($standby, 'stopped');
$back->start;
$primary->sql('INSERT INTO t VALUES (3)');
$primary->wait_for_replay_catchup($back);
is($back->sql($count), 102, 'stock binaries take over the standby');
is($back->sql($stats), $reset, 'and keep its statistics');

done_testing();
