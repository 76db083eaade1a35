
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Transactions - TRUNCATE, bulk loads and large transactions

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Transactions;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

my @keyed = qw(narrow wide ranged bounded);
my @all = (@keyed, 'keyless');

# Each of these outgrows logical_decoding_work_mem.
my $doomed = "SELECT load.fill('{t}', 100, 699, 1000001);
	UPDATE {t} SET v = load.signed(1000001, id) WHERE id < 400";
my $kept = "SELECT load.fill('{t}', 100, 699, {n})";

# Rows without a key are searched one by one, so there must not be many.
my %large = (tables => \@keyed, weight => 2);

# The publisher's next walsender spills the first half, as its client has
# confirmed that position, and streams the rest.
sub _reconnect_midway
{
	my ($run, $table) = @_;
	my $route = one_of($run->routes);
	my $end = one_of('COMMIT', 'ROLLBACK');
	my $session = $route->publisher->session('long');
	my $write = sub {
		my ($number) = @_;

		return "SELECT load.fill('$table', 710, 999, $number);
			UPDATE $table SET v = load.signed($number, id) WHERE id BETWEEN 700 AND 999";
	};
	my $number = $end eq 'COMMIT' ? 7 : 1000001;

	$run->catch_up;
	$run->record('  on ' . $route->from->{name} . ", ending in $end");
	$session->query(
		"BEGIN; SELECT load.fill('$table', 700, 709, $number); SAVEPOINT s; "
		  . $write->(1000001));
	$route->drain;
	$route->kill_walsenders;
	$session->query('ROLLBACK TO s; ' . $write->($number) . "; $end");
	return;
}

sub _skip_transaction
{
	my ($run, $table) = @_;
	my $route = one_of($run->routes);

	$run->execute($route->to,
		"ALTER TABLE $table ADD CONSTRAINT refusal CHECK (id <> 2999) NOT VALID"
	);
	$run->execute($route->from,
		"DELETE FROM $table WHERE id % 10 = 3; SELECT load.fill('$table', 2999, 2999, 7)"
	);
	$run->interlude;
	$run->catch_up;
	$run->execute($route->to, "ALTER TABLE $table DROP CONSTRAINT refusal");
	return;
}

sub _claim_one_value
{
	my ($run, $table) = @_;
	my $id = 2900;

	$run->execute($_,
		"CREATE UNIQUE INDEX ON $table ((id / 10)) WHERE id BETWEEN 2900 AND 2909"
	) for $run->sites;
	$run->set_lag($_) for $run->routes;
	foreach my $site (shuffled($run->sites))
	{
		$id++;
		$run->execute($site, "SELECT load.fill('$table', $id, $id, 7)");
	}
	return;
}

my @operations = (
	{
		name => 'TRUNCATE',
		tables => \@all,
		weight => 3,
		somewhere => ['TRUNCATE {t}']
	},
	{
		name => 'TRUNCATE on all sites',
		tables => \@all,
		everywhere => ['TRUNCATE {t}']
	},
	{
		name => 'TRUNCATE of two tables',
		tables => \@all,
		somewhere => ['TRUNCATE {t}, derived']
	},
	{
		name => 'TRUNCATE and fill',
		tables => \@all,
		on_publisher => ["TRUNCATE {t}; SELECT load.fill('{t}', 0, 39, {n})"]
	},
	{
		name => 'TRUNCATE rolled back',
		tables => \@all,
		somewhere => [
			"SAVEPOINT s; TRUNCATE {t}; SELECT load.fill('{t}', 0, 39, 1000001);
			 ROLLBACK TO s; UPDATE {t} SET v = load.signed({n}, id) WHERE id % 10 = 0"
		]
	},
	{
		name => 'COPY',
		%large,
		on_publisher => [
			"DELETE FROM {t} WHERE id < 700; SELECT load.copy('{t}', 0, 699, {n}, false)"
		]
	},
	{
		name => 'COPY on all sites',
		tables => \@keyed,
		everywhere => [
			"DELETE FROM {t} WHERE id < 200; SELECT load.copy('{t}', 0, 199, {n}, false)"
		]
	},
	{
		name => 'COPY FREEZE',
		tables => [qw(narrow wide keyless)],
		weight => 2,
		on_publisher =>
		  ["TRUNCATE {t}; SELECT load.copy('{t}', 0, 99, {n}, true)"]
	},
	{
		name => 'a large rollback after a savepoint',
		%large,
		on_publisher => [
			"BEGIN; SAVEPOINT s; SELECT load.fill('{t}', 99, 99, 1000001); RELEASE s;
			 $doomed; ROLLBACK"
		]
	},
	{
		name => 'a large rollback to a savepoint',
		%large,
		on_publisher => [
			"SELECT load.fill('{t}', 90, 98, {n}); SAVEPOINT s; $doomed; SAVEPOINT t;
			 DELETE FROM {t}; RELEASE t; ROLLBACK TO s; $kept"
		]
	},
	{
		name => 'a large rollback with DDL',
		%large,
		on_publisher => [
			"$kept; SAVEPOINT s; ALTER TABLE {t} ALTER v TYPE bigint USING v::bigint;
			 $doomed; ROLLBACK TO s; DELETE FROM {t} WHERE id BETWEEN 600 AND 699"
		]
	},
	{
		name => 'a large transaction across a reconnect',
		tables => \@keyed,
		code => \&_reconnect_midway,

		# What an unpatched one makes of this depends on each walsender's timing.
		needs => sub {
			!grep { $_->stock } $_[0]->servers;
		}
	},
	{
		name => 'prepared transactions',
		tables => \@keyed,
		on_publisher => [
			"BEGIN; $doomed; PREPARE TRANSACTION 'p'; ROLLBACK PREPARED 'p'",
			"BEGIN; UPDATE {t} SET v = load.signed({n}, id) WHERE id < 100;
			 PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'"
		]
	},
	{
		name => 'SKIP',
		tables => \@all,
		expect => 'anything',
		code => \&_skip_transaction
	},
	{
		name => 'two keys claim one unique value',
		tables => [qw(narrow wide)],
		expect => 'anything',
		code => \&_claim_one_value
	});

sub operations
{
	return @operations;
}

1;
