/*-------------------------------------------------------------------------
 *
 * text_format.c
 *	  Write values as text that a session with any settings reads alike.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "text_format.h"
#include "utils/guc.h"

/*
 * Returns a nest level, for AtEOXact_GUC() to restore the settings.
 */
int
use_portable_text(void)
{
	int			nest_level = NewGUCNestLevel();

	(void) set_config_option("extra_float_digits", "3", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("datestyle", "ISO", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("intervalstyle", "postgres", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	return nest_level;
}
