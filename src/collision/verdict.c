/*-------------------------------------------------------------------------
 *
 * verdict.c
 *	  Choose the loser of a real collision, remove it and keep a record.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../history/history.h"
#include "access/nbtree.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "collision.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "replication/origin.h"
#include "replication/resolution_collision.h"
#include "replication/resolution_lookup.h"
#include "replication/resolution_marker.h"
#include "replication/resolution_write.h"
#include "replication/retention_identity.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

static TupleTableSlot *
new_slot(ResolveChange *change)
{
	return table_slot_create(change->rel, &change->edata->estate->es_tupleTable);
}

/*
 * Return a hash of the keys of the rows in a list of Collisions.
 */
uint32
collision_hash_rivals(ResolveChange *change, List *collisions)
{
	RowIdentity *identity = RowIdentityCreate(change->rel, NULL);
	TupleTableSlot *slot = new_slot(change);
	uint32		hash = 0;

	foreach_ptr(Collision, collision, collisions)
	{
		if (table_tuple_fetch_row_version(change->rel, &collision->tid, SnapshotAny, slot))
			hash = IdentityHashCombine(hash, IdentityHash(identity->columns, identity->ncolumns, slot));
	}
	return hash;
}

/* Lock a row's last version.  Returns false unless that is the one at tid. */
static bool
lock_row(ResolveChange *change, ItemPointerData tid, TupleTableSlot *slot)
{
	TM_FailureData failure;

	return table_tuple_lock(change->rel, &tid, GetActiveSnapshot(), slot, GetCurrentCommandId(true),
							LockTupleExclusive, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							&failure) == TM_Ok && !failure.traversed;
}

/*
 * Lock the rows that this one collides with, and return a ConflictTupleInfo for
 * each.  Set *hash as collision_hash_rivals() would.
 */
static List *
lock_rivals(ResolveChange *change, TupleTableSlot *slot, uint32 *hash)
{
	for (;;)
	{
		List	   *collisions = ResolutionFindCollisions(change, slot, NULL);
		List	   *rivals = NIL;
		bool		locked = true;

		foreach_ptr(Collision, collision, collisions)
		{
			ConflictTupleInfo *rival = palloc0_object(ConflictTupleInfo);
			bool		known = false;

			foreach_ptr(ConflictTupleInfo, other, rivals)
				known = known || ItemPointerEquals(&other->slot->tts_tid, &collision->tid);
			if (known)
				continue;

			rival->indexoid = collision->index;
			rival->slot = new_slot(change);
			if (!(locked = lock_row(change, collision->tid, rival->slot)))
				break;
			(void) GetTupleTransactionInfo(rival->slot, &rival->xmin, &rival->origin, &rival->ts);
			rivals = lappend(rivals, rival);
		}

		if (locked)
		{
			*hash = collision_hash_rivals(change, collisions);
			return rivals;
		}
	}
}

/*
 * Compare two rows by their keys, as every node does: the first column by name that
 * differs decides, and text goes by its bytes.
 */
static int
compare_keys(Relation key, TupleTableSlot *a, TupleTableSlot *b)
{
	const char *deciding = NULL;
	int			result = 0;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(key); i++)
	{
		AttrNumber	attnum = key->rd_index->indkey.values[i];
		const char *name = NameStr(TupleDescAttr(a->tts_tupleDescriptor, attnum - 1)->attname);
		Oid			collation = key->rd_indcollation[i];
		bool		isnull;
		int			order;

		if (OidIsValid(collation) && get_collation_isdeterministic(collation))
			collation = C_COLLATION_OID;
		order = DatumGetInt32(FunctionCall2Coll(index_getprocinfo(key, i + 1, BTORDER_PROC), collation,
												slot_getattr(a, attnum, &isnull),
												slot_getattr(b, attnum, &isnull)));
		if (order != 0 && (deciding == NULL || strcmp(name, deciding) < 0))
		{
			deciding = name;
			result = order;
		}
	}
	return result;
}

