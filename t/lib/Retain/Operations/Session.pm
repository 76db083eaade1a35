
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Operations::Session - a psql that stays connected

=head1 DESCRIPTION

Unlike a BackgroundPsql it can be left to work while the test does something
else, and does not copy each of its many queries to the log.

=over

=cut

package Retain::Operations::Session;

use strict;
use warnings FATAL => 'all';

use IO::Select;
use IPC::Open3;
use PostgreSQL::Test::Utils;

my $end_mark = 'end of output';

sub new
{
	my ($class, $node) = @_;
	my $self = bless { name => $node->name }, $class;

	$self->{pid} = open3($self->{in}, $self->{out}, undef, qw(psql -XAtq),
		$node->connstr('postgres')
		  . " options='-c client_min_messages=error'");
	return $self;
}

=pod

=item $session->submit(statements)

=item $session->result()

Start the statements; wait for their output, and die if one of them failed.

=item $session->query(statements)

Do both.

=cut

sub submit
{
	my ($self, $sql) = @_;

	$self->{sql} = $sql;
	print { $self->{in} } "$sql;\n\\echo $end_mark\n";
	return;
}

sub result
{
	my ($self) = @_;
	my $select = IO::Select->new($self->{out});
	my $output = '';

	until ($output =~ s/\n?^$end_mark\n\z//m)
	{
		$select->can_read($PostgreSQL::Test::Utils::timeout_default)
		  or die "$self->{name} timed out in: $self->{sql}\n";
		sysread($self->{out}, $output, 65536, length $output)
		  or die "$self->{name} hung up in: $self->{sql}\n$output\n";
	}
	die "$self->{name} failed in: $self->{sql}\n$output\n"
	  if $output =~ /^(?:psql:\S* )?ERROR:  /m;
	return $output;
}

sub query
{
	my ($self, $sql) = @_;

	$self->submit($sql);
	return $self->result;
}

=pod

=item $session->quit()

=item $session->is_open()

End the session, whatever it is doing; tell whether that is yet to happen.

=back

=cut

sub quit
{
	my ($self) = @_;

	kill 'TERM', $self->{pid};
	close $self->{in};
	waitpid delete $self->{pid}, 0;
	return;
}

sub is_open
{
	my ($self) = @_;

	return defined $self->{pid};
}

1;
