
# Copyright (c) 2025, PostgreSQL Global Development Group

# What a migration does reaches the other node once, with the same values.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;

$group->on_all('CREATE ROLE nobody; CREATE ROLE app LOGIN; ALTER DATABASE postgres OWNER TO app');
$group->form;

sub migrates
{
	my ($sql, $name, $node) = @_;
	my ($status, $output) = $group->migrate($sql, $node);

	return is(($status ? $output : '') . $group->differences, '', $name);
}

migrates(<<'SQL', 'tables with their rows, also within one transaction');
SET ROLE app;
CREATE SCHEMA "it's" CREATE TABLE inside (id int PRIMARY KEY);
SET search_path = "it's", public;
BEGIN;
CREATE TABLE t (id serial PRIMARY KEY, v int, big text STORAGE EXTERNAL);
INSERT INTO t (v, big) SELECT g, repeat('x', 3000) FROM generate_series(1, 200) g;
ALTER TABLE t SET SCHEMA public;
SAVEPOINT s; ALTER TABLE t ADD lost uuid DEFAULT gen_random_uuid(); ROLLBACK TO s;
COMMIT;
CREATE TABLE public.log (line int) \; INSERT INTO log VALUES (1), (1);
DO $$BEGIN EXECUTE 'CREATE TABLE public.made (id int PRIMARY KEY)'; INSERT INTO made VALUES (1); END$$;
SQL
is($two->sql("SELECT relowner::regrole FROM pg_class WHERE relname = 't'"), 'app', 'the author owns them');

$group->stall;
$group->on_all("INSERT INTO t (v) VALUES (0); UPDATE t SET v = pg_backend_pid() WHERE id = 1");
is($group->differences . $two->sql('SELECT count(*) FROM t'), 202, 'a new table takes writes on both nodes');

migrates(<<'SQL', 'values that are not immutable');
SET timezone = 'Asia/Tokyo'; SET datestyle = 'SQL, DMY'; SET extra_float_digits = -5; SET app.name = 'shop';
ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD port int DEFAULT current_setting('port')::int,
  ADD app text DEFAULT current_setting('app.name'), ADD day timestamptz DEFAULT '01/02/2020',
  ADD born timestamptz DEFAULT 'now';
ALTER TABLE t ADD code uuid NOT NULL DEFAULT gen_random_uuid() UNIQUE, ADD n bigint GENERATED ALWAYS AS IDENTITY;
ALTER TABLE t ALTER v TYPE float8 USING v + random(), ALTER port DROP DEFAULT, ALTER app DROP DEFAULT;
CREATE TABLE spelt AS SELECT 1 / 3::float8 AS f, '\x01'::bytea AS b;
SET bytea_output = escape; ALTER TABLE spelt ALTER f TYPE text, ALTER b TYPE text;
SET work_mem = '7MB'; CREATE FUNCTION mem() RETURNS int SET work_mem FROM CURRENT RETURN 1;
ALTER TABLE log ADD CHECK (current_setting('app.name') = 'shop'); ALTER TABLE log DROP CONSTRAINT log_check;
ALTER TABLE log ADD id serial PRIMARY KEY;
UPDATE log SET line = line + id;
CREATE TABLE dated (at timestamptz) PARTITION BY RANGE (at);
CREATE TABLE recent PARTITION OF dated FOR VALUES FROM (clock_timestamp()) TO (clock_timestamp() + '1 day');
CREATE TEMP TABLE scratch AS SELECT random() AS r, 'a' COLLATE "C" AS c;
CREATE TABLE copied WITH (fillfactor = 70) AS TABLE scratch;
SELECT id, random() INTO selected FROM t;
CREATE TABLE bare AS TABLE t WITH NO DATA;
SET ROLE app;
CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM t;
CREATE UNIQUE INDEX ON total (count); REFRESH MATERIALIZED VIEW CONCURRENTLY total;
SQL
is($two->sql('SELECT count(DISTINCT code), (TABLE total), (SELECT count(*) FROM selected) FROM t'),
	'202|202|202', 'each row has its own');

migrates(<<'SQL', 'names that are traded, from the other node', $two);
BEGIN;
ALTER TABLE made RENAME TO old; CREATE TABLE made (id text PRIMARY KEY); INSERT INTO made SELECT id FROM old;
DROP TABLE old;
ALTER TABLE log RENAME line TO x; ALTER TABLE log RENAME id TO line; ALTER TABLE log RENAME x TO id;
UPDATE log SET id = id * 2;
CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE log ADD mood mood NOT NULL DEFAULT 'ok';
COMMIT;
ALTER TYPE mood RENAME VALUE 'ok' TO 'fine';
ALTER TYPE mood ADD VALUE 'ok';
INSERT INTO log (id, mood) VALUES (5, 'ok');
ALTER SCHEMA "it's" RENAME TO other;
INSERT INTO other.inside VALUES (1);
SQL

