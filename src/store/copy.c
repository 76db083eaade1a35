/*-------------------------------------------------------------------------
 *
 * copy.c
 *	  Copy a table's tombstones to the store.
 *
 * A batch is collected in memory and written in the order of the index, so the larger
 * it is, the fewer pages a row costs.  But a transaction keeps every table's dead rows
 * from being pruned, and their index entries from being killed, and a busy queue
 * feels that within milliseconds.  So a batch is done in many short steps, each in a
 * transaction of its own.  The move's session locks keep the bin as it is in between.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../retained.h"
#include "access/commit_ts.h"
#include "access/heapam_retention.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "commands/vacuum.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "store.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define BATCH_BYTES		(32 * 1024 * 1024)
#define STEP_MS			3

/* An out-of-line value that the batch has dealt with */
typedef struct CopiedValue
{
	Oid			valueid;		/* hash key */
	bool		intact;
	uint32		hash;
	ValueDigest digest;
} CopiedValue;

/* This and what it points to are in the TombstoneCopy's context. */
typedef struct Batch
{
	TombstoneCopy *copy;
	RowIdentity *identity;
	MemoryContext temporary;	/* for one page, or one set of like rows */
	StringInfoData data;

	/* Set up for the first tombstone */
	Bin		   *bin;
	bool		bin_is_new;
	HTAB	   *values;			/* of CopiedValue */
	HTAB	   *digests;		/* of the values that the bin has */

	List	   *rows;			/* of StoreRow */
	Size		bytes;
	bool		complete;		/* then the rows are sorted */
	int			written;

	/* Valid for one step */
	Relation	rel;
	LocalTable *store;
	TupleTableSlot *slot;
	TimestampTz step_end;
} Batch;

/* A keyless table has no better way to its tombstones than the store has. */
static bool
can_be_stored(const RowIdentity *identity)
{
	for (int i = 0; identity->keyed && i < identity->ncolumns; i++)
	{
		if (identity->columns[i].method == IDENTITY_NOT_HASHED)
			return false;
	}
	return true;
}

/*
 * Go on with a bin unless a horizon has begun to pass it.  Then it should be
 * left to expire.
 */
static void
choose_bin(Batch *batch)
{
	TombstoneCopy *copy = batch->copy;
	FullTransactionId horizon = RelationRetentionHorizon(batch->rel);
	Bin		   *empty = bin_for_table(batch->rel, batch->identity);

	if (!FullTransactionIdIsValid(copy->store_id))
		copy->store_id = GetTopFullTransactionId();

	foreach_ptr(Bin, bin, bins_read(batch->store, empty->relid))
	{
		if (FullTransactionIdEquals(bin->store_id, copy->store_id) &&
			FullTransactionIdFollowsOrEquals(bin->oldest, horizon) &&
			bin_has_layout_of(bin, empty))
		{
			batch->bin = bin;
			return;
		}
	}

	empty->id = U64FromFullTransactionId(GetTopFullTransactionId());
	empty->store_id = copy->store_id;
	empty->oldest = copy->below;
	batch->bin = empty;
	batch->bin_is_new = true;
}

