/*-------------------------------------------------------------------------
 *
 * copy.c
 *	  Copy a table's tombstones to the store.
 *
 * A batch is collected in memory and written in the order of the index.  On the way
 * it meets the tombstones that its bin has of the same rows, and of all those only
 * the ones stay that could decide a verdict.  That also makes it harmless to copy a
 * tombstone twice, as happens after a move that failed.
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
#include "common/int.h"
#include "replication/retention_writes.h"
#include "storage/bufmgr.h"
#include "store.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

/* A batch holds back VACUUM everywhere, so it ends at either of these. */
#define BATCH_BLOCKS	4096
#define BATCH_BYTES		(32 * 1024 * 1024)

/* An out-of-line value that the batch has dealt with */
typedef struct CopiedValue
{
	Oid			valueid;		/* hash key */
	bool		intact;
	uint32		hash;
	ValueDigest digest;
} CopiedValue;

typedef struct Batch
{
	Relation	rel;
	TombstoneCopy *copy;
	RowIdentity *identity;
	MemoryContext context;		/* for what outlasts a page */

	/* Set up for the first tombstone */
	LocalTable *store;
	Bin		   *bin;
	bool		bin_is_new;
	HTAB	   *values;			/* of CopiedValue */
	HTAB	   *digests;		/* of the values that the bin has */
	TupleTableSlot *slot;
	StringInfoData data;

	List	   *rows;			/* of StoreRow */
	Size		bytes;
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
begin_writing(Batch *batch)
{
	MemoryContext old = MemoryContextSwitchTo(batch->context);
	HASHCTL		values = {.keysize = sizeof(Oid),.entrysize = sizeof(CopiedValue),.hcxt = batch->context};
	HASHCTL		digests = {.keysize = sizeof(ValueDigest),.entrysize = sizeof(ValueDigest),.hcxt = batch->context};

	batch->store = local_table_open(&store_table, RowExclusiveLock, false);
	if (batch->store == NULL)
		elog(ERROR, "the tombstone store is gone");
	choose_bin(batch);

	batch->values = hash_create("copied values", 64, &values, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	batch->digests = hash_create("copied digests", 64, &digests, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	batch->slot = MakeSingleTupleTableSlot(RelationGetDescr(batch->rel), &TTSOpsHeapTuple);
	initStringInfo(&batch->data);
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
	if (batch->store == NULL)
		begin_writing(batch);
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

	old = MemoryContextSwitchTo(batch->context);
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

/* In the order of the index */
static int
compare_rows(const ListCell *a, const ListCell *b)
{
	const StoreRow *x = lfirst(a);
	const StoreRow *y = lfirst(b);

	if (x->hash != y->hash)
		return pg_cmp_s32((int32) x->hash, (int32) y->hash);
	return pg_cmp_s32((int32) x->image, (int32) y->image);
}

static bool
same_row(const StoreRow *a, const StoreRow *b)
{
	return VARSIZE(a->data) == VARSIZE(b->data) && memcmp(a->data, b->data, VARSIZE(a->data)) == 0 &&
		(a->flags & TOMBSTONE_KEY_ONLY) == (b->flags & TOMBSTONE_KEY_ONLY);
}

/* Return copies of the rows that the bin has with this hash and image. */
static List *
stored_like(LocalScan *scan, const StoreRow *like)
{
	List	   *rows = NIL;
	StoreRow	row;

	store_rescan(scan, like, 3);
	while (store_getnext(scan, &row))
	{
		StoreRow   *stored = palloc_object(StoreRow);

		*stored = row;
		stored->data = pg_detoast_datum_copy(row.data);
		rows = lappend(rows, stored);
	}
	return rows;
}

/*
 * Leave the bin with those of these rows that are not superseded.  They have the
 * same hash and image, and the first nstored are in it already.
 */
static void
merge_rows(Batch *batch, LocalScan *scan, List *rows, int nstored)
{
	TombstoneVersion *versions = palloc0_array(TombstoneVersion, list_length(rows));
	List	   *distinct = NIL;

	foreach_ptr(StoreRow, row, rows)
	{
		TombstoneVersion *version = &versions[foreach_current_index(row)];

		version->id = foreach_current_index(row);
		version->kept_until = XidFromFullTransactionId(row->xid);
		version->deleter = row->deleter;
		version->inserter = row->inserter;
		while (version->group < list_length(distinct) &&
			   !same_row(row, list_nth(distinct, version->group)))
			version->group++;
		if (version->group == list_length(distinct))
			distinct = lappend(distinct, row);
	}
	FindSupersededTombstones(versions, list_length(rows), RetentionGetCommitData);

	for (int i = 0; i < list_length(rows); i++)
	{
		StoreRow   *row = list_nth(rows, versions[i].id);
		int			change = (versions[i].superseded ? 0 : 1) - (versions[i].id < nstored ? 1 : 0);

		if (change > 0)
			store_insert(batch->store, row);
		else if (change < 0)
			local_table_delete(scan, &row->tid);
		batch->bin->rows += change;
		batch->bin->bytes += change * (int64) (STORE_ROW_BYTES + VARSIZE(row->data) - VARHDRSZ);
	}
}

static void
write_rows(Batch *batch, MemoryContext temporary)
{
	List	   *rows = batch->rows;
	LocalScan  *scan = store_beginscan(batch->store, linitial(rows), 3);
	int			next = 0;

	list_sort(rows, compare_rows);
	while (next < list_length(rows))
	{
		ListCell   *first = list_nth_cell(rows, next);
		MemoryContext old = MemoryContextSwitchTo(temporary);
		List	   *alike = batch->bin_is_new ? NIL : stored_like(scan, lfirst(first));
		int			nstored = list_length(alike);

		while (next < list_length(rows) && compare_rows(first, list_nth_cell(rows, next)) == 0)
			alike = lappend(alike, list_nth(rows, next++));
		merge_rows(batch, scan, alike, nstored);

		MemoryContextSwitchTo(old);
		MemoryContextReset(temporary);
		vacuum_delay_point(false);
	}
	local_table_endscan(scan);
}

/*
 * See TombstoneStoreRoutine.  What this allocates goes with the transaction.
 */
void
store_copy(Relation rel, TombstoneCopy *copy)
{
	Batch		batch = {.rel = rel,.copy = copy,.context = CurrentMemoryContext};
	MemoryContext temporary = AllocSetContextCreate(CurrentMemoryContext, "tombstones of a page",
													ALLOCSET_DEFAULT_SIZES);
	Buffer		vmbuffer = InvalidBuffer;
	int			nread = 0;

	batch.identity = RowIdentityCreate(rel, NULL);
	for (; copy->next_block < copy->nblocks && !copy->declined &&
		 nread < BATCH_BLOCKS && batch.bytes < BATCH_BYTES; copy->next_block++)
	{
		if (VM_ALL_VISIBLE(rel, copy->next_block, &vmbuffer))
			continue;

		vacuum_delay_point(false);
		MemoryContextSwitchTo(temporary);
		collect_page(&batch, copy->next_block);
		MemoryContextSwitchTo(batch.context);
		MemoryContextReset(temporary);
		nread++;
	}
	if (BufferIsValid(vmbuffer))
		ReleaseBuffer(vmbuffer);
	if (batch.store == NULL)
		return;

	if (batch.rows != NIL)
	{
		FullTransactionId end = batch.bin->newest;

		write_rows(&batch, temporary);
		FullTransactionIdAdvance(&end);
		copy->stored_below = FullTransactionIdNewer(copy->stored_below, end);
		copy->count += list_length(batch.rows);
	}
	bin_write(batch.store, batch.bin);
	ExecDropSingleTupleTableSlot(batch.slot);
	local_table_close(batch.store);
}
