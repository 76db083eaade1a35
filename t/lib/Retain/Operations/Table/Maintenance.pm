
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Maintenance - commands that move or freeze rows, or build indexes

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Maintenance;

use strict;
use warnings FATAL => 'all';

my @keyed = qw(narrow wide ranged bounded);
my %harmless = (tables => [ @keyed, 'keyless' ], transparent => 1);

# As pg_repack does it: copy the live rows to a table with the same column
# numbers, and exchange the files of the two in the catalogs.
my $swap_files = <<'SQL';
LOCK TABLE {t};
SELECT format('CREATE TABLE copy_{n} (%s)', string_agg(format('%I %s', attname,
         CASE WHEN attisdropped THEN 'int' ELSE format_type(atttypid, atttypmod) END), ', ' ORDER BY attnum)),
       'ALTER TABLE copy_{n} ' || string_agg(format('DROP %I', attname), ', ') FILTER (WHERE attisdropped)
FROM (SELECT attnum, attisdropped, atttypid, atttypmod,
             CASE WHEN attisdropped THEN 'dropped_' || attnum ELSE attname END AS attname
      FROM pg_attribute WHERE attrelid = '{t}'::regclass AND attnum > 0) a \gexec
INSERT INTO copy_{n} SELECT * FROM {t};
WITH pair (one, other) AS (
  VALUES ('{t}'::regclass, 'copy_{n}'::regclass), ('copy_{n}', '{t}')
), toast AS (
  UPDATE pg_depend SET refobjid = other FROM pair, pg_class c
  WHERE c.oid = one AND classid = 'pg_class'::regclass AND objid = c.reltoastrelid
)
UPDATE pg_class c
SET (relfilenode, reltablespace, reltoastrelid, relfrozenxid, relminmxid) =
    (o.relfilenode, o.reltablespace, o.reltoastrelid, o.relfrozenxid, o.relminmxid)
FROM pair, pg_class o WHERE c.oid = one AND o.oid = other;
REINDEX TABLE {t};
DROP TABLE copy_{n}
SQL

# The same for the key's index alone, given a new one
my $swap_index_files = <<'SQL';
LOCK TABLE {t};
UPDATE pg_class c SET relfilenode = o.relfilenode
FROM (VALUES ('{t}_pkey'::regclass, 'index_{n}'::regclass), ('index_{n}', '{t}_pkey')) pair (one, other),
     pg_class o
WHERE c.oid = one AND o.oid = other;
DROP INDEX index_{n}
SQL

my @operations = (
	{
		name => 'VACUUM FULL',
		%harmless,
		weight => 3,
		everywhere => ['VACUUM FULL {t}']
	},
	{
		name => 'VACUUM FREEZE',
		%harmless,
		weight => 3,
		everywhere => ['VACUUM (FREEZE, ANALYZE) {t}']
	},
	{
		name => 'CLUSTER',
		%harmless,
		tables => [qw(narrow wide)],
		weight => 2,
		everywhere => ['CLUSTER {t} USING {t}_pkey']
	},
	{
		name => 'CLUSTER of partitions',
		%harmless,
		tables => [qw(ranged bounded)],
		since => 15,
		everywhere => ['CLUSTER {t} USING {t}_pkey']
	},
	{
		name => 'CREATE INDEX',
		%harmless,
		everywhere => ['CREATE INDEX ON {t} (v); CREATE INDEX ON {t} (id)']
	},
	{
		name => 'CREATE and DROP INDEX CONCURRENTLY',
		%harmless,
		tables => [qw(narrow wide keyless)],
		unblocked => 1,
		everywhere => [
			'CREATE INDEX CONCURRENTLY IF NOT EXISTS index_{n} ON {t} (id, v)',
			'DROP INDEX CONCURRENTLY index_{n}'
		]
	},
	{
		name => 'REINDEX',
		%harmless,
		weight => 2,
		everywhere => ['REINDEX TABLE {t}']
	},
	{
		name => 'REINDEX CONCURRENTLY',
		%harmless,
		tables => \@keyed,
		unblocked => 1,
		weight => 2,
		everywhere => ['REINDEX TABLE CONCURRENTLY {t}']
	},
	{
		name => 'swap the files',
		tables => [qw(narrow wide)],
		expect => 'anything',
		quiet => 'convergence',
		weight => 2,
		somewhere => [$swap_files]
	},
	{
		name => 'swap the files of the key',
		tables => [qw(narrow wide)],
		expect => 'anything',
		quiet => 'convergence',
		unblocked => 1,
		somewhere => [
			'CREATE UNIQUE INDEX CONCURRENTLY index_{n} ON {t} (id)',
			$swap_index_files
		]
	});

sub operations
{
	return @operations;
}

1;
