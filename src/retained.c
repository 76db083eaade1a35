/*-------------------------------------------------------------------------
 *
 * retained.c
 *	  The tombstones on a page of a table.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam_retention.h"
#include "retained.h"
#include "storage/bufmgr.h"

/*
 * Return the RetainedVersions that a horizon protects.  The caller has locked
 * the buffer.
 */
List *
retained_on_page(Relation rel, Buffer buffer, FullTransactionId horizon)
{
	Page		page = BufferGetPage(buffer);
	OffsetNumber maxoff = PageGetMaxOffsetNumber(page);
	List	   *versions = NIL;

	for (OffsetNumber off = FirstOffsetNumber; off <= maxoff; off++)
	{
		ItemId		item = PageGetItemId(page, off);
		HeapTupleData tuple;
		TransactionId deleter;
		RetainedVersion *version;

		if (!ItemIdIsNormal(item))
			continue;

		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple.t_len = ItemIdGetLength(item);
		tuple.t_tableOid = RelationGetRelid(rel);
		ItemPointerSet(&tuple.t_self, BufferGetBlockNumber(buffer), off);

		deleter = HeapTupleTombstoneDeleter(rel, &tuple, buffer, horizon);
		if (!TransactionIdIsValid(deleter))
			continue;

		version = palloc_object(RetainedVersion);
		version->tuple = heap_copytuple(&tuple);
		version->deleter = deleter;
		versions = lappend(versions, version);
	}
	return versions;
}

/*
 * Return the XID that a table's cutoff must not pass for this tombstone to be of
 * use there.  That is its deleter, unless a lower XID has deleted one of its
 * out-of-line values, along with a later version or in a rewrite of the table.
 * Rewrites and index builds pass over a tuple that has lost any value.
 */
TransactionId
retained_until(const RetainedVersion *version, TupleDesc desc)
{
	TransactionId xid = version->deleter;

	for (int i = 0; HeapTupleHasExternal(version->tuple) && i < desc->natts; i++)
	{
		CompactAttribute *att = TupleDescCompactAttr(desc, i);
		bool		isnull;
		Datum		value;

		if (att->attlen != -1 || att->attisdropped)
			continue;

		value = heap_getattr(version->tuple, i + 1, desc, &isnull);
		if (!isnull && VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
			xid = TransactionIdOlder(xid, HeapRetainedValueDeleter(value));
	}
	return xid;
}

/*
 * Return the numbers of the columns by which a deleted row is listed: the key's
 * or, without an identity that has one, all that are stored.
 */
Bitmapset *
listed_columns(Relation rel, const RowIdentity *identity)
{
	TupleDesc	desc = RelationGetDescr(rel);
	Bitmapset  *columns = NULL;

	if (identity != NULL && identity->keyed)
	{
		for (int i = 0; i < identity->ncolumns; i++)
			columns = bms_add_member(columns, identity->columns[i].attnum);
		return columns;
	}

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);

		if (!att->attisdropped && att->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL)
			columns = bms_add_member(columns, att->attnum);
	}
	return columns;
}
