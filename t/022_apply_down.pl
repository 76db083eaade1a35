
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check(): apply that fails, and the error that it names
use strict;
use warnings FATAL => 'all';

use Retain::Check;
use Retain::Group;
use Test::More;

my $down = "finding = 'apply_down'";
my $working = 'apply_error IS NULL AND apply_down_since IS NULL';

my $group =
  Retain::Group->create(2, conf => 'logical_decoding_work_mem = 64kB');
my ($pub, $sub) = $group->nodes;
my $pair = $group->link($pub, $sub);
my $back = $group->link($sub, $pub);

# Wait until a subscription's workers have been started three more times.
sub wait_for_retries
{
	my ($node) = @_;

	$node->wait_for_log(qr/(?:worker for subscription [^\n]* has started.*){3}/s,
		$node->log_offset);
	return;
}

$group->on_all(
	'CREATE ROLE monitor IN ROLE pg_monitor;
	 CREATE TABLE "T t" (id int PRIMARY KEY, u int UNIQUE)');
$group->subscribe;
$pair->wait_for_status("$working AND apply_lag = '0'");
is(findings($sub, $down), '', 'a working pair has no finding');

# Both directions stuck on a unique conflict
$group->stall;
$pub->sql('INSERT INTO "T t" VALUES (1, 424242)');
$sub->sql('INSERT INTO "T t" VALUES (2, 424242)');
$group->release;
foreach my $node ($pub, $sub)
{
	my $command = wait_for_finding($node,
		qq{$down AND severity = 'error' AND object = 'public."T t"'
		   AND detail ~ 'conflict=insert_exists .*finished at'});

	ok($node->wait_until($command, qr/424242/),
		$node->name . ': the command shows the conflict');
}
is(findings($sub, "$down AND detail || command LIKE '%424242%'"),
	'', 'the finding shows no row');

my $since = $pair->status('apply_down_since');
wait_for_retries($sub);
is($pair->status('apply_down_since'), $since, 'reconnecting is no recovery');
ok($pair->wait_for_status('apply_lag >= now() - apply_down_since'),
	'the lag counts from the commit that is stuck');

my ($skip) = wait_for_finding($sub, "$down AND detail LIKE '%conflict=%'") =~
  /^-- (ALTER .* SKIP .*)$/m;
$sub->sql($skip);
$pair->wait_for_status("$working AND apply_lag = '0'");
is(findings($sub, $down), '', 'the SKIP that is offered works');
$back->stall;
$back->unsubscribe;
$pair->alter('SET (conflict_resolution = none, streaming = parallel)');

# An error in the walsender, with no transaction to show that it is over
$pair->on_both('CREATE TABLE filtered (id int PRIMARY KEY)');
my $filter = $pair->another(name => 'filtering');
$filter->subscribe(
	for => 'TABLE filtered WHERE (1 / id > 0)',
	with => 'copy_data = off');
$filter->stall;
$pub->sql('INSERT INTO filtered VALUES (0)');
$filter->release;
wait_for_finding($sub,
	"$down AND object = 'filtering' AND detail LIKE '%division by zero'");
$since = $filter->status('apply_down_since');
wait_for_retries($sub);
is($filter->status('apply_down_since'), $since, 'nor is a keepalive');
$filter->stall;
$filter->unsubscribe;

# The publisher goes away while nothing happens.
$pub->stop;
wait_for_finding($sub,
	"$down AND object = 'a_to_b' AND detail LIKE '%could not connect%'");
is($pair->status('apply_lag'), '', 'the lag is unknown without a publisher');
$sub->restart;
$pair->wait_for_status("apply_error LIKE '%could not connect%'");
$pub->start;
$pair->wait_for_status($working);
is(findings($sub, $down), '', 'catching up is a recovery');

# A parallel worker's error, not the leader's echo of it
$sub->sql('ALTER TABLE "T t" ADD CONSTRAINT small CHECK (id < 1000)');
$pub->sql('INSERT INTO "T t" SELECT generate_series(10, 5000)');
$sub->wait_for_log(qr/parallel apply worker exited due to error/);
unlike($pair->status('apply_error'),
	qr/exited due to error/, 'a parallel worker');

# A retry can fail early, while its predecessor still has the origin or slot.
$pair->wait_for_status(q{apply_error LIKE '%check constraint "small"'});

# disable_on_error
$pair->alter('SET (disable_on_error)');
$pair->wait_for_status('waiting_for', 'disabled');
my $disabled = "$down AND detail LIKE '%disabled because of an error%'";
is( $sub->sql(
		"SELECT object FROM retain.check() WHERE $disabled AND detail LIKE '%small%'"
	),
	'public."T t"',
	'disable_on_error is reported at once');
$sub->restart;
is(findings($sub, $disabled), 'error|apply_down|a_to_b', 'and after a restart');
$sub->sql('ALTER TABLE "T t" DROP CONSTRAINT small');
$sub->sql(wait_for_finding($sub, $disabled));
$pair->catch_up;
$pair->alter('SET (disable_on_error = off)');
$pair->stall;
is(findings($sub, $down), '', 'disabling by hand is no error');
$pair->release;

# A FATAL error, before the worker has read its subscription
$sub->sql('CREATE ROLE owner SUPERUSER');
$pair->alter('OWNER TO owner');
wait_for_finding($sub, "$down AND detail LIKE '%not permitted to log in'");
$sub->sql('ALTER ROLE owner LOGIN');
$pair->wait_for_status($working);

# An error from before the table is open, and one that is not logged
$sub->configure(log_min_messages => 'fatal');
$pub->sql('ALTER TABLE "T t" ADD c int; UPDATE "T t" SET c = 1 WHERE id = 10');
wait_for_finding($sub,
	qq{$down AND object = 'public."T t"' AND detail LIKE '%missing replicated column%'}
);
$sub->sql('ALTER TABLE "T t" ADD c int');
$sub->configure(log_min_messages => undef);
$pair->wait_for_status($working);

# Two tables that cannot be copied
$pair->on_both(
	"CREATE TABLE $_ (id int PRIMARY KEY); INSERT INTO $_ VALUES (1)")
  for qw(s1 s2);
$pair->alter('REFRESH PUBLICATION WITH (copy_data)');
wait_for_finding($sub,
	"$down AND object ~ '^public.s[12]' AND detail LIKE '%synchronize%duplicate key%'"
);
$pub->sql('INSERT INTO "T t" VALUES (3)');
$pair->catch_up;
isnt(findings($sub, $down), '', "the leader's commits do not hide a sync");
$sub->sql('DELETE FROM s1');
wait_for_finding($sub, "$down AND object = 'public.s2'");
$pub->sql('DROP TABLE s2');
$pair->refresh;
$pair->wait_for_status($working);
is(findings($sub, $down), '', 'one has been copied, and the other has left');

# A message in another encoding
$pair->on_both(
	"CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
my $latin = $pair->another(name => 'latin', db => 'latin');
$latin->on_both('CREATE TABLE U&"t\00e9" (id int PRIMARY KEY)');
$latin->subscribe(wait => 0, with => 'copy_data = off');
$latin->on_subscriber('INSERT INTO U&"t\00e9" VALUES (1)');
$latin->on_publisher('INSERT INTO U&"t\00e9" VALUES (1)');
wait_for_finding($sub, "$down AND datname = 'latin'");
is( findings($sub, $down),
	'error|apply_down|public."t?"',
	"another database's text is made valid");

done_testing();
