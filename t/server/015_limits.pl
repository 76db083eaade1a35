
# Copyright (c) 2025, PostgreSQL Global Development Group

# Retention stops in every kind of stall, and resumes by itself
use strict;
use warnings FATAL => 'all';
use Retain::Pair;
use Test::More;

my $template = Retain::Pair->create;
my ($pub, $sub) = $template->nodes;
my $limit = "max_retention_duration = '2s'";
my $other_pub = Retain::Node->create('other');
my $session;

# Each stall has a database and a subscription, so they all run at once.
my %stalls = (
	disabled => {
		cause => 'disabled',
		begin => sub { shift->stall },
		end => sub { shift->release },
	},
	down => {
		cause => 'no worker',
		publisher => $other_pub,
		begin => sub { $other_pub->stop },
		end => sub { $other_pub->start },
	},
	failing => {
		cause => "(no worker|publisher's reply|apply lag)",
		begin => sub {
			my ($pair) = @_;
			$pair->on_subscriber('INSERT INTO gate VALUES (1)');
			$pair->on_publisher('INSERT INTO gate VALUES (1)');
		},
		end => sub { shift->on_subscriber('DELETE FROM gate') },
	},
	blocked => {
		cause => 'apply lag: worker is waiting for a lock',
		begin => sub {
			$session = $sub->background_psql('blocked');
			$session->query_safe('BEGIN; LOCK gate IN EXCLUSIVE MODE');
			shift->on_publisher('INSERT INTO gate VALUES (1)');
		},
		end => sub { $session->quit },
	},
	syncing => {
		cause => 'sync of table public.late',
		begin => sub {
			my ($pair) = @_;
			$pair->on_both(
				'CREATE TABLE late (id int PRIMARY KEY);
				 INSERT INTO late VALUES (1)');
			$pair->alter('REFRESH PUBLICATION');
		},
		end => sub { shift->on_subscriber('DELETE FROM late') },
	});
my @names = sort keys %stalls;

$sub->configure(wal_retrieve_retry_interval => '300ms');
foreach my $name (@names)
{
	my $pair = $stalls{$name}{pair} = $template->another(
		publisher => $stalls{$name}{publisher} // $pub,
		name => $name,
		db => $name);

	$_->sql("CREATE DATABASE $name") for $pair->nodes;
	$pair->on_both(
		'CREATE TABLE gate (id int PRIMARY KEY);
		 CREATE TABLE t (id int PRIMARY KEY, v int);
		 INSERT INTO t SELECT generate_series(1, 9), 0');
	$pair->subscribe(with => 'copy_data = off');
}

foreach my $stall (@stalls{@names})
{
	$stall->{begin}->($stall->{pair});
	$stall->{pair}->on_subscriber('SELECT pg_current_xact_id()');
	$stall->{pair}->wait_for_status('waiting_for', qr/$stall->{cause}/);
	$stall->{pair}->alter("SET ($limit)");
}

foreach my $name (@names)
{
	my $pair = $stalls{$name}{pair};

	$pair->wait_for_status('retention_active', 'f');
	like(
		$sub->log_since(0),
		qr/WARNING:  subscription "$name" has stopped.*\n.*waiting for: $stalls{$name}{cause}/,
		"$name: stops, and names the cause");
	is($pair->status('stops, incomplete_since IS NOT NULL'),
		'1|t', "$name: declares a gap");
}
is($sub->wait_until('SELECT xmin IS NULL FROM retain.slot'),
	't', 'the slot holds nothing');

my $pair = $stalls{disabled}{pair};

$pair->race('UPDATE t SET v = 1 WHERE id = 1', 'DELETE FROM t WHERE id = 1');
like(
	$pair->verdict_log,
	qr/may have been deleted.*max_retention_duration/,
	'a delete during the stop is forgotten, which the verdict admits');

$_->{end}->($_->{pair}) for @stalls{@names};
foreach my $name (@names)
{
	ok( $stalls{$name}{pair}
		  ->wait_for_status('retention_active AND incomplete_since IS NULL'),
		"$name: resumes, and closes the gap");
	$stalls{$name}{pair}->alter('SET (max_retention_duration = 0)');
	$stalls{$name}{pair}->stall if $name ne 'disabled';
}
$pair->wait_until_ready;
is( $pair->race('UPDATE t SET v = 1 WHERE id = 2', 'DELETE FROM t WHERE id = 2'),
	'update_deleted',
	'detection is back');

$pair->stall;
$sub->sql('SELECT pg_current_xact_id()');
my $since = $pair->wait_for_status('waiting_since', qr/./);
$sub->crash;
is($pair->status('waiting_since'), $since, 'the clock survives a crash');

$sub->configure(conflict_retention_max_xid_age => 100);
$sub->sql('SELECT pg_current_xact_id();' x 100);
$pair->wait_for_status('retention_active', 'f');
like($pair->status('incomplete_reason'), qr/xid_age/, 'the age is capped');
$pair->release;
ok($pair->wait_for_status('retention_active'), 'and retention resumes');

$sub->configure(track_commit_timestamp => 'off');
$sub->restart;
is( $pair->status('retention_active, waiting_for'),
	'f|setting track_commit_timestamp',
	'a restart without commit timestamps stops retention');
like(
	$sub->log_since(0),
	qr/has stopped retaining.*\n.*"track_commit_timestamp"/,
	'and says so');
$sub->configure(track_commit_timestamp => 'on');
$sub->restart;
ok($pair->wait_for_status('retention_active AND incomplete_since IS NULL'),
	'a restart with them resumes it');

done_testing();
