
# Copyright (c) 2025, PostgreSQL Global Development Group

# Changes that one node of a pair never gets to resolve
use strict;
use warnings FATAL => 'all';

use Retain::Divergence;
use Retain::Group;
use Retain::Pair;
use Test::More;

my $group =
  Retain::Group->create(2, conf => 'conflict_retention_min_interval = 10ms');
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);
my $odd = qq{"t'\n;x"};

$group->on_all(
	"CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0);
	 CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE $odd (id int PRIMARY KEY)");
$group->subscribe(for => "TABLE t, u, $odd");

# Each restriction is lifted again before the subscriber hears of it.
my %restrictions = (
	'a row filter' => 'SET TABLE t WHERE (id > 5), u',
	'a column list' => 'SET TABLE t (id), u',
	'a dropped table' => 'DROP TABLE t',
	'fewer actions' => "SET (publish = 'insert')");

foreach my $name (sort keys %restrictions)
{
	$to_b->stall;
	$node_a->sql(
		"ALTER PUBLICATION a_to_b $restrictions{$name}; UPDATE t SET v = v + 1;
		 ALTER PUBLICATION a_to_b SET TABLE t, u, $odd;
		 ALTER PUBLICATION a_to_b SET (publish = 'insert, update, delete, truncate')");
	reports($group, 'withheld:t', $name);
}

$node_a->sql(
	'CREATE TABLE private (id int); INSERT INTO private VALUES (1);
	 UPDATE t SET v = 0');
converges($group, 't', '(1,0)', 'a table that is not subscribed is no matter');

$group->on_all('CREATE TABLE late (id int PRIMARY KEY)');
$node_a->sql('ALTER PUBLICATION a_to_b ADD TABLE late; INSERT INTO late VALUES (1)');
reports($group, 'unsubscribed:late', 'unless it is published');
$node_a->sql('INSERT INTO late VALUES (2)');
$group->settle;
$to_b->refresh;
is( $node_b->rows('late') . $node_b->sql('TABLE retain.divergences'),
	'(1) (2)', 'a copy makes up for that');

$group->on_all('CREATE TABLE early (id int PRIMARY KEY)');
$node_a->sql('INSERT INTO early VALUES (1); ALTER PUBLICATION a_to_b ADD TABLE early');
$group->settle;
$to_b->refresh('copy_data = off');
reports($group, 'unsubscribed:early', 'rows from before it was published');
$node_b->sql("ALTER PUBLICATION b_to_a ADD TABLE early");
$node_a->sql('ALTER PUBLICATION a_to_b DROP TABLE early');
$to_b->refresh;
reports($group, 'unsubscribed:early', 'a table that goes on in one direction');
$group->on_all('DROP TABLE early');

$node_a->sql('ALTER PUBLICATION a_to_b DROP TABLE late');
$to_b->refresh;
$node_a->sql('DELETE FROM late WHERE id = 1');
$to_b->catch_up;
$node_a->sql('ALTER PUBLICATION a_to_b ADD TABLE late');
$to_b->refresh('copy_data = off');
reports($group, 'unsubscribed:late', 'a table that leaves and comes back');

# Both nodes put another table in its place, while a change is on its way.
$to_b->stall;
$node_a->sql('INSERT INTO late VALUES (3)');
$group->on_all(
	'ALTER TABLE late RENAME TO former; ALTER TABLE u RENAME TO late;
	 ALTER TABLE former RENAME TO u');
reports($group, 'renamed:late renamed:u', 'tables that trade names');
$group->on_all(
	'ALTER TABLE late RENAME TO former; ALTER TABLE u RENAME TO late;
	 ALTER TABLE former RENAME TO u');
$node_a->sql('DELETE FROM late; INSERT INTO u VALUES (3); DELETE FROM u');
reports($group, 'renamed:u', 'and trade them back');

# Skipping
$node_b->sql('ALTER TABLE u ADD CONSTRAINT small CHECK (id < 9)');
$node_a->sql("BEGIN; INSERT INTO u VALUES (9); TRUNCATE $odd; COMMIT");
$node_b->sql(
	$node_b->wait_until(
		"SELECT command FROM retain.check('0') WHERE finding = 'apply_down'",
		qr/SKIP/) =~ /^-- (ALTER SUBSCRIPTION a_to_b SKIP.*)/m);
$node_a->wait_for_catchup('a_to_b', 'flush', $node_a->lsn('flush'));
$group->settle;

$node_b->crash;
is( $node_b->sql(
		"SELECT severity, object FROM retain.check() WHERE detail LIKE '%was skipped'"),
	"error|public.$odd\nerror|public.u",
	'a skipped transaction names its tables, also after a crash');
like(
	$node_b->error(
		"CREATE ROLE nobody; SET ROLE nobody; SELECT retain.confirm_equal('a_to_b')"),
	qr/must be owner of subscription a_to_b/,
	'only the owner can dismiss that');
is($node_b->sql("SELECT retain.confirm_equal('a_to_b', 'u')"), 1, 'by table');
is($node_b->sql("SELECT retain.confirm_equal('a_to_b')"), 1, 'or altogether');

$to_b->stall;
$node_a->sql('UPDATE t SET v = 1');
$node_b->sql(
	sprintf "SELECT pg_replication_origin_advance('pg_' || oid, '%s') FROM pg_subscription;
			 SELECT retain.confirm_equal('a_to_b', c) FROM unnest(ARRAY['late', \$\$$odd\$\$]) c",
	$node_a->lsn('flush'));
reports($group, 'skipped:t skipped:u', 'so is moving the origin');

like(
	$node_b->error(
		"BEGIN; SELECT pg_replication_origin_advance('pg_' || oid, '0/1') FROM pg_subscription"),
	qr/cannot run inside a transaction block/,
	'which cannot be rolled back');

# Writes that are not passed on
$node_b->sql(
	"SELECT pg_replication_origin_create('other');
	 SELECT pg_replication_origin_session_setup('other');
	 BEGIN; INSERT INTO u VALUES (1); ROLLBACK;
	 BEGIN; SAVEPOINT s; TRUNCATE u; ROLLBACK TO s; UPDATE t SET v = 2; COMMIT;
	 SELECT pg_replication_origin_session_reset()");
reports($group, 'third_node:t', 'a write under another origin');

$node_b->sql(
	"BEGIN; INSERT INTO u VALUES (2);
	 SELECT pg_replication_origin_session_setup('other'); COMMIT");
reports($group, 'third_node:u', 'also if that is set up afterwards');

my %triggers = (
	'changes the row' => [ 'NEW.v = 9; RETURN NEW', 'trigger:t' ],
	'suppresses it' => [ 'RETURN NULL', 'trigger:t' ],
	'writes elsewhere' => [ 'DELETE FROM public.u; RETURN NEW', 'trigger:u' ],
	'does nothing' => [ 'RETURN NEW', '' ]);

foreach my $name (sort keys %triggers)
{
	$node_b->sql(
		"CREATE OR REPLACE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
		 AS 'BEGIN $triggers{$name}[0]; END';
		 CREATE OR REPLACE TRIGGER f BEFORE INSERT OR UPDATE ON t
		 FOR EACH ROW EXECUTE FUNCTION f();
		 ALTER TABLE t ENABLE REPLICA TRIGGER f");
	foreach my $write ('UPDATE t SET v = 3 WHERE id = 1',
		'INSERT INTO t SELECT max(id) + 1, 0 FROM t')
	{
		$node_a->sql($write);
		reports($group, $triggers{$name}[1], "a trigger that $name: $write");
	}
}

# A third node, as a second publisher of b and as a link in a ring
my $from_c = Retain::Pair->create(
	publisher => Retain::Node->create('c', conf => 'conflict_node_id = 3'),
	subscriber => $node_b,
	name => 'from_c');
my ($node_c) = $from_c->nodes;

$node_c->sql('CREATE TABLE u (id int PRIMARY KEY)');
$from_c->subscribe(with => 'copy_data = off');
$node_c->sql('INSERT INTO u VALUES (3)');
$from_c->catch_up;
reports($group, 'third_node:u', 'the rows of a third node');
$from_c->unsubscribe;

$from_c->reversed(name => 'ring')->subscribe(
	for => 'TABLE u',
	with => 'conflict_resolution = last_write_wins, copy_data = off');
is($node_c->sql('SELECT cause, relid FROM retain.divergences'),
	'third_node|u', 'a publisher that resolves conflicts with another node');

$node_c->sql(
	"CREATE SUBSCRIPTION restored CONNECTION '' PUBLICATION p
	 WITH (connect = false, conflict_resolution = last_write_wins,
		   retain_dead_tuples, origin = none)");
is( $node_c->sql(
		"SELECT severity, object FROM retain.check(ask_publishers => false)
		 WHERE detail LIKE '%created unconnected%'"),
	'error|restored',
	'a subscription from a dump');

done_testing();
