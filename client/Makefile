# The program pg_retain.  The Makefile above runs this one, with its PG_CONFIG.

# meson.build finds its files by the same pattern.
PROGRAM = pg_retain
PGFILEDESC = "pg_retain - make and watch a group of writable nodes"
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard *.c)))

PG_CPPFLAGS = -I$(libpq_srcdir)
PG_LIBS_INTERNAL = -lpgfeutils $(libpq_pgport)
PG_LIBS = -lm

PGXS := $(shell '$(PG_CONFIG)' --pgxs)
include $(PGXS)

$(OBJS): $(wildcard *.h)
