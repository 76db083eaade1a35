# shellcheck shell=bash
# Scratch servers that go away with the script that started them.
#
# Each node is a folder $scratch/NAME that holds its data, log and socket.  It
# does not listen on TCP, so there are no ports to collide.  The superuser is
# "postgres", and only the servers' user and root can reach the socket.
# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Create $scratch, and remove it and its nodes on any exit.
nodes_init() {
	local name
	# The caller's own connection settings must not lead to another server.
	for name in "${!PG@}"; do
		[[ $name == PG_* ]] || export -n "${name?}"
	done
	export PGUSER=postgres PGDATABASE=postgres

	scratch=
	trap nodes_cleanup EXIT
	trap 'exit 129' HUP
	trap 'exit 141' PIPE
	trap 'exit 143' TERM

	# A socket's path is limited to about 100 bytes.
	local parent=${TMPDIR:-/tmp}
	is_plain_path "$parent" && ((${#parent} <= 50)) && unprivileged test -w "$parent" || parent=/tmp
	scratch=$(unprivileged mktemp -d "$parent/pg_retain.XXXXXX")
}

nodes_cleanup() {
	local dir
	trap '' HUP INT PIPE TERM
	[[ -n $scratch ]] || return 0
	for dir in "$scratch"/*/data; do
		node_remove "$(basename "${dir%/data}")"
	done
	rm -rf "$scratch"
}

# node_create NAME BINDIR [SETTING...]: run initdb and add lines to its settings.
node_create() {
	local dir=$scratch/$1
	unprivileged mkdir "$dir"
	ln -s "$2" "$dir/bin"
	unprivileged "$2/initdb" --pgdata="$dir/data" --username=postgres --auth=trust \
		--encoding=UTF8 --locale=C --no-sync >/dev/null
	node_set "$1" "listen_addresses = ''" "unix_socket_directories = '$dir'" "${@:3}"
}

# node_set NAME SETTING...: add lines to postgresql.conf.
node_set() {
	printf '%s\n' "${@:2}" >>"$scratch/$1/data/postgresql.conf"
}

# node_ctl NAME ARG...: run pg_ctl.  It has a session of its own, since Ctrl-C
# between its fork and the server's pid file would leave the server behind.
node_ctl() {
	local dir=$scratch/$1
	unprivileged setsid --wait "$dir/bin/pg_ctl" --pgdata="$dir/data" --silent --wait "${@:2}" </dev/null
}

node_start() {
	if ! node_ctl "$1" --log="$(node_log "$1")" start; then
		tail -n 20 "$(node_log "$1")" >&2
		die "could not start node \"$1\""
	fi
}

# node_stop NAME [MODE]
node_stop() {
	node_ctl "$1" --mode="${2:-fast}" stop
}

# node_remove NAME: stop it if it runs, and delete it.
node_remove() {
	[[ ! -f $scratch/$1/data/postmaster.pid ]] || node_stop "$1" immediate || true
	rm -rf "${scratch:?}/$1"
}

node_log() {
	echo "$scratch/$1/log"
}

node_conninfo() {
	echo "host=$scratch/$1 user=postgres dbname=postgres"
}

# node_run NAME PROGRAM [ARG...]: run one of the node's clients against it.
node_run() {
	PGHOST=$scratch/$1 "$scratch/$1/bin/$2" "${@:3}"
}

# node_sql NAME STATEMENT...: run each in its own transaction; print bare rows.
node_sql() {
	local statements=("${@:2}")
	node_run "$1" psql -X -q -A -t -v ON_ERROR_STOP=1 "${statements[@]/#/--command=}"
}

# node_wait NAME QUERY [SECONDS]: poll until the query returns true.
node_wait() {
	local deadline=$((SECONDS + ${3:-120})) answer
	while answer=$(node_sql "$1" "$2") && [[ $answer != t ]] && ((SECONDS < deadline)); do
		sleep 0.1
	done
	if [[ $answer != t ]]; then
		tail -n 20 "$(node_log "$1")" >&2
		die "gave up waiting on node \"$1\" for: $2"
	fi
}
