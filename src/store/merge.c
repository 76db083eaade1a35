/*-------------------------------------------------------------------------
 *
 * merge.c
 *	  Add tombstones to a bin.
 *
 * New tombstones meet those that the bin has of the same rows, and of all those only
 * the ones stay that could decide a verdict.  That also makes it harmless to copy a
 * tombstone twice, as happens after a move that failed.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../retained.h"
#include "access/heapam_retention.h"
#include "common/int.h"
#include "fmgr.h"
#include "replication/retention_writes.h"
#include "store.h"

/*
 * For sorting a list of a bin's StoreRows in the order of the index.
 */
int
store_compare_rows(const ListCell *a, const ListCell *b)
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
merge_rows(LocalTable *store, LocalScan *scan, Bin *bin, List *rows, int nstored)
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
			store_insert(store, row);
		else if (change < 0)
			local_table_delete(scan, &row->tid);
		bin->rows += change;
		bin->bytes += change * (int64) (STORE_ROW_BYTES + VARSIZE(row->data) - VARHDRSZ);
	}
}

/*
 * Add the row at this position of a sorted list, and the like ones that follow it.
 * Returns their number.  The scan is one of the store, with three keys.  If the bin
 * is new, it has only rows that precede these in the list.
 */
int
bin_merge_next(LocalTable *store, LocalScan *scan, Bin *bin, bool is_new, List *rows, int start)
{
	ListCell   *first = list_nth_cell(rows, start);
	List	   *alike = is_new ? NIL : stored_like(scan, lfirst(first));
	int			nstored = list_length(alike);
	int			next = start;

	while (next < list_length(rows) && store_compare_rows(first, list_nth_cell(rows, next)) == 0)
		alike = lappend(alike, list_nth(rows, next++));
	merge_rows(store, scan, bin, alike, nstored);

	return next - start;
}
