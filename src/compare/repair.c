/*-------------------------------------------------------------------------
 *
 * repair.c
 *	  Give keys the rows that another node has, unless they have been written since.
 *
 * The session has the repair's origin and is stamped with the floor, so nothing of
 * this is replicated.  No trigger fires.  Each row is done in a subtransaction, because
 * only once we hold a key can we know that no later write has come first.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../collision/collision.h"
#include "../history/history.h"
#include "access/genam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "compare.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "replication/logicalrelation.h"
#include "replication/origin.h"
#include "replication/resolution_origin.h"
#include "replication/resolution_truncate.h"
#include "replication/retention_tombstone.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef struct Repair
{
	GivenRows  *given;			/* NULL if the row is whole */
	Oid			subscribed_as;
	EState	   *estate;
	TimestampTz floor;
	ResultRelInfo *leaf;
	TupleTableSlot *row;		/* the other node's, or only the key */
	ItemPointer place;			/* of ours, if the table has no key */
} Repair;

typedef enum Attempt
{
	ATTEMPT_DONE,
	ATTEMPT_GIVEN_UP,
	ATTEMPT_COLLIDED,
} Attempt;

PG_FUNCTION_INFO_V1(retain_repair);
PG_FUNCTION_INFO_V1(retain_repair_from_queue);

static bool
lock_present_row(Repair *repair, TupleTableSlot *present)
{
	Relation	rel = repair->leaf->ri_RelationDesc;
	Oid			key = GetRelationIdentityOrPK(rel);

	if (OidIsValid(key))
		return RelationFindReplTupleByIndex(rel, key, LockTupleExclusive, repair->row, present);
	return repair->place != NULL && table_tuple_fetch_row_version(rel, repair->place, GetActiveSnapshot(), present);
}

/* The columns that only we have stay, or else get their defaults. */
static TupleTableSlot *
complete_row(Repair *repair, TupleTableSlot *present)
{
	Relation	rel = repair->leaf->ri_RelationDesc;
	TupleDesc	desc = RelationGetDescr(rel);
	TupleTableSlot *row = repair->row;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);
		Expr	   *expr;

		if (att->attisdropped || att->attgenerated || repair->given == NULL ||
			list_member_int(repair->given->attnums,
							get_attnum(RelationGetRelid(repair->given->root), NameStr(att->attname))))
			continue;

		if (present != NULL)
			row->tts_values[i] = slot_getattr(present, i + 1, &row->tts_isnull[i]);
		else if ((expr = (Expr *) build_column_default(rel, i + 1)) != NULL)
			row->tts_values[i] = ExecEvalExpr(ExecPrepareExpr(expr, repair->estate),
											  GetPerTupleExprContext(repair->estate), &row->tts_isnull[i]);
	}

	if (desc->constr != NULL && desc->constr->has_generated_stored)
		ExecComputeStoredGenerated(repair->leaf, repair->estate, row, CMD_INSERT);
	return row;
}

/* The other node has the row, so it need not meet a constraint that is NOT VALID. */
static void
store_row(Repair *repair, TupleTableSlot *present)
{
	Relation	rel = repair->leaf->ri_RelationDesc;
	TupleTableSlot *row = complete_row(repair, present);
	TU_UpdateIndexes indexes = TU_All;
	List	   *deferred = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		CompactAttribute *att = TupleDescCompactAttr(RelationGetDescr(rel), i);

		if (att->attnullability == ATTNULLABLE_VALID && !att->attgenerated && row->tts_isnull[i])
			ExecConstraints(repair->leaf, row, repair->estate);
	}

	if (present != NULL)
		simple_table_tuple_update(rel, &present->tts_tid, row, GetActiveSnapshot(), &indexes);
	else
		simple_table_tuple_insert(rel, row);

	if (indexes != TU_None && repair->leaf->ri_NumIndices > 0)
		deferred = ExecInsertIndexTuples(repair->leaf, row, repair->estate, false, false, NULL, NIL,
										 indexes == TU_Summarizing);

	/* No trigger will check the deferrable constraints. */
	for (int i = 0; i < repair->leaf->ri_NumIndices; i++)
	{
		Relation	index = repair->leaf->ri_IndexRelationDescs[i];
		ItemPointerData other;

		if (list_member_oid(deferred, RelationGetRelid(index)) &&
			ExecFindIndexConflict(rel, index, repair->leaf->ri_IndexRelationInfo[i], row, repair->estate,
								  &row->tts_tid, &other))
			ereport(ERROR,
					errcode(ERRCODE_UNIQUE_VIOLATION),
					errmsg("row violates constraint \"%s\"", RelationGetRelationName(index)));
	}
}

/* Returns false if there turns out to be nothing to do. */
static bool
write_row(Repair *repair, bool keep)
{
	Relation	rel = repair->leaf->ri_RelationDesc;
	TupleTableSlot *present = table_slot_create(rel, NULL);
	bool		found = lock_present_row(repair, present);
	bool		wanted = found || keep;

	if (keep)
		store_row(repair, found ? present : NULL);
	else if (found)
		simple_table_tuple_delete(rel, &present->tts_tid, GetActiveSnapshot());

	wanted = wanted && !newer_write_exists(repair->leaf, repair->row, repair->estate, repair->floor);
	if (wanted)
		history_keep_row(HISTORY_REPAIR, rel, repair->subscribed_as,
						 found ? present : NULL, keep ? repair->row : NULL);

	ExecDropSingleTupleTableSlot(present);
	return wanted;
}

