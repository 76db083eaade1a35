
# Copyright (c) 2025, PostgreSQL Global Development Group

# Random changes and maintenance on the subscriber, checked against a model.
# Every VACUUM moves tombstones to the store.
#
# In each epoch apply is stalled, and the publisher updates every key of every
# table.  The subscriber then changes its rows at random.  After apply has
# caught up, each key must have been updated, reported as deleted by the right
# transaction, or reported missing, just as the model says.
#
# RETAIN_STRESS_SEED and RETAIN_STRESS_EPOCHS choose another or a longer run.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use PostgreSQL::Test::Utils;
use Retain::Pair;
use Test::More;

my $seed = $ENV{RETAIN_STRESS_SEED} // 1;
my $epochs = $ENV{RETAIN_STRESS_EPOCHS} // 2;
my @keys = (1 .. 30);
my $big = "repeat('x', 2500)";

my $pair = Retain::Pair->create(
	subscriber => {
		conf => q{
		wal_consistency_checking = 'heap,heap2,btree,gist'
		wal_keep_size = 256MB
		enable_seqscan = off
		enable_bitmapscan = off
		enable_sort = off
		conflict_retention_move_delay = 0
		log_statement = none}
	});
my ($pub, $sub) = $pair->nodes;

# Every table has the columns v, id and big.  v is 1000 * epoch + key, and "id"
# makes the SQL for a key.  Long ids make for many index page splits.
my %tables = (
	keyed => { id => sub { "rpad('$_[0]', 200, '.')" } },
	parted => { id => sub { $_[0] } },
	keyless => { id => sub { $_[0] } },
	temporal => { id => sub { "int4range($_[0], $_[0] + 1)" } });
my @names = sort keys %tables;

$pair->on_both(
	q{
	CREATE TABLE keyed (v int, id text PRIMARY KEY, big text STORAGE EXTERNAL);
	CREATE TABLE keyless (v int, id int, big text STORAGE EXTERNAL);
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	CREATE TABLE temporal (v int, id int4range, big text,
		during int4range DEFAULT '[0,1)',
		PRIMARY KEY (id, during WITHOUT OVERLAPS));});
$pub->sql('CREATE TABLE parted (v int, id int PRIMARY KEY, big text)');
$sub->sql(
	q{
	CREATE EXTENSION amcheck;
	CREATE EXTENSION pg_visibility;
	CREATE TABLE parted (v int, id int PRIMARY KEY, big text)
		PARTITION BY RANGE (id);
	CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (15);
	CREATE TABLE parted_high PARTITION OF parted FOR VALUES FROM (15) TO (99);
	CREATE INDEX keyless_pkey ON keyless (id);
	CREATE SEQUENCE serial;}
	  . join(
		'',
		map {
			"ALTER TABLE $_ ADD hot int, ADD cold int, ADD uniq int;
			 CREATE INDEX ON $_ (cold);"
		} qw(keyed parted temporal))
	  . 'CREATE UNIQUE INDEX ON keyed (uniq)');

# The model.  $live{table}{key} is true if the subscriber has the row, and
# $ended{table}{key} is the step of this epoch that last removed it.
my (%live, %ended, %forgivable, @active);
my ($epoch, $step, @first_xid) = (0, 0);

sub pick { return $_[ rand @_ ]; }
sub id { return $tables{ $_[0] }{id}->($_[1]); }
sub where { return 'WHERE id = ' . id(@_); }

sub insert
{
	my ($table, $key) = @_;

	return sprintf 'INSERT INTO %s (v, id, big) VALUES (%d, %s, %s);',
	  $table, 1000 * $epoch + $key, id($table, $key), $big;
}

# One random statement.  It updates the given copies of the model.
sub statement
{
	my ($table, $live, $ended) = @_;
	my $key = pick(@active);
	my $where = where($table, $key);
	my $free = pick(grep { !$live->{$_} } @active);
	my $dice = rand;

	if (!$live->{$key})
	{
		$live->{$key} = 1;
		return insert($table, $key);
	}
	if ($dice < 0.25)
	{
		($live->{$key}, $ended->{$key}) = (0, $step);
		return "DELETE FROM $table $where;";
	}
	if ($dice < 0.4 && $free)
	{
		($live->{$key}, $ended->{$key}, $live->{$free}) = (0, $step, 1);
		return sprintf 'UPDATE %s SET v = %d, id = %s %s;',
		  $table, 1000 * $epoch + $free, id($table, $free), $where;
	}

	my $lock = pick('', '', 'UPDATE', 'NO KEY UPDATE', 'SHARE', 'KEY SHARE');
	my $set =
	  $table eq 'keyless'
	  ? pick('v = v', "big = $big")
	  : pick(map { "$_ = nextval('serial')" } qw(hot cold uniq));

	return
		($lock ? "SELECT FROM $table $where FOR $lock;" : '')
	  . pick('', 'SAVEPOINT inner_one;')
	  . ($dice < 0.9 ? "UPDATE $table SET $set $where;" : '');
}

