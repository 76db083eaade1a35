/*-------------------------------------------------------------------------
 *
 * entry.c
 *	  How a tombstone's columns are stored.
 *
 * Each is a byte that says what follows: the value as datumSerialize() writes it,
 * or the digest of one that was out of line.  Many versions of a row can share such
 * a value, so a bin has it once, in a row of its own.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/cryptohash.h"
#include "fmgr.h"
#include "store.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "varatt.h"

#define COLUMN_INLINE	'i'
#define COLUMN_DIGEST	'd'

void
entry_append_value(StringInfo data, CompactAttribute *att, Datum value, bool isnull)
{
	char	   *end;

	appendStringInfoCharMacro(data, COLUMN_INLINE);
	enlargeStringInfo(data, datumEstimateSpace(value, isnull, att->attbyval, att->attlen));
	end = data->data + data->len;
	datumSerialize(value, isnull, att->attbyval, att->attlen, &end);
	data->len = end - data->data;
}

void
entry_append_digest(StringInfo data, const ValueDigest *digest)
{
	appendStringInfoCharMacro(data, COLUMN_DIGEST);
	appendBinaryStringInfo(data, digest, sizeof(ValueDigest));
}

ValueDigest
value_digest(struct varlena *value)
{
	pg_cryptohash_ctx *context = pg_cryptohash_create(PG_SHA256);
	ValueDigest digest;

	if (pg_cryptohash_init(context) < 0 ||
		pg_cryptohash_update(context, (uint8 *) value, VARSIZE(value)) < 0 ||
		pg_cryptohash_final(context, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute a digest: %s", pg_cryptohash_error(context));
	pg_cryptohash_free(context);

	return digest;
}

static StoreRow
value_row(const Bin *bin, const ValueDigest *digest)
{
	StoreRow	row = {.bin = -bin->id};

	memcpy(&row.hash, digest->bytes, sizeof(row.hash));
	memcpy(&row.image, digest->bytes + sizeof(row.hash), sizeof(row.image));
	return row;
}

/* Does the bin have this value?  If so, return it in *value unless that is NULL. */
static bool
find_value(LocalTable *store, const Bin *bin, const ValueDigest *digest, Datum *value)
{
	StoreRow	row = value_row(bin, digest);
	LocalScan  *scan = store_beginscan(store, &row, 3);
	bool		found = false;

	while (!found && store_getnext(scan, &row))
		found = memcmp(VARDATA_ANY(pg_detoast_datum_slice(row.data, 0, sizeof(ValueDigest))),
					   digest, sizeof(ValueDigest)) == 0;

	if (found && value != NULL)
	{
		struct varlena *data = pg_detoast_datum_copy(row.data);

		/* Moving it to the start aligns it. */
		*value = PointerGetDatum(memmove(data, VARDATA(data) + sizeof(ValueDigest),
										 VARSIZE(data) - VARHDRSZ - sizeof(ValueDigest)));
	}
	local_table_endscan(scan);

	return found;
}

/*
 * Add a value to the bin, unless an earlier transaction has.
 */
void
value_store(LocalTable *store, Bin *bin, const ValueDigest *digest, struct varlena *value)
{
	StoreRow	row = value_row(bin, digest);
	Size		size = VARHDRSZ + sizeof(ValueDigest) + VARSIZE(value);

	if (find_value(store, bin, digest, NULL))
		return;

	row.data = palloc(size);
	SET_VARSIZE(row.data, size);
	memcpy(VARDATA(row.data), digest, sizeof(ValueDigest));
	memcpy(VARDATA(row.data) + sizeof(ValueDigest), value, VARSIZE(value));
	store_insert(store, &row);
	pfree(row.data);

	bin->bytes += STORE_ROW_BYTES + size;
}

/*
 * Put a tombstone into a virtual slot of its table.  Columns that the bin lacks
 * are null, unless they were added later.
 */
static void
entry_restore(LocalTable *store, const Bin *bin, const StoreRow *row, TupleTableSlot *slot)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;
	struct varlena *data = pg_detoast_datum_packed(row->data);
	char	   *next = VARDATA_ANY(data);

	ExecStoreAllNullTuple(slot);
	for (int i = 0; i < bin->layout.ncolumns; i++)
	{
		int			column = bin->columns[i].attnum - 1;
		ValueDigest digest;

		if (*next++ == COLUMN_INLINE)
			slot->tts_values[column] = datumRestore(&next, &slot->tts_isnull[column]);
		else
		{
			memcpy(&digest, next, sizeof(ValueDigest));
			next += sizeof(ValueDigest);
			if (!find_value(store, bin, &digest, &slot->tts_values[column]))
				ereport(ERROR,
						errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a value is missing from the tombstone store"));
			slot->tts_isnull[column] = false;
		}

		if (TupleDescCompactAttr(desc, column)->attisdropped)
			slot->tts_isnull[column] = true;
	}

	for (int column = bin->layout.natts; column < desc->natts; column++)
		slot->tts_values[column] = getmissingattr(desc, column + 1, &slot->tts_isnull[column]);
}

/*
 * Call back for the tombstones of a bin that the horizon protects, and that have
 * this hash unless it is NULL.  Without rel, the callback gets no slot.
 */
void
bin_scan(LocalTable *store, const Bin *bin, const uint32 *hash, FullTransactionId horizon,
		 Relation rel, BinCallback callback, void *arg)
{
	StoreRow	row = {.bin = bin->id,.hash = hash ? *hash : 0};
	LocalScan  *scan = store_beginscan(store, &row, hash ? 2 : 1);
	TupleTableSlot *slot = NULL;
	MemoryContext temporary = NULL;

	while (store_getnext(scan, &row))
	{
		if (FullTransactionIdPrecedes(row.xid, horizon))
			continue;

		if (rel != NULL)
		{
			MemoryContext old;

			if (slot == NULL)
			{
				slot = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsVirtual);
				temporary = AllocSetContextCreate(CurrentMemoryContext, "stored tombstone",
												  ALLOCSET_SMALL_SIZES);
			}
			MemoryContextReset(temporary);
			old = MemoryContextSwitchTo(temporary);
			entry_restore(store, bin, &row, slot);
			MemoryContextSwitchTo(old);
		}
		callback(bin, &row, slot, arg);
	}
	local_table_endscan(scan);

	if (slot != NULL)
	{
		ExecDropSingleTupleTableSlot(slot);
		MemoryContextDelete(temporary);
	}
}
