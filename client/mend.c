/*-------------------------------------------------------------------------
 *
 * mend.c
 *	  Make anew the subscriptions and slots that a group's nodes have lost.
 *
 * That is what joining a second time comes to, as after the restore of a backup.  The
 * changes in between are missed, and the server records that the nodes may differ.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/* Return the slot of one node's link to another, "" if it has none, or NULL if there is no link. */
static char *
find_slot(Node *publisher, Node *subscriber)
{
	PGresult   *links = group_links(subscriber, true);

	for (int i = 0; i < PQntuples(links); i++)
	{
		if (strcmp(PQgetvalue(links, i, LINK_PEER), node_identity(publisher)) == 0 ||
			strcmp(PQgetvalue(links, i, LINK_NAME), link_name(publisher)) == 0)
			return PQgetvalue(links, i, LINK_SLOT);
	}
	return NULL;
}

static bool
slot_is_usable(Node *publisher, const char *slot)
{
	return query_value(publisher,
					   psprintf("SELECT 1 FROM pg_replication_slots WHERE slot_name = %s AND invalidation_reason IS NULL",
								literal(publisher, slot))) != NULL;
}

/* Returns whether anything was missing. */
static bool
mend_link(Node *publisher, Node *subscriber)
{
	char	   *slot = find_slot(publisher, subscriber);

	if (slot != NULL && slot[0] == '\0')
		pg_fatal("node \"%s\" is being removed; run \"pg_retain remove\" again", publisher->name);
	if (slot != NULL && slot_is_usable(publisher, slot))
		return false;

	printf("The link from node \"%s\" to node \"%s\" %s a new %s.\n", publisher->name, subscriber->name,
		   options.dry_run ? "would get" : "gets", slot ? "slot" : "subscription");
	if (options.dry_run)
		return true;

	link_drop_slot(publisher, slot ? slot : link_slot(publisher, subscriber));
	if (slot != NULL)
		execute(publisher, psprintf("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", literal(publisher, slot)));
	else
		link_create(publisher, subscriber, "create_slot");
	return true;
}

/*
 * Mend the links between a node and the rest of its group.  Returns whether that was needed.
 */
bool
mend_links(Node *node, Group *others)
{
	bool		known = false;
	bool		mended = false;

	/* A node that has been removed still has its own links, but that is all. */
	foreach_member(other, others)
	{
		known = known || find_slot(node, other) != NULL || slot_is_usable(other, link_slot(other, node));
		if (other->number == node->number)
			pg_fatal("node \"%s\" has the number of node \"%s\"", node->name, other->name);
	}
	if (!known)
		pg_fatal("%s is a node of another group, or has been removed; join an empty database instead", node->title);

	foreach_member(other, others)
	{
		mended = mend_link(other, node) || mended;
		mended = mend_link(node, other) || mended;
	}
	if (mended)
		printf("Changes may have been missed.  Run \"pg_retain compare\" on a node that is right.\n");
	return mended;
}
