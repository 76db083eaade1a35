/*-------------------------------------------------------------------------
 *
 * bin.c
 *	  The bins of the store: their headers and layouts.
 *
 * A bin has the columns by which deleted rows are listed, and those that row
 * security looks at.  It outlives changes of the table that need no rewrite, and
 * whoever reads it has to cope with those.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../retained.h"
#include "../row_security.h"
#include "access/xact.h"
#include "fmgr.h"
#include "store.h"
#include "utils/rel.h"

/*
 * Return a table's Bins, or with InvalidOid those of all tables.
 */
List *
bins_read(LocalTable *store, Oid relid)
{
	StoreRow	row = {.hash = relid};
	LocalScan  *scan = store_beginscan(store, &row, OidIsValid(relid) ? 2 : 1);
	List	   *bins = NIL;

	while (store_getnext(scan, &row))
	{
		Bin		   *bin = (Bin *) pg_detoast_datum_copy(row.data);

		if (bin->version != BIN_VERSION)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the tombstone store was written by a later version of pg_retain"));
		bins = lappend(bins, bin);
	}
	local_table_endscan(scan);

	return bins;
}

/*
 * Return an empty bin, without an id, that has the layout for a table as it is.
 */
Bin *
bin_for_table(Relation rel, const RowIdentity *identity)
{
	Bitmapset  *others = bms_join(listed_columns(rel, identity), all_policy_columns(rel));
	Bin		   *bin = palloc0(BinSize(identity->ncolumns + bms_num_members(others)));
	BinLayout  *layout = &bin->layout;
	int			attnum = -1;

	bin->version = BIN_VERSION;
	bin->relid = RelationGetRelid(rel);
	layout->keyed = identity->keyed;
	layout->natts = RelationGetNumberOfAttributes(rel);
	layout->nidentity = identity->ncolumns;

	for (int i = 0; i < identity->ncolumns; i++)
	{
		bin->columns[layout->ncolumns++] = identity->columns[i];
		others = bms_del_member(others, identity->columns[i].attnum);
	}
	while ((attnum = bms_next_member(others, attnum)) >= 0)
		bin->columns[layout->ncolumns++].attnum = attnum;

	SET_VARSIZE(bin, BinSize(layout->ncolumns));
	return bin;
}

bool
bin_has_layout_of(const Bin *bin, const Bin *other)
{
	return memcmp(&bin->layout, &other->layout, sizeof(BinLayout)) == 0 &&
		memcmp(bin->columns, other->columns, bin->layout.ncolumns * sizeof(IdentityColumn)) == 0;
}

/*
 * Are these the tombstones of rows as the table identifies them now?  If not, a
 * gap was declared when that changed.
 */
bool
bin_has_identity(const Bin *bin, const RowIdentity *identity)
{
	if (!bin->layout.keyed || !identity->keyed)
		return !bin->layout.keyed && !identity->keyed;
	if (bin->layout.nidentity != identity->ncolumns)
		return false;

	for (int i = 0; i < identity->ncolumns; i++)
	{
		if (bin->columns[i].attnum != identity->columns[i].attnum)
			return false;
	}
	return true;
}

/*
 * Do rows that are the same now have the same hash in this bin?  A column that
 * went into it may have been dropped since, or be compared in another way.
 */
bool
bin_hashes_like(const Bin *bin, const RowIdentity *identity)
{
	int			next = 0;

	/* Both list their columns in the same order. */
	for (int i = 0; i < bin->layout.nidentity; i++)
	{
		while (next < identity->ncolumns && identity->columns[next].attnum != bin->columns[i].attnum)
			next++;
		if (next == identity->ncolumns ||
			memcmp(&identity->columns[next++], &bin->columns[i], sizeof(IdentityColumn)) != 0)
			return false;
	}
	return true;
}

/*
 * Are the values of these columns known?  Those of one that was added later are.
 */
bool
bin_has_columns(const Bin *bin, const Bitmapset *columns)
{
	Bitmapset  *lacking = bms_copy(columns);
	int			first;

	for (int i = 0; i < bin->layout.ncolumns; i++)
		lacking = bms_del_member(lacking, bin->columns[i].attnum);
	first = bms_next_member(lacking, -1);
	bms_free(lacking);

	return first < 0 || first > bin->layout.natts;
}

/*
 * Delete a bin's header, if it has one yet.
 */
void
bin_delete(LocalTable *store, const Bin *bin)
{
	StoreRow	row = {.hash = bin->relid};
	LocalScan  *scan = store_beginscan(store, &row, 2);

	while (store_getnext(scan, &row))
	{
		if (((Bin *) pg_detoast_datum(row.data))->id == bin->id)
			local_table_delete(scan, &row.tid);
	}
	local_table_endscan(scan);
}

/*
 * Write a bin's header.  Our XID goes at its end, so that it differs from the last
 * one even if as many rows went as came.  See get_rehashed().
 */
void
bin_write(LocalTable *store, Bin *bin)
{
	FullTransactionId writer = GetTopFullTransactionId();
	Size		size = BinSize(bin->layout.ncolumns);
	char	   *header = palloc(size + sizeof(writer));
	StoreRow	row = {.hash = bin->relid,.data = (struct varlena *) header};

	memcpy(header, bin, size);
	memcpy(header + size, &writer, sizeof(writer));
	SET_VARSIZE(header, size + sizeof(writer));

	bin_delete(store, bin);
	store_insert(store, &row);
}
