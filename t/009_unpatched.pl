
# Copyright (c) 2025, PostgreSQL Global Development Group

# The extension and servers without the patches
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Check;
use Retain::Pair;
use Test::More;

plan skip_all => 'STOCK_BINDIRS has no PostgreSQL 18'
  unless grep { $_ == 18 } Retain::Node::stock_versions();

my ($sharedir) = run_command([ 'pg_config', '--sharedir' ]);
my $pair = Retain::Pair->create(publisher =>
	  { stock => 18, conf => "extension_control_path = '$sharedir'" });
my ($pub, $sub) = $pair->nodes;

like(
	$pub->error('CREATE EXTENSION pg_retain'),
	qr/ERROR:  pg_retain needs a server with the retention patches/,
	'an unpatched server is told so');

# A writer on an unpatched publisher
$sub->sql('CREATE ROLE monitor IN ROLE pg_monitor');
$pair->subscribe;

my $session = $pub->background_psql('postgres', on_error_stop => 0);
my $xid = $session->query_safe('BEGIN; SELECT pg_current_xact_id()');
$session->query_until(qr/busy/, "\\echo busy\nSELECT pg_sleep(1000);\n");
$pub->wait_for_event('client backend', 'PgSleep');
$sub->sql('SELECT pg_current_xact_id()');

my $command = wait_for_finding($sub,
	"finding = 'horizon_stalled' AND detail LIKE '%commit of transaction $xid'"
);
is($pair->status('status_method, phase, blocking_publisher_xid'),
	"probe|drain|$xid", 'the view names it');
$pub->sql($command =~ s/^-- SELECT/SELECT/mr);
$pair->wait_for_horizon;
is(findings($sub, "finding = 'horizon_stalled'"),
	'', 'the command, run there, mends the stall');
$session->{run}->finish;
$pair->unsubscribe;

# Only an unpatched server lets a user take the slot's name.
$pub->sql(
	"SELECT pg_create_physical_replication_slot('pg_conflict_detection', true)"
);
$pub->stop;
$sub->wait_until('SELECT count(*) FROM pg_replication_slots', '0');
$sub->stop;
rename(
	$pub->data_dir . '/pg_replslot/pg_conflict_detection',
	$sub->data_dir . '/pg_replslot/pg_conflict_detection'
) or die "could not move the slot: $!";
$sub->start;
is($sub->sql('SELECT count(*) FROM retain.slot'),
	'0', "retain.slot does not show somebody else's slot");
mends($sub, "finding = 'slot_name_taken'", 'slot_name_taken');

done_testing();
