
# Copyright (c) 2025, PostgreSQL Global Development Group

# The losing row reads back exactly from retain.conflicts
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	subscriber => {
		conf => "shared_preload_libraries = pg_retain
			datestyle = 'SQL, DMY'
			intervalstyle = sql_standard
			extra_float_digits = 0"
	});
my ($pub, $sub) = $pair->nodes;

# Column, value, and what kind of JSON the entry has for it
my @cases = (
	[ 'jsonb', 'null', 'string' ],
	[ 'jsonb', '"null"', 'string' ],
	[ 'jsonb', '{"a": [null]}', 'object' ],
	[ 'json', '{"b":1,  "a":2, "a":3}', 'string' ],
	[ 'json', '"\u0000"', 'string' ],
	[ 'document', '{"b":1,"a":2}', 'string' ],
	[ 'jsonb[]', '{"null",NULL,[1]}', 'string' ],
	[ 'int[]', '[0:1]={1,2}', 'string' ],
	[ 'int[]', '{{1,NULL},{3,4}}', 'array' ],
	[ 'int[]', '{}', 'array' ],
	[ 'list[]', '{"{1}","{2,3}"}', 'string' ],
	[ 'float8', '0.30000000000000004', 'number' ],
	[ 'float8', '-0', 'string' ],
	[ 'float4[]', '{-0,NaN}', 'string' ],
	[ 'numeric', '1.500', 'number' ],
	[ 'bool', 't', 'boolean' ],
	[ 'text', '"a\\', 'string' ],
	[ 'mood', 'sad', 'string' ],
	[ 'person', '(1,sad)', 'string' ],
	[ 'person', '(1,)', 'object' ],
	[ 'daterange', '[2025-01-02,2025-03-04)', 'string' ],
	[ 'interval', '-1 days -02:00:00', 'string' ]);

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY)');
$pub->sql('INSERT INTO t SELECT generate_series(0, ' . $#cases . ')');
$sub->sql(
	q(CREATE TYPE mood AS ENUM ('sad');
	  CREATE FUNCTION mood_json(mood) RETURNS json RETURN '{"mood": 1}'::json;
	  CREATE CAST (mood AS json) WITH FUNCTION mood_json;
	  CREATE TYPE person AS (id int, m mood);
	  CREATE DOMAIN document AS json CHECK (json_typeof(VALUE) = 'object');
	  CREATE DOMAIN list AS int[];)
	  . join '',
	map {
		"ALTER TABLE t ADD c$_ $cases[$_][0];
		 INSERT INTO t (id, c$_) VALUES ($_, '$cases[$_][1]');"
	} 0 .. $#cases);
$pair->subscribe(with => 'copy_data = off, retain_dead_tuples = off');
$pair->stall;
$pub->sql('DELETE FROM t WHERE id >= 0');
$sub->configure('pg_retain.overwrite_interval' => 0);
$pair->release;
$pair->catch_up;

foreach my $i (0 .. $#cases)
{
	my ($type, $value, $kind) = @{ $cases[$i] };
	my (undef, $out, $err) = $sub->psql(
		'postgres',
		"SET datestyle = 'ISO, MDY'; SET intervalstyle = postgres;
		 SET extra_float_digits = 1;
		 SELECT c$i, jsonb_typeof(local_row->'c$i')
		 FROM retain.conflicts, retain.populate_record(NULL::t, local_row)
		 WHERE key = '{\"id\": $i}'");

	is("$out$err", "$value|$kind", "$type $value");
}

is( $sub->sql(
		q(SELECT retain.populate_record('(1,sad)'::person, '{"id": null}'),
				 retain.populate_record(NULL::person, NULL) IS NULL)),
	'(,sad)|t',
	'missing columns come from the first argument');
like(
	$sub->error("SELECT retain.populate_record(1, '{}')"),
	qr/type integer is not the row type of a table/,
	'no row type');
like(
	$sub->error("SELECT retain.populate_record(NULL::t, '[]')"),
	qr/must be a JSON object/,
	'no object');

done_testing();
