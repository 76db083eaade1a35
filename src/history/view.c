/*-------------------------------------------------------------------------
 *
 * view.c
 *	  retain._conflicts(): the conflict history, as the caller may see it.
 *
 * Whoever may read all of a table sees its entries.  Members of pg_monitor see
 * the other entries too, but without key and rows.  No privilege covers a
 * column that has been dropped since, so only superusers see its values.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/syscache.h"

typedef struct TableAccess
{
	Oid			relid;			/* hash key */
	bool		readable;
} TableAccess;

PG_FUNCTION_INFO_V1(retain_conflicts);

/* May the caller read every column and row of this relation, by its name? */
static bool
may_read_directly(Oid relid)
{
	Oid			user = GetUserId();
	Oid			schema = get_rel_namespace(relid);
	bool		missing = false;

	return OidIsValid(schema) &&
		object_aclcheck_ext(NamespaceRelationId, schema, user, ACL_USAGE, &missing) == ACLCHECK_OK &&
		(pg_class_aclcheck_ext(relid, user, ACL_SELECT, &missing) == ACLCHECK_OK ||
		 pg_attribute_aclcheck_all_ext(relid, user, ACL_SELECT, ACLMASK_ALL, &missing) == ACLCHECK_OK) &&
		check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED;
}

/* ... or through a partitioned table? */
static bool
may_read(HTAB *known, Oid relid)
{
	bool		found;
	TableAccess *access = hash_search(known, &relid, HASH_ENTER, &found);

	if (!found)
	{
		access->readable = superuser() || may_read_directly(relid);
		if (get_rel_relispartition(relid))
		{
			foreach_oid(ancestor, get_partition_ancestors(relid))
				access->readable |= may_read_directly(ancestor);
		}
	}
	return access->readable;
}

/*
 * Remove from key and rows the columns that the table no longer has.  Go by
 * attribute number: another column may have taken the name.
 */
static void
hide_dropped_columns(Datum *values, const bool *nulls, Oid relid)
{
	Datum	   *names;
	int			natts;

	if (nulls[HISTORY_RELID_COLUMNS] || superuser())
		return;

	deconstruct_array_builtin(DatumGetArrayTypeP(values[HISTORY_RELID_COLUMNS]), TEXTOID,
							  &names, NULL, &natts);
	for (int i = 0; i < natts; i++)
	{
		HeapTuple	attribute = SearchSysCacheAttNum(relid, i + 1);

		if (HeapTupleIsValid(attribute))
		{
			ReleaseSysCache(attribute);
			continue;
		}
		for (int column = HISTORY_KEY; column <= HISTORY_REMOTE_ROW; column++)
		{
			if (!nulls[column])
				values[column] = DirectFunctionCall2(jsonb_delete, values[column], names[i]);
		}
	}
}

/* Remove from an entry what the caller may not see.  False if that is all. */
static bool
censor(HTAB *known, Datum *values, bool *nulls, bool monitor)
{
	Oid			relid = DatumGetObjectId(values[HISTORY_RELID]);

	if (may_read(known, relid))
		hide_dropped_columns(values, nulls, relid);
	else if (monitor)
		nulls[HISTORY_KEY] = nulls[HISTORY_LOCAL_ROW] = nulls[HISTORY_REMOTE_ROW] = true;
	else
		return false;
	return true;
}

Datum
retain_conflicts(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	bool		monitor = has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
	HASHCTL		control = {
		.keysize = sizeof(Oid),
		.entrysize = sizeof(TableAccess),
		.hcxt = CurrentMemoryContext
	};
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext per_entry = AllocSetContextCreate(outer, "pg_retain entry",
													ALLOCSET_DEFAULT_SIZES);
	HTAB	   *known;
	LocalTable *history;
	LocalScan  *scan;
	HistoryEntry entry;

	if (!history_preloaded)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pg_retain must be loaded via \"shared_preload_libraries\" to record conflicts"),
				errhint("Add pg_retain to \"shared_preload_libraries\" and restart the server."));

	/* The result points into its TOAST table, so the lock has to last. */
	history = local_table_open(&history_table, AccessShareLock, false);
	if (history == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the storage of retain.conflicts is missing"),
				errhint("Drop the extension and create it again."));

	InitMaterializedSRF(fcinfo, 0);
	if (rsinfo->setDesc->natts != HISTORY_NUM_SHOWN_COLUMNS)
		elog(ERROR, "incorrect number of output arguments");

	known = hash_create("readable tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	scan = local_table_beginscan(history, NULL, 0, NULL);
	while (local_table_getnext(scan, ForwardScanDirection, entry.values, entry.nulls))
	{
		if (history_has_expired(&entry))
			continue;

		MemoryContextSwitchTo(per_entry);
		if (censor(known, entry.values, entry.nulls, monitor))
			tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, entry.values, entry.nulls);
		MemoryContextSwitchTo(outer);
		MemoryContextReset(per_entry);
	}
	local_table_endscan(scan);
	local_table_close(history);

	return (Datum) 0;
}
