/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  What retain.tables cannot read from the catalogs.
 *
 * The view is most wanted when something is stuck, so nothing here waits for a
 * lock on a table or an index.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "replication/retention_gap.h"
#include "replication/retention_rel.h"
#include "replication/retention_tombstone.h"
#include "storage/lmgr.h"
#include "store/store.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/* Output columns of retain._detection() */
enum
{
	COL_METHOD,
	COL_INDEX,
	COL_REASON,
	COL_CODE,
	NUM_COLS
};

/* Versions 1.0 and 1.1 declare only the first ones. */
#define NUM_COLS_V1_0 (COL_REASON + 1)

/* How a table would be searched for deleted rows */
typedef struct Detection
{
	const char *code;
	const char *method;
	const char *reason;			/* why there is no index, or NULL */
} Detection;

/* The checks of versions 1.0 and 1.1 compare the reason, so it must stay. */
static const Detection detections[] = {
	[TOMBSTONES_NOT_RETAINED] = {"not_retained", "none", NULL},
	[TOMBSTONES_NO_INDEX] = {"no_index", "sequential scan", "no usable index"},
	[TOMBSTONES_INDEX_TOO_NEW] = {"index_too_new", "sequential scan", "the index is newer than the horizon"},
	[TOMBSTONES_BY_INDEX] = {"index", "index", NULL},
};
static const Detection table_locked = {"table_locked", "unknown", "the table is locked"};
static const Detection index_locked = {"index_locked", "unknown", "an index is locked"};

PG_FUNCTION_INFO_V1(retain_enrollments);
PG_FUNCTION_INFO_V1(retain_detection);
PG_FUNCTION_INFO_V1(retain_moved);

/*
 * One row per table and subscription that is enrolled in this database.
 */
Datum
retain_enrollments(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *enrollments = RetentionGetEnrollments();

	InitMaterializedSRF(fcinfo, 0);

	foreach_ptr(RetentionEnrollment, enrollment, enrollments)
	{
		RetentionHolder *holder = &enrollment->holder;
		RetentionGap gap;
		Datum		values[5] = {0};
		bool		nulls[5] = {0};

		values[0] = ObjectIdGetDatum(holder->subid);
		values[1] = ObjectIdGetDatum(enrollment->relid);
		values[2] = TimestampTzGetDatum(holder->since_time);
		if (!RecoveryInProgress() &&
			(RetentionGetGap(holder->subid, &gap) || RetentionHolderGetGap(holder, &gap)))
		{
			values[3] = TimestampTzGetDatum(gap.since);
			values[4] = CStringGetTextDatum(RetentionGapCause(gap.reason));
		}
		else
			nulls[3] = nulls[4] = true;

		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	return (Datum) 0;
}

static void
unlock_all(List *relids)
{
	foreach_oid(relid, relids)
		UnlockRelationOid(relid, AccessShareLock);
}

/* Lock all of the relations or, if that would take a wait, none. */
static bool
try_lock_all(List *relids)
{
	foreach_oid(relid, relids)
	{
		if (!ConditionalLockRelationOid(relid, AccessShareLock))
		{
			unlock_all(list_copy_head(relids, foreach_current_index(relid)));
			return false;
		}
	}
	return true;
}

/*
 * Find out how detection would search a table that we have locked.
 */
static const Detection *
detection_of(Relation rel, Oid subid, Oid *index)
{
	TombstoneAccess access;
	List	   *indexes;

	if (!FullTransactionIdIsValid(RelationRetentionHorizonFor(rel, subid)))
		return &detections[TOMBSTONES_NOT_RETAINED];

	indexes = RelationGetIndexList(rel);
	if (!try_lock_all(indexes))
		return &index_locked;

	*index = RetentionTombstoneIndex(rel, subid, &access);
	unlock_all(indexes);

	return &detections[access];
}

Datum
retain_detection(PG_FUNCTION_ARGS)
{
	Oid			subid = PG_GETARG_OID(0);
	Oid			relid = PG_GETARG_OID(1);
	const Detection *result = &detections[TOMBSTONES_NOT_RETAINED];
	Oid			index = InvalidOid;
	TupleDesc	desc;
	Datum		values[NUM_COLS] = {0};
	bool		nulls[NUM_COLS] = {0};

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE ||
		(desc->natts != NUM_COLS && desc->natts != NUM_COLS_V1_0))
		elog(ERROR, "incorrect number of output arguments");

	if (ConditionalLockRelationOid(relid, AccessShareLock))
	{
		Relation	rel = try_relation_open(relid, NoLock);

		if (rel != NULL)
		{
			result = detection_of(rel, subid, &index);
			relation_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	else
		result = &table_locked;

	values[COL_METHOD] = CStringGetTextDatum(result->method);
	values[COL_INDEX] = ObjectIdGetDatum(index);
	nulls[COL_INDEX] = !OidIsValid(index);
	nulls[COL_REASON] = result->reason == NULL;
	if (!nulls[COL_REASON])
		values[COL_REASON] = CStringGetTextDatum(result->reason);
	values[COL_CODE] = CStringGetTextDatum(result->code);

	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}

/* Lock the store and its indexes, unless that would take a wait. */
static bool
try_lock_store(void)
{
	Oid			relid = RetentionStoreRelation();
	Relation	rel;
	bool		locked;

	if (!ConditionalLockRelationOid(relid, AccessShareLock) ||
		(rel = try_table_open(relid, NoLock)) == NULL)
		return false;

	locked = try_lock_all(RelationGetIndexList(rel));
	table_close(rel, NoLock);
	return locked;
}

/*
 * The rows and bytes that the store holds of a table; null if it is locked.
 */
Datum
retain_moved(PG_FUNCTION_ARGS)
{
	LocalTable *store;
	TupleDesc	desc;
	int64		rows = 0;
	int64		bytes = 0;
	Datum		values[2];
	bool		nulls[2] = {0};

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE || desc->natts != lengthof(values))
		elog(ERROR, "incorrect number of output arguments");

	if (!try_lock_store() || (store = local_table_open(&store_table, AccessShareLock, false)) == NULL)
		PG_RETURN_NULL();

	foreach_ptr(Bin, bin, bins_read(store, PG_GETARG_OID(0)))
	{
		rows += bin->rows;
		bytes += bin->bytes;
	}
	local_table_close(store);

	values[0] = Int64GetDatum(rows);
	values[1] = Int64GetDatum(bytes);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}
