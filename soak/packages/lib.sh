# shellcheck shell=bash
# What the tests of the packages share.  Each ends at its first failure.
# shellcheck source=scripts/lib/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/build.sh"
# shellcheck source=scripts/lib/debian.sh
. "$top/scripts/lib/debian.sh"

prepare build
scratch=$(mktemp --directory --tmpdir=/tmp)
chmod a+rx "$scratch"
trap 'clean_up &>/dev/null || true; rm -rf "$scratch"' EXIT

# expect TITLE PATTERN COMMAND...: its output, and then "exit" and its status, must match.
expect() {
	local output status=0
	output=$("${@:3}" 2>&1) || status=$?
	output+=" exit $status"
	[[ $output =~ $2 ]] || die "not ok: $1" "expected: $2" "got: $output"
	say "ok: $1"
}

# eventually COMMAND...
eventually() {
	local end=$((SECONDS + 180))
	until "$@" &>"$scratch/last"; do
		((SECONDS < end)) || die "timed out: $*" "$(<"$scratch/last")"
		sleep 0.5
	done
}

# form_pair RUNNER DSN DSN: RUNNER is a command that runs the installed programs.
form_pair() {
	expect "init" 'exit 0$' "$1" pg_retain init "$2" --name=east
	expect "join" 'exit 0$' "$1" pg_retain join "$3" --via="$2" --name=west
}

# converges RUNNER DSN DSN
converges() {
	local dsn
	expect "a migration" 'exit 0$' "$1" pg_retain migrate "$2" -- \
		psql "$2" --command='CREATE TABLE t (id int PRIMARY KEY, writer text)'
	"$1" psql --quiet "$3" --command='ALTER SUBSCRIPTION pg_retain_east DISABLE'
	"$1" psql --quiet "$2" --command="INSERT INTO t SELECT g, 'east' FROM generate_series(1, 20) g"
	"$1" psql --quiet "$3" --command="INSERT INTO t SELECT g, 'west' FROM generate_series(11, 30) g ON CONFLICT (id) DO UPDATE SET writer = 'west'"
	"$1" psql --quiet "$3" --command='ALTER SUBSCRIPTION pg_retain_east ENABLE'
	expect "the nodes end equal" 'are equal\. exit 0$' "$1" pg_retain compare "$2"
	for dsn in "$2" "$3"; do
		expect "with the last writes" '^30\|20 exit 0$' "$1" psql -At "$dsn" \
			--command="SELECT count(*), count(*) FILTER (WHERE writer = 'west') FROM t"
	done
}

# Keep podman's images and volumes in the work folder, apart from the user's.
use_podman() {
	"$top/scripts/deps" containers
	lock containers
	export CONTAINERS_STORAGE_CONF=$scratch/storage.conf
	printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n[storage.options.overlay]\nskip_mount_home = "true"\n' \
		"$work/containers" "/run/pg_retain-$(digest <<<"$work" | cut -c1-8)" >"$CONTAINERS_STORAGE_CONF"
	# By default podman asks for higher limits than we may have, and crun for pure cgroups.
	export CONTAINERS_CONF=$scratch/containers.conf
	printf '[containers]\ndefault_ulimits = ["nofile=1024:4096", "nproc=4096:4096"]\n[engine]\nruntime = "runc"\n' >"$CONTAINERS_CONF"
}

# bootstrap SUITE [PACKAGE...]: make the image localhost/SUITE from Debian's archive.
bootstrap() {
	! podman image exists "localhost/$1" || return 0
	# It reaches the archive on the same terms as this machine.
	apt-config dump Acquire::http Acquire::https Acquire::Check-Date Acquire::Check-Valid-Until >"$scratch/apt.conf"
	LC_ALL=C.UTF-8 step "Bootstrapping Debian $1" "bootstrap-$1" \
		mmdebstrap --variant=apt --include="debconf ${*:2}" --dpkgopt=force-unsafe-io --aptopt="$scratch/apt.conf" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$1" "$scratch/root.tar" "$(debian_mirror)"
	podman import --quiet "$scratch/root.tar" "localhost/$1" >/dev/null
	rm "$scratch/root.tar"
}

# build_image TAG [OPTION...]
build_image() {
	bootstrap bookworm
	step "Building the image $1" image podman build --layers --network=host --tag="$1" \
		--build-arg=BASE=localhost/bookworm --build-arg="SERIES=${SERIES:-}" \
		--volume="$(ccache --get-config cache_dir):/root/.cache/ccache" "${@:2}" "$top"
}
