#!/bin/bash
# Make a data directory if there is none, and start the server.  Any other
# command is run as it is.
set -eo pipefail
shopt -s nullglob

die() {
	echo "error: $1" >&2
	echo "hint: $2" >&2
	exit 1
}

# read_variable NAME DEFAULT: export it, from the file that NAME_FILE names if any.
read_variable() {
	local file=$1_FILE value=${!1:-$2}
	if [[ -n ${!file:-} ]]; then
		[[ -z ${!1:-} ]] || die "both $1 and $file are set" "Set only one."
		value=$(<"${!file}")
	fi
	export "$1=$value"
	unset "$file"
}

# initdb needs the name of the user, and one given by number has none.
as_named_user() {
	local files
	if id -un &>/dev/null; then
		"$@"
	else
		files=$(mktemp -d)
		echo "postgres:x:$(id -u):$(id -g)::$PGDATA:/bin/false" >"$files/passwd"
		echo "postgres:x:$(id -g):" >"$files/group"
		LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=$files/passwd NSS_WRAPPER_GROUP=$files/group "$@"
	fi
}

# Scripts that were written for the official image call this by name.
docker_process_sql() {
	PGHOST='' PGHOSTADDR='' psql --no-psqlrc --no-password --set=ON_ERROR_STOP=1 \
		--username="$POSTGRES_USER" --dbname="$POSTGRES_DB" "$@"
}

run_script() {
	echo "Running $1"
	# shellcheck disable=SC1090
	case $1 in
	*.sh) if [[ -x $1 ]]; then "$1"; else . "$1"; fi ;;
	*.sql) docker_process_sql --file="$1" ;;
	*.sql.gz) gzip -dc "$1" | docker_process_sql ;;
	*.sql.xz) xz -dc "$1" | docker_process_sql ;;
	*.sql.zst) zstd -dc "$1" | docker_process_sql ;;
	*) echo "Ignored, since it is neither SQL nor a shell script" ;;
	esac
}

# initialize SERVER-OPTION...
initialize() {
	local script options='' more
	[[ -n $POSTGRES_PASSWORD || $POSTGRES_HOST_AUTH_METHOD == trust ]] ||
		die "there is no database yet, and no password for its superuser" \
			"Set POSTGRES_PASSWORD, or POSTGRES_HOST_AUTH_METHOD=trust to let everyone in."
	for script in /var/lib/postgresql{,/data,/*/docker}/PG_VERSION; do
		[[ ! -e $script ]] || die "$PGDATA is empty, but ${script%/*} has a database" "Set PGDATA to that, if it is of version 18."
	done
	[[ $PGDATA/ == /var/lib/postgresql/data/* ]] || ! mountpoint --quiet /var/lib/postgresql/data ||
		die "the volume at /var/lib/postgresql/data would stay empty, as PGDATA is $PGDATA" "Mount it at /var/lib/postgresql."

	eval "more=($POSTGRES_INITDB_ARGS)"
	[[ -z $POSTGRES_PASSWORD ]] || more+=(--pwfile=/dev/fd/3)
	as_named_user initdb --username="$POSTGRES_USER" ${POSTGRES_INITDB_WALDIR:+"--waldir=$POSTGRES_INITDB_WALDIR"} \
		--no-instructions --set='listen_addresses=*' --set=unix_socket_directories=/var/run/postgresql,/tmp \
		"${more[@]}" 3<<<"$POSTGRES_PASSWORD"
	touch "$UNFINISHED"
	echo "host all all all $POSTGRES_HOST_AUTH_METHOD" >>"$PGDATA/pg_hba.conf"

	# Nobody else may connect until the scripts have run.
	(($# == 0)) || printf -v options '%q ' "$@"
	pg_ctl start --options="$options -c listen_addresses='' -p ${PGPORT:-5432}"
	export PGPASSWORD=${PGPASSWORD:-$POSTGRES_PASSWORD}
	docker_process_sql --dbname=postgres --set=name="$POSTGRES_DB" \
		<<<"SELECT format('CREATE DATABASE %I', :'name') WHERE :'name' NOT IN (SELECT datname FROM pg_database) \\gexec"
	for script in /docker-entrypoint-initdb.d/*; do run_script "$script"; done
	pg_ctl stop --mode=fast
	rm "$UNFINISHED"
}

[[ ${1:-} != -* ]] || set -- postgres "$@"
[[ ${1:-} == postgres && ! ${2:-} =~ ^(-\?|--help|-V|--version|--describe-config)$ ]] || exec "$@"

readonly UNFINISHED=$PGDATA/initialization_unfinished
read_variable POSTGRES_PASSWORD ''
read_variable POSTGRES_USER postgres
read_variable POSTGRES_DB "$POSTGRES_USER"
read_variable POSTGRES_INITDB_ARGS ''
: "${POSTGRES_HOST_AUTH_METHOD:=scram-sha-256}"

folders=("$PGDATA" ${POSTGRES_INITDB_WALDIR:+"$POSTGRES_INITDB_WALDIR"})
mkdir -p "${folders[@]}"
if ((EUID == 0)); then
	find "${folders[@]}" /var/run/postgresql ! -user postgres -exec chown --no-dereference postgres {} +
	HOME=/var/lib/postgresql exec setpriv --reuid=postgres --regid=postgres --init-groups "$0" "$@"
fi
[[ ! -O $PGDATA ]] || chmod 700 "$PGDATA"

[[ ! -e $UNFINISHED ]] ||
	die "the initialization of $PGDATA has failed" "Empty it and start again.  To use it as it is, remove $UNFINISHED."
if [[ ! -s $PGDATA/PG_VERSION ]]; then
	(initialize "${@:2}")
fi

unset "${!POSTGRES_@}"
exec "$@"
