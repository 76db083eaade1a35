
# Copyright (c) 2025, PostgreSQL Global Development Group

# Django with django-oscar, on both nodes of a group and through an outage.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2, conf => 'log_statement = none');
my ($east, $west) = $group->nodes;

sub use_shop
{
	my ($node, @arguments) = @_;

	local @ENV{qw(PGHOST PGPORT DJANGO_SETTINGS_MODULE)} = ($node->host, $node->port, 'settings');
	return command_ok([ "$ENV{DJANGO_BINDIR}/python", '-B', 'soak/shop/use.py', @arguments ], "@arguments");
}

sub both_visit
{
	my ($number) = @_;

	use_shop($east, 'visit', 'east', $number);
	use_shop($west, 'visit', 'west', $number);
	$group->come_to_rest;

	my @digests = $group->digests;

	return is($digests[1], $digests[0], 'the nodes are equal');
}

my @dump = qw(pg_dump --schema-only --schema=public --restrict-key=test);

use_shop($east, 'stock');

my ($schema) = run_command([ @dump, $east->connstr('postgres') ]);

is(must_run('check', $east), "Nothing stands in the way.\n", 'check');
$group->form;
is((run_command([ @dump, $_->connstr('postgres') ]))[0], $schema, 'the schema is unchanged') for $east, $west;
cmp_ok($west->sql('SELECT count(*) FROM pg_subscription_rel'), '>', 80, 'all its tables are replicated');

foreach my $number (0, 1)
{
	$group->stall;
	both_visit($number);
}

is( $west->sql(
		"SELECT (SELECT count(*) FROM auth_user WHERE username LIKE 'ann%'), (SELECT count(*) FROM auth_user),
				(SELECT count(*) FROM analytics_productrecord), (SELECT count(*) FROM django_session),
				(SELECT count(*) FROM basket_line), (SELECT count(*) FROM django_admin_log),
				(SELECT count(*) FROM catalogue_product WHERE length(description) = 16000)"),
	'2|7|2|8|4|4|7',
	'with one row for what both did, and all the others');

my $status = must_run('status', $east);

like($status, qr/warning: public\.$_ \(unique_collision\)/, "the loser in $_ is reported")
  for qw(auth_user analytics_productrecord);
is_deeply([ $group->on_all('SELECT apply_error_count FROM pg_stat_subscription_stats') ], [ 0, 0 ], 'apply never stopped');

done_testing();
