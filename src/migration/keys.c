/*-------------------------------------------------------------------------
 *
 * keys.c
 *	  Keep each table's key its replica identity, as "pg_retain init" has made it.
 *
 * That is done by further statements, which are sent like any other.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "migration.h"
#include "miscadmin.h"
#include "replication/resolution_group.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

/* Is the current statement one of ours? */
static bool setting_identity = false;

/*
 * Return a table and its partitions, each after its parent.
 */
List *
with_partitions(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
		find_all_inheritors(relid, AccessShareLock, NULL) : list_make1_oid(relid);
}

static bool
can_be_key(Relation rel, Relation index)
{
	Form_pg_index form = index->rd_index;

	if (!form->indisunique || !form->indisvalid || !form->indimmediate || form->indisexclusion ||
		index->rd_rel->relam != BTREE_AM_OID ||
		RelationGetIndexPredicate(index) != NIL || RelationGetIndexExpressions(index) != NIL)
		return false;

	for (int i = 0; i < form->indnkeyatts; i++)
	{
		CompactAttribute *att = TupleDescCompactAttr(RelationGetDescr(rel), form->indkey.values[i] - 1);

		if (att->attnullability != ATTNULLABLE_VALID || att->attgenerated)
			return false;
	}
	return true;
}

/* The present key stays, unless a primary key has taken its place. */
static Oid
choose_key(Oid relid, bool prefer_primary)
{
	Relation	rel = table_open(relid, AccessShareLock);
	Oid			best = InvalidOid;
	int			best_rank = 0;

	foreach_oid(indexid, RelationGetIndexList(rel))
	{
		Relation	index = index_open(indexid, AccessShareLock);
		Form_pg_index form = index->rd_index;
		int			rank = form->indisprimary ? (prefer_primary ? -2 : 0) : form->indisreplident ? -1 : form->indnkeyatts;

		if (can_be_key(rel, index) &&
			(!OidIsValid(best) || rank < best_rank ||
			 (rank == best_rank && strcmp(RelationGetRelationName(index), get_rel_name(best)) < 0)))
		{
			best = indexid;
			best_rank = rank;
		}
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);

	return best;
}

/* Whoever has made it necessary need not own the table.  This closes it. */
static void
set_identity(Relation rel, const char *identity)
{
	char	   *sql = psprintf("ALTER TABLE ONLY %s REPLICA IDENTITY %s",
							   quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
														  RelationGetRelationName(rel)),
							   identity);
	Oid			owner = rel->rd_rel->relowner;
	Oid			user;
	int			context;

	table_close(rel, NoLock);
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(owner, context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);

	setting_identity = true;
	PG_TRY();
	{
		SPI_connect();
		if (SPI_execute(sql, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not execute \"%s\"", sql);
		SPI_finish();
	}
	PG_FINALLY();
	{
		setting_identity = false;
	}
	PG_END_TRY();

	SetUserIdAndSecContext(user, context);
}

/* Give a table, or a partition, its part of the key as its identity. */
static void
use_key(Oid relid, Oid key)
{
	Relation	rel = table_open(relid, AccessShareLock);
	TupleConstr *constr = RelationGetDescr(rel)->constr;

	foreach_oid(index, RelationGetIndexList(rel))
	{
		bool		primary = (index == RelationGetPrimaryKeyIndex(rel, false));

		if ((index != key && !list_member_oid(get_partition_ancestors(index), key)) ||
			index == RelationGetReplicaIndex(rel))
			continue;

		/* Whole rows cannot be published if they have generated columns. */
		if (primary && rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL &&
			!constr->has_generated_stored && !constr->has_generated_virtual)
			break;

		set_identity(rel, primary ? "DEFAULT" : psprintf("USING INDEX %s", quote_identifier(get_rel_name(index))));
		return;
	}
	table_close(rel, NoLock);
}

/*
 * ALTER TABLE has locked this table, and is about to begin.  An index that has only
 * become the key for want of a primary key must not stand in its way.
 */
void
keys_before(Statement *statement, Oid relid)
{
	Relation	rel;
	bool		drops_not_null = false;

	if (setting_identity || GroupPublishedAs(relid) != relid || !OidIsValid(relid))
		return;

	rel = table_open(relid, NoLock);
	statement->lacked_primary_key = !OidIsValid(RelationGetPrimaryKeyIndex(rel, true));
	foreach_node(AlterTableCmd, cmd, ((AlterTableStmt *) statement->tree)->cmds)
	{
		if (cmd->subtype == AT_DropNotNull)
			drops_not_null |= bms_is_member(get_attnum(relid, cmd->name) - FirstLowInvalidHeapAttributeNumber,
											RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_IDENTITY_KEY));
	}
	table_close(rel, NoLock);

	foreach_oid(member, statement->lacked_primary_key && drops_not_null ?
				with_partitions(relid) : NIL)
		set_identity(table_open(member, AccessExclusiveLock), "DEFAULT");
}

void
keys_after(Statement *statement)
{
	foreach_oid(relid, setting_identity ? NIL : statement->tables)
	{
		Oid			root = GroupPublishedAs(relid);
		Oid			key = OidIsValid(root) ? choose_key(root, statement->lacked_primary_key) : InvalidOid;

		foreach_oid(member, OidIsValid(key) ? with_partitions(relid) : NIL)
			use_key(member, key);
	}
}

/*
 * A unique index whose concurrent build has failed is on one node only, and must not
 * come to life there.
 */
void
keys_check_reindex(ReindexStmt *stmt)
{
	Oid			named = stmt->relation != NULL ? RangeVarGetRelid(stmt->relation, NoLock, true) : InvalidOid;
	Relation	catalog;
	SysScanDesc scan;
	HeapTuple	tuple;

	/* Then only an index that is named is built if it is invalid. */
	foreach_node(DefElem, option, stmt->kind != REINDEX_OBJECT_INDEX ? stmt->params : NIL)
	{
		if (strcmp(option->defname, "concurrently") == 0 && defGetBoolean(option))
			return;
	}

	catalog = table_open(IndexRelationId, AccessShareLock);
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

		if (index->indisunique && !index->indisvalid && get_rel_relkind(index->indexrelid) == RELKIND_INDEX &&
			OidIsValid(GroupPublishedAs(index->indrelid)) &&
			(stmt->relation == NULL || named == index->indexrelid || named == index->indrelid ||
			 list_member_oid(get_partition_ancestors(index->indrelid), named)))
			migration_refuse(psprintf("It would make unique index \"%s\" valid, which a failed build has left on this node alone.",
									  get_rel_name(index->indexrelid)),
							 "Drop that index.");
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}
