/*-------------------------------------------------------------------------
 *
 * store.h
 *	  The store of tombstones that have left their tables.
 *
 * The store is a local table.  A table's tombstones are kept there in bins, each of
 * which has one layout and expires as a whole.  There are three kinds of rows:
 *
 * 	kind		bin		hash, image				data
 * 	header		0		the table's OID, 0		a Bin, its writer's XID
 * 	tombstone	id		of its identity, data	its columns; see entry.c
 * 	value		-id		from its digest			its SHA-256 digest, the value
 *
 * The other columns are those of a tombstone, and zero in the other rows.  All of
 * this is stored on disk.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_STORE_H
#define PG_RETAIN_STORE_H

#include "../local_table.h"
#include "common/sha2.h"
#include "replication/retention_identity.h"
#include "replication/retention_store.h"

#define STORE_INDEX		"_tombstones_idx"

typedef enum StoreColumn
{
	STORE_BIN,
	STORE_XID,					/* see retained_until() */
	STORE_HASH,
	STORE_IMAGE,
	STORE_DELETER,
	STORE_INSERTER,				/* frozen, unless it seems to be later */
	STORE_FLAGS,
	STORE_DATA,
	STORE_NUM_COLUMNS
} StoreColumn;

#define TOMBSTONE_UPDATED	0x01	/* see HeapTupleWasUpdated() */
#define TOMBSTONE_KEY_ONLY	0x02	/* other columns may wrongly be null */

/* What a row takes besides its data, with its index entry */
#define STORE_ROW_BYTES		90

typedef struct StoreRow
{
	int64		bin;
	FullTransactionId xid;
	uint32		hash;
	uint32		image;
	TransactionId deleter;
	TransactionId inserter;
	uint8		flags;
	struct varlena *data;		/* may be toasted in a row that was read */
	ItemPointerData tid;		/* of such a row */
} StoreRow;

#define BIN_VERSION		1

/* Which columns a bin's tombstones have.  It is compared with memcmp(). */
typedef struct BinLayout
{
	int16		keyed;
	int16		natts;			/* how many the table had */
	int16		nidentity;		/* these come first */
	int16		ncolumns;
} BinLayout;

typedef struct Bin
{
	int32		varlena_header;
	uint32		version;
	int64		id;				/* the transaction that made it */
	FullTransactionId store_id; /* see RetentionHolder */
	FullTransactionId oldest;	/* of its tombstones' XIDs */
	FullTransactionId newest;
	int64		rows;
	int64		bytes;
	Oid			relid;
	BinLayout	layout;
	IdentityColumn columns[FLEXIBLE_ARRAY_MEMBER];
} Bin;

#define BinSize(ncolumns)	(offsetof(Bin, columns) + (ncolumns) * sizeof(IdentityColumn))

typedef struct ValueDigest
{
	uint8		bytes[PG_SHA256_DIGEST_LENGTH];
} ValueDigest;

/* The slot has the bin's columns, and is valid during the call. */
typedef void (*BinCallback) (const Bin *bin, const StoreRow *row, TupleTableSlot *slot,
							 void *arg);

/* store.c */
extern const LocalTableDesc store_table;
extern void store_insert(LocalTable *store, const StoreRow *row);
extern LocalScan *store_beginscan(LocalTable *store, const StoreRow *like, int nkeys);
extern void store_rescan(LocalScan *scan, const StoreRow *like, int nkeys);
extern bool store_getnext(LocalScan *scan, StoreRow *row);

/* bin.c */
extern List *bins_read(LocalTable *store, Oid relid);
extern Bin *bin_for_table(Relation rel, const RowIdentity *identity);
extern bool bin_has_layout_of(const Bin *bin, const Bin *other);
extern bool bin_has_identity(const Bin *bin, const RowIdentity *identity);
extern bool bin_hashes_like(const Bin *bin, const RowIdentity *identity);
extern bool bin_has_columns(const Bin *bin, const Bitmapset *columns);
extern void bin_write(LocalTable *store, Bin *bin);
extern void bin_delete(LocalTable *store, const Bin *bin);

/* entry.c */
extern void entry_append_value(StringInfo data, CompactAttribute *att, Datum value, bool isnull);
extern void entry_append_digest(StringInfo data, const ValueDigest *digest);
extern ValueDigest value_digest(struct varlena *value);
extern void value_store(LocalTable *store, Bin *bin, const ValueDigest *digest,
						struct varlena *value);
extern void bin_scan(LocalTable *store, const Bin *bin, const uint32 *hash,
					 FullTransactionId horizon, Relation rel, BinCallback callback, void *arg);

/* copy.c */
extern void store_copy(Relation rel, TombstoneCopy *copy);

/* merge.c */
extern int	store_compare_rows(const ListCell *a, const ListCell *b);
extern int	bin_merge_next(LocalTable *store, LocalScan *scan, Bin *bin, bool is_new,
						   List *rows, int start);

/* rehash.c */
extern List *bin_old_hashes(LocalTable *store, const Bin *bin, Relation rel,
							const RowIdentity *identity, TupleTableSlot *searchslot);
extern void forget_old_hashes(Oid relid, FullTransactionId horizon);

/* search.c */
extern bool store_search(Relation rel, FullTransactionId store_id, FullTransactionId horizon,
						 TupleTableSlot *searchslot, const Bitmapset *ignored,
						 StoredTombstoneCallback callback, void *arg);
extern bool store_list(Relation rel, const RowIdentity *identity, FullTransactionId horizon,
					   BinCallback callback, void *arg);

/* expire.c */
extern bool store_expire(Oid relid);

#endif							/* PG_RETAIN_STORE_H */
