/*-------------------------------------------------------------------------
 *
 * newer.c
 *	  Find the writes that are later than the floor.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/commit_ts.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "compare.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "replication/logicalrelation.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(retain_have_newer);
PG_FUNCTION_INFO_V1(retain_is_newer);

static bool
committed_after(TransactionId xid, TimestampTz floor)
{
	TimestampTz time;

	return TransactionIdIsNormal(xid) && TransactionIdGetCommitTsData(xid, &time, NULL) && time > floor;
}

/* Was this version made after the floor, or if "or_ended", ended? */
static bool
version_is_newer(TupleTableSlot *slot, TimestampTz floor, bool or_ended)
{
	Buffer		buffer = ((BufferHeapTupleTableSlot *) slot)->buffer;
	HeapTupleHeader tuple = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;
	TransactionId xmin;
	TransactionId xmax = InvalidTransactionId;

	Assert(TTS_IS_BUFFERTUPLE(slot));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	xmin = HeapTupleHeaderGetXmin(tuple);
	if (or_ended && !(tuple->t_infomask & HEAP_XMAX_INVALID) && !HEAP_XMAX_IS_LOCKED_ONLY(tuple->t_infomask))
		xmax = HeapTupleHeaderGetUpdateXid(tuple);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

	return committed_after(xmin, floor) || committed_after(xmax, floor);
}

/* Look at all versions, live or dead, that an index has under the row's values. */
static bool
index_has_newer(Relation rel, Relation index, IndexInfo *info, TupleTableSlot *slot, EState *estate, TimestampTz floor)
{
	int			nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	Datum		values[INDEX_MAX_KEYS];
	bool		nulls[INDEX_MAX_KEYS];
	ScanKeyData keys[INDEX_MAX_KEYS];
	TupleTableSlot *version;
	IndexScanDesc scan;
	bool		found = false;

	GetPerTupleExprContext(estate)->ecxt_scantuple = slot;
	if (info->ii_PredicateState == NULL)
		info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, estate);
	if (!ExecQual(info->ii_PredicateState, GetPerTupleExprContext(estate)))
		return false;

	FormIndexDatum(info, slot, estate, values, nulls);
	for (int i = 0; i < nkeys; i++)
	{
		Oid			type = index->rd_opcintype[i];

		if (nulls[i] && !info->ii_NullsNotDistinct)
			return false;
		ScanKeyEntryInitialize(&keys[i], nulls[i] ? SK_ISNULL | SK_SEARCHNULL : 0, i + 1, BTEqualStrategyNumber,
							   InvalidOid, index->rd_indcollation[i],
							   get_opcode(get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber)),
							   values[i]);
	}

	version = table_slot_create(rel, NULL);
	scan = index_beginscan(rel, index, SnapshotAny, NULL, nkeys, 0);
	scan->ignore_killed_tuples = false;
	index_rescan(scan, keys, nkeys, NULL, 0);
	while (!found && index_getnext_slot(scan, ForwardScanDirection, version))
		found = version_is_newer(version, floor, true);
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(version);

	return found;
}

/*
 * Has another transaction written this row's key after the floor?  Without a key, a
 * later row can only displace it through a unique index.
 */
bool
newer_write_exists(ResultRelInfo *leaf, TupleTableSlot *slot, EState *estate, TimestampTz floor)
{
	Relation	rel = leaf->ri_RelationDesc;
	Oid			key = GetRelationIdentityOrPK(rel);
	TupleConstr *constr = RelationGetDescr(rel)->constr;

	if (!OidIsValid(key) && constr != NULL && constr->has_generated_stored)
		ExecComputeStoredGenerated(leaf, estate, slot, CMD_INSERT);

	for (int i = 0; i < leaf->ri_NumIndices; i++)
	{
		Relation	index = leaf->ri_IndexRelationDescs[i];

		if ((OidIsValid(key) ? RelationGetRelid(index) == key : index->rd_index->indisunique) &&
			index->rd_rel->relam == BTREE_AM_OID &&
			index_has_newer(rel, index, leaf->ri_IndexRelationInfo[i], slot, estate, floor))
			return true;
	}
	return false;
}

/*
 * retain._have_newer(table, columns, rows, floor): that for each row.
 */
Datum
retain_have_newer(PG_FUNCTION_ARGS)
{
	GivenRows  *given = given_open(PG_GETARG_OID(0), PG_GETARG_ARRAYTYPE_P(1), PG_GETARG_ARRAYTYPE_P(2), RowExclusiveLock);
	Datum	   *answers = palloc_array(Datum, given->count);

	for (int i = 0; i < given->count; i++)
	{
		ResultRelInfo *leaf;
		TupleTableSlot *slot = given_row(given, i, &leaf);

		answers[i] = BoolGetDatum(newer_write_exists(leaf, slot, given->state->ps.state, PG_GETARG_TIMESTAMPTZ(3)));
	}
	given_close(given);

	PG_RETURN_ARRAYTYPE_P(construct_array(answers, given->count, BOOLOID, 1, true, TYPALIGN_CHAR));
}

/*
 * retain._is_newer(tableoid, ctid, floor): was this visible row written after the floor?
 * Its xmin cannot tell by itself, since a frozen row's may have been used again.
 */
Datum
retain_is_newer(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	bool		newer = table_tuple_fetch_row_version(rel, PG_GETARG_ITEMPOINTER(1), SnapshotAny, slot) &&
		version_is_newer(slot, PG_GETARG_TIMESTAMPTZ(2), false);

	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, NoLock);
	PG_RETURN_BOOL(newer);
}
