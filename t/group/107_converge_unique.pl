
# Copyright (c) 2025, PostgreSQL Global Development Group

# Both nodes write at random to a table with unique indexes of every kind.  They must
# end equal, with each key's last write, unless that lost a real collision.
#
# CONVERGE_SEEDS is how many seeds to run, and CONVERGE_FIRST_SEED the first.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Group;
use Test::More;

my $first = $ENV{CONVERGE_FIRST_SEED} // 1;
my @seeds = ($first .. $first + ($ENV{CONVERGE_SEEDS} // 4) - 1);
my $group = Retain::Group->create(
	2,
	conf => q(
log_statement = none
deadlock_timeout = 50ms
conflict_retention_min_interval = 10ms
conflict_retention_move_delay = 0
wal_writer_delay = 20ms));
my @nodes = $group->nodes;

$nodes[0]->sql(<<'SQL');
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

-- Every write of a client.  Its commit time is the same on both nodes.
CREATE TABLE writes (seed int, id int, n bigserial, image t);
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

CREATE VIEW versions AS
  SELECT *, lead(since, 1, 'infinity') OVER (PARTITION BY seed, id ORDER BY since, n) AS until
  FROM (SELECT *, pg_xact_commit_timestamp(xmin) AS since FROM writes) w;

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
CREATE PROCEDURE churn(seed int, stream int) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM setseed(hashint8(seed * 1000::int8 + stream) / 2 ^ 31);
  FOR step IN 0 .. 95 LOOP
    BEGIN
      FOR i IN 1 .. random(1, 4) LOOP
        PERFORM write_once(seed, step);
      END LOOP;
    EXCEPTION WHEN deadlock_detected THEN
      NULL;
    END;
    PERFORM nextval('progress');
    IF random() < 0.05 THEN ROLLBACK; ELSE COMMIT; END IF;
    PERFORM pg_sleep(0.015 * random());
  END LOOP;
END $$;
SQL
$group->form;

my $vacuum_script = PostgreSQL::Test::Utils::tempdir() . '/vacuum.sql';

append_to_file($vacuum_script, "VACUUM t \\watch 0.05\n");

my ($stream, $all_losers) = (0, 0);

# Return the faults of a batch of seeds, by the log of writes.
sub faults
{
	my $losers = join ',', grep { length } $group->on_all(
		"SELECT string_agg(format('(%s,%s,%s,%s)', key -> 'seed', key -> 'id', local_row -> 'id', remote_row -> 'id'), ',')
		 FROM retain.conflicts WHERE conflict_type = 'unique_collision'");

	$all_losers += () = $losers =~ /\(/g;
	return $nodes[0]->sql(
		"WITH v AS MATERIALIZED (TABLE versions),
		 losers (seed, id, one, other) AS (VALUES " . ($losers || '(0, 0, 0, 0) LIMIT 0') . ")
		 SELECT 'not the last write', seed, id FROM (SELECT * FROM v WHERE until = 'infinity') last FULL JOIN t USING (seed, id)
		 WHERE t.version IS DISTINCT FROM (image).version AND
			   (t.version IS NOT NULL OR (seed, id) NOT IN (SELECT seed, id FROM losers))
		 UNION ALL
		 SELECT 'no real collision', seed, id FROM losers l WHERE NOT EXISTS (
		   SELECT FROM v a JOIN v b USING (seed)
		   WHERE seed = l.seed AND a.id = one AND b.id = other AND (a.image).id + (b.image).id IS NOT NULL
			 AND collide(a.image, b.image) AND greatest(a.since, b.since) < least(a.until, b.until))
		 UNION ALL
		 SELECT 'a duplicate', a.seed, a.id FROM t a JOIN t b ON a.seed = b.seed AND a.id < b.id AND collide(a, b)");
}

sub scenario
{
	my ($name, $midway) = @_;
	my @left = @seeds;

	while (my @batch = splice @left, 0, 10)
	{
		$group->on_all("SELECT setval('progress', 1)");
		$stream += 2;

		my @vacuums = map { $_->in_background(-f => $vacuum_script) } @nodes;
		my @clients = map {
			my $seed = $_;
			map { $nodes[$_]->in_background(-c => "CALL churn($seed, $stream + $_)") } 0, 1
		} @batch;

		$nodes[0]->wait_until('SELECT last_value > ' . 24 * @batch . ' FROM progress');
		$midway->(scalar @batch);
		$_->{run}->finish or $name =~ /crash/ or die "a client failed: $_->{errors}" for @clients;
		$_->{run}->kill_kill for @vacuums;
		$group->come_to_rest;

		my @rows = $group->on_all("SELECT md5(string_agg(t::text, '' ORDER BY seed, id)) FROM t");

		is($rows[1], $rows[0], "$name, seeds from $batch[0]: the nodes are equal");
		is(faults(), '', "$name, seeds from $batch[0]: and right");

		$nodes[0]->sql('DELETE FROM t; TRUNCATE writes');
		$group->on_all("SELECT retain.dismiss('t')");
		$_->wait_for_horizon for $group->links;
		$group->settle;
	}
	return;
}

scenario('steady', sub { });
scenario('an outage', sub { $group->stall });
scenario('one link down', sub { ($group->links)[ $stream / 2 % 2 ]->stall });
foreach my $i (0, 1)
{
	# It crashes while it works off an outage.
	scenario(
		"a crash of node $i",
		sub {
			$group->stall;
			$nodes[0]->wait_until('SELECT last_value > ' . 48 * $_[0] . ' FROM progress');
			$group->release;
			$nodes[$i]->crash;
		});
}

note "$all_losers rows lost a collision";
cmp_ok($all_losers, '>', 5 * @seeds, 'there were collisions');
is_deeply(
	[ grep { !/deadlock detected/ } map { $_->log_since(0) =~ /\] ERROR:  (.*)\n(?:.*(?:DETAIL|HINT): .*\n(?:\t.*\n)*)*.*CONTEXT: /g } @nodes ],
	[], 'apply did not fail');
is_deeply([ $group->on_all('SELECT count(*) FROM retain.divergences') ], [ 0, 0 ], 'no divergence is on record');

done_testing();
