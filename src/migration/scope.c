/*-------------------------------------------------------------------------
 *
 * scope.c
 *	  Whom a statement concerns, as far as can be told before it runs.
 *
 * Nothing is locked here.  In doubt a statement concerns the schema, and what it
 * turns out to have done decides; see objects.c.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "migration.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/*
 * This reads no catalog, so it will do for any statement at any time.
 */
bool
scope_may_be_ddl(Node *tree)
{
	/* What these go on to execute comes by again. */
	if (IsA(tree, ExecuteStmt) || IsA(tree, PrepareStmt))
		return false;
	return GetCommandLogLevel(tree) == LOGSTMT_DDL;
}

static Oid
find(RangeVar *relation)
{
	return RangeVarGetRelid(relation, NoLock, true);
}

/* Is this an index that no row can violate, or what a failed build has left? */
static bool
is_plain_index(Oid relid)
{
	HeapTuple	tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(relid));
	Form_pg_index index = HeapTupleIsValid(tuple) ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

	return index != NULL &&
		(!(index->indisunique || index->indisexclusion) ||
		 (!index->indisvalid && get_rel_relkind(relid) == RELKIND_INDEX));
}

/* That of changing a relation, which takes at most the given one. */
static Scope
scope_of_relation(RangeVar *relation, ObjectType type, Scope most)
{
	Oid			relid = find(relation);

	/* Another node may have an index that we lack. */
	if (!OidIsValid(relid))
		return type == OBJECT_INDEX ? SCOPE_TUNING : most;
	if (isTempNamespace(get_rel_namespace(relid)))
		return SCOPE_NODE;
	return is_plain_index(relid) ? SCOPE_TUNING : most;
}

static Scope
scope_of_new_relation(RangeVar *relation)
{
	return relation->relpersistence == RELPERSISTENCE_TEMP ||
		isTempNamespace(RangeVarGetCreationNamespace(relation)) ? SCOPE_NODE : SCOPE_SCHEMA;
}

static Scope
scope_of_name(ObjectType type, Node *name)
{
	switch (type)
	{
		case OBJECT_DATABASE:
		case OBJECT_PARAMETER_ACL:
		case OBJECT_ROLE:
		case OBJECT_TABLESPACE:
			return SCOPE_SERVER;
		case OBJECT_LARGEOBJECT:
		case OBJECT_PUBLICATION:
		case OBJECT_SUBSCRIPTION:
			return SCOPE_NODE;
		case OBJECT_STATISTIC_EXT:
			return SCOPE_TUNING;
		case OBJECT_EXTENSION:
			return name != NULL && strcmp(strVal(name), "pg_retain") == 0 ? SCOPE_NODE : SCOPE_SCHEMA;
		case OBJECT_INDEX:
		case OBJECT_SEQUENCE:
		case OBJECT_TABLE:
		case OBJECT_VIEW:
			return name == NULL ? SCOPE_SCHEMA :
				scope_of_relation(makeRangeVarFromNameList(castNode(List, name)), type, SCOPE_SCHEMA);
		default:
			return SCOPE_SCHEMA;
	}
}

static Scope
scope_of_alter_table(AlterTableStmt *stmt)
{
	/* The options of a view say who may see what. */
	bool		tuning = get_rel_relkind(find(stmt->relation)) != RELKIND_VIEW;

	foreach_node(AlterTableCmd, cmd, stmt->cmds)
	{
		switch (cmd->subtype)
		{
			case AT_ClusterOn:
			case AT_DropCluster:
			case AT_ResetOptions:
			case AT_ResetRelOptions:
			case AT_SetCompression:
			case AT_SetOptions:
			case AT_SetRelOptions:
			case AT_SetStatistics:
			case AT_SetStorage:
			case AT_SetTableSpace:
				break;
			default:
				tuning = false;
		}
	}
	return scope_of_relation(stmt->relation, stmt->objtype, tuning ? SCOPE_TUNING : SCOPE_SCHEMA);
}

static Scope
scope_of_drop(DropStmt *stmt)
{
	Scope		most = SCOPE_NODE;

	foreach_ptr(Node, name, stmt->objects)
	{
		Scope		scope = scope_of_name(stmt->removeType, name);

		most = Max(most, scope);
	}
	return most;
}

