/*-------------------------------------------------------------------------
 *
 * queue.c
 *	  Find the queued rows, in order and by key.
 *
 * Every change has to look for its key, so the worker keeps all but the rows' values
 * in memory.  Nobody else writes its rows, and it does not outlive an error.  So
 * that stays in step with the table.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "collision.h"
#include "common/int.h"
#include "executor/execReplication.h"
#include "executor/executor.h"
#include "replication/resolution_hook.h"
#include "replication/retention_divergence.h"
#include "replication/retention_identity.h"
#include "replication/retention_note.h"
#include "replication/rowsearch.h"
#include "replication/worker_internal.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* A table that has had rows in the queue */
typedef struct QueuedTable
{
	Oid			relid;			/* hash key */
	int64		count;
	bool		valid;			/* are the hashes those of its present key? */
	RowIdentity *identity;
} QueuedTable;

typedef struct BucketKey
{
	Oid			relid;
	uint32		hash;
} BucketKey;

typedef struct Bucket
{
	BucketKey	key;
	List	   *rows;
} Bucket;

static MemoryContext queue_context;
static dlist_head all_rows = DLIST_STATIC_INIT(all_rows);
static HTAB *tables;
static HTAB *buckets;
static int64 next_id = 1;

/* Is RESOLUTION_QUEUE_NOTE set? */
static bool noted;

static void
invalidate_tables(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS status;
	QueuedTable *table;

	hash_seq_init(&status, tables);
	while ((table = hash_seq_search(&status)) != NULL)
	{
		if (!OidIsValid(relid) || table->relid == relid)
			table->valid = false;
	}
}

static QueuedTable *
get_table(Oid relid)
{
	bool		found;
	QueuedTable *table = hash_search(tables, &relid, HASH_ENTER, &found);

	if (!found)
	{
		table->count = 0;
		table->valid = false;
		table->identity = NULL;
	}
	return table;
}

static void
enter_bucket(QueuedRow *row)
{
	MemoryContext old = MemoryContextSwitchTo(queue_context);
	BucketKey	key = {row->relid, row->hash};
	bool		found;
	Bucket	   *bucket = hash_search(buckets, &key, HASH_ENTER, &found);

	bucket->rows = lappend(found ? bucket->rows : NIL, row);
	MemoryContextSwitchTo(old);
}

static void
leave_bucket(QueuedRow *row)
{
	BucketKey	key = {row->relid, row->hash};
	Bucket	   *bucket = hash_search(buckets, &key, HASH_FIND, NULL);

	bucket->rows = list_delete_ptr(bucket->rows, row);
	if (bucket->rows == NIL)
		hash_search(buckets, &key, HASH_REMOVE, NULL);
}

static QueuedRow *
remember(const QueuedRow *like)
{
	QueuedRow  *row = MemoryContextAlloc(queue_context, sizeof(QueuedRow));

	*row = *like;
	dlist_push_tail(&all_rows, &row->node);
	enter_bucket(row);
	get_table(row->relid)->count++;
	next_id = row->id + 1;

	return row;
}

static int
compare_ids(const ListCell *a, const ListCell *b)
{
	return pg_cmp_s64(((QueuedRow *) lfirst(a))->id, ((QueuedRow *) lfirst(b))->id);
}

/*
 * Take up the rows of an earlier worker.
 */
