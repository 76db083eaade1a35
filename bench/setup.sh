#!/bin/sh
# Make a stopped data directory for measure.sh to copy.
#
# Databases "postgres" and "bench" each get an empty table "marker".  The data
# set, a file in workloads/ without its .sql, is loaded into "bench".  At scale
# 0 its tables stay empty.
set -eu

if [ $# -lt 4 ]; then
	echo "usage: $0 BINDIR DATADIR DATASET SCALE [--set=NAME=VALUE ...]" >&2
	exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
bindir=$1 datadir=$2 dataset=$3 scale=$4
shift 4

server() {
	program=$1
	shift
	"$here/../scripts/unprivileged" "$bindir/$program" "$@"
}

sql() {
	"$bindir/psql" --no-psqlrc --quiet --set=ON_ERROR_STOP=1 "$@"
}

server initdb --pgdata="$datadir" --username=postgres --auth=trust \
	--locale=C --encoding=UTF8 --no-sync
PGHOST=$(cd "$datadir" && pwd)
export PGHOST PGPORT=5432 PGUSER=postgres PGDATABASE=bench

trap 'server pg_ctl stop --pgdata="$datadir" --mode=immediate' EXIT
trap 'exit 130' HUP INT TERM
server pg_ctl start --pgdata="$datadir" --options="-c listen_addresses= \
	-c unix_socket_directories=\"\$PGHOST\" -c fsync=off -c autovacuum=off \
	-c wal_level=minimal -c max_wal_senders=0 -c full_page_writes=off \
	-c maintenance_work_mem=256MB"

sql --dbname=postgres --command='CREATE TABLE marker (at timestamptz)' \
	--command='CREATE DATABASE bench TEMPLATE postgres STRATEGY file_copy'
if [ "$dataset" = pgbench ]; then
	if [ "$scale" = 0 ]; then
		"$bindir/pgbench" --initialize --init-steps=tp
	else
		"$bindir/pgbench" --initialize --quiet --scale="$scale"
	fi
fi
sql --set=scale="$scale" "$@" --file="$here/workloads/$dataset.sql"

server pg_ctl stop --pgdata="$datadir"
trap - EXIT
# Leave a single WAL segment to copy.
server pg_resetwal --pgdata="$datadir"
