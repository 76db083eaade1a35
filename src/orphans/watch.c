/*-------------------------------------------------------------------------
 *
 * watch.c
 *	  Look for the children of the rows that apply removes.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "orphans.h"
#include "replication/origin.h"
#include "replication/resolution_notice.h"
#include "replication/resolution_values.h"
#include "replication/retention_rel.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* Of one foreign key in one transaction.  With more, retain.check() will see. */
#define MAX_REMOVED 1000

typedef struct WatchedKey
{
	Oid			constraint;		/* hash key */
	uint64		read_at;		/* a value of "invalidations" */
	bool		usable;
	ForeignKey	key;
	SPIPlanPtr	plan;			/* of the query for children, or NULL */

	/* For the current transaction */
	List	   *removed;		/* of arrays with a parent's values */
	bool		unknown;		/* have other rows been removed too? */
} WatchedKey;

static HTAB *watched = NULL;
static uint64 invalidations = 1;

/* The WatchedKeys that the transaction may have broken, in its memory */
static List *touched = NIL;

/* Those of which the other nodes have yet to hear, in TopMemoryContext */
static List *news = NIL;

static void
invalidate_keys(Datum arg, Oid relid)
{
	invalidations++;
}

static WatchedKey *
get_key(Oid constraint)
{
	WatchedKey *entry;
	bool		found;

	if (watched == NULL)
	{
		HASHCTL		control = {.keysize = sizeof(Oid),.entrysize = sizeof(WatchedKey)};

		watched = hash_create("foreign keys", 64, &control, HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(invalidate_keys, (Datum) 0);
	}

	entry = hash_search(watched, &constraint, HASH_ENTER, &found);
	if (!found)
	{
		memset(entry, 0, sizeof(WatchedKey));
		entry->constraint = constraint;
	}
	if (entry->read_at != invalidations)
	{
		entry->read_at = invalidations;
		entry->usable = orphans_can_mark() && foreign_key_read(constraint, &entry->key);
		if (entry->plan != NULL)
			SPI_freeplan(entry->plan);
		entry->plan = NULL;
	}
	return entry;
}

/* Each foreign key that refers to a table has one such trigger on it. */
static bool
guards_deletes(const Trigger *trigger)
{
	return TRIGGER_FOR_DELETE(trigger->tgtype) && RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_PK;
}

static void
touch(WatchedKey *entry)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

	if (entry->removed == NIL && !entry->unknown)
		touched = lappend(touched, entry);
	MemoryContextSwitchTo(old);
}

static void
note_removed(WatchedKey *entry, TupleTableSlot *slot)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	Datum	   *values = palloc_array(Datum, entry->key.ncolumns);

	for (int i = 0; i < entry->key.ncolumns; i++)
	{
		int			column = entry->key.parent_columns[i] - 1;
		CompactAttribute *att = TupleDescCompactAttr(slot->tts_tupleDescriptor, column);

		values[i] = att->attlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(slot->tts_values[column])) :
			datumCopy(slot->tts_values[column], att->attbyval, att->attlen);
	}
	entry->removed = lappend(entry->removed, values);
	MemoryContextSwitchTo(old);
}

/* Can the old row have had children that the new one has not? */
static bool
loses_children(const ForeignKey *key, TupleTableSlot *oldslot, TupleTableSlot *newslot)
{
	bool		changed = (newslot == NULL);

	slot_getallattrs(oldslot);
	if (newslot != NULL)
		slot_getallattrs(newslot);

	for (int i = 0; i < key->ncolumns; i++)
	{
		if (oldslot->tts_isnull[key->parent_columns[i] - 1])
			return false;
		changed = changed || !ResolutionValuesIdentical(oldslot, newslot, key->parent_columns[i] - 1);
	}
	return changed;
}

/*
 * See ResolutionRoutine for these two.
 */
