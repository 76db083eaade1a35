/*-------------------------------------------------------------------------
 *
 * subscriptions.c
 *	  The rows of retain.subscriptions.
 *
 * Options come from the shared catalogs and the rest from shared memory, so
 * any database shows the whole cluster.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/pg_subscription.h"
#include "funcapi.h"
#include "pgstat.h"
#include "replication/retention_launcher.h"
#include "replication/retention_options.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

/* Output columns of retain._subscriptions() */
enum
{
	COL_SUBID,
	COL_RETAIN_DEAD_TUPLES,
	COL_MAX_RETENTION_DURATION,
	COL_CONFLICT_RESOLUTION,
	COL_HORIZON,
	COL_HORIZON_AGE,
	COL_LAST_ADVANCE,
	COL_PHASE,
	COL_STATUS_INTERVAL,
	COL_WAITING_FOR,
	COL_WAITING_SINCE,
	COL_INCOMPLETE_SINCE,
	COL_INCOMPLETE_REASON,
	COL_CONFL_UPDATE_DELETED,
	COL_ROUNDS,
	COL_STOPS,
	COL_STATUS_METHOD,
	COL_CLOCK_DIFFERENCE,
	COL_BLOCKING_PUBLISHER_XID,
	COL_WAITING_CODE,
	COL_WAITING_XID,
	NUM_COLS
};

/* Versions 1.0 and 1.1 declare only the first ones. */
#define NUM_COLS_V1_0 (COL_BLOCKING_PUBLISHER_XID + 1)

typedef struct SubscriptionRow
{
	Datum		values[NUM_COLS];
	bool		nulls[NUM_COLS];
} SubscriptionRow;

static const char *const phase_names[] = {
	[RETENTION_PHASE_IDLE] = "idle",
	[RETENTION_PHASE_ASK] = "ask",
	[RETENTION_PHASE_DRAIN] = "drain",
	[RETENTION_PHASE_FLUSH] = "flush",
};

static const char *const method_names[] = {
	[RETENTION_METHOD_UNKNOWN] = NULL,
	[RETENTION_METHOD_STATUS] = "request",
	[RETENTION_METHOD_PROBE] = "probe",
};

static const char *const wait_codes[] = {
	[RETENTION_WAIT_NONE] = NULL,
	[RETENTION_WAIT_SETTING] = "setting",
	[RETENTION_WAIT_DISABLED] = "disabled",
	[RETENTION_WAIT_NO_WORKER] = "no_worker",
	[RETENTION_WAIT_NOT_CONNECTED] = "not_connected",
	[RETENTION_WAIT_APPLY_LOCK] = "apply_lock",
	[RETENTION_WAIT_APPLY_TRANSACTION] = "apply_transaction",
	[RETENTION_WAIT_APPLY_LAG] = "apply_lag",
	[RETENTION_WAIT_LOCAL_TRANSACTION] = "local_transaction",
	[RETENTION_WAIT_PREPARED_TRANSACTION] = "prepared_transaction",
	[RETENTION_WAIT_PROBE] = "probe",
	[RETENTION_WAIT_REPLY] = "reply",
	[RETENTION_WAIT_CLOCK] = "clock",
	[RETENTION_WAIT_REMOTE_COMMIT] = "remote_commit",
	[RETENTION_WAIT_TABLE_SYNC] = "table_sync",
};

PG_FUNCTION_INFO_V1(retain_subscriptions);

static void
put(SubscriptionRow *row, int col, Datum value)
{
	row->values[col] = value;
	row->nulls[col] = false;
}

/* A NULL string leaves the column null. */
static void
put_text(SubscriptionRow *row, int col, const char *value)
{
	if (value != NULL)
		put(row, col, CStringGetTextDatum(value));
}

/* So does a time of 0. */
static void
put_time(SubscriptionRow *row, int col, TimestampTz value)
{
	if (value != 0)
		put(row, col, TimestampTzGetDatum(value));
}

static void
put_interval(SubscriptionRow *row, int col, int64 usecs)
{
	Interval   *interval = palloc0_object(Interval);

	interval->time = usecs;
	put(row, col, IntervalPGetDatum(interval));
}

/*
 * Show when the earliest gap began, be it the subscription's or a table's.  The
 * reason for a table's gap is known only in its database.
 */
static void
put_gap(SubscriptionRow *row, const RetentionGap *gap, TimestampTz tables_since)
{
	TimestampTz since = tables_since;

	if (gap->reason != RETENTION_GAP_NONE)
	{
		if (since == 0 || gap->since < since)
			since = gap->since;
		put_text(row, COL_INCOMPLETE_REASON, RetentionGapCause(gap->reason));
	}
	put_time(row, COL_INCOMPLETE_SINCE, since);
}

