
# Copyright (c) 2025, PostgreSQL Global Development Group

# A node's first write comes while its worker is inside an older transaction.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Test::More;

plan skip_all => 'no injection points'
  unless ($ENV{enable_injection_points} // '') eq 'yes';

my $group = Retain::Group->create(2);
my ($old, $new) = $group->nodes;

$group->on_all('CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)');
$new->sql('CREATE EXTENSION injection_points; CREATE PUBLICATION node FOR TABLE t WITH (node_number = 2, joining)');
$group->subscribe;

# The worker has all its locks, and has looked whether the node is joining.
$new->sql("SELECT injection_points_attach('resolution-before-update', 'wait')");
$old->sql('UPDATE t SET v = 1');
$new->wait_for_event('logical replication apply worker', 'resolution-before-update');
$new->sql('ALTER PUBLICATION node SET (joining = false); UPDATE t SET v = 2 WHERE id = 3');
$new->sql(
	"SELECT injection_points_detach('resolution-before-update');
	 SELECT injection_points_wakeup('resolution-before-update')");
$group->settle;
is_deeply([ $group->rows('t') ], [ ('(1,1) (2,1) (3,2)') x 2 ], 'the local write stands');

done_testing();
