/*-------------------------------------------------------------------------
 *
 * links.c
 *	  This database's subscriptions to the other writable nodes.
 *
 * One without a slot is to a node that is being removed.  Nothing waits for that.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "links.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "replication/resolution_group.h"
#include "replication/retention_options.h"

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
