
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Table::Alter - the forms of ALTER TABLE

=head1 DESCRIPTION

operations() returns this part of the list that Retain::Operations describes.

=cut

package Retain::Operations::Table::Alter;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

# These follow AlterTableType.  Left out are its internal members, those for
# views and foreign tables, and those for partitions, which have their own list.

my @plain = qw(narrow wide);
my @keyed = (@plain, qw(ranged bounded));
my @all = (@keyed, 'keyless');
my @toasting = qw(wide ranged keyless);

my %harmless = (tables => \@all, transparent => 1);
my %risky = (tables => \@all, expect => 'anything');
my %risky_under_load = (%risky, quiet => 'convergence');

my $add_generated =
  'ALTER TABLE {t} ADD k{n} int GENERATED ALWAYS AS (load.signed(id + 1)) STORED';

sub _resolves
{
	my ($run) = @_;

	return $run->resolves;
}

sub _trigger
{
	my ($body, $clauses) = @_;

	return "CREATE FUNCTION trigger_{n}() RETURNS trigger LANGUAGE plpgsql
			  AS 'BEGIN $body; RETURN NEW; END';
			CREATE TRIGGER trigger_{n} BEFORE INSERT OR UPDATE ON {t}
			  FOR EACH ROW EXECUTE FUNCTION trigger_{n}();
			ALTER TABLE {t} $clauses";
}

# Apply acts as the table's owner, also on the partitions.
sub _set_owner
{
	my ($role) = @_;

	return "ALTER TABLE {t} OWNER TO $role;
		SELECT format('ALTER TABLE %s OWNER TO $role', relid)
		FROM pg_partition_tree('{t}') WHERE isleaf \\gexec\n";
}

sub _add_differing_default
{
	my ($run, $table) = @_;
	my $number = 0;

	foreach my $site (shuffled($run->sites))
	{
		$number++;
		$run->execute($site,
			"ALTER TABLE $table ADD k_site int DEFAULT load.signed($number)");
		$run->interlude;
	}
	return;
}

sub _add_local_column
{
	my ($run, $table) = @_;

	$run->execute($_->to,
		"ALTER TABLE $table ADD c_local int DEFAULT load.signed(7)")
	  for $run->routes;
	return;
}

my @columns = (
	{
		name => 'add a column that is written at once',
		%risky_under_load,
		weight => 2,
		everywhere => ['ALTER TABLE {t} ADD c{n} int']
	},
	{
		name => 'add a column with a constant default',
		tables => \@all,
		expect => 'pause',
		quiet => 'convergence',
		everywhere => ['ALTER TABLE {t} ADD k{n} int DEFAULT load.signed(7)']
	},
	{
		name => 'add a column with a constant default, and write it',
		%risky_under_load,
		everywhere =>
		  ['ALTER TABLE {t} ADD c{n} int NOT NULL DEFAULT load.signed(7)']
	},
	{
		name => 'add a column with a default that differs by site',
		%risky,
		code => \&_add_differing_default
	},
	{
		name => 'add a column with the time as its default',
		%risky,
		needs => \&_resolves,
		everywhere => ['ALTER TABLE {t} ADD t{n} timestamptz DEFAULT now()']
	},
	{
		name => 'add a column with a volatile default',
		%risky,
		needs => \&_resolves,
		everywhere => [
			'ALTER TABLE {t} ADD k{n} int DEFAULT load.signed(load.pick(1, 9999))'
		]
	},
	{
		name => 'add a column on the subscriber alone',
		tables => \@all,
		needs => sub { !_resolves(@_) },
		code => \&_add_local_column
	},
	{
		name => 'add a stored generated column',
		%risky_under_load,
		tables => ['derived'],
		everywhere => [$add_generated]
	},
	{
		name => 'add a virtual generated column',
		tables => ['derived'],
		since => 18,
		everywhere => [
			"SELECT format('ALTER TABLE {t} ADD k{n} int GENERATED ALWAYS AS (%s)',
				load.signed(7)) \\gexec\n"
		]
	},
	{
		name => 'set an expression',
		%risky_under_load,
		tables => ['derived'],
		since => 17,
		everywhere => [
			$add_generated,
			'ALTER TABLE {t} ALTER k{n} SET EXPRESSION AS (load.signed(id + 2))'
		]
	},
	{
		name => 'drop an expression',
		%risky_under_load,
		tables => ['derived'],
		claims => 'plain columns',
		everywhere =>
		  [ $add_generated, 'ALTER TABLE {t} ALTER k{n} DROP EXPRESSION' ]
	},
	{
		name => 'drop a column',
		%risky_under_load,
		claims => 'c0',
		everywhere => ['ALTER TABLE {t} DROP c0']
	},
	{
		name => 'drop a column and add it again',
		%risky,
		claims => 'c0',
		everywhere =>
		  ['ALTER TABLE {t} DROP c0, ADD c0 int DEFAULT load.signed(7)']
	},
	{
		name => 'rename a column',
		%risky_under_load,
		claims => 'c0',
		everywhere => ['ALTER TABLE {t} RENAME c0 TO c{n}']
	},
	{
		name => 'widen a column',
		%risky_under_load,
		claims => 'v',
		weight => 2,
		everywhere => ['ALTER TABLE {t} ALTER v TYPE bigint']
	},
	{
		name => 'turn a column into text',
		%risky_under_load,
		tables => \@toasting,
		claims => 'v',
		everywhere => ['ALTER TABLE {t} ALTER v TYPE text']
	},
	{
		name => 'widen the key',
		%risky_under_load,
		tables => \@plain,
		quiet => 'pause',
		everywhere => ['ALTER TABLE {t} ALTER id TYPE bigint']
	},
	{
		name => 'change a type without a rewrite',
		tables => \@toasting,
		everywhere => ['ALTER TABLE {t} ALTER body TYPE varchar']
	},
	{
		name => 'change values with USING',
		%risky,
		claims => 'c0',
		everywhere => [
			'ALTER TABLE {t} ALTER c0 TYPE int USING load.signed(c0 / 1000 + 1)'
		]
	},
	{
		name => 'set and drop a default',
		%harmless,
		everywhere => [
			'ALTER TABLE {t} ALTER v SET DEFAULT 0',
			'ALTER TABLE {t} ALTER v DROP DEFAULT'
		]
	},
	{
		name => 'set and drop NOT NULL',
		%harmless,
		everywhere => [
			'ALTER TABLE {t} ALTER v SET NOT NULL',
			'ALTER TABLE {t} ALTER v DROP NOT NULL'
		]
	},
	{
		name => 'add, set and drop an identity',
		%harmless,
		tables => \@plain,
		everywhere => [
			'ALTER TABLE {t} ALTER id ADD GENERATED BY DEFAULT AS IDENTITY',
			'ALTER TABLE {t} ALTER id SET INCREMENT 2; ALTER TABLE {t} ALTER id DROP IDENTITY'
		]
	},
	{
		name => 'set statistics and column options',
		%harmless,
		everywhere => [
			'ALTER TABLE {t} ALTER v SET STATISTICS 10, ALTER v SET (n_distinct = 5);
			 ALTER TABLE {t} ALTER v RESET (n_distinct)'
		]
	},
	{
		name => 'set storage and compression',
		%harmless,
		tables => \@toasting,
		everywhere => [
			'ALTER TABLE {t} ALTER body SET STORAGE MAIN, ALTER body SET COMPRESSION pglz'
		]
	});

