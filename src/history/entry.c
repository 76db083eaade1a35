/*-------------------------------------------------------------------------
 *
 * entry.c
 *	  Turn a conflict into an entry of the history.
 *
 * Rows become jsonb objects that retain.populate_record() reads back.  A column
 * whose value is not known is left out, so that it is not taken for a NULL.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../text_format.h"
#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "history.h"
#include "replication/origin.h"
#include "replication/worker_internal.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"

/* Arguments for jsonb_build_object_worker() */
typedef struct HistoryRow
{
	HistoryDetail detail;
	int			nargs;
	Datum	   *args;
	bool	   *nulls;
	Oid		   *types;
} HistoryRow;

static const char *const outcome_names[] = {
	[CONFLICT_OUTCOME_ERROR] = "error",
	[CONFLICT_OUTCOME_APPLIED] = "applied",
	[CONFLICT_OUTCOME_SKIPPED] = "skipped",
};

static HistoryRow
begin_row(Relation rel, HistoryDetail detail)
{
	int			size = 2 * RelationGetNumberOfAttributes(rel);

	return (HistoryRow)
	{
		detail, 0, palloc_array(Datum, size), palloc0_array(bool, size), palloc_array(Oid, size)
	};
}

static void
add_column(HistoryRow *row, TupleTableSlot *slot, AttrNumber attnum)
{
	Form_pg_attribute att = TupleDescAttr(slot->tts_tupleDescriptor, attnum - 1);
	int			i = row->nargs;

	row->nargs += 2;
	row->args[i] = NameGetDatum(&att->attname);
	row->types[i] = NAMEOID;
	row->args[i + 1] = slot_getattr(slot, attnum, &row->nulls[i + 1]);
	row->types[i + 1] = att->atttypid;

	if (!row->nulls[i + 1] &&
		(row->detail == HISTORY_DETAIL_TEXT ||
		 !history_survives_json(row->args[i + 1], att->atttypid)))
	{
		Oid			output;
		bool		varlena;

		getTypeOutputInfo(att->atttypid, &output, &varlena);
		row->args[i + 1] = CStringGetTextDatum(OidOutputFunctionCall(output, row->args[i + 1]));
		row->types[i + 1] = TEXTOID;
	}
}

static Jsonb *
end_row(HistoryRow *row)
{
	return DatumGetJsonbP(jsonb_build_object_worker(row->nargs, row->args, row->nulls,
													row->types, false, false));
}

static Jsonb *
make_local_row(Relation rel, TupleTableSlot *slot, HistoryDetail detail)
{
	HistoryRow	row = begin_row(rel, detail);

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute att = TupleDescAttr(RelationGetDescr(rel), i);

		if (!att->attisdropped && att->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL)
			add_column(&row, slot, att->attnum);
	}
	return end_row(&row);
}

static Jsonb *
make_remote_row(const ApplyConflict *conflict, HistoryDetail detail)
{
	HistoryRow	row = begin_row(conflict->localrel, detail);
	int			attnum = -1;

	while ((attnum = bms_next_member(conflict->remote_columns, attnum)) >= 0)
	{
		/* The old tuple has an unchanged value if it is part of the identity. */
		if (!bms_is_member(attnum, conflict->unchanged_columns))
			add_column(&row, conflict->remoteslot, attnum);
		else if (bms_is_member(attnum, conflict->identity_columns) &&
				 conflict->searchslot != NULL && !slot_attisnull(conflict->searchslot, attnum))
			add_column(&row, conflict->searchslot, attnum);
	}
	return end_row(&row);
}

/*
 * The row that the change is about: by our key or, failing that, by the
 * publisher's replica identity.
 */
Jsonb *
history_make_key(const ApplyConflict *conflict, HistoryDetail detail)
{
	Relation	rel = conflict->localrel;
	TupleTableSlot *slot = conflict->remoteslot;
	HistoryRow	row = begin_row(rel, detail);
	Bitmapset  *key = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	int			offset = FirstLowInvalidHeapAttributeNumber;
	int			member = -1;

	if (conflict->searchslot != NULL)
		slot = conflict->searchslot;

	if (key == NULL)
		key = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	if (key == NULL)
	{
		key = conflict->identity_columns;
		offset = 0;
	}

	while ((member = bms_next_member(key, member)) >= 0)
		add_column(&row, slot, member + offset);
	return end_row(&row);
}

static Datum
name_datum(const char *name)
{
	return DirectFunctionCall1(namein, CStringGetDatum(name));
}

/* An origin's name, or its number if it has been dropped */
static Datum
origin_datum(RepOriginId origin)
{
	char	   *name;

	return CStringGetTextDatum(replorigin_by_oid(origin, true, &name) ?
							   name : psprintf("%u", origin));
}

