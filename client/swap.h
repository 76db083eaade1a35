/*-------------------------------------------------------------------------
 *
 * swap.h
 *	  What the two directions of pg_retain check-swap share.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_SWAP_H
#define PG_RETAIN_SWAP_H

#include "client.h"

/*
 * FROM items with each place that gives a setting a value.  "undo" says how to take it
 * out.  It "counts" unless a later line of the configuration overrides it.
 */
#define CLUSTER_SETTINGS \
	"(SELECT lower(name), setting, format('%s, line %s', sourcefile, sourceline),\n" \
	"   CASE WHEN sourcefile LIKE '%/postgresql.auto.conf' THEN format('ALTER SYSTEM RESET %s;', name) ELSE 'Remove that line.' END,\n" \
	"   seqno = max(seqno) OVER (PARTITION BY lower(name))\n" \
	" FROM pg_file_settings WHERE name IS NOT NULL\n" \
	" UNION ALL\n" \
	" SELECT lower(name), setting, 'the ' || source, 'Start the server without it.', true\n" \
	" FROM pg_settings WHERE source IN ('command line', 'environment variable')\n" \
	" UNION ALL\n" \
	" SELECT lower(option_name), option_value,\n" \
	"   coalesce(nullif(concat_ws(' in ', 'role ' || quote_ident(rolname), 'database ' || quote_ident(datname)), ''), 'all roles'),\n" \
	"   format('ALTER ROLE %s%s RESET %s;', coalesce(quote_ident(rolname), 'ALL'), ' IN DATABASE ' || quote_ident(datname), option_name), true\n" \
	" FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole LEFT JOIN pg_database d ON d.oid = setdatabase,\n" \
	"   pg_options_to_table(setconfig)) given (name, value, place, undo, counts)"

#define DATABASE_SETTINGS \
	"(SELECT lower(option_name), option_value, 'routine ' || oid::regprocedure,\n" \
	"   format('ALTER ROUTINE %s RESET %s;', oid::regprocedure, option_name), true\n" \
	" FROM pg_proc, pg_options_to_table(proconfig)) given (name, value, place, undo, counts)"

/* A FROM item with the name of each library in a list */
#define LIBRARIES_IN_VALUE \
	"LATERAL (SELECT n, coalesce(replace(m[1], '\"\"', '\"'), rtrim(m[2]))\n" \
	"  FROM regexp_matches(value, '\"((?:[^\"]|\"\")+)\"|([^,\"[:space:]][^,]*)', 'g') WITH ORDINALITY AS r (m, n)) l (n, library)"

/* swap.c */
extern void swap_report(Node *database, PGresult *result, int row, const char *problem);
extern void swap_visit(Node *node, void (*run) (Node *node, const char *sql, bool in_database),
					   const char *const *in_cluster, const char *const *in_each_database);

/* swap_back.c */
extern void check_way_back(Node *node);

/* swap_trials.c */
extern void check_binaries(Node *node);

/* scratch.c */
extern void scratch_create(const char *bindir);
extern const char *scratch_try(const char *config, const char *code);

#endif							/* PG_RETAIN_SWAP_H */
