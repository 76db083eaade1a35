
# Copyright (c) 2025, PostgreSQL Global Development Group

# A node that has had a migration is paired by hand, and the pair adopted.
use strict;
use warnings FATAL => 'all';

use Retain::Group;
use Retain::Program;
use Test::More;

my $table = 'CREATE TABLE t (id int PRIMARY KEY)';

foreach my $through (qw(old new))
{
	my $pair = Retain::Group->create(2, prefix => "${through}_");
	my ($old, $new) = $pair->nodes;

	must_run('init', $old, '--name=old');
	$pair->migrate($table);
	$new->sql($table);
	$pair->subscribe(for => 'TABLE t');
	if ($through eq 'new')
	{
		must_run('init', $new, '--name=new');
		must_run('join', $old, '--via', $new);
	}
	else
	{
		must_run('join', $new, '--via', $old);
	}
	$pair->come_to_rest;
	is(join(' ', $pair->on_all('SELECT retain._ddl_count()')), '1 1', "through the $through node, neither has missed that migration");
	is(join(' ', $pair->migrate('ALTER TABLE t ADD v int')) . $new->error('SELECT v FROM t'), '0 ', 'and the next one runs');
	$_->stop for $pair->nodes;
}

done_testing();
