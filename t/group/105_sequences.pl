
# Copyright (c) 2025, PostgreSQL Global Development Group

# Sequences in a group, and in a pair before and after it is adopted.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

my $findings = "SELECT string_agg(finding || ' ' || object, ', ' ORDER BY object) FROM retain.check() WHERE finding ~ '^seq'";

# Insert on both nodes while they are apart.  No row may replace another.
sub no_collision
{
	my ($group, $table, $name) = @_;
	my $count = "SELECT count(*) FROM $table";

	$group->settle;

	my ($before) = $group->on_all($count);

	$group->stall;
	$group->on_all("INSERT INTO $table SELECT FROM generate_series(1, 40)");
	$group->settle;
	return is_deeply([ $group->on_all($count) ], [ ($before + 80) x 2 ], $name);
}

my $group = Retain::Group->create(2, conf => 'pg_retain.local_ddl = on');
my ($one, $two) = $group->nodes;

$one->sql(<<'SQL');
CREATE TABLE serials (id serial PRIMARY KEY);
CREATE TABLE idents (id bigint GENERATED ALWAYS AS IDENTITY (CACHE 20) PRIMARY KEY);
CREATE SEQUENCE loose INCREMENT -3;
CREATE TABLE falling (id int PRIMARY KEY DEFAULT nextval('loose'));
CREATE TABLE small (id smallserial PRIMARY KEY);
INSERT INTO serials SELECT FROM generate_series(1, 100);
INSERT INTO idents SELECT FROM generate_series(1, 100);
INSERT INTO falling SELECT FROM generate_series(1, 100);
SQL
$group->form;

