
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Partitions - partitions that come and go

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Partitions;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

# Table "ranged" has a default partition, and "bounded" has none.
my @both = qw(ranged bounded);

sub _bounds
{
	my ($thousand) = @_;

	return sprintf 'FOR VALUES FROM (%d) TO (%d)', 1000 * $thousand,
	  1000 * ($thousand + 1);
}

sub _create
{
	my ($thousand) = @_;

	return "CREATE TABLE {t}_$thousand PARTITION OF {t} "
	  . _bounds($thousand);
}

# A table that can be attached
sub _create_apart
{
	my ($thousand) = @_;

	return "CREATE TABLE {t}_$thousand (LIKE {t} INCLUDING DEFAULTS);
		SELECT 'ALTER TABLE {t}_$thousand REPLICA IDENTITY FULL' FROM pg_class
		WHERE oid = '{t}'::regclass AND relreplident = 'f' \\gexec\n";
}

sub _attach
{
	my ($thousand) = @_;

	return "ALTER TABLE {t} ATTACH PARTITION {t}_$thousand "
	  . _bounds($thousand);
}

sub _write
{
	my ($thousand) = @_;

	return "SELECT load.fill('{t}', ${thousand}000, ${thousand}009, {n});
		DELETE FROM {t} WHERE id = ${thousand}000 + {n}";
}

# The tombstones are in the default partition, and the changes that they must
# outweigh go to the new one.
sub _cover_deleted_keys
{
	my ($run, $table) = @_;
	my $route = one_of($run->routes);
	my $keys = 'id BETWEEN 8000 AND 8009';
	my $create = _create(8) =~ s/\{t\}/$table/gr;

	$run->execute($route->from, "SELECT load.fill('$table', 8000, 8009, 7)");
	$run->catch_up;
	$run->set_lag($route);
	$run->execute($route->from,
		"UPDATE $table SET v = load.signed(8, id) WHERE $keys");
	$run->execute($route->to, "DELETE FROM $table WHERE $keys");
	$_->drain for $run->routes_from($route->to);
	$run->execute($_,
		"LOCK TABLE $table; DELETE FROM $table WHERE $keys; $create")
	  for shuffled($run->sites);
	return;
}

# A reader keeps a concurrent DETACH waiting until that is cancelled.
sub _detach_in_two_steps
{
	my ($run, $table) = @_;
	my $detach = "ALTER TABLE $table DETACH PARTITION ${table}_1";

	foreach my $site (shuffled($run->sites))
	{
		$run->set_lag($_, 'disabled') for $run->routes_to($site);
		foreach my $server (@{ $site->{servers} })
		{
			my ($reader, $detacher) =
			  map { $server->session($_) } qw(long detach);
			my $pid = $detacher->query('SELECT pg_backend_pid()');

			$reader->query("BEGIN; SELECT count(*) FROM $table");
			$detacher->submit("$detach CONCURRENTLY");
			$server->wait_until(
				"SELECT wait_event = 'virtualxid' FROM pg_stat_activity WHERE pid = $pid"
			);
			$server->sql("SELECT pg_cancel_backend($pid)");
			die "DETACH was not cancelled: $@"
			  if eval { $detacher->result; 1 } || $@ !~ /canceling statement/;
			$reader->query('COMMIT');
		}
		$run->write_burst;
		$run->execute($site, "$detach FINALIZE");
		$run->interlude;
	}
	return;
}

my %removal =
  (tables => \@both, claims => 'partition 1', expect => 'anything');
my $detach = 'ALTER TABLE {t} DETACH PARTITION {t}_1';

my @operations = (
	{
		name => 'create a partition',
		tables => \@both,
		weight => 2,
		everywhere => [ _create(3), _write(3) ]
	},
	{
		name => 'create a partition and write it at once',
		tables => ['bounded'],
		expect => 'pause',
		everywhere => [ _create(4) . '; ' . _write(4) ]
	},
	{
		name => 'create and drop an empty partition',
		tables => \@both,
		everywhere => [ _create(5), 'DROP TABLE {t}_5' ]
	},
	{
		name => 'create a partition for deleted keys',
		tables => ['ranged'],
		weight => 2,
		code => \&_cover_deleted_keys
	},
	{
		name => 'attach an empty table',
		tables => \@both,
		everywhere => [ _create_apart(6) . _attach(6), _write(6) ]
	},
	{
		name => 'attach a table with rows',
		tables => \@both,
		expect => 'anything',
		somewhere => [
				_create_apart(7)
			  . "SELECT load.fill('{t}_7', 7000, 7009, {n}); "
			  . _attach(7)
		]
	},
	{
		name => 'split the default partition',
		tables => ['ranged'],
		expect => 'anything',
		everywhere => [
				'LOCK TABLE {t}; '
			  . _create_apart(2)
			  . 'WITH moved AS (DELETE FROM {t} WHERE id / 1000 = 2 RETURNING *)
				 INSERT INTO {t}_2 SELECT * FROM moved; '
			  . _attach(2)
		]
	},
	{ name => 'detach a partition', %removal, everywhere => [$detach] },
	{
		name => 'detach a partition concurrently',
		%removal,
		tables => ['bounded'],
		everywhere => ["$detach CONCURRENTLY"]
	},
	{
		name => 'detach a partition with FINALIZE',
		%removal,
		tables => ['bounded'],
		unblocked => 1,
		code => \&_detach_in_two_steps
	},
	{
		name => 'detach a partition, change it and attach it',
		%removal,
		somewhere => [
			"$detach; DELETE FROM {t}_1 WHERE id % 5 = 0",
			'LOCK TABLE {t}; DELETE FROM {t} WHERE id / 1000 = 1; '
			  . _attach(1)
		]
	},
	{
		name => 'drop a partition',
		%removal,
		everywhere => ['DROP TABLE {t}_1']
	},
	{
		name => 'replace a partition by an empty one',
		%removal,
		somewhere => [ 'DROP TABLE {t}_1; ' . _create_apart(1) . _attach(1) ]
	},
	{
		name => 'replace the default partition by an empty one',
		tables => ['ranged'],
		expect => 'anything',
		somewhere => [
			'DROP TABLE {t}_default; CREATE TABLE {t}_default PARTITION OF {t} DEFAULT'
		]
	},
	{
		name => 'TRUNCATE of a partition',
		tables => \@both,
		expect => 'anything',
		somewhere => ['TRUNCATE {t}_0']
	});

sub operations
{
	return @operations;
}

1;
