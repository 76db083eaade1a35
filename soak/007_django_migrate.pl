
# Copyright (c) 2025, PostgreSQL Global Development Group

# The migrations of Django and django-oscar, from an empty group.
use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Retain::Group;
use Retain::Program;
use Test::More;

my $group = Retain::Group->create(2, conf => 'log_statement = none');
my ($east, $west) = $group->nodes;
my @python = ("$ENV{DJANGO_BINDIR}/python", '-B');

$group->on_all('CREATE ROLE shop LOGIN; ALTER DATABASE postgres OWNER TO shop');
$group->form;
@ENV{qw(DJANGO_SETTINGS_MODULE PYTHONPATH)} = ('settings', 'soak/shop');

sub migrate
{
	my ($node, @arguments) = @_;

	local $ENV{PGUSER} = 'shop';

	my $dsn = $node->connstr('postgres') . ' user=' . getpwuid($<);
	my ($status, $output) = run_program('migrate', $dsn, '--', @python, qw(-m django migrate), @arguments);

	is($status, 0, "migrate @arguments");
	return $output;
}

sub start_shop
{
	my ($node, @arguments) = @_;
	my $shop = { output => '' };

	local @ENV{qw(PGHOST PGPORT PGUSER)} = ($node->host, $node->port, 'shop');
	$shop->{run} = IPC::Run::start([ @python, 'soak/shop/use.py', @arguments ], '>&' => \$shop->{output});
	return $shop;
}

# First what the load needs
migrate($east, $_) for qw(auth sessions sites);
is($group->differences, '', 'the nodes are equal');

my $stop = PostgreSQL::Test::Utils::tempdir() . '/stop';
my @loads = map { start_shop($_, 'load', $_->name, $stop) } $east, $west;

$_->wait_until('SELECT count(DISTINCT first_name) FROM auth_user', '2') for $east, $west;

like(migrate($east), qr/Applying order\.0001/, 'all the others');
like(migrate($west, 'wishlists', 'zero'), qr/Unapplying wishlists\.0001/, 'backwards, on the other node');
like(migrate($west, 'order', '0008'), qr/Unapplying order\.0009/, 'more of those');
like(migrate($east, 'catalogue', '0020'), qr/Unapplying catalogue\.0021/, 'and more');
like(migrate($east), qr/Applying wishlists\.0001/, 'forwards again');
like(migrate($west), qr/No migrations to apply/, 'the other node knows of them');

append_to_file($stop, '');
foreach my $load (@loads)
{
	ok($load->{run}->finish, 'the application has met no error');
	note $load->{output};
}
note $west->sql('SELECT count(*) FROM django_migrations') . ' migrations';
is($group->differences, '', 'the nodes are equal');

ok(start_shop($east, 'stock')->{run}->finish, 'the shop opens');
$group->come_to_rest;
ok(start_shop($_, 'visit', $_->name, $_ == $east ? 0 : 1)->{run}->finish, 'on node ' . $_->name) for $east, $west;
is($group->differences, '', 'the nodes are equal');

done_testing();
