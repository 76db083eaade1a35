
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Load - the tables, and the writes that go on meanwhile

=head1 DESCRIPTION

Every value can be told from one that nobody wrote.  It is made from a random
number, which it contains, and from a checksum of that; the checksum in column
C<v> also covers the key.  Writes that are going to be rolled back use numbers
above a million.

The first letter of an added column says what it holds: C<c> such values, which
the load writes too; C<k> such values, which it leaves alone; C<t> the time.

The load writes keys whose last three digits are below 50, in the three
thousands from 0 on.  Other keys are for the operations.

All SQL here must also run on the oldest publisher that is supported.

=over

=cut

package Retain::Operations::Load;

use strict;
use warnings FATAL => 'all';

use Retain::Operations::Random;

my $functions = <<'SQL';
CREATE SCHEMA load;
GRANT USAGE ON SCHEMA load TO PUBLIC;

CREATE FUNCTION load.pick(low int, high int) RETURNS int LANGUAGE sql
  RETURN low + floor(random() * (high - low + 1));

CREATE FUNCTION load.signed(n bigint, id bigint DEFAULT -1) RETURNS int LANGUAGE plpgsql IMMUTABLE
  AS 'BEGIN RETURN n * 1000 + abs(hashint8(n * 1000003 + id) % 1000); END';

