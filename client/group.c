/*-------------------------------------------------------------------------
 *
 * group.c
 *	  Find all nodes, given one.
 *
 * The others are reached as that one's subscriptions reach them.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "common/string.h"

/*
 * Return the name, connection string, slot and publisher's node ID of each of a node's
 * links.  One whose node is being removed has no slot.
 */
PGresult *
group_links(Node *node, bool with_retired)
{
	return query(node,
				 psprintf("SELECT subname, subconninfo, subslotname,"
						  " (SELECT label FROM pg_shseclabel WHERE objoid = s.oid AND provider = 'pg_retain.0.peer')"
						  " FROM " SUBSCRIPTIONS " WHERE " RESOLVES " AND (%s OR subslotname IS NOT NULL)"
						  " AND (%s OR '" PUBLICATION "' = ANY (subpublications)) ORDER BY 1",
						  with_retired ? "true" : "false", node->name == NULL || node->number == 0 ? "true" : "false"));
}

/*
 * Connect to the node of one of those, or say why not.
 */
Node *
group_try_link(PGresult *links, int i, char **problem)
{
	Node	   *peer = node_try_connect(PQgetvalue(links, i, LINK_CONNINFO), false, false);

	if (PQstatus(peer->conn) == CONNECTION_OK)
	{
		node_describe(peer);
		return peer;
	}
	*problem = pg_strdup(PQerrorMessage(peer->conn));
	pg_strip_crlf(*problem);
	return NULL;
}

/*
 * For doing with one node what can be done with all.
 */
Group *
group_of(Node *node)
{
	Group	   *group = pg_malloc0_object(Group);

	group->nodes[group->size++] = node;
	return group;
}

void
group_add(Group *group, Node *node)
{
	foreach_member(member, group)
	{
		if (strcmp(node_identity(member), node_identity(node)) == 0)
			pg_fatal("%s and %s have the same node ID", member->title, node->title);
	}
	if (group->size == MAX_NODES)
		pg_fatal("a group has at most %d nodes", MAX_NODES);

	node_lock(node);
	node_describe(node);
	group->nodes[group->size++] = node;
}

static bool
leads_to(PGresult *links, int i, Node *node)
{
	return node != NULL && strcmp(PQgetvalue(links, i, LINK_PEER), node_identity(node)) == 0;
}

/*
 * Connect to all nodes, and keep other runs of this program from them.  A link to the
 * newcomer, if there is one, does not count.
 */
Group *
group_open(Node *first, Node *newcomer)
{
	Group	   *group = pg_malloc0_object(Group);
	PGresult   *links;

	group_add(group, first);
	for (SimpleStringListCell *cell = options.peers.head; cell != NULL; cell = cell->next)
		group_add(group, node_connect(cell->val));

	links = group_links(first, false);
	for (int i = 0; i < PQntuples(links); i++)
	{
		bool		known = leads_to(links, i, newcomer);
		char	   *problem;
		Node	   *peer;

		foreach_member(member, group)
			known = known || leads_to(links, i, member);
		if (known)
			continue;

		if ((peer = group_try_link(links, i, &problem)) == NULL)
		{
			pg_log_error("could not reach the node of subscription \"%s\": %s", PQgetvalue(links, i, LINK_NAME), problem);
			pg_log_error_hint("Every node must be up.  If it is gone for good, use \"pg_retain remove\".");
			exit(1);
		}
		group_add(group, peer);
	}
	return group;
}

/*
 * Exit unless each node subscribes to all the others, and to no further one.
 */
void
group_require_links(Group *group, Node *newcomer)
{
	foreach_member(node, group)
	{
		PGresult   *links = group_links(node, node->number != 0);
		int			count = 0;

		for (int i = 0; i < PQntuples(links); i++)
		{
			if (leads_to(links, i, newcomer))
				continue;
			if (PQgetisnull(links, i, LINK_SLOT))
				pg_fatal("the removal of the node of subscription \"%s\" has not been finished; run \"pg_retain remove\" again",
						 PQgetvalue(links, i, LINK_NAME));
			count++;
		}

		if (count != group->size - 1 || node->joining)
		{
			if (node->joining)
				pg_log_error("%s has not finished joining", node_label(node));
			else
				pg_log_error("a link is missing: %s subscribes to %d of the other nodes, and %s to %d",
							 node_label(node), count, node_label(group->nodes[0]), group->size - 1);
			pg_log_error_hint("In a group, run \"pg_retain join\" again for the node that lacks a link.");
			exit(1);
		}
	}
}

/*
 * Exit unless each node has this release, and none a migration.
 */
void
group_require_settled(Group *group)
{
	foreach_member(node, group)
	{
		node_require_current(node);
		if (node->migrating != 0)
			pg_fatal("a migration has not been ended; run \"pg_retain migrate --finish\"");
	}
}

/*
 * Return the number for a new node.  Numbers go round, because a node that is lost may
 * have used values of which no other node's sequences know.
 */
int
group_next_number(Group *group)
{
	int			number = group->nodes[0]->last_number != 0 ? group->nodes[0]->last_number : group->nodes[0]->number;

	for (int tries = 0; tries < MAX_NODES; tries++)
	{
		bool		taken = false;

		number = number % MAX_NODES + 1;
		foreach_member(node, group)
			taken = taken || node->number == number;
		if (!taken)
			return number;
	}
	pg_fatal("a group has at most %d nodes", MAX_NODES);
}
