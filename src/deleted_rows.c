/*-------------------------------------------------------------------------
 *
 * deleted_rows.c
 *	  retain.deleted_rows(): the row versions that a table retains.
 *
 * We take AccessShareLock and read the heap page by page.  Retained versions
 * are copied under the buffer lock; everything else happens without it.
 *
 * They can move to the store meanwhile.  So they are put aside until the end of
 * the table, and its cutoff at that time says which count, and which of the
 * store's.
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
#include "retained.h"
#include "row_security.h"
#include "storage/bufmgr.h"
#include "store/store.h"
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
	NUM_COLS,

	/* of the rows that are put aside */
	COL_RETAINED_UNTIL = NUM_COLS
};

typedef struct DeletedRowScan
{
	ReturnSetInfo *rsinfo;
	MemoryContext page_context;
	TupleDesc	aside_desc;
	Tuplestorestate *aside;

	/* the table that was named */
	Relation	root;
	bool		all_columns;	/* may the user read all of them? */
	RowFilter  *filter;			/* NULL without row security */
	Snapshot	snapshot;		/* for the subqueries of policies */
	bool		left_out;		/* a row that the policies cannot judge? */

	/* the table being read: the same one, or a partition */
	Relation	leaf;
	Relation	key;			/* NULL if it has none */
	RowIdentity *identity;
	List	   *key_columns;	/* attribute numbers */
	Bitmapset  *policy_columns;
	FullTransactionId cutoff;	/* as of the end of the heap */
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

/* Return the RetainedVersions of one page. */
static List *
read_page(Relation rel, BlockNumber block, BufferAccessStrategy strategy)
{
	Buffer		buffer = ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	List	   *versions;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	versions = retained_on_page(rel, buffer, RelationRetentionCutoff(rel));
	UnlockReleaseBuffer(buffer);

	return versions;
}

/*
 * Return the tuple with the out-of-line values fetched that we will look at.
 *
 * No snapshot protects those: when the cutoff moves they can go at any moment.
 * If they are gone, we return NULL.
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

/*
 * May the user see this row?  A policy cannot judge one that lacks a column that
 * it looks at, which "complete" denies.
 */
static bool
is_visible(DeletedRowScan *scan, HeapTuple tuple, bool complete)
{
	bool		passes;

	if (scan->filter == NULL)
		return true;
	if (!complete)
	{
		scan->left_out = true;
		return false;
	}

	PushActiveSnapshot(scan->snapshot);
	passes = row_filter_passes(scan->filter,
							   scan->to_root ? execute_attr_map_tuple(tuple, scan->to_root) : tuple,
							   RelationGetRelid(scan->leaf));
	PopActiveSnapshot();

	return passes;
}

static bool
policies_need_only_key(DeletedRowScan *scan)
{
	return scan->identity->keyed &&
		bms_is_subset(scan->policy_columns, listed_columns(scan->leaf, scan->identity));
}

/* Set all columns but those that only a row in the heap has. */
static void
describe_row(DeletedRowScan *scan, HeapTuple tuple, TransactionId deleter, bool updated,
			 Datum *values, bool *nulls)
{
	TimestampTz time = 0;
	RepOriginId origin = InvalidRepOriginId;

	values[COL_RELID] = ObjectIdGetDatum(RelationGetRelid(scan->leaf));
	values[COL_KEY] = key_as_jsonb(scan, tuple);
	values[COL_OPERATION] = CStringGetTextDatum(updated ? "update" : "delete");
	values[COL_XID] = TransactionIdGetDatum(deleter);

	nulls[COL_DELETED_AT] = !track_commit_timestamp ||
		!RetentionGetCommitData(deleter, &time, &origin);
	values[COL_DELETED_AT] = TimestampTzGetDatum(time);
	nulls[COL_ORIGIN] = origin == InvalidRepOriginId;
	if (!nulls[COL_ORIGIN])
		values[COL_ORIGIN] = CStringGetTextDatum(origin_name(origin));
}

static void
put_aside(DeletedRowScan *scan, const RetainedVersion *version)
{
	TupleDesc	desc = RelationGetDescr(scan->leaf);
	HeapTuple	stored = version->tuple;
	HeapTuple	tuple = fetch_toast(scan, stored);
	Datum		values[NUM_COLS + 1] = {0};
	bool		nulls[NUM_COLS + 1] = {0};

	/* A move to another partition is a delete in this one. */
	bool		updated = HeapTupleWasUpdated(stored);

	if (tuple == NULL ||
		!is_visible(scan, tuple,
					!HeapTupleHasNote(stored, HEAP_NOTE_KEY_ONLY) || policies_need_only_key(scan)))
		return;

	describe_row(scan, tuple, version->deleter, updated, values, nulls);
	values[COL_CTID] = PointerGetDatum(&stored->t_self);
	values[COL_RETAINED_UNTIL] = TransactionIdGetDatum(retained_until(version, desc));

	/*
	 * The size tells something about every column.  An update's out-of-line
	 * values may belong to the new version too, so they do not count.
	 */
	nulls[COL_BYTES] = !scan->all_columns;
	values[COL_BYTES] = Int64GetDatum(stored->t_len + (updated ? 0 : toast_bytes(stored, desc)));

	tuplestore_putvalues(scan->aside, scan->aside_desc, values, nulls);
}

/* Return those of the rows that were put aside that are not older than this. */
static void
put_heap_rows(DeletedRowScan *scan, TransactionId oldest)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(scan->aside_desc, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(scan->aside, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		if (TransactionIdFollowsOrEquals(DatumGetTransactionId(slot->tts_values[COL_RETAINED_UNTIL]), oldest))
			tuplestore_putvalues(scan->rsinfo->setResult, scan->rsinfo->setDesc,
								 slot->tts_values, slot->tts_isnull);
	}
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_clear(scan->aside);
}

static void
put_stored_row(const Bin *bin, const StoreRow *row, TupleTableSlot *slot, void *arg)
{
	DeletedRowScan *scan = arg;
	MemoryContext old = MemoryContextSwitchTo(scan->page_context);
	HeapTuple	tuple = ExecCopySlotHeapTuple(slot);
	Datum		values[NUM_COLS] = {0};
	bool		nulls[NUM_COLS] = {[COL_CTID] = true,[COL_BYTES] = true};

	if (FullTransactionIdPrecedes(row->xid, scan->cutoff) &&
		is_visible(scan, tuple, (row->flags & TOMBSTONE_KEY_ONLY) ? policies_need_only_key(scan) :
				   bin_has_columns(bin, scan->policy_columns)))
	{
		describe_row(scan, tuple, row->deleter, row->flags & TOMBSTONE_UPDATED, values, nulls);
		tuplestore_putvalues(scan->rsinfo->setResult, scan->rsinfo->setDesc, values, nulls);
	}
	MemoryContextSwitchTo(old);
	MemoryContextReset(scan->page_context);
}

static void
scan_leaf(DeletedRowScan *scan, Relation leaf, BufferAccessStrategy strategy)
{
	FullTransactionId horizon;
	Bitmapset  *columns;
	BlockNumber nblocks;

	if (!RelationIsEnrolled(leaf))
		return;

	scan->leaf = leaf;
	scan->key = leaf->rd_retention->keyed ?
		index_open(leaf->rd_retention->keyindex, AccessShareLock) : NULL;
	scan->identity = RowIdentityCreate(leaf, NULL);
	columns = listed_columns(leaf, scan->identity);
	scan->key_columns = NIL;
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		scan->key_columns = lappend_int(scan->key_columns, attnum);
	check_key_privileges(scan);
	scan->policy_columns = policy_columns(scan->root, leaf);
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
			put_aside(scan, version);

		MemoryContextSwitchTo(old);
		MemoryContextReset(scan->page_context);
	}

	INJECTION_POINT("pg_retain-before-store-listing", NULL);

	RelationRefreshRetention(leaf);
	horizon = RelationRetentionHorizon(leaf);
	scan->cutoff = RelationRetentionCutoff(leaf);
	if (RelationNeedsTombstoneStore(leaf))
	{
		put_heap_rows(scan, XidFromFullTransactionId(scan->cutoff));
		if (!store_list(leaf, scan->identity, horizon, put_stored_row, scan) &&
			RelationNeedsTombstoneStore(leaf))
			ereport(WARNING,
					errmsg("the list of deleted rows of table \"%s\" may be incomplete",
						   RelationGetRelationName(leaf)),
					errdetail("Its rows are missing from the tombstone store."));
	}
	else
		put_heap_rows(scan, InvalidTransactionId);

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
	scan.snapshot = GetActiveSnapshot();
	scan.aside = tuplestore_begin_heap(false, false, work_mem);
	scan.aside_desc = CreateTemplateTupleDesc(NUM_COLS + 1);
	for (int attnum = 1; attnum <= NUM_COLS; attnum++)
		TupleDescCopyEntry(scan.aside_desc, attnum, scan.rsinfo->setDesc, attnum);
	TupleDescInitEntry(scan.aside_desc, COL_RETAINED_UNTIL + 1, NULL, XIDOID, -1, 0);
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
	tuplestore_end(scan.aside);

	/* How many they are is not for this user to know. */
	if (scan.left_out)
		ereport(WARNING,
				errmsg("the list of deleted rows of table \"%s\" may be incomplete",
					   RelationGetRelationName(scan.root)),
				errdetail("Row-level security looks at columns that some deleted rows no longer have."),
				errhint("A role that bypasses row-level security can list them all."));
	relation_close(scan.root, NoLock);

	return (Datum) 0;
}
