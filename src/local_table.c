/*-------------------------------------------------------------------------
 *
 * local_table.c
 *	  Tables that belong to this node alone.
 *
 * A local table is the heap of a materialized view that is never populated.
 * That is the one kind of relation that is WAL-logged, so that it survives a
 * crash and reaches standbys, and yet belongs to no publication, not even FOR
 * ALL TABLES.  No query can read it either, so a sweeping GRANT cannot expose
 * rows that row security hides.  As part of the extension it is not dumped, but
 * pg_upgrade keeps it.
 *
 * To add one, write a LocalTableDesc, and have an update script call
 * retain._define_local_table() and CREATE INDEX.
 *
 * To change one, have a later script do the same again.  A materialized view
 * cannot gain a column, so that copies the rows into a new relation, which then
 * takes the name.  The library must also work until the extension is updated.
 * So it finds columns by name, a column that some version lacks is marked
 * optional, and a scan does without an index that is not there.
 *
 * Locking: an apply worker opens a table with "nowait", so that nobody can hold
 * up replication by locking it.  But an update of the extension must not cost
 * any rows, so it does wait for that.  An advisory lock, the update lock, tells
 * the two apart: these callers share it, and an update holds it exclusively.
 * Advisory locks are released after all others, so whoever gets it finds the
 * update's locks on relations gone.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "commands/extension.h"
#include "executor/executor.h"
#include "local_table.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* Last field of the update lock's tag.  SQL's advisory locks have 1 or 2. */
#define UPDATE_LOCK_CLASS 0x7274

struct LocalTable
{
	const LocalTableDesc *desc;
	Relation	rel;
	AttrNumber *attnums;		/* of desc's columns; invalid if missing */
	int			insert_options;

	/* set up by the first insertion */
	EState	   *estate;
	ResultRelInfo *target;
	TupleTableSlot *slot;
};

struct LocalScan
{
	LocalTable *table;
	Snapshot	snapshot;
	TupleTableSlot *slot;
	Relation	index;			/* NULL if the whole table is read */
	IndexScanDesc index_scan;
	TableScanDesc table_scan;
};

PG_FUNCTION_INFO_V1(retain_copy_local_table);

static LOCKTAG
update_lock(void)
{
	LOCKTAG		tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, 0, UPDATE_LOCK_CLASS);
	return tag;
}

static Oid
find_relation(const char *name)
{
	Oid			extension = get_extension_oid("pg_retain", true);

	if (!OidIsValid(extension))
		return InvalidOid;
	return get_relname_relid(name, get_extension_schema(extension));
}

/* The schema may have somebody else's objects in it. */
static bool
is_local_table(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_MATVIEW &&
		getExtensionOfObject(RelationRelationId, relid) == get_extension_oid("pg_retain", false);
}

static void
lock_relation(Oid relid, LOCKMODE lockmode, bool nowait, const LocalTableDesc *desc)
{
	if (!nowait)
		LockRelationOid(relid, lockmode);
	else if (!ConditionalLockRelationOid(relid, lockmode))
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("relation \"%s\" is locked", desc->name));
}

/* Open a relation that we have locked, and find its columns. */
static LocalTable *
open_relation(Oid relid, const LocalTableDesc *desc)
{
	LocalTable *table = palloc0_object(LocalTable);

	table->desc = desc;
	table->rel = table_open(relid, NoLock);
	table->attnums = palloc_array(AttrNumber, desc->ncolumns);

	/* Keep rows from output plugins that know nothing of publications, too. */
	table->insert_options = TABLE_INSERT_NO_LOGICAL;

	for (int i = 0; i < desc->ncolumns; i++)
	{
		const LocalColumn *column = &desc->columns[i];
		AttrNumber	attnum = get_attnum(relid, column->name);

		if (attnum == InvalidAttrNumber ? !column->optional :
			get_atttype(relid, attnum) != column->type)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("\"%s\" is not as this version of pg_retain creates it",
						   RelationGetRelationName(table->rel)),
					errdetail("It has no column \"%s\" of type %s.",
							  column->name, format_type_be(column->type)),
					errhint("Drop the extension and create it again."));
		table->attnums[i] = attnum;
	}
	return table;
}

