
# Copyright (c) 2025, PostgreSQL Global Development Group

# Crashes, promotion and lost state
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $pair =
  Retain::Pair->create(subscriber => { conf => 'wal_writer_delay = 10s' });
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('INSERT INTO t SELECT generate_series(1, 20), 0');
$pair->subscribe;

my $id = 0;

sub race
{
	$id++;
	return $pair->race("UPDATE t SET v = 1 WHERE id = $id",
		"DELETE FROM t WHERE id = $id", @_);
}

SKIP:
{
	skip 'injection points are not available', 16
	  unless ($ENV{enable_injection_points} // '') eq 'yes';

	$sub->sql('CREATE EXTENSION injection_points');

	foreach my $phase (qw(ask drain flush idle))
	{
		foreach my $victim ($pub, $sub)
		{
			my $name = $victim->name . " crashes in phase $phase";
			my $point = "retention-$phase";

			$sub->sql(
				"SELECT injection_points_attach('$point', 'wait');
				 SELECT pg_current_xact_id()");
			$sub->wait_for_event('logical replication apply worker', $point);

			my $offset = $sub->log_offset;
			my $horizon = $pair->status('horizon_xid');

			$id++;
			$pub->sql("UPDATE t SET v = 1 WHERE id = $id");
			$sub->sql("DELETE FROM t WHERE id = $id; VACUUM t");
			$victim->crash;
			$sub->sql(
				"VACUUM t;
				 SELECT injection_points_detach('$point');
				 SELECT injection_points_wakeup('$point')") if $victim == $pub;

			is( $pair->status(
					"age(horizon_xid) <= age('$horizon'::xid), incomplete_since"),
				't|',
				"$name: no step back and no gap");
			$pair->wait_for_horizon;

			# A publisher that has crashed must not repeat earlier updates.
			is($pair->verdict($offset), 'update_deleted', "$name: detected");
		}
	}
}

# The horizon passes XIDs that a crash hands out again.
$pair->wait_for_horizon(
	$sub->sql(
		'BEGIN; SELECT pg_current_xact_id() \g /dev/null
		 ROLLBACK;' x 50 . 'BEGIN; SELECT pg_current_xact_id(); ROLLBACK'));
$pub->stop;
$sub->crash;
is($pair->status('horizon_age >= 0'), 't', 'the horizon is not in the future');
$pub->start;
is(race(), 'update_deleted', 'a reused XID is protected');

my $file = $sub->data_dir . '/pg_replslot/pg_conflict_detection/xid_horizons';

sub damage
{
	open my $fh, '+<', $file or die "$file: $!";
	seek $fh, 40, 0 or die "$file: $!";
	print $fh 'damage';
	close $fh;
	return;
}

foreach my $case ([ 'missing', sub { unlink $file or die "$file: $!" } ],
	[ 'damaged', \&damage ])
{
	my ($name, $spoil) = @$case;
	my $verdict = race(
		then => sub {
			$sub->stop;
			$spoil->();
			$sub->start;
			$pair->wait_for_status(
				'retention_active AND incomplete_since IS NOT NULL');
			$sub->sql('VACUUM t');
		});

	is($verdict, 'update_missing', "a $name file loses the delete");
	like($pair->verdict_log, qr/retention state was missing/, 'and says so');
	$pair->wait_until_ready;
}

$pair->stall;
$sub->stop;
$sub->backup_fs_cold('cold');

my $standby = Retain::Node->new('standby');

$standby->init_from_backup($sub, 'cold');
$standby->set_standby_mode;
$standby->start;
$standby->promote;
$pair = $pair->another(subscriber => $standby);
$pair->wait_for_status('retention_active');
is($pair->status('incomplete_reason'),
	'', 'a copy of a stopped server is promoted without a gap');
$pair->release;
$pair->wait_until_ready;
is(race(), 'update_deleted', 'detection goes on after it');

done_testing();
