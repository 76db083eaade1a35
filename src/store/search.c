/*-------------------------------------------------------------------------
 *
 * search.c
 *	  Read tombstones from the store.
 *
 * Whoever comes here has read the table first, and needs all that has left it by
 * now.  So we use a snapshot of our own.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "replication/retention_rel.h"
#include "store.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* The arguments of store_search() that are passed along */
typedef struct Search
{
	const Bitmapset *ignored;
	StoredTombstoneCallback callback;
	void	   *arg;
} Search;

static void
pass_on(const Bin *bin, const StoreRow *row, TupleTableSlot *slot, void *arg)
{
	Search	   *search = arg;

	search->callback(row->deleter, row->inserter, slot, search->arg);
}

static void
search_bin(LocalTable *store, const Bin *bin, FullTransactionId horizon, Relation rel,
		   TupleTableSlot *searchslot, Search *search)
{
	RowIdentity *identity = RowIdentityCreate(rel, search->ignored);
	uint32		hash;

	if (!bin_has_identity(bin, identity))
		return;

	if (bin_hashes_like(bin, identity))
	{
		hash = IdentityHash(bin->columns, bin->layout.nidentity, searchslot);
		bin_scan(store, bin, &hash, horizon, rel, pass_on, search);
	}
	else
	{
		foreach_int(old_hash, bin_old_hashes(store, bin, rel, identity, searchslot))
		{
			hash = old_hash;
			bin_scan(store, bin, &hash, horizon, rel, pass_on, search);
		}
	}
}

/*
 * See TombstoneStoreRoutine.
 */
bool
store_search(Relation rel, FullTransactionId store_id, FullTransactionId horizon,
			 TupleTableSlot *searchslot, const Bitmapset *ignored,
			 StoredTombstoneCallback callback, void *arg)
{
	LocalTable *store = local_table_open(&store_table, AccessShareLock, false);
	Search		search = {ignored, callback, arg};
	bool		found = false;

	if (store == NULL)
		return false;

	forget_old_hashes(RelationGetRelid(rel), horizon);

	PushActiveSnapshot(GetLatestSnapshot());
	foreach_ptr(Bin, bin, bins_read(store, RelationGetRelid(rel)))
	{
		if (!FullTransactionIdEquals(bin->store_id, store_id))
			continue;

		found = true;
		if (callback == NULL || FullTransactionIdPrecedes(bin->newest, horizon))
			continue;

		if (searchslot != NULL)
			search_bin(store, bin, horizon, rel, searchslot, &search);
		else
			bin_scan(store, bin, NULL, horizon, NULL, pass_on, &search);
	}
	PopActiveSnapshot();
	local_table_close(store);

	return found;
}

static bool
is_in_use(Relation rel, const Bin *bin)
{
	for (int i = 0; RelationIsEnrolled(rel) && i < rel->rd_retention->nholders; i++)
	{
		if (FullTransactionIdEquals(rel->rd_retention->holders[i].store_id, bin->store_id))
			return true;
	}
	return false;
}

/*
 * Call back for all of a table's tombstones that the horizon protects.  Some may
 * be copies that a move has made without taking effect yet.  Returns false if
 * the store has nothing of what the table's labels speak of.
 */
bool
store_list(Relation rel, const RowIdentity *identity, FullTransactionId horizon,
		   BinCallback callback, void *arg)
{
	LocalTable *store = local_table_open(&store_table, AccessShareLock, false);
	bool		found = false;

	if (store == NULL)
		return false;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach_ptr(Bin, bin, bins_read(store, RelationGetRelid(rel)))
	{
		if (!is_in_use(rel, bin))
			continue;

		found = true;
		if (bin_has_identity(bin, identity))
			bin_scan(store, bin, NULL, horizon, rel, callback, arg);
	}
	PopActiveSnapshot();
	local_table_close(store);

	return found;
}
