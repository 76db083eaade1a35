
# Copyright (c) 2025, PostgreSQL Global Development Group

# Retention during and after a batched table synchronization
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $sub = Retain::Node->create('subscriber',
	conf => "max_sync_workers_per_subscription = 1\nconflict_node_id = 2");

plan skip_all => 'the server lacks the tablesync-reuse series'
  unless $sub->has_setting('max_tables_per_sync_worker');

$sub->configure(sync_batch_copy_timeout => 0);

my $pair = Retain::Pair->create(subscriber => $sub);
my @tables = map { "t$_" } 1 .. 4;

$pair->on_both(join '',
	map { "CREATE TABLE $_ (id int PRIMARY KEY, v int);" } @tables);
$pair->on_publisher(join '',
	map { "INSERT INTO $_ VALUES (1, 0), (2, 0);" } @tables);

# Hold the copy of the last table, whichever that is.
$sub->sql(
	q{CREATE SEQUENCE copied;
	  CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
	  BEGIN
		IF nextval('public.copied') > 6 THEN
		  PERFORM pg_advisory_xact_lock_shared(1);
		END IF;
		RETURN NEW;
	  END $$;} . join '',
	map {
		"CREATE TRIGGER gate BEFORE INSERT ON $_ FOR EACH ROW EXECUTE FUNCTION gate();
		 ALTER TABLE $_ ENABLE ALWAYS TRIGGER gate;"
	} @tables);

my $at_gate =
  "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
my $a_follower = "SELECT srrelid::regclass FROM pg_subscription_rel
	WHERE srsubstate = 'f' AND srsublsn IS NOT NULL LIMIT 1";
my $gate = $sub->background_psql('postgres');

$gate->query_safe('SELECT pg_advisory_lock(1)');
$pair->subscribe(wait => 0);
$sub->wait_until($at_gate);

my $follower = $sub->sql($a_follower);
my $offset = $sub->log_offset;

# The apply worker passes this update, so it falls to the batch's catch-up.
$pair->on_publisher("UPDATE $follower SET v = 1 WHERE id = 1");
my $xid = $sub->sql(
	"DELETE FROM $follower WHERE id = 1 RETURNING pg_current_xact_id()::xid");

$pair->catch_up;
$pair->wait_for_status("waiting_for LIKE 'sync of table %'");
$sub->sql('VACUUM');
is($pair->status("age(horizon_xid) >= age('$xid'::xid)"),
	't', 'the horizon waits for the batch');

$gate->quit;
$pair->wait_until_ready;
is($pair->verdict($offset), 'update_deleted',
	'the sync worker detects the conflict in a table that joined its batch');

is( $pair->race(
		"UPDATE $follower SET v = 1 WHERE id = 2",
		"DELETE FROM $follower WHERE id = 2"),
	'update_deleted',
	'so does the apply worker afterwards');

# Start over under last-write-wins, counting the copied rows from this number,
# and wait until the gate holds the copy.
sub resolve_and_hold
{
	my ($first_row) = @_;

	$pair->unsubscribe;
	$sub->sql("ALTER SEQUENCE copied RESTART $first_row; TRUNCATE "
		  . join(', ', @tables));
	$gate = $sub->background_psql('postgres');
	$gate->query_safe('SELECT pg_advisory_lock(1)');
	$pair->subscribe(
		for => 'TABLE ' . join(', ', @tables),
		with => 'conflict_resolution = last_write_wins',
		wait => 0);
	$sub->wait_until($at_gate);
	return;
}

# The same batch under last-write-wins, resumed without its first table
resolve_and_hold(1);
$follower = $sub->sql($a_follower);

my $head = $sub->sql(
	"SELECT srrelid::regclass FROM pg_subscription_rel
	 WHERE srsubstate = 'f' AND srsublsn IS NULL");

$pair->on_publisher("UPDATE $follower SET v = 3");
$sub->sql("UPDATE $follower SET v = 4 WHERE id = 1");
$pair->catch_up;
$pair->on_publisher("ALTER PUBLICATION sub DROP TABLE $head");
$sub->configure(max_sync_workers_per_subscription => 0);
$pair->alter('REFRESH PUBLICATION');
$sub->sql("DROP TABLE $head");
$sub->configure(max_sync_workers_per_subscription => 1);
$gate->quit;
$pair->wait_until_ready;
is($sub->sql("TABLE $follower ORDER BY id"),
	"1|4\n2|3", 'the last write wins while a batch catches up');

# A table that joins a batch is checked like the first.
@tables = grep { $_ ne $head } @tables;
resolve_and_hold(7);
$follower = $sub->sql(
	"SELECT srrelid::regclass FROM pg_subscription_rel WHERE srsubstate = 'i' LIMIT 1");
$sub->sql("ALTER TABLE $follower DROP CONSTRAINT ${follower}_pkey");
$gate->quit;
is( $sub->wait_until(
		"SELECT string_agg(srrelid::regclass::text, ' ') FROM pg_subscription_rel
		 WHERE srsubstate <> 'r' HAVING count(*) <= 1", qr/./),
	$follower,
	'a table without a key is refused, and the others get ready');

done_testing();
