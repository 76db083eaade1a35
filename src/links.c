/*-------------------------------------------------------------------------
 *
 * links.c
 *	  This database's subscriptions to the other writable nodes.
 *
 * One without a slot is to a node that is being removed.  Nothing waits for that, but a
 * node that lacks some of its changes can see collisions that never were.  So it gives no
 * verdict unless the program has noted that no other got further.  If one did, the note is
 * the time up to which a repair is about to bring that one's rows.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "fmgr.h"
#include "links.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "replication/resolution_group.h"
#include "replication/retention_note.h"
#include "replication/retention_options.h"
#include "utils/builtins.h"

#define REMOVAL_NOTE	"removal"
#define FURTHEST		"furthest"

PG_FUNCTION_INFO_V1(retain_note_removal);

static bool
is_link(Subscription *sub)
{
	return sub->dbid == MyDatabaseId && SubscriptionResolves(sub) && sub->slotname != NULL;
}

bool
is_group_link(Subscription *sub)
{
	return is_link(sub) && GroupNodeNumber() != 0 && list_member(sub->publications, makeString(GROUP_PUBLICATION));
}

static bool
is_retired(Subscription *sub)
{
	return sub->dbid == MyDatabaseId && SubscriptionResolves(sub) && sub->slotname == NULL &&
		GroupNodeNumber() != 0 && list_member(sub->publications, makeString(GROUP_PUBLICATION));
}

static List *
find_subscriptions(bool (*wanted) (Subscription *sub))
{
	Relation	catalog = table_open(SubscriptionRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List	   *links = NIL;
	HeapTuple	tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Subscription *sub = GetSubscription(((Form_pg_subscription) GETSTRUCT(tuple))->oid, true);

		if (sub != NULL && wanted(sub))
			links = lappend(links, sub);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	return links;
}

/*
 * Return the Subscriptions to the other nodes of the group.
 */
List *
links_of_group(void)
{
	return find_subscriptions(is_group_link);
}

/*
 * Likewise, or else those that have been made by hand.
 */
List *
links_to_writers(void)
{
	List	   *links = links_of_group();

	return links != NIL ? links : find_subscriptions(is_link);
}

/*
 * May this node lack changes of one that is being removed?  *repaired_until gets the time
 * up to which its queued rows are of no use, or DT_NOBEGIN.
 */
bool
links_may_be_behind(TimestampTz *repaired_until)
{
	bool		behind = false;

	*repaired_until = DT_NOBEGIN;
	foreach_ptr(Subscription, link, find_subscriptions(is_retired))
	{
		char	   *note = RetentionGetNote(link->oid, InvalidOid, REMOVAL_NOTE);

		if (note != NULL && strcmp(note, FURTHEST) == 0)
			continue;
		behind = true;
		if (note != NULL)
			*repaired_until = Max(*repaired_until, pg_strtoint64(note));
	}
	return behind;
}

/*
 * If this node is known to be behind, a repair up to this floor is coming.
 */
void
links_expect_repair(TimestampTz floor)
{
	foreach_ptr(Subscription, link, find_subscriptions(is_retired))
	{
		char	   *note = RetentionGetNote(link->oid, InvalidOid, REMOVAL_NOTE);

		if (note != NULL && strcmp(note, FURTHEST) != 0 && pg_strtoint64(note) < floor)
			RetentionSetNote(link->oid, InvalidOid, REMOVAL_NOTE, psprintf(INT64_FORMAT, floor));
	}
}

/*
 * retain._note_removal(subid, furthest)
 */
Datum
retain_note_removal(PG_FUNCTION_ARGS)
{
	RetentionSetNote(PG_GETARG_OID(0), InvalidOid, REMOVAL_NOTE, PG_GETARG_BOOL(1) ? FURTHEST : "0");
	PG_RETURN_VOID();
}
