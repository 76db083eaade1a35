
# Copyright (c) 2025, PostgreSQL Global Development Group

# A batch that meets a faulty table or loses its slot, with each kind of publisher
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $sub = Retain::Node->create('subscriber',
	conf => 'max_sync_workers_per_subscription = 1');

plan skip_all => 'the server lacks the tablesync-reuse series'
  unless $sub->has_setting('max_tables_per_sync_worker');

$sub->configure(sync_batch_copy_timeout => 0);

my @tables = map { "t$_" } 1 .. 12;
my $contents = join '', map { "TABLE $_ ORDER BY id;" } @tables;
my $unready = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'";

# Hold the copy of the last table, whichever that is.
$sub->sql(
	q{CREATE SEQUENCE copied;
	  CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
	  BEGIN
		IF nextval('public.copied') > 22 THEN
		  PERFORM pg_advisory_xact_lock_shared(1);
		END IF;
		RETURN NEW;
	  END $$;
	  CREATE PUBLICATION onward FOR ALL TABLES;} . join '',
	map {
		"CREATE TABLE $_ (id int PRIMARY KEY, v int);
		 CREATE TRIGGER gate BEFORE INSERT ON $_ FOR EACH ROW EXECUTE FUNCTION gate();
		 ALTER TABLE $_ ENABLE REPLICA TRIGGER gate;"
	} @tables);

# Subscribe, and leave changes for the catch-up.  $before is run on the emptied
# subscriber.  Returns the gate's session.
sub hold_batch
{
	my ($pair, $before) = @_;
	my $gate = $sub->background_psql('postgres');

	$sub->sql('ALTER SEQUENCE copied RESTART');
	$pair->on_both('TRUNCATE ' . join ', ', @tables);
	$pair->on_publisher(join '',
		map { "INSERT INTO $_ VALUES (1, 0), (2, 0);" } @tables);
	$sub->sql($before) if $before;
	$gate->query_safe('SELECT pg_advisory_lock(1)');
	$pair->subscribe(wait => 0);
	$sub->wait_until(
		"SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
	);
	$pair->on_publisher(
		join '',
		map {
			"UPDATE $_ SET v = 1; DELETE FROM $_ WHERE id = 2; INSERT INTO $_ VALUES (3, 0);"
		} @tables);
	$pair->catch_up;
	return $gate;
}

sub copied_table
{
	my ($role) = @_;
	my $null = $role eq 'head' ? 'NULL' : 'NOT NULL';

	return $sub->sql(
		"SELECT srrelid::regclass FROM pg_subscription_rel
		 WHERE srsubstate = 'f' AND srsublsn IS $null LIMIT 1");
}

foreach my $version (undef, Retain::Node::stock_versions())
{
	my $name = $version // 'patched';
	my $pair = Retain::Pair->create(
		prefix => "v$name",
		publisher => $version ? { stock => $version } : {},
		subscriber => $sub);
	my ($pub) = $pair->nodes;

	$pub->sql(join '',
		map { "CREATE TABLE $_ (id int PRIMARY KEY, v int);" } @tables);

	my $gate = hold_batch($pair);
	my $faulty = copied_table('follower');

	$sub->sql("INSERT INTO $faulty VALUES (3, -1)");
	$gate->quit;
	$sub->wait_until($unready, 1);
	is(copied_table('head'), $faulty,
		"$name: a unique violation holds back its table alone");
	$sub->sql("DELETE FROM $faulty WHERE id = 3");
	$pair->wait_until_ready;
	is($sub->sql($contents), $pub->sql($contents),
		"$name: which then catches up");
	$pair->unsubscribe;

	$gate = hold_batch($pair,
		"SELECT pg_create_logical_replication_slot('onward', 'pgoutput')");
	my $head = copied_table('head');

	$pub->sql(
		"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		 WHERE slot_name <> 'sub'");
	$gate->quit;
	$sub->wait_until($unready, 1);
	my $others = join '',
	  map { "TABLE $_ ORDER BY id;" } grep { $_ ne $head } @tables;
	is($sub->sql($others), $pub->sql($others),
		"$name: a lost slot holds back the first table alone");

	# In a pair, the deletes that undid the copies must not travel back.
	is( $sub->sql(
			"SELECT origin, count(data) FILTER (WHERE get_byte(data, 0) = ascii('D'))
			 FROM unnest('{any,none}'::text[]) origin
			   LEFT JOIN pg_logical_slot_peek_binary_changes('onward', NULL, NULL,
				 'proto_version', '1', 'publication_names', 'onward',
				 'origin', origin) ON true
			 GROUP BY 1 ORDER BY 1"),
		"any|22\nnone|0",
		"$name: rows are deleted under the batch's origin");
	$sub->sql("SELECT pg_drop_replication_slot('onward')");
	$pair->unsubscribe;
	$pub->stop;
}

done_testing();
