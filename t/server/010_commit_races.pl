
# Copyright (c) 2025, PostgreSQL Global Development Group

# An UPDATE that has its commit timestamp, but cannot be sent yet
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

plan skip_all => 'injection points are not available'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $pair = Retain::Pair->create(
	publisher => { conf => "wal_writer_delay = 10s\nbgwriter_delay = 10s" });
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE t (id int PRIMARY KEY, v int)');
$pub->sql('CREATE EXTENSION injection_points');
$pub->sql('INSERT INTO t SELECT generate_series(1, 10), 0');
$pair->subscribe;

my $id = 0;

foreach my $case (
	[ 'COMMIT', '', 'COMMIT' ],
	[ 'asynchronous COMMIT', 'SET synchronous_commit = off', 'COMMIT' ],
	[ 'COMMIT PREPARED', "PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'" ])
{
	my ($name, $before, $commit) = @$case;
	my $session = $pub->background_psql('postgres');

	$id++;
	my $remote = $session->query_safe(
		"BEGIN; UPDATE t SET v = 1 WHERE id = $id RETURNING xmin; $before");
	$session->query_safe(
		"SELECT injection_points_set_local();
		 SELECT injection_points_attach('commit-after-timestamp', 'wait')");
	$session->query_until(qr/go/, "\\echo go\n$commit;\n");
	$pub->wait_for_event('client backend', 'commit-after-timestamp');

	my $offset = $sub->log_offset;
	my $xid = $sub->sql(
		"DELETE FROM t WHERE id = $id RETURNING pg_current_xact_id()");

	$pair->wait_for_status('waiting_for',
		"publisher's commit of transaction $remote");
	$sub->sql('VACUUM t');
	is($pair->status("age(horizon_xid) >= age('$xid'::xid)"),
		't', "$name holds the horizon");

	$pub->sql("SELECT injection_points_wakeup('commit-after-timestamp')");
	$session->quit;
	$pub->wait_until(
		"SELECT count(*) = 0 FROM pg_stat_activity
		 WHERE wait_event = 'commit-after-timestamp'");
	$pair->wait_for_horizon($xid);
	is($pair->verdict($offset), 'update_deleted', "$name is detected");
}

# The commit record stays in the WAL buffers unless somebody flushes it.  Once
# the horizon has passed the delete, the verdict must be in the log already,
# unless a round happened to fetch the update ahead of the delete.
foreach (1 .. 5)
{
	my $offset = $sub->log_offset;

	$id++;
	$pub->sql(
		"SET synchronous_commit = off; UPDATE t SET v = 1 WHERE id = $id");
	my ($xid, $seen) = split /\|/,
	  $sub->sql(
		"DELETE FROM t WHERE id = $id RETURNING pg_current_xact_id(), v");

	$pair->wait_for_horizon($xid);
	is( join(',', $sub->log_since($offset) =~ /conflict=(\w+_(?:deleted|missing))/g),
		$seen ? '' : 'update_deleted',
		'an unflushed commit is applied before the horizon passes');
}

done_testing();
