
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_retain check-swap, before a swap and before the way back.
use strict;
use warnings FATAL => 'all';

use File::Copy;
use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

plan skip_all => 'STOCK_BINDIRS has no PostgreSQL 18'
  unless grep { $_ == 18 } Retain::Node::stock_versions();

my $stock = Retain::Node->create('stock', stock => 18);
my $stock_bin = $stock->install_path . '/bin';

sub findings { return join ' ', run_program('check-swap', @_); }

like(findings($stock), qr/^0 .*Nothing stands in the way/s, 'a plain cluster');
like(findings($stock, '--bindir=/nowhere'), qr/^1 .*with the programs in "\/nowhere"/, 'a folder without binaries');

foreach my $file (qw(postgresql.conf pg_hba.conf))
{
	my $path = $stock->data_dir . "/$file";

	copy($path, "$path.good") or die "copy: $!";
	$stock->append_conf($file, 'misspelt on');
	like(findings($stock), qr/^1 error: .*$file, line \d+: .*No server would start/s, "a mistake in $file");
	copy("$path.good", $path) or die "copy: $!";
}

# An extension from elsewhere, whose library is then lost.  The tests' own build has no lz4 or XML.
my $folder = PostgreSQL::Test::Utils::tempdir;
my ($libdir) = run_command([ "$stock_bin/pg_config", '--pkglibdir' ]);
my $odd = q{odd 'db'};

mkdir "$folder/extension" or die "mkdir: $!";
copy("$libdir/$_->[0].so", "$folder/$_->[1].so") or die "copy: $!" for [qw(autoinc third)], [qw(auth_delay early)];
append_to_file("$folder/extension/third.control", "default_version = '1'\n");
append_to_file("$folder/extension/third--1.sql", q{CREATE FUNCTION autoinc() RETURNS trigger LANGUAGE c AS '$libdir/third'});
$stock->append_conf(
	'postgresql.conf', qq{
	dynamic_library_path = '\$libdir:$folder'
	extension_control_path = '\$system:$folder'
	shared_preload_libraries = 'early, "pg_stat_statements"'
	archive_command = 'echo ''a\\\\b'''});
$stock->restart;
$stock->sql(qq{CREATE DATABASE "$odd"});
$stock->sql(
	q{CREATE EXTENSION third; CREATE EXTENSION unaccent;
	  CREATE TEXT SEARCH DICTIONARY plain (TEMPLATE = simple, STOPWORDS = english)}, $odd);
like(findings($stock), qr/^0 /, "the server's paths lead to other extensions");

unlink "$folder/early.so", "$folder/third.so", "$folder/extension/third.control";
$stock->append_conf('pg_hba.conf', 'host all nobody 127.0.0.1/32 gss');
$stock->append_conf('pg_hba.conf', 'hostgssenc all nobody 127.0.0.1/32 trust');
$stock->sql(
	q{ALTER SYSTEM SET wal_compression = zstd; CREATE ROLE app; ALTER ROLE app SET session_preload_libraries = gone;
	  CREATE TABLE t (doc xml, v text COMPRESSION lz4, name text COLLATE "en-x-icu");
	  CREATE FUNCTION f() RETURNS int SET default_toast_compression = lz4 RETURN 1;
	  UPDATE pg_ts_dict SET dictinitoption = 'stopwords = ''mine''' WHERE dictname = 'plain'}, $odd);

my $findings = findings($stock);
my $there = qq{error: database "$odd",};

like($findings, qr/^1 /, 'errors give a status');
like($findings, qr/$_/m, $_)
  for 'library early in shared_preload_libraries: could not access',
  'library gone in session_preload_libraries of role app: could not access',
  'setting wal_compression in .*auto.conf, line \d+: invalid value',
  'pg_hba.conf, line \d+: .*"gss": not supported by this build', 'pg_hba.conf, line \d+: hostgssenc record cannot match',
  "$there extension third: it is not available",
  "$there library .libdir/third: could not access",
  "$there setting default_toast_compression in routine public.f",
  "$there text search dictionary public.plain: could not open stop-word file",
  "$there XML in public.t: unsupported XML feature",
  "$there compression in public.t: compression method lz4 not supported";
unlike($findings, qr/pg_stat_statements|unaccent|archive_command/, 'what works is not listed');

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;
my ($theirs, $ours) = map { $_->sql(q{SELECT pg_collation_actual_version('"en-x-icu"'::regcollation)}) } $stock, $one;

is( join(' ', $findings =~ /collation "en-x-icu": its version would change from (\S+) to (\S+)$/m),
	$theirs eq $ours ? '' : "$theirs $ours",
	'collation versions are those that the servers give');

# The way back from a group, with every setting that only we have
my %known = map { $_ => 1 } split /\n/, $stock->sql('SELECT name FROM pg_settings');
my @settings = grep { !$known{$_} } split /\n/,
  $one->sql(q{SELECT name FROM pg_settings WHERE context <> 'internal' AND name !~ '^debug_|^logical_stream_reports$|[.]'});

$one->sql('CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES');
$group->form;
$one->sql("ALTER SYSTEM SET $_ = '" . $one->sql("SHOW $_") . "'") for @settings;
$one->sql("ALTER ROLE CURRENT_USER IN DATABASE postgres SET conflict_retention_move_delay = '1min'");
$one->sql('CREATE ROLE app; GRANT SET ON PARAMETER conflict_retention_move_delay TO app, PUBLIC');
$findings = findings($one, '--back');
is(join(' ', grep { $findings !~ /error: setting $_ in / } @settings), '', 'each of our settings is listed');
like($findings, qr/$_/, $_)
  for 'publication pg_retain: it makes', 'subscription pg_retain_b: it retains', 'slot pg_conflict_detection',
  'extension pg_retain: it needs', 'it names the library pg_retain';
unlike($findings, qr/DELETE FROM/, 'rows that are in use are not to be deleted');

$group->dismiss($two);
$one->sql(
	sprintf q{CREATE SUBSCRIPTION "By hand" CONNECTION '%s dbname=postgres' PUBLICATION none
			  WITH (retain_dead_tuples, max_retention_duration = '1h', origin = none, enabled = false, slot_name = by_hand)},
	$two->connstr);
$one->adjust_conf('postgresql.conf', $_, undef) for 'shared_preload_libraries', @settings;

# Each round does what it is told.
foreach my $round (1 .. 2)
{
	$one->sql(join "\n", findings($one, '--back') =~ /^    (.*;)$/mg);
	$one->wait_until('SELECT count(*) FROM pg_replication_slots', '0');
}
like(findings($one, '--back', "--bindir=$stock_bin"), qr/^0 /, 'the remedies clear the way');

$one->stop;
$one->set_install_path($stock->install_path);
$one->start;
is($one->sql("SELECT count(*) FROM $_"), 0, "no row of ours is left in $_")
  for qw(pg_seclabel pg_shseclabel pg_parameter_acl pg_db_role_setting);
is($one->sql('INSERT INTO t DEFAULT VALUES; SELECT count(*) FROM t'), 2, 'and the unpatched server works');

done_testing();