# A few statements and subtransactions, and whether they are to be kept
sub statements
{
	my ($table, $live, $ended, $depth) = @_;
	my %my_live = %$live;
	my %my_ended = %$ended;
	my $sql = '';

	foreach (0 .. rand 4)
	{
		if ($depth < 2 && rand() < 0.2)
		{
			my ($inner, $keep) =
			  statements($table, \%my_live, \%my_ended, $depth + 1);

			$sql .= "SAVEPOINT s$depth; $inner"
			  . ($keep ? "RELEASE s$depth;" : "ROLLBACK TO s$depth;");
		}
		else
		{
			$sql .= statement($table, \%my_live, \%my_ended);
		}
	}
	return ($sql, 0) if rand() < 0.2;

	%$live = %my_live;
	%$ended = %my_ended;
	return ($sql, 1);
}

# One step: a transaction, or many deletes and inserts of one key
sub random_step
{
	my $table = pick(@names, 'keyed');
	my $key = pick(@active[ 0 .. 2 ]);

	if (rand() < 0.05 && $live{$table}{$key})
	{
		my $where = where($table, $key);
		my $insert = insert($table, $key) =~ s/\Q$big\E/NULL/r;

		($live{$table}{$key}, $ended{$table}{$key}) = (0, $step);
		return "DO \$\$ BEGIN FOR i IN 1..40 LOOP
				DELETE FROM $table $where; COMMIT; $insert COMMIT;
				END LOOP; END \$\$;
				DELETE FROM $table $where;"
		  if $table ne 'keyless';
		return "DELETE FROM $table $where;";
	}

	my ($sql, $keep) = statements($table, $live{$table}, $ended{$table}, 0);

	return "BEGIN; $sql" . ($keep ? 'COMMIT;' : 'ABORT;');
}

# Scans that kill entries and prune pages, and VACUUM, beside the changes
my $scans = join '',
  map { "SELECT sum(v) FROM (SELECT v FROM $_ ORDER BY id) s;\n" } @names;
my $background = $sub->basedir . '/background.sql';

append_to_file($background,
	"$scans VACUUM (SKIP_LOCKED, TRUNCATE off) " . join(', ', @names) . ";\n");

sub run_steps
{
	my ($count) = @_;
	my $mark = "SELECT 'xid', pg_current_xact_id();\n";
	my $first = $step;
	my $sql = '';

	foreach (1 .. $count)
	{
		$sql .= $mark . random_step() . "\n";
		$step++;
	}

	my $pgbench = IPC::Run::start(
		[
			qw(pgbench --no-vacuum --rate=20 --time=600),
			"--file=$background", $sub->connstr('postgres')
		],
		'>&' => \my $output);

	@first_xid[ $first .. $step ] =
	  $sub->sql($sql . $mark . $scans) =~ /^xid\|(\d+)$/mg;
	$pgbench->kill_kill;
	die "pgbench failed: $output" if $output =~ /ERROR/;
	return;
}

sub on_all
{
	my ($command) = @_;

	return $sub->sql(join '', map { $command =~ s/%/$_/gr . ';' } @names);
}