my @constraints = (
	{
		name => 'add, validate and drop a check',
		%harmless,
		everywhere => [
			'ALTER TABLE {t} ADD CONSTRAINT check_{n} CHECK (id >= 0) NOT VALID',
			'ALTER TABLE {t} VALIDATE CONSTRAINT check_{n};
			 ALTER TABLE {t} RENAME CONSTRAINT check_{n} TO checked_{n};
			 ALTER TABLE {t} DROP CONSTRAINT checked_{n}'
		]
	},
	{
		name => 'add a unique constraint',
		tables => \@keyed,
		everywhere => ['ALTER TABLE {t} ADD UNIQUE (v, id)']
	},
	{
		name => 'add a constraint using an index',
		tables => \@plain,
		everywhere => [
			'CREATE UNIQUE INDEX unique_{n} ON {t} (id, v);
			 ALTER TABLE {t} ADD UNIQUE USING INDEX unique_{n}'
		]
	},
	{
		name => 'add and drop an exclusion constraint',
		tables => \@plain,
		everywhere => [
			'ALTER TABLE {t} ADD CONSTRAINT exclusion_{n} EXCLUDE (id WITH =, v WITH =)',
			'ALTER TABLE {t} DROP CONSTRAINT exclusion_{n}'
		]
	},
	{
		name => 'add, alter and drop a foreign key',
		%harmless,
		tables => \@plain,
		everywhere => [
			'ALTER TABLE {t} ADD CONSTRAINT foreign_{n} FOREIGN KEY (id) REFERENCES {t};
			 ALTER TABLE {t} ALTER CONSTRAINT foreign_{n} DEFERRABLE',
			'ALTER TABLE {t} DROP CONSTRAINT foreign_{n}'
		]
	},
	{
		name => 'replace the primary key',
		%risky_under_load,
		tables => \@keyed,
		everywhere => [
			'ALTER TABLE {t} DROP CONSTRAINT {t}_pkey, ADD CONSTRAINT {t}_pkey PRIMARY KEY (id)'
		]
	},
	{
		name => 'widen the replica identity for a while',
		tables => ['narrow'],
		everywhere => [
			'ALTER TABLE {t} REPLICA IDENTITY FULL',
			'ALTER TABLE {t} REPLICA IDENTITY USING INDEX {t}_pkey;
			 ALTER TABLE {t} REPLICA IDENTITY DEFAULT'
		]
	},
	{
		name => 'narrow the replica identity for a while',
		%risky,
		tables => ['wide'],
		somewhere => [
			'ALTER TABLE {t} REPLICA IDENTITY DEFAULT',
			'ALTER TABLE {t} REPLICA IDENTITY FULL'
		]
	},
	{
		name => 'have no replica identity for a while',
		%risky,
		tables => ['narrow'],
		somewhere => [
			'ALTER TABLE {t} REPLICA IDENTITY NOTHING',
			'ALTER TABLE {t} REPLICA IDENTITY DEFAULT'
		]
	});

