
# Copyright (c) 2025, PostgreSQL Global Development Group

# A group takes tables as they are.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$one->sql(<<'SQL');
CREATE TABLE docs (id int PRIMARY KEY, v int, body text STORAGE EXTERNAL, more text STORAGE EXTERNAL,
                   size int GENERATED ALWAYS AS (length(body)) STORED, twice int GENERATED ALWAYS AS (v * 2));
CREATE TABLE codes (id text NOT NULL, v int);
CREATE UNIQUE INDEX ON codes (id);
CREATE TABLE parted (id int NOT NULL UNIQUE, v int) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE log (id int);
CREATE TABLE seen (id int UNIQUE, who text);
CREATE TABLE base (id int PRIMARY KEY);
CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (base);
INSERT INTO docs SELECT g, 0, repeat('a', 5000), repeat('m', 5000) FROM generate_series(1, 4) g;
INSERT INTO codes VALUES ('x', 0), ('y', 0);
INSERT INTO parted VALUES (1, 0);
INSERT INTO heir VALUES (1);
SQL
$group->form;

# Run the one and then the other while the nodes are apart, and compare their rows.
sub ends_as
{
	my ($first, $second, $rows, $expected, $name) = @_;

	$group->stall;
	$two->sql("$first; VACUUM");
	$one->sql("$second; VACUUM");
	$group->come_to_rest;
	return is_deeply([ $group->rows($rows) ], [ $expected, $expected ], $name);
}

ends_as(
	"DELETE FROM docs WHERE id IN (1, 4); UPDATE docs SET body = repeat('b', 6000) WHERE id IN (2, 3)",
	"UPDATE docs SET v = 1 WHERE id < 3; UPDATE docs SET more = repeat('n', 5000) WHERE id = 3;
	 UPDATE docs SET id = 5 WHERE id = 4",
	'(SELECT id, left(body, 1), size, twice, left(more, 1) FROM docs)',
	'(1,a,5000,2,m) (2,a,5000,2,m) (3,a,5000,0,n) (5,a,5000,0,m)',
	'an update brings the large values that it has kept');
is( $two->sql(q{SELECT length(remote_row ->> 'body') FROM retain.conflicts WHERE key = '{"id": 1}'}),
	5000, 'the history has them too');
is($one->sql("SELECT count(*) FROM pg_class WHERE relreplident = 'f'"), 0, 'without REPLICA IDENTITY FULL');

ends_as(
	"UPDATE codes SET v = 2; INSERT INTO codes VALUES ('z', 2)",
	"DELETE FROM codes WHERE id = 'x'; INSERT INTO codes VALUES ('z', 1)",
	'codes', '(y,2) (z,1)', 'a unique index serves as the key');

$group->migrate('CREATE TABLE high PARTITION OF parted FOR VALUES FROM (10) TO (20)');
ends_as(
	'INSERT INTO parted VALUES (11, 2), (12, 2); UPDATE parted SET id = 13 WHERE id = 1',
	'INSERT INTO parted VALUES (11, 1); UPDATE parted SET v = 3 WHERE id = 11',
	'parted', '(11,3) (12,2) (13,0)', 'a new partition needs nothing more');

ends_as('DELETE FROM base', 'INSERT INTO base VALUES (2)', 'base', '(2)', 'inheritance');

ends_as('INSERT INTO log VALUES (1), (1)', 'INSERT INTO log VALUES (1)',
	'log', '(1) (1) (1)', 'a table without a key gets all inserts');
like($one->error('DELETE FROM log'), qr/cannot delete from table "log" because it has no key/, 'and no deletes');
ends_as('INSERT INTO log VALUES (2); TRUNCATE log', 'INSERT INTO log VALUES (3)', 'log', '(3)', 'a TRUNCATE');
ends_as('INSERT INTO log VALUES (4)', 'TRUNCATE log; INSERT INTO log VALUES (5)', 'log', '(5)', 'a later one');
ends_as(
	"INSERT INTO seen VALUES (1, 'two'), (NULL, 'n')",
	"INSERT INTO seen VALUES (1, 'one'), (NULL, 'n')",
	'seen', '(1,one) (,n) (,n)', 'of two such rows with one unique value, the later stays');

is_deeply(
	[ $group->on_all("SELECT string_agg(finding || ' ' || object, ',') FROM retain.check('3 min') WHERE finding <> 'gap'") ],
	[ ('unique_collision public.seen') x 2 ],
	'that is the only finding');
is_deeply([ $group->on_all('SELECT apply_error_count FROM pg_stat_subscription_stats') ], [ 0, 0 ], 'apply never failed');

done_testing();
