/*-------------------------------------------------------------------------
 *
 * retry.c
 *	  Put colliding rows into the queue, and apply them again.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../links.h"
#include "../orphans/orphans.h"
#include "access/table.h"
#include "access/xact.h"
#include "collision.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/resolution_apply.h"
#include "replication/resolution_group.h"
#include "replication/resolution_peer.h"
#include "replication/resolution_truncate.h"
#include "replication/retention_divergence.h"
#include "replication/retention_rel.h"
#include "replication/retention_round.h"
#include "replication/worker_internal.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* The publisher must hear from us while we work off a long queue. */
#define ROWS_BETWEEN_KEEPALIVES 1000

/* While that is to no avail, rest so many times as long as it takes. */
#define REST_FACTOR 10

/* Something to be done with a queued row, and its result */
typedef struct Visit
{
	QueuedRow  *row;
	void		(*action) (struct Visit *visit, ApplyExecutionData *edata, TupleTableSlot *slot);
	Verdict		verdict;
} Visit;

/* That of the row which the current change has taken out of the queue */
static Standoff last_standoff;
static bool retrying = false;

/* The row that was queued last */
static QueuedRow *requeued;

/* The rows from this ID on are of the remote transaction in progress; or 0 */
static int64 first_of_transaction = 0;

/*
 * See ResolutionRoutine for these two.
 */
TupleTableSlot *
collision_supersede(ResolveChange *change, TupleTableSlot *keyslot)
{
	TupleTableSlot *slot;
	QueuedRow  *row = retrying ? NULL : queue_find(change, keyslot, &slot);

	if (row == NULL)
		return NULL;

	last_standoff = row->standoff;
	queue_remove(row);
	return slot;
}

bool
collision_withhold(ResolveChange *change, TupleTableSlot *slot, List *collisions)
{
	Standoff	standoff;

	if (change->key == NULL)
		return collision_judge_keyless(change, slot);

	/* Two rows that are updated all the time must get their verdict too. */
	standoff.rivals = collision_hash_rivals(change, collisions);
	standoff.since = GetCurrentTimestamp();
	if ((retrying || change->withheld != NULL) && standoff.rivals == last_standoff.rivals)
		standoff.since = Min(standoff.since, last_standoff.since);

	if (!retrying && first_of_transaction == 0)
		first_of_transaction = queue_next_id();
	requeued = queue_add(change, slot, standoff);
	return true;
}

/* Describe a leaf table as if the publisher had just the same. */
static LogicalRepRelMapEntry *
map_onto_itself(Relation rel, Oid subscribed_as)
{
	LogicalRepRelMapEntry *entry = palloc0_object(LogicalRepRelMapEntry);
	LogicalRepRelation *remote = &entry->remoterel;
	TupleDesc	desc = RelationGetDescr(rel);

	remote->nspname = get_namespace_name(RelationGetNamespace(rel));
	remote->relname = pstrdup(RelationGetRelationName(rel));
	remote->attnames = palloc_array(char *, desc->natts);

	entry->localrel = rel;
	entry->localreloid = subscribed_as;
	entry->localindexoid = GetRelationIdentityOrPK(rel);
	entry->attrmap = make_attrmap(desc->natts);
	entry->resolvable = true;
	entry->truncated_by = ResolutionLastTruncate(MySubscription->oid, subscribed_as, &entry->truncated_at);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);

		entry->attrmap->attnums[i] = att->attisdropped || att->attgenerated ? -1 : remote->natts;
		if (entry->attrmap->attnums[i] >= 0)
			remote->attnames[remote->natts++] = pstrdup(NameStr(att->attname));
	}
	return entry;
}

static void
visit_in_table(ApplyExecutionData *edata, void *arg)
{
	Visit	   *visit = arg;
	Relation	rel = edata->targetRel->localrel;
	TupleTableSlot *slot = queue_table_fetch(visit->row, rel, edata->estate);

	if (slot != NULL && rel->rd_rel->relispartition &&
		!ExecPartitionCheck(edata->targetRelInfo, slot, edata->estate, false))
	{
		DivergenceNote(MySubscription->oid, visit->row->subscribed_as, DIVERGENCE_QUEUE_LOST);
		slot = NULL;
	}

	if (slot != NULL)
		visit->action(visit, edata, slot);
	else
		queue_remove(visit->row);
}

static void
describe_visit(void *arg)
{
	errcontext("resolving a unique collision in relation \"%s\"", (char *) arg);
}

/*
 * Carry out a visit as the table's owner.  If the row has no place any more, remove
 * it instead.  A table that has left the subscription has its own record of that.
 */
static void
run_visit(Visit *visit)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "queued row",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	RemoteTransaction xact = visit->row->xact;
	Relation	rel = try_table_open(visit->row->relid, RowExclusiveLock);

	if (rel != NULL && RelationRetentionGetHolder(rel, MySubscription->oid) != NULL)
	{
		LogicalRepRelMapEntry *entry = map_onto_itself(rel, visit->row->subscribed_as);
		ErrorContextCallback callback = {error_context_stack, describe_visit, entry->remoterel.relname};

		error_context_stack = &callback;
		apply_out_of_turn(&xact, entry, visit_in_table, visit);
		error_context_stack = callback.previous;
	}
	else
	{
		if (get_rel_relkind(visit->row->subscribed_as) == RELKIND_PARTITIONED_TABLE)
			DivergenceNoteLocal(visit->row->subscribed_as, DIVERGENCE_QUEUE_LOST);
		PushActiveSnapshot(GetTransactionSnapshot());
		queue_remove(visit->row);
		PopActiveSnapshot();
	}

	if (rel != NULL)
		table_close(rel, NoLock);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

