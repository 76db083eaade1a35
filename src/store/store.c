/*-------------------------------------------------------------------------
 *
 * store.c
 *	  The rows of the store, and the routines that the server calls.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "store.h"
#include "utils/fmgroids.h"
#include "utils/xid8.h"

#define NUM_INDEX_COLUMNS 3

static const LocalColumn store_columns[STORE_NUM_COLUMNS] = {
	[STORE_BIN] = {"bin", INT8OID},
	[STORE_XID] = {"xid", XID8OID},
	[STORE_HASH] = {"hash", INT4OID},
	[STORE_IMAGE] = {"image", INT4OID},
	[STORE_DELETER] = {"deleter", XIDOID},
	[STORE_INSERTER] = {"inserter", XIDOID},
	[STORE_FLAGS] = {"flags", CHAROID},
	[STORE_DATA] = {"data", BYTEAOID},
};

const LocalTableDesc store_table = {TOMBSTONE_STORE_RELATION, STORE_NUM_COLUMNS, store_columns};

PG_FUNCTION_INFO_V1(retain_tombstone_store);

Datum
retain_tombstone_store(PG_FUNCTION_ARGS)
{
	static const TombstoneStoreRoutine routine = {
		.copy = store_copy,
		.search = store_search,
		.expire = store_expire,
	};

	PG_RETURN_POINTER(&routine);
}

void
store_insert(LocalTable *store, const StoreRow *row)
{
	bool		nulls[STORE_NUM_COLUMNS] = {0};
	Datum		values[STORE_NUM_COLUMNS] = {
		[STORE_BIN] = Int64GetDatum(row->bin),
		[STORE_XID] = FullTransactionIdGetDatum(row->xid),
		[STORE_HASH] = Int32GetDatum((int32) row->hash),
		[STORE_IMAGE] = Int32GetDatum((int32) row->image),
		[STORE_DELETER] = TransactionIdGetDatum(row->deleter),
		[STORE_INSERTER] = TransactionIdGetDatum(row->inserter),
		[STORE_FLAGS] = CharGetDatum(row->flags),
		[STORE_DATA] = PointerGetDatum(row->data),
	};

	local_table_insert(store, values, nulls);
}

static void
make_keys(ScanKey keys, const StoreRow *like, int nkeys)
{
	ScanKeyInit(&keys[0], STORE_BIN + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(like->bin));
	if (nkeys > 1)
		ScanKeyInit(&keys[1], STORE_HASH + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum((int32) like->hash));
	if (nkeys > 2)
		ScanKeyInit(&keys[2], STORE_IMAGE + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum((int32) like->image));
}

/*
 * Scan the rows that agree with "like" in the first nkeys of bin, hash and image.
 */
LocalScan *
store_beginscan(LocalTable *store, const StoreRow *like, int nkeys)
{
	ScanKeyData keys[NUM_INDEX_COLUMNS];

	make_keys(keys, like, nkeys);
	return local_table_beginscan(store, STORE_INDEX, nkeys, keys);
}

void
store_rescan(LocalScan *scan, const StoreRow *like, int nkeys)
{
	ScanKeyData keys[NUM_INDEX_COLUMNS];

	make_keys(keys, like, nkeys);
	local_table_rescan(scan, nkeys, keys);
}

/* The row's data lasts until the next call. */
bool
store_getnext(LocalScan *scan, StoreRow *row)
{
	Datum		values[STORE_NUM_COLUMNS];
	bool		nulls[STORE_NUM_COLUMNS];

	if (!local_table_getnext(scan, ForwardScanDirection, values, nulls))
		return false;

	row->bin = DatumGetInt64(values[STORE_BIN]);
	row->xid = DatumGetFullTransactionId(values[STORE_XID]);
	row->hash = DatumGetInt32(values[STORE_HASH]);
	row->image = DatumGetInt32(values[STORE_IMAGE]);
	row->deleter = DatumGetTransactionId(values[STORE_DELETER]);
	row->inserter = DatumGetTransactionId(values[STORE_INSERTER]);
	row->flags = DatumGetChar(values[STORE_FLAGS]);
	row->data = (struct varlena *) DatumGetPointer(values[STORE_DATA]);
	row->tid = local_table_position(scan);
	return true;
}
