
# Copyright (c) 2025, PostgreSQL Global Development Group

# A joining node discards the changes that its copy has, and no later one.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Test::More;

my $group = Retain::Group->create(2);
my ($one, $two) = $group->nodes;
my $clock = PostgreSQL::Test::Utils::tempdir() . '/clock';

append_to_file($clock, "+0\n");
$one->set_clock_file($clock);
$one->restart;
$one->sql('CREATE TABLE log (id int)');
$group->form;

my $link = $group->link($one, $two);

$link->stall;
$one->sql('INSERT INTO log VALUES (1)');

my $floor = $one->sql('SELECT now()');

$two->sql("SELECT retain._set_floor('pg_retain_a', '$floor')");
$one->sql('INSERT INTO log VALUES (2)');
$link->release;
$two->wait_until("SELECT retain._lacks('$floor') IS NULL");
$link->catch_up;
is($two->rows('log'), '(2)', 'what is older than the floor is discarded');

append_to_file("$clock.new", "-1h\n");
rename "$clock.new", $clock or die "rename: $!";
$one->sql('INSERT INTO log VALUES (3)');
is($one->sql("SELECT pg_xact_commit_timestamp(xmin) < '$floor' FROM log WHERE id = 3"), 't', 'a clock goes back');
$link->catch_up;
is($two->rows('log'), '(2) (3)', 'a write after the floor was reached is applied, whatever its time');

done_testing();
