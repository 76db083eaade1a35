/*-------------------------------------------------------------------------
 *
 * pg_retain.c
 *	  Entry point of the pg_retain library.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "fmgr.h"
#include "history/history.h"
#include "migration/migration.h"
#include "resolution.h"

PG_MODULE_MAGIC_EXT(
					.name = "pg_retain",
					.version = "1.5"
);

void
_PG_init(void)
{
	migration_init();
	history_init();
	resolution_init();
}
