/*-------------------------------------------------------------------------
 *
 * store.c
 *	  Storage of the conflict history.
 *
 * The entries are the heap of retain._conflict_log, a materialized view that
 * is never populated.  That is the one kind of relation that is WAL-logged, so
 * that it survives a crash and reaches standbys, and yet belongs to no
 * publication, not even FOR ALL TABLES.  No query can read it either, so a
 * sweeping GRANT cannot expose rows that row security hides.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/*
 * Return the OID of this database's storage, or InvalidOid if the extension
 * is not installed here.
 */
Oid
history_find(void)
{
	Oid			extension = get_extension_oid("pg_retain", true);
	Oid			relid;

	if (!OidIsValid(extension))
		return InvalidOid;

	relid = get_relname_relid("_conflict_log", get_extension_schema(extension));
	if (!OidIsValid(relid) || getExtensionOfObject(RelationRelationId, relid) != extension)
		return InvalidOid;
	return relid;
}

Relation
history_open(Oid relid, LOCKMODE lockmode)
{
	Relation	history = table_open(relid, lockmode);

	if (RelationGetNumberOfAttributes(history) != HISTORY_NUM_COLUMNS ||
		history->rd_tableam != GetHeapamTableAmRoutine())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("\"%s\" is not as this version of pg_retain creates it",
					   RelationGetRelationName(history)),
				errhint("Drop the extension and create it again."));
	return history;
}

void
history_insert(Relation history, HeapTuple entry)
{
	/* Keep it from output plugins that know nothing of publications, too. */
	heap_insert(history, entry, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
}

bool
history_has_expired(HeapTuple entry, TupleDesc desc)
{
	bool		isnull;
	TimestampTz time = DatumGetTimestampTz(heap_getattr(entry, HISTORY_TIME + 1, desc, &isnull));

	return history_duration > 0 &&
		time < TimestampTzPlusSeconds(GetCurrentStatementStartTimestamp(),
									  -(int64) history_duration);
}

static bool
same_value(HeapTuple a, HeapTuple b, TupleDesc desc, HistoryColumn column)
{
	CompactAttribute *att = TupleDescCompactAttr(desc, column);
	bool		a_null;
	bool		b_null;
	Datum		a_value = heap_getattr(a, column + 1, desc, &a_null);
	Datum		b_value = heap_getattr(b, column + 1, desc, &b_null);

	if (a_null || b_null)
		return a_null == b_null;
	return datum_image_eq(a_value, b_value, att->attbyval, att->attlen);
}

/*
 * Is there an entry for an earlier attempt at the same remote change?  The
 * finish LSN would not tell: some attempts may run in a parallel apply worker.
 */
bool
history_contains(Relation history, HeapTuple entry)
{
	static const HistoryColumn columns[] = {
		HISTORY_REMOTE_XID, HISTORY_SUBID, HISTORY_RELID, HISTORY_TYPE,
		HISTORY_OUTCOME, HISTORY_INDEX_NAME, HISTORY_KEY
	};
	TupleDesc	desc = RelationGetDescr(history);
	TableScanDesc scan = table_beginscan_strat(history, GetActiveSnapshot(), 0, NULL,
											   true, false);
	bool		found = false;
	HeapTuple	tuple;

	/* It is likely to be near the end. */
	while (!found && (tuple = heap_getnext(scan, BackwardScanDirection)) != NULL)
	{
		found = true;
		for (int i = 0; found && i < lengthof(columns); i++)
			found = same_value(tuple, entry, desc, columns[i]);
		found = found && !history_has_expired(tuple, desc);
	}
	table_endscan(scan);

	return found;
}

void
history_delete_expired(Relation history)
{
	TableScanDesc scan = table_beginscan(history, GetActiveSnapshot(), 0, NULL);
	HeapTuple	tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		if (history_has_expired(tuple, RelationGetDescr(history)))
			simple_heap_delete(history, &tuple->t_self);
	}
	table_endscan(scan);
}