static void
prepare_bin(Batch *batch)
{
	MemoryContext context = batch->copy->context;
	MemoryContext old = MemoryContextSwitchTo(context);
	HASHCTL		values = {.keysize = sizeof(Oid),.entrysize = sizeof(CopiedValue),.hcxt = context};
	HASHCTL		digests = {.keysize = sizeof(ValueDigest),.entrysize = sizeof(ValueDigest),.hcxt = context};

	choose_bin(batch);
	batch->values = hash_create("copied values", 64, &values, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	batch->digests = hash_create("copied digests", 64, &digests, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	MemoryContextSwitchTo(old);
}

/* Put an out-of-line value into the bin. */
static const CopiedValue *
copy_value(Batch *batch, const IdentityColumn *column, Datum pointer)
{
	struct varatt_external external;
	struct varlena *value;
	CopiedValue *copied;
	MemoryContext context;
	MemoryContext old;
	bool		found;

	memcpy(&external, VARDATA_EXTERNAL(DatumGetPointer(pointer)), sizeof(external));
	copied = hash_search(batch->values, &external.va_valueid, HASH_ENTER, &found);
	if (found)
		return copied;

	context = AllocSetContextCreate(CurrentMemoryContext, "copied value", ALLOCSET_SMALL_SIZES);
	old = MemoryContextSwitchTo(context);

	value = HeapFetchRetainedValue(pointer);
	copied->intact = (value != NULL);
	if (copied->intact)
	{
		copied->hash = IdentityColumnHash(column, RelationGetDescr(batch->rel), PointerGetDatum(value));
		copied->digest = value_digest(value);
		(void) hash_search(batch->digests, &copied->digest, HASH_ENTER, &found);
		if (!found)
			value_store(batch->store, batch->bin, &copied->digest, value);
		batch->bytes += VARSIZE(value);
	}

	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	return copied;
}

/*
 * Set the row's hash, and put its data into our buffer.  Returns false if part
 * of its identity is gone, which means that the horizon has passed it.
 */
static bool
encode_row(Batch *batch, HeapTuple tuple, StoreRow *row)
{
	TupleDesc	desc = RelationGetDescr(batch->rel);
	Bin		   *bin = batch->bin;

	ExecStoreHeapTuple(tuple, batch->slot, false);
	batch->data.len = VARHDRSZ;
	for (int i = 0; i < bin->layout.ncolumns; i++)
	{
		const IdentityColumn *column = &bin->columns[i];
		CompactAttribute *att = TupleDescCompactAttr(desc, column->attnum - 1);
		bool		identifies = i < bin->layout.nidentity;
		bool		isnull;
		Datum		value = slot_getattr(batch->slot, column->attnum, &isnull);
		const CopiedValue *copied = NULL;
		uint32		hash = 0;

		if (!isnull && att->attlen == -1 && VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
			copied = copy_value(batch, column, value);

		if (copied == NULL)
		{
			entry_append_value(&batch->data, att, value, isnull);
			hash = isnull ? 0 : IdentityColumnHash(column, desc, value);
		}
		else if (copied->intact)
		{
			entry_append_digest(&batch->data, &copied->digest);
			hash = copied->hash;
		}
		else if (identifies)
			return false;
		else
		{
			entry_append_value(&batch->data, att, (Datum) 0, true);
			row->flags |= TOMBSTONE_KEY_ONLY;
		}

		if (identifies)
			row->hash = IdentityHashCombine(row->hash, hash);
	}
	SET_VARSIZE(batch->data.data, batch->data.len);
	return true;
}

/* Any other inserter is of no interest, and its XID might be used again. */
static bool
seems_later(TransactionId inserter, TransactionId deleter)
{
	TimestampTz inserted;
	TimestampTz deleted;

	return track_commit_timestamp && TransactionIdGetCommitTsData(inserter, &inserted, NULL) &&
		TransactionIdGetCommitTsData(deleter, &deleted, NULL) && inserted > deleted;
}

static bool
is_moving(const TombstoneCopy *copy, TransactionId xid)
{
	return TransactionIdFollowsOrEquals(xid, XidFromFullTransactionId(copy->from)) &&
		TransactionIdPrecedes(xid, XidFromFullTransactionId(copy->below));
}

static void
collect_tombstone(Batch *batch, const RetainedVersion *version)
{
	TombstoneCopy *copy = batch->copy;
	HeapTuple	tuple = version->tuple;
	TransactionId xid = retained_until(version, RelationGetDescr(batch->rel));
	StoreRow	row = {.deleter = version->deleter,.inserter = HeapTupleHeaderGetXmin(tuple->t_data)};
	StoreRow   *kept;
	MemoryContext old;

	if (!is_moving(copy, xid))
		return;

	copy->declined = !can_be_stored(batch->identity);
	if (copy->declined)
		return;
	if (batch->bin == NULL)
		prepare_bin(batch);
	if (!encode_row(batch, tuple, &row))
		return;

	row.bin = batch->bin->id;
	row.xid = FullTransactionIdFromAllowableAt(copy->below, xid);
	row.image = hash_bytes((unsigned char *) batch->data.data, batch->data.len);
	if (!seems_later(row.inserter, row.deleter))
		row.inserter = FrozenTransactionId;
	if (HeapTupleWasUpdated(tuple))
		row.flags |= TOMBSTONE_UPDATED;
	if (HeapTupleHasNote(tuple, HEAP_NOTE_KEY_ONLY))
		row.flags |= TOMBSTONE_KEY_ONLY;

	old = MemoryContextSwitchTo(copy->context);
	kept = palloc(sizeof(StoreRow) + batch->data.len);
	row.data = memcpy(kept + 1, batch->data.data, batch->data.len);
	*kept = row;
	batch->rows = lappend(batch->rows, kept);
	MemoryContextSwitchTo(old);
	batch->bytes += GetMemoryChunkSpace(kept);

	if (FullTransactionIdPrecedes(row.xid, batch->bin->oldest))
		batch->bin->oldest = row.xid;
	batch->bin->newest = FullTransactionIdNewer(batch->bin->newest, row.xid);
}

/* Would the move let VACUUM take a row on this page for all-visible? */
static bool
has_new_row(const TombstoneCopy *copy, Page page)
{
	for (OffsetNumber off = FirstOffsetNumber; off <= PageGetMaxOffsetNumber(page); off++)
	{
		ItemId		item = PageGetItemId(page, off);

		if (ItemIdIsNormal(item) &&
			is_moving(copy, HeapTupleHeaderGetXmin((HeapTupleHeader) PageGetItem(page, item))))
			return true;
	}
	return false;
}

static void
collect_page(Batch *batch, BlockNumber block)
{
	TombstoneCopy *copy = batch->copy;
	Buffer		buffer = ReadBufferExtended(batch->rel, MAIN_FORKNUM, block, RBM_NORMAL, copy->strategy);
	List	   *versions;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	versions = retained_on_page(batch->rel, buffer, copy->from);
	copy->new_rows = copy->new_rows || has_new_row(copy, BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);

	foreach_ptr(RetainedVersion, version, versions)
		collect_tombstone(batch, version);
}

/*
 * Has this step run long enough?  vacuum_delay_point() makes up for no more than
 * four times the cost limit.
 */
static bool
step_is_over(const Batch *batch)
{
	return GetCurrentTimestamp() >= batch->step_end ||
		(VacuumCostActive && VacuumCostBalance >= 4 * vacuum_cost_limit);
}

/* Returns whether the batch is complete. */
static bool
collect_rows(Batch *batch)
{
	TombstoneCopy *copy = batch->copy;
	Buffer		vmbuffer = InvalidBuffer;
	bool		over = false;

	while (!over && copy->next_block < copy->nblocks && !copy->declined && batch->bytes < BATCH_BYTES)
	{
		BlockNumber block = copy->next_block++;
		MemoryContext old;

		if (VM_ALL_VISIBLE(batch->rel, block, &vmbuffer))
			continue;

		old = MemoryContextSwitchTo(batch->temporary);
		collect_page(batch, block);
		MemoryContextSwitchTo(old);
		MemoryContextReset(batch->temporary);
		over = step_is_over(batch);
	}
	if (BufferIsValid(vmbuffer))
		ReleaseBuffer(vmbuffer);

	return !over;
}

static void
write_rows(Batch *batch)
{
	LocalScan  *scan = store_beginscan(batch->store, linitial(batch->rows), 3);

	do
	{
		MemoryContext old = MemoryContextSwitchTo(batch->temporary);

		batch->written += bin_merge_next(batch->store, scan, batch->bin, batch->bin_is_new,
										 batch->rows, batch->written);
		MemoryContextSwitchTo(old);
		MemoryContextReset(batch->temporary);
	} while (batch->written < list_length(batch->rows) && !step_is_over(batch));
	local_table_endscan(scan);
}

static Batch *
begin_batch(Relation rel, TombstoneCopy *copy)
{
	MemoryContext old = MemoryContextSwitchTo(copy->context);
	Batch	   *batch = palloc0_object(Batch);

	batch->copy = copy;
	batch->identity = RowIdentityCreate(rel, NULL);
	batch->temporary = AllocSetContextCreate(copy->context, "tombstones of a page",
											 ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&batch->data);
	MemoryContextSwitchTo(old);

	return batch;
}

static void
end_batch(Batch *batch)
{
	TombstoneCopy *copy = batch->copy;

	if (batch->rows != NIL)
	{
		FullTransactionId end = batch->bin->newest;

		FullTransactionIdAdvance(&end);
		copy->stored_below = FullTransactionIdNewer(copy->stored_below, end);
		copy->count += list_length(batch->rows);
	}
	copy->done = copy->declined || copy->next_block == copy->nblocks;
	copy->state = NULL;
	MemoryContextReset(copy->context);
}

/*
 * See TombstoneStoreRoutine.
 */
void
store_copy(Relation rel, TombstoneCopy *copy)
{
	Batch	   *batch;

	if (copy->state == NULL)
		copy->state = begin_batch(rel, copy);
	batch = copy->state;

	batch->rel = rel;
	batch->slot = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsHeapTuple);
	batch->step_end = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), STEP_MS);
	batch->store = local_table_open(&store_table, RowExclusiveLock, false);
	if (batch->store == NULL)
		elog(ERROR, "the tombstone store is gone");

	if (!batch->complete && collect_rows(batch))
	{
		batch->complete = true;
		list_sort(batch->rows, store_compare_rows);
	}
	if (batch->complete && batch->rows != NIL)
		write_rows(batch);

	/* Whatever a transaction adds to a bin, the header accounts for. */
	if (batch->bin != NULL && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		bin_write(batch->store, batch->bin);

	local_table_close(batch->store);
	ExecDropSingleTupleTableSlot(batch->slot);

	if (batch->complete && batch->written == list_length(batch->rows))
		end_batch(batch);
}
