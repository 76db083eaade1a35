
# Copyright (c) 2025, PostgreSQL Global Development Group

# Version 1.0 of the extension under this library, and ALTER EXTENSION UPDATE
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(subscriber =>
	  { extension => 0, conf => 'shared_preload_libraries = pg_retain' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t VALUES (1, 0), (2, 0)');
$sub->sql(
	"CREATE EXTENSION pg_retain VERSION '1.0';
	 CREATE ROLE monitor IN ROLE pg_monitor;
	 CREATE ROLE reader;
	 GRANT SELECT ON retain.subscriptions TO reader;
	 GRANT EXECUTE ON FUNCTION retain.check TO reader;
	 CREATE VIEW my_subscriptions AS SELECT *, s AS whole FROM retain.subscriptions s;
	 CREATE VIEW my_findings AS SELECT * FROM retain.check();
	 GRANT SELECT ON my_subscriptions, my_findings TO monitor");
$pair->subscribe;
$pair->race('UPDATE t SET v = 1 WHERE id = 1', 'DELETE FROM t WHERE id = 1');
$sub->wait_until('SELECT count(*) FROM retain.conflicts', '1');

# These findings come from functions that take a row of retain.subscriptions.
$pair->stall;
$sub->sql('TRUNCATE t');

my $state = "SELECT conflict_type, key FROM retain.conflicts;
	SELECT has_table_privilege('reader', 'retain.subscriptions', 'SELECT'),
		   has_function_privilege('reader', 'retain.check'::regproc, 'EXECUTE');
	SET ROLE monitor;
	SELECT subname, (whole).waiting_for FROM my_subscriptions;
	SELECT relid, mode FROM retain.tables;
	SELECT finding, command FROM my_findings WHERE finding <> 'no_limit'";
my $expected = join "\n",
  'update_deleted|{"id": 1}', 't|t', 'sub|disabled', 't|deleted_rows',
  'gap|ALTER SUBSCRIPTION sub ENABLE;',
  'horizon_stalled|ALTER SUBSCRIPTION sub ENABLE;';

is($sub->sql($state), $expected, 'version 1.0 works');
$sub->sql('ALTER EXTENSION pg_retain UPDATE');
is($sub->sql("SELECT extversion FROM pg_extension WHERE extname = 'pg_retain'"),
	'1.1', 'the update leads to 1.1');
is($sub->sql($state), $expected, "it keeps history, grants and users' views");

$sub->sql('INSERT INTO t VALUES (3, 0)');
$pub->sql('INSERT INTO t VALUES (3, 1)');
$pair->release;
like(
	$sub->wait_until(
		"SELECT detail FROM retain.check('0') WHERE finding = 'apply_down'",
		qr/./),
	qr/conflict=insert_exists/,
	'the new finding is there');
is( $sub->wait_until(
		"SELECT count(*) > 0 FROM retain.conflicts WHERE outcome = 'error'"),
	't',
	'and the history goes on');

done_testing();
