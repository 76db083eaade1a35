/*-------------------------------------------------------------------------
 *
 * store.c
 *	  Storage of the conflict history.
 *
 * Entries are kept in a local table.  Until they are written they are packed
 * into tuples of our own layout, because the table's can change meanwhile.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "history.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/*
 * On outcome and conflict_time, since version 1.2.  There are so few outcomes
 * that it serves for the time alone too.
 */
#define HISTORY_INDEX "_conflict_log_outcome_time_idx"

static const LocalColumn history_columns[HISTORY_NUM_COLUMNS] = {
	[HISTORY_TIME] = {"conflict_time", TIMESTAMPTZOID},
	[HISTORY_SUBID] = {"subid", OIDOID},
	[HISTORY_SUBNAME] = {"subname", NAMEOID},
	[HISTORY_RELID] = {"relid", OIDOID},
	[HISTORY_SCHEMANAME] = {"schemaname", NAMEOID},
	[HISTORY_RELNAME] = {"relname", NAMEOID},
	[HISTORY_SUBSCRIBED_AS] = {"subscribed_as", OIDOID},
	[HISTORY_TYPE] = {"conflict_type", TEXTOID},
	[HISTORY_OUTCOME] = {"outcome", TEXTOID},
	[HISTORY_KEY] = {"key", JSONBOID},
	[HISTORY_LOCAL_ROW] = {"local_row", JSONBOID},
	[HISTORY_REMOTE_ROW] = {"remote_row", JSONBOID},
	[HISTORY_INDEX_NAME] = {"index_name", NAMEOID},
	[HISTORY_LOCAL_XID] = {"local_xid", XIDOID},
	[HISTORY_LOCAL_TIME] = {"local_commit_time", TIMESTAMPTZOID},
	[HISTORY_LOCAL_ORIGIN] = {"local_origin", TEXTOID},
	[HISTORY_REMOTE_XID] = {"remote_xid", XIDOID},
	[HISTORY_REMOTE_TIME] = {"remote_commit_time", TIMESTAMPTZOID},
	[HISTORY_REMOTE_ORIGIN] = {"remote_origin", TEXTOID},
	[HISTORY_REMOTE_LSN] = {"remote_finish_lsn", LSNOID},
	[HISTORY_RELID_COLUMNS] = {"relid_columns", TEXTARRAYOID},
};

const LocalTableDesc history_table = {"_conflict_log", HISTORY_NUM_COLUMNS, history_columns};

static TupleDesc
packed_desc(void)
{
	static TupleDesc cached = NULL;

	if (cached == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
		TupleDesc	desc = CreateTemplateTupleDesc(HISTORY_NUM_COLUMNS);

		MemoryContextSwitchTo(old);
		for (int i = 0; i < HISTORY_NUM_COLUMNS; i++)
			TupleDescInitEntry(desc, i + 1, history_columns[i].name, history_columns[i].type, -1, 0);
		cached = desc;
	}
	return cached;
}

HeapTuple
history_pack(const HistoryEntry *entry)
{
	return heap_form_tuple(packed_desc(), entry->values, entry->nulls);
}

void
history_insert(LocalTable *history, HeapTuple packed)
{
	HistoryEntry entry;

	heap_deform_tuple(packed, packed_desc(), entry.values, entry.nulls);
	local_table_insert(history, entry.values, entry.nulls);
}

/* Entries from before this time have expired. */
static TimestampTz
expiry_cutoff(void)
{
	if (history_duration == 0)
		return DT_NOBEGIN;
	return TimestampTzPlusSeconds(GetCurrentStatementStartTimestamp(), -(int64) history_duration);
}

bool
history_has_expired(const HistoryEntry *entry)
{
	char	   *type;
	bool		kept;

	if (DatumGetTimestampTz(entry->values[HISTORY_TIME]) >= expiry_cutoff())
		return false;

	type = TextDatumGetCString(entry->values[HISTORY_TYPE]);
	kept = strcmp(type, HISTORY_COLLISION) == 0;
	pfree(type);
	return !kept;
}

static bool
same_value(const HistoryEntry *a, const HistoryEntry *b, HistoryColumn column)
{
	CompactAttribute *att = TupleDescCompactAttr(packed_desc(), column);

	if (a->nulls[column] || b->nulls[column])
		return a->nulls[column] == b->nulls[column];
	return datum_image_eq(a->values[column], b->values[column], att->attbyval, att->attlen);
}

/*
 * Is there an entry for an earlier attempt at the same remote change?  The
 * finish LSN would not tell: some attempts may run in a parallel apply worker.
 *
 * Only errors are retried, and few entries have that outcome.
 */
bool
history_contains(LocalTable *history, HeapTuple packed)
{
	static const HistoryColumn columns[] = {
		HISTORY_REMOTE_XID, HISTORY_SUBID, HISTORY_RELID, HISTORY_TYPE,
		HISTORY_INDEX_NAME, HISTORY_KEY
	};
	HistoryEntry wanted;
	HistoryEntry entry;
	ScanKeyData key;
	LocalScan  *scan;
	bool		found = false;

	heap_deform_tuple(packed, packed_desc(), wanted.values, wanted.nulls);
	ScanKeyInit(&key, HISTORY_OUTCOME + 1, BTEqualStrategyNumber, F_TEXTEQ,
				wanted.values[HISTORY_OUTCOME]);
	scan = local_table_beginscan(history, HISTORY_INDEX, 1, &key);

	/* It is likely to be near the end. */
	while (!found && local_table_getnext(scan, BackwardScanDirection, entry.values, entry.nulls))
	{
		found = !history_has_expired(&entry);
		for (int i = 0; found && i < lengthof(columns); i++)
			found = same_value(&entry, &wanted, columns[i]);
	}
	local_table_endscan(scan);

	return found;
}

void
history_delete_expired(LocalTable *history)
{
	HistoryEntry entry;
	ScanKeyData key;
	LocalScan  *scan;

	ScanKeyInit(&key, HISTORY_TIME + 1, BTLessStrategyNumber, F_TIMESTAMPTZ_LT,
				TimestampTzGetDatum(expiry_cutoff()));
	scan = local_table_beginscan(history, HISTORY_INDEX, 1, &key);
	while (local_table_getnext(scan, ForwardScanDirection, entry.values, entry.nulls))
	{
		if (history_has_expired(&entry))
			local_table_delete_current(scan);
	}
	local_table_endscan(scan);
}
