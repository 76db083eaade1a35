
# Copyright (c) 2025, PostgreSQL Global Development Group

# Batched table synchronization from unpatched publishers, under writes
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my @versions = Retain::Node::stock_versions();

plan skip_all => 'STOCK_BINDIRS names no server' unless @versions;

my $sub = Retain::Node->create('subscriber');

plan skip_all => 'the server lacks the tablesync-reuse series'
  unless $sub->has_setting('max_tables_per_sync_worker');

my @plain = map { "t$_" } 1 .. 20;
my @tables = (@plain, qw(filtered narrow parted owned), '"it\'s ""odd"""');
my $schema = join('',
	map { "CREATE TABLE $_ (id int, v int);" } grep { $_ ne 'parted' } @tables)
  . 'CREATE TABLE parted (id int, v int) PARTITION BY LIST (id);
	 CREATE TABLE leaf PARTITION OF parted DEFAULT;';

# A query that sums up all tables, with the given substitutes for some
sub digest
{
	my %instead = @_;

	return join '', map {
		'SELECT count(*), sum(id), sum(v) FROM ' . ($instead{$_} // $_) . ';'
	} @tables;
}

$sub->sql('CREATE ROLE alice');

foreach my $version (@versions)
{
	my $db = "db$version";
	my $pair = Retain::Pair->create(
		prefix => "v$version",
		publisher => { stock => $version },
		subscriber => $sub,
		db => $db);
	my ($pub) = $pair->nodes;
	my ($filter, $columns) =
	  $version >= 15 ? ('WHERE (id % 2 = 0)', '(id)') : ('', '');

	$_->sql("CREATE DATABASE $db") foreach $pub, $sub;
	$pair->on_subscriber('CREATE EXTENSION pg_retain');
	$pair->on_both($schema);
	$pair->on_publisher(
		'CREATE TABLE stop ();' . join '',
		map { "INSERT INTO $_ SELECT generate_series(-9, 0), 1;" } @tables);

	# Every row records who wrote it.
	$pair->on_subscriber(
		join('',
			map { "ALTER TABLE $_ ADD who name DEFAULT current_user;" } @tables)
		  . 'ALTER TABLE owned OWNER TO alice');

	# The tables have no keys, so a change applied twice leaves a second row.
	my $inserts = join '', map { "INSERT INTO $_ VALUES (i, 1);" } @tables;
	my $writer = $pub->background_psql($db);

	$writer->query_until(
		qr/started/, qq{\\echo started
		DO \$\$ DECLARE i int := 0; BEGIN
		  WHILE NOT EXISTS (SELECT FROM stop) LOOP
			i := i + 1; $inserts PERFORM pg_sleep(0.01); COMMIT;
		  END LOOP;
		END \$\$;\n});
	$pub->wait_until('SELECT max(id) > 0 FROM t1', 't', $db);

	my $offset = $pub->log_offset;
	my $list = join ', ', map {
		"$_ " . ({ filtered => $filter, narrow => $columns }->{$_} // '')
	} @tables;

	$pair->subscribe(
		for => "TABLE $list WITH (publish_via_partition_root)",
		with => 'retain_dead_tuples = off, binary, two_phase = '
		  . ($version >= 15 ? 'on' : 'off'));
	$pair->on_publisher('INSERT INTO stop DEFAULT VALUES');
	$writer->query_safe('SELECT');
	$writer->quit;
	$pair->catch_up;

	my %published = (filtered => "filtered $filter");

	$published{narrow} = '(SELECT id, NULL::int AS v FROM narrow) n'
	  if $columns;
	is( $pair->on_subscriber(digest()),
		$pair->on_publisher(digest(%published)),
		"$version: every published row and column arrives once");
	is( $pair->on_subscriber(
			"SELECT DISTINCT who FROM owned;
			 SELECT count(*) FROM ("
			  . join(' UNION ALL ', map { "TABLE $_" } @plain)
			  . ") t WHERE who = 'alice'"),
		"alice\n0",
		"$version: each table is written as its owner");

	my @slots = $pub->log_since($offset) =~
	  /command: CREATE_REPLICATION_SLOT "pg_\d+_sync/g;

	cmp_ok(scalar @slots, '<=', 8, "$version: 25 tables share a few slots");
	is( $pub->sql('SELECT slot_name FROM pg_replication_slots')
		  . $sub->sql(
			q{SELECT roname FROM pg_replication_origin WHERE roname ~ '^pg_\d+_'}
		  ),
		'sub',
		"$version: no sync slot or origin is left");

	if ($version >= 15)
	{
		$sub->wait_until("SELECT subtwophasestate FROM pg_subscription", 'e');
		$pair->on_publisher(
			"BEGIN; INSERT INTO t20 VALUES (0); PREPARE TRANSACTION 'p'");
		$pair->catch_up;
		is($sub->sql('SELECT count(*) FROM pg_prepared_xacts'),
			1, "$version: two_phase takes effect");
		$pair->on_publisher("COMMIT PREPARED 'p'");
		$pair->catch_up;
	}

	$pair->unsubscribe;
	$pub->stop;
}

done_testing();