/*
 * Is it worth preparing rows for this table?  This takes no lock, so
 * local_table_open() has the last word.
 */
bool
local_table_exists(const LocalTableDesc *desc)
{
	return OidIsValid(find_relation(desc->name));
}

/*
 * Open a table, or return NULL if this database does not have it.  The lock is
 * held until the transaction ends.  With nowait, a conflicting lock is an error
 * unless it is that of an update of the extension.
 */
LocalTable *
local_table_open(const LocalTableDesc *desc, LOCKMODE lockmode, bool nowait)
{
	Oid			relid;
	LocalTable *table;

	/* Nothing could interrupt the wait of a process that is exiting. */
	if (nowait && !proc_exit_inprogress)
	{
		LOCKTAG		tag = update_lock();

		(void) LockAcquire(&tag, ShareLock, false, false);
	}
	AcceptInvalidationMessages();

	/* Until we have the lock, the name can pass to another relation. */
	for (;;)
	{
		relid = find_relation(desc->name);
		if (!OidIsValid(relid))
			return NULL;
		lock_relation(relid, lockmode, nowait, desc);
		if (find_relation(desc->name) == relid)
			break;
		UnlockRelationOid(relid, lockmode);
	}
	if (!is_local_table(relid))
		return NULL;

	table = open_relation(relid, desc);
	foreach_oid(index, RelationGetIndexList(table->rel))
		lock_relation(index, lockmode, nowait, desc);
	return table;
}

void
local_table_close(LocalTable *table)
{
	if (table->estate != NULL)
	{
		ExecCloseIndices(table->target);
		ExecResetTupleTable(table->estate->es_tupleTable, false);
		FreeExecutorState(table->estate);
	}
	table_close(table->rel, NoLock);
	pfree(table->attnums);
	pfree(table);
}

bool
local_table_has_blocks(LocalTable *table)
{
	return RelationGetNumberOfBlocks(table->rel) > 0;
}

static void
prepare_to_insert(LocalTable *table)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(table));

	table->estate = CreateExecutorState();
	MemoryContextSwitchTo(table->estate->es_query_cxt);
	table->target = makeNode(ResultRelInfo);
	InitResultRelInfo(table->target, table->rel, 0, NULL, 0);
	ExecOpenIndices(table->target, false);
	table->slot = table_slot_create(table->rel, &table->estate->es_tupleTable);
	MemoryContextSwitchTo(old);
}

/*
 * Insert a row and its index entries.  Columns that the descriptor does not
 * know are null.  There must be an active snapshot.
 */
void
local_table_insert(LocalTable *table, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot;
	MemoryContext old;

	if (table->estate == NULL)
		prepare_to_insert(table);

	slot = ExecStoreAllNullTuple(table->slot);
	for (int i = 0; i < table->desc->ncolumns; i++)
	{
		AttrNumber	attnum = table->attnums[i];

		if (attnum != InvalidAttrNumber)
		{
			slot->tts_values[attnum - 1] = values[i];
			slot->tts_isnull[attnum - 1] = nulls[i];
		}
	}

	old = MemoryContextSwitchTo(GetPerTupleMemoryContext(table->estate));
	table_tuple_insert(table->rel, slot, GetCurrentCommandId(true), table->insert_options, NULL);
	(void) ExecInsertIndexTuples(table->target, slot, table->estate, false, false, NULL, NIL, false);
	MemoryContextSwitchTo(old);
	ResetPerTupleExprContext(table->estate);
}

