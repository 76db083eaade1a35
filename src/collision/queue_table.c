/*-------------------------------------------------------------------------
 *
 * queue_table.c
 *	  Keep the queued rows in a local table.
 *
 * A row is stored as the text of its columns, by attribute number.  So it outlasts
 * what DDL a change on its way would.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../text_format.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "collision.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "replication/resolution_hook.h"
#include "replication/retention_divergence.h"
#include "replication/retention_note.h"
#include "replication/worker_internal.h"
#include "rewrite/rewriteHandler.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/usercontext.h"

#define QUEUE_INDEX "_queue_idx"

typedef enum QueueColumn
{
	QUEUE_SUBID,
	QUEUE_ID,
	QUEUE_RELID,
	QUEUE_SUBSCRIBED_AS,
	QUEUE_XID,
	QUEUE_LSN,
	QUEUE_TIME,
	QUEUE_COLUMNS,
} QueueColumn;

#define QUEUE_NUM_COLUMNS (QUEUE_COLUMNS + 1)

static const LocalColumn queue_columns[QUEUE_NUM_COLUMNS] = {
	[QUEUE_SUBID] = {"subid", OIDOID},
	[QUEUE_ID] = {"id", INT8OID},
	[QUEUE_RELID] = {"relid", OIDOID},
	[QUEUE_SUBSCRIBED_AS] = {"subscribed_as", OIDOID},
	[QUEUE_XID] = {"remote_xid", XIDOID},
	[QUEUE_LSN] = {"remote_finish_lsn", LSNOID},
	[QUEUE_TIME] = {"remote_commit_time", TIMESTAMPTZOID},
	[QUEUE_COLUMNS] = {"columns", TEXTARRAYOID},
};

static const LocalTableDesc queue_table = {"_queue", QUEUE_NUM_COLUMNS, queue_columns};

/* A scan of the table, and its current row */
typedef struct QueueScan
{
	LocalTable *table;
	LocalScan  *scan;
	Datum		values[QUEUE_NUM_COLUMNS];
	bool		nulls[QUEUE_NUM_COLUMNS];
} QueueScan;

PG_FUNCTION_INFO_V1(retain_queued);
PG_FUNCTION_INFO_V1(retain_give_up_queue);

bool
queue_table_exists(void)
{
	return local_table_exists(&queue_table);
}

static LocalTable *
open_queue(LOCKMODE lockmode)
{
	LocalTable *table = local_table_open(&queue_table, lockmode, false);

	if (table == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("cannot resolve unique collisions without the extension pg_retain"),
				errhint("Use CREATE EXTENSION pg_retain, or ALTER EXTENSION pg_retain UPDATE."));
	return table;
}

/* Scan for one row of our subscription, or with NULL for those of all. */
static void
begin_scan(QueueScan *queue, LOCKMODE lockmode, const QueuedRow *row)
{
	ScanKeyData keys[2];

	if (row != NULL)
	{
		ScanKeyInit(&keys[0], QUEUE_SUBID + 1, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(MySubscription->oid));
		ScanKeyInit(&keys[1], QUEUE_ID + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(row->id));
	}
	queue->table = open_queue(lockmode);
	PushActiveSnapshot(GetLatestSnapshot());
	queue->scan = local_table_beginscan(queue->table, row ? QUEUE_INDEX : NULL, row ? 2 : 0, keys);
}

static bool
next_row(QueueScan *queue)
{
	return local_table_getnext(queue->scan, ForwardScanDirection, queue->values, queue->nulls);
}

static void
end_scan(QueueScan *queue)
{
	local_table_endscan(queue->scan);
	PopActiveSnapshot();
	local_table_close(queue->table);
}

/*
 * Return the QueuedRows of our subscription.  Those of a subscription that is gone,
 * as after pg_upgrade, are given up.
 */
