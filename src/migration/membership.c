/*-------------------------------------------------------------------------
 *
 * membership.c
 *	  Tables that join or leave the group by a statement.
 *
 * Each node puts such a table into its publication and its links at once.  No refresh
 * is needed, since the table has the same rows everywhere.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_subscription_rel.h"
#include "migration.h"
#include "nodes/makefuncs.h"
#include "replication/resolution_group.h"
#include "replication/resolution_names.h"
#include "replication/resolution_notice.h"
#include "replication/retention_enroll.h"
#include "replication/worker_internal.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static bool
is_member(Oid relid)
{
	return OidIsValid(GroupPublishedAs(relid));
}

/* Return the table's own entry in the publication, if it has one. */
static Oid
publication_entry(Oid relid)
{
	return GetSysCacheOid2(PUBLICATIONRELMAP, Anum_pg_publication_rel_oid,
						   ObjectIdGetDatum(relid), ObjectIdGetDatum(GroupPublication()));
}

static void
set_membership(Oid relid, bool joins)
{
	PublicationRelInfo table = {table_open(relid, AccessExclusiveLock)};
	ObjectAddress entry = {PublicationRelRelationId, publication_entry(relid), 0};

	if (joins)
		publication_add_relation(GroupPublication(), &table, true);
	else if (OidIsValid(entry.objectId))
		performDeletion(&entry, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();

	foreach_ptr(Subscription, link, links_of_group())
	{
		XLogRecPtr	lsn;

		if (!joins)
			RemoveSubscriptionRel(link->oid, relid);
		else if (GetSubscriptionRelState(link->oid, relid, &lsn) == SUBREL_STATE_UNKNOWN)
			AddSubscriptionRelState(link->oid, relid, SUBREL_STATE_READY, InvalidXLogRecPtr, true);
	}
	RetentionReconcileTable(relid);
	table_close(table.relation, NoLock);
}

static void
set_everywhere(Statement *statement, Oid relid, bool joins)
{
	set_membership(relid, joins);
	statement->tables = lappend_oid(statement->tables, relid);

	if (statement->standing == STANDING_MIGRATING)
		ResolutionSendNotice(joins ? JOIN_NOTICE : LEAVE_NOTICE,
							 list_make3(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid),
										psprintf("%u", relid)));
}

void
membership_receive(bool joins, List *fields)
{
	Oid			relid = RangeVarGetRelid(makeRangeVar(linitial(fields), lsecond(fields), -1), AccessExclusiveLock, false);

	set_membership(relid, joins);
	if (joins)
		ResolutionPairTable(MySubscription->oid, relid, atooid(lthird(fields)), false);
}

/* Return the table that an ALTER TABLE attaches, or detaches, if any. */
static Oid
partition_of(Node *tree, bool attached)
{
	AlterTableCmd *cmd = IsA(tree, AlterTableStmt) ? linitial(((AlterTableStmt *) tree)->cmds) : NULL;

	if (cmd == NULL || (attached ? cmd->subtype != AT_AttachPartition :
						cmd->subtype != AT_DetachPartition && cmd->subtype != AT_DetachPartitionFinalize))
		return InvalidOid;
	return RangeVarGetRelid(castNode(PartitionCmd, cmd->def)->name, NoLock, true);
}

static void
refuse_own_rows(Oid relid)
{
	migration_refuse(psprintf("Table \"%s\" is not replicated, so each node has its own rows.", get_rel_name(relid)),
					 "Create a new table, and insert the rows into that.");
}

/*
 * ALTER TABLE has locked this table, and is about to begin.
 */
void
membership_before(Statement *statement, Oid relid)
{
	Oid			attached = partition_of(statement->tree, true);

	if (is_member(relid))
		statement->detached = partition_of(statement->tree, false);
	if (statement->standing != STANDING_MIGRATING)
		return;

	if (is_member(relid) && OidIsValid(attached) && !is_member(attached))
		refuse_own_rows(attached);

	foreach_node(AlterTableCmd, cmd, ((AlterTableStmt *) statement->tree)->cmds)
	{
		if (cmd->subtype == AT_SetLogged && get_rel_relkind(relid) == RELKIND_RELATION &&
			get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED)
			refuse_own_rows(relid);
	}
}

/* A new partition goes with its table, whose partitions can be members one by one. */
static bool
should_join(Oid relid)
{
	char		relkind = get_rel_relkind(relid);

	if ((relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE) || is_member(relid) ||
		get_rel_persistence(relid) != RELPERSISTENCE_PERMANENT ||
		OidIsValid(getExtensionOfObject(RelationRelationId, relid)))
		return false;
	if (!get_rel_relispartition(relid))
		return true;

	foreach_oid(relative, find_all_inheritors(llast_oid(get_partition_ancestors(relid)), NoLock, NULL))
	{
		if (is_member(relative))
			return relkind == RELKIND_RELATION;
	}
	return false;
}

void
membership_after(Statement *statement)
{
	Oid			attached = partition_of(statement->tree, true);

	foreach_ptr(ObjectAddress, object, statement->created)
	{
		if (object->classId == RelationRelationId && object->objectSubId == 0 && should_join(object->objectId))
			set_everywhere(statement, object->objectId, true);
	}

	if (OidIsValid(statement->detached) && !is_member(statement->detached))
		set_everywhere(statement, statement->detached, true);
	if (OidIsValid(publication_entry(attached)) && GroupPublishedAs(attached) != attached)
		set_everywhere(statement, attached, false);
}

/*
 * No publication sends the TRUNCATE of a partition without its table's.
 */
void
membership_check_truncate(TruncateStmt *stmt)
{
	List	   *relids = NIL;

	foreach_node(RangeVar, relation, stmt->relations)
		relids = lappend_oid(relids, RangeVarGetRelid(relation, NoLock, true));

	foreach_oid(relid, relids)
	{
		if (is_member(relid) && !list_member_oid(relids, GroupPublishedAs(relid)))
			migration_refuse(psprintf("It truncates partition \"%s\" without the rest of its table.", get_rel_name(relid)),
							 "Use DELETE, or drop the partition in a migration.");
	}
}
