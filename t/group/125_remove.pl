
# Copyright (c) 2025, PostgreSQL Global Development Group

# Removing a node must cost the others no row, and hide no difference.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Poll;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(5, conf => "max_replication_slots = 12\nmax_wal_senders = 12");
my ($one, $two, $three, $four, $five) = $group->nodes;

$one->sql('CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t SELECT g, g FROM generate_series(1, 4) g');
$group->form;

sub remove
{
	my ($node, @options) = @_;

	return (run_program('remove', $node->name, '--via', $one, @options))[1];
}

# The links have their connections already.
my $hba = $five->data_dir . '/pg_hba.conf';

rename $hba, "$hba.open" or die "rename: $!";
$five->append_conf('pg_hba.conf', 'local all all reject');
$five->reload;
poll('the reload', sub { $five->psql('postgres', '') != 0 });
like(remove($five), qr/rejects connection.*server is running/s, 'a node that turns the program away is not lost');
rename "$hba.open", $hba or die "rename: $!";
$five->reload;
$five->wait_until('SELECT true');

my $socket = $five->host . '/.s.PGSQL.' . $five->port;

rename $socket, "$socket.hidden" or die "rename: $!";
like(remove($five, '--timeout=1s'), qr/but node "a" is connected to it/, 'nor is one that only the program cannot find');
rename "$socket.hidden", $socket or die "rename: $!";

# The fourth node lags, and so sees a collision that never was.
$five->sql('INSERT INTO t VALUES (10, 100)');
$group->settle;
$group->link($five, $four)->stall;
$five->sql('UPDATE t SET v = 101 WHERE id = 10');
$group->link($five, $_)->catch_up for $one, $two, $three;
$three->sql('INSERT INTO t VALUES (11, 100)');
$four->wait_until('SELECT count(*) FROM retain._queued()', '1');

# The first node holds two of its rows back, for values that are free elsewhere.
$group->link($two, $one)->stall;
$two->sql('UPDATE t SET v = v * 10 WHERE id IN (2, 4)');
$group->link($two, $_)->catch_up for $three, $four, $five;
$five->sql('UPDATE t SET v = id + 1 WHERE id IN (1, 3)');
$group->link($five, $_)->catch_up for $one, $two, $three;
is($one->sql('SELECT count(*) FROM retain._queued()'), 2, 'rows wait for a change that is late');
$group->link($five, $_)->stall for $one, $two, $three;
$five->stop('immediate');
$two->sql('DELETE FROM t WHERE id = 3');
$group->link($two, $one)->release;
$group->dismiss($five, '--via', $one);
is($group->differences . $two->rows('t'), '(1,2) (2,20) (4,40) (10,101) (11,100)', 'all are kept, unless deleted later');
is(join('', $group->on_all('SELECT count(*) FROM retain.divergences')), '0000', 'and no doubt is left');

# The first node gets furthest only by skipping, past the row and a checkpoint.
$group->link($four, $_)->stall for $one, $two, $three;
$four->sql('INSERT INTO t VALUES (5, 5); CHECKPOINT');
$one->sql("SELECT pg_replication_origin_advance('pg_' || oid, '" . $four->lsn('flush') . "') FROM pg_subscription WHERE subname = 'pg_retain_d'");
$group->link($four, $_)->release for $one, $two, $three;
$group->link($four, $_)->catch_up for $one, $two, $three;
$one->wait_until('SELECT count(*) > 0 FROM retain.divergences');
$group->dismiss($four, '--via', $one);
is($group->differences . $one->sql('SELECT count(*) FROM t WHERE id = 5'), 1, 'a difference does not go with its record');

$one->sql('DROP SUBSCRIPTION pg_retain_b');
like(remove($three), qr/node "a" lacks a link to a node/, 'a node that does not know them all');

done_testing();