Scope
scope_of(Node *tree)
{
	switch (nodeTag(tree))
	{
		case T_AlterDatabaseRefreshCollStmt:
		case T_AlterPublicationStmt:
		case T_AlterSubscriptionStmt:
		case T_AlterSystemStmt:
		case T_AlterTableMoveAllStmt:
		case T_ClusterStmt:
		case T_CreatePublicationStmt:
		case T_CreateSubscriptionStmt:
		case T_CreatedbStmt:
		case T_DropSubscriptionStmt:
		case T_DropdbStmt:
			return SCOPE_NODE;

		case T_AlterDatabaseSetStmt:
		case T_AlterDatabaseStmt:
		case T_AlterRoleSetStmt:
		case T_AlterRoleStmt:
		case T_AlterTableSpaceOptionsStmt:
		case T_CreateRoleStmt:
		case T_CreateTableSpaceStmt:
		case T_DropRoleStmt:
		case T_DropTableSpaceStmt:
		case T_GrantRoleStmt:
			return SCOPE_SERVER;

		case T_AlterStatsStmt:
		case T_CreateStatsStmt:
		case T_RefreshMatViewStmt:
			return SCOPE_TUNING;

		case T_CreateStmt:
			return scope_of_new_relation(((CreateStmt *) tree)->relation);
		case T_CreateTableAsStmt:
			return scope_of_new_relation(((CreateTableAsStmt *) tree)->into->rel);
		case T_CreateSeqStmt:
			return scope_of_new_relation(((CreateSeqStmt *) tree)->sequence);
		case T_ViewStmt:
			return scope_of_new_relation(((ViewStmt *) tree)->view);
		case T_IndexStmt:
			return scope_of_relation(((IndexStmt *) tree)->relation, OBJECT_TABLE,
									 ((IndexStmt *) tree)->unique ? SCOPE_SCHEMA : SCOPE_TUNING);
		case T_AlterTableStmt:
			return scope_of_alter_table((AlterTableStmt *) tree);
		case T_DropStmt:
			return scope_of_drop((DropStmt *) tree);
		case T_RenameStmt:
			if (((RenameStmt *) tree)->relation != NULL)
				return scope_of_relation(((RenameStmt *) tree)->relation,
										 ((RenameStmt *) tree)->renameType, SCOPE_SCHEMA);
			return scope_of_name(((RenameStmt *) tree)->renameType, NULL);
		case T_AlterOwnerStmt:
			return scope_of_name(((AlterOwnerStmt *) tree)->objectType, NULL);
		case T_GrantStmt:
			return scope_of_name(((GrantStmt *) tree)->objtype, NULL);
		case T_CommentStmt:
			return scope_of_name(((CommentStmt *) tree)->objtype, ((CommentStmt *) tree)->object);
		case T_SecLabelStmt:
			return scope_of_name(((SecLabelStmt *) tree)->objtype, ((SecLabelStmt *) tree)->object);
		case T_AlterExtensionStmt:
			return scope_of_name(OBJECT_EXTENSION, (Node *) makeString(((AlterExtensionStmt *) tree)->extname));

		case T_ExplainStmt:
			tree = castNode(Query, ((ExplainStmt *) tree)->query)->utilityStmt;
			return tree != NULL && IsA(tree, CreateTableAsStmt) ? scope_of(tree) : SCOPE_SCHEMA;
		default:
			return SCOPE_SCHEMA;
	}
}

/*
 * Can a statement on the schema be refused without running it?  That spares a table
 * the lock and the scan.  The others are quick, or may have nothing to do.
 */
bool
scope_surely_changes(Node *tree)
{
	switch (nodeTag(tree))
	{
		case T_AlterTableStmt:
			foreach_node(AlterTableCmd, cmd, ((AlterTableStmt *) tree)->cmds)
			{
				if (!cmd->missing_ok)
					return OidIsValid(find(((AlterTableStmt *) tree)->relation));
			}
			return false;
		case T_IndexStmt:
			{
				IndexStmt  *stmt = (IndexStmt *) tree;

				return !stmt->if_not_exists ||
					!OidIsValid(get_relname_relid(stmt->idxname, get_rel_namespace(find(stmt->relation))));
			}
		case T_CreateTableAsStmt:
			return !((CreateTableAsStmt *) tree)->if_not_exists ||
				!OidIsValid(find(((CreateTableAsStmt *) tree)->into->rel));
		case T_DropStmt:
			return ((DropStmt *) tree)->removeType == OBJECT_INDEX;
		default:
			return false;
	}
}

/*
 * Is this CREATE TABLE AS or SELECT INTO?
 */
bool
is_table_from_query(Node *tree)
{
	return IsA(tree, CreateTableAsStmt) && ((CreateTableAsStmt *) tree)->objtype == OBJECT_TABLE;
}

/*
 * Make a statement that drops an index or detaches a partition do that in one
 * transaction.
 */
void
end_concurrency(Node *tree)
{
	if (IsA(tree, DropStmt))
		((DropStmt *) tree)->concurrent = false;

	foreach_node(AlterTableCmd, cmd, IsA(tree, AlterTableStmt) ? ((AlterTableStmt *) tree)->cmds : NIL)
	{
		if (cmd->subtype == AT_DetachPartition)
			castNode(PartitionCmd, cmd->def)->concurrent = false;
	}
}