static Attempt
attempt(Repair *repair, bool keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile Attempt result = ATTEMPT_GIVEN_UP;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		if (write_row(repair, keep))
			result = ATTEMPT_DONE;
	}
	PG_CATCH();
	{
		int			code = geterrcode();

		if (code == ERRCODE_UNIQUE_VIOLATION || code == ERRCODE_EXCLUSION_VIOLATION)
			result = ATTEMPT_COLLIDED;
		else if (code != ERRCODE_T_R_DEADLOCK_DETECTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();

	if (result == ATTEMPT_DONE)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	CommandCounterIncrement();

	return result;
}

static void
stamp_with(TimestampTz floor)
{
	PreventCommandIfReadOnly("a repair");
	if (replorigin_session_origin != replorigin_by_name(RESOLUTION_REPAIR_ORIGIN, false))
		elog(ERROR, "a repair needs the replication origin \"%s\"", RESOLUTION_REPAIR_ORIGIN);
	replorigin_session_origin_timestamp = floor;
}

/*
 * retain._repair(table, columns, rows, floor, keep, places): store these rows, or delete
 * those with these keys or, without a key, at these places.
 *
 * If a row's unique value is taken, its key is left empty.  The other row may be wrong
 * too, and need ours out of its way.  The next comparison finds what remains to be done.
 */
Datum
retain_repair(PG_FUNCTION_ARGS)
{
	Repair		repair = {.floor = PG_GETARG_TIMESTAMPTZ(3)};
	Datum	   *places;
	int			nplaces;

	stamp_with(repair.floor);
	repair.subscribed_as = PG_GETARG_OID(0);
	repair.given = given_open(PG_GETARG_OID(0), PG_GETARG_ARRAYTYPE_P(1), PG_GETARG_ARRAYTYPE_P(2), RowExclusiveLock);
	repair.estate = repair.given->state->ps.state;
	deconstruct_array_builtin(PG_GETARG_ARRAYTYPE_P(5), TIDOID, &places, NULL, &nplaces);

	for (int i = 0; i < repair.given->count; i++)
	{
		repair.row = given_row(repair.given, i, &repair.leaf);
		repair.place = i < nplaces ? DatumGetItemPointer(places[i]) : NULL;
		if (attempt(&repair, PG_GETARG_BOOL(4)) == ATTEMPT_COLLIDED)
			(void) attempt(&repair, false);
	}
	given_close(repair.given);

	PG_RETURN_VOID();
}

/* The delete may be old enough to have left the table for the store. */
static bool
was_deleted_later(Repair *repair, Oid subid)
{
	TombstoneLookup lookup = {.rel = repair->leaf->ri_RelationDesc,.subid = subid,.searchslot = repair->row};
	TimestampTz truncated_at;
	bool		deleted = false;

	if (TransactionIdIsValid(ResolutionLastTruncate(subid, repair->subscribed_as, &truncated_at)) &&
		truncated_at > repair->floor)
		return true;

	lookup.key = index_open(GetRelationIdentityOrPK(lookup.rel), AccessShareLock);
	(void) LookupTombstones(&lookup);
	foreach_ptr(Tombstone, tombstone, lookup.found)
		deleted = deleted || tombstone->deleter.ts > repair->floor;
	index_close(lookup.key, NoLock);

	return deleted;
}

static void
store_queued_row(const QueuedRow *row, Relation rel, TupleTableSlot *slot, EState *estate, void *subid)
{
	bool		keyed = OidIsValid(GetRelationIdentityOrPK(rel));
	Repair		repair = {
		.subscribed_as = row->subscribed_as,
		.estate = estate,
		.floor = keyed ? row->xact.commit_time : replorigin_session_origin_timestamp,
		.leaf = makeNode(ResultRelInfo),
		.row = slot,
	};

	estate->es_snapshot = GetActiveSnapshot();
	InitResultRelInfo(repair.leaf, rel, 0, NULL, 0);
	ExecOpenIndices(repair.leaf, false);

	if ((keyed && was_deleted_later(&repair, *(Oid *) subid)) || attempt(&repair, true) != ATTEMPT_DONE)
		history_keep_row(HISTORY_COLLISION, rel, row->subscribed_as, NULL, slot);

	ExecCloseIndices(repair.leaf);
}

/*
 * retain._repair_from_queue(subid, floor): the subscription's node is gone, so its queued
 * rows can get no verdict.  Store those that fit by now.  The others lose.
 */
Datum
retain_repair_from_queue(PG_FUNCTION_ARGS)
{
	Oid			subid = PG_GETARG_OID(0);

	stamp_with(PG_GETARG_TIMESTAMPTZ(1));
	queue_table_visit(subid, store_queued_row, &subid);

	PG_RETURN_VOID();
}
