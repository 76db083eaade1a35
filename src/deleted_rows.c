/*-------------------------------------------------------------------------
 *
 * deleted_rows.c
 *	  retain.deleted_rows(): the row versions that a table retains.
 *
 * We take AccessShareLock and read the heap page by page.  Retained versions
 * are copied under the buffer lock; everything else happens without it.
 *
 * The caller sees what a SELECT would have shown of those rows.  As there, the
 * privileges and policies are those of the table that was named, not those of
 * its partitions.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/commit_ts.h"
#include "access/detoast.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "access/heapam_retention.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tupconvert.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "replication/origin.h"
#include "replication/retention_writes.h"
#include "row_security.h"
#include "storage/bufmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/injection_point.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/* Output columns */
enum
{
	COL_RELID,
	COL_CTID,
	COL_KEY,
	COL_OPERATION,
	COL_XID,
	COL_DELETED_AT,
	COL_ORIGIN,
	COL_BYTES,
	NUM_COLS
};

/* A private copy of a retained version */
typedef struct RetainedVersion
{
	HeapTuple	tuple;
	TransactionId deleter;
} RetainedVersion;

typedef struct DeletedRowScan
{
	ReturnSetInfo *rsinfo;
	MemoryContext page_context;

	/* the table that was named */
	Relation	root;
	bool		all_columns;	/* may the user read all of them? */
	RowFilter  *filter;			/* NULL without row security */

	/* the table being read: the same one, or a partition */
	Relation	leaf;
	Relation	key;			/* NULL if it has none */
	List	   *key_columns;	/* attribute numbers */
	TupleConversionMap *to_root;	/* NULL if the layouts match */
} DeletedRowScan;

PG_FUNCTION_INFO_V1(retain_deleted_rows);

static void
deny(Relation rel)
{
	aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(rel->rd_rel->relkind),
				   RelationGetRelationName(rel));
}

/*
 * Require the right to read something of the table, and return whether it
 * extends to every column.
 */
static bool
check_table_privileges(Relation rel)
{
	Oid			relid = RelationGetRelid(rel);
	Oid			user = GetUserId();
	AclResult	result;

	result = object_aclcheck(NamespaceRelationId, RelationGetNamespace(rel), user, ACL_USAGE);
	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_SCHEMA, get_namespace_name(RelationGetNamespace(rel)));

	if (pg_class_aclcheck(relid, user, ACL_SELECT) == ACLCHECK_OK)
		return true;
	if (pg_attribute_aclcheck_all(relid, user, ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
		deny(rel);
	return pg_attribute_aclcheck_all(relid, user, ACL_SELECT, ACLMASK_ALL) == ACLCHECK_OK;
}

static void
check_key_privileges(DeletedRowScan *scan)
{
	Oid			relid = RelationGetRelid(scan->root);

	if (scan->all_columns)
		return;

	foreach_int(attnum, scan->key_columns)
	{
		const char *name = NameStr(*attnumAttName(scan->leaf, attnum));

		if (pg_attribute_aclcheck(relid, get_attnum(relid, name), GetUserId(),
								  ACL_SELECT) != ACLCHECK_OK)
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for column \"%s\" of table \"%s\"",
						   name, RelationGetRelationName(scan->root)),
					errdetail("Deleted rows are listed by key, or by all columns if there is no key."));
	}
}

/* The key's columns or, without a key, all stored columns */
static List *
get_key_columns(Relation rel, Relation key)
{
	TupleDesc	desc = RelationGetDescr(rel);
	List	   *columns = NIL;

	if (key != NULL)
	{
		for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(key); i++)
			columns = lappend_int(columns, key->rd_index->indkey.values[i]);
		return columns;
	}

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);

		if (!att->attisdropped && att->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL)
			columns = lappend_int(columns, att->attnum);
	}
	return columns;
}

