
# Copyright (c) 2025, PostgreSQL Global Development Group

=pod

=head1 NAME

Retain::Pooler - a connection pooler at its most unhelpful

=head1 DESCRIPTION

It makes up the process IDs that it tells its clients, and runs each query of
an ordinary connection in a new session.  A replication connection keeps its
own.  It handles simple queries, trust authentication and Unix sockets only.

=over

=cut

package Retain::Pooler;

use strict;
use warnings FATAL => 'all';

use IO::Select;
use IO::Socket::UNIX;
use POSIX ();
use PostgreSQL::Test::Utils;

my @pids;

END
{
	local $?;
	kill 'KILL', @pids;
}

sub _socket_path
{
	my ($node) = @_;

	return $node->host . '/.s.PGSQL.' . $node->port;
}

sub _connect
{
	my ($path, $startup) = @_;
	my $socket = IO::Socket::UNIX->new(Peer => $path) or die "$path: $!";

	print $socket $startup;
	return $socket;
}

sub _read
{
	my ($socket, $length) = @_;
	my $data = '';

	while (length $data < $length)
	{
		sysread($socket, $data, $length - length $data, length $data)
		  or die 'connection closed';
	}
	return $data;
}

# A length that counts itself, and what follows it
sub _read_packet
{
	my ($socket) = @_;
	my $length = _read($socket, 4);

	return $length . _read($socket, unpack('N', $length) - 4);
}

sub _read_message
{
	my ($socket) = @_;
	my $type = _read($socket, 1);

	return $type . _read_packet($socket);
}

# All that a server says until it is ready for a query
sub _read_response
{
	my ($server) = @_;
	my ($response, $message) = ('', '');

	until ($message =~ /^Z/)
	{
		$message = _read_message($server);
		substr($message, 5, 4, pack('N', 1)) if $message =~ /^K/;
		$response .= $message;
	}
	return $response;
}

sub _serve
{
	my ($self, $client) = @_;
	my $startup = _read_packet($client);
	my $server = _connect($self->{server}, $startup);

	print $client _read_response($server);

	if ($startup =~ /\0replication\0database\0/)
	{
		while (my @ready = IO::Select->new($client, $server)->can_read)
		{
			print { $_ == $client ? $server : $client } _read_message($_)
			  for @ready;
		}
		return;
	}

	while ((my $query = _read_message($client)) =~ /^Q/)
	{
		print $server pack('aN', 'X', 4);
		$server = _connect(readlink $self->{route}, $startup);
		_read_response($server);
		print $server $query;
		print $client _read_response($server);
	}
	return;
}

=pod

=item Retain::Pooler->start(node)

=cut

sub start
{
	my ($class, $node) = @_;
	my $dir = PostgreSQL::Test::Utils::tempdir_short();
	my $self = bless {
		dir => $dir,
		route => "$dir/route",
		server => _socket_path($node)
	}, $class;
	my $listener =
	  IO::Socket::UNIX->new(Local => "$dir/.s.PGSQL.5432", Listen => 10)
	  or die "cannot listen: $!";

	$self->send_queries_to($node);

	my $pid = fork // die "cannot fork: $!";

	if ($pid == 0)
	{
		# Leave without running the END blocks, which stop the nodes.
		local $SIG{CHLD} = 'IGNORE';
		eval {
			while (my $client = $listener->accept)
			{
				next if fork // die "cannot fork: $!";
				$self->_serve($client);
				last;
			}
		};
		POSIX::_exit(0);
	}
	push @pids, $pid;
	return $self;
}

=pod

=item $pooler->conninfo()

=item $pooler->send_queries_to(node)

Run later queries of ordinary connections there, also of those that are open.

=cut

sub conninfo
{
	my ($self) = @_;

	return "host=$self->{dir} port=5432";
}

sub send_queries_to
{
	my ($self, $node) = @_;
	my $route = $self->{route};

	symlink _socket_path($node), "$route.new" or die "$route.new: $!";
	rename "$route.new", $route or die "$route: $!";
	return;
}

=pod

=back

=cut

1;
