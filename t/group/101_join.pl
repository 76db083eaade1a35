
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_retain join and status: under writes, with passwords, and after failures.
use strict;
use warnings FATAL => 'all';

use JSON::PP;
use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Poll;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2, extension => 0);
my ($old, $new) = $group->nodes;
my $db = q{a "b" c=d};
my $password = q{se cret'\\};

$group->on_all(
	qq{CREATE DATABASE "a ""b"" c=d"; CREATE ROLE admin SUPERUSER LOGIN PASSWORD \$\$$password\$\$});
foreach my $node ($group->nodes)
{
	my $rules = slurp_file($node->data_dir . '/pg_hba.conf');

	unlink $node->data_dir . '/pg_hba.conf';
	$node->append_conf('pg_hba.conf', "local all admin scram-sha-256\n$rules");
	$node->reload;
}

# Only the program has the password, and in a file.
my $passfile = PostgreSQL::Test::Utils::tempdir() . '/pgpass';

append_to_file($passfile, '*:*:*:admin:' . $password =~ s/\\/\\\\/r . "\n");
chmod 0600, $passfile or die "could not protect the password file: $!";
local $ENV{PGPASSFILE} = $passfile;

# Let its sessions be told from ours.
delete $ENV{PGAPPNAME};

my ($old_dsn, $new_dsn) = map { $_->connstr($db) . ' user=admin' } $group->nodes;
my @join = ('join', $new_dsn, '--via', $old_dsn, '--name', q{it's "two"}, '--progress');
my $all_output = '';

sub join_fails
{
	my ($pattern, $name) = @_;
	my ($status, $output) = run_program(@join);

	$all_output .= $output;
	ok($status == 1 && $output =~ $pattern, $name) or diag $output;
	return nothing_left($name);
}

sub nothing_left
{
	my ($name) = @_;

	return is(
		join(
			'',
			$group->on_all(
				"SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'logical'
				 UNION SELECT subname FROM pg_subscription")),
		'', "$name: no slot or subscription is left");
}

$old->sql(<<'SQL', $db);
CREATE ROLE app;
CREATE TABLE t (id serial PRIMARY KEY, v int, email text UNIQUE, big text STORAGE EXTERNAL);
ALTER TABLE t OWNER TO app;
CREATE TABLE log (line int);
CREATE TABLE "own ""rows""" (id int PRIMARY KEY);
CREATE TABLE stop ();
INSERT INTO t (v, big) SELECT 0, repeat('x', 3000) FROM generate_series(1, 200);
INSERT INTO "own ""rows""" VALUES (1);

-- The copy waits here, with the rows loaded, for as long as the test wants.
CREATE FUNCTION gate(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_lock_shared(1);
  IF current_setting('test.fail', true) = 'on' THEN RAISE 'made to fail'; END IF;
  RETURN true;
END $$;
CREATE TABLE gated (id int PRIMARY KEY);
INSERT INTO gated VALUES (1);
CREATE INDEX ON gated (gate(id));

CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$
BEGIN
  WHILE NOT EXISTS (SELECT FROM stop) LOOP
    UPDATE t SET v = v + 1 WHERE id = (SELECT random(1, 200));
    DELETE FROM t WHERE id = (SELECT random(190, 2000));
    INSERT INTO t (v, email) VALUES (0, random());
    INSERT INTO log VALUES (random(1, 9));
    COMMIT;
    PERFORM pg_sleep(0.01);
  END LOOP;
END $$;
SQL

join_fails(qr/not a node of a group/, 'before init');
must_run('init', $old_dsn, '-T', 'own*', '--advertise', 'host=' . $old->host . ' port=1');
$new->sql('CREATE TABLE mine ()', $db);
join_fails(qr/not empty.*role app: the server lacks it.*cannot reach node "node1".*3 problems/s, 'several problems');
$new->sql('DROP TABLE mine; CREATE ROLE app', $db);
must_run('init', $old_dsn, '--advertise', 'host=' . $old->host . ' port=' . $old->port);
like(must_run(@join, '--dry-run'), qr/would copy/, 'a dry run');
nothing_left('a dry run');

my $writer = $old->background_psql($db);

$writer->query_until(qr/started/, "\\echo started\nCALL churn();\n");

push @join, '--advertise', $new->connstr('postgres');
join_fails(qr/finds another database at the address/, 'an address that leads elsewhere');
splice @join, -2;

$new->sql("ALTER ROLE admin SET test.fail = on");
join_fails(qr/made to fail/, 'a copy that fails');
$new->sql('ALTER ROLE admin RESET ALL');

# Start a join, and return once a session of the node waits for what the holder has.
sub join_held
{
	my ($node, $sql) = @_;
	my $holder = $node->background_psql($db);

	$holder->query_safe($sql);

	my $run = start_program(\$all_output, @join);

	$node->wait_until(
		"SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'admin' AND wait_event_type = 'Lock'");
	return ($run, $holder);
}

my @during_copy = ($new, 'SELECT pg_advisory_lock(1)');
my @at_the_end = ($old, 'BEGIN; LOCK gated IN SHARE UPDATE EXCLUSIVE MODE');

foreach my $case ([ 'INT', @during_copy ], [ 'KILL', @during_copy ], [ 'TERM', @at_the_end ], [ 'KILL', @at_the_end ])
{
	my ($signal, @where) = @$case;
	my ($run, $holder) = join_held(@where);
	my $name = "SIG$signal " . ($where[0] == $new ? 'during the copy' : 'at the end');

	like($new->error('DELETE FROM t', $db), qr/while this node is joining/, "$name: no writes yet")
	  if $where[0] == $old;
	$run->signal($signal);
	$_->wait_until("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_retain'", '0')
	  for $group->nodes;
	$holder->quit;
	$run->finish;

	# A kill at the end leaves a link that works, for the next run to remove.
	nothing_left($name) unless $signal eq 'KILL' && $where[0] == $old;
}

my ($run, $holder) = join_held(@during_copy);

like((run_program(@join))[1], qr/another pg_retain is at work/, 'two runs exclude each other');
$holder->quit;
ok($run->finish, 'join succeeds in the end') or diag $all_output;
$new->sql("INSERT INTO t (v) SELECT -1 FROM generate_series(1, 50); UPDATE t SET v = -1 WHERE id < 20", $db);
$old->sql('INSERT INTO stop DEFAULT VALUES', $db);
$writer->quit;

my $rows = 'SELECT md5(string_agg(t::text, $$$$ ORDER BY id)), (SELECT sum(line) FROM log) FROM t';

foreach my $node ($group->nodes)
{
	my $lsn = $node->lsn('write');

	$node->wait_until("SELECT replay_lsn >= '$lsn' FROM pg_stat_replication");
}
is($new->sql($rows, $db), $old->sql($rows, $db), 'the nodes are equal');
is($new->sql('SELECT count(*) FROM "own ""rows"""', $db), 0, 'an excluded table starts empty');
is($new->sql("SELECT tableowner FROM pg_tables WHERE tablename = 't'", $db), 'app', 'owners are kept');
like(must_run(@join), qr/a group already/, 'joining again does nothing');

# A slow step can have held up a horizon for a moment.
my $text = poll('a status without findings', sub { my ($code, $report) = run_program('status', $old_dsn); $code == 0 && $report =~ /No findings.*No findings/s && $report });

like($text, qr/Node "node1".* up .*No findings.*Node "it's "two"", number 2.* up .*No findings/s, 'status');
$new->sql('ALTER SUBSCRIPTION pg_retain_node1 DISABLE', $db);

my ($status, $json) = run_program('status', $new_dsn, '--json');
my $nodes = decode_json($json)->{nodes};

is($status, 1, 'a link that is disabled shows in the exit status');
is_deeply(
	[ map { [ $_->{name}, $_->{links}[0]{state}, $_->{queued_rows} ] } @$nodes ],
	[ [ q{it's "two"}, 'disabled', 0 ], [ 'node1', 'up', 0 ] ],
	'as JSON');
ok(scalar(grep { $_->{finding} eq 'horizon_stalled' } @{ $nodes->[0]{findings} }), 'with the findings');

$new->stop;

($status, $json) = run_program('status', $old_dsn, '--json');

ok($status == 1 && !decode_json($json)->{nodes}[1]{reachable}, 'a node that is down');
$old->sql(
	"SELECT format('ALTER SUBSCRIPTION %1\$I DISABLE; ALTER SUBSCRIPTION %1\$I SET (slot_name = NONE);
					DROP SUBSCRIPTION %1\$I', subname) FROM pg_subscription \\gexec
	 SET pg_retain.local_ddl = on; CREATE TABLE forgotten (id int PRIMARY KEY)", $db);
like(
	must_run('status', $old_dsn),
	qr/\(unused_slot\).*public.forgotten \(not_replicated\).*\n.*\n.*\n\n\z/s,
	'its slot is reported once it is no longer followed, and so is a table that was not published');
unlike($all_output . $text . $json . $old->log_since(0) =~ s/.*CREATE ROLE admin.*//r,
	qr/cret/, 'neither the output nor the log has the password');

done_testing();
