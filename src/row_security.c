/*-------------------------------------------------------------------------
 *
 * row_security.c
 *	  Row security for row versions that no query can see.
 *
 * The rewriter gives us the conditions that it would put on a SELECT from the
 * table.  We plan them as "SELECT WHERE conditions", with a parameter in the
 * place of the table's row, and run that once per row.  Policies may contain
 * subqueries, so evaluating them as plain expressions would not do.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "retained.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "rewrite/rowsecurity.h"
#include "row_security.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define PARAM_ROW		1
#define PARAM_TABLEOID	2

struct RowFilter
{
	Relation	rel;
	PlannedStmt *plan;
};

/* What logs and statistics show as the text of our query */
static const char query_text[] = "/* row security of retain.deleted_rows */";

/*
 * Return the numbers of the columns that the policies for reading a table look
 * at, in a leaf that is the table or a partition of it.
 */
Bitmapset *
policy_columns(Relation rel, Relation leaf)
{
	Bitmapset  *columns = NULL;

	if (rel->rd_rsdesc == NULL)
		return NULL;

	foreach_ptr(RowSecurityPolicy, policy, rel->rd_rsdesc->policies)
	{
		if (policy->polcmd != ACL_SELECT_CHR && policy->polcmd != '*')
			continue;

		foreach_node(Var, var, pull_vars_of_level((Node *) policy->qual, 0))
		{
			Form_pg_attribute att;

			if (var->varattno < 0)
				continue;
			if (var->varattno == InvalidAttrNumber)
				return listed_columns(leaf, NULL);

			att = TupleDescAttr(RelationGetDescr(rel), var->varattno - 1);
			if (att->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
				return listed_columns(leaf, NULL);
			columns = bms_add_member(columns, get_attnum(RelationGetRelid(leaf), NameStr(att->attname)));
		}
	}
	return columns;
}

static bool
has_row_security(Oid relid)
{
	HeapTuple	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	return HeapTupleIsValid(tuple) && ((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity;
}

/*
 * Likewise for the policies of a leaf and of all tables above it.  Those are
 * normally locked first, so rather than wait for one we assume the worst.
 */
Bitmapset *
all_policy_columns(Relation leaf)
{
	Bitmapset  *columns = policy_columns(leaf, leaf);

	foreach_oid(relid, leaf->rd_rel->relispartition ?
				get_partition_ancestors(RelationGetRelid(leaf)) : NIL)
	{
		Relation	ancestor;

		if (!has_row_security(relid))
			continue;
		if (!ConditionalLockRelationOid(relid, AccessShareLock))
			return listed_columns(leaf, NULL);

		ancestor = table_open(relid, NoLock);
		columns = bms_join(columns, policy_columns(ancestor, leaf));
		table_close(ancestor, AccessShareLock);
	}
	return columns;
}

static Expr *
make_param(int id, Oid type)
{
	Param	   *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = id;
	param->paramtype = type;
	param->paramtypmod = -1;
	param->location = -1;
	return (Expr *) param;
}

static void
set_param(ParamListInfo params, int id, Oid type, Datum value)
{
	ParamExternData *param = &params->params[id - 1];

	param->value = value;
	param->isnull = false;
	param->pflags = 0;
	param->ptype = type;
}

static Node *
var_to_param(Var *var, replace_rte_variables_context *context)
{
	Relation	rel = context->callback_arg;
	Expr	   *row = make_param(PARAM_ROW, RelationGetForm(rel)->reltype);
	FieldSelect *field;

	if (var->varattno == InvalidAttrNumber)
		return (Node *) row;
	if (var->varattno == TableOidAttributeNumber)
		return (Node *) make_param(PARAM_TABLEOID, OIDOID);
	if (var->varattno < 0)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot apply the row-level security policies of table \"%s\" to deleted rows",
					   RelationGetRelationName(rel)),
				errdetail("A policy uses a system column other than tableoid."));

	field = makeNode(FieldSelect);
	field->arg = row;
	field->fieldnum = var->varattno;
	field->resulttype = var->vartype;
	field->resulttypmod = var->vartypmod;
	field->resultcollid = var->varcollid;
	return (Node *) field;
}

/* Return "SELECT FROM rel" as the rewriter leaves it. */
static Query *
rewritten_select(Relation rel)
{
	ParseState *pstate = make_parsestate(NULL);
	Query	   *query = makeNode(Query);

	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock,
												   NULL, false, true),
					 true, false, false);
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = pstate->p_rtable;
	query->rteperminfos = pstate->p_rteperminfos;
	query->jointree = makeFromExpr(pstate->p_joinlist, NULL);
	free_parsestate(pstate);

	return linitial_node(Query, QueryRewrite(query));
}

/*
 * Prepare to test rows against the policies that bind the current user.
 * Returns NULL if there are none.  The table must stay open.
 */
RowFilter *
row_filter_create(Relation rel)
{
	RowFilter  *filter;
	Query	   *select;
	Query	   *query;
	Node	   *quals;

	if (check_enable_rls(RelationGetRelid(rel), InvalidOid, false) != RLS_ENABLED)
		return NULL;

	select = rewritten_select(rel);
	quals = (Node *) make_ands_explicit(linitial_node(RangeTblEntry, select->rtable)->securityQuals);
	quals = expand_generated_columns_in_expr(quals, rel, 1);

	query = makeNode(Query);
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->hasSubLinks = select->hasSubLinks;
	query->hasRowSecurity = true;
	query->jointree = makeFromExpr(NIL,
								   replace_rte_variables(quals, 1, 0, var_to_param, rel,
														 &query->hasSubLinks));

	filter = palloc_object(RowFilter);
	filter->rel = rel;
	filter->plan = pg_plan_query(query, query_text, 0, NULL);
	return filter;
}

/*
 * Could the user select this row, if it were live?  It has the column layout
 * of the filter's table, and is stored in that table or in a partition of it.
 */
bool
row_filter_passes(RowFilter *filter, HeapTuple tuple, Oid tableoid)
{
	ParamListInfo params = makeParamList(2);
	QueryDesc  *desc;
	bool		passes;

	set_param(params, PARAM_ROW, RelationGetForm(filter->rel)->reltype,
			  heap_copy_tuple_as_datum(tuple, RelationGetDescr(filter->rel)));
	set_param(params, PARAM_TABLEOID, OIDOID, ObjectIdGetDatum(tableoid));

	desc = CreateQueryDesc(filter->plan, query_text, GetActiveSnapshot(),
						   InvalidSnapshot, None_Receiver, params, NULL, 0);
	ExecutorStart(desc, 0);
	ExecutorRun(desc, ForwardScanDirection, 0);
	passes = desc->estate->es_processed > 0;
	ExecutorFinish(desc);
	ExecutorEnd(desc);
	FreeQueryDesc(desc);

	return passes;
}
