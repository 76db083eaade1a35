/*-------------------------------------------------------------------------
 *
 * missed.c
 *	  Tell which nodes have missed a migration.
 *
 * Each node counts the transactions of replicated DDL that it has.  No migration begins
 * unless the counts are equal, so the lower one is always that of a node which lacks some.
 * Nothing but DDL and "pg_retain migrate --confirm" raises it.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

static char *
highest_count(Group *group)
{
	char	   *count = "0";

	foreach_member(node, group)
	{
		if (node->can_migrate)
			count = query_value(node, psprintf("SELECT greatest(retain._ddl_count(), %s)", count));
	}
	return count;
}

/*
 * Return statements that give a newcomer to the group this node's count.
 */
char *
ddl_count_sql(Node *node)
{
	char	   *count = highest_count(group_of(node));

	return strcmp(count, "0") == 0 ? "" : psprintf("SELECT retain._set_ddl_count(%s);\n", count);
}

/*
 * A migration may be running: unless it is lifted by force, a node's fence stands until
 * the node has what we saw elsewhere.
 */
bool
has_missed_migration(Node *node, Group *group)
{
	return node->can_migrate &&
		query_is_true(node, psprintf("SELECT EXISTS (SELECT FROM retain.node WHERE migrating_node IS NULL"
									 " AND retain._ddl_count() < %s AND NOT pg_is_in_recovery())", highest_count(group)));
}

/*
 * Report the nodes that have, and return true if there is one.
 */
bool
report_missed_migrations(Group *group)
{
	bool		found = false;

	foreach_member(node, group)
	{
		bool		lifted;

		if (!has_missed_migration(node, group))
			continue;
		lifted = query_is_true(node, "SELECT count(*) > 0 FROM retain._links() l, retain._divergences(l.subid)"
							   " WHERE cause = 'fence_lifted'");
		report("error", node_label(node), "it has not run all of the group's migrations",
			   psprintf("%sMove the application away, remove the node with --force, and join an empty database.\n"
						"Or run the missing DDL there by hand, and then \"pg_retain migrate --confirm\".",
						lifted ? "Its fence was lifted.  If apply says \"this node is not fenced\", follow that hint.  Otherwise:\n" : ""));
		found = true;
	}
	return found;
}

/*
 * pg_retain migrate --confirm: take the user's word that a node has what it missed.
 */
void
confirm_migrations(Node *node)
{
	Group	   *group = group_open(node, NULL);

	group_require_links(group, NULL);
	group_require_settled(group);

	/* DDL that is still on its way would count twice. */
	floor_await(group_of(node), floor_choose(group));

	if (!has_missed_migration(node, group))
	{
		printf("This node has missed no migration.\n");
		return;
	}
	execute(node, psprintf("SELECT retain._set_ddl_count(%s)", highest_count(group)));
	printf("This node counts as having run all migrations.  Now run \"pg_retain compare\".\n");
}
