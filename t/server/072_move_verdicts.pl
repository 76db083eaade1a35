
# Copyright (c) 2025, PostgreSQL Global Development Group

# Tombstones that have moved to the store give the verdicts that they gave before.
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create(
	subscriber => { conf => 'conflict_retention_move_delay = 0' });
my ($pub, $sub) = $pair->nodes;
my $icu =
  $sub->sql("SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'") eq 't';

$pair->on_both(
	"CREATE EXTENSION citext;
	 CREATE TYPE pair AS (a int, b int);
	 CREATE TYPE mood AS ENUM ('low', 'high');
	 CREATE DOMAIN amount AS numeric");
$pair->on_both(
	"CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = off)"
) if $icu;

# A key's type, how the publisher and the subscriber spell it, and whether it moves
my @keys = (
	[ 'int2', '-1', '-1', 1 ],
	[ 'oid', '4000000000', '4000000000', 1 ],
	[ 'int8', '-5000000000', '-5000000000', 1 ],
	[ 'numeric', '1.0', '1.000', 1 ],
	[ 'amount', '1.0', '1.000', 1 ],
	[ 'numeric[]', '{1.0}', '{1.00}', 1 ],
	[ 'float8', '0', '-0', 1 ],
	[ 'interval', '1 day', '24 hours', 1 ],
	[ 'bpchar', 'a', 'a  ', 1 ],
	[ 'citext', 'KEY', 'key', 1 ],
	[ 'jsonb', '{"a": 1.0}', '{"a": 1}', 1 ],
	[ 'numrange', '[1.0,2)', '[1,2.0)', 1 ],
	[ 'mood', 'high', 'high', 1 ],
	[ 'money', '1', '1', 1 ],
	[ 'varbit', '101', '101', 1 ],
	[ 'name', 'n', 'n', 1 ],
	[ 'text STORAGE EXTERNAL', ('k' x 2500) x 2, 1 ],
	$icu ? [ 'text COLLATE caseless', 'KEY', 'key', 1 ] : (),
	[ 'tsvector', 'a b', 'b a', 0 ],
	[ 'pair', '(1,2)', '(1,2)', 0 ]);

foreach my $i (keys @keys)
{
	my ($type, $theirs, $ours) = @{ $keys[$i] };

	$pair->on_both("CREATE TABLE key$i (id $type PRIMARY KEY, v int)");
	$pub->sql("INSERT INTO key$i VALUES ('$theirs', 0)");
	$sub->sql("INSERT INTO key$i VALUES ('$ours', 0)");
}
$pair->on_both(
	'CREATE TABLE t (id int PRIMARY KEY, v int, note varchar(10));
	 CREATE TABLE wide (id text PRIMARY KEY, big text STORAGE EXTERNAL);
	 CREATE TABLE keyless (v int, spare int, doc json, big text STORAGE EXTERNAL);
	 ALTER TABLE keyless REPLICA IDENTITY FULL');
$pub->sql('ALTER TABLE keyless DROP spare, DROP doc');
$pair->subscribe(with => 'copy_data = off');

sub moved
{
	my ($table) = @_;

	return $sub->sql("SELECT count(*) - count(ctid) FROM retain.deleted_rows('$table')");
}

my @moved;

$pair->race(
	join('', map { "UPDATE key$_ SET v = 1;" } keys @keys),
	join('', map { "DELETE FROM key$_;" } keys @keys),
	then => sub {
		$sub->sql('VACUUM');
		@moved = map { moved("key$_") } keys @keys;
	});
foreach my $i (keys @keys)
{
	my ($verdict) = $pair->verdict_log =~ /"public\.key$i": conflict=(\w+)/;

	is("$verdict $moved[$i]", "update_deleted $keys[$i][3]", "a key of type $keys[$i][0]");
}

# Of two rows that the publisher updates, one was deleted here and has moved, and
# the other never was here.  Return the verdicts, with a "?" for one in a gap.
my $id = 0;

sub verdicts_after
{
	my ($action) = @_;

	$id += 2;
	$pub->sql("INSERT INTO t (id, v) VALUES ($id, 0), ($id + 1, 0)");
	$pair->wait_until_ready;
	$sub->sql("DELETE FROM t WHERE id = $id + 1");
	$pair->wait_for_horizon;
	$pair->race(
		"UPDATE t SET v = 1 WHERE id = $id; UPDATE t SET v = 1 WHERE id = $id + 1",
		"DELETE FROM t WHERE id = $id; VACUUM t",
		then => sub {
			moved('t') == 1 or die 'the row has not moved';
			ref $action ? $action->() : $sub->sql($action);
		});
	my (undef, @entries) = split /conflict=update_/, $pair->verdict_log;

	return join ' ', map { (/^(\w+)/)[0] . (/may have been deleted/ ? '?' : '') } @entries;
}

is(verdicts_after($_), 'deleted missing', $_)
  foreach (
	'VACUUM FREEZE',
	'VACUUM FULL',
	'CLUSTER t USING t_pkey',
	'REINDEX TABLE t',
	'REINDEX TABLE CONCURRENTLY t',
	'ALTER TABLE t ADD extra int DEFAULT 5, ALTER note TYPE text',
	'ALTER TABLE t DROP extra',
	'BEGIN; TRUNCATE t; ROLLBACK; VACUUM',
	'BEGIN; DROP EXTENSION pg_retain; ROLLBACK',
	'REINDEX TABLE CONCURRENTLY retain._tombstones');
is(verdicts_after(sub { $sub->crash }), 'deleted missing', 'a crash');

# What loses the store's rows says so.
is(verdicts_after($_), 'missing? missing?', $_)
  foreach (
	'TRUNCATE t',
	'ALTER TABLE t ALTER id TYPE bigint',
	'REFRESH MATERIALIZED VIEW retain._tombstones WITH NO DATA',
	'DROP EXTENSION pg_retain; CREATE EXTENSION pg_retain');
like($pair->verdict_log, qr/store of moved tombstones was dropped, emptied or renamed/, 'with the cause');

my $hide_loss = 'ALTER MATERIALIZED VIEW retain._tombstones RENAME TO away;
	REFRESH MATERIALIZED VIEW retain.away WITH NO DATA;
	ALTER MATERIALIZED VIEW retain.away RENAME TO _tombstones;';

is(verdicts_after($hide_loss), 'missing? missing?', 'a loss that nothing announced');
is( verdicts_after("$hide_loss INSERT INTO t VALUES (-1); DELETE FROM t WHERE id = -1; VACUUM t"),
	'missing? missing?',
	'which another move does not cover up');

# This is all that a server without moves reads of the label.
is( verdicts_after(
		q{UPDATE pg_seclabel SET label = substring(label FROM '^(?:\S+ ){9}\S+')
		  WHERE objoid = 't'::regclass}),
	'missing? missing?',
	'an earlier release sees a gap');

# Without a key, the row is compared as the table is by now.
my $big = "repeat('b', 5000)";

foreach my $change (
	[ 'SELECT', 'SELECT', 'update_deleted' ],
	[ 'SELECT', 'ALTER TABLE keyless DROP spare', 'update_deleted' ],
	[
		'ALTER TABLE keyless ADD c int DEFAULT 7',
		'ALTER TABLE keyless ADD c int DEFAULT 7; VACUUM FULL keyless',
		'update_deleted'
	],
	[
		'ALTER TABLE keyless ADD d int DEFAULT 1',
		'ALTER TABLE keyless ADD d int DEFAULT 2',
		'update_missing'
	])
{
	my ($theirs, $ours, $expected) = @$change;

	$id++;
	$pub->sql("INSERT INTO keyless (v, big) VALUES ($id, $big)");
	$pair->wait_until_ready;
	is( $pair->race(
			"$theirs; UPDATE keyless SET v = 0 WHERE v = $id",
			'UPDATE keyless SET v = -v; DELETE FROM keyless',
			then => sub {
				$sub->sql('VACUUM keyless');
				moved('keyless') == 2 or die 'the rows have not moved';
				$sub->sql($ours);
			}),
		$expected,
		"a keyless table: $ours");
}

# A column that the publisher lacks is no part of a row's identity.
$sub->sql('ALTER TABLE keyless ADD own int DEFAULT 5');
foreach my $case (
	[ 'no index', 'SELECT' ],
	[ 'a new index', 'CREATE INDEX CONCURRENTLY with_own ON keyless (v, own)' ],
	[ 'an old index', 'SELECT' ],
	[ 'a move', 'VACUUM keyless; DROP INDEX with_own' ])
{
	my ($name, $then) = @$case;

	$id += 2;
	$pub->sql("INSERT INTO keyless (v, big) VALUES ($id, $big), ($id + 1, $big)");
	$pair->wait_until_ready;
	is( $pair->race(
			"UPDATE keyless SET v = 0 WHERE v IN ($id, $id + 1)",
			"DELETE FROM keyless WHERE v = $id",
			then => $then),
		'update_deleted',
		"a column of our own, and $name");
}
$sub->sql('DELETE FROM keyless; ALTER TABLE keyless DROP own');
$id++;

# An older XID deletes a tombstone's out-of-line value, and a third transaction
# keeps the cutoff between the two.
foreach my $case (
	[ 'keyless', 'v', 'UPDATE keyless SET v = -v', 'DELETE FROM keyless', 'VACUUM keyless' ],
	[ 'keyless', 'v', 'DELETE FROM keyless', 'CLUSTER keyless USING by_v', 'VACUUM keyless' ],
	[ 'wide', 'id', "UPDATE wide SET id = 'x'", 'DELETE FROM wide', 'REINDEX TABLE wide' ],
	[ 'wide', 'id', "UPDATE wide SET id = 'x'", 'DELETE FROM wide', 'CLUSTER wide USING wide_pkey' ])
{
	my ($table, $column, $by_newer, $by_older, $afterwards) = @$case;
	my ($older, $between) = map { $sub->background_psql('postgres') } 1 .. 2;

	$id++;
	$sub->sql('CREATE INDEX IF NOT EXISTS by_v ON keyless (v)');
	$pub->sql("INSERT INTO $table ($column, big) VALUES ($id, $big)");
	$pair->wait_until_ready;
	is( $pair->race(
			"UPDATE $table SET big = 'new' WHERE $column = '$id'",
			"INSERT INTO $table ($column) VALUES (-1); DELETE FROM $table WHERE $column = '-1'",
			then => sub {
				$_->query_safe('BEGIN; SELECT pg_current_xact_id()') for $older, $between;
				$sub->sql($by_newer);
				$older->query_safe("$by_older; COMMIT");
				$sub->sql("VACUUM $table");
				$_->quit for $older, $between;
				$sub->sql($afterwards);
			}),
		'update_deleted',
		"$by_newer, then an older $by_older, then $afterwards");
}

# When the hashes in the store no longer fit, it is read once and not for each row.
my $reads = "SELECT pg_stat_get_tuples_fetched('retain._tombstones_idx'::regclass)";
my $reads_before;

$pub->sql('INSERT INTO wide SELECT generate_series(1001, 2000)');
$pair->wait_until_ready;
is( $pair->race(
		"UPDATE wide SET big = '' WHERE id::int BETWEEN 1001 AND 1050",
		'DELETE FROM wide; VACUUM wide; ALTER TABLE wide ALTER id TYPE text COLLATE "POSIX"',
		then => sub { $reads_before = $sub->sql($reads) }),
	join(',', ('update_deleted') x 50),
	'a key with another collation');
$pair->reconnect;
cmp_ok($sub->sql($reads) - $reads_before, '<', 2000, 'takes one pass over the store');

# Each subscription has its own horizon, and disregards its own deletes.
my $other = $pair->another(name => 'other');

$pub->sql('INSERT INTO t (id, v) VALUES (1000, 0), (1001, 0)');
$pair->wait_until_ready;
$other->subscribe(for => 'TABLE t', with => 'copy_data = off');
$other->stall;
$pub->sql('UPDATE t SET v = 1 WHERE id >= 1000; DELETE FROM t WHERE id = 1000');
$pair->catch_up;
$sub->sql('DELETE FROM t WHERE id = 1001; VACUUM t');
$pair->wait_for_horizon;
$sub->sql('VACUUM');
is(moved('t'), 2, 'the store keeps what one of two subscriptions needs');

my $offset = $sub->log_offset;

$pub->sql('UPDATE t SET v = 2 WHERE id = 1001');
is($pair->verdict($offset), 'update_missing', 'the other does not see it');

# A standby has the store.
$pair->stall;
$sub->backup('backup');

my $standby = Retain::Node->new('standby');

$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;
$sub->wait_for_replay_catchup($standby);
$sub->stop('immediate');
$standby->promote;
$other = $other->another(subscriber => $standby);
$other->release;
is( $other->verdict(0),
	'update_deleted,update_deleted,delete_missing,update_deleted',
	'after a failover');

done_testing();
