/*-------------------------------------------------------------------------
 *
 * migration.c
 *	  Whether DDL is allowed in this database.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../node.h"
#include "access/xlog.h"
#include "commands/extension.h"
#include "migration.h"
#include "miscadmin.h"
#include "replication/resolution_group.h"
#include "replication/slot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#define SLOT_PREFIX "pg_retain_"

static bool local_ddl = false;

void
migration_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomBoolVariable("pg_retain.local_ddl",
							 "Lets DDL change this node of a group alone.",
							 NULL, &local_ddl, false, PGC_SUSET, 0, NULL, NULL, NULL);
	capture_init();
	objects_init();
	fitness_init();
}

/* Until the extension is updated, there is no way to migrate. */
static bool
extension_can_migrate(void)
{
	Oid			extension = get_extension_oid("pg_retain", true);

	return OidIsValid(extension) &&
		SearchSysCacheExists3(PROCNAMEARGSNSP, CStringGetDatum("_mark"),
							  PointerGetDatum(buildoidvector(NULL, 0)),
							  ObjectIdGetDatum(get_extension_schema(extension)));
}

/*
 * Has this node no peer?  One that is joining has only a slot at first.
 */
bool
migration_node_is_alone(void)
{
	bool		has_slot = false;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		has_slot |= slot->in_use && slot->data.database == MyDatabaseId &&
			strncmp(NameStr(slot->data.name), SLOT_PREFIX, strlen(SLOT_PREFIX)) == 0;
	}
	LWLockRelease(ReplicationSlotControlLock);

	return !has_slot && links_of_group() == NIL;
}

Standing
migration_standing(void)
{
	if (local_ddl || IsBinaryUpgrade || RecoveryInProgress() || GroupNodeNumber() == 0 ||
		strcmp(get_publication_name(GroupPublication(), false), GROUP_PUBLICATION) != 0)
		return STANDING_FREE;

	if (GroupMigratingNode() != 0)
		return GroupNodeIsFenced() ? STANDING_GUARDED : STANDING_MIGRATING;

	/* A dump that is being restored has the publication, but not the name. */
	if (!extension_can_migrate() || !node_has_name())
		return STANDING_FREE;

	return migration_node_is_alone() ? STANDING_ALONE : STANDING_GUARDED;
}

/*
 * Refuse a statement that no migration could pass on.
 */
void
migration_refuse(const char *detail, const char *hint)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot replicate this statement to the other nodes"),
			errdetail("%s", detail),
			hint ? errhint("%s", hint) : 0);
}

/*
 * Refuse one for want of a migration.
 */
void
migration_refuse_outside(Node *tree)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot execute %s on a node of a group outside a migration", CreateCommandName(tree)),
			GroupNodeIsFenced() ?
			errdetail("The migration that is under way runs on node %d.", GroupMigratingNode()) :
			errdetail("It would make this node differ from the others."),
			errhint("Run it through \"pg_retain migrate\".  To change this node alone, a superuser can set \"pg_retain.local_ddl\"."));
}
