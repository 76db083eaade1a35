
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Churn - a group whose nodes all write at random, and what must come of it

=head1 DESCRIPTION

The table has unique indexes of every kind.  Each seed has keys of its own, so
several can run at once.  The nodes must end equal, with each key's last write by
commit time and node ID, unless that has lost a real collision.

=over

=cut

package Retain::Churn;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;

my $conf = <<'CONF';
log_statement = none
deadlock_timeout = 50ms
max_connections = 40
max_replication_slots = 12
max_wal_senders = 12
conflict_retention_move_delay = 0
wal_writer_delay = 20ms
CONF

my $schema = <<'SQL';
CREATE TABLE t (
  seed int, id int, plain int, name text, active bool, slot int, nullable int, rank int,
  version bigserial, body text STORAGE EXTERNAL,
  PRIMARY KEY (seed, id), UNIQUE (seed, plain), UNIQUE NULLS NOT DISTINCT (seed, nullable),
  UNIQUE (seed, rank) DEFERRABLE);
CREATE UNIQUE INDEX ON t (seed, lower(name));
CREATE UNIQUE INDEX ON t (seed, slot) WHERE active;

CREATE FUNCTION collide(a t, b t) RETURNS bool LANGUAGE sql
  RETURN a.plain = b.plain OR lower(a.name) = lower(b.name) OR a.rank = b.rank OR
         a.active AND b.active AND a.slot = b.slot OR a.nullable IS NOT DISTINCT FROM b.nullable;

-- Every write of a client
CREATE TABLE writes (seed int, id int, n bigserial, image t, node int DEFAULT current_setting('conflict_node_id')::int);
CREATE FUNCTION log_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
    INSERT INTO writes (seed, id) VALUES (OLD.seed, OLD.id);
  END IF;
  IF TG_OP = 'DELETE' THEN
    RETURN OLD;
  END IF;
  NEW.version := nextval('t_version_seq');
  INSERT INTO writes (seed, id, image) VALUES (NEW.seed, NEW.id, NEW);
  RETURN NEW;
END $$;
CREATE TRIGGER log_write BEFORE INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION log_write();