CREATE FUNCTION load.body(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN n || ':' ||
    repeat(md5(n::text), CASE WHEN n % 61 = 0 THEN 800 WHEN n % 5 = 0 THEN 80 ELSE 1 END);
END $$;

-- Null for a value that is in order
CREATE FUNCTION load.flaw(id bigint, col text, value text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  n int;
BEGIN
  IF value IS NULL AND col NOT IN ('v', 'c0', 'body') THEN
    RETURN NULL;
  ELSIF col LIKE 't%' THEN
    RETURN CASE WHEN value::timestamptz NOT BETWEEN now() - interval '1 hour' AND now() THEN 'invented' END;
  END IF;

  n := CASE col WHEN 'body' THEN split_part(value, ':', 1)::int ELSE value::int / 1000 END;
  RETURN CASE
    WHEN coalesce(n, 0) <= 0
      OR value <> CASE col WHEN 'body' THEN load.body(n)
                           WHEN 'v' THEN load.signed(n, id)::text
                           ELSE load.signed(n)::text END THEN 'invented'
    WHEN n > 1000000 THEN 'rolled back' END;
EXCEPTION WHEN data_exception THEN
  RETURN 'invented';
END $$;

-- The columns that are written, and their values for number $1 and key k
CREATE FUNCTION load.columns(tab regclass, OUT names text, OUT exprs text) LANGUAGE plpgsql AS $$
BEGIN
  SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum),
         string_agg(CASE attname WHEN 'id' THEN 'k' WHEN 'v' THEN 'load.signed($1 + k % 7, k)'
                                 WHEN 'body' THEN 'load.body($1 + k % 7)' ELSE 'load.signed($1)' END,
                    ', ' ORDER BY attnum)
  INTO names, exprs FROM pg_attribute
  WHERE attrelid = tab AND attnum > 0 AND attgenerated = ''
    AND (attname IN ('id', 'v', 'body') OR attname LIKE 'c%');
END $$;

-- Insert those keys of a range that are missing.
CREATE FUNCTION load.fill(tab regclass, low int, high int, n int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  c record := load.columns(tab);
BEGIN
  EXECUTE format('INSERT INTO %s (%s) SELECT %s FROM generate_series($2, $3) k
                  WHERE k NOT IN (SELECT id FROM %1$s WHERE id BETWEEN $2 AND $3)',
                 tab, c.names, c.exprs) USING n, low, high;
END $$;

-- The same with COPY, for a range that is empty
CREATE FUNCTION load.copy(tab regclass, low int, high int, n int, frozen bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  c record := load.columns(tab);
  file text := current_setting('data_directory') || '/rows.copy';
BEGIN
  EXECUTE format('COPY (SELECT %s FROM generate_series(%s, %s) k) TO %L',
                 replace(c.exprs, '$1', n::text), low, high, file);
  EXECUTE format('COPY %s (%s) FROM %L (FREEZE %s)', tab, c.names, file, frozen::text);
END $$;

-- Most keys lie in a window that moves along.  So the sites often meet, and
-- the outcome is seldom hidden by a later write.
CREATE FUNCTION load.pick_key(step int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
  RETURN 1000 * load.pick(0, 2) +
    CASE WHEN random() < 0.9 THEN (step + load.pick(0, 2)) % 40 ELSE load.pick(0, 39) END;
END $$;

CREATE FUNCTION load.write(tab text, step int, inserts float8, doomed bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  n int := load.pick(1, 999000) + 1000000 * doomed::int;
  id int := load.pick_key(step);
  other int := load.pick_key(step);
  kind int := CASE WHEN random() < inserts THEN load.pick(0, 1) ELSE load.pick(2, 8) END;
  c record;
BEGIN
  EXECUTE format('LOCK TABLE ONLY %I IN ROW EXCLUSIVE MODE', tab);
  IF kind = 0 THEN
    PERFORM load.fill(tab::regclass, id, id + 1, n);
    RETURN;
  END IF;

  c := load.columns(tab::regclass);
  EXECUTE format((ARRAY[
      'UPDATE %I SET id = $3, v = load.signed($1, $3) WHERE id = $2',
      'UPDATE %I SET v = load.signed($1, id) WHERE id = $2',
      'UPDATE %I SET v = load.signed($1, id) WHERE id IN ($2, $2 + 1, $3)',
      'UPDATE %I SET v = load.signed($1, id) WHERE id < 3000 AND id %% 1000 = $2 %% 1000',
      'UPDATE %I SET (%s) = (SELECT %s FROM (SELECT $2 AS k) s) WHERE id = $2',
      'UPDATE %I SET (%s) = (SELECT %s FROM (SELECT id::int AS k) s) WHERE id IN ($2, $3)',
      'DELETE FROM %I WHERE id = $2',
      'DELETE FROM %I WHERE id IN ($2, $3)'])[kind], tab, c.names, c.exprs)
    USING n, id, other;
END $$;

CREATE PROCEDURE load.burst(seed float8, tabs text[], step int, inserts float8, lazy float8)
LANGUAGE plpgsql AS $$
DECLARE
  undo_all bool;
  undo bool;
BEGIN
  PERFORM setseed(seed);
  FOR xact IN 1 .. 3 LOOP
    PERFORM set_config('synchronous_commit', (random() >= lazy)::text, true);
    undo_all := random() < 0.07;
    FOR statement IN 1 .. load.pick(1, 3) LOOP
      undo := random() < 0.1;
      BEGIN
        PERFORM load.write(tabs[load.pick(1, cardinality(tabs))], step, inserts, undo OR undo_all);
        IF undo THEN RAISE EXCEPTION 'undo'; END IF;
      EXCEPTION
        WHEN raise_exception OR deadlock_detected OR serialization_failure OR unique_violation
          OR exclusion_violation THEN NULL;
        -- An operation has taken away a partition, the name or the replica identity.
        WHEN check_violation OR undefined_table OR object_not_in_prerequisite_state THEN NULL;
      END;
    END LOOP;
    IF undo_all THEN ROLLBACK; ELSE COMMIT; END IF;
  END LOOP;
END $$;
SQL

# The default is for changes that come without the column.
my $narrow = 'id int PRIMARY KEY, v int, c0 int DEFAULT load.signed(7)';
my $wide = "$narrow, body text";
my $keyless = $wide =~ s/ PRIMARY KEY//r;

sub _full
{
	my @tables = @_;

	return join '', map {
		"ALTER TABLE $_ REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;"
	} @tables;
}

# A partition is named after its table.
my %definitions = (
	narrow => "CREATE TABLE narrow ($narrow);",
	derived => "CREATE TABLE derived ($narrow);",
	late => "CREATE TABLE late ($narrow);",
	wide => "CREATE TABLE wide ($wide);" . _full('wide'),
	keyless => "CREATE TABLE keyless ($keyless);" . _full('keyless'),
	ranged => "
		CREATE TABLE ranged ($wide) PARTITION BY RANGE (id);
		CREATE TABLE ranged_0 PARTITION OF ranged FOR VALUES FROM (0) TO (1000);
		CREATE TABLE ranged_1 PARTITION OF ranged FOR VALUES FROM (1000) TO (2000);
		CREATE TABLE ranged_default PARTITION OF ranged DEFAULT;"
	  . _full(qw(ranged ranged_0 ranged_1 ranged_default)),
	bounded => "
		CREATE TABLE bounded ($narrow) PARTITION BY RANGE (id);
		CREATE TABLE bounded_0 PARTITION OF bounded FOR VALUES FROM (0) TO (1000);
		CREATE TABLE bounded_1 PARTITION OF bounded FOR VALUES FROM (1000) TO (2000);
		CREATE TABLE bounded_2 PARTITION OF bounded FOR VALUES FROM (2000) TO (3000);"
);

=pod

=item install(server)

Create schema "load", once for all seeds.

=item create_table(name)

The statements that create and fill one of the tables.

=cut

sub install
{
	my ($server) = @_;

	$server->sql($functions);
	return;
}

sub create_table
{
	my ($table) = @_;

	return $definitions{$table}
	  . "SELECT load.fill('$table', k, k + 29, 1) FROM generate_series(0, 2000, 1000) k;";
}

=pod

=item burst(%params)

The statements for a few transactions on "tables", around the keys of "step",
and perhaps a VACUUM.  "inserts" is the share of writes that make a new key, and
"lazy" that of asynchronous commits.  The same statements do the same to the
same rows.

=cut

sub burst
{
	my (%params) = @_;
	my @tables = @{ $params{tables} };
	my $vacuumed = one_of(@tables);
	my $sql = sprintf "CALL load.burst(%f, '{%s}', %d, %f, %f);", fraction(),
	  join(',', @tables), @params{qw(step inserts lazy)};

	# An operation may have renamed the table.
	$sql .=
	  "SELECT 'VACUUM (SKIP_LOCKED) ' || to_regclass('$vacuumed') \\gexec\n"
	  if chance(0.4);
	return $sql;
}

=pod

=item rows(server, table)

The table's rows in order, one a line, with long values abridged.

=item flaws(server, table)

A line for each value that nobody has committed, which begins with "invented"
or "rolled back".

=back

=cut

sub rows
{
	my ($server, $table) = @_;

	return split /\n/, $server->sql(
		"SELECT r - 'body', left(r->>'body', 7), hashtext(r->>'body')
		 FROM $table t, to_jsonb(t) r ORDER BY id, 1, 2");
}

sub flaws
{
	my ($server, $table) = @_;

	return split /\n/, $server->sql(
		"SELECT format('%s: %s = %L in row %s', flaw, key, left(value, 40), id)
		 FROM $table t, jsonb_each_text(to_jsonb(t) - 'id'), load.flaw(id, key, value) flaw
		 WHERE flaw IS NOT NULL ORDER BY 1");
}

1;
