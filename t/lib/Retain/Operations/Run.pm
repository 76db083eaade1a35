
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Run - one seed's tables, subscriptions and expectations

=head1 DESCRIPTION

This is what an operation acts through.  Sites and routes are described in
Retain::Operations::Route.  Each table has a publication of its own name.

=over

=cut

package Retain::Operations::Run;

use strict;
use warnings FATAL => 'all';

use List::Util qw(all max);
use Retain::Operations::Load;
use Retain::Operations::Random;
use Retain::Operations::Remedies;

my %leeway = (convergence => 0, pause => 1, anything => 2);

=pod

=item Retain::Operations::Run->new(%params)

"sites", "routes" and "tables" are lists, and so is "options", from which each
route gets one set of subscription options.  "resolves" says that conflicts are
resolved.  "counts" is a hash to keep statistics in.

=cut

sub new
{
	my ($class, %params) = @_;

	return bless {
		%params,
		tables => [ @{ $params{tables} } ],
		history => [],
		problems => [],
		operation => {},
		step => 0
	}, $class;
}

sub sites    { return @{ $_[0]{sites} }; }
sub routes   { return @{ $_[0]{routes} }; }
sub tables   { return @{ $_[0]{tables} }; }
sub resolves { return $_[0]{resolves}; }
sub history  { return @{ $_[0]{history} }; }
sub problems { return @{ $_[0]{problems} }; }

sub servers
{
	my ($self) = @_;

	return map { @{ $_->{servers} } } $self->sites;
}

sub routes_from
{
	my ($self, $site) = @_;

	return grep { $_->from == $site } $self->routes;
}

sub routes_to
{
	my ($self, $site) = @_;

	return grep { $_->to == $site } $self->routes;
}

sub publishers
{
	my ($self) = @_;

	return grep { $self->routes_from($_) } $self->sites;
}

=pod

=item $run->record(text)

=item $run->complain(text)

=item $run->count(what [, number])

Add to the history that a failed seed prints, to the reasons why it fails, and
to the statistics.

=cut

sub record
{
	my ($self, $text) = @_;

	push @{ $self->{history} }, $text =~ s/(?<=\S)\s+/ /gr;
	return;
}

sub complain
{
	my ($self, $text) = @_;

	push @{ $self->{problems} }, $text;
	return;
}

sub count
{
	my ($self, $what, $number) = @_;

	$self->{counts}{$what} += $number // 1;
	return;
}

=pod

=item $run->set_up()

=item $run->tear_down()

=item $run->add_table(name)

Table "late" is created too, but is not published, written or judged before it
is added.

=cut

sub _on_all_servers
{
	my ($self, $sql) = @_;

	$_->session('main')->submit($sql) for $self->servers;
	$_->session('main')->result for $self->servers;
	return;
}

sub set_up
{
	my ($self) = @_;
	my @gates = map { $_->gate } $self->routes;
	my @published = ($self->tables, @gates);

	$_->read_log->forget for $self->servers;
	$self->_on_all_servers(
		join "\n",
		'BEGIN;',
		(   map { Retain::Operations::Load::create_table($_) } $self->tables,
			'late'),
		(map { "CREATE TABLE $_ (id int PRIMARY KEY);" } @gates),
		(   map {
				"CREATE PUBLICATION $_ FOR TABLE $_ WITH (publish_via_partition_root);"
			} @published),
		'CREATE PUBLICATION late; COMMIT');
	foreach my $route ($self->routes)
	{
		my $options = one_of(@{ $self->{options} });

		$self->record($route->name . ": $options");
		$route->subscribe([ @published, 'late' ], $options);
	}
	return;
}

