/*-------------------------------------------------------------------------
 *
 * floor.c
 *	  Wait until this node has every write up to a time, and what goes with that.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../collision/collision.h"
#include "../links.h"
#include "access/commit_ts.h"
#include "access/twophase.h"
#include "miscadmin.h"
#include "replication/resolution_peer.h"
#include "replication/retention_divergence.h"
#include "replication/retention_note.h"
#include "replication/retention_round.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(retain_lacks);
PG_FUNCTION_INFO_V1(retain_set_floor);
PG_FUNCTION_INFO_V1(retain_note_comparison);

static bool
is_stamped_by(TransactionId xid, TimestampTz floor)
{
	TimestampTz time;

	return TransactionIdGetCommitTsData(xid, &time, NULL) && time <= floor;
}

/*
 * Our clock is past the floor.  Is a transaction that is stamped up to then still hidden
 * from new snapshots, as while it waits for a standby?
 */
static bool
has_hidden_commit(TimestampTz floor)
{
	TransactionId next = ReadNextTransactionId();
	Snapshot	snapshot;

	/* These have taken their time, but may not have stored it. */
	while (TwoPhaseGetOldestCommittingXid(GetOldestCommittingXid(next)) != next)
	{
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}

	snapshot = GetLatestSnapshot();
	for (int i = 0; i < snapshot->xcnt; i++)
	{
		if (is_stamped_by(snapshot->xip[i], floor))
			return true;
	}
	for (TransactionId xid = snapshot->xmax; TransactionIdPrecedes(xid, next);)
	{
		if (is_stamped_by(xid, floor))
			return true;
		TransactionIdAdvance(xid);
	}
	return false;
}

/*
 * retain._lacks(floor): what this node has yet to get of the writes up to then, or null.
 */
Datum
retain_lacks(PG_FUNCTION_ARGS)
{
	TimestampTz floor = PG_GETARG_TIMESTAMPTZ(0);
	List	   *links = links_to_writers();
	const char *what = NULL;

	links_expect_repair(floor);

	if (GetCurrentTimestamp() <= floor)
		what = "its clock is behind";

	foreach_ptr(Subscription, link, links)
	{
		if (RetentionAskForMark(link->oid, floor) < floor)
			what = psprintf(link->enabled ? "subscription \"%s\" has not caught up" :
							"subscription \"%s\" is disabled", link->name);
	}

	foreach_ptr(Subscription, link, what == NULL ? links : NIL)
	{
		if (link->resolvecollisions && queue_table_has_older(link->oid, floor))
			what = "rows wait for a unique collision to be resolved";
	}

	if (what == NULL && has_hidden_commit(floor))
		what = "a commit has not finished";

	if (what == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(what));
}

/*
 * retain._set_floor(subname, floor), for a subscription that has yet to be enabled.
 * -infinity removes it.
 */
Datum
retain_set_floor(PG_FUNCTION_ARGS)
{
	RetentionSetNote(get_subscription_oid(NameStr(*PG_GETARG_NAME(0)), false), InvalidOid, RESOLUTION_FLOOR_NOTE,
					 TIMESTAMP_IS_NOBEGIN(PG_GETARG_TIMESTAMPTZ(1)) ? NULL : psprintf(INT64_FORMAT, PG_GETARG_TIMESTAMPTZ(1)));
	PG_RETURN_VOID();
}

/*
 * retain._note_comparison(equal): one begins, or has found the nodes equal.
 */
Datum
retain_note_comparison(PG_FUNCTION_ARGS)
{
	foreach_ptr(Subscription, link, links_to_writers())
	{
		if (PG_GETARG_BOOL(0))
			DivergenceEndCheck(link->oid);
		else
			DivergenceBeginCheck(link->oid);
	}
	PG_RETURN_VOID();
}
