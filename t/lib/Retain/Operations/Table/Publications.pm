
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Publications - changes to publications and subscriptions

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Publications;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

my @all = qw(narrow wide ranged bounded keyless);

# Two operations for a change and its reversal: one in which the subscriber may
# see it, and one in which it is undone before the subscriber looks.
sub _for_a_while
{
	my ($name, $change, $undo, %keys) = @_;
	my %common = (tables => \@all, expect => 'anything', %keys);

	return (
		{ name => $name, %common, on_publisher => [ $change, $undo ] },
		{
			name => "$name, unseen",
			%common,
			weight => 0.5,
			code => sub {
				my ($run, $table) = @_;
				my $route = one_of($run->routes);

				$run->set_lag($route);
				$run->execute($route->from, $change =~ s/\{t\}/$table/gr);
				$run->write_burst for 1 .. 2;
				$run->execute($route->from, $undo =~ s/\{t\}/$table/gr);
			}
		});
}

sub _publish_late
{
	my ($run, $table) = @_;

	$run->add_table($table);
	$run->everywhere("ALTER PUBLICATION $table ADD TABLE $table");
	foreach my $route (shuffled($run->routes))
	{
		$run->catch_up if $route->lag || $route->has_twins;
		$run->record('  ' . $route->name . ': refresh');
		$route->alter('REFRESH PUBLICATION WITH (copy_data = off)');
		$run->interlude;
	}
	return;
}

sub _unsubscribe_for_a_while
{
	my ($refresh) = @_;

	return sub {
		my ($run, $table) = @_;
		my $route = one_of($run->routes);

		foreach my $verb (qw(DROP ADD))
		{
			my $clause = "$verb PUBLICATION $table WITH (refresh = $refresh"
			  . ($verb eq 'ADD' ? ', copy_data = off)' : ')');

			$run->catch_up if $route->lag || $route->has_twins;
			$run->record('  ' . $route->name . ": $clause");
			$route->alter($clause);

			# Twins must not be left to notice it in their own time.
			$run->set_lag($route, 'disabled') if $route->has_twins;
			$run->interlude;
		}
	};
}

# A migration by copy and rename
sub _replace_table
{
	my ($run, $table) = @_;
	my $site = one_of($run->sites);

	$run->execute(
		$site, "LOCK TABLE $table;
		CREATE TABLE ${table}_new (LIKE $table INCLUDING ALL);
		INSERT INTO ${table}_new (id, v, c0) SELECT id, v, c0 FROM $table;
		DROP TABLE $table;
		ALTER TABLE ${table}_new RENAME TO $table;
		ALTER PUBLICATION $table ADD TABLE $table");
	$run->interlude;
	$run->catch_up;
	$_->alter('REFRESH PUBLICATION WITH (copy_data = off)')
	  for $run->routes_to($site);
	$run->interlude;
	return;
}

sub _switch_streaming
{
	my ($run) = @_;

	foreach my $route ($run->routes)
	{
		my $clause = 'SET (streaming = ' . one_of('on', 'off') . ')';

		$run->record('  ' . $route->name . ": $clause");
		$route->align;
		$run->with_load(sub { $route->alter($clause) });
	}
	return;
}

my $whole_table = 'ALTER PUBLICATION {t} SET TABLE {t}';
my $all_actions =
  "ALTER PUBLICATION {t} SET (publish = 'insert, update, delete, truncate')";

my @operations = (
	_for_a_while(
		'filter rows', "$whole_table WHERE (id % 2 = 0)",
		$whole_table, since => 15),
	_for_a_while(
		'list columns', "$whole_table (id, v)", $whole_table,
		since => 15,
		tables => ['narrow']),
	_for_a_while(
		'publish no deletes',
		"ALTER PUBLICATION {t} SET (publish = 'insert, update, truncate')",
		$all_actions),
	_for_a_while(
		'publish only inserts',
		"ALTER PUBLICATION {t} SET (publish = 'insert')", $all_actions),
	_for_a_while(
		'publish no TRUNCATE',
		"ALTER PUBLICATION {t} SET (publish = 'insert, update, delete'); TRUNCATE {t}",
		$all_actions),
	_for_a_while(
		'drop the table from its publication',
		'ALTER PUBLICATION {t} DROP TABLE {t}',
		'ALTER PUBLICATION {t} ADD TABLE {t}'),
	_for_a_while(
		'publish as the partitions',
		'ALTER PUBLICATION {t} SET (publish_via_partition_root = off)',
		'ALTER PUBLICATION {t} SET (publish_via_partition_root = on)',
		tables => [qw(ranged bounded)]),
	{
		name => 'alter a publication to no effect',
		tables => \@all,
		on_publisher => ["$all_actions; $whole_table"]
	},
	{
		name => 'publish another table',
		tables => ['late'],
		expect => 'anything',
		quiet => 'convergence',
		unblocked => 1,
		code => \&_publish_late
	},
	{
		name => 'drop the publication from the subscription',
		tables => \@all,
		expect => 'anything',
		unblocked => 1,
		weight => 0.5,
		code => _unsubscribe_for_a_while('on')
	},
	{
		name =>
		  'drop the publication from the subscription, without a refresh',
		tables => \@all,
		expect => 'anything',
		unblocked => 1,
		weight => 0.5,
		code => _unsubscribe_for_a_while('off')
	},
	{
		name => 'replace the table by a copy',
		tables => ['derived'],
		claims => 'plain columns',
		expect => 'anything',
		unblocked => 1,
		code => \&_replace_table
	},
	{
		name => 'switch between streaming and spilling',
		code => \&_switch_streaming
	});

sub operations
{
	return @operations;
}

1;
