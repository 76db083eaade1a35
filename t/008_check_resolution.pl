
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check(): what last_write_wins would refuse
use strict;
use warnings FATAL => 'all';

use Retain::Check;
use Retain::Pair;
use Test::More;

my $pair =
  Retain::Pair->create(publisher => { conf => 'conflict_node_id = 1' });
my ($pub, $sub) = $pair->nodes;
my $odd = qq{public."big\nSELECT 1/0;"};
my $lww = "finding = 'last_write_wins'";

$sub->sql('CREATE ROLE monitor IN ROLE pg_monitor');
$pair->on_both(
	"CREATE TABLE $odd (id int PRIMARY KEY, v text);
	 CREATE TABLE filtered (id int PRIMARY KEY)");
$pair->subscribe(
	for => "TABLE $odd, filtered WHERE (id > 0)",
	with => "origin = any, max_retention_duration = '1h'");

# As the subscription's owner
sub problems
{
	my ($arguments) = @_;

	return $sub->sql(
		"SELECT severity, object FROM retain.check($arguments) WHERE $lww");
}

is(problems(''), '', 'nothing to say about one-way replication');
is( problems('last_write_wins => true'),
	"error|$odd\nerror|public.filtered\nerror|sub",
	'unless asked');
is(problems('last_write_wins => true, ask_publishers => false'),
	'error|sub', "the publisher's side is known only by asking");

$sub->sql("CREATE PUBLICATION back FOR TABLE $odd");
is( problems(''),
	"info|$odd\ninfo|$odd\ninfo|public.filtered\ninfo|sub",
	'a two-way pair is told beforehand');
is( findings($sub, $lww),
	"info|last_write_wins|$odd\ninfo|last_write_wins|sub",
	"pg_monitor does not get to use the subscription's connection");

mends($sub, $lww, 'the subscriber');

# That restarts the worker, and the publisher is asked only while it has one.
$pair->reconnect;

# The rest is for the publisher, and does nothing if it is run here.
my $commands = $sub->sql("SELECT command FROM retain.check() WHERE $lww");
is($sub->error($commands), '', 'commands for the publisher are comments');
is(problems(''), "info|$odd\ninfo|public.filtered", 'and change nothing');
$commands =~ s/^-- (On the publisher, run: )?//mg;
$pub->sql($commands);
is(problems(''), '', 'run there, they mend the publisher');

$pair->stall;
$pair->alter('SET (conflict_resolution = last_write_wins)');
$pair->release;
is($pair->status('conflict_resolution'),
	'last_write_wins', 'after which the option is accepted');

# The libraries that are loaded already must stay.
$sub->append_conf('postgresql.conf',
	q{shared_preload_libraries = '"$libdir/plpgsql" , pgoutput '});
$sub->restart;
mends(
	$sub,
	"object = 'shared_preload_libraries'",
	'the missing history',
	sub { $sub->restart });
is( $sub->sql('SHOW shared_preload_libraries'),
	'"$libdir/plpgsql", pgoutput, pg_retain',
	'by adding to the list');

# Apply stops in a gap, which therefore does not close by itself.
$pair->wait_until_ready;
$pair->stall;
$pub->sql('INSERT INTO filtered VALUES (1)');
$sub->sql('TRUNCATE filtered');
my $offset = $sub->log_offset;
my $command = wait_for_finding($sub, "finding = 'gap'");
$sub->sql($command);
$sub->wait_for_log(qr/cannot tell whether a remote change/, $offset);
$sub->sql($command =~ s/^-- ALTER/ALTER/mr);
$pair->wait_until_ready;
is(findings($sub, "finding = 'gap'"), '', 'the way on that is offered works');

$sub->sql('ALTER TABLE filtered DROP CONSTRAINT filtered_pkey');
is( findings($sub, $lww),
	'error|last_write_wins|public.filtered',
	'with the option, later damage is an error before apply meets it');

$pair->stall;
$sub->sql(
	"UPDATE pg_shseclabel SET label = 'first_write_wins'
	 WHERE provider = 'pg_retain.conflict_resolution'");
is( findings($sub, "$lww AND detail LIKE '%unknown conflict_resolution%'"),
	'error|last_write_wins|sub',
	'so is a method that only a later release knows');

done_testing();
