# shellcheck shell=bash
# What Debian's postgresql-18 is built with, beyond what we cannot do without.
# A data directory may need any of it, so a build has all that the machine can give.

has_header() {
	"${CC:-cc}" -E -include stdio.h -include "$1" -x c /dev/null
}

has_libperl() {
	# shellcheck disable=SC2046
	"${CC:-cc}" -x c - -o /dev/null $(perl -MExtUtils::Embed -e ldopts) <<<'int main(void) { return 0; }'
}

# each_feature FUNCTION: call it with each feature's name, meson option, Debian
# package, and a command that succeeds if the machine has the library.
each_feature() {
	"$1" io_uring liburing=enabled liburing-dev pkg-config liburing
	"$1" XML libxml=enabled libxml2-dev pkg-config libxml-2.0
	"$1" XSLT libxslt=enabled libxslt1-dev pkg-config libxslt libxml-2.0
	"$1" uuid-ossp uuid=e2fs uuid-dev pkg-config uuid
	"$1" LDAP ldap=enabled libldap-dev has_header ldap.h
	"$1" GSSAPI gssapi=enabled libkrb5-dev pkg-config krb5-gssapi
	"$1" PAM pam=enabled libpam0g-dev has_header security/pam_appl.h
	"$1" systemd systemd=enabled libsystemd-dev pkg-config libsystemd
	"$1" PL/Perl plperl=enabled libperl-dev has_libperl
	"$1" PL/Python plpython=enabled python3-dev pkg-config python3-embed
}
