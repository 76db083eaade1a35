/*-------------------------------------------------------------------------
 *
 * history.c
 *	  Settings and start-up of the conflict history.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "history.h"
#include "miscadmin.h"
#include "utils/guc.h"

bool		history_preloaded = false;

/* settings, in seconds */
int			history_duration = 30 * SECS_PER_DAY;
int			history_overwrite_interval = 10 * SECS_PER_MINUTE;

static apply_conflict_hook_type previous_hook = NULL;

static void
conflict_hook(const ApplyConflict *conflict)
{
	if (previous_hook != NULL)
		previous_hook(conflict);
	history_record(conflict);
}

void
history_init(void)
{
	/* Apply workers do not load libraries on their own. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomIntVariable("pg_retain.history_duration",
							"Sets how long retain.conflicts keeps an entry.",
							"0 keeps entries for ever.",
							&history_duration, history_duration, 0, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable("pg_retain.overwrite_interval",
							"Sets how often retain.conflicts samples a table's routine overwrites.",
							"0 records all of them.",
							&history_overwrite_interval, history_overwrite_interval, 0, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_S, NULL, NULL, NULL);
	MarkGUCPrefixReserved("pg_retain");

	previous_hook = apply_conflict_hook;
	apply_conflict_hook = conflict_hook;
	history_register_launcher();
	history_preloaded = true;
}
