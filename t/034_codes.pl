
# Copyright (c) 2025, PostgreSQL Global Development Group

# The codes that the views show beside their prose
use strict;
use warnings FATAL => 'all';

use Retain::Pair;
use Test::More;

my $pair = Retain::Pair->create;
my ($pub, $sub) = $pair->nodes;

$pair->on_both('CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE keyless (id int)');
$pair->subscribe;

sub waits_for
{
	my ($code, $xid, $prose) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;

	like(
		$pair->wait_for_status(
			'waiting_code, waiting_xid, waiting_for', qr/^$code\|/),
		qr/^$code\|$xid\|$prose$/,
		'waiting_code is ' . ($code || 'null'));
	return;
}

sub detection
{
	return $sub->sql(
		'SELECT detection_code, detection, detection_reason FROM retain.tables ORDER BY relname'
	);
}

waits_for('', '', '');
is( detection(),
	"index|index|\nno_index|sequential scan|no usable index",
	'tables with and without an index');

my $session = $sub->background_psql('postgres');
my $xid = $session->query_safe('BEGIN; SELECT pg_current_xact_id()');

$sub->sql('SELECT pg_current_xact_id()');
waits_for('local_transaction', $xid, "local transaction $xid \\(pid \\d+\\)");
$session->query_safe("PREPARE TRANSACTION 'p'");
waits_for('prepared_transaction', $xid, "local transaction $xid \\(prepared\\)");
$sub->sql("ROLLBACK PREPARED 'p'");

$session->query_safe('BEGIN; LOCK TABLE keyless; REINDEX TABLE keyed');
$pub->sql('INSERT INTO keyless VALUES (1)');
waits_for('apply_lock', '', 'apply lag: worker is waiting for a lock');
is( detection(),
	"index_locked|unknown|an index is locked\ntable_locked|unknown|the table is locked",
	'locked tables');
$session->query_safe('ROLLBACK');
$session->quit;
$pair->catch_up;

$pair->stall;
waits_for('disabled', '', 'disabled');

$sub->sql('DELETE FROM keyless');
$sub->sql('CREATE INDEX CONCURRENTLY ON keyless (id)');
is( detection(),
	"index|index|\nindex_too_new|sequential scan|the index is newer than the horizon",
	'an index that lacks deleted rows');

$pair->alter('SET (retain_dead_tuples = off)');
is(detection(), "not_retained|none|\nnot_retained|none|", 'no retention');

done_testing();