static void
put_progress(SubscriptionRow *row, const RetentionProgress *progress)
{
	if (progress->interval_ms > 0)
	{
		put_text(row, COL_PHASE, phase_names[progress->phase]);
		put_interval(row, COL_STATUS_INTERVAL, progress->interval_ms * INT64CONST(1000));
	}
	put_text(row, COL_STATUS_METHOD, method_names[progress->method]);
	if (progress->clock_known)
		put_interval(row, COL_CLOCK_DIFFERENCE, progress->clock_offset);
	if (TransactionIdIsValid(progress->remote_xid))
		put(row, COL_BLOCKING_PUBLISHER_XID, TransactionIdGetDatum(progress->remote_xid));
}

static void
put_wait(SubscriptionRow *row, const RetentionStatus *status, bool enabled)
{
	RetentionWait wait;

	RetentionWaitingFor(status, enabled, &wait);
	if (wait.reason == RETENTION_WAIT_NONE)
		return;

	put_text(row, COL_WAITING_FOR, wait.text);
	put_text(row, COL_WAITING_CODE, wait_codes[wait.reason]);
	if (TransactionIdIsValid(wait.xid))
		put(row, COL_WAITING_XID, TransactionIdGetDatum(wait.xid));
}

/* Fill in the columns of a subscription that is meant to retain. */
static void
put_status(SubscriptionRow *row, const Subscription *sub)
{
	RetentionStatus status;
	RetentionState *state = &status.state;

	/* It has no state until the launcher has seen it, but it has a gap. */
	if (!RetentionGetStatus(sub->oid, &status))
	{
		memset(&status, 0, sizeof(status));
		state->subid = sub->oid;
		state->dbid = sub->dbid;
		RetentionGetGap(sub->oid, &state->gap);
	}

	if (FullTransactionIdIsValid(state->horizon))
	{
		/* Read after the horizon, so that the age is never negative. */
		FullTransactionId next = ReadNextFullTransactionId();

		put(row, COL_HORIZON, FullTransactionIdGetDatum(state->horizon));
		put(row, COL_HORIZON_AGE,
			Int64GetDatum(U64FromFullTransactionId(next) -
						  U64FromFullTransactionId(state->horizon)));
	}
	put_time(row, COL_LAST_ADVANCE, state->last_advance);
	put_wait(row, &status, sub->enabled);
	put_time(row, COL_WAITING_SINCE, state->stall_start);
	put_gap(row, &state->gap, state->table_gap_since);
	put(row, COL_ROUNDS, Int64GetDatum(state->rounds));
	put(row, COL_STOPS, Int64GetDatum(state->stops));
	put_progress(row, &status.progress);
}

Datum
retain_subscriptions(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	Relation	rel;
	TableScanDesc scan;
	HeapTuple	tuple;

	InitMaterializedSRF(fcinfo, 0);
	if (rsinfo->setDesc->natts != NUM_COLS && rsinfo->setDesc->natts != NUM_COLS_V1_0)
		elog(ERROR, "incorrect number of output arguments");

	rel = table_open(SubscriptionRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Subscription *sub;
		SubscriptionRow row;

		sub = GetSubscription(((Form_pg_subscription) GETSTRUCT(tuple))->oid, true);
		if (sub == NULL)
			continue;

		memset(row.values, 0, sizeof(row.values));
		memset(row.nulls, true, sizeof(row.nulls));
		put(&row, COL_SUBID, ObjectIdGetDatum(sub->oid));
		put(&row, COL_RETAIN_DEAD_TUPLES, BoolGetDatum(sub->retaindeadtuples));
		put(&row, COL_MAX_RETENTION_DURATION, Int32GetDatum(sub->maxretention));
		put_text(&row, COL_CONFLICT_RESOLUTION,
				 GetLabelOptionText(sub->oid, LABEL_OPTION_CONFLICT_RESOLUTION));
		put(&row, COL_CONFL_UPDATE_DELETED,
			Int64GetDatum(pgstat_fetch_subscription_update_deleted(sub->oid)));

		/* A standby keeps what its primary keeps, and has no state. */
		if (sub->retaindeadtuples && !RecoveryInProgress())
			put_status(&row, sub);

		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, row.values, row.nulls);
		FreeSubscription(sub);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);

	return (Datum) 0;
}