my @maintenance = (
	sub { on_all('VACUUM (FREEZE, INDEX_CLEANUP on) %, pg_index') },
	sub { on_all('VACUUM FULL %') },
	sub { on_all('CLUSTER % USING %_pkey') },
	sub { on_all('REINDEX TABLE %') },
	sub {
		$sub->sql("REINDEX TABLE CONCURRENTLY $_")
		  foreach (qw(keyed keyless parted));
	},
	sub { $sub->sql('CHECKPOINT') },
	sub { $sub->crash },
	sub {
		$sub->configure(conflict_retention_scope =>
			  pick(qw(all_versions deleted_rows deleted_rows)));
	},
	sub {
		# A partition that was away may have forgotten its deletes.  Its rows
		# can also be frozen now, and locking a frozen row that once had a combo
		# command ID trips PostgreSQL's consistency check; so renew them.
		$sub->sql(
			'UPDATE parted_high SET hot = 0;
			 ALTER TABLE parted DETACH PARTITION parted_high;
			 VACUUM parted_high;
			 ALTER TABLE parted ATTACH PARTITION parted_high
				FOR VALUES FROM (15) TO (99);
			 CREATE TABLE parted_new PARTITION OF parted DEFAULT;
			 DROP TABLE parted_new');
		$forgivable{parted}{$_} = $step foreach (grep { $_ >= 15 } @keys);
	});

# Compare what apply has logged and done with the model; return the differences.
sub differences
{
	my ($log, $counts) = @_;
	my (%said, @wrong);

	foreach my $entry (split /^(?=.*LOG:  )/m, $log)
	{
		my ($table, $type) =
		  $entry =~ /"public\.([a-z]+)\w*": conflict=update_(deleted|missing)/
		  or next;
		my ($v) = $entry =~ /emote row \((?:v[^)]*\) = \()?(\d+),/
		  or die "no row in: $entry";
		my ($xid) = $entry =~ /deleted locally in transaction (\d+)/;

		$said{$table}{ $v % 1000 } =
		  [ $type, $xid, scalar($entry =~ /may have been deleted/) ];
	}

	foreach my $table (@names)
	{
		my %rows = map { $_ => 1 } split /\n/,
		  $sub->sql("SELECT v FROM $table ORDER BY id");

		foreach my $key (@keys)
		{
			my ($type, $xid, $in_gap) = @{ $said{$table}{$key} // ['updated'] };
			my $end = $ended{$table}{$key};
			my $want =
				$live{$table}{$key} ? 'updated'
			  : defined $end ? 'deleted'
			  : 'missing';
			my $has_row = delete $rows{ 1000 * ($epoch + 1) + $key };

			$want = 'missing'
			  if $want eq 'deleted'
			  && $in_gap
			  && $end < ($forgivable{$table}{$key} // 0);
			$counts->{$type}++;

			push @wrong, "$table $key: $type, not $want" if $type ne $want;
			push @wrong, "$table $key: not applied"
			  if $want eq 'updated' && !$has_row;
			push @wrong, "$table $key: XID $xid is not of step $end"
			  if "$type $want" eq 'deleted deleted'
			  && ($xid < $first_xid[$end] || $xid >= $first_xid[ $end + 1 ]);
		}
		push @wrong, "$table: stray row $_" foreach (sort keys %rows);
	}
	return \@wrong;
}

srand $seed;
note "seed $seed";

foreach my $table (@names)
{
	$pub->sql(join '', map { insert($table, $_) } @keys);
	$live{$table} = { map { $_ => $_ % 3 != 0 } @keys };
	$sub->sql(join '',
		map { insert($table, $_) } grep { $live{$table}{$_} } @keys);
}
$pair->subscribe(with => 'copy_data = off');

$sub->backup('backup');

my $standby = PostgreSQL::Test::Cluster->new('standby');

$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;

my (%counts, @deck);

for (; $epoch < $epochs; $epoch++)
{
	%ended = map { $_ => {} } @names;
	%forgivable = ();

	# Leave some keys alone, so that earlier deletes must be forgotten.
	@active = grep { ($_ + $epoch) % 5 } @keys;

	$pair->wait_for_horizon;
	$pair->stall;
	$pub->sql(join '', map { "UPDATE $_ SET v = v + 1000;" } @names);

	foreach (1 .. 5)
	{
		run_steps(30);

		# Draw without replacement, so that a short run tries everything.
		@deck = @maintenance unless @deck;
		splice(@deck, rand @deck, 1)->();
	}
	on_all('VACUUM %');
	$counts{moved} += $sub->sql('SELECT sum(moved_rows) FROM retain.tables');
	$sub->wait_for_replay_catchup($standby);

	my $offset = $sub->log_offset;

	$pair->release;
	$pair->catch_up;
	is_deeply(differences($sub->log_since($offset), \%counts),
		[], "epoch $epoch agrees with the model");
}

cmp_ok($counts{$_} // 0, '>', 0, "some keys were $_")
  foreach (qw(updated deleted missing moved));
note explain \%counts;

$pair->stall;
$sub->wait_for_replay_catchup($standby);
$standby->promote;

is( $standby->safe_psql('postgres', $scans),
	$sub->sql($scans),
	'the promoted standby finds the same rows');

foreach my $node ($sub, $standby)
{
	command_ok(
		[
			qw(pg_amcheck --heapallindexed --parent-check --checkunique
			  --schema=public), $node->connstr('postgres')
		],
		'pg_amcheck finds no fault on the ' . $node->name);
	is( $node->safe_psql(
			'postgres', "SELECT count(*) FROM pg_class,
			LATERAL (SELECT pg_check_visible(oid)
					 UNION ALL SELECT pg_check_frozen(oid)) bad
			WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"),
		0,
		'the visibility map is right on the ' . $node->name);
}

done_testing();