/* Record a collision of the remote row in the slot, and who has lost it. */
static void
record(ResolveChange *change, TupleTableSlot *slot, ConflictTupleInfo *rival, bool rival_lost)
{
	RemoteChange remote;
	ApplyConflict conflict = {
		.outcome = rival_lost ? CONFLICT_OUTCOME_APPLIED : CONFLICT_OUTCOME_SKIPPED,
		.localrel = change->rel,
		.targetrelid = change->edata->targetRel->localreloid,
		.searchslot = rival_lost ? rival->slot : slot,
		.remoteslot = slot,
		.conflicttuples = list_make1(rival),
	};

	GetRemoteChange(&remote);
	conflict.remote_xid = remote.xact.xid;
	conflict.remote_finish_lsn = remote.xact.finish_lsn;
	conflict.remote_commit_time = remote.xact.commit_time;

	conflict.identity_columns = conflict.remote_columns = history_stored_columns(change->rel);
	history_keep(HISTORY_COLLISION, &conflict);

	ereport(LOG,
			errmsg("unique collision on relation \"%s.%s\" in index \"%s\"",
				   get_namespace_name(RelationGetNamespace(change->rel)),
				   RelationGetRelationName(change->rel), get_rel_name(rival->indexoid)),
			rival_lost ? errdetail("The local row is removed.") : errdetail("The remote row is removed."),
			errhint("It is kept in retain.conflicts."));
}

/* Has the row's key been written here since it was last applied? */
static bool
is_overtaken(ResolveChange *change, TupleTableSlot *slot)
{
	LogicalRepRelMapEntry *entry = change->entry;
	LocalWrite	truncate = ResolutionLocalTruncate(entry->truncated_by, entry->truncated_at, change->version);
	LocalWrite	delete;

	if (LocalWriteStands(&truncate, change->version) ||
		RelationFindReplTupleByIndex(change->rel, RelationGetRelid(change->key), LockTupleKeyShare,
									 slot, new_slot(change)))
		return true;

	delete = ResolutionLookUpDeletes(change->rel, change->key, slot, false, change->version);
	return LocalWriteStands(&delete, change->version);
}

/*
 * Remove a queued row, or else the rows that it collides with.  That is a write of this
 * node, to be replicated, so the caller must restore its origin after the commit.
 */
Verdict
collision_judge(ResolveChange *change, const QueuedRow *row, TupleTableSlot *slot)
{
	TupleConstr *constr = RelationGetDescr(change->rel)->constr;
	List	   *rivals;
	uint32		hash;

	if (constr != NULL && constr->has_generated_stored)
		ExecComputeStoredGenerated(change->relinfo, change->edata->estate, slot, CMD_INSERT);

	/* Local writers have not waited for us. */
	rivals = change->key != NULL ? lock_rivals(change, slot, &hash) : NIL;
	if (rivals == NIL || hash != row->standoff.rivals || is_overtaken(change, slot))
		return VERDICT_PUT_OFF;

	/* Until now, it told the publisher's writes from the local ones. */
	replorigin_session_origin = InvalidRepOriginId;

	foreach_ptr(ConflictTupleInfo, rival, rivals)
	{
		if (compare_keys(change->key, rival->slot, slot) < 0)
		{
			if (!ResolutionLeaveMarker(change, slot, false))
				return VERDICT_PUT_OFF;
			record(change, slot, rival, false);
			return VERDICT_ROW_LOST;
		}
	}

	foreach_ptr(ConflictTupleInfo, rival, rivals)
	{
		record(change, slot, rival, true);
		ResolutionDisplaceRow(change, rival->slot);
	}
	return VERDICT_RIVALS_LOST;
}

/*
 * Rows without a key never change, so their collisions are always real.  Nor can a
 * delete be sent, so each node keeps the later row by itself, as it would if the
 * table's one unique index were its key.  Returns true if that is the local one.
 */
bool
collision_judge_keyless(ResolveChange *change, TupleTableSlot *slot)
{
	uint32		hash;

	foreach_ptr(ConflictTupleInfo, rival, lock_rivals(change, slot, &hash))
	{
		LocalWrite	local = ResolutionLookUpRow(change->rel, rival->slot, change->version);
		bool		stands = LocalWriteStands(&local, change->version);

		record(change, slot, rival, !stands);
		if (stands)
			return true;
		ResolutionDisplaceRow(change, rival->slot);
	}
	return false;
}