void
queue_start(void)
{
	HASHCTL		by_oid = {.keysize = sizeof(Oid),.entrysize = sizeof(QueuedTable)};
	HASHCTL		by_key = {.keysize = sizeof(BucketKey),.entrysize = sizeof(Bucket)};
	List	   *rows = NIL;

	queue_context = AllocSetContextCreate(TopMemoryContext, "queued rows", ALLOCSET_DEFAULT_SIZES);
	tables = hash_create("tables with queued rows", 16, &by_oid, HASH_ELEM | HASH_BLOBS);
	buckets = hash_create("queued rows by key", 64, &by_key, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(invalidate_tables, (Datum) 0);

	StartTransactionCommand();
	if (MySubscription->resolvecollisions || queue_table_exists())
		rows = queue_table_list();
	list_sort(rows, compare_ids);
	foreach_ptr(QueuedRow, row, rows)
	{
		/* Any hash will do for now, if it spreads them. */
		row->hash = (uint32) row->id;
		row->standoff.since = DT_NOEND;
		remember(row);
	}

	noted = RetentionGetNote(MySubscription->oid, InvalidOid, RESOLUTION_QUEUE_NOTE) != NULL;
	if (noted && rows == NIL)
		DivergenceNote(MySubscription->oid, InvalidOid, DIVERGENCE_QUEUE_LOST);
	queue_note_state();
	CommitTransactionCommand();
}

/*
 * Before a commit, note whether there are rows, so that their loss would show.
 */
void
queue_note_state(void)
{
	if (noted != dlist_is_empty(&all_rows))
		return;

	noted = !noted;
	PushActiveSnapshot(GetTransactionSnapshot());
	RetentionSetNote(MySubscription->oid, InvalidOid, RESOLUTION_QUEUE_NOTE, noted ? "true" : NULL);
	PopActiveSnapshot();
}

int64
queue_next_id(void)
{
	return next_id;
}

/*
 * Return the rows with an ID from this one on, in order.
 */
List *
queue_rows_from(int64 id)
{
	List	   *rows = NIL;
	dlist_iter	iter;

	dlist_reverse_foreach(iter, &all_rows)
	{
		QueuedRow  *row = dlist_container(QueuedRow, node, iter.cur);

		if (row->id < id)
			break;
		rows = lappend(rows, row);
	}
	list_sort(rows, compare_ids);
	return rows;
}

bool
queue_is_empty(void)
{
	return dlist_is_empty(&all_rows);
}

static uint32
hash_key(const QueuedTable *table, TupleTableSlot *slot)
{
	return IdentityHash(table->identity->columns, table->identity->ncolumns, slot);
}

/* Return the change's table, with its rows hashed by its present key. */
static QueuedTable *
get_hashed_table(ResolveChange *change)
{
	QueuedTable *table = get_table(RelationGetRelid(change->rel));
	MemoryContext old;
	dlist_iter	iter;

	if (table->valid)
		return table;
	table->valid = true;

	if (table->identity != NULL)
		pfree(table->identity);
	old = MemoryContextSwitchTo(queue_context);
	table->identity = RowIdentityCreate(change->rel, NULL);
	MemoryContextSwitchTo(old);

	dlist_foreach(iter, &all_rows)
	{
		QueuedRow  *row = dlist_container(QueuedRow, node, iter.cur);
		EState	   *estate;
		TupleTableSlot *slot;

		if (row->relid != table->relid)
			continue;

		estate = CreateExecutorState();
		if ((slot = queue_table_fetch(row, change->rel, estate)) != NULL)
		{
			leave_bucket(row);
			row->hash = hash_key(table, slot);
			enter_bucket(row);
		}
		ExecResetTupleTable(estate->es_tupleTable, false);
		FreeExecutorState(estate);
	}
	return table;
}

/*
 * Queue the row of the change that is being applied.
 */
QueuedRow *
queue_add(ResolveChange *change, TupleTableSlot *slot, Standoff standoff)
{
	RemoteChange remote;
	QueuedRow	row = {
		.id = next_id,
		.relid = RelationGetRelid(change->rel),
		.subscribed_as = change->edata->targetRel->localreloid,
		.hash = hash_key(get_hashed_table(change), slot),
		.standoff = standoff,
	};

	GetRemoteChange(&remote);
	row.xact = remote.xact;
	queue_table_insert(&row, slot);

	return remember(&row);
}

/*
 * Return the row that has the key in keyslot, if any, and set *slot to its values.
 */
QueuedRow *
queue_find(ResolveChange *change, TupleTableSlot *keyslot, TupleTableSlot **slot)
{
	BucketKey	key = {RelationGetRelid(change->rel)};
	QueuedTable *table;
	Bucket	   *bucket;
	ScanKeyData skey[INDEX_MAX_KEYS];

	if (queue_is_empty() ||
		(table = hash_search(tables, &key.relid, HASH_FIND, NULL)) == NULL || table->count == 0)
		return NULL;

	key.hash = hash_key(get_hashed_table(change), keyslot);
	if ((bucket = hash_search(buckets, &key, HASH_FIND, NULL)) == NULL)
		return NULL;

	slot_getallattrs(keyslot);
	ExecBuildReplScanKey(skey, change->rel, change->key, keyslot, NULL);
	foreach_ptr(QueuedRow, row, bucket->rows)
	{
		*slot = queue_table_fetch(row, change->rel, change->edata->estate);
		if (*slot != NULL && RowHasKey(*slot, change->key, skey))
			return row;
	}
	return NULL;
}

/*
 * Delete a row, and free it.
 */
void
queue_remove(QueuedRow *row)
{
	queue_table_delete(row);
	get_table(row->relid)->count--;
	leave_bucket(row);
	dlist_delete(&row->node);
	pfree(row);
}

void
queue_remove_table(Oid relid)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &all_rows)
	{
		QueuedRow  *row = dlist_container(QueuedRow, node, iter.cur);

		if (row->relid == relid)
			queue_remove(row);
	}
}
