/*-------------------------------------------------------------------------
 *
 * rehash.c
 *	  Find a row in a bin that was hashed in another way.
 *
 * Some changes of a table need no rewrite, and yet make other rows equal: dropping
 * a column where there is no key, or giving a column another type or collation.
 * Later tombstones go into a new bin.  An old one is read once, to learn which of
 * its hashes go with each of today's.  That takes 8 bytes a row.  The same goes for
 * a search that disregards the columns which the publisher lacks.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/int.h"
#include "store.h"
#include "utils/memutils.h"
#include "varatt.h"

typedef struct HashPair
{
	uint32		present;
	uint32		old;
} HashPair;

typedef struct RehashedBin
{
	/* The pairs are good for as long as these stay the same. */
	Bin		   *bin;
	RowIdentity *identity;

	HashPair   *pairs;			/* sorted */
	int64		count;
} RehashedBin;

/* Of RehashedBin, in TopMemoryContext */
static List *known = NIL;

static int
compare_present(const void *a, const void *b)
{
	return pg_cmp_u32(((const HashPair *) a)->present, ((const HashPair *) b)->present);
}

static void
add_pair(const Bin *bin, const StoreRow *row, TupleTableSlot *slot, void *arg)
{
	RehashedBin *rehashed = arg;
	MemoryContext old;

	if (rehashed->count == bin->rows)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the tombstone store has more rows than it has counted"));

	/* Hashing can detoast, and nothing else frees that. */
	old = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "rehashed row",
													  ALLOCSET_DEFAULT_SIZES));
	rehashed->pairs[rehashed->count].present =
		IdentityHash(rehashed->identity->columns, rehashed->identity->ncolumns, slot);
	rehashed->pairs[rehashed->count++].old = row->hash;
	MemoryContextDelete(MemoryContextSwitchTo(old));
}

static void
free_rehashed(RehashedBin *rehashed)
{
	pfree(rehashed->bin);
	pfree(rehashed->identity);
	pfree(rehashed->pairs);
	pfree(rehashed);
}

static RehashedBin *
get_rehashed(LocalTable *store, const Bin *bin, Relation rel, const RowIdentity *identity)
{
	Size		size = RowIdentitySize(identity->ncolumns);
	RehashedBin *rehashed;
	MemoryContext old;

	foreach_ptr(RehashedBin, entry, known)
	{
		if (entry->bin->id != bin->id)
			continue;
		if (VARSIZE(entry->bin) == VARSIZE(bin) && memcmp(entry->bin, bin, VARSIZE(bin)) == 0 &&
			entry->identity->ncolumns == identity->ncolumns &&
			memcmp(entry->identity, identity, size) == 0)
			return entry;

		known = foreach_delete_current(known, entry);
		free_rehashed(entry);
	}

	old = MemoryContextSwitchTo(TopMemoryContext);
	rehashed = palloc0_object(RehashedBin);
	rehashed->bin = memcpy(palloc(VARSIZE(bin)), bin, VARSIZE(bin));
	rehashed->identity = memcpy(palloc(size), identity, size);
	rehashed->pairs = palloc_extended(bin->rows * sizeof(HashPair), MCXT_ALLOC_HUGE);
	MemoryContextSwitchTo(old);

	bin_scan(store, bin, NULL, InvalidFullTransactionId, rel, add_pair, rehashed);
	qsort(rehashed->pairs, rehashed->count, sizeof(HashPair), compare_present);

	MemoryContextSwitchTo(TopMemoryContext);
	known = lappend(known, rehashed);
	MemoryContextSwitchTo(old);

	return rehashed;
}

/*
 * Return, as integers, the hashes under which the bin may have the row in
 * searchslot.
 */
List *
bin_old_hashes(LocalTable *store, const Bin *bin, Relation rel, const RowIdentity *identity,
			   TupleTableSlot *searchslot)
{
	RehashedBin *rehashed = get_rehashed(store, bin, rel, identity);
	HashPair	wanted = {.present = IdentityHash(identity->columns, identity->ncolumns, searchslot)};
	HashPair   *match = bsearch(&wanted, rehashed->pairs, rehashed->count, sizeof(HashPair),
								compare_present);
	List	   *hashes = NIL;

	if (match == NULL)
		return NIL;

	while (match > rehashed->pairs && match[-1].present == wanted.present)
		match--;
	for (; match < rehashed->pairs + rehashed->count && match->present == wanted.present; match++)
		hashes = lappend_int(hashes, (int) match->old);

	return hashes;
}

/*
 * Free what is known of the bins that a table's horizon has passed.
 */
void
forget_old_hashes(Oid relid, FullTransactionId horizon)
{
	foreach_ptr(RehashedBin, entry, known)
	{
		if (entry->bin->relid == relid && FullTransactionIdPrecedes(entry->bin->newest, horizon))
		{
			known = foreach_delete_current(known, entry);
			free_rehashed(entry);
		}
	}
}