void
orphans_replaced(Relation rel, TupleTableSlot *oldslot, TupleTableSlot *newslot)
{
	Oid			same_index = newslot && RelationIsEnrolled(rel) ? rel->rd_retention->keyindex : InvalidOid;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		Trigger    *trigger = &rel->trigdesc->triggers[i];
		WatchedKey *entry;

		if (trigger->tgconstrindid == same_index || !guards_deletes(trigger))
			continue;

		entry = get_key(trigger->tgconstraint);
		if (!entry->usable || entry->unknown || !loses_children(&entry->key, oldslot, newslot))
			continue;

		touch(entry);
		if (list_length(entry->removed) < MAX_REMOVED)
			note_removed(entry, oldslot);
		else
			entry->unknown = true;
	}
}

void
orphans_truncating(Relation rel)
{
	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		WatchedKey *entry;

		if (guards_deletes(&rel->trigdesc->triggers[i]) &&
			(entry = get_key(rel->trigdesc->triggers[i].tgconstraint))->usable)
		{
			touch(entry);
			entry->unknown = true;
		}
	}
}

static bool
has_children(WatchedKey *entry)
{
	if (entry->plan == NULL)
	{
		Oid			types[INDEX_MAX_KEYS];

		for (int i = 0; i < entry->key.ncolumns; i++)
			types[i] = get_atttype(entry->key.parent, entry->key.parent_columns[i]);
		entry->plan = SPI_prepare(foreign_key_children_query(&entry->key), entry->key.ncolumns, types);
		SPI_keepplan(entry->plan);
	}

	foreach_ptr(Datum, values, entry->removed)
	{
		if (foreign_key_finds_row(&entry->key, entry->plan, values))
			return true;
	}
	return false;
}

/* A table stands for all of its partition tree. */
static Oid
root_of(Oid relid)
{
	return llast_oid(lcons_oid(relid, get_partition_ancestors(relid)));
}

/*
 * By now the transaction has also brought the deletes that cascaded.
 */
void
orphans_before_commit(void)
{
	if (touched == NIL)
		return;

	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	foreach_ptr(WatchedKey, entry, touched)
	{
		/* Keep the child from being renamed, and see whether it has been. */
		LockRelationOid(entry->key.child, AccessShareLock);
		if (get_key(entry->constraint)->usable && (entry->unknown || has_children(entry)))
		{
			MemoryContext old;

			orphans_mark(root_of(entry->key.child), root_of(entry->key.parent));
			CommandCounterIncrement();
			old = MemoryContextSwitchTo(TopMemoryContext);
			news = list_append_unique_ptr(news, entry);
			MemoryContextSwitchTo(old);
		}
		entry->removed = NIL;
		entry->unknown = false;
	}
	touched = NIL;
	SPI_finish();
	PopActiveSnapshot();
}

bool
orphans_have_news(void)
{
	return news != NIL;
}

/*
 * Tell the other nodes of the new marks, in a transaction that they do not filter
 * out.  If we don't get this far, the finding is still there on this node.
 */
void
orphans_send_news(void)
{
	RepOriginId origin = replorigin_session_origin;

	if (news == NIL)
		return;

	replorigin_session_origin = InvalidRepOriginId;
	StartTransactionCommand();
	foreach_ptr(WatchedKey, entry, news)
	{
		Oid			tables[] = {root_of(entry->key.child), root_of(entry->key.parent)};
		List	   *fields = NIL;

		for (int i = 0; i < lengthof(tables); i++)
			fields = list_concat(fields, list_make2(get_namespace_name(get_rel_namespace(tables[i])),
													get_rel_name(tables[i])));
		if (!list_member_ptr(fields, NULL))
			ResolutionSendNotice(ORPHANS_NOTICE, fields);
	}
	CommitTransactionCommand();
	replorigin_session_origin = origin;

	list_free(news);
	news = NIL;
}

void
orphans_receive_news(List *fields)
{
	Oid			child;
	Oid			parent;

	if (list_length(fields) != 4 || !orphans_can_mark())
		return;

	child = get_relname_relid(lsecond(fields), get_namespace_oid(linitial(fields), true));
	parent = get_relname_relid(lfourth(fields), get_namespace_oid(lthird(fields), true));
	if (OidIsValid(child) && OidIsValid(parent))
		orphans_mark(child, parent);
}
