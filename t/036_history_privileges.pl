
# Copyright (c) 2025, PostgreSQL Global Development Group

# Who sees what in retain.conflicts
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	subscriber => { conf => 'shared_preload_libraries = pg_retain' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both(
	q(CREATE SCHEMA s;
	  CREATE TABLE s.t (id int PRIMARY KEY, secret text)));
$pub->sql('CREATE TABLE p (id int PRIMARY KEY)');
$sub->sql(
	q(CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
	  CREATE TABLE p1 PARTITION OF p DEFAULT));
$pub->sql("INSERT INTO s.t VALUES (1, 'old'); INSERT INTO p VALUES (1)");

# The history needs no retention.
$pair->subscribe(with => 'copy_data = off, retain_dead_tuples = off');
$pub->sql("UPDATE s.t SET secret = 'hush'; DELETE FROM p");
$pair->catch_up;
$sub->sql('CREATE ROLE reader; CREATE ROLE watcher IN ROLE pg_monitor');

sub seen_by
{
	my ($role, $setup) = @_;

	return $sub->sql(
		"BEGIN; $setup; SET ROLE $role;
		 SELECT string_agg(concat_ws(' ', relname, key, remote_row->>'secret'),
						   ', ' ORDER BY relname)
		 FROM retain.conflicts; ROLLBACK");
}

my $usage = 'GRANT USAGE ON SCHEMA s TO reader';
my $select = "$usage; GRANT SELECT ON s.t TO reader";
my $policy = 'ALTER TABLE s.t ENABLE ROW LEVEL SECURITY';
my $drop = 'ALTER TABLE s.t DROP secret';
my $t = 't {"id": 1} hush';

foreach my $case (
	[ 'no privilege', $usage, '' ],
	[ 'SELECT', $select, $t ],
	[ 'no USAGE on the schema', 'GRANT SELECT ON s.t TO reader', '' ],
	[ 'some columns', "$usage; GRANT SELECT (id) ON s.t TO reader", '' ],
	[
		'all columns', "$usage; GRANT SELECT (id, secret) ON s.t TO reader",
		$t
	],
	[ 'row security', "$select; $policy", '' ],
	[ 'row_security = off', "$select; $policy; SET row_security = off", '' ],
	[ 'BYPASSRLS', "$select; $policy; ALTER ROLE reader BYPASSRLS", $t ],
	[ 'a partitioned table', 'GRANT SELECT ON p TO reader', 'p1 {"id": 1}' ],
	[
		'a detached partition',
		'GRANT SELECT ON p TO reader; ALTER TABLE p DETACH PARTITION p1', ''
	],
	[ 'a dropped partition', 'GRANT SELECT ON p TO reader; DROP TABLE p1', '' ],
	[
		'a dropped column',
		"$usage; GRANT SELECT (id) ON s.t TO reader; $drop",
		't {"id": 1}'
	],
	[ 'SELECT granted after the drop', "$drop; $select", 't {"id": 1}' ],
	[
		'a new column of the same name',
		"$drop, ADD secret text; $select",
		't {"id": 1}'
	],
	[ 'a renamed column', "$select; ALTER TABLE s.t RENAME secret TO x", $t ],
	[ 'a dropped key', "$select; ALTER TABLE s.t DROP id", 't {} hush' ],
	[ 'a dropped table', "$select; DROP TABLE s.t", '' ])
{
	is(seen_by('reader', $case->[1]), $case->[2], $case->[0]);
}

is(seen_by('watcher', ''), 'p1, t', 'pg_monitor sees no row contents');
is( seen_by('NONE', $drop),
	"p1 {\"id\": 1}, $t",
	'a superuser sees dropped columns');
is( seen_by('NONE', 'DROP TABLE s.t, p'),
	"p1 {\"id\": 1}, $t",
	'a superuser sees the entries of dropped tables');

$sub->sql('GRANT pg_read_all_data TO reader; ANALYZE retain._conflict_log');
like(
	$sub->error('SET ROLE reader; TABLE retain._conflict_log'),
	qr/has not been populated/,
	'no grant opens the storage');
is( $sub->sql(
		"SELECT count(*) FROM pg_stats
		 WHERE schemaname = 'retain' AND attname IN ('key', 'local_row', 'remote_row')"
	),
	0,
	'no statistics on row contents');

done_testing();
