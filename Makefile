# With PG_CONFIG=, this is the extension's PGXS makefile.  Without, it drives the
# whole project through scripts/, which read make's variables from the
# environment; "make help" lists the targets.

# A PG_CONFIG that is merely in the environment must not hide the project.
PGXS_GOALS = all install installcheck uninstall
ifeq ($(origin PG_CONFIG),environment)
ifneq ($(prefix)$(filter-out $(PGXS_GOALS),$(MAKECMDGOALS)),)
PG_CONFIG =
endif
endif

ifneq ($(PG_CONFIG),)

# meson.build finds its files by the same patterns.
EXTENSION = pg_retain
MODULE_big = pg_retain
PGFILEDESC = "pg_retain - watch the retention of dead tuples on a subscriber"
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
DATA = $(sort $(wildcard pg_retain--*.sql))
REGRESS = $(basename $(notdir $(sort $(wildcard sql/*.sql))))
REGRESS_OPTS = --temp-instance=tmp_check --temp-config=sql/server.conf
TAP_TESTS = 1
PROVE_TESTS = t/*.pl t/group/*.pl t/server/*.pl

ifeq ($(origin prefix),command line)
$(error give either prefix= (server and extension) or PG_CONFIG= (extension alone), not both)
endif
PGXS := $(shell '$(PG_CONFIG)' --pgxs 2>/dev/null)
ifneq ($(words $(PGXS)) $(wildcard $(PGXS)),1 $(PGXS))
$(error PG_CONFIG=$(PG_CONFIG) is not the pg_config of a server that has its development files, under a path without blanks)
endif
ifneq ($(filter-out clean uninstall,$(or $(MAKECMDGOALS),all)),)
ifeq ($(wildcard $(shell '$(PG_CONFIG)' --includedir-server)/replication/retention.h),)
$(error pg_retain needs PostgreSQL 18 with patches/retention applied, but $(PG_CONFIG) belongs to an unpatched $(shell '$(PG_CONFIG)' --version); "make install prefix=DIR" builds both server and extension)
endif
endif

include $(PGXS)

PG_PROVE_FLAGS += -I t/lib
export enable_injection_points

$(OBJS): $(wildcard src/*.h src/*/*.h)

all: client-all
install: client-install
uninstall: client-uninstall
clean: client-clean
client-install: client-all

client-%:
	$(MAKE) -C client PG_CONFIG='$(PG_CONFIG)' $*

else

.PHONY: help all demo check check-world soak check-abi check-packages check-patches lint bindir \
	stock-bindir apply tree patches install deb dist clean
.NOTPARALLEL:

help:
	@echo 'make demo                   build, then show the race with and without retention'
	@echo 'make check                  test the extension and the patches, with assertions'
	@echo 'make check-world            the same, and every test that PostgreSQL has'
	@echo 'make soak                   test with Patroni, PgBouncer, pg_repack and many seeds'
	@echo 'make check-abi              compare the ABI of the patched server with stock'
	@echo 'make check-packages         as root, test the tarball, the .deb and the image'
	@echo 'make check-patches          compile every patch without those that follow it'
	@echo 'make lint                   run the linters'
	@echo 'make -s bindir              print the bin folder of an optimised patched server'
	@echo 'make -s stock-bindir        the same, unpatched'
	@echo 'make install prefix=DIR     install server and extension'
	@echo 'make install PG_CONFIG=...  install the extension alone, for a patched server'
	@echo 'make apply PG_SOURCE=DIR    apply the patches to your own tree'
	@echo 'make deb, make dist         make a Debian package, a source tarball'
	@echo 'make tree                   check out the series as branches in build/postgresql'
	@echo 'make patches                export those branches to patches/'
	@echo 'make clean                  remove sources, builds and installs, but not that tree'
	@echo 'SERIES="a b" or SERIES=all picks the series; docs/development.md has the rest.'

all bindir:
	@scripts/bindir patched

stock-bindir:
	@scripts/bindir stock

check-world:
	@scripts/check --world

soak:
	@scripts/check --soak
	@test -n "$$TESTS" || test "$$(id -u)" != 0 || scripts/check-packages

tree:
	@scripts/tree

patches:
	@scripts/tree --export

demo check check-abi check-packages check-patches lint apply install deb dist clean:
	@scripts/$@

endif
