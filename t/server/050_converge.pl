
# Copyright (c) 2025, PostgreSQL Global Development Group

# Both nodes write the same keys at random and must end up identical: steadily,
# across an outage, across a crash of either node, with clocks 2 s apart, and
# with commit times that tie.
#
# Each seed has keys of its own, so several run at once.  CONVERGE_SEEDS is how
# many to run, and CONVERGE_FIRST_SEED the first.
use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::CoarseClock;
use Retain::Group;
use Test::More;

my $first = $ENV{CONVERGE_FIRST_SEED} // 1;
my @seeds = ($first .. $first + ($ENV{CONVERGE_SEEDS} // 3) - 1);
my @tables = qw(wide narrow);

# The widest rows fill the memory for decoding, so that one node streams and the
# other spills.
my $group = Retain::Group->create(
	2,
	conf => q(
log_statement = none
deadlock_timeout = 50ms
logical_decoding_work_mem = 64kB
conflict_retention_min_interval = 10ms
conflict_retention_move_delay = 0
wal_writer_delay = 20ms));
my @nodes = $group->nodes;

$group->on_all(<<'SQL');
CREATE TABLE wide (seed int, id int, val int, body text, PRIMARY KEY (seed, id));
ALTER TABLE wide REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
CREATE INDEX ON wide (val);

CREATE TABLE narrow (seed int, id int, val int, body varchar(8), PRIMARY KEY (seed, id))
  PARTITION BY HASH (id);
CREATE TABLE narrow0 PARTITION OF narrow FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE narrow1 PARTITION OF narrow FOR VALUES WITH (MODULUS 2, REMAINDER 1);

CREATE SEQUENCE progress;

-- Most keys lie in a window that both nodes move along at the same pace.  So
-- they meet often, and the outcome is seldom hidden by a later write.
CREATE FUNCTION pick_key(step int) RETURNS int LANGUAGE sql
  RETURN CASE WHEN random() < 0.8 THEN step * 2 + random(0, 7) ELSE random(0, 199) END;

CREATE FUNCTION write_once(seed int, step int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  tab text := CASE WHEN random() < 0.6 THEN 'wide' ELSE 'narrow' END;
  body text := CASE WHEN tab = 'wide' AND random() < 0.6
               THEN repeat(md5(random()::text), CASE WHEN random() < 0.1 THEN 3000 ELSE 100 * random(1, 8) END) ELSE random(0, 9999)::text END;
BEGIN
  EXECUTE format((ARRAY[
      'INSERT INTO %I VALUES ($1, $2, $3, $4)',
      'INSERT INTO %I VALUES ($1, $2, $3, $4) ON CONFLICT (seed, id) DO UPDATE SET val = $3',
      'INSERT INTO %I VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING',
      'UPDATE %I SET val = $3 WHERE seed = $1 AND id = $2',
      'UPDATE %I SET val = $3 WHERE seed = $1 AND id BETWEEN $2 AND $2 + 3',
      'UPDATE %I SET body = $4 WHERE seed = $1 AND id = $2',
      'UPDATE %I SET id = $5 WHERE seed = $1 AND id = $2',
      'DELETE FROM %I WHERE seed = $1 AND id = $2',
      'DELETE FROM %I WHERE seed = $1 AND id IN ($2, $5)'])[random(1, 9)], tab)
    USING seed, pick_key(step), random(0, 999999), body, pick_key(step);
EXCEPTION WHEN unique_violation OR serialization_failure THEN
  NULL;
END $$;

CREATE PROCEDURE churn(seed int, stream int, pace float8) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM setseed(hashint8(seed * 1000::int8 + stream) / 2 ^ 31);
  FOR step IN 0 .. 95 LOOP
    PERFORM set_config('synchronous_commit', (random() < 0.5)::text, true);
    BEGIN
      FOR i IN 1 .. random(1, 5) LOOP
        PERFORM write_once(seed, step);
      END LOOP;
      PERFORM pg_sleep(pace * random()) WHERE pace > 0;
    EXCEPTION WHEN deadlock_detected THEN
      NULL;
    END;
    PERFORM nextval('progress');
    IF random() < 0.05 THEN ROLLBACK; ELSE COMMIT; END IF;
    PERFORM pg_sleep(pace * random()) WHERE pace > 0;
  END LOOP;
END $$;
SQL
$group->subscribe(wait => 0);
$group->link($nodes[1], $nodes[0])->alter('SET (streaming = off)');

my $vacuum_script = PostgreSQL::Test::Utils::tempdir() . '/vacuum.sql';

append_to_file($vacuum_script, "VACUUM wide, narrow \\watch 0.02\n");

# Each run of a seed on a node draws from another stream of random numbers.
my %streams;

# Let one client per seed write on each node, under constant VACUUM.  "midway"
# runs when they are a third through.
sub churn
{
	my ($batch, %params) = @_;
	my (@vacuums, @clients);

	$group->on_all("SELECT setval('progress', 1)");
	@vacuums = map { $_->in_background(-f => $vacuum_script) } @nodes;
	foreach my $seed (@$batch)
	{
		push @clients, map {
			$_->in_background(
					-c => "CALL churn($seed, "
				  . ++$streams{$seed}
				  . ", $params{pace})")
		} @nodes;
	}

	if ($params{midway})
	{
		$nodes[0]->wait_until(
			'SELECT last_value > ' . 32 * @$batch . ' FROM progress');
		$params{midway}->();
	}

	foreach my $client (@clients)
	{
		$client->{run}->finish
		  or $params{crashes}
		  or die "a client failed: $client->{errors}";
	}
	$_->{run}->kill_kill for @vacuums;
	return;
}

sub digests
{
	my ($node) = @_;
	my $rows = join ' UNION ALL ',
	  map { "SELECT '$_' AS tab, * FROM $_" } @tables;

	return {
		split /[|\n]/,
		$node->sql(
			"SELECT seed, md5(string_agg(r::text, '' ORDER BY tab, id))
			 FROM ($rows) r GROUP BY seed")
	};
}

my $all_conflicts = 0;

sub scenario
{
	my ($name, %params) = @_;
	my @offsets = map { $_->log_offset } @nodes;
	my @left = @seeds;

	while (my @batch = splice @left, 0, 10)
	{
		churn(\@batch, %params);
		$group->settle;

		my @digests = map { digests($_) } @nodes;

		is($digests[0]{$_} // 'no rows on the first node',
			$digests[1]{$_}, "$name, seed $_")
		  for @batch;

		# With many seeds, keep only the rows of the last few.
		$nodes[0]->sql("DELETE FROM $_") for @left ? @tables : ();
		$group->settle if @left;
	}

	my $log = join '', map { $nodes[$_]->log_since($offsets[$_]) } 0, 1;
	my $conflicts = () = $log =~ /: conflict=/g;

	$all_conflicts += $conflicts;
	note "$name: $conflicts conflicts";

	# A deadlock with a local transaction only makes the worker start over.
	is_deeply(
		[
			grep { !/deadlock detected/ }
			  $log =~
			  /ERROR:  (.*)\n(?:.*DETAIL: .*\n(?:\t.*\n)*)?(?:.*HINT: .*\n)?.*CONTEXT: .*(?:\n\t.*)*?processing remote data/g
		],
		[],
		"$name: apply did not fail");
	return;
}

scenario('steady', pace => 0.003);
scenario('outage', pace => 0.003, midway => sub { $group->stall });
is( $nodes[0]->sql('SELECT stream_txns > 0 FROM pg_stat_replication_slots'),
	't', 'the first node has streamed');
is( $nodes[1]->sql('SELECT spill_txns > 0 FROM pg_stat_replication_slots'),
	't', 'the second node has spilled');

foreach my $node (@nodes)
{
	scenario(
		'crash of the ' . ($node == $nodes[0] ? 'first' : 'second') . ' node',
		pace => 0.008,
		crashes => 1,
		midway => sub { $node->crash });
}

$nodes[1]->set_clock(2);
$nodes[1]->restart;
scenario('clocks 2 s apart', pace => 0.03);

Retain::CoarseClock->start(0.125, 3, @nodes);

# Clients that happen to take turns make no tie.
my $ties;

for (1 .. 5)
{
	scenario('tied commit times', pace => 0);
	$ties = $nodes[1]->sql(
		'SELECT count(*) FROM retain.conflicts
		 WHERE local_commit_time = remote_commit_time');
	last if $ties;
}
cmp_ok($ties, '>', 0, 'commit times did tie');
cmp_ok($all_conflicts, '>', 10 * @seeds, 'there were conflicts to resolve');

done_testing();
