
# Copyright (c) 2025, PostgreSQL Global Development Group

# The real sql_exporter and Prometheus watch a pair, with the files of monitoring/.
use strict;
use warnings FATAL => 'all';

use Cwd qw(abs_path);
use HTTP::Tiny;
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Retain::Daemon;
use Retain::Group;
use Retain::Poll;
use Test::More;

# The rules are those that we ship, so a stall takes minutes to be told.
$PostgreSQL::Test::Utils::timeout_default += 180;

my $group = Retain::Group->create(2, conf => "listen_addresses = '127.0.0.1'");
my ($one, $two) = $group->nodes;
my $folder = PostgreSQL::Test::Utils::tempdir;
my $monitoring = abs_path('monitoring');
my $logs = $PostgreSQL::Test::Utils::log_path;
my $targets = '';

$one->sql('CREATE TABLE t (id int PRIMARY KEY)');
$group->form;
$group->stall;
$one->sql(q{ALTER SUBSCRIPTION pg_retain_b SET (max_retention_duration = '200s')});
$group->release;

foreach my $node ($one, $two)
{
	my ($name, $port) = ($node->name, $node->port);
	my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();

	$node->sql(q{CREATE ROLE exporter LOGIN PASSWORD 'secret' IN ROLE pg_monitor});
	append_to_file(
		"$folder/$name.yml", <<"END");
target:
  data_source_name: postgres://exporter:secret\@127.0.0.1:$port/postgres?sslmode=disable
  collectors: [pg_retain]
collector_files: [$monitoring/pg_retain.collector.yml]
END
	Retain::Daemon->start("$logs/exporter_$name.log", 'sql_exporter', "-config.file=$folder/$name.yml",
		"-web.listen-address=$address");
	$targets .= "{targets: ['$address'], labels: {node: $name}}, ";
}

my $prometheus = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();

append_to_file(
	"$folder/prometheus.yml", <<"END");
global: {scrape_interval: 3s, evaluation_interval: 3s}
rule_files: [$monitoring/pg_retain.rules.yml]
scrape_configs: [{job_name: pg_retain, static_configs: [$targets]}]
END
Retain::Daemon->start("$logs/prometheus.log", 'prometheus', "--config.file=$folder/prometheus.yml",
	"--storage.tsdb.path=$folder/data", "--web.listen-address=$prometheus");

# Return the labels of each series that a query gives.
sub series
{
	my ($query) = @_;
	my $response = HTTP::Tiny->new(no_proxy => '127.0.0.1')->post_form("http://$prometheus/api/v1/query", { query => $query });

	return $response->{success} ? map { $_->{metric} } @{ decode_json($response->{content})->{data}{result} } : ();
}

sub firing
{
	return join ', ', sort map { "$_->{alertname} $_->{node} $_->{subname}" } series('ALERTS{alertstate="firing"}');
}

sub alerts_become
{
	my ($expected, $name) = @_;
	my $before = firing();

	poll("a change in the alerts, from '$before'", sub { firing() ne $before });
	return is(firing(), $expected, $name);
}

poll('both nodes to be scraped', sub { 2 == (() = series('pg_retain_active == 1')) });

my %seen = map { $_->{__name__} => 1 } series('{__name__=~"pg_retain_.*"}');
my @in_rules = slurp_file("$monitoring/pg_retain.rules.yml") =~ /\b(pg_retain_\w+)/g;

is(join(' ', grep { !$seen{$_} } @in_rules), '', 'every metric that a rule uses is scraped');
is(firing(), '', 'a healthy pair raises no alert');

my $session = $one->background_psql('postgres');

$session->query_safe('BEGIN; INSERT INTO t VALUES (1)');
$one->sql('INSERT INTO t VALUES (2); DELETE FROM t');
alerts_become('RetentionHorizonStalled a pg_retain_b', 'an open transaction stalls the horizon');
$session->quit;
alerts_become('', 'until it ends');

$one->stop('immediate');
alerts_become('ReplicationApplyDown b pg_retain_a', 'a link is dead');
$one->start;
alerts_become('', 'until its node is back');

done_testing();