/* Returns NULL if the table has no valid index of this name. */
static Relation
open_index(LocalTable *table, const char *name)
{
	Oid			index = get_relname_relid(name, RelationGetNamespace(table->rel));

	if (!list_member_oid(RelationGetIndexList(table->rel), index) || !get_index_isvalid(index))
		return NULL;
	return index_open(index, AccessShareLock);
}

static AttrNumber
index_column(Relation index, AttrNumber attnum)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		if (index->rd_index->indkey.values[i] == attnum)
			return i + 1;
	}
	elog(ERROR, "column %d is not in index \"%s\"", attnum, RelationGetRelationName(index));
}

/*
 * Scan the rows that match the keys and that the active snapshot sees.  The
 * keys must be on columns that are not optional, and follow the index's order
 * and collations.
 *
 * If index_name is NULL or the table has no such index, all of it is read.
 */
LocalScan *
local_table_beginscan(LocalTable *table, const char *index_name,
					  int nkeys, const ScanKeyData *keys)
{
	LocalScan  *scan = palloc0_object(LocalScan);

	scan->table = table;
	scan->snapshot = RegisterSnapshot(GetActiveSnapshot());
	scan->slot = table_slot_create(table->rel, NULL);
	if (index_name != NULL)
		scan->index = open_index(table, index_name);

	if (scan->index != NULL)
		scan->index_scan = index_beginscan(table->rel, scan->index, scan->snapshot, NULL, nkeys, 0);
	local_table_rescan(scan, nkeys, keys);

	return scan;
}

/* Start again, with as many other keys. */
void
local_table_rescan(LocalScan *scan, int nkeys, const ScanKeyData *keys)
{
	LocalTable *table = scan->table;
	ScanKey		mapped = palloc_array(ScanKeyData, nkeys);
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(scan));

	for (int i = 0; i < nkeys; i++)
	{
		AttrNumber	attnum = table->attnums[keys[i].sk_attno - 1];

		Assert(!table->desc->columns[keys[i].sk_attno - 1].optional);
		mapped[i] = keys[i];
		mapped[i].sk_attno = scan->index != NULL ? index_column(scan->index, attnum) : attnum;
	}

	if (scan->index != NULL)
		index_rescan(scan->index_scan, mapped, nkeys, NULL, 0);
	else if (scan->table_scan != NULL)
		table_rescan(scan->table_scan, mapped);
	else
		scan->table_scan = table_beginscan_strat(table->rel, scan->snapshot, nkeys, mapped,
												 true, false);
	MemoryContextSwitchTo(old);
	pfree(mapped);
}

/*
 * Fetch the next row, if any.  The values last until the next call, and may
 * point into the TOAST table.
 */
bool
local_table_getnext(LocalScan *scan, ScanDirection direction, Datum *values, bool *nulls)
{
	LocalTable *table = scan->table;
	MemoryContext old;
	bool		found;

	CHECK_FOR_INTERRUPTS();

	/*
	 * An index scan allocates as it goes, and the caller may reset its
	 * context.
	 */
	old = MemoryContextSwitchTo(GetMemoryChunkContext(scan));
	found = scan->index != NULL ?
		index_getnext_slot(scan->index_scan, direction, scan->slot) :
		table_scan_getnextslot(scan->table_scan, direction, scan->slot);
	MemoryContextSwitchTo(old);
	if (!found)
		return false;

	for (int i = 0; i < table->desc->ncolumns; i++)
	{
		values[i] = (Datum) 0;
		nulls[i] = true;
		if (table->attnums[i] != InvalidAttrNumber)
			values[i] = slot_getattr(scan->slot, table->attnums[i], &nulls[i]);
	}
	return true;
}

/* Where is the row just fetched? */
ItemPointerData
local_table_position(LocalScan *scan)
{
	return scan->slot->tts_tid;
}

/* Delete a row that was fetched.  It is an error if somebody else does too. */
void
local_table_delete(LocalScan *scan, ItemPointer tid)
{
	simple_table_tuple_delete(scan->table->rel, tid, scan->snapshot);
}