my @storage = (
	{
		name => 'set and reset storage parameters',
		%harmless,
		tables => [ @plain, 'keyless' ],
		everywhere => [
			'ALTER TABLE {t} SET (fillfactor = 30), SET WITHOUT OIDS',
			'ALTER TABLE {t} RESET (fillfactor)'
		]
	},
	{
		name => 'mark an index for clustering',
		%harmless,
		tables => \@plain,
		everywhere => [
			'ALTER TABLE {t} CLUSTER ON {t}_pkey; ALTER TABLE {t} SET WITHOUT CLUSTER'
		]
	},
	{
		name => 'move to another tablespace',
		%harmless,
		tables => [ @plain, 'keyless' ],
		everywhere => ['ALTER TABLE {t} SET TABLESPACE other_space']
	},
	{
		name => 'change the access method and back',
		%risky_under_load,
		tables => \@plain,
		since => 15,
		everywhere => [
			'ALTER TABLE {t} SET ACCESS METHOD other_heap',
			'ALTER TABLE {t} SET ACCESS METHOD heap'
		]
	},
	{
		name => 'be unlogged for a while',
		%risky,
		tables => \@plain,
		somewhere => [
			'ALTER PUBLICATION {t} DROP TABLE {t}; ALTER TABLE {t} SET UNLOGGED',
			'ALTER TABLE {t} SET LOGGED; ALTER PUBLICATION {t} ADD TABLE {t}'
		]
	});

my @behaviour = (
	{
		name => 'change the owner and back',
		%harmless,
		everywhere => [ map { _set_owner($_) } qw(other_owner CURRENT_USER) ]
	},
	{
		name => 'turn row security on and off',
		%harmless,
		everywhere => [
			'ALTER TABLE {t} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY',
			'ALTER TABLE {t} DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY'
		]
	},
	{
		name => 'disable and enable an ordinary trigger',
		%harmless,
		claims => 'triggers',
		everywhere => [
			_trigger(
				'NULL',
				'DISABLE TRIGGER trigger_{n}, ENABLE TRIGGER USER, DISABLE TRIGGER ALL,
				 ENABLE TRIGGER ALL, DISABLE TRIGGER USER'),
			'ALTER TABLE {t} ENABLE TRIGGER trigger_{n}'
		]
	},
	{
		name => 'enable a trigger always',
		%risky,
		claims => 'triggers',
		everywhere =>
		  [ _trigger('NULL', 'ENABLE ALWAYS TRIGGER trigger_{n}') ]
	},
	{
		name => 'have a replica trigger change rows for a while',
		%risky,
		everywhere => [
			_trigger(
				'NEW.v := load.signed(7, NEW.id)',
				'ENABLE REPLICA TRIGGER trigger_{n}'),
			'DROP TRIGGER trigger_{n} ON {t}'
		]
	},
	{
		name => 'disable and enable a rule',
		%harmless,
		everywhere => [
			'CREATE RULE rule_{n} AS ON INSERT TO {t} DO ALSO NOTHING;
			 ALTER TABLE {t} DISABLE RULE rule_{n}, ENABLE RULE rule_{n},
			   ENABLE REPLICA RULE rule_{n}, ENABLE ALWAYS RULE rule_{n}'
		]
	},
	{
		name => 'inherit for a while',
		%harmless,
		tables => \@plain,
		everywhere => [
			'CREATE TABLE parent_{n} (); ALTER TABLE {t} INHERIT parent_{n}',
			'ALTER TABLE {t} NO INHERIT parent_{n}'
		]
	},
	{
		name => 'be of a type for a while',
		tables => \@plain,
		everywhere => [
			"SELECT format('CREATE TYPE type_{n} AS (%s)', string_agg(
				format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
			 FROM pg_attribute WHERE attrelid = '{t}'::regclass AND attnum > 0 AND NOT attisdropped \\gexec
			 ALTER TABLE {t} OF type_{n}; ALTER TABLE {t} NOT OF"
		]
	},
	{
		name => 'have another name for a while',
		tables => \@all,
		expect => 'pause',
		code => sub {
			my ($run, $table) = @_;
			my $site = one_of($run->sites);

			# The load would trip over the moment of the change.
			$run->execute($site,
				"ALTER TABLE $table RENAME TO ${table}_renamed",
				idle => 1);
			$run->interlude;
			$run->execute($site,
				"ALTER TABLE ${table}_renamed RENAME TO $table",
				idle => 1);
		}
	},
	{
		name => 'be written in another schema',
		%risky,
		tables => \@plain,
		somewhere => [
			'ALTER TABLE {t} SET SCHEMA load;
			 UPDATE load.{t} SET v = load.signed(7, id) WHERE id % 10 = 0;
			 ALTER TABLE load.{t} SET SCHEMA public'
		]
	});

my @operations = (@columns, @constraints, @storage, @behaviour);

sub operations
{
	return @operations;
}

1;
