/*-------------------------------------------------------------------------
 *
 * marks.c
 *	  Remember the tables that may have orphans, and see whether they do.
 *
 * Whoever finds a table free of orphans deletes the marks that it saw beforehand.  So
 * a mark is always written anew, in the place of the older ones.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../local_table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "orphans.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rls.h"

/* Each is the root of its partition tree. */
static const LocalColumn mark_columns[] = {{"child", OIDOID}, {"parent", OIDOID}};
static const LocalTableDesc mark_table = {"_orphan_marks", lengthof(mark_columns), mark_columns};

/* The foreign keys between two trees, but for those that partitions inherit */
#define KEYS_QUERY \
	"SELECT oid FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conenforced" \
	" AND coalesce(pg_partition_root(conrelid), conrelid) = $1" \
	" AND coalesce(pg_partition_root(confrelid), confrelid) = $2"

PG_FUNCTION_INFO_V1(retain_orphans);

bool
orphans_can_mark(void)
{
	return local_table_exists(&mark_table);
}

void
orphans_mark(Oid child, Oid parent)
{
	LocalTable *marks = local_table_open(&mark_table, RowExclusiveLock, false);
	Datum		mark[] = {ObjectIdGetDatum(child), ObjectIdGetDatum(parent)};
	Datum		values[lengthof(mark)];
	bool		nulls[lengthof(mark)] = {0};
	ScanKeyData keys[lengthof(mark)];
	LocalScan  *scan;

	if (marks == NULL)
		return;

	for (int i = 0; i < lengthof(mark); i++)
		ScanKeyInit(&keys[i], i + 1, BTEqualStrategyNumber, F_OIDEQ, mark[i]);
	scan = local_table_beginscan(marks, NULL, lengthof(mark), keys);
	local_table_insert(marks, mark, nulls);
	while (local_table_getnext(scan, ForwardScanDirection, values, nulls))
		(void) local_table_try_delete_current(scan);
	local_table_endscan(scan);
	local_table_close(marks);
}

static bool
lock_tree(Oid relid)
{
	foreach_oid(member, find_all_inheritors(relid, NoLock, NULL))
	{
		if (!ConditionalLockRelationOid(member, AccessShareLock))
			return false;
	}
	return true;
}

/* Can the child's owner see every parent? */
static bool
can_verify(const ForeignKey *key)
{
	return object_ownercheck(RelationRelationId, key->parent, key->child_owner) ||
		(pg_class_aclcheck(key->parent, key->child_owner, ACL_SELECT) == ACLCHECK_OK &&
		 check_enable_rls(key->parent, key->child_owner, true) != RLS_ENABLED);
}

/*
 * Add a foreign key to the result if it has orphans, or may have.  Returns whether
 * it is known to have none.
 */
static bool
check_key(ReturnSetInfo *rsinfo, Oid constraint)
{
	ForeignKey	key;
	Datum		values[3] = {ObjectIdGetDatum(constraint)};
	bool		nulls[3] = {0};
	char	   *query;
	bool		verified;

	if (!foreign_key_read(constraint, &key))
		return true;
	if (!lock_tree(key.child) || !lock_tree(key.parent))
		return false;
	if (!foreign_key_read(constraint, &key))
		return true;

	query = foreign_key_orphans_query(&key);
	verified = can_verify(&key);
	if (verified && !foreign_key_finds_row(&key, SPI_prepare(query, 0, NULL), NULL))
		return true;

	values[1] = BoolGetDatum(verified);
	values[2] = CStringGetTextDatum(query);
	tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	return false;
}

static bool
check_mark(ReturnSetInfo *rsinfo, Datum *mark)
{
	Oid			types[] = {OIDOID, OIDOID};
	SPITupleTable *keys;
	bool		clean = true;

	if (SPI_execute_with_args(KEYS_QUERY, 2, types, mark, NULL, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not list foreign keys");

	keys = SPI_tuptable;
	for (uint64 i = 0; i < keys->numvals; i++)
	{
		bool		isnull;

		clean &= check_key(rsinfo, DatumGetObjectId(SPI_getbinval(keys->vals[i], keys->tupdesc, 1, &isnull)));
	}
	return clean;
}

/*
 * retain._orphans(): the foreign keys with orphans, and the query for those.
 */
Datum
retain_orphans(PG_FUNCTION_ARGS)
{
	bool		writable = !XactReadOnly && !RecoveryInProgress();
	LocalTable *marks = local_table_open(&mark_table, writable ? RowExclusiveLock : AccessShareLock, false);
	LocalScan  *scan;
	Datum		mark[lengthof(mark_columns)];
	bool		nulls[lengthof(mark_columns)];

	InitMaterializedSRF(fcinfo, 0);
	if (marks == NULL)
		return (Datum) 0;

	scan = local_table_beginscan(marks, NULL, 0, NULL);
	SPI_connect();
	while (local_table_getnext(scan, ForwardScanDirection, mark, nulls))
	{
		if (check_mark((ReturnSetInfo *) fcinfo->resultinfo, mark) && writable)
			(void) local_table_try_delete_current(scan);
	}
	SPI_finish();
	local_table_endscan(scan);
	local_table_close(marks);

	return (Datum) 0;
}
