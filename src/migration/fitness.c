/*-------------------------------------------------------------------------
 *
 * fitness.c
 *	  Refuse to leave a table in a shape that the other nodes could not apply changes to.
 *
 * A table can pass through such a shape within a transaction.  So it is checked when
 * it is written to, and before the commit.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "migration.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "replication/logicalrelation.h"
#include "replication/resolution_group.h"
#include "replication/resolution_table.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/rls.h"

#define APPLY_RIGHTS (ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE | ACL_TRUNCATE)

/* The tables that this transaction's DDL has affected, and those yet to check */
static List *watched = NIL;
static List *unchecked = NIL;

/* Has it run DDL that relies on there being no other node? */
static bool was_alone = false;

static void
refuse(Oid relid, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("table \"%s\" could not be replicated in this shape", get_rel_name(relid)),
			errdetail("%s", detail),
			errhint("If a later statement mends that, run both in one transaction, and write no rows in between."));
}

/* Return the columns of a table's key, by their numbers in another table. */
static Bitmapset *
key_columns(Relation rel, Oid numbered_as)
{
	Oid			key = GetRelationIdentityOrPK(rel);
	Bitmapset  *columns = NULL;
	Relation	index;

	if (!OidIsValid(key))
		return NULL;

	index = index_open(key, AccessShareLock);
	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
		columns = bms_add_member(columns,
								 get_attnum(numbered_as, get_attname(RelationGetRelid(rel),
																	 index->rd_index->indkey.values[i], false)));
	index_close(index, AccessShareLock);
	return columns;
}

static bool
stores_own_oid(Relation rel)
{
	Bitmapset  *used = NULL;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		if (TupleDescAttr(RelationGetDescr(rel), i)->attgenerated)
			pull_varattnos(TupleDescGetDefault(RelationGetDescr(rel), i + 1), 1, &used);
	}
	return bms_is_member(TableOidAttributeNumber - FirstLowInvalidHeapAttributeNumber, used);
}

static void
check_member(Relation rel, Relation root)
{
	Oid			relid = RelationGetRelid(rel);
	Oid			rootid = RelationGetRelid(root);

	if (!RelationIsPermanent(rel))
		refuse(relid, "It is unlogged, but a partition of a table that is replicated.");

	if (check_enable_rls(relid, root->rd_rel->relowner, true) == RLS_ENABLED)
		refuse(relid, "It forces row security on its owner, as whom changes are applied.");

	foreach_oid(index, rel->rd_rel->relkind == RELKIND_RELATION ? RelationGetIndexList(rel) : NIL)
	{
		if (get_rel_relispartition(index) && !get_index_isvalid(index))
			refuse(relid, psprintf("Its index \"%s\" is what a failed build has left, and the other nodes lack it.",
								   get_rel_name(index)));
	}

	if (stores_own_oid(rel))
		refuse(relid, "It generates a column from tableoid, which differs on each node.");

	if (pg_class_aclmask(relid, root->rd_rel->relowner, APPLY_RIGHTS, ACLMASK_ALL) != APPLY_RIGHTS)
		refuse(relid, psprintf("Changes are applied as role \"%s\", which lacks a privilege to read or write it.",
							   GetUserNameFromId(root->rd_rel->relowner, false)));

	if (rel->rd_rel->relkind == RELKIND_RELATION && !bms_equal(key_columns(rel, rootid), key_columns(root, rootid)))
		refuse(relid, psprintf("It has another key than table \"%s\", of which it is a partition.",
							   RelationGetRelationName(root)));

	foreach_node(ForeignKeyCacheInfo, key, copyObject(RelationGetFKeyList(rel)))
	{
		if (get_rel_relkind(key->confrelid) == RELKIND_RELATION && !OidIsValid(GroupPublishedAs(key->confrelid)))
			refuse(relid, psprintf("It refers to table \"%s\", which is not replicated.", get_rel_name(key->confrelid)));
	}
}

/* Return the published table that this is, or is a partition of, whatever its kind. */
static Oid
root_of(Oid relid)
{
	Oid			root = GroupPublishedAs(relid);
	char		relkind = get_rel_relkind(relid);

	if (!OidIsValid(root) && (relkind == RELKIND_RELATION || relkind == RELKIND_FOREIGN_TABLE) &&
		get_rel_relispartition(relid))
		root = GroupPublishedAs(get_partition_parent(relid, true));
	return root;
}

static void
check_table(Oid relid)
{
	Subscription link = {.resolvecollisions = true};
	ResolutionCheck check = {.sub = &link};
	Relation	root;

	if (!OidIsValid(root_of(relid)))
		return;

	ResolutionCheckTable(&check, relid);
	foreach_ptr(ResolutionProblem, problem, check.problems)
		refuse(problem->relid, problem->detail);

	root = table_open(root_of(relid), AccessShareLock);
	foreach_oid(member, with_partitions(relid))
	{
		Relation	rel = table_open(member, AccessShareLock);

		check_member(rel, root);
		table_close(rel, NoLock);
	}
	table_close(root, NoLock);
}

/*
 * A statement has affected these tables.
 */
void
fitness_watch(List *relids)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

	watched = list_concat(watched, relids);
	unchecked = list_concat(unchecked, relids);
	MemoryContextSwitchTo(old);

	was_alone |= current_statement->standing == STANDING_ALONE;
}

/*
 * This table is about to be written to.
 */
void
fitness_require(Oid relid)
{
	Oid			root = unchecked != NIL ? GroupPublishedAs(relid) : InvalidOid;

	foreach_oid(other, OidIsValid(root) ? unchecked : NIL)
	{
		if (root_of(other) == root)
		{
			check_table(other);
			unchecked = foreach_delete_current(unchecked, other);
		}
	}
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		list_sort(watched, list_oid_cmp);
		list_deduplicate_oid(watched);
		foreach_oid(relid, watched)
			check_table(relid);

		/* A slot that is made from now on waits for our end. */
		if (was_alone && !migration_node_is_alone())
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot change the schema while another node is joining"),
					errhint("When it has joined, use \"pg_retain migrate\"."));
	}
	watched = unchecked = NIL;
	was_alone = false;
}

/* A rollback can bring back a shape that was never checked. */
static void
end_subtransaction(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && watched != NIL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

		list_free(unchecked);
		unchecked = list_copy(watched);
		MemoryContextSwitchTo(old);
	}
}

void
fitness_init(void)
{
	RegisterXactCallback(end_transaction, NULL);
	RegisterSubXactCallback(end_subtransaction, NULL);
}
