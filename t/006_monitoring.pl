
# Copyright (c) 2025, PostgreSQL Global Development Group

# The collector for sql_exporter, and the alert rules
use strict;
use warnings FATAL => 'all';

use CPAN::Meta::YAML;
use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $rules = 'monitoring/pg_retain.rules.yml';
my $collector = CPAN::Meta::YAML->read_string(
	slurp_file('monitoring/pg_retain.collector.yml'))->[0];
my %queries =
  map { $_->{query_name} => $_->{query} } @{ $collector->{queries} };
my @metrics = map { $_->{metric_name} } @{ $collector->{metrics} };

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

# Do what the exporter does, which takes only numbers for values.  Returns them
# by metric and labels.
sub scrape
{
	my %samples;

	foreach my $metric (@{ $collector->{metrics} })
	{
		my $labels = join ', ', @{ $metric->{key_labels} };
		my $rows = $sub->safe_psql(
			'postgres',
			"SELECT $metric->{values}[0], concat_ws(',', $labels)
			 FROM ($queries{ $metric->{query_ref} }) q",
			extra_params => [ '--username' => 'exporter' ]);

		foreach my $row (split /\n/, $rows)
		{
			my ($value, $key) = $row =~ /^(-?[\d.]+)\|(.*)/
			  or die "$metric->{metric_name} has no number in \"$row\"";

			$samples{"$metric->{metric_name} $key"} = $value + 0;
		}
	}
	return \%samples;
}

$sub->sql('CREATE ROLE exporter LOGIN IN ROLE pg_monitor');
$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
$pub->sql('INSERT INTO t VALUES (1)');
$pair->subscribe(with => "max_retention_duration = '1h'");
$pair->race('UPDATE t SET id = 1', 'DELETE FROM t');
$pair->wait_for_status("confl_update_deleted = 1 AND apply_lag = '0'");

# A stall
my $session = $sub->background_psql('postgres');
$session->query_safe('BEGIN; SELECT pg_current_xact_id()');
$sub->sql('SELECT pg_current_xact_id()');
$pair->wait_for_status(
	"waiting_for LIKE 'local%' AND waiting_since IS NOT NULL");

my $samples = scrape();
my %seen = map { (split / /)[0] => 1 } keys %$samples;

is_deeply([ sort keys %seen ], [ sort @metrics ], 'every metric has a value');
is($samples->{"pg_retain_$_->[0]"}, $_->[1], $_->[0])
  foreach (
	[ 'active postgres,sub', 1 ],
	[ 'apply_down_seconds postgres,sub', 0 ],
	[ 'apply_lag_seconds postgres,sub', 0 ],
	[ 'possible_divergences postgres,sub', 0 ],
	[ 'horizon_age postgres,sub', 2 ],
	[ 'horizon_max_wait_seconds postgres,sub', 3600 ],
	[ 'gap_seconds postgres,sub', 0 ],
	[ 'update_deleted_total postgres,sub', 1 ],
	[ 'conflicts_total postgres,sub,update_missing', 1 ],
	[ 'waiting postgres,sub,local transaction', 1 ]);
cmp_ok($samples->{'pg_retain_horizon_wait_seconds postgres,sub'},
	'>', 0, 'the wait is counted');

# A stop, in which most columns are null
$pair->stall;
$pair->alter('SET (max_retention_duration = 1)');
$pair->wait_for_status('NOT retention_active');
$session->quit;
$samples = scrape();
is($samples->{'pg_retain_active postgres,sub'}, 0, 'stopped');
is($samples->{'pg_retain_stops_total postgres,sub'}, 1, 'once');
cmp_ok($samples->{'pg_retain_gap_seconds postgres,sub'}, '>', 0, 'in a gap');

# Apply that fails
$pair->on_both('INSERT INTO t VALUES (2)');
$pair->release;
$pair->wait_for_status('apply_error IS NOT NULL');
$samples = scrape();
cmp_ok($samples->{"pg_retain_apply_${_}_seconds postgres,sub"},
	'>', 0, "$_ is counted")
  foreach qw(down lag);

# Labels must not vary with XIDs, sizes or error messages, nor with the version.
my @waits = (
	[ 'setting', 'setting wal_level' ],
	[ 'disabled', 'disabled' ],
	[ 'no_worker', 'no worker' ],
	[ 'not_connected', 'no worker connected to the publisher' ],
	[ 'apply_lock', 'apply lag: worker is waiting for a lock' ],
	[ 'apply_transaction', 'apply lag: worker is in a long transaction' ],
	[ 'apply_lag', 'apply lag', ' of 7 bytes' ],
	[ 'local_transaction', 'local transaction', ' 7 (pid 8)' ],
	[ 'prepared_transaction', 'local transaction', ' 7 (prepared)' ],
	[ 'probe', 'probe connection', ": port 7\nrefused" ],
	[ 'reply', "publisher's reply" ],
	[ 'clock', "publisher's clock" ],
	[ 'remote_commit', "publisher's commit", ' of transaction 7' ],
	[ 'table_sync', 'sync', ' of table s.t7' ]);
my $waits = join ', ',
  map { "('$_->[0]', \$\$$_->[1]" . ($_->[2] // '') . '$$)' } @waits;

foreach my $case (
	[ 'prose AS waiting_for', 'labels without codes, as in version 1.1' ],
	[
		"code AS waiting_code,
		 CASE code WHEN 'setting' THEN prose ELSE 'other words' END AS waiting_for",
		'the same labels from codes'
	])
{
	(my $query = $queries{waiting}) =~ s/retain\.subscriptions/waits/;

	is( $sub->sql(
			"WITH waits AS (SELECT 'd' AS datname, 's' AS subname, $case->[0]
							FROM (VALUES $waits) v (code, prose))
			 SELECT waiting_for FROM ($query) q"),
		join("\n", map { $_->[1] } @waits),
		$case->[1]);
}

my @unknown = grep { !$seen{$_} } slurp_file($rules) =~ /\b(pg_retain_\w+)/g;
is("@unknown", '', 'the rules use only metrics of the collector');

SKIP:
{
	skip 'no promtool', 2
	  unless grep { -x "$_/promtool" } split /:/, $ENV{PATH};

	command_ok([ qw(promtool check rules), $rules ], 'the rules are valid');
	command_ok([qw(promtool test rules monitoring/pg_retain.rules.test.yml)],
		'the alerts fire when they should');
}

$pair->stall;
$sub->sql("DROP EXTENSION pg_retain; CREATE EXTENSION pg_retain VERSION '1.1'");
is(scrape()->{'pg_retain_waiting postgres,sub,disabled'},
	1, 'the collector works with version 1.1');

done_testing();
