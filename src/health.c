/*-------------------------------------------------------------------------
 *
 * health.c
 *	  Whether each retaining subscription is applying changes.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "funcapi.h"
#include "replication/retention_health.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

/* Output columns of retain._health() */
enum
{
	COL_CONDITION,
	COL_DOWN_SINCE,
	COL_LAST_HEARD,
	COL_LAG,
	COL_ERROR,
	COL_HINT,
	COL_SCHEMANAME,
	COL_RELNAME,
	COL_FINISH_LSN,
	NUM_COLS
};

static const char *const condition_names[] = {
	[APPLY_WORKING] = "working",
	[APPLY_PAUSED] = "paused",
	[APPLY_DISABLED] = "disabled",
	[APPLY_DISABLED_ON_ERROR] = "disabled_on_error",
	[APPLY_FAILING] = "failing",
	[APPLY_SYNC_FAILING] = "sync_failing",
	[APPLY_ABSENT] = "absent",
	[APPLY_SILENT] = "silent",
};

PG_FUNCTION_INFO_V1(retain_health);

/* An empty string is null. */
static Datum
text_or_null(const char *value, bool *isnull)
{
	*isnull = (value[0] == '\0');
	return CStringGetTextDatum(value);
}

Datum
retain_health(PG_FUNCTION_ARGS)
{
	Subscription *sub = GetSubscription(PG_GETARG_OID(0), true);
	Interval   *lag = palloc0_object(Interval);
	ApplyHealth health;
	TupleDesc	desc;
	Datum		values[NUM_COLS];
	bool		nulls[NUM_COLS];

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE ||
		desc->natts != NUM_COLS)
		elog(ERROR, "incorrect number of output arguments");

	/* A standby is not meant to apply anything. */
	if (sub == NULL || !sub->retaindeadtuples || RecoveryInProgress())
		PG_RETURN_NULL();

	RetentionGetHealth(sub, &health);
	lag->time = health.lag;

	values[COL_CONDITION] = text_or_null(condition_names[health.condition], &nulls[COL_CONDITION]);
	values[COL_DOWN_SINCE] = TimestampTzGetDatum(health.down_since);
	nulls[COL_DOWN_SINCE] = (health.down_since == 0);
	values[COL_LAST_HEARD] = TimestampTzGetDatum(health.last_heard);
	nulls[COL_LAST_HEARD] = (health.last_heard == 0);
	values[COL_LAG] = IntervalPGetDatum(lag);
	nulls[COL_LAG] = (health.lag < 0);
	values[COL_ERROR] = text_or_null(health.error.message, &nulls[COL_ERROR]);
	values[COL_HINT] = text_or_null(health.error.hint, &nulls[COL_HINT]);
	values[COL_SCHEMANAME] = text_or_null(health.error.nspname, &nulls[COL_SCHEMANAME]);
	values[COL_RELNAME] = text_or_null(health.error.relname, &nulls[COL_RELNAME]);
	values[COL_FINISH_LSN] = LSNGetDatum(health.error.finish_lsn);
	nulls[COL_FINISH_LSN] = XLogRecPtrIsInvalid(health.error.finish_lsn);

	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}