migrates(<<'SQL', 'partitions that come and go with their rows');
CREATE TABLE parted (id int NOT NULL UNIQUE, v int) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE mid PARTITION OF parted FOR VALUES FROM (10) TO (20);
CREATE TABLE high (v int, id int NOT NULL);
INSERT INTO high VALUES (0, 21); INSERT INTO parted VALUES (1, 0), (11, 0);
ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (20) TO (30);
ALTER TABLE parted DETACH PARTITION low CONCURRENTLY;
DROP TABLE mid;
UPDATE parted SET v = 1; UPDATE low SET v = 1;
SQL
$two->sql('UPDATE parted SET v = 2; UPDATE low SET v = 2');
is($group->differences . $one->rows('parted') . $one->rows('low'), '(21,2)(1,2)', 'and stay replicated');

migrates(<<'SQL', 'keys that change');
CREATE TABLE keyed (a int NOT NULL UNIQUE, b int NOT NULL, c int);
INSERT INTO keyed VALUES (1, 1, 1), (2, 2, 2); UPDATE keyed SET c = 0;
CREATE UNIQUE INDEX CONCURRENTLY ON keyed (b);
ALTER TABLE keyed ALTER a DROP NOT NULL; UPDATE keyed SET a = NULL;
ALTER TABLE keyed ADD id serial PRIMARY KEY; UPDATE keyed SET c = id;
DROP INDEX CONCURRENTLY keyed_b_idx;
ALTER TABLE keyed ADD UNIQUE (c) DEFERRABLE;
BEGIN; UPDATE keyed SET c = 10 - c; ALTER TABLE keyed ALTER c TYPE text; COMMIT;
SQL

$one->sql('CREATE INDEX mine ON t (v); CREATE INDEX ON keyed (b)');
$two->sql('CREATE INDEX theirs ON t (at)');
migrates(<<'SQL', 'indexes that only one node has');
SET ROLE nobody; DROP INDEX IF EXISTS theirs; RESET ROLE;
ALTER INDEX mine RENAME TO gone; DROP INDEX gone; CREATE INDEX theirs ON t (at);
CREATE UNIQUE INDEX ON keyed (b); DROP INDEX keyed_b_idx;
SQL

migrates(<<'SQL', 'what event triggers do');
CREATE TABLE audit (id serial PRIMARY KEY, tag text);
CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO audit (tag) VALUES (tg_tag);
  IF tg_tag = 'CREATE TABLE' THEN ALTER TABLE watched ADD extra int; INSERT INTO watched VALUES (1, 1); END IF;
END$$;
CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit();
ALTER EVENT TRIGGER audit ENABLE ALWAYS;
CREATE TABLE watched (id int PRIMARY KEY);
DROP EVENT TRIGGER audit;
SQL
is($two->rows('audit') . $two->rows('watched'), '(1,"CREATE TABLE") (9,"ALTER TABLE")(1,1)', 'is done once');

# The second node is far ahead, among what would be the first one's new values.
migrates('CREATE SEQUENCE s; CREATE TABLE drawn (id bigint)', 'a sequence');
$two->sql("INSERT INTO drawn SELECT nextval('s') FROM generate_series(1, 50)");
migrates('ALTER SEQUENCE s INCREMENT 3', 'that gets another increment');
$group->on_all("INSERT INTO drawn SELECT nextval('s') FROM generate_series(1, 50)");
is($group->differences . $one->sql('SELECT count(DISTINCT id) FROM drawn'), 150, 'gives no value twice');

my ($status) = $group->migrate('CREATE TABLE first (id int); BEGIN; CREATE TABLE second (id int); SELECT 1 / 0');

is($status, 3, 'the exit status is that of the command');
$two->sql('INSERT INTO first VALUES (1)');
is($group->differences . $two->sql("SELECT to_regclass('second')"), '', 'half a migration leaves the nodes equal');
is((run_program('migrate', $one, '--', './no such command'))[0], 127, 'a command that does not exist');
is((run_program('migrate', $one, '--', 'sh', '-c', 'kill $$'))[0], 143, 'one that is killed');

$one->sql('CALL retain.begin_migration(); ALTER TABLE first ADD v int; CALL retain.end_migration()');
$two->sql('INSERT INTO first VALUES (2, 2)');
is($group->differences, '', 'a migration in SQL');

my $count = $one->sql('SELECT retain._ddl_count()');

$group->migrate(
	'BEGIN; SAVEPOINT s; GRANT SELECT ON first TO PUBLIC; ROLLBACK TO s; GRANT SELECT ON first TO PUBLIC;
	 REVOKE ALL ON first FROM PUBLIC; COMMIT; BEGIN; DROP TABLE first; ROLLBACK; CREATE INDEX ON first (v)');
is(join(' ', $group->on_all("SELECT retain._ddl_count() - $count")), '1 1', 'each node counts the transactions that change the schema');
$count++;
like(
	(run_command([ qw(pg_dump --schema-only --binary-upgrade), $two->connstr('postgres') ]))[0],
	qr/^COMMENT ON PUBLICATION pg_retain IS 'DDL transactions: $count';/m,
	'and pg_upgrade gets the number');
is(join('', $group->on_all("SELECT finding, object FROM retain.check('3 min') WHERE finding <> 'gap'")), '', 'no findings');

done_testing();