/* Return the RetainedVersions of one page. */
static List *
read_page(Relation rel, BlockNumber block, BufferAccessStrategy strategy)
{
	Buffer		buffer = ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	Page		page = BufferGetPage(buffer);
	List	   *versions = NIL;
	FullTransactionId horizon;
	OffsetNumber maxoff;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	horizon = RelationRetentionHorizon(rel);
	maxoff = PageGetMaxOffsetNumber(page);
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
		ItemPointerSet(&tuple.t_self, block, off);

		deleter = HeapTupleTombstoneDeleter(rel, &tuple, buffer, horizon);
		if (!TransactionIdIsValid(deleter))
			continue;

		version = palloc_object(RetainedVersion);
		version->tuple = heap_copytuple(&tuple);
		version->deleter = deleter;
		versions = lappend(versions, version);
	}
	UnlockReleaseBuffer(buffer);

	return versions;
}

/*
 * Return the tuple with the out-of-line values fetched that we will look at.
 *
 * No snapshot protects those: when the horizon moves they can go at any moment.
 * If they are gone, detection has no more use for the row, and we return NULL.
 */
static HeapTuple
fetch_toast(DeletedRowScan *scan, HeapTuple tuple)
{
	TupleTableSlot *slot;
	HeapTuple	result = NULL;

	if (!HeapTupleHasExternal(tuple))
		return tuple;

	INJECTION_POINT("pg_retain-before-toast-fetch", NULL);

	slot = MakeSingleTupleTableSlot(RelationGetDescr(scan->leaf), &TTSOpsHeapTuple);
	ExecStoreHeapTuple(tuple, slot, false);

	/* A policy can look at any column. */
	if (HeapSlotInlineToast(slot, scan->filter != NULL ? NULL : scan->key))
		result = ExecCopySlotHeapTuple(slot);
	ExecDropSingleTupleTableSlot(slot);

	return result;
}

static Datum
key_as_jsonb(DeletedRowScan *scan, HeapTuple tuple)
{
	TupleDesc	desc = RelationGetDescr(scan->leaf);
	int			nargs = 2 * list_length(scan->key_columns);
	Datum	   *args = palloc_array(Datum, nargs);
	bool	   *nulls = palloc0_array(bool, nargs);
	Oid		   *types = palloc_array(Oid, nargs);

	foreach_int(attnum, scan->key_columns)
	{
		Form_pg_attribute att = TupleDescAttr(desc, attnum - 1);
		int			i = 2 * foreach_current_index(attnum);

		args[i] = NameGetDatum(&att->attname);
		types[i] = NAMEOID;
		args[i + 1] = heap_getattr(tuple, attnum, desc, &nulls[i + 1]);
		types[i + 1] = att->atttypid;
	}
	return jsonb_build_object_worker(nargs, args, nulls, types, false, false);
}