CREATE FUNCTION write_once(s int, step int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  k int := step / 2 + random(0, 5);
  other int := step / 2 + random(0, 5);
  v int := step / 2 + random(0, 9);
BEGIN
  CASE random(1, 12)
    WHEN 1, 2, 3 THEN
      INSERT INTO t VALUES (s, k, v, 'n' || random(0, 999), random() < 0.5, v + random(0, 3), random(0, 999),
                            random(0, 999), 0, repeat('x', 3000 * random(0, 1)));
    WHEN 4 THEN UPDATE t SET plain = nullif(v, k) WHERE seed = s AND id = k;
    WHEN 5 THEN UPDATE t SET name = CASE WHEN random() < 0.5 THEN 'v' ELSE 'V' END || v WHERE seed = s AND id = k;
    WHEN 6 THEN UPDATE t SET active = NOT active, slot = v WHERE seed = s AND id = k;
    WHEN 7 THEN UPDATE t SET nullable = CASE WHEN random() < 0.5 THEN v END WHERE seed = s AND id = k;
    WHEN 8 THEN UPDATE t SET rank = v WHERE seed = s AND id = k;
    WHEN 9 THEN
      UPDATE t SET rank = o.rank FROM t o
      WHERE t.seed = s AND o.seed = s AND t.id IN (k, other) AND o.id = k + other - t.id;
    WHEN 10 THEN
      SELECT plain INTO v FROM t WHERE seed = s AND id = k;
      UPDATE t SET plain = NULL WHERE seed = s AND id = k;
      UPDATE t SET plain = v WHERE seed = s AND id = other;
    WHEN 11 THEN UPDATE t SET id = other WHERE seed = s AND id = k;
    ELSE DELETE FROM t WHERE seed = s AND id = k;
  END CASE;
EXCEPTION WHEN unique_violation OR serialization_failure THEN
  NULL;
END $$;

CREATE SEQUENCE progress CYCLE;
CREATE PROCEDURE churn(seed int, stream int, steps int, pace float8) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM setseed(hashint8(seed * 1000::int8 + stream) / 2 ^ 31);
  FOR step IN 0 .. steps - 1 LOOP
    BEGIN
      FOR i IN 1 .. random(1, 4) LOOP
        PERFORM write_once(seed, step);
      END LOOP;
    EXCEPTION WHEN deadlock_detected THEN
      NULL;
    END;
    PERFORM nextval('progress');
    IF random() < 0.05 THEN ROLLBACK; ELSE COMMIT; END IF;
    PERFORM pg_sleep(pace * random()) WHERE pace > 0;
  END LOOP;
END $$;
SQL

=pod

=item Retain::Churn->create(size [, prefix])

=item $churn->group()

=cut

sub create
{
	my ($class, $size, $prefix) = @_;
	my $group = Retain::Group->create($size, prefix => $prefix, conf => $conf . ($size == 2 ? 'conflict_retention_min_interval = 10ms' : ''));
	my $self = bless { group => $group, stream => 0, stamps => [], losers => [], all_losers => 0, ties => 0 }, $class;

	($group->nodes)[0]->sql($schema);
	$group->form;

	$self->{vacuum} = PostgreSQL::Test::Utils::tempdir() . '/vacuum.sql';
	append_to_file($self->{vacuum}, "VACUUM t \\watch 0.2\n");
	return $self;
}

sub group { return $_[0]{group}; }

=pod

=item $churn->run(seeds, %params)

Let one client for each seed write on each node, under constant VACUUM, for "steps"
transactions with a "pace" between them.  The code "midway" runs when the first
node is a quarter through, and gets code that waits for half.  With "crashes",
clients may fail.

=cut

sub run
{
	my ($self, $seeds, %params) = @_;
	my @nodes = $self->group->nodes;
	my ($steps, $pace) = ($params{steps} // 96, $params{pace} // 0.015);
	my $await = sub { $nodes[0]->wait_until('SELECT last_value > ' . $_[0] * $steps * @$seeds . ' FROM progress') };
	my @clients;

	$nodes[0]->sql("SELECT setval('progress', 1)");

	my @vacuums = map { $_->in_background(-f => $self->{vacuum}) } @nodes;

	foreach my $seed (@$seeds)
	{
		push @clients, map { $_->in_background(-c => "CALL churn($seed, " . ++$self->{stream} . ", $steps, $pace)") } @nodes;
	}

	$await->(0.25);
	$params{midway}->(sub { $await->(0.5) }) if $params{midway};
	$_->{run}->finish or $params{crashes} or die "a client failed: $_->{errors}" for @clients;
	$_->{run}->kill_kill for @vacuums;
	return;
}

=pod

=item $churn->hear(node [, lost])

Note the commit times and the verdicts that a node knows of, as before it goes.
A lost one can have judged writes that no other node has.

=item $churn->faults()

Let the group come to rest, return what is wrong with it, and empty its tables.

=cut

sub hear
{
	my ($self, $node, $lost) = @_;
	my $pair = $lost ? 'NULL, NULL' : "local_row -> 'id', remote_row -> 'id'";

	# A copy has its own commit time, and a repair a later one.
	push @{ $self->{stamps} }, $node->sql(
		"SELECT string_agg(format('(%s,%s,%L::timestamptz)', node, n, timestamp), ',')
		 FROM writes, pg_xact_commit_timestamp_origin(xmin)
		 WHERE roident <> 0 OR node = current_setting('conflict_node_id')::int");
	push @{ $self->{losers} }, $node->sql(
		"SELECT string_agg(format('(%s,%s,%L::int,%L::int)', key -> 'seed', key -> 'id', $pair), ',')
		 FROM retain.conflicts WHERE conflict_type = 'unique_collision'");
	return;
}

sub _values
{
	my ($lists, $example) = @_;

	return 'VALUES ' . (join(',', grep { length } splice @$lists) || "$example LIMIT 0");
}

sub faults
{
	my ($self) = @_;
	my $group = $self->group;
	my ($first) = $group->nodes;

	$group->come_to_rest;
	$self->hear($_) for $group->nodes;

	my @digests = $group->digests;
	my ($counts, @faults) = split /\n/, $first->sql(
		'CREATE TEMP TABLE stamps (node, n, since) AS ' . _values($self->{stamps}, '(0, 0, now())') . ';
		 CREATE TEMP TABLE losers (seed, id, one, other) AS ' . _values($self->{losers}, '(0, 0, 0, 0)') . ";
		 CREATE TEMP TABLE v AS
		   SELECT *, lead(since, 1, 'infinity') OVER (PARTITION BY seed, id ORDER BY since, node, n) AS until
		   FROM writes LEFT JOIN (SELECT node, n, min(since) AS since FROM stamps GROUP BY 1, 2) s USING (node, n);
		 CREATE INDEX ON v (seed, id);
		 SELECT count(*), (SELECT count(*) FROM (SELECT FROM v GROUP BY seed, id, since HAVING min(node) < max(node)) tied)
		 FROM losers;
		 SELECT 'no commit time', seed, id FROM v WHERE since IS NULL
		 UNION ALL
		 SELECT 'not the last write', seed, id FROM (SELECT * FROM v WHERE until = 'infinity') last FULL JOIN t USING (seed, id)
		 WHERE t.version IS DISTINCT FROM (image).version AND
			   (t.version IS NOT NULL OR (seed, id) NOT IN (SELECT seed, id FROM losers))
		 UNION ALL
		 SELECT 'no real collision', seed, id FROM losers l WHERE one IS NOT NULL AND NOT EXISTS (
		   SELECT FROM v a JOIN v b USING (seed)
		   WHERE seed = l.seed AND a.id = one AND b.id = other AND (a.image).id + (b.image).id IS NOT NULL
			 AND collide(a.image, b.image) AND greatest(a.since, b.since) <= least(a.until, b.until))
		 UNION ALL
		 SELECT 'a duplicate', a.seed, a.id FROM t a JOIN t b ON a.seed = b.seed AND a.id < b.id AND collide(a, b)");
	my ($losers, $ties) = split /\|/, $counts;

	$self->{all_losers} += $losers;
	$self->{ties} += $ties;
	push @faults, "the nodes differ:\n" . join "\n\n", @digests if grep { $_ ne $digests[0] } @digests;
	push @faults, grep { length } $group->on_all("SELECT 'diverged: ' || d FROM retain.divergences d");

	# A deadlock, or a publisher that has just gone, only makes a worker start over.
	foreach my $node ($group->nodes)
	{
		push @faults, grep { !/deadlock detected|could not connect to the publisher/ }
		  $node->log_since($self->{offsets}{ $node->name } // 0) =~
		  /\] ERROR:  (.*)\n(?:.*(?:DETAIL|HINT): .*\n(?:\t.*\n)*)*.*CONTEXT: (?:.*\n\t)*.*(?:processing remote data|resolving a unique)/g;
		$self->{offsets}{ $node->name } = $node->log_offset;
	}
	return join "\n", @faults if @faults;

	$first->sql('DELETE FROM t; TRUNCATE writes');
	$group->on_all("SELECT retain.dismiss('t')");
	$group->settle;
	return '';
}

=pod

=item $churn->losers()

=item $churn->ties()

How many rows have lost a collision so far, and how often two nodes have written
a key at the same time.

=back

=cut

sub losers { return $_[0]{all_losers}; }
sub ties   { return $_[0]{ties}; }

1;
