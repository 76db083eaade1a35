
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Group - nodes that all replicate to each other with last-write-wins

=head1 SYNOPSIS

  use Retain::Group;

  my $group = Retain::Group->create(2);
  my ($node_a, $node_b) = $group->nodes;

  $group->on_all('CREATE TABLE t (id int PRIMARY KEY, v int)');
  $group->subscribe;
  $group->link($node_a, $node_b)->stall;
  $group->on_all('INSERT INTO t VALUES (1, pg_backend_pid())');
  $group->settle;
  note $group->rows('t');

=head1 DESCRIPTION

The nodes are Retain::Node objects, named a, b and so on, with node IDs from 1
and a conflict history.  From each to each other one runs a link: a Retain::Pair
whose subscription and publication have a name such as "a_to_b".  Whatever waits
dies on a timeout.

=over

=cut

package Retain::Group;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Retain::Node;
use Retain::Pair;
use Retain::Program;

=pod

=item Retain::Group->create(size, %params)

Start the nodes, each with these parameters of Retain::Node->create().
"prefix" goes before their names, for a test that has several groups.

=cut

sub create
{
	my ($class, $size, %params) = @_;
	my $prefix = delete $params{prefix} // '';
	my @letters = ('a' .. 'z')[ 0 .. $size - 1 ];
	my (@nodes, @links);

	foreach my $letter (@letters)
	{
		push @nodes,
		  Retain::Node->create(
			$prefix . $letter,
			%params,
			conf => join("\n",
				'shared_preload_libraries = pg_retain',
				'conflict_node_id = ' . (@nodes + 1),
				$params{conf} // ''));
	}
	foreach my $from (keys @nodes)
	{
		push @links, map {
			Retain::Pair->create(
				publisher => $nodes[$from],
				subscriber => $nodes[$_],
				name => "$letters[$from]_to_$letters[$_]")
		} grep { $_ != $from } keys @nodes;
	}
	return bless { nodes => \@nodes, links => \@links }, $class;
}

=pod

=item $group->nodes()

=item $group->links()

=item $group->link(publisher, subscriber)

All nodes, all links, and the link from one node to another.

=cut

sub nodes
{
	my ($self) = @_;

	return @{ $self->{nodes} };
}

sub links
{
	my ($self) = @_;

	return @{ $self->{links} };
}

sub link
{
	my ($self, $publisher, $subscriber) = @_;

	foreach my $link ($self->links)
	{
		my ($from, $to) = $link->nodes;

		return $link if $from == $publisher && $to == $subscriber;
	}
	die 'no link from ' . $publisher->name . ' to ' . $subscriber->name;
}

=pod

=item $group->on_all(statements)

Run SQL on each node in turn, and return the outputs.

=item $group->rows(table)

Each node's rows of the table, for comparing them.

=item $group->digests()

Each node's published tables, with a hash of their rows.

=cut

sub on_all
{
	my ($self, $sql) = @_;

	return map { $_->sql($sql) } $self->nodes;
}

sub digests
{
	my ($self) = @_;

	return $self->on_all(
		q{SET datestyle = ISO; SET extra_float_digits = 3;
		  SELECT format('SELECT %L, count(*), sum(hashtextextended(t::text, 0)) FROM %I.%I t',
						tablename, schemaname, tablename)
		  FROM pg_publication_tables ORDER BY 1 \gexec});
}

sub rows
{
	my ($self, $table) = @_;

	return map { $_->rows($table) } $self->nodes;
}

=pod

=item $group->subscribe(%params)

Subscribe every link, with last-write-wins and without a copy.  The parameters
are those of Retain::Pair; by default all tables are published, through their
partition roots.

=item $group->wait_until_ready()

=item $group->stall()

=item $group->release()

As in Retain::Pair, for every link.

=item $group->settle()

End any stall, and wait until each node has the changes of all others.

=cut

sub subscribe
{
	my ($self, %params) = @_;
	my $with = join ', ', 'conflict_resolution = last_write_wins',
	  'copy_data = off', $params{with} // ();

	$_->subscribe(
		for => 'ALL TABLES WITH (publish_via_partition_root)',
		%params,
		with => $with,
		wait => 0) for $self->links;
	$self->wait_until_ready if $params{wait} // 1;
	return;
}

sub wait_until_ready
{
	my ($self) = @_;

	$_->wait_until_ready for $self->links;
	return;
}

sub stall
{
	my ($self) = @_;

	$_->stall for $self->links;
	return;
}

sub release
{
	my ($self) = @_;

	foreach my $node ($self->nodes)
	{
		$node->sql(join ';', map { "ALTER SUBSCRIPTION $_->{name} ENABLE" } grep { ($_->nodes)[1] == $node } $self->links);
	}
	return;
}

sub settle
{
	my ($self) = @_;

	# These commits also flush any asynchronous ones before them.  No node
	# forwards changes, so one pass over the links is enough.
	$self->release;
	foreach my $node ($self->nodes)
	{
		Retain::Pair::catch_up(grep { ($_->nodes)[0] == $node } $self->links);
	}
	return;
}

=pod

=item $group->form(options)

Instead of subscribe(): run "pg_retain init" with these options on the first
node, and "pg_retain join" on the others, whose databases must be empty.

=item $group->admit(node [, via])

=item $group->dismiss(node or [ nodes ], options)

Run "pg_retain join" or "pg_retain remove", and return the output.  A node has
the name of its server.

=item $group->come_to_rest()

Like settle(), and also wait for the verdicts on collisions, and their effects.

=cut

sub form
{
	my ($self, @options) = @_;
	my ($first, @others) = $self->nodes;

	must_run('init', $first, '--name=' . $first->name, @options);
	$self->{nodes} = [$first];
	$self->{links} = [];
	$self->admit($_) for @others;
	return $self;
}

sub _link
{
	my ($publisher, $subscriber) = @_;
	my $name = 'pg_retain_' . $publisher->name;
	my $link = Retain::Pair->create(publisher => $publisher, subscriber => $subscriber, name => $name);

	$link->{slot} = $subscriber->sql("SELECT subslotname FROM pg_subscription WHERE subname = '$name'");
	return $link;
}

sub admit
{
	my ($self, $node, $via) = @_;
	my $output = must_run('join', $node, '--via', $via // $self->{nodes}[0], '--name=' . $node->name);

	push @{ $self->{links} }, map { (_link($_, $node), _link($node, $_)) } $self->nodes;
	push @{ $self->{nodes} }, $node;
	return $output;
}

sub dismiss
{
	my ($self, $nodes, @options) = @_;
	my %gone = map { $_->name => 1 } ref $nodes eq 'ARRAY' ? @$nodes : $nodes;

	$self->{nodes} = [ grep { !$gone{ $_->name } } $self->nodes ];
	$self->{links} = [ grep { !$gone{ ($_->nodes)[0]->name } && !$gone{ ($_->nodes)[1]->name } } $self->links ];
	return must_run('remove', (sort keys %gone), '--via', $self->{nodes}[-1], @options);
}

sub come_to_rest
{
	my ($self) = @_;
	my $queued = 'SELECT count(*) FROM retain._queued()';

	# A verdict is a change like any other, and can end another collision.
	do
	{
		$self->settle;
		$_->wait_until($queued, '0') for $self->nodes;
		$self->settle;
	} while (grep { $_ != 0 } $self->on_all($queued));
	return;
}

=pod

=item $group->migrate(statements [, node])

Have psql run them through "pg_retain migrate", by default on the first node.
Returns the output, and in list context the exit status before that.

=item $group->schemas()

Each node's schema as pg_dump has it.

=item $group->differences()

Wait for the links, and return the name of each respect in which the nodes are
not as they should be: schema, rows, DDL count, divergences, failures of apply.

=cut

sub migrate
{
	my ($self, $sql, $node) = @_;
	my $script = PostgreSQL::Test::Utils::tempdir_short() . '/script';

	append_to_file($script, $sql);

	my ($status, $output) =
	  run_program('migrate', $node // ($self->nodes)[0], qw(-- psql -XAtq -v ON_ERROR_STOP=1 -f), $script);

	return wantarray ? ($status, $output) : $output;
}

sub schemas
{
	my ($self) = @_;

	return map {
		my ($dump, $errors) = run_command(
			[ qw(pg_dump --schema-only --no-subscriptions --restrict-key=test), $_->connstr('postgres') ]);

		die "pg_dump failed: $errors" if $dump !~ /dump complete/;
		$dump =~ s/, node_number = '\d'//r;
	} $self->nodes;
}

sub differences
{
	my ($self) = @_;
	my @found;

	$self->come_to_rest;
	foreach my $aspect (
		[ schema => $self->schemas ],
		[ rows => $self->digests ],
		[ 'DDL count' => $self->on_all('SELECT retain._ddl_count()') ])
	{
		my ($name, $first, @others) = @$aspect;
		my %lines = map { $_ => 1 } split /\n/, $first;

		push @found, map {
			"$name: " . join(' / ', grep { !$lines{$_} } split /\n/)
		} grep { $_ ne $first } @others;
	}
	return join "\n", @found, grep { $_ ne '' } $self->on_all(
		"SELECT 'diverged: ' || d::text FROM retain.divergences d
		 UNION ALL SELECT 'apply failed' FROM pg_stat_subscription_stats WHERE apply_error_count > 0");
}

=pod

=back

=cut

1;
