# shellcheck shell=bash
# The patch series, and the git set-up that handles them alike for everyone.
# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly TESTED_VERSION=18.6
readonly SERIES_ORDER=(retention planner-probe tablesync-reuse wal-delta standby-csn)
readonly DEFAULT_SERIES='retention planner-probe'

# Git without the user's settings, which could change a diff or a checkout.
plain_git() {
	GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 XDG_CONFIG_HOME=/nonexistent git "$@"
}
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE

# has_word WORD [LIST...]
has_word() {
	[[ " ${*:2} " == *" $1 "* ]]
}

# list_patches [SERIES...]: set the array $patches to their files, in order.
list_patches() {
	local name LC_ALL=C
	patches=()
	for name; do patches+=("$top/patches/$name"/*.patch); done
}

# Set the array $available to the series that have patches.
list_series() {
	local name patches
	available=()
	for name in "${SERIES_ORDER[@]}"; do
		list_patches "$name"
		((${#patches[@]} == 0)) || available+=("$name")
	done
}

# Set the arrays $series and $patches to what SERIES asks for.
select_series() {
	local name wanted available
	list_series
	read -ra wanted <<<"${SERIES:-}"
	for name in "${wanted[@]}"; do
		has_word "$name" all "${available[@]}" ||
			die "unknown series \"$name\" in SERIES" "Choose \"all\", or from: ${available[*]}"
	done
	series=()
	for name in "${available[@]}"; do
		if has_word all "${wanted[@]}" || has_word "$name" "${wanted[*]:-$DEFAULT_SERIES}"; then
			series+=("$name")
		fi
	done
	list_patches "${series[@]}"
}

# The extension needs the retention series.
with_extension() {
	has_word retention "${series[@]}"
}

# check_stock_tree DIR: refuse all but PostgreSQL 18's source without retention.
check_stock_tree() {
	local version
	[[ -f $1/configure.ac && -d $1/src/backend ]] ||
		die "PG_SOURCE \"$PG_SOURCE\" is not PostgreSQL's source" \
			"Name the folder that holds configure.ac and src/, or a release's tarball."
	version=$(source_version <"$1/configure.ac")
	[[ $version == 18.* ]] ||
		die "PG_SOURCE \"$PG_SOURCE\" is PostgreSQL $version, but the patches are for 18"
	[[ $version == "$TESTED_VERSION" ]] ||
		say "notice: this is PostgreSQL $version; the patches were tested on $TESTED_VERSION"
}

# The version in the configure.ac on standard input.
source_version() {
	sed -n 's/^AC_INIT(\[PostgreSQL\], \[\([^]]*\)\].*/\1/p'
}

# Git on the repository that scripts/fetch fills.  Its tag "stock" is the source.
source_git() {
	plain_git --git-dir="$work/source.git" "$@"
}

# index_git INDEX DIR ARG...: the same, with an index and a working tree.
index_git() {
	GIT_INDEX_FILE=$1 source_git -C "$2" --work-tree=. "${@:3}"
}

stock_version() {
	source_git show stock:configure.ac | source_version
}

# patched_tree [PATCH...]: print the id of the git tree of stock plus patches.
patched_tree() (
	index=$work/source.git/index.$BASHPID
	trap 'rm -f "$index"' EXIT
	index_git "$index" "$work" read-tree stock
	for patch; do
		index_git "$index" "$work" apply --cached --whitespace=nowarn "$patch" ||
			die "${patch#"$top"/} does not apply to PostgreSQL $(stock_version)" \
				"PG_SOURCE must be an unpatched source; the tested one is $TESTED_VERSION."
	done
	index_git "$index" "$work" write-tree
)

# format_patches REPOSITORY RANGE DIR: write the commits in the form of patches/.
format_patches() {
	local merges
	merges=$(plain_git -C "$1" rev-list --merges "$2" --) || die "cannot read $2 in \"$1\""
	[[ -z $merges ]] || die "$2 holds a merge, which a patch cannot carry" "Rebase it."
	plain_git -C "$1" format-patch --quiet --zero-commit --no-signature --no-numbered --full-index \
		--output-directory="$3" "$2"
}

# The git tree in which the patches are edited; see scripts/tree.
readonly dev_tree=$top/build/postgresql

dev_git() {
	plain_git -C "$dev_tree" "$@"
}

# branch_tip SERIES: print its commit, or nothing if there is no such branch.
branch_tip() {
	dev_git rev-parse --quiet --verify "refs/heads/$1" || true
}

has_unexported_commits() {
	local tip
	tip=$(branch_tip "$1")
	[[ -n $tip && $tip != "$(dev_git config "retain.$1.commit")" ]]
}