no_collision($group, $_, "$_ that were in use") for qw(serials idents falling);
$group->on_all("SELECT setval('serials_id_seq', max(id)) FROM serials");
no_collision($group, 'serials', 'after setval() on both nodes');
$one->sql("INSERT INTO serials SELECT max(id) + g FROM serials, generate_series(1, 500) g GROUP BY g;
		   SELECT setval('serials_id_seq', max(id)) FROM serials");
no_collision($group, 'serials', 'after rows were loaded with their keys on one');

my $position = $two->sql('SELECT last_value FROM serials_id_seq');

$one->sql("SELECT setval('serials_id_seq', 1)");
$group->settle;
is($two->sql('SELECT last_value FROM serials_id_seq'), $position, 'a setval() takes no other node back');
is($one->sql($findings), '', 'there are no findings');

$two->configure(default_transaction_read_only => 'on');
$one->sql("SELECT setval('serials_id_seq', 5000)");
ok($two->wait_until('SELECT last_value = 5000 FROM serials_id_seq'), 'a read-only node follows too');
$two->configure(default_transaction_read_only => undef);

$one->sql("SELECT setval('small_id_seq', 30000); ALTER SEQUENCE loose INCREMENT -1; ALTER SEQUENCE idents_id_seq CYCLE");
is( $one->sql($findings),
	'sequence_collides public.idents_id_seq, sequence_collides public.loose, sequence_ending public.small_id_seq',
	'until a sequence cycles, differs or nears its end');

my $locker = $one->background_psql('postgres');

$locker->query_safe('BEGIN; ALTER SEQUENCE serials_id_seq RESTART');
is($one->error("SET lock_timeout = '1s'; $findings"), '', 'retain.check() does not wait for a sequence');
$locker->quit;
$_->stop for $group->nodes;

my $pair = Retain::Group->create(2, prefix => 'hand_');

($one, $two) = $pair->nodes;
$pair->on_all(
	'CREATE TABLE careless (id serial PRIMARY KEY, code int UNIQUE); CREATE TABLE ranges (id serial PRIMARY KEY);
	 CREATE TABLE halves (id serial PRIMARY KEY); CREATE TABLE outside (id int);
	 CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF parted DEFAULT;
	 INSERT INTO parted VALUES (1); ALTER TABLE ranges ADD parent int REFERENCES parted');
$one->sql('ALTER SEQUENCE halves_id_seq INCREMENT 2 RESTART 102; ALTER SEQUENCE ranges_id_seq MAXVALUE 9999999');
$two->sql('ALTER SEQUENCE halves_id_seq INCREMENT 2 RESTART 101; ALTER SEQUENCE ranges_id_seq RESTART 10000000');
$pair->subscribe(for => 'TABLE careless, ranges, halves, parted');

is_deeply([ $pair->on_all($findings) ], [ ('sequence_collides public.careless_id_seq') x 2 ], 'a pair made by hand');
like($one->sql($findings =~ s/check\(\)/check(ask_publishers => false)/r), qr/^\S+ \S+careless\S+$/, 'without asking');
no_collision($pair, 'halves', 'its own way of sharing works as before');
is($one->sql('SELECT max(id) FROM halves'), 180, 'with its own values');
$pair->on_all("SELECT setval('halves_id_seq', max(id)) FROM halves");
like($one->sql($findings), qr/halves_id_seq/, 'until somebody runs setval()');

$two->sql('INSERT INTO careless SELECT FROM generate_series(1, 99)');
like(must_run('init', $one), qr/half of a pair/, 'init on one half');
is($one->sql("SELECT nextval('halves_id_seq')"), 182, 'leaves the sequences alone');

# Changes that are on their way are not lost.
$pair->stall;
$one->sql('INSERT INTO careless VALUES (-1, 5)');
$two->sql('INSERT INTO careless VALUES (-2, 5)');
like(must_run('join', $two, '--via', $one), qr/a group now/, 'join on the other adopts it');
$pair->come_to_rest;
is_deeply([ $pair->on_all('SELECT id FROM careless WHERE code = 5') ], [ -2, -2 ], 'it resolves collisions');
no_collision($pair, $_, "$_ after that") for qw(careless halves ranges);
is($one->sql($findings), '', 'and has no findings');
is($one->error('DELETE FROM outside'), '', 'a table outside the pair stays outside');
like(must_run('status', $two), qr/Node "node2".*a_to_b.*Node "node1".*b_to_a/s, 'status shows both nodes');

# Put a new node in the place of the second, which has drawn far more values.
sub replace_second
{
	my ($name, $old) = @_;

	$two->sql('INSERT INTO careless SELECT FROM generate_series(1, 200)', $old);
	$one->wait_until('SELECT count(*) FROM careless', $two->sql('SELECT count(*) FROM careless', $old));
	$_->[0]->sql(
		"SELECT 'DROP SUBSCRIPTION ' || subname FROM pg_subscription \\gexec", $_->[1])
	  for [ $one, 'postgres' ], [ $two, $old ];
	$two->sql("CREATE DATABASE $name");
	unlike(must_run('join', $two->connstr($name), '--via', $one), qr/may differ/, "$name joins without alarm");

	my $rows = 'SELECT count(*) FROM careless, parted';

	is($two->sql($rows, $name), $one->sql($rows), "$name has the rows");
	is($two->error('INSERT INTO careless SELECT FROM generate_series(1, 200)', $name), '', 'and keys of its own');
	return $two->sql('SELECT number FROM retain.node', $name);
}

is(replace_second('third', 'postgres'), 3, 'under a new number');
$one->sql('SELECT retain._set_node(name, conninfo, 8) FROM retain._node()');
is(replace_second('ninth', 'third'), 2, 'until all have been used');

$one->wait_until('SELECT count(*) FROM careless', $two->sql('SELECT count(*) FROM careless', 'ninth'));
$one->sql("SELECT 'DROP SUBSCRIPTION ' || subname FROM pg_subscription \\gexec
		   DROP PUBLICATION pg_retain; SELECT retain.advance_sequences()");
is($one->sql("SELECT nextval('careless_id_seq') - max(id) FROM careless"), 1, 'a node that leaves skips the keys of all');

done_testing();
