/*-------------------------------------------------------------------------
 *
 * expire.c
 *	  Remove from the store what nobody needs.
 *
 * Usually that is everything at once, when a stall has ended.  The store then gets
 * new, empty files.  Otherwise bins are deleted row by row.
 *
 * The bins of a move that is under way look needless too, since no label knows of
 * them yet.  But a move has locked both its table and the store.  We never wait for
 * either lock: there will be another VACUUM.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/matview.h"
#include "replication/retention_rel.h"
#include "storage/lmgr.h"
#include "store.h"
#include "utils/snapmgr.h"

/* The most rows to delete in one transaction, and what a bin's lock counts as */
#define EXPIRE_ROWS		100000
#define ROWS_PER_LOCK	5000

static bool
has_expired(const Bin *bin)
{
	foreach_ptr(RetentionEnrollment, label, RetentionLabelsOfTable(bin->relid))
	{
		FullTransactionId horizon = RetentionHolderHorizon(&label->holder);

		if (FullTransactionIdEquals(label->holder.store_id, bin->store_id) &&
			FullTransactionIdIsValid(horizon) &&
			FullTransactionIdFollowsOrEquals(bin->newest, horizon))
			return false;
	}
	return true;
}

/* Return those of a table's bins, or of all, that have expired by now. */
static List *
expired_bins(LocalTable *store, Oid relid, bool *are_all)
{
	List	   *bins;
	List	   *expired = NIL;

	PushActiveSnapshot(GetLatestSnapshot());
	bins = bins_read(store, relid);
	PopActiveSnapshot();

	InvalidateCatalogSnapshot();
	foreach_ptr(Bin, bin, bins)
	{
		if (has_expired(bin))
			expired = lappend(expired, bin);
	}
	if (are_all != NULL)
		*are_all = list_length(expired) == list_length(bins);
	return expired;
}

/* Returns false if the budget has run out. */
static bool
delete_rows(LocalTable *store, int64 bin, int *budget)
{
	StoreRow	row = {.bin = bin};
	LocalScan  *scan = store_beginscan(store, &row, 1);

	for (; *budget > 0 && store_getnext(scan, &row); (*budget)--)
		local_table_delete(scan, &row.tid);
	local_table_endscan(scan);

	return *budget > 0;
}

/* Delete some of these bins, and return whether there is more to do. */
static bool
delete_bins(LocalTable *store, List *bins)
{
	int			budget = EXPIRE_ROWS;
	Oid			previous = InvalidOid;

	/* They come in the order of their tables. */
	foreach_ptr(Bin, candidate, bins)
	{
		if (candidate->relid == previous ||
			!ConditionalLockRelationOid(candidate->relid, ShareUpdateExclusiveLock))
			continue;
		previous = candidate->relid;
		budget -= ROWS_PER_LOCK;

		foreach_ptr(Bin, bin, expired_bins(store, candidate->relid, NULL))
		{
			PushActiveSnapshot(GetLatestSnapshot());
			if (delete_rows(store, bin->id, &budget) && delete_rows(store, -bin->id, &budget))
				bin_delete(store, bin);
			PopActiveSnapshot();
		}
		if (budget <= 0)
			return true;
	}
	return false;
}

/*
 * See TombstoneStoreRoutine.
 */
bool
store_expire(Oid relid)
{
	Oid			storeid = RetentionStoreRelation();
	LocalTable *store;
	bool		all = false;
	bool		more = false;

	if (!OidIsValid(storeid) || !ConditionalLockRelationOid(storeid, RowExclusiveLock) ||
		(store = local_table_open(&store_table, RowExclusiveLock, false)) == NULL)
		return false;

	if (local_table_has_blocks(store) &&
		(!OidIsValid(relid) || expired_bins(store, relid, NULL) != NIL))
	{
		List	   *expired = expired_bins(store, InvalidOid, &all);

		if (!all)
			more = delete_bins(store, expired);
		else if (ConditionalLockRelationOid(storeid, AccessExclusiveLock))
			(void) expired_bins(store, InvalidOid, &all);
		else
			all = false;
	}
	local_table_close(store);

	if (all)
		(void) RefreshMatViewByOid(storeid, false, true, false, NULL, NULL);

	return more;
}