List *
queue_table_list(void)
{
	List	   *rows = NIL;
	QueueScan	queue;

	begin_scan(&queue, RowExclusiveLock, NULL);
	while (next_row(&queue))
	{
		Oid			subid = DatumGetObjectId(queue.values[QUEUE_SUBID]);
		QueuedRow  *row = palloc0_object(QueuedRow);

		row->id = DatumGetInt64(queue.values[QUEUE_ID]);
		row->relid = DatumGetObjectId(queue.values[QUEUE_RELID]);
		row->subscribed_as = DatumGetObjectId(queue.values[QUEUE_SUBSCRIBED_AS]);
		row->xact.xid = DatumGetTransactionId(queue.values[QUEUE_XID]);
		row->xact.finish_lsn = DatumGetLSN(queue.values[QUEUE_LSN]);
		row->xact.commit_time = DatumGetTimestampTz(queue.values[QUEUE_TIME]);

		if (subid == MySubscription->oid)
			rows = lappend(rows, row);
		else if (!SearchSysCacheExists1(SUBSCRIPTIONOID, ObjectIdGetDatum(subid)) &&
				 local_table_try_delete_current(queue.scan) &&
				 get_rel_relkind(row->subscribed_as) != '\0')
			DivergenceNoteLocal(row->subscribed_as, DIVERGENCE_QUEUE_LOST);
	}
	end_scan(&queue);

	return rows;
}

/*
 * Has a subscription a row that was written up to this time?
 */
bool
queue_table_has_older(Oid subid, TimestampTz time)
{
	QueueScan	queue;
	bool		found = false;

	begin_scan(&queue, AccessShareLock, NULL);
	while (!found && next_row(&queue))
		found = DatumGetObjectId(queue.values[QUEUE_SUBID]) == subid &&
			DatumGetTimestampTz(queue.values[QUEUE_TIME]) <= time;
	end_scan(&queue);

	return found;
}

static Datum
columns_as_text(TupleTableSlot *slot)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;
	Datum	   *texts = palloc0_array(Datum, desc->natts);
	bool	   *nulls = palloc_array(bool, desc->natts);
	int			nest_level = use_portable_text();
	int			first = 1;

	slot_getallattrs(slot);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);
		Oid			output;
		bool		varlena;

		nulls[i] = slot->tts_isnull[i] || att->attisdropped || att->attgenerated;
		if (nulls[i])
			continue;
		getTypeOutputInfo(att->atttypid, &output, &varlena);
		texts[i] = CStringGetTextDatum(OidOutputFunctionCall(output, slot->tts_values[i]));
	}
	AtEOXact_GUC(true, nest_level);

	return PointerGetDatum(construct_md_array(texts, nulls, 1, &desc->natts, &first,
											  TEXTOID, -1, false, TYPALIGN_INT));
}

void
queue_table_insert(const QueuedRow *row, TupleTableSlot *slot)
{
	LocalTable *table = open_queue(RowExclusiveLock);
	bool		nulls[QUEUE_NUM_COLUMNS] = {0};
	Datum		values[QUEUE_NUM_COLUMNS] = {
		[QUEUE_SUBID] = ObjectIdGetDatum(MySubscription->oid),
		[QUEUE_ID] = Int64GetDatum(row->id),
		[QUEUE_RELID] = ObjectIdGetDatum(row->relid),
		[QUEUE_SUBSCRIBED_AS] = ObjectIdGetDatum(row->subscribed_as),
		[QUEUE_XID] = TransactionIdGetDatum(row->xact.xid),
		[QUEUE_LSN] = LSNGetDatum(row->xact.finish_lsn),
		[QUEUE_TIME] = TimestampTzGetDatum(row->xact.commit_time),
		[QUEUE_COLUMNS] = columns_as_text(slot),
	};

	local_table_insert(table, values, nulls);
	local_table_close(table);
}

static TupleTableSlot *
columns_from_text(Datum array, Relation rel, EState *estate)
{
	TupleDesc	desc = RelationGetDescr(rel);
	TupleTableSlot *slot = ExecStoreAllNullTuple(ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual));
	Datum	   *texts;
	bool	   *nulls;
	int			count;

	deconstruct_array_builtin(DatumGetArrayTypeP(array), TEXTOID, &texts, &nulls, &count);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);
		Expr	   *expr;
		Oid			input;
		Oid			ioparam;

		if (att->attisdropped || att->attgenerated)
			continue;

		if (i < count && !nulls[i])
		{
			getTypeInputInfo(att->atttypid, &input, &ioparam);
			slot->tts_values[i] = OidInputFunctionCall(input, TextDatumGetCString(texts[i]),
													   ioparam, att->atttypmod);
			slot->tts_isnull[i] = false;
		}
		else if (i >= count && att->atthasmissing)
			slot->tts_values[i] = getmissingattr(desc, i + 1, &slot->tts_isnull[i]);
		else if (i >= count && (expr = (Expr *) build_column_default(rel, i + 1)) != NULL)
			slot->tts_values[i] = ExecEvalExpr(ExecPrepareExpr(expr, estate),
											   GetPerTupleExprContext(estate), &slot->tts_isnull[i]);
	}
	return slot;
}

