# shellcheck shell=bash
# Downloading from Debian's archive, without installing anything.

# Print the URI of the archive that the system uses.
debian_mirror() {
	# shellcheck disable=SC2016
	apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
		awk '$1 ~ /\/debian\/?$/ && !found { print $1; found = 1 }'
}

# download_debian_source PACKAGE FILE SUITE...: save the package's upstream
# tarball, from the first suite that has it, as FILE.  A private list and state
# leave the system's apt set-up alone and need no privileges.
download_debian_source() (
	mirror=$(debian_mirror)
	keyring=/usr/share/keyrings/debian-archive-keyring.gpg
	[[ -n $mirror && -f $keyring ]] || return
	state=$2.apt
	trap 'rm -rf "$state"' EXIT
	mkdir -p "$state"/{lists/partial,cache}
	cd "$state" || return
	options=(-o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=-
		-o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
	for suite in "${@:3}"; do
		echo "deb-src [signed-by=$keyring] $mirror $suite main" >sources.list
		apt-get "${options[@]}" update &&
			apt-get "${options[@]}" source --download-only --tar-only "$1" &&
			mv "$1"_*.orig.tar.{gz,bz2,xz} "$2" && return
	done
	false
)

# unpack_debian_program NAME DIR PACKAGE...: put the program into DIR/bin, from
# the first of these packages that the system's release has.
unpack_debian_program() (
	name=$1 packages=("${@:3}")
	rm -rf "$2" && mkdir -p "$2/bin" && cd "$2" || return
	download() {
		for package in "${packages[@]}"; do apt-get download "$package" && return; done
		false
	}
	download || { ((EUID == 0)) && { apt-get update || true; } && download; } || return
	dpkg-deb --fsys-tarfile ./*.deb | tar --extract "./usr/bin/$name" && mv "usr/bin/$name" bin && rm -r usr ./*.deb
)
