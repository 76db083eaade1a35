
# Copyright (c) 2025, PostgreSQL Global Development Group

# A stream that does not go on where the data left off
use strict;
use warnings FATAL => 'all';

use File::Path qw(rmtree);
use PostgreSQL::Test::RecursiveCopy;
use Retain::Divergence;
use Retain::Group;
use Retain::Pair;
use Test::More;

my $group =
  Retain::Group->create(2, conf => 'conflict_retention_min_interval = 10ms');
my ($node_a, $node_b) = $group->nodes;
my $to_b = $group->link($node_a, $node_b);
my $to_a = $group->link($node_b, $node_a);

$group->on_all(
	'CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1), (2)');
$group->subscribe;

# Each node has confirmed all of the other's WAL, and neither writes more.
sub come_to_rest
{
	my $confirmed =
	  "SELECT pg_current_wal_insert_lsn() FROM pg_replication_slots
	   WHERE confirmed_flush_lsn >= pg_current_wal_flush_lsn()";
	my ($before, $after) = ('', 'none');

	foreach (1 .. 100)
	{
		return 1 if $before eq $after;
		($before, $after) =
		  ($after, join ' ', map { $_->wait_until($confirmed, qr/./) } $group->nodes);
	}
	return 0;
}

ok(come_to_rest(), 'confirming positions comes to an end');
foreach my $node ($group->nodes)
{
	$node->crash;
	$group->settle;
	come_to_rest();
	$node->restart;
}
converges($group, 't', '(1,) (2,)', 'a slot that is rightly ahead is no loss');

# Run the code with b's data as they are, and then put those back.
sub restore_after
{
	my ($code) = @_;
	my $copy = $node_b->basedir . '/copy';

	$node_b->stop;
	PostgreSQL::Test::RecursiveCopy::copypath($node_b->data_dir, $copy);
	chmod 0700, $copy or die "cannot chmod: $!";
	$node_b->start;
	$code->();
	$to_a->stall;
	$node_b->stop;
	rmtree($node_b->data_dir);
	rename $copy, $node_b->data_dir or die "cannot restore: $!";
	$node_b->start;
	return;
}

restore_after(
	sub {
		$node_a->sql('DELETE FROM t WHERE id = 1');
		$node_b->sql('INSERT INTO t VALUES (3)');
		$group->settle;
		come_to_rest();
	});
$node_a->sql('INSERT INTO t VALUES (4)');
$node_b->sql('INSERT INTO t VALUES (5)');
accept_gap($to_a, 'the subscription changed');
reports(
	$group,
	'accepted_gap:t publisher_rewound:t stream_skipped:t',
	'a restored node lacks what it had sent and confirmed');
is( $node_a->rows('t'),
	'(2,) (3,) (4,) (5,)',
	'what it writes afterwards is not passed over');

# By the time that a looks, b's WAL is longer than it was.
$to_b->stall;
restore_after(
	sub {
		$node_b->sql('INSERT INTO t VALUES (6)');
		$to_a->catch_up;
	});
$node_b->sql(
	'SELECT pg_current_xact_id();' x 20 . 'SELECT pg_switch_wal(); CHECKPOINT');
reports($group, 'publisher_rewound:t', 'a loss that no position shows');

sub replace_slot
{
	my ($link, $meanwhile) = @_;
	my ($publisher) = $link->nodes;

	$link->stall;
	$publisher->sql($meanwhile);
	$link->release;
	$link->catch_up;
	return;
}

my $new_slot = "SELECT pg_drop_replication_slot('a_to_b'); DELETE FROM t;
	SELECT pg_create_logical_replication_slot('a_to_b', 'pgoutput')";

replace_slot($to_b, $new_slot);
reports($group, 'stream_skipped:t', 'a slot that is made anew');
replace_slot($to_b,
	"INSERT INTO t VALUES (7);
	 SELECT pg_replication_slot_advance('a_to_b', pg_current_wal_lsn())");
reports($group, 'stream_skipped:t', 'a slot that is advanced');
$node_b->restart;
reports($group, '', 'each loss is reported once');

foreach my $version (Retain::Node::stock_versions())
{
	my $one_way = Retain::Pair->create(
		prefix => "v$version",
		name => 'a_to_b',
		publisher => { stock => $version });
	my ($pub, $sub) = $one_way->nodes;
	my $causes = 'SELECT DISTINCT cause FROM retain.divergences';

	$one_way->on_both(
		'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL)');
	$one_way->subscribe;
	$pub->sql('INSERT INTO t VALUES (1); CREATE TABLE other ()');
	$pub->wait_for_catchup('a_to_b', 'flush', $pub->lsn('flush'));
	$_->crash for $sub, $pub;
	$one_way->catch_up;
	is($sub->sql($causes), '', "$version: crashes lose nothing");

	replace_slot($one_way, $new_slot);
	is($sub->sql($causes), 'stream_skipped', "$version: a new slot does");

	# A base backup is restored, and gets a slot that is past the last change.
	my $wal = 'CREATE TABLE x (); DROP TABLE x; SELECT pg_switch_wal();';
	my $restore = sub {
		$one_way->stall;
		$pub->stop;
		rmtree($pub->data_dir);
		rename $pub->backup_dir . '/backup', $pub->data_dir
		  or die "cannot restore: $!";
		$pub->start;
		$pub->sql(
			"$wal SELECT pg_create_logical_replication_slot('a_to_b', 'pgoutput')");
		$one_way->release;
		$one_way->catch_up;
	};

	is($sub->sql("SELECT retain.confirm_equal('a_to_b')"),
		2, "$version: which is dismissed for each table");
	$pub->backup('backup');
	$pub->sql('INSERT INTO t VALUES (2);' . $wal x 3);
	$pub->wait_for_catchup('a_to_b', 'flush', $pub->lsn('flush'));
	$restore->();
	is($sub->sql($causes), 'publisher_rewound', "$version: so does a restore");

	# This time the origin is past the end of the publisher's WAL.
	$pub->backup('backup');
	$pub->sql($wal x 3 . 'INSERT INTO t VALUES (3)');
	$one_way->catch_up;
	$restore->();
	$pub->sql('INSERT INTO t VALUES (4)');
	$one_way->catch_up;
	is($sub->sql('SELECT max(id) FROM t'), 4, "$version: later changes arrive");
	$_->stop for $sub, $pub;
}

done_testing();