/* The size of the tuple's out-of-line values, as stored */
static int64
toast_bytes(HeapTuple tuple, TupleDesc desc)
{
	int64		bytes = 0;

	if (!HeapTupleHasExternal(tuple))
		return 0;

	for (int i = 0; i < desc->natts; i++)
	{
		bool		isnull;
		Datum		value = heap_getattr(tuple, i + 1, desc, &isnull);

		if (!isnull && TupleDescAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
			bytes += toast_datum_size(value);
	}
	return bytes;
}

/* An origin's name, or its number if it has been dropped */
static char *
origin_name(RepOriginId origin)
{
	char	   *name;

	return replorigin_by_oid(origin, true, &name) ? name : psprintf("%u", origin);
}

static void
put_row(DeletedRowScan *scan, const RetainedVersion *version)
{
	HeapTuple	stored = version->tuple;
	HeapTuple	tuple;
	Datum		values[NUM_COLS] = {0};
	bool		nulls[NUM_COLS] = {0};
	TimestampTz time = 0;
	RepOriginId origin = InvalidRepOriginId;
	bool		deleted;

	/* A policy cannot judge a row of which only the key is left. */
	if (scan->filter != NULL && HeapTupleHasNote(stored, HEAP_NOTE_KEY_ONLY))
		return;

	tuple = fetch_toast(scan, stored);
	if (tuple == NULL)
		return;

	if (scan->filter != NULL &&
		!row_filter_passes(scan->filter,
						   scan->to_root ? execute_attr_map_tuple(tuple, scan->to_root) : tuple,
						   RelationGetRelid(scan->leaf)))
		return;

	/* A move to another partition is a delete in this one. */
	deleted = !HeapTupleWasUpdated(stored);

	values[COL_RELID] = ObjectIdGetDatum(RelationGetRelid(scan->leaf));
	values[COL_CTID] = PointerGetDatum(&stored->t_self);
	values[COL_KEY] = key_as_jsonb(scan, tuple);
	values[COL_OPERATION] = CStringGetTextDatum(deleted ? "delete" : "update");
	values[COL_XID] = TransactionIdGetDatum(version->deleter);

	nulls[COL_DELETED_AT] = !track_commit_timestamp ||
		!RetentionGetCommitData(version->deleter, &time, &origin);
	values[COL_DELETED_AT] = TimestampTzGetDatum(time);
	nulls[COL_ORIGIN] = origin == InvalidRepOriginId;
	if (!nulls[COL_ORIGIN])
		values[COL_ORIGIN] = CStringGetTextDatum(origin_name(origin));

	/*
	 * The size tells something about every column.  An update's out-of-line
	 * values may belong to the new version too, so they do not count.
	 */
	nulls[COL_BYTES] = !scan->all_columns;
	values[COL_BYTES] =
		Int64GetDatum(stored->t_len +
					  (deleted ? toast_bytes(stored, RelationGetDescr(scan->leaf)) : 0));

	tuplestore_putvalues(scan->rsinfo->setResult, scan->rsinfo->setDesc, values, nulls);
}

static void
scan_leaf(DeletedRowScan *scan, Relation leaf, BufferAccessStrategy strategy)
{
	BlockNumber nblocks;

	if (!RelationIsEnrolled(leaf))
		return;

	scan->leaf = leaf;
	scan->key = leaf->rd_retention->keyed ?
		index_open(leaf->rd_retention->keyindex, AccessShareLock) : NULL;
	scan->key_columns = get_key_columns(leaf, scan->key);
	check_key_privileges(scan);
	scan->to_root = convert_tuples_by_name(RelationGetDescr(leaf),
										   RelationGetDescr(scan->root));

	nblocks = FullTransactionIdIsValid(RelationRetentionHorizon(leaf)) ?
		RelationGetNumberOfBlocks(leaf) : 0;
	for (BlockNumber block = 0; block < nblocks; block++)
	{
		MemoryContext old = MemoryContextSwitchTo(scan->page_context);
		List	   *versions;

		CHECK_FOR_INTERRUPTS();

		versions = read_page(leaf, block, strategy);
		foreach_ptr(RetainedVersion, version, versions)
			put_row(scan, version);

		MemoryContextSwitchTo(old);
		MemoryContextReset(scan->page_context);
	}

	if (scan->key != NULL)
		index_close(scan->key, AccessShareLock);
}

Datum
retain_deleted_rows(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	DeletedRowScan scan = {.rsinfo = (ReturnSetInfo *) fcinfo->resultinfo};
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	List	   *relids;
	char		relkind;

	InitMaterializedSRF(fcinfo, 0);
	if (scan.rsinfo->setDesc->natts != NUM_COLS)
		elog(ERROR, "incorrect number of output arguments");

	scan.root = try_relation_open(relid, AccessShareLock);
	if (scan.root == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));

	relkind = scan.root->rd_rel->relkind;
	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot list the deleted rows of relation \"%s\"",
					   RelationGetRelationName(scan.root)),
				errdetail_relkind_not_supported(relkind));

	scan.all_columns = check_table_privileges(scan.root);
	scan.filter = row_filter_create(scan.root);
	scan.page_context = AllocSetContextCreate(CurrentMemoryContext, "deleted rows of a page",
											  ALLOCSET_DEFAULT_SIZES);

	/* Inheritance children are replicated, and listed, by themselves. */
	if (relkind == RELKIND_PARTITIONED_TABLE)
		relids = find_all_inheritors(relid, AccessShareLock, NULL);
	else
		relids = list_make1_oid(relid);

	foreach_oid(leafid, relids)
	{
		Relation	leaf = table_open(leafid, NoLock);

		scan_leaf(&scan, leaf, strategy);
		table_close(leaf, NoLock);
	}
	relation_close(scan.root, NoLock);

	return (Datum) 0;
}
