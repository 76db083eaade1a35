/*-------------------------------------------------------------------------
 *
 * history_view.c
 *	  retain._conflicts(): the conflict history, as the caller may see it.
 *
 * Whoever may read all of a table sees its entries in full.  Members of
 * pg_monitor see the other entries too, but without key and rows.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "funcapi.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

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
	Oid			relid = history_find();
	HTAB	   *known;
	Relation	history;
	TableScanDesc scan;
	HeapTuple	entry;

	if (!history_preloaded)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pg_retain must be loaded via \"shared_preload_libraries\" to record conflicts"),
				errhint("Add pg_retain to \"shared_preload_libraries\" and restart the server."));
	if (!OidIsValid(relid))
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the storage of retain.conflicts is missing"),
				errhint("Drop the extension and create it again."));

	InitMaterializedSRF(fcinfo, 0);
	if (rsinfo->setDesc->natts != HISTORY_NUM_COLUMNS)
		elog(ERROR, "incorrect number of output arguments");

	known = hash_create("readable tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	history = history_open(relid, AccessShareLock);
	scan = table_beginscan(history, GetActiveSnapshot(), 0, NULL);
	while ((entry = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Datum		values[HISTORY_NUM_COLUMNS];
		bool		nulls[HISTORY_NUM_COLUMNS];

		if (history_has_expired(entry, RelationGetDescr(history)))
			continue;

		heap_deform_tuple(entry, RelationGetDescr(history), values, nulls);
		if (!may_read(known, DatumGetObjectId(values[HISTORY_RELID])) &&
			!may_read(known, DatumGetObjectId(values[HISTORY_SUBSCRIBED_AS])))
		{
			if (!monitor)
				continue;
			nulls[HISTORY_KEY] = nulls[HISTORY_LOCAL_ROW] = nulls[HISTORY_REMOTE_ROW] = true;
		}
		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	table_endscan(scan);

	/* The result points into its TOAST table. */
	table_close(history, NoLock);

	return (Datum) 0;
}