sub tear_down
{
	my ($self) = @_;

	foreach my $server ($self->servers)
	{
		my ($streamed, $spilled) = split /\|/, $server->sql(
			'SELECT coalesce(sum(stream_txns), 0), coalesce(sum(spill_txns), 0)
			 FROM pg_stat_replication_slots');

		$self->count('transactions streamed', $streamed);
		$self->count('transactions spilled', $spilled);
		$self->count('conflicts', $server->read_log->conflicts);
	}
	$_->unsubscribe for $self->routes;
	$self->_on_all_servers(
		"SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \\gexec
		 DROP SCHEMA public CASCADE;
		 CREATE SCHEMA public;
		 GRANT USAGE, CREATE ON SCHEMA public TO PUBLIC;
		 VACUUM pg_class, pg_attribute, pg_depend, pg_type, pg_index, pg_constraint"
	);
	$_->read_log for $self->servers;
	return;
}

sub add_table
{
	my ($self, $table) = @_;

	push @{ $self->{tables} }, $table;
	return;
}

=pod

=item $run->expect(outcome [, table])

=item $run->expects(outcome, table)

Lower what is expected of a table, or of all, for the rest of the seed; tell
whether an outcome or a better one is still expected.  From best to worst:

"convergence": the table ends equal, with no error, and never stops apply.

"pause": the same, but apply may stop until all sites have had the operation.

"anything": the table ends equal, or has an error.

=item $run->review_stops()

=item $run->review_lasting_stop(stop)

Complain of the stops so far that should not have been; of one that is more than
a pause, if that should not have been.

=cut

sub expect
{
	my ($self, $outcome, $table) = @_;

	$_ = max($_ // 0, $leeway{$outcome}) for $self->{leeway}{ $table // '' };
	return;
}

sub expects
{
	my ($self, $outcome, $table) = @_;

	return max(map { $self->{leeway}{$_} // 0 } $table, '') <=
	  $leeway{$outcome};
}

sub _review
{
	my ($self, $stop, $outcome) = @_;
	my @named =
	  grep { $stop->{text} =~ /[". ]$_(?:_\w+)?[". ]/ } $self->tables;

	$self->complain("apply should not have stopped:\n$stop->{text}")
	  if $self->resolves
	  && (all { $self->expects($outcome, $_) } @named, '')
	  && !$self->{complained_of_stop}++;
	return;
}

sub review_lasting_stop
{
	my ($self, $stop) = @_;

	$self->review_stops;
	$self->_review($stop, 'pause');
	return;
}

sub review_stops
{
	my ($self) = @_;

	$self->_review($_, 'convergence')
	  for grep { !$_->{reviewed}++ }
	  map { $_->read_log->stops } $self->servers;
	return;
}

=pod

=item $run->begin(operation, table, quiet)

Get ready for an operation.  Much of the load goes to its table; if it is to be
quiet, none does, and nothing is on its way.

=item $run->catch_up()

=cut

sub begin
{
	my ($self, $operation, $table, $quiet) = @_;

	$self->review_stops;
	$self->catch_up if $quiet;
	@$self{qw(operation table quiet)} = ($operation, $table, $quiet);
	$self->set_lag($_, 'disabled')
	  for grep { $operation->{unblocked} && $_->lag eq 'blocked' }
	  $self->routes;
	return;
}

sub catch_up
{
	my ($self) = @_;

	$self->record('  catch up');
	Retain::Operations::Remedies::catch_up($self);
	return;
}

=pod

=item $run->set_lag(route [, kind])

See Retain::Operations::Route.  Without a kind, any that the operation allows.

=cut

sub set_lag
{
	my ($self, $route, $kind) = @_;

	$kind //=
	  chance(0.6) && !$self->{operation}{unblocked} ? 'blocked' : 'disabled';
	$self->record('  ' . $route->name . ': ' . ($kind || 'flowing'));
	$route->set_lag($kind);
	return;
}

=pod

=item $run->with_load(code)

Run the code while the sites write.  Twins do not: they would not do the same.
A site that the code stops loses its writer.

=item $run->write_burst()

=item $run->write_without(site)

Let every site write; let those write that can while one is down.

=cut

sub _start_writers
{
	my ($self, $site) = @_;
	my $twins = @{ $site->{servers} } > 1;
	my $table = $self->{table} // '';
	my @tables = grep { $_ ne $table } $self->tables;
	my @sessions = map { $_->session('writer') } @{ $site->{servers} };

	push @tables, ($table) x @tables if $table && !$self->{quiet};

	# A key that twins make is likely to stop apply, and they must not lose
	# different commits in a crash.
	my $sql = Retain::Operations::Load::burst(
		tables => \@tables,
		step => $self->{step},
		inserts => $twins ? 0.01 : 0.35,
		lazy => $twins ? 0 : 0.5);

	$_->submit($sql) for @sessions;
	return @sessions;
}

sub _lone_sites
{
	my ($self) = @_;

	return grep { @{ $_->{servers} } == 1 } $self->sites;
}

sub with_load
{
	my ($self, $code) = @_;
	my @writers = map { $self->_start_writers($_) } $self->_lone_sites;

	$code->();
	$_->result for grep { $_->is_open } @writers;
	return;
}

sub write_without
{
	my ($self, $down) = @_;

	$_->result
	  for map { $self->_start_writers($_) }
	  grep { $_ != $down } $self->_lone_sites;
	return;
}

sub write_burst
{
	my ($self) = @_;

	$self->with_load(sub { });
	foreach my $route (grep { $_->has_twins && chance(0.6) } $self->routes)
	{
		$route->align;
		$_->result for $self->_start_writers($route->to);
	}
	$self->{step}++;
	return;
}

=pod

=item $run->interlude()

Let time pass: lag comes or goes, the sites write, and perhaps that is applied.

=cut

sub interlude
{
	my ($self) = @_;

	foreach my $route ($self->routes)
	{
		$self->set_lag($route, $route->lag ? '' : undef) if chance(0.25);
	}
	$self->record("  writes around key $self->{step}");
	$self->write_burst;
	$_->drain for grep { chance(0.3) && !$_->lag } $self->routes;
	return;
}

=pod

=item $run->execute(site, statements [, idle => 1])

Run SQL on a site's servers, under load half of the time unless "idle" says
otherwise.  Several statements make one transaction, unless they begin their
own.  If it loses a race with apply or the load, it is tried again.

=item $run->everywhere(statements)

The same on all sites in any order, with an interlude after each.

=back

=cut

sub _persist
{
	my ($server, $sql) = @_;

	foreach my $try (1 .. 20)
	{
		return if eval { $server->sql($sql); 1 };
		last
		  unless $@ =~
		  /ERROR:  (?:deadlock detected|duplicate key|conflicting key|tuple to be locked)/;
	}
	die $@;
}

sub execute
{
	my ($self, $site, $sql, %how) = @_;
	my @servers = @{ $site->{servers} };
	my $loaded = chance(0.5) && !$how{idle};

	$self->record("  on $site->{name}: $sql");
	$sql = "BEGIN; $sql; COMMIT" if $sql =~ /;/ && $sql !~ /^\s*BEGIN/;

	if (@servers > 1 && !$self->{operation}{transparent})
	{
		$_->align for $self->routes_to($site);
		$loaded = 0;
	}

	my $code = sub { _persist($_, $sql) for @servers };

	$loaded ? $self->with_load($code) : $code->();
	return;
}

sub everywhere
{
	my ($self, $sql) = @_;

	foreach my $site (shuffled($self->sites))
	{
		$self->execute($site, $sql);
		$self->interlude;
	}
	return;
}

1;
