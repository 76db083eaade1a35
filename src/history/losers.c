/*-------------------------------------------------------------------------
 *
 * losers.c
 *	  List and dismiss the rows that have lost a unique collision.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "funcapi.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* Has these entries alone */
#define LOSERS_INDEX "_conflict_log_losers_idx"

PG_FUNCTION_INFO_V1(retain_losers);
PG_FUNCTION_INFO_V1(retain_dismiss);

static LocalScan *
scan_losers(LocalTable *history)
{
	ScanKeyData key;

	if (history == NULL)
		elog(ERROR, "the storage of retain.conflicts is missing");
	ScanKeyInit(&key, HISTORY_TYPE + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(HISTORY_COLLISION));
	return local_table_beginscan(history, LOSERS_INDEX, 1, &key);
}

/*
 * retain._losers(): the subscribed table of each entry.
 */
Datum
retain_losers(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	LocalTable *history = local_table_open(&history_table, AccessShareLock, false);
	LocalScan  *scan = scan_losers(history);
	HistoryEntry entry;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	while (local_table_getnext(scan, ForwardScanDirection, entry.values, entry.nulls))
		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, &entry.values[HISTORY_SUBSCRIBED_AS],
							 &entry.nulls[HISTORY_SUBSCRIBED_AS]);
	local_table_endscan(scan);
	local_table_close(history);

	return (Datum) 0;
}

/*
 * retain.dismiss(table, key): a null key stands for all of the table's.
 */
Datum
retain_dismiss(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
	int64		count = 0;
	LocalTable *history;
	LocalScan  *scan;
	HistoryEntry entry;

	PreventCommandIfReadOnly("retain.dismiss()");
	if (PG_ARGISNULL(0))
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the table must not be null"));
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relid));

	history = local_table_open(&history_table, RowExclusiveLock, false);
	scan = scan_losers(history);
	while (local_table_getnext(scan, ForwardScanDirection, entry.values, entry.nulls))
	{
		if ((DatumGetObjectId(entry.values[HISTORY_SUBSCRIBED_AS]) == relid ||
			 DatumGetObjectId(entry.values[HISTORY_RELID]) == relid) &&
			(PG_ARGISNULL(1) ||
			 DatumGetBool(DirectFunctionCall2(jsonb_eq, entry.values[HISTORY_KEY], PG_GETARG_DATUM(1)))) &&
			local_table_try_delete_current(scan))
			count++;
	}
	local_table_endscan(scan);
	local_table_close(history);

	PG_RETURN_INT64(count);
}
