
# Copyright (c) 2025, PostgreSQL Global Development Group

# pg_retain check and init.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Node;
use Retain::Program;
use Test::More;

program_help_ok('pg_retain');
program_version_ok('pg_retain');
program_options_handling_ok('pg_retain');

sub fails_like
{
	my ($arguments, $pattern, $name) = @_;
	my ($status, $output) = run_program(@$arguments);

	is($status, 1, "$name: status");
	like($output, $pattern, $name);
	unlike($output, qr/secret/, "$name: no password");
	return $output;
}

fails_like([ 'join', 'password=secret' ], qr/needs --via/, 'a missing option');
fails_like([ 'status', 'x', '--name=y' ], qr/status has no option --name/, 'an option of another command');
fails_like([ 'password=secret', 'init' ], qr/first argument must be/, 'no command');
fails_like([ 'check', 'password=my secret' ], qr/not a valid connection string/, 'a bad DSN');
fails_like([ 'check', 'postgresql://u:secret@[' ], qr/not a valid connection string/, 'a bad URI');
fails_like([ 'init', 'x', '--name', 'n' x 54 ], qr/1 to 53 bytes/, 'a long name');

my $node = Retain::Node->create(
	'node',
	extension => 0,
	conf => "track_commit_timestamp = off\nshared_preload_libraries = auto_explain");

$node->sql(<<'SQL');
CREATE ROLE app;
CREATE TABLE plain (id serial PRIMARY KEY, body text);
CREATE TABLE "odd 'name'" (code text NOT NULL UNIQUE, maybe int UNIQUE);
CREATE TABLE generated (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
ALTER TABLE generated REPLICA IDENTITY FULL;
CREATE TABLE log (line text);
CREATE UNLOGGED TABLE cache (id int PRIMARY KEY);
CREATE SCHEMA bad;
CREATE TABLE bad.deferred (id int PRIMARY KEY DEFERRABLE);
CREATE TABLE bad.two_uniques (a int UNIQUE, b int UNIQUE);
CREATE TABLE bad.parted (id int) PARTITION BY RANGE (id);
CREATE TABLE bad.leaf PARTITION OF bad.parted (PRIMARY KEY (id)) DEFAULT;
CREATE TABLE bad.secured (id int PRIMARY KEY);
ALTER TABLE bad.secured OWNER TO app, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE TABLE bad.own_oid (id int PRIMARY KEY, place oid GENERATED ALWAYS AS (tableoid) STORED);
REVOKE DELETE ON bad.secured FROM app;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int PRIMARY KEY REFERENCES parent);
SQL

my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
my $before = $node->sql($next_xid);
my $output = fails_like([ 'check', $node, '-T', 'parent' ], qr/8 problems stand in the way/, 'check');

like($output, $_, "it lists $_")
  for (
	qr/^error: track_commit_timestamp: .*\n +ALTER SYSTEM SET track_commit_timestamp = on;/m,
	qr/SET shared_preload_libraries = 'auto_explain', 'pg_retain';/,
	qr/^error: bad.deferred: its key is deferrable/m,
	qr/^error: bad.two_uniques: it has no key/m,
	qr/^error: bad.parted: its partitions have keys/m,
	qr/^error: bad.own_oid: column place is generated from tableoid/m,
	qr/^warning: bad.secured: .* lacks a privilege/m,
	qr/^error: bad.secured: it forces row security/m,
	qr/^error: public.child: its foreign key .* public.parent, which is not replicated/m,
	qr/^warning: public.log: it has no key/m,
	qr/^warning: public.generated: its REPLICA IDENTITY FULL/m,
	qr/^info: public.cache: it is unlogged/m);
fails_like([ 'init', $node ], qr/nothing was changed/, 'init checks too');
fails_like([ 'check', $node, '-T', 'nothing*' ], qr/no table matches/, 'a pattern without a match');
is($node->sql($next_xid), $before, 'none of that has written anything');

$node->sql($_) for $output =~ /^ +(ALTER SYSTEM .*;)$/mg;
$node->restart;
like(must_run('check', $node, '--exclude-schema=bad'), qr/Nothing stands in the way/, 'the remedies work');

$before = $node->sql($next_xid);
like(
	must_run('init', $node, '-S', 'bad', '--dry-run'),
	qr/REPLICA IDENTITY USING INDEX "odd 'name'_code_key";\n.*CREATE PUBLICATION/s,
	'a dry run shows the statements');
is($node->sql($next_xid), $before, 'and runs none');

like(must_run('init', $node, '-S', 'bad', '--name', q{it's "one"}), qr/first of a group/, 'init');
is($node->sql('SELECT name, number, joining, queued_rows FROM retain.node'), q{it's "one"|1|f|0}, 'makes a node');
is( $node->sql("SELECT string_agg(tablename, ',' ORDER BY tablename) FROM pg_publication_tables"),
	"child,generated,log,odd 'name',parent,plain",
	'of all tables but those left out');
is($node->error(q{DELETE FROM generated; DELETE FROM "odd 'name'"}), '', 'which have their keys as identities');
like(must_run('init', $node), qr/"it's "one"" is in a group already/, 'it can be run again');
is($node->sql('SELECT count(*) FROM retain.check()'), 0, 'there are no findings');
is($node->sql('SET ROLE pg_monitor; SELECT conninfo IS NULL FROM retain._node()'), 't', 'the DSN is a secret');
is($node->error('SET ROLE pg_monitor; TABLE retain.node; SELECT retain.check()'), '', 'but not the rest');

done_testing();
