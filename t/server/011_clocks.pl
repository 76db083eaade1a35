
# Copyright (c) 2025, PostgreSQL Global Development Group

# Clocks that differ delay the horizon, but never apply or a verdict
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $sub = Retain::Node->create('subscriber');

$sub->sql('CREATE TABLE t (id int PRIMARY KEY, v int)');

# Each publisher has a database of its own, so they can wait side by side.
my @pairs;
foreach my $stock (0, Retain::Node::stock_versions())
{
	my $db = "db$stock";
	my $pair = Retain::Pair->create(
		prefix => "${db}_",
		publisher => { stock => $stock },
		subscriber => $sub,
		name => "sub$stock",
		db => $db);

	$_->sql("CREATE DATABASE $db") for $pair->nodes;
	$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
	$pair->on_publisher('INSERT INTO t SELECT generate_series(1, 10), 0');
	push @pairs, $pair->subscribe;
}

my $id = 0;

foreach my $shift (-0.005, 0.005, 5, -5)
{
	$id++;
	foreach my $pair (@pairs)
	{
		my ($pub) = $pair->nodes;
		my $name = "$pair->{name}, clock off by $shift s";

		$pub->set_clock($shift);
		$pub->restart;
		is( $pair->race(
				"UPDATE t SET v = 1 WHERE id = $id",
				"DELETE FROM t WHERE id = $id"),
			'update_deleted',
			"$name: detected");
		next if $shift > -1;

		$sub->sql('SELECT pg_current_xact_id()');
		$pair->wait_for_status('waiting_for', "publisher's clock");

		my $xid = $sub->sql('SELECT pg_current_xact_id()');

		$pair->on_publisher('INSERT INTO t VALUES (100, 0)');
		$sub->wait_until('SELECT count(*) FROM t WHERE id = 100',
			'1', $pair->{db});
		is($pair->status("age(horizon_xid) >= age('$xid'::xid)"),
			't', "$name: apply goes on while the round waits");
	}

	my $xid = $sub->sql('SELECT pg_current_xact_id()');

	foreach my $pair (@pairs)
	{
		$pair->wait_for_horizon($xid);
		ok( $pair->status("round(extract(epoch FROM clock_difference))") == int($shift)
			  || $pair->wait_for_clock_difference($shift),
			"$pair->{name}: advances and shows the difference");
	}
}
$_->alter('DISABLE') for @pairs;

# A delete applied from a publisher whose clock is ahead counts as later than
# the updates that another publisher commits meanwhile.
my $ahead = Retain::Pair->create(
	prefix => 'ahead_',
	publisher => { clock => 3600 },
	subscriber => $sub,
	name => 'ahead');
my ($pub) = $pairs[0]->nodes;
my $other = $ahead->another(publisher => $pub, name => 'other');

$pub->set_clock(0);
$pub->restart;
foreach my $pair ($other, $ahead)
{
	$pair->on_publisher('CREATE TABLE t (id int PRIMARY KEY, v int)');
	$pair->on_publisher('INSERT INTO t VALUES (1, 0)');
}
$other->subscribe;
$ahead->subscribe(with => 'copy_data = off, retain_dead_tuples = off');

my $applied_after = $sub->sql('SELECT now()');

$ahead->on_publisher('DELETE FROM t');
$sub->wait_until('SELECT count(*) FROM t', '0');
$sub->sql('VACUUM t');

my $offset = $sub->log_offset;

$other->on_publisher('UPDATE t SET v = 1');
is($other->verdict($offset), 'update_deleted',
	'a delete stamped in the future is kept');
$sub->sql('CREATE TABLE flushes_wal ()');
$sub->crash;
$other->wait_for_horizon;
is( $other->status(
		"last_advance > timestamptz '$applied_after' + interval '10 s'"),
	't',
	'also across a crash, but not for the whole hour');

done_testing();
