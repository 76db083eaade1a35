
# Copyright (c) 2025, PostgreSQL Global Development Group

# Each statement of PostgreSQL's own tests of DDL replicates, or is refused.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

plan skip_all => 'REGRESS_SOURCE and REGRESS_BUILD do not say where those tests are'
  unless $ENV{REGRESS_SOURCE} && $ENV{REGRESS_BUILD};

my @files = qw(
  test_setup enum rangetypes multirangetypes create_misc create_operator create_table create_type create_schema
  create_index create_view index_including create_aggregate create_function_sql create_cast constraints
  triggers inherit typed_table drop_if_exists updatable_views create_am select_into matview replica_identity
  identity generated_stored generated_virtual create_table_like alter_generic alter_operator foreign_key
  domain sequence rowtypes truncate temp without_overlaps alter_table indexing partition_info hash_part
  reloptions compression fast_default);

@files = split ' ', $ENV{REGRESS_FILES} if $ENV{REGRESS_FILES};

my $group = Retain::Group->create(2, conf => "allow_in_place_tablespaces = on\nlog_statement = none\nmax_locks_per_transaction = 256");
my ($one, $two) = $group->nodes;
my %roles = map { $_ => 1 }
  map { slurp_file("$ENV{REGRESS_SOURCE}/sql/$_.sql") =~ /^create (?:role|user|group) (regress_\w+)/gim } @files;

# A migration refuses to make these.
$group->on_all(join '', "CREATE TABLESPACE regress_tblspace LOCATION '';",
	map { "CREATE ROLE $_; GRANT CREATE ON DATABASE postgres TO $_;" } sort keys %roles);
$group->form;

@ENV{qw(PG_ABS_SRCDIR PG_ABS_BUILDDIR PG_LIBDIR PG_DLSUFFIX)} =
  ($ENV{REGRESS_SOURCE}, PostgreSQL::Test::Utils::tempdir(), $ENV{REGRESS_BUILD}, '.so');

my ($commands, $refusals) = (0, 0);

foreach my $file (@files)
{
	my $log = "$PostgreSQL::Test::Utils::log_path/$file.out";

	# psql goes on after an error.
	must_run('migrate', $one, '--', 'sh', '-c', 'psql -Xe -f "$0" >"$1" 2>&1',
		"$ENV{REGRESS_SOURCE}/sql/$file.sql", $log);
	is($group->differences, '', $file) or last;

	my $output = slurp_file($log);

	$commands += () = $output =~ /^(?:CREATE|ALTER|DROP) [A-Z ]+$/gm;
	$refusals += () = $output =~ /ERROR:  (?:cannot replicate|table .* could not be replicated)/g;
}

note "$commands statements succeeded, and $refusals were refused";
cmp_ok($commands, '>', 5 * $refusals, 'most are not refused');

done_testing();