/* The names of a table's columns, by attribute number */
static Datum
column_names(Relation rel)
{
	int			natts = RelationGetNumberOfAttributes(rel);
	Datum	   *names = palloc_array(Datum, natts);

	for (int i = 0; i < natts; i++)
		names[i] = CStringGetTextDatum(NameStr(TupleDescAttr(RelationGetDescr(rel), i)->attname));

	return PointerGetDatum(construct_array_builtin(names, natts, TEXTOID));
}

#define SET_COLUMN(column, datum) (entry->values[column] = (datum), entry->nulls[column] = false)

static void
set_contents(HistoryEntry *entry, const ApplyConflict *conflict,
			 TupleTableSlot *localslot, HistoryDetail detail)
{
	int			nest_level = use_portable_text();

	SET_COLUMN(HISTORY_RELID_COLUMNS, column_names(conflict->localrel));

	SET_COLUMN(HISTORY_KEY, JsonbPGetDatum(history_make_key(conflict, detail)));
	if (localslot != NULL)
		SET_COLUMN(HISTORY_LOCAL_ROW,
				   JsonbPGetDatum(make_local_row(conflict->localrel, localslot, detail)));
	if (conflict->remoteslot != NULL)
		SET_COLUMN(HISTORY_REMOTE_ROW, JsonbPGetDatum(make_remote_row(conflict, detail)));

	AtEOXact_GUC(true, nest_level);
}

/*
 * Of several local rows that a change collides with, the entry has the first.
 */
HeapTuple
history_make_entry(const ApplyConflict *conflict, const char *type, HistoryDetail detail)
{
	Relation	rel = conflict->localrel;
	ConflictTupleInfo *local = linitial(conflict->conflicttuples);
	HistoryEntry *entry = palloc0_object(HistoryEntry);
	char		origin[NAMEDATALEN];

	memset(entry->nulls, true, sizeof(entry->nulls));

	SET_COLUMN(HISTORY_TIME, TimestampTzGetDatum(GetCurrentTimestamp()));
	SET_COLUMN(HISTORY_RELID, ObjectIdGetDatum(RelationGetRelid(rel)));
	SET_COLUMN(HISTORY_SCHEMANAME, name_datum(get_namespace_name(RelationGetNamespace(rel))));
	SET_COLUMN(HISTORY_RELNAME, name_datum(RelationGetRelationName(rel)));
	SET_COLUMN(HISTORY_SUBSCRIBED_AS, ObjectIdGetDatum(conflict->targetrelid));
	SET_COLUMN(HISTORY_TYPE, CStringGetTextDatum(type));
	SET_COLUMN(HISTORY_OUTCOME, CStringGetTextDatum(outcome_names[conflict->outcome]));

	if (detail != HISTORY_DETAIL_NONE)
		set_contents(entry, conflict, local->slot, detail);

	if (OidIsValid(local->indexoid))
		SET_COLUMN(HISTORY_INDEX_NAME, name_datum(get_rel_name(local->indexoid)));
	if (TransactionIdIsValid(local->xmin))
		SET_COLUMN(HISTORY_LOCAL_XID, TransactionIdGetDatum(local->xmin));
	if (local->ts != 0)
		SET_COLUMN(HISTORY_LOCAL_TIME, TimestampTzGetDatum(local->ts));
	if (local->origin != InvalidRepOriginId)
		SET_COLUMN(HISTORY_LOCAL_ORIGIN, origin_datum(local->origin));

	if (MySubscription == NULL)
		return history_pack(entry);

	SET_COLUMN(HISTORY_SUBID, ObjectIdGetDatum(MySubscription->oid));
	SET_COLUMN(HISTORY_SUBNAME, name_datum(MySubscription->name));
	SET_COLUMN(HISTORY_REMOTE_XID, TransactionIdGetDatum(conflict->remote_xid));
	ReplicationOriginNameForLogicalRep(MySubscription->oid, MyLogicalRepWorker->relid,
									   origin, sizeof(origin));
	SET_COLUMN(HISTORY_REMOTE_ORIGIN, CStringGetTextDatum(origin));
	if (conflict->remote_commit_time != 0)
		SET_COLUMN(HISTORY_REMOTE_TIME, TimestampTzGetDatum(conflict->remote_commit_time));
	if (!XLogRecPtrIsInvalid(conflict->remote_finish_lsn))
		SET_COLUMN(HISTORY_REMOTE_LSN, LSNGetDatum(conflict->remote_finish_lsn));

	return history_pack(entry);
}
