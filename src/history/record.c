/*-------------------------------------------------------------------------
 *
 * record.c
 *	  Record conflicts from within the apply worker.
 *
 * An entry is written by the applying transaction, so that a transaction that
 * is retried leaves one set of entries.  Each step runs in a subtransaction and
 * waits for nothing but an update of the extension: whatever goes wrong costs a
 * warning, and apply goes on.
 *
 * A subtransaction that writes takes an XID, so entries are buffered, and
 * written when the transaction ends or they have become too many.
 *
 * A conflict that raises an error takes that transaction with it.  Its entry
 * waits in memory for the worker's next commit, which is either the one of
 * disable_on_error or one that we make as the worker exits.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "history.h"
#include "replication/origin.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

typedef void (*HistoryStep) (const ApplyConflict *conflict, HistoryDetail detail);

/* Entry of the conflict that is ending this worker */
static HeapTuple pending_entry = NULL;

/* The conflict_type for keep() */
static const char *kept_type;

/* The subtransaction that try_step() was called in */
static SubTransactionId calling_subxact;

/*
 * Run a step in a subtransaction.  If it fails, say so at elevel and return
 * false.
 */
static bool
try_step(HistoryStep step, const ApplyConflict *conflict, HistoryDetail detail, int elevel)
{
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(outer, "pg_retain conflict",
												  ALLOCSET_DEFAULT_SIZES);
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData  *volatile error = NULL;

	calling_subxact = GetCurrentSubTransactionId();
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		step(conflict, detail);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		RepOriginId origin = replorigin_session_origin;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();

		/* An abort record would move the origin past what is yet to commit. */
		replorigin_session_origin = InvalidRepOriginId;
		RollbackAndReleaseCurrentSubTransaction();
		replorigin_session_origin = origin;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(outer);
	CurrentResourceOwner = owner;

	if (error != NULL)
	{
		/* That was meant for the worker. */
		if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);

		ereport(elevel,
				errcode(error->sqlerrcode),
				errmsg("could not record a conflict in retain.conflicts: %s", error->message));
	}
	MemoryContextDelete(context);

	return error == NULL;
}

static void
write_pending(const ApplyConflict *unused, HistoryDetail detail)
{
	LocalTable *history = local_table_open(&history_table, RowExclusiveLock, true);

	if (history == NULL)
		return;

	PushActiveSnapshot(GetLatestSnapshot());
	if (!history_contains(history, pending_entry))
		history_insert(history, pending_entry);
	PopActiveSnapshot();
	local_table_close(history);
}

static void
write_buffer(const ApplyConflict *unused, HistoryDetail detail)
{
	LocalTable *history = local_table_open(&history_table, RowExclusiveLock, true);

	if (history == NULL)
		return;

	PushActiveSnapshot(GetLatestSnapshot());
	history_buffer_write(history, calling_subxact);
	PopActiveSnapshot();
	local_table_close(history);
}

static void
flush_buffer(void)
{
	(void) try_step(write_buffer, NULL, HISTORY_DETAIL_NONE, WARNING);
	history_buffer_discard(GetCurrentSubTransactionId());
}

static void
at_xact_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		history_buffer_discard(TopSubTransactionId);

	if ((event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) &&
		!history_buffer_is_empty())
		flush_buffer();

	if (event == XACT_EVENT_PRE_COMMIT && pending_entry != NULL)
	{
		(void) try_step(write_pending, NULL, HISTORY_DETAIL_NONE, WARNING);
		pending_entry = NULL;
	}
}

static void
at_subxact_event(SubXactEvent event, SubTransactionId subxact,
				 SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		history_buffer_discard(subxact);
}

static void
before_exit(int code, Datum arg)
{
	if (pending_entry == NULL)
		return;

	/* Our commit must not count as progress of the failed transaction. */
	replorigin_session_origin = InvalidRepOriginId;
	replorigin_session_origin_lsn = InvalidXLogRecPtr;
	replorigin_session_origin_timestamp = 0;

	AbortOutOfAnyTransaction();
	SetConfigOption("synchronous_commit", "local", PGC_BACKEND, PGC_S_OVERRIDE);
	StartTransactionCommand();
	CommitTransactionCommand();
}

static void
record(const ApplyConflict *conflict, HistoryDetail detail)
{
	HeapTuple	entry;

	if (!local_table_exists(&history_table))
		return;

	entry = history_make_entry(conflict, GetConflictTypeName(conflict->type), detail);
	if (conflict->outcome != CONFLICT_OUTCOME_ERROR)
		history_buffer_add(entry, calling_subxact);
	else
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

		/* A worker does not outlive its first error. */
		pending_entry = heap_copytuple(entry);
		before_shmem_exit(before_exit, 0);
		MemoryContextSwitchTo(old);
	}
}

static void
record_unless_routine(const ApplyConflict *conflict, HistoryDetail detail)
{
	if (!history_is_routine(conflict))
		record(conflict, detail);
}

/*
 * Not every value fits jsonb, and not every row.  Record what can be.
 */
void
history_record(const ApplyConflict *conflict)
{
	static bool registered = false;

	if (!registered)
	{
		RegisterXactCallback(at_xact_event, NULL);
		RegisterSubXactCallback(at_subxact_event, NULL);
		registered = true;
	}

	if (!try_step(record_unless_routine, conflict, HISTORY_DETAIL_JSON, DEBUG1) &&
		!try_step(record, conflict, HISTORY_DETAIL_TEXT, DEBUG1) &&
		try_step(record, conflict, HISTORY_DETAIL_NONE, WARNING))
		ereport(WARNING,
				errmsg("recorded a conflict in retain.conflicts without its rows"),
				errdetail("The rows could not be stored as jsonb."));

	if (history_buffer_is_full())
		flush_buffer();
}

static void
keep(const ApplyConflict *conflict, HistoryDetail detail)
{
	LocalTable *history = local_table_open(&history_table, RowExclusiveLock, false);

	if (history == NULL)
		elog(ERROR, "the storage of retain.conflicts is missing");
	history_insert(history, history_make_entry(conflict, kept_type, detail));
	local_table_close(history);
}

/*
 * Record a collision or a repair.  This may be the last copy of the row that lost, so
 * unlike the other entries it is written, or the transaction fails.
 */
void
history_keep(const char *type, const ApplyConflict *conflict)
{
	kept_type = type;
	if (!try_step(keep, conflict, HISTORY_DETAIL_JSON, DEBUG1))
		keep(conflict, HISTORY_DETAIL_TEXT);
}

Bitmapset *
history_stored_columns(Relation rel)
{
	Bitmapset  *columns = NULL;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute att = TupleDescAttr(RelationGetDescr(rel), i);

		if (!att->attisdropped && att->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL)
			columns = bms_add_member(columns, att->attnum);
	}
	return columns;
}

/*
 * Likewise outside an apply worker.  Either row can be missing.  In a repair the local
 * one has lost, and otherwise the remote one.
 */
void
history_keep_row(const char *type, Relation rel, Oid subscribed_as, TupleTableSlot *local, TupleTableSlot *remote)
{
	ConflictTupleInfo info = {.slot = local};
	ApplyConflict conflict = {
		.outcome = strcmp(type, HISTORY_REPAIR) == 0 ? CONFLICT_OUTCOME_APPLIED : CONFLICT_OUTCOME_SKIPPED,
		.localrel = rel,
		.targetrelid = subscribed_as,
		.searchslot = local,
		.remoteslot = remote,
		.conflicttuples = list_make1(&info),
		.remote_columns = history_stored_columns(rel),
		.identity_columns = history_stored_columns(rel),
	};

	history_keep(type, &conflict);
}
