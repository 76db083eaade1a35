
# Copyright (c) 2025, PostgreSQL Global Development Group

# Which DDL a node refuses, outside a migration and within one.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Pair;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2, conf => 'allow_in_place_tablespaces = on');
my ($one, $two) = $group->nodes;

$group->on_all('CREATE ROLE app LOGIN');
$one->sql('CREATE TABLE excluded (id int PRIMARY KEY); GRANT ALL ON SCHEMA public TO app');
must_run('init', $one, '--name=a', '--exclude-table=excluded');
$one->sql(<<'SQL');
CREATE TABLE t (id int PRIMARY KEY, v int);
CREATE UNIQUE INDEX only_once ON t (v);
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id);
CREATE VIEW v AS TABLE t;
CREATE UNLOGGED TABLE own (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 1);
SQL
$group->form;
is($two->rows('t'), '(1,1)', 'a node that is alone takes DDL, and its new tables join');

like($two->error($_), qr/on a node of a group outside a migration.*HINT:  Run it through "pg_retain migrate"/s, $_)
  for 'CREATE TABLE n (id int)', 'ALTER TABLE t ADD n int', 'ALTER TABLE t ADD IF NOT EXISTS n int', 'DROP TABLE own',
  'CREATE UNIQUE INDEX CONCURRENTLY ON t (id, v)', 'DROP INDEX CONCURRENTLY only_once', 'SELECT 1 INTO n',
  'GRANT SELECT ON t TO app', "COMMENT ON TABLE t IS 'x'", 'ALTER VIEW v SET (security_barrier)', 'CREATE SCHEMA n',
  'DO $$BEGIN CREATE TYPE n AS (a int); END$$', 'ALTER TABLE parted DETACH PARTITION part',
  'CREATE TEMP TABLE n (); DROP TABLE n, own', 'CREATE EXTENSION citext',
  'CREATE TEMP TABLE n (id int); CREATE POLICY p ON t USING (id IN (TABLE n))';
like($two->error('TRUNCATE part'), qr/without the rest of its table/, 'TRUNCATE of a partition');
like($two->error('EXPLAIN ANALYZE SELECT 1 INTO n'), qr/would create a relation/, 'EXPLAIN ANALYZE');
like($two->error('SET ROLE app; SET pg_retain.local_ddl = on'), qr/permission denied/, 'the override is for superusers');

is($two->error("SET client_min_messages = warning; $_"), '', $_)
  for 'VACUUM FULL t; ANALYZE; CLUSTER t USING t_pkey; ALTER TABLE t SET WITHOUT CLUSTER; REINDEX TABLE CONCURRENTLY t',
  'REFRESH MATERIALIZED VIEW m; REFRESH MATERIALIZED VIEW CONCURRENTLY m; TRUNCATE parted',
  'CREATE INDEX CONCURRENTLY i ON t (v); ALTER INDEX i RENAME TO j; DROP INDEX CONCURRENTLY j',
  'ALTER TABLE t SET (fillfactor = 50); ALTER TABLE t RESET (fillfactor); CREATE STATISTICS s ON id, v FROM t; DROP STATISTICS s',
  'CREATE TABLE IF NOT EXISTS t (); DROP TABLE IF EXISTS n; ALTER TABLE t ADD IF NOT EXISTS v int',
  'CREATE ROLE n; DROP ROLE n; CREATE PUBLICATION n FOR TABLE t; DROP PUBLICATION n; ALTER EXTENSION pg_retain UPDATE',
  'SET pg_retain.local_ddl = on; CREATE TABLE n (); DROP TABLE n';

my $temporary = <<'SQL';
CREATE TEMP TABLE n (LIKE t INCLUDING ALL); ALTER TABLE n ADD w serial; CREATE UNIQUE INDEX ON n (w);
CREATE VIEW nv AS TABLE n; GRANT SELECT ON n TO app; COMMENT ON COLUMN n.w IS 'x'; ALTER SEQUENCE n_w_seq RESTART;
CREATE FUNCTION pg_temp.f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'; COMMENT ON FUNCTION pg_temp.f IS 'x';
CREATE TRIGGER f AFTER INSERT ON n EXECUTE FUNCTION pg_temp.f(); CREATE TYPE pg_temp.e AS ENUM ();
SELECT 1 INTO TEMP n2; DROP TABLE n CASCADE;
SQL

is($two->error("SET client_min_messages = warning; $temporary"), '', 'temporary objects');
is(($group->migrate($temporary))[0], 0, 'likewise in a migration');

sub refused
{
	my ($sql, $reason) = @_;

	return like(scalar $group->migrate($sql), $reason, $sql);
}

$one->sql(
	"CREATE ROLE here; CREATE TABLESPACE here LOCATION ''; ALTER DATABASE postgres OWNER TO app; ALTER ROLE app SUPERUSER");
