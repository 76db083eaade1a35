
# Copyright (c) 2025, PostgreSQL Global Development Group

# Faults of a publisher's decoding that must not reach the subscriber, whether
# or not the publisher is patched
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my @versions = Retain::Node::stock_versions();

splice @versions, 1, -1 if @versions > 2;

my $sub = Retain::Node->create('subscriber', conf => 'conflict_node_id = 1');

# A walsender that has opened the table must not read older rows by its present
# descriptor.  The subscriber's table has the new shape from the start.
my %changes = (
	widened => [ 'ALTER v TYPE bigint', 'v bigint, w int' ],
	to_text => [ 'ALTER v TYPE varchar(9)', 'v varchar(9), w int' ],
	dropped => [ 'DROP v', 'v int, w int' ],
	renamed => [ 'RENAME v TO x', 'v int, x int, w int' ]);

sub alter_behind_backlog
{
	my ($pair, $name, $options) = @_;
	my ($pub) = $pair->nodes;
	my @tables = sort keys %changes;

	$pub->sql("CREATE TABLE $_ (id int PRIMARY KEY, v int, w int)") for @tables;
	$sub->sql("CREATE TABLE $_ (id int PRIMARY KEY, $changes{$_}[1])")
	  for @tables;
	$pair->subscribe(with => $options);
	$pair->stall;
	$pub->sql("INSERT INTO $_ VALUES (1, 7, 8); ALTER TABLE $_ $changes{$_}[0]")
	  for @tables;
	$pair->release;
	$pair->catch_up;
	is($sub->sql("SELECT v, w FROM $_"), '7|8', "$name: $_") for @tables;

	$pair->unsubscribe;
	$pair->on_both('DROP TABLE ' . join ', ', @tables);
	return;
}

# The first table's copy waits while another is altered.  The worker opens that
# one afterwards, and its stream has the row from before.
sub alter_during_sync
{
	my ($pair, $name, $options) = @_;
	my ($pub) = $pair->nodes;

	$pub->sql(
		'CREATE TABLE one (id int, v int); CREATE TABLE two (id int, v int);
		 INSERT INTO one VALUES (0, 0); INSERT INTO two VALUES (0, 0)');
	$sub->sql(
		"CREATE TABLE $_ (id int, v text);
		 CREATE TRIGGER gate BEFORE INSERT ON $_ FOR EACH ROW EXECUTE FUNCTION gate();
		 ALTER TABLE $_ ENABLE ALWAYS TRIGGER gate") for qw(one two);

	my $gate = $sub->background_psql('postgres');

	$gate->query_safe('SELECT pg_advisory_lock(1)');
	$pair->subscribe(with => $options, wait => 0);
	$sub->wait_for_event('logical replication tablesync worker', 'advisory');

	my $waiting = $sub->sql(
		"SELECT srrelid::regclass FROM pg_subscription_rel WHERE srsubstate = 'i'"
	);

	$pub->sql(
		"INSERT INTO $waiting VALUES (1, 1000000); ALTER TABLE $waiting ALTER v TYPE text"
	);

	my $offset = $pub->log_offset;

	$gate->quit;
	$pair->wait_until_ready;
	is( $sub->sql("SELECT v FROM $waiting WHERE id = 1"),
		'1000000',
		"$name: a table that is altered during another's copy");
	unlike(
		$pub->log_since($offset),
		qr/terminated by signal|invalid memory alloc|ERROR:.*compress/,
		"$name: the publisher decodes it");

	$pair->unsubscribe;
	$pair->on_both('DROP TABLE one, two');
	return;
}

sub large_rollback
{
	my ($pair, $name, $streaming) = @_;
	my ($pub) = $pair->nodes;

	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
	$pair->subscribe(with => "streaming = $streaming");
	$pair->stall;
	$pub->sql(
		'BEGIN; SAVEPOINT s; INSERT INTO t VALUES (-1); RELEASE s;
		 INSERT INTO t SELECT generate_series(1, 5000); ROLLBACK;
		 INSERT INTO t VALUES (0)');

	my $offset = $sub->log_offset;

	$pair->release;
	$pair->catch_up;
	is($sub->sql('TABLE t'), '0', "$name: a rollback, streaming $streaming");
	unlike($sub->log_since($offset), qr/ERROR|signal/, '... harms no worker');

	$pair->unsubscribe;
	$pair->on_both('DROP TABLE t');
	return;
}

$sub->configure(max_sync_workers_per_subscription => 1);
$sub->sql(
	'CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
	 $$BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END$$');

foreach my $version (@versions, 0)
{
	my $name = $version || 'patched';
	my $pair = Retain::Pair->create(
		prefix => "v$version",
		publisher =>
		  { stock => $version, conf => 'logical_decoding_work_mem = 64kB' },
		subscriber => $sub);

	alter_behind_backlog($pair, "$name, origin any", 'origin = any');
	alter_behind_backlog($pair, "$name, resolving",
		'conflict_resolution = last_write_wins');
	alter_during_sync($pair, "$name, retaining", 'retain_dead_tuples = on');
	alter_during_sync($pair, "$name, plain", 'retain_dead_tuples = off');

	# The fault is new in 18.
	large_rollback($pair, $name, $_)
	  for $version && $version < 18 ? () : qw(off on parallel);
	($pair->nodes)[0]->stop;
}

done_testing();
