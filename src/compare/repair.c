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

#include "../history/history.h"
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
#include "rewrite/rewriteHandler.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef struct Repair
{
	GivenRows  *given;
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

		if (att->attisdropped || att->attgenerated ||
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
		(void) ExecInsertIndexTuples(repair->leaf, row, repair->estate, false, false, NULL, NIL,
									 indexes == TU_Summarizing);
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
		history_keep_row(HISTORY_REPAIR, rel, RelationGetRelid(repair->given->root),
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

	PreventCommandIfReadOnly("retain._repair()");
	if (replorigin_session_origin != replorigin_by_name(RESOLUTION_REPAIR_ORIGIN, false))
		elog(ERROR, "a repair needs the replication origin \"%s\"", RESOLUTION_REPAIR_ORIGIN);
	replorigin_session_origin_timestamp = repair.floor;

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