refused($_, qr/belong to each node's server/)
  for 'CREATE ROLE n', 'GRANT here TO app', "CREATE TABLESPACE n LOCATION ''", 'ALTER DATABASE postgres SET jit = off';
refused($_, qr/On the node of subscription "pg_retain_b", role "here" does not exist/)
  for 'GRANT SELECT ON t TO here', 'ALTER TABLE t OWNER TO here', 'CREATE POLICY p ON t TO here';
refused('CREATE INDEX ON t (v) TABLESPACE here', qr/tablespace "here" does not exist/);
refused('SET ROLE app; CREATE TABLE n ()', qr/role "app" lacks SUPERUSER/);
$one->sql('ALTER ROLE app NOSUPERUSER');
refused('SET ROLE app; CREATE SCHEMA n', qr/role "app" lacks CREATE on the database/);

refused('CREATE TEMP TABLE n (a int); CREATE TABLE n2 (LIKE n)', qr/both temporary objects and others/);
refused('CREATE FUNCTION pg_temp.f(int) RETURNS int RETURN $1; ALTER TABLE excluded ALTER id TYPE int8 USING pg_temp.f(id)',
	qr/both temporary objects and others/);
refused('PREPARE p AS WITH d AS (DELETE FROM t RETURNING *) TABLE d; CREATE TABLE n AS EXECUTE p',
	qr/prepared statement that writes/);
refused('ALTER TABLE own SET LOGGED', qr/each node has its own rows/);
refused('ALTER TABLE parted ATTACH PARTITION excluded FOR VALUES IN (1)', qr/each node has its own rows/);
refused('ALTER TABLE part OWNER TO app; ALTER TABLE parted OWNER TO app; REVOKE INSERT ON parted FROM app',
	qr/applied as role "app", which lacks a privilege/);
refused('ALTER TABLE part SET UNLOGGED', qr/It is unlogged/);
refused('ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES excluded NOT VALID', qr/"excluded", which is not replicated/);
refused('CREATE TABLE n (id int PRIMARY KEY DEFERRABLE)', qr/is deferrable/);
refused('BEGIN; CREATE TABLE n (a int UNIQUE, b int UNIQUE); INSERT INTO n VALUES (1); ALTER TABLE n ADD PRIMARY KEY (a)',
	qr/could not be replicated in this shape/);
refused(
	"BEGIN; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'INSERT INTO public.parted VALUES (1) RETURNING 1';
	 CREATE MATERIALIZED VIEW n AS SELECT f()",
	qr/would do so on every node/);

refused('CREATE TABLE n (id oid GENERATED ALWAYS AS (tableoid) STORED)', qr/from tableoid/);
refused(<<'SQL', qr/would make unique index "failed" valid.*dropping index public.failed/s);
\set ON_ERROR_STOP off
INSERT INTO t VALUES (7, 7);
CREATE UNIQUE INDEX CONCURRENTLY failed ON t ((id * 0));
DELETE FROM t WHERE id = 7;
REINDEX TABLE t;
SQL

# An extension whose files only the first node finds
my $files = PostgreSQL::Test::Utils::tempdir();

mkdir "$files/extension" or die "mkdir: $!";
append_to_file("$files/extension/mine.control", "default_version = '1'\n");
append_to_file("$files/extension/mine--1.sql", "CREATE TABLE settings (v int); INSERT INTO settings VALUES (1);\n");
$one->configure(extension_control_path => "\$system:$files");
refused('CREATE EXTENSION mine', qr/version 1 of extension "mine" is not available/);
$two->configure(extension_control_path => "\$system:$files");
is($group->migrate('CREATE EXTENSION mine') . $two->sql('TABLE settings'), 1, 'one that both have runs on each');
is($group->differences, '', 'all that has left the nodes equal');

# A link whose owner is no superuser
$group->on_all('CREATE ROLE linker LOGIN; GRANT pg_create_subscription TO linker; GRANT ALL ON DATABASE postgres TO linker');
$two->sql('ALTER SUBSCRIPTION pg_retain_a SET (password_required = false)');
is($group->migrate(
		'BEGIN; ALTER TABLE t OWNER TO linker; ALTER TABLE parted OWNER TO linker; ALTER TABLE part OWNER TO linker; COMMIT'),
	'',
	'tables change their owner');
$two->sql('ALTER SUBSCRIPTION pg_retain_a OWNER TO linker');
refused('CREATE TABLE n ()', qr/the owner of subscription "pg_retain_a" cannot SET ROLE/);

my $follower = Retain::Pair->create(publisher => $one, subscriber => { conf => 'shared_preload_libraries = pg_retain' });

$two->sql('ALTER SUBSCRIPTION pg_retain_a OWNER TO CURRENT_USER');
$follower->on_subscriber('CREATE TABLE t (id int PRIMARY KEY, v int)');
$follower->subscribe(for => 'TABLE t', with => 'conflict_resolution = last_write_wins');
$group->migrate('CREATE TABLE n (); INSERT INTO t VALUES (2, 2)');
$follower->catch_up;
is($follower->on_subscriber("SELECT count(*), to_regclass('n') FROM t; ALTER TABLE t ADD own int"),
	'2|', 'a subscription made by hand gets rows alone, and its database takes DDL');

done_testing();
