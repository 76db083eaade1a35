# shellcheck shell=bash
# Building servers and the extension.
#
# There are three flavours, each a source tree $work/FLAVOUR with its objects in
# _build: "stock" and "patched" are optimised, "assert" is for the tests.  The
# trees are made from patches/ alone, and only files whose content differs are
# rewritten, so ninja rebuilds no more than it must.
# shellcheck source=scripts/lib/series.sh
. "$(dirname "${BASH_SOURCE[0]}")/series.sh"
# shellcheck source=scripts/lib/features.sh
. "$(dirname "${BASH_SOURCE[0]}")/features.sh"

readonly COMMON_OPTIONS=(--libdir=lib -Dauto_features=disabled
	-Dicu=enabled -Dreadline=enabled -Dzlib=enabled)
readonly OPTIMISED_OPTIONS=(--buildtype=debugoptimized -Dssl=openssl -Dlz4=enabled -Dzstd=enabled)
readonly ASSERT_OPTIONS=(-Dcassert=true -Dinjection_points=true -Dtap_tests=enabled
	-Doptimization=g -Ddebug=false -Dc_args=-g1 -Dwerror=true)

jobs=${JOBS:-$(nproc)}
[[ $jobs =~ ^[1-9][0-9]*$ ]] || die "JOBS must be a positive number, not \"$jobs\""

# prepare GROUP...: check the arguments; get packages and PostgreSQL's source.
prepare() {
	select_series
	use_work
	"$top/scripts/deps" "$@"
	"$top/scripts/fetch"
}

# Builds read patches/ alone, which may surprise someone at work in the git tree.
warn_of_unexported_work() {
	local name
	[[ -O $dev_tree/.git ]] || return 0
	for name in "${series[@]}"; do
		! has_unexported_commits "$name" ||
			say "notice: branch $name in build/postgresql is not built until \"make patches\" exports it"
	done
	[[ -z $(dev_git status --porcelain) ]] ||
		say "notice: uncommitted changes in build/postgresql are not built"
}

# patched_files A|M|AM: print the files that the series add or modify.
patched_files() {
	source_git diff --name-only --no-renames --diff-filter="$1" stock "$tree"
}

# is_current STAMP VALUE: whether the file STAMP holds VALUE.
is_current() {
	[[ -f $1 && $(<"$1") == "$2" ]]
}

# Lock a flavour and bring its source up to date; set $src, $obj and $tree.
use_flavour() {
	flavour=$1
	src=$work/$flavour
	obj=$src/_build
	lock "$flavour"
	[[ $flavour == assert ]] || get_features
	if [[ $flavour == stock ]]; then
		tree=$(patched_tree)
	else
		warn_of_unexported_work
		tree=$(patched_tree "${patches[@]}")
	fi
	mkdir -p "$src"
	rm -f "$src.index.lock"
	index_git "$src.index" "$src" update-index -q --refresh
	index_git "$src.index" "$src" read-tree -u --reset "$tree"
	# With relative paths in the hash, flavours and clones share ccache's entries.
	export CCACHE_BASEDIR=$src CCACHE_NOHASHDIR=1
	export CCACHE_SLOPPINESS=include_file_mtime,include_file_ctime,time_macros
}

