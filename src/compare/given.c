/*-------------------------------------------------------------------------
 *
 * given.c
 *	  Read the rows that the program has sent, and find their partitions.
 *
 * Types, indexes and constraints can run code of the table's owner.  So all work
 * between opening and closing is done as that role.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "compare.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

static List *
find_columns(Relation rel, ArrayType *columns)
{
	List	   *attnums = NIL;
	Datum	   *names;
	int			count;

	deconstruct_array_builtin(columns, TEXTOID, &names, NULL, &count);
	for (int i = 0; i < count; i++)
	{
		attnums = lappend_int(attnums, get_attnum(RelationGetRelid(rel), TextDatumGetCString(names[i])));
		if (llast_int(attnums) <= 0)
			ereport(ERROR,
					errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" of relation \"%s\" does not exist",
						   TextDatumGetCString(names[i]), RelationGetRelationName(rel)));
	}
	return attnums;
}

GivenRows *
given_open(Oid relid, ArrayType *columns, ArrayType *rows, LOCKMODE lockmode)
{
	GivenRows  *given = palloc0_object(GivenRows);
	EState	   *estate = CreateExecutorState();
	Relation	root = table_open(relid, lockmode);

	if (!superuser() || (root->rd_rel->relkind != RELKIND_RELATION && root->rd_rel->relkind != RELKIND_PARTITIONED_TABLE))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a superuser can compare or repair, and only a table"));

	SwitchToUntrustedUser(root->rd_rel->relowner, &given->user);
	given->root = root;
	given->attnums = find_columns(root, columns);
	deconstruct_array_builtin(rows, TEXTOID, &given->texts, NULL, &given->count);

	estate->es_snapshot = GetActiveSnapshot();
	given->slot = ExecInitExtraTupleSlot(estate, RelationGetDescr(root), &TTSOpsVirtual);
	given->state = makeNode(ModifyTableState);
	given->state->ps.state = estate;
	given->state->operation = CMD_INSERT;
	given->state->resultRelInfo = given->state->rootResultRelInfo = makeNode(ResultRelInfo);
	InitResultRelInfo(given->state->resultRelInfo, root, 0, NULL, 0);

	if (root->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		given->routing = ExecSetupPartitionTupleRouting(estate, root);
	else
		ExecOpenIndices(given->state->resultRelInfo, false);

	return given;
}

/*
 * Return a row, with nulls in the other columns, in the layout of its leaf table.
 */
TupleTableSlot *
given_row(GivenRows *given, int i, ResultRelInfo **leaf)
{
	EState	   *estate = given->state->ps.state;
	TupleTableSlot *slot = ExecStoreAllNullTuple(given->slot);
	TupleConversionMap *map;
	Datum	   *texts;
	bool	   *nulls;
	int			count;

	CHECK_FOR_INTERRUPTS();
	ResetPerTupleExprContext(estate);
	deconstruct_array_builtin(DatumGetArrayTypeP(OidInputFunctionCall(F_ARRAY_IN, TextDatumGetCString(given->texts[i]),
																	  TEXTOID, -1)),
							  TEXTOID, &texts, &nulls, &count);
	if (count != list_length(given->attnums))
		elog(ERROR, "a row has %d values for %d columns", count, list_length(given->attnums));

	foreach_int(attnum, given->attnums)
	{
		Form_pg_attribute att = TupleDescAttr(slot->tts_tupleDescriptor, attnum - 1);
		int			column = foreach_current_index(attnum);
		int32		typmod = att->atttypmod;
		Oid			input;
		Oid			parameter;

		/* A stored value need not meet its domain's present constraints. */
		getTypeInputInfo(getBaseTypeAndTypmod(att->atttypid, &typmod), &input, &parameter);
		if (!(slot->tts_isnull[attnum - 1] = nulls[column]))
			slot->tts_values[attnum - 1] = OidInputFunctionCall(input, TextDatumGetCString(texts[column]),
																parameter, typmod);
	}

	*leaf = given->state->resultRelInfo;
	if (given->routing == NULL)
		return slot;

	*leaf = ExecFindPartition(given->state, *leaf, given->routing, slot, estate);
	map = ExecGetRootToChildMap(*leaf, estate);
	return map == NULL ? slot :
		execute_attr_map_slot(map->attrMap, slot, ExecInitExtraTupleSlot(estate, map->outdesc, &TTSOpsVirtual));
}

void
given_close(GivenRows *given)
{
	EState	   *estate = given->state->ps.state;

	if (given->routing != NULL)
		ExecCleanupTupleRouting(given->state, given->routing);
	else
		ExecCloseIndices(given->state->resultRelInfo);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);

	RestoreUserContext(&given->user);
	table_close(given->root, NoLock);
}