/*
 * Return a row as its table is now.  If somebody has emptied the queue, record that
 * and return NULL.
 */
TupleTableSlot *
queue_table_fetch(const QueuedRow *row, Relation rel, EState *estate)
{
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	TupleTableSlot *slot = NULL;
	QueueScan	queue;

	begin_scan(&queue, RowExclusiveLock, row);
	if (next_row(&queue))
		slot = columns_from_text(queue.values[QUEUE_COLUMNS], rel, estate);
	else
		DivergenceNote(MySubscription->oid, row->subscribed_as, DIVERGENCE_QUEUE_LOST);
	end_scan(&queue);
	MemoryContextSwitchTo(old);

	return slot;
}

void
queue_table_delete(const QueuedRow *row)
{
	QueueScan	queue;

	begin_scan(&queue, RowExclusiveLock, row);
	while (next_row(&queue))
		local_table_delete_current(queue.scan);
	end_scan(&queue);
}

/*
 * retain._queued(): the subscription and the table of each row.
 */
Datum
retain_queued(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	QueueScan	queue;

	InitMaterializedSRF(fcinfo, 0);
	begin_scan(&queue, AccessShareLock, NULL);
	while (next_row(&queue))
	{
		Datum		values[] = {queue.values[QUEUE_SUBID], queue.values[QUEUE_SUBSCRIBED_AS]};
		bool		nulls[lengthof(values)] = {0};

		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	end_scan(&queue);

	return (Datum) 0;
}

static void
visit_row(QueueScan *queue, QueueVisitor visitor, void *arg)
{
	QueuedRow	row = {
		.relid = DatumGetObjectId(queue->values[QUEUE_RELID]),
		.subscribed_as = DatumGetObjectId(queue->values[QUEUE_SUBSCRIBED_AS]),
		.xact.commit_time = DatumGetTimestampTz(queue->values[QUEUE_TIME]),
	};
	Relation	rel = try_table_open(row.relid, RowExclusiveLock);
	EState	   *estate;
	MemoryContext old;
	UserContext user;

	if (rel == NULL)
		return;

	estate = CreateExecutorState();
	old = MemoryContextSwitchTo(estate->es_query_cxt);
	SwitchToUntrustedUser(rel->rd_rel->relowner, &user);
	visitor(&row, rel, columns_from_text(queue->values[QUEUE_COLUMNS], rel, estate), estate, arg);
	RestoreUserContext(&user);
	MemoryContextSwitchTo(old);

	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
	table_close(rel, NoLock);
}

/*
 * Call a function for each row of a subscription that has no worker, as its table's owner.
 */
void
queue_table_visit(Oid subid, QueueVisitor visitor, void *arg)
{
	QueueScan	queue;

	begin_scan(&queue, AccessShareLock, NULL);
	while (next_row(&queue))
	{
		if (DatumGetObjectId(queue.values[QUEUE_SUBID]) == subid)
			visit_row(&queue, visitor, arg);
	}
	end_scan(&queue);
}

/*
 * retain._give_up_queue(subid): a repair has dealt with the rows of a node that is gone.
 */
Datum
retain_give_up_queue(PG_FUNCTION_ARGS)
{
	QueueScan	queue;

	begin_scan(&queue, RowExclusiveLock, NULL);
	while (next_row(&queue))
	{
		if (DatumGetObjectId(queue.values[QUEUE_SUBID]) == PG_GETARG_OID(0))
			local_table_delete_current(queue.scan);
	}
	end_scan(&queue);
	RetentionSetNote(PG_GETARG_OID(0), InvalidOid, RESOLUTION_QUEUE_NOTE, NULL);

	PG_RETURN_VOID();
}