void
local_table_delete_current(LocalScan *scan)
{
	local_table_delete(scan, &scan->slot->tts_tid);
}

/* Likewise, but return false if somebody else deletes it, without waiting. */
bool
local_table_try_delete_current(LocalScan *scan)
{
	TM_FailureData failure;

	return table_tuple_delete(scan->table->rel, &scan->slot->tts_tid, GetCurrentCommandId(true),
							  scan->snapshot, InvalidSnapshot, false, &failure, false) == TM_Ok;
}

void
local_table_endscan(LocalScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	if (scan->index != NULL)
	{
		index_endscan(scan->index_scan);
		index_close(scan->index, NoLock);
	}
	else
		table_endscan(scan->table_scan);
	UnregisterSnapshot(scan->snapshot);
	pfree(scan);
}

/*
 * Take the update lock and lock a table exclusively, without queueing for
 * either.  Apply workers would line up behind us, and we may be waiting for an
 * idle reader, or for a prepared transaction that only they can finish.
 */
static void
lock_for_update(Oid relid)
{
	LOCKTAG		update_tag = update_lock();
	LOCKTAG		table_tag;
	List	   *tags = list_make2(&update_tag, &table_tag);

	SET_LOCKTAG_RELATION(table_tag, MyDatabaseId, relid);
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		WaitForLockersMultiple(tags, AccessExclusiveLock, false);
		if (LockAcquire(&update_tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
			continue;
		if (ConditionalLockRelationOid(relid, AccessExclusiveLock))
			break;
		LockRelease(&update_tag, ExclusiveLock, false);
	}
	list_free(tags);
}

/* Describe a relation in such a way that its predecessors fit too. */
static LocalTableDesc
describe_relation(Oid relid)
{
	Relation	rel = table_open(relid, AccessExclusiveLock);
	int			natts = RelationGetNumberOfAttributes(rel);
	LocalColumn *columns = palloc_array(LocalColumn, natts);
	LocalTableDesc desc = {get_rel_name(relid), natts, columns};

	for (int i = 0; i < natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(RelationGetDescr(rel), i);

		columns[i].name = pstrdup(NameStr(att->attname));
		columns[i].type = att->atttypid;
		columns[i].optional = true;
	}
	table_close(rel, NoLock);

	return desc;
}

/*
 * Copy a table's rows into the one that this transaction has created to replace
 * it.  Columns are matched by name.
 */
Datum
retain_copy_local_table(PG_FUNCTION_ARGS)
{
	Oid			old_relid = PG_GETARG_OID(0);
	Oid			new_relid = PG_GETARG_OID(1);
	LocalTableDesc desc;
	LocalTable *old_table;
	LocalTable *new_table;
	LocalScan  *scan;
	Datum	   *values;
	bool	   *nulls;

	if (!creating_extension || !is_local_table(old_relid) || !is_local_table(new_relid))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("only a script of pg_retain can replace a table, and only one of its own"));

	lock_for_update(old_relid);
	desc = describe_relation(new_relid);
	old_table = open_relation(old_relid, &desc);
	new_table = open_relation(new_relid, &desc);
	values = palloc_array(Datum, desc.ncolumns);
	nulls = palloc_array(bool, desc.ncolumns);

	/* As after REFRESH, older snapshots must not find the table empty. */
	Assert(new_table->rel->rd_createSubid != InvalidSubTransactionId);
	new_table->insert_options |= TABLE_INSERT_FROZEN;

	/* Our own snapshot lacks the rows of those we waited for. */
	PushActiveSnapshot(GetLatestSnapshot());
	scan = local_table_beginscan(old_table, NULL, 0, NULL);
	while (local_table_getnext(scan, ForwardScanDirection, values, nulls))
		local_table_insert(new_table, values, nulls);
	local_table_endscan(scan);
	PopActiveSnapshot();

	local_table_close(new_table);
	local_table_close(old_table);

	PG_RETURN_VOID();
}