# get_features: install their libraries if we may, and name those that are left out.
get_features() {
	local lacking=() packages=()
	"$top/scripts/deps" features 2>"$work/log/features.log" || true
	each_feature note_if_lacking
	((${#lacking[@]} > 0)) || return 0
	say "notice: building without ${lacking[*]}, for want of their libraries (see $work/log/features.log)"
	say "hint: on Debian, these packages have them: ${packages[*]}"
}

note_if_lacking() {
	"${@:4}" &>/dev/null || lacking+=("$1") packages+=("$3")
}

enable_if_present() {
	! "${@:4}" &>/dev/null || options+=("-D$2")
}

# Set the array $options to meson's options for the flavour in use.
list_options() {
	local extra
	options=("${COMMON_OPTIONS[@]}")
	if [[ $flavour == assert ]]; then
		options+=("${ASSERT_OPTIONS[@]}")
	else
		options+=("${OPTIMISED_OPTIONS[@]}")
		each_feature enable_if_present
		# The system's time zones have names that PostgreSQL's copy lacks, and get its updates.
		[[ ! -d /usr/share/zoneinfo ]] || options+=(-Dsystem_tzdata=/usr/share/zoneinfo)
	fi
	# The tests run through this Python, and root's own may be out of reach.
	[[ ! -x /usr/bin/python3 ]] || options+=(-DPYTHON=/usr/bin/python3)
	# xargs splits at blanks and honours quotes, as a shell would.
	extra=$(xargs -r printf '%s\n' <<<"${MESON_OPTIONS:-}") || die "MESON_OPTIONS has an unmatched quote"
	[[ -z $extra ]] || mapfile -t -O "${#options[@]}" options <<<"$extra"
}

# All that an installed server depends on, but for its prefix.
server_inputs() {
	echo "$tree $(build_settings)"
}

build_settings() {
	local options
	list_options
	echo "${options[*]} ${CC:-} ${CFLAGS:-} ${CPPFLAGS:-} ${LDFLAGS:-}"
}

# configure PREFIX
configure() {
	local options settings
	list_options
	settings=$(build_settings)
	# Meson remembers an option that is no longer given, so start afresh.
	if ! is_current "$obj/settings.stamp" "$settings"; then
		rm -rf "$obj"
		step "Configuring the $flavour build in $src" "$flavour-configure" \
			meson setup "$obj" "$src" "${options[@]}" --prefix="$1"
		echo "$settings" >"$obj/settings.stamp"
	elif ! is_current "$obj/prefix.stamp" "$1"; then
		rm -f "$obj/prefix.stamp"
		meson configure "$obj" --prefix="$1" >/dev/null
	fi
	echo "$1" >"$obj/prefix.stamp"
}

# compile_server PREFIX: build the flavour in use.
compile_server() {
	local targets=(all) what
	what="PostgreSQL $(stock_version)"
	[[ $flavour != assert ]] || targets+=(testprep)
	[[ $flavour == stock ]] || what+=" with ${series[*]:-no patches}"
	configure "$1"
	step "Compiling $what (some minutes the first time)" "$flavour-compile" \
		ninja -C "$obj" -j "$jobs" "${targets[@]}"
}

# install_server PREFIX [DESTDIR]: build the flavour in use, and install it.
install_server() {
	compile_server "$1"
	step "Installing in ${2:-}$1" "$flavour-install" \
		env DESTDIR="${2:-}" meson install -C "$obj" --no-rebuild
}

# Print the extension's files, relative to the checkout.
extension_files() (
	cd "$top"
	find Makefile meson.build meson_options.txt ./*.control ./*--*.sql client src sql expected t soak monitoring \
		-type f ! -name '*.o' ! -name '*.bc' ! -path client/pg_retain 2>/dev/null | LC_ALL=C sort || true
)

extension_inputs() {
	extension_files | (cd "$top" && xargs -d '\n' sha256sum) | digest
}

# Copy the extension to a new folder $ext, which has a plain path and which the
# servers' user can read.
copy_extension() {
	ext=$work/$flavour-extension
	rm -rf "$ext"
	mkdir "$ext"
	extension_files | (cd "$top" && xargs -d '\n' cp --parents --no-preserve=mode -t "$ext")
}

# install_extension BINDIR [DESTDIR]: build it with PGXS and install it for that
# server.  The program must look for libpq where a staged server is going to be.
install_extension() {
	local libdir
	libdir=$("$1/pg_config" --libdir)
	copy_extension
	step "Building the extension" "$flavour-extension" \
		env -u DESTDIR -u prefix make -C "$ext" -j "$jobs" PG_CONFIG="$1/pg_config" rpathdir="${libdir#"${2:-}"}" install
}

# Make sure that the flavour in use is installed in the work folder; set $bindir.
# Each choice of series has a folder of its own, so that several can be run.
install_flavour() {
	local name=$flavour prefix inputs
	[[ $flavour != patched ]] || name=$(IFS=+ && echo "${series[*]:-patched}")
	prefix=$work/install/$name
	bindir=$prefix/bin

	inputs=$(server_inputs)
	if ! is_current "$prefix/server.stamp" "$inputs"; then
		rm -rf "$prefix"
		install_server "$prefix"
		echo "$inputs" >"$prefix/server.stamp"
	elif [[ $flavour == assert ]]; then
		# The tests also run from the build, which lint may have left with other series.
		compile_server "$prefix"
	fi

	if [[ $flavour == patched ]] && with_extension; then
		inputs=$(extension_inputs)
		if ! is_current "$prefix/extension.stamp" "$inputs"; then
			install_extension "$bindir"
			echo "$inputs" >"$prefix/extension.stamp"
		fi
	fi
}