static void
apply_again(Visit *visit, ApplyExecutionData *edata, TupleTableSlot *slot)
{
	RemoteTransaction xact = visit->row->xact;

	last_standoff = visit->row->standoff;
	queue_remove(visit->row);

	retrying = true;
	ResolveInsert(&xact, edata, slot, NULL);
	retrying = false;
}

/* Apply a row again.  If it still collides, return its new place in the queue. */
static QueuedRow *
retry(QueuedRow *row)
{
	Visit		visit = {row, apply_again};

	requeued = NULL;
	run_visit(&visit);
	return requeued;
}

/*
 * The values that a transaction swaps are all free by its end.
 */
void
collision_before_commit(void)
{
	if (first_of_transaction != 0)
	{
		foreach_ptr(QueuedRow, row, queue_rows_from(first_of_transaction))
			(void) retry(row);
		first_of_transaction = 0;
	}
	queue_note_state();
}

static void
commit(void)
{
	orphans_before_commit();
	queue_note_state();
	CommitTransactionCommand();
}

/* Retry in a transaction that bears the row's own commit time. */
static QueuedRow *
retry_alone(QueuedRow *row)
{
	TimestampTz time = row->xact.commit_time;

	StartTransactionCommand();
	row = retry(row);
	replorigin_session_origin_timestamp = time;
	commit();

	return row;
}

static void
judge(Visit *visit, ApplyExecutionData *edata, TupleTableSlot *slot)
{
	ResolveChange change = {.edata = edata,.version = ResolutionRemoteVersion(&visit->row->xact)};

	(void) ResolutionRouteChange(&change, slot);
	visit->verdict = collision_judge(&change, visit->row, slot);
	ResolutionFinishChange(&change);

	if (visit->verdict == VERDICT_ROW_LOST)
		queue_remove(visit->row);
}

/* End a real collision.  That leaves our origin for the rest of the transaction. */
static Verdict
settle(QueuedRow *row)
{
	RepOriginId origin = replorigin_session_origin;
	Visit		visit = {row, judge, VERDICT_ROW_LOST};

	INJECTION_POINT("pg_retain-before-verdict", NULL);

	StartTransactionCommand();
	run_visit(&visit);
	if (visit.verdict == VERDICT_PUT_OFF)
		AbortCurrentTransaction();
	else
		commit();
	replorigin_session_origin = origin;

	return visit.verdict;
}

/* Until that has come, this node must not be the model for one. */
static void
leave_to_repair(QueuedRow *row)
{
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	DivergenceNote(MySubscription->oid, row->subscribed_as, DIVERGENCE_QUEUE_LOST);
	queue_remove(row);
	PopActiveSnapshot();
	commit();
}

/*
 * Return the time up to which this node has the writes of all others, given that of our
 * own link.  A node that is joining has yet to replay what its copy holds.
 */
static TimestampTz
mark_of_node(TimestampTz time, TimestampTz *repaired_until)
{
	MemoryContext context = CurrentMemoryContext;
	TimestampTz mark = time;

	StartTransactionCommand();
	foreach_ptr(Subscription, link, links_to_writers())
	{
		TimestampTz theirs = link->oid == MySubscription->oid ? time : RetentionAskForMark(link->oid, time);

		mark = Min(mark, theirs);
	}
	if (links_may_be_behind(repaired_until) || GroupNodeIsJoining())
		mark = DT_NOBEGIN;
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);

	return mark;
}

/*
 * Every row is weighed against the local writes once more, even if it has to stay.
 * So no delete that the horizon may now pass is of any concern to it.
 *
 * While another link is down, no row can get a verdict.  So most rounds skip that work,
 * and return false.
 */
bool
collision_caught_up(TimestampTz time)
{
	static TimestampTz last_mark = 0;
	static TimestampTz rest_until = 0;
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz mark;
	TimestampTz repaired_until;
	List	   *rows;

	if (queue_is_empty())
		return true;
	if ((mark = mark_of_node(time, &repaired_until)) == last_mark && start < rest_until)
		return false;

	rows = queue_rows_from(0);
	foreach_ptr(QueuedRow, row, rows)
	{
		QueuedRow  *still = retry_alone(row);

		if (still != NULL && still->xact.commit_time <= repaired_until)
			leave_to_repair(still);
		else if (still != NULL && still->standoff.since < mark && settle(still) == VERDICT_RIVALS_LOST)
			(void) retry_alone(still);

		CHECK_FOR_INTERRUPTS();
		if (foreach_current_index(row) % ROWS_BETWEEN_KEEPALIVES == ROWS_BETWEEN_KEEPALIVES - 1)
			apply_send_keepalive();
	}
	list_free(rows);

	last_mark = mark;
	rest_until = GetCurrentTimestamp();
	rest_until += Max(USECS_PER_SEC, REST_FACTOR * (rest_until - start));
	return true;
}
