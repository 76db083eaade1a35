
# Copyright (c) 2025, PostgreSQL Global Development Group

# The schema of Synapse, the Matrix server, which has few primary keys.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(
	2,
	conf => 'log_statement = none',
	init => [ extra => [qw(--locale=C --encoding=UTF8)] ]);
my ($east, $west) = $group->nodes;
my $dir = PostgreSQL::Test::Utils::tempdir();

append_to_file("$dir/key", 'ed25519 a_test ' . 'A' x 43 . "\n");
append_to_file(
	"$dir/config.yaml", "server_name: example.org
report_stats: false
trusted_key_servers: []
macaroon_secret_key: test
signing_key_path: $dir/key
media_store_path: $dir/media
database: {name: psycopg2, args: {dbname: postgres, host: '${\ $east->host}', port: ${\ $east->port}}}
");
command_ok(
	[
		"$ENV{SYNAPSE_BINDIR}/update_synapse_database", '--database-config',
		"$dir/config.yaml", '--run-background-updates'
	],
	'Synapse makes its schema');

# Follow the advice on the tables that cannot be replicated.
my $report = (run_program('check', $east))[1];
my @excluded = $report =~ /(--exclude-table=\S+)/g;

note scalar(@excluded) . ' tables are refused, and ' . (() = $report =~ /refuse UPDATE/g) . ' have no key';
cmp_ok(scalar @excluded, '<', 10, 'few tables are refused');
$group->form(@excluded);
cmp_ok($west->sql('SELECT count(*) FROM pg_subscription_rel'), '>', 150, 'the others are replicated');

$east->sql(
	"INSERT INTO rooms (room_id, is_public) VALUES ('!room', false);
	 INSERT INTO event_json (event_id, room_id, internal_metadata, json)
	 SELECT '\$event', '!room', '{}', string_agg(md5(g::text), '') FROM generate_series(1, 500) g");
$group->settle;
$group->stall;
foreach my $node ($east, $west)
{
	my $site = $node->name;

	$node->sql(
		"INSERT INTO users (name, password_hash) VALUES ('\@ann', '$site'), ('\@$site', '$site');
		 INSERT INTO profiles (user_id, full_user_id, displayname) VALUES ('ann', '\@ann', '$site');
		 INSERT INTO devices (user_id, device_id) VALUES ('\@ann', '$site');
		 INSERT INTO access_tokens (id, user_id, token) VALUES (nextval('state_group_id_seq'), '\@ann', 'same');
		 INSERT INTO state_groups VALUES (nextval('state_group_id_seq'), '!room', '$site');
		 INSERT INTO state_groups_state VALUES (1, '!room', 'm.room.name', '', '$site');
		 UPDATE event_json SET internal_metadata = '$site';
		 UPDATE rooms SET is_public = true");
}
$group->come_to_rest;

my @digests = $group->digests;

is($digests[1], $digests[0], 'after an outage the nodes are equal');
is( $east->sql(
		"SELECT (SELECT count(*) FROM users), (SELECT displayname FROM profiles), (SELECT count(*) FROM devices),
				(SELECT count(*) FROM access_tokens), (SELECT count(*) FROM state_groups),
				(SELECT count(*) FROM state_groups_state), internal_metadata, length(json) FROM event_json"),
	'3|b|2|1|2|2|b|16000',
	'with one row for what both did, and all the others');
like(must_run('status', $east), qr/access_tokens \(unique_collision\)/, 'the loser is reported');
is_deeply([ $group->on_all('SELECT apply_error_count FROM pg_stat_subscription_stats') ], [ 0, 0 ], 'apply never stopped');

done_testing();
