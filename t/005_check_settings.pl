
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check(): the server's settings
use strict;
use warnings FATAL => 'all';

use Retain::Check;
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$sub->sql('CREATE ROLE monitor IN ROLE pg_monitor');
is(findings($sub), '', 'no finding on a server that is ready');

# A slot that was there first
$sub->configure(max_replication_slots => 1);
$sub->restart;
$sub->sql("SELECT pg_create_physical_replication_slot('only')");
is( findings($sub),
	'warning|setting|max_replication_slots',
	'a setting is a warning until a subscription needs it');
mends($sub, 'true', 'a lack of slots', sub { $sub->restart });
$sub->sql("SELECT pg_drop_replication_slot('only')");

$pair->subscribe(with => "max_retention_duration = '1h'");
$sub->configure(
	conflict_retention_max_xid_age => 2000000000,
	conflict_retention_scope => 'all_versions');
mends($sub, "object = 'conflict_retention_$_'", $_)
  foreach qw(max_xid_age scope);

$sub->configure(
	track_commit_timestamp => 'off',
	max_logical_replication_workers => 0,
	max_worker_processes => 1,
	max_active_replication_origins => 1);
$sub->restart;
$sub->sql(
	"SET client_min_messages = error;
	 CREATE SUBSCRIPTION second CONNECTION '"
	  . $pub->connstr . "' PUBLICATION sub
	 WITH (connect = off);
	 ALTER SUBSCRIPTION second ENABLE");
is( findings($sub, "finding = 'setting'"),
	join(
		"\n",
		map { "error|setting|$_" }
		  qw(max_active_replication_origins max_logical_replication_workers
		  max_worker_processes track_commit_timestamp)),
	'settings that rule out retention');
mends($sub, "finding = 'setting'", 'all of them', sub { $sub->restart });
$pair->wait_until_ready;
is($pair->status('retention_active'), 't', 'and retention resumes');

# A server that has never been a subscriber
my $bare = Retain::Node->create('bare',
	conf => "wal_level = minimal\nmax_wal_senders = 0");
$bare->sql('CREATE ROLE monitor IN ROLE pg_monitor');
mends($bare, "object = 'wal_level'", 'wal_level', sub { $bare->restart });

done_testing();
