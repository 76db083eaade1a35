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
#include "access/xlog.h"
#include "funcapi.h"
#include "replication/retention_detect.h"
#include "replication/retention_rel.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* The result of retain._detection() */
typedef struct Detection
{
	const char *method;
	Oid			index;
	const char *reason;			/* why there is no index, or NULL */
} Detection;

PG_FUNCTION_INFO_V1(retain_enrollments);
PG_FUNCTION_INFO_V1(retain_detection);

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
static Detection
detection_of(Relation rel, Oid subid)
{
	Detection	result = {"none"};
	List	   *indexes;

	if (!FullTransactionIdIsValid(RelationRetentionHorizonFor(rel, subid)))
		return result;

	indexes = RelationGetIndexList(rel);
	if (!try_lock_all(indexes))
	{
		result.method = "unknown";
		result.reason = "an index is locked";
		return result;
	}

	result.index = RetentionDetectionIndex(rel, subid, &result.reason);
	result.method = OidIsValid(result.index) ? "index" : "sequential scan";
	unlock_all(indexes);

	return result;
}

Datum
retain_detection(PG_FUNCTION_ARGS)
{
	Oid			subid = PG_GETARG_OID(0);
	Oid			relid = PG_GETARG_OID(1);
	Detection	result = {"none"};
	TupleDesc	desc;
	Datum		values[3] = {0};
	bool		nulls[3] = {0};

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");

	if (ConditionalLockRelationOid(relid, AccessShareLock))
	{
		Relation	rel = try_relation_open(relid, NoLock);

		if (rel != NULL)
		{
			result = detection_of(rel, subid);
			relation_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	else
	{
		result.method = "unknown";
		result.reason = "the table is locked";
	}

	values[0] = CStringGetTextDatum(result.method);
	values[1] = ObjectIdGetDatum(result.index);
	nulls[1] = !OidIsValid(result.index);
	nulls[2] = result.reason == NULL;
	if (!nulls[2])
		values[2] = CStringGetTextDatum(result.reason);

	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}
