
# Copyright (c) 2025, PostgreSQL Global Development Group

# retain.check(): subscriptions and tables, with names that need quoting
use strict;
use warnings FATAL => 'all';

use Retain::Check;
use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;
my $schema = '"A ""b"';
my $odd = qq{$schema."t'\n;x"};

$sub->sql('CREATE ROLE monitor IN ROLE pg_monitor');
$pair->on_both(
	qq{CREATE SCHEMA $schema;
	   CREATE TABLE t (id int PRIMARY KEY);
	   CREATE TABLE $odd (j json, "select" int)});
$pub->sql(
	'CREATE TABLE uniq (a int, "B" int); CREATE TABLE parted (id int);
	 CREATE TABLE other_am (id int)');
$sub->sql(
	q{CREATE TABLE uniq (a int UNIQUE, "B" int NOT NULL UNIQUE);
	  CREATE TABLE parted (id int CONSTRAINT "The Key" PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)
	  PARTITION BY HASH (id);
	  CREATE TABLE leaf PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	  CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
	  CREATE TABLE other_am (id int PRIMARY KEY) USING other});
$pair->subscribe(with => 'origin = ANY');
$pair->alter('RENAME TO "My ""sub"');

# That restarts the worker, and any wait for it counts as a stall here.
$pair->another(name => 'My "sub')->wait_for_horizon;

is( findings($sub),
	join("\n",
		"warning|no_key|$odd",
		"warning|no_usable_index|$odd",
		'warning|no_limit|"My ""sub"',
		'warning|origin_any|"My ""sub"',
		'warning|deferrable_key|public.leaf',
		'warning|no_key|public.uniq',
		'info|not_heap|public.other_am'),
	'one row per finding');

mends($sub, "finding = '$_'", $_)
  foreach
  qw(not_heap no_usable_index deferrable_key no_key origin_any no_limit);
is( $sub->sql(
		"SELECT pg_get_constraintdef(oid) FROM pg_constraint
		 WHERE conrelid = 'uniq'::regclass AND contype = 'p'"),
	'PRIMARY KEY ("B")',
	'the key suggested is the one that cannot be null');

$sub->sql('ALTER SUBSCRIPTION "My ""sub" SET (max_retention_duration = 150)');
mends($sub, "finding = 'limit_too_short'", 'limit_too_short');
$sub->sql(q{ALTER SUBSCRIPTION "My ""sub" SET (max_retention_duration = '1h')});

# The short limit may have stopped retention.
$pair->another(name => 'My "sub')->wait_for_horizon;
$sub->sql('ALTER SUBSCRIPTION "My ""sub" DISABLE');
mends($sub, "detail LIKE '%waiting for: disabled'",
	'a disabled subscription');
$sub->sql('ALTER SUBSCRIPTION "My ""sub" RENAME TO sub');
$pair->wait_until_ready;
is($sub->sql('SELECT count(*) FROM retain.check()'), '0', 'nothing is left');

# Unpatched binaries add tables to a subscription without enrolling them.
$sub->sql("DELETE FROM pg_seclabel WHERE objoid = 't'::regclass");
mends($sub, "finding = 'not_enrolled' AND object = 'public.t'",
	'not_enrolled');
$pair->wait_until_ready;

# Stalls
my $stalled = "finding = 'horizon_stalled' AND detail LIKE";
my $session = $sub->background_psql('postgres', on_error_stop => 0);
$session->query_safe('BEGIN; SELECT pg_current_xact_id()');
$sub->sql('SELECT pg_current_xact_id()');
wait_for_finding($sub, "$stalled '%local transaction%'");
is( $sub->sql("SELECT count(*) FROM retain.check(stalled_after => '10 min')"),
	'0', 'a short wait is not a stall');
mends($sub, "$stalled '%local transaction%'", 'a local transaction');
$session->quit;

$session = $sub->background_psql('postgres', on_error_stop => 0);
$session->query_safe('BEGIN; LOCK TABLE t IN SHARE MODE');
$pub->sql('INSERT INTO t VALUES (1)');
$sub->sql('SELECT pg_current_xact_id()');
mends($sub, "$stalled '%for a lock'", 'a blocked worker');
$session->quit;

$sub->sql(
	"BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'forgotten';
	 SELECT pg_current_xact_id()");
like($sub->sql(wait_for_finding($sub, "$stalled '%(prepared)'")),
	qr/^forgotten\|/, 'the command finds a prepared transaction');
$sub->sql("COMMIT PREPARED 'forgotten'");

# Gaps and stops
$pair->stall;
$sub->sql('TRUNCATE t');
is(findings($sub, "finding = 'gap'"), 'warning|gap|public.t',
	"a table's gap");
$pair->alter("SET (max_retention_duration = '10ms')");
$pair->wait_for_status('NOT retention_active');
$pair->alter("SET (max_retention_duration = '1h')");
is( findings($sub, "object = 'sub'"),
	"error|retention_stopped|sub\nwarning|gap|sub",
	'a stop is a gap of the subscription');
mends($sub, "finding IN ('retention_stopped', 'gap')", 'both');

# Clocks
foreach my $case ([ 5, 'ahead' ], [ -5, 'behind' ])
{
	my ($seconds, $word) = @$case;

	$pub->stop;
	$pub->set_clock($seconds);
	$pub->start;
	$pair->wait_for_clock_difference($seconds);
	like(
		wait_for_finding(
			$sub,
			"finding = 'clock_skew' AND detail ~ '(4.9|5.0|5.1) s $word'"),
		qr/Synchronize the clocks/,
		"a publisher whose clock is $word");
}

done_testing();
