# shellcheck shell=bash
# What every script needs: messages, progress, locks and the work folder.
# Messages go to standard error; standard output is for results.

set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022
trap 'exit 130' INT

top=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

# An inner make must not inherit the variables that the outer one was given.
unset MAKEFLAGS MFLAGS MAKELEVEL

say() {
	printf '%s\n' "$*" >&2
}

# die MESSAGE [HINT...]
die() {
	say "error: $1"
	shift
	(($# == 0)) || printf 'hint: %s\n' "$@" >&2
	exit 1
}

unprivileged() {
	"$top/scripts/unprivileged" "$@"
}

# Make and the linker's rpath option cannot cope with other characters.
is_plain_path() {
	local LC_ALL=C
	[[ $1 =~ ^/[A-Za-z0-9_./+@-]*$ ]]
}

# absolute_path PATH: also expands the ~/ that some shells leave in NAME=~/x.
absolute_path() {
	realpath -ms -- "${1/#\~\//"${HOME:-~}"/}"
}

# nearest_existing PATH: print it, or the closest of its parents that exists.
nearest_existing() {
	local path=$1
	while [[ ! -e $path ]]; do path=$(dirname "$path"); done
	printf '%s\n' "$path"
}

# Whether the servers' user can enter DIR, or will once it has been created.
is_reachable() {
	unprivileged test -x "$(nearest_existing "$1")"
}

# Digest of standard input.
digest() {
	sha256sum | cut -d' ' -f1
}

# The release's version, which META.json holds.
project_version() {
	sed -n 's/^   "version": "\(.*\)",$/\1/p' "$top/META.json"
}

# Set $work, the folder for sources, builds and installs.  That is build/,
# unless the checkout's path is not plain, the servers' user cannot enter it or
# it is someone else's ("sudo make install").
find_work() {
	local cache=/var/cache
	if [[ -n ${BUILD_DIR:-} ]]; then
		work=$(realpath -m "$(absolute_path "$BUILD_DIR")")
	elif is_plain_path "$top" && [[ -O $top && -w $top ]] && is_reachable "$top/build"; then
		work=$top/build
	else
		((EUID == 0)) || cache=${XDG_CACHE_HOME:-${HOME:-}/.cache}
		work=$cache/pg_retain/$(digest <<<"$top" | cut -c1-12)
	fi
	is_plain_path "$work" ||
		die "cannot build in \"$work\": the path may hold only letters, digits and _ . / + @ -" \
			"Name another folder with BUILD_DIR=/path."
	is_reachable "$work" ||
		die "cannot build in \"$work\": user $(unprivileged id -un) cannot enter it" \
			"Name another folder with BUILD_DIR=/path."
}

# Set $work and create it.  The scripts replace what they find there, so a
# BUILD_DIR that holds anything else is refused.
use_work() {
	find_work
	if [[ -n ${BUILD_DIR:-} && ! -d $work/locks && -n $(ls -A "$work" 2>/dev/null) ]]; then
		die "BUILD_DIR \"$work\" holds other files" "Name a new or empty folder."
	fi
	if ! mkdir -p "$work/locks" "$work/log" || [[ ! -w $work/locks ]]; then
		die "cannot write to \"$work\"" "Name another folder with BUILD_DIR=/path."
	fi
}

# lock NAME: hold a lock until this shell exits.  Its descriptor is $lock_fd.
lock() {
	exec {lock_fd}>"$work/locks/$1"
	flock -n "$lock_fd" && return
	say "Waiting for another make that is using $work ($1)"
	flock "$lock_fd"
}

# Show the time spent, and ninja's count of jobs, until standard input ends.
show_progress() {
	local line count='' start=$SECONDS shown=$SECONDS every=15 end='\n'
	[[ ! -t 2 ]] || every=1 end='\r'
	while IFS= read -r -t 1 line || (($? > 128)); do
		[[ ! $line =~ ^\[[0-9]+/[0-9]+\] ]] || count=" ${BASH_REMATCH[0]}"
		if ((SECONDS - shown >= every)); then
			shown=$SECONDS
			printf '  %d s%s%b' $((shown - start)) "$count" "$end" >&2
		fi
	done
	[[ ! -t 2 ]] || printf '\033[K' >&2
}

# step TITLE LOG COMMAND...: run a long command with its output in a log.
step() {
	local title=$1 log=$work/log/$2.log
	shift 2
	say "$title"
	if ! "$@" </dev/null 2>&1 | tee "$log" | show_progress; then
		tail -n 40 "$log" >&2
		die "this step failed: $title" "Its whole output is in $log."
	fi
}
