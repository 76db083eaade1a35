/*-------------------------------------------------------------------------
 *
 * node.c
 *	  What this node is called in its group, and how the others reach it.
 *
 * That is a local table with one row, so that no dump or publication has it.  The row
 * also has the number that the group gave out last.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "local_table.h"
#include "miscadmin.h"
#include "node.h"

#define NODE_CONNINFO 1

static const LocalColumn node_columns[] = {
	{"name", TEXTOID}, {"conninfo", TEXTOID}, {"last_number", INT4OID}
};
static const LocalTableDesc node_table = {"_this_node", lengthof(node_columns), node_columns};

PG_FUNCTION_INFO_V1(retain_get_node);
PG_FUNCTION_INFO_V1(retain_set_node);

static LocalTable *
open_node(LOCKMODE lockmode)
{
	LocalTable *table = local_table_open(&node_table, lockmode, false);

	if (table == NULL)
		elog(ERROR, "the storage of retain.node is missing");
	return table;
}

/*
 * Has "pg_retain init" or "pg_retain join" been run on this database?
 */
bool
node_has_name(void)
{
	LocalTable *table = open_node(AccessShareLock);
	bool		found = local_table_has_blocks(table);

	local_table_close(table);
	return found;
}

Datum
retain_get_node(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	LocalTable *table = open_node(AccessShareLock);
	LocalScan  *scan = local_table_beginscan(table, NULL, 0, NULL);
	Datum		values[lengthof(node_columns)];
	bool		nulls[lengthof(node_columns)];

	InitMaterializedSRF(fcinfo, 0);
	while (local_table_getnext(scan, ForwardScanDirection, values, nulls))
	{
		/* It may have a password, which no GRANT should give away. */
		nulls[NODE_CONNINFO] = !superuser();
		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	local_table_endscan(scan);
	local_table_close(table);

	return (Datum) 0;
}

Datum
retain_set_node(PG_FUNCTION_ARGS)
{
	Datum		node[] = {PG_GETARG_DATUM(0), PG_GETARG_DATUM(1), PG_GETARG_DATUM(2)};
	Datum		values[lengthof(node)];
	bool		nulls[lengthof(node)] = {0};
	LocalTable *table;
	LocalScan  *scan;

	PreventCommandIfReadOnly("retain._set_node()");
	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to say how a node is reached"));

	table = open_node(ExclusiveLock);
	scan = local_table_beginscan(table, NULL, 0, NULL);
	local_table_insert(table, node, nulls);
	while (local_table_getnext(scan, ForwardScanDirection, values, nulls))
		local_table_delete_current(scan);
	local_table_endscan(scan);
	local_table_close(table);

	PG_RETURN_VOID();
}
