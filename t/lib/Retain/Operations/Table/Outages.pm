
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Outages - kills, failovers, restores and lost slots

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Outages;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

sub _each_server
{
	my ($run, $site, $method, @arguments) = @_;

	$run->record("  on $site->{name}: $method @arguments");
	$_->$method(@arguments) for @{ $site->{servers} };
	return;
}

sub _kill
{
	my ($method) = @_;

	return sub {
		my ($run) = @_;

		foreach my $route (map { one_of($run->routes) } 1 .. 2)
		{
			$run->record('  ' . $route->name . ": $method");
			$run->with_load(sub { $route->$method });
			$run->interlude;
		}
	};
}

sub _restart
{
	my ($mode, %how) = @_;

	return sub {
		my ($run) = @_;
		my $site = one_of($run->sites);

		$run->with_load(sub { _each_server($run, $site, 'stop', $mode) });
		$run->write_without($site);
		_each_server($run, $site, 'start', %how);
		_each_server($run, $site, 'promote') if $how{standby};
		$run->interlude;
	};
}

# Twins must lose the same changes, and so must have confirmed the same ones.
sub _let_changes_arrive
{
	my ($run) = @_;

	if (grep { $_->has_twins } $run->routes)
	{
		$run->catch_up;
		return;
	}
	$_->drain for grep { !$_->lag } $run->routes;
	return;
}

# A site that has gone back in time has its subscriptions as they were then.
sub _resume
{
	my ($run, $site) = @_;

	$_->create_slots for $run->routes_from($site);
	foreach my $route ($run->routes_to($site))
	{
		$route->alter('ENABLE');
		$run->set_lag($route, '');
	}
	return;
}

sub _fail_over
{
	my (%how) = @_;

	return sub {
		my ($run) = @_;
		my $site =
		  one_of(grep { $_->{servers}[0]->version >= 17 } $run->sites);

		$run->catch_up;
		_each_server($run, $site, 'start_standby');
		_each_server($run, $site, 'stop_standby') if $how{behind};
		$run->interlude for 1 .. 2;

		my @to_twins =
		  grep { $how{behind} && $_->has_twins } $run->routes_from($site);

		_let_changes_arrive($run) if $how{behind};
		$run->set_lag($_, 'disabled') for @to_twins;
		_each_server($run, $site, 'stop',
			$how{behind} ? 'immediate' : 'fast');
		$run->write_without($site);
		_each_server($run, $site, 'fail_over');
		$_->alter('CONNECTION $c$' . $_->publisher->connstr . '$c$')
		  for $run->routes_from($site);
		$_->start_over for @to_twins;
		_resume($run, $site) if $how{behind};
		$run->interlude;
	};
}

sub _restore
{
	my (%how) = @_;

	return sub {
		my ($run) = @_;
		my $site = one_of($run->sites);

		_let_changes_arrive($run);
		if ($how{cold})
		{
			_each_server($run, $site, 'stop', 'fast');
			_each_server($run, $site, $_) for qw(take_cold_copy start);
		}
		else
		{
			_each_server($run, $site, 'take_base_backup');
		}
		$run->interlude for 1 .. 2;
		_let_changes_arrive($run);

		# Only the retaining twin would notice by itself that it has to go back.
		my @to_twins = grep { $_->has_twins } $run->routes_from($site);

		$run->set_lag($_, 'disabled') for @to_twins;
		_each_server($run, $site, 'stop', 'immediate');
		_each_server($run, $site, $_) for qw(restore start);
		$_->start_over(1) for @to_twins;
		_resume($run, $site);
		$run->interlude for 1 .. 2;
	};
}

sub _lose_slot
{
	my (%how) = @_;

	return sub {
		my ($run) = @_;
		my $route = one_of($run->routes);

		$run->set_lag($route, 'disabled');
		$run->record('  ' . $route->name . ': the slot leaves changes out');
		$route->drop_slots unless $how{advance};
		$run->write_burst;
		$how{advance} ? $route->advance_slots : $route->create_slots;
		$run->interlude;
	};
}

sub _outlast_retention
{
	my ($run) = @_;
	my $route = one_of($run->routes);

	$run->set_lag($route);
	$route->alter('SET (max_retention_duration = 50)');
	$run->write_burst for 1 .. 2;
	$_->wait_until(
		"SELECT NOT retention_active FROM retain.subscriptions WHERE subname = '"
		  . $route->subscription($_) . "'")
	  for $route->subscribers;
	$run->execute($route->to, 'VACUUM FREEZE ' . join ', ', $run->tables);
	$route->alter('SET (max_retention_duration = 0)');
	$run->interlude;
	return;
}

my %outage = (unblocked => 1, weight => 0.7);
my %loss = (unblocked => 1, weight => 0.3, expect => 'anything');

my @operations = (
	{ name => 'kill workers', weight => 3, code => _kill('kill_workers') },
	{
		name => 'kill walsenders',
		weight => 3,
		code => _kill('kill_walsenders')
	},
	{ name => 'crash', %outage, weight => 2, code => _restart('immediate') },
	{ name => 'restart', %outage, code => _restart('fast') },
	{
		name => 'restart as a standby',
		%outage,
		code => _restart('fast', standby => 1)
	},
	{
		name => 'crash and restart as a standby',
		%outage,
		code => _restart('immediate', standby => 1)
	},
	{ name => 'switchover', %outage, code => _fail_over() },
	{
		name => 'failover to a standby that is behind',
		%loss,
		code => _fail_over(behind => 1)
	},
	{ name => 'restore a cold copy', %loss, code => _restore(cold => 1) },
	{ name => 'restore a base backup', %loss, code => _restore() },
	{ name => 'outlast retention', %loss, code => \&_outlast_retention },
	{ name => 'lose a slot', %loss, weight => 1, code => _lose_slot() },
	{ name => 'advance a slot', %loss, code => _lose_slot(advance => 1) });

sub operations
{
	return @operations;
}

1;
