
# Copyright (c) 2025, PostgreSQL Global Development Group

# What last write wins needs is checked in time, and stops no more than it must.
use strict;
use warnings FATAL => 'all';

use Retain::Divergence;
use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);
my $to_a = $group->link($node_b, $node_a);
my $resolve = 'conflict_resolution = last_write_wins';

$group->on_all(
	'CREATE TABLE t (id int PRIMARY KEY, v text, n int GENERATED ALWAYS AS (length(v)) STORED);
	 ALTER TABLE t REPLICA IDENTITY FULL;
	 CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
	 ALTER TABLE p REPLICA IDENTITY FULL');
$_->subscribe(
	for => 'ALL TABLES WITH (publish_via_partition_root)',
	with => 'copy_data = off')
  for $group->links;

my $turn_on = "ALTER SUBSCRIPTION a_to_b SET ($resolve)";

like(
	$node_b->error($turn_on),
	qr/a generated column that is not published/,
	'a table that could not be updated is refused');
$node_a->sql('ALTER PUBLICATION a_to_b SET (publish_generated_columns = stored)');
like(
	$node_b->error($turn_on),
	qr/ERROR: .*\n.*generated/,
	'and one that apply could not write to');
$node_a->sql('ALTER PUBLICATION a_to_b SET (publish_generated_columns = none)');
$group->on_all('ALTER TABLE t ALTER n DROP EXPRESSION');

my $errors = "SELECT detail FROM retain.check() WHERE severity = 'error'";

# The publisher is asked only while the worker, which this restarts, is connected.
$to_b->alter("SET ($resolve)");
$to_b->reconnect;
like(
	$node_b->sql($errors),
	qr/The publisher subscribes to table public.t without last write wins/,
	'a pair in which one node resolves is an error');
$to_a->alter("SET ($resolve)");
$to_a->reconnect;
$group->settle;
is($node_b->sql($errors), '', 'until both do');
$group->wait_until_ready;

$group->on_all(
	'CREATE TABLE one PARTITION OF p FOR VALUES IN (1);
	 CREATE TABLE two PARTITION OF p FOR VALUES IN (2);
	 ALTER TABLE two REPLICA IDENTITY DEFAULT');
$node_b->restart;
$node_a->sql("INSERT INTO t VALUES (1, 'a', 1)");
converges($group, 't', '(1,a,1)', 'a partition without FULL stops no other table');
like($node_b->sql($errors), qr/public.two/, 'but is an error');
$group->on_all('ALTER TABLE two REPLICA IDENTITY FULL');

my $offset = $node_b->log_offset;

$group->on_all('ALTER TABLE t ALTER id TYPE bigint');
$node_a->sql('UPDATE t SET n = 2');
converges($group, 't', '(1,a,2)', 'a key that changes its type on both nodes');
ok(!$node_b->log_contains(qr/ERROR:/, $offset), 'causes no error');

# Partitions that are published one by one are tables that can come and go.
$group->settle;
$_->on_publisher(
	"ALTER PUBLICATION $_->{name} SET (publish_via_partition_root = off)")
  for $group->links;
$_->refresh('copy_data = off') for $group->links;
$_->on_subscriber("SELECT retain.confirm_equal('$_->{name}')")
  for $group->links;

foreach my $case (
	[ 'ALTER TABLE p DETACH PARTITION one', $node_a, 'partition on the publisher' ],
	[ 'DROP TABLE two', $node_b, 'does not publish table two' ],
	[ 'CREATE TABLE three PARTITION OF p DEFAULT', $node_b, 'not in the subscription' ])
{
	my ($command, $node, $problem) = @$case;

	$node_a->sql($command);
	like($node->sql($errors), qr/$problem/, "$command on one node");
	$node_b->sql($command);
	$_->refresh('copy_data = off') for $group->links;
	is(join('', $group->on_all($errors)), '', 'and on both');
}

$group->on_all('CREATE TABLE four (LIKE p)');
$node_a->sql("INSERT INTO four VALUES (4, 'a')");
$to_b->catch_up;
$group->on_all('ALTER TABLE p ATTACH PARTITION four FOR VALUES IN (4)');
$_->refresh('copy_data = off') for $group->links;
$group->settle;
is($node_a->sql('SELECT cause, relid FROM retain.divergences'),
	'unsubscribed|four', 'a partition that brings its rows');
$group->on_all('DROP TABLE four');

$group->on_all(
	'CREATE TABLE g (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id * 2) STORED)');
$_->refresh('copy_data = off') for $group->links;
is($node_b->sql($errors), '', 'generated columns that are alike');
$node_a->sql('ALTER TABLE g ALTER n SET EXPRESSION AS (id * 3)');
like($node_b->sql($errors), qr/by another expression/, 'and that are not');

$node_a->sql('DROP TABLE g; CREATE TABLE g (id int PRIMARY KEY)');
like($node_b->sql($errors), qr/another table in the place of public.g/,
	'a table that is made anew');
$_->refresh('copy_data = off') for $group->links;
reports($group, 'renamed:g', 'which a refresh puts on record');

$to_a->alter('DISABLE');
$node_a->sql("DROP SUBSCRIPTION $to_a->{name}");
like($node_b->sql($errors), qr/nobody subscribes to it/, 'half of a pair');
$node_b->sql("DROP PUBLICATION $to_a->{name}");
$to_a->subscribe(with => "$resolve, copy_data = off");
is( $node_a->sql(
		"SELECT cause FROM retain.divergences WHERE relid = 't'::regclass"),
	'unsubscribed',
	'a subscription that is made anew');

# A new subscription gets the number of a dropped one's origin.
my $one_way = $to_b->another(name => 'one_way', db => 'other');

$_->sql('CREATE DATABASE other') for $group->nodes;
$one_way->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$one_way->subscribe;
$one_way->on_publisher('INSERT INTO t VALUES (1, 0)');
$one_way->catch_up;

my $number = 'SELECT max(roident) FROM pg_replication_origin';
my $before = $node_b->sql($number);

$one_way->unsubscribe;
$one_way->subscribe(with => 'copy_data = off');
$offset = $node_b->log_offset;
$one_way->on_publisher('UPDATE t SET v = 1');
$one_way->catch_up;
is( $node_b->sql($number) . ' ' . $one_way->verdict($offset),
	"$before update_origin_differs",
	'the rows of a dropped origin are not its own');

done_testing();
