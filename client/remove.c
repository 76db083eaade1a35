/*-------------------------------------------------------------------------
 *
 * remove.c
 *	  pg_retain remove: take a node out of its group.
 *
 * A node that is alive is fenced until the others have all its writes.  One that is lost
 * has sent more to some than to others, so they are repaired from the one that got furthest.
 * Several that are lost have to go together, and then no survivor need have it all.
 *
 * Each link to it first loses its slot.  Nothing waits for such a link, but it keeps its
 * position and its rows' versions until the end.  So a run that is killed can be repeated.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/* How long the leaver's writers wait for one that does not end */
#define FENCE_MS 1000

#define POLL_MS 100

#define IS_GROUP_SLOT "slot_name ~ '^" LINK_PREFIX "[0-9a-f]{12}_[0-9a-f]{12}$'"

static Group survivors;
static Node *leaver;			/* NULL if it cannot be reached */
static SimpleStringList leaver_ids;
static bool must_unfence = false;

/* Return the entry of options.leavers that names a link or its node, if any. */
static SimpleStringListCell *
naming(const char *link, const char *node)
{
	for (SimpleStringListCell *cell = options.leavers.head; cell != NULL; cell = cell->next)
	{
		if (strcmp(link, cell->val) == 0 || strcmp(link, psprintf(LINK_PREFIX "%s", cell->val)) == 0 ||
			(node != NULL && strcmp(node, cell->val) == 0))
		{
			cell->touched = true;
			return cell;
		}
	}
	return NULL;
}

static bool
leads_to_leaver(PGresult *links, int i)
{
	return naming(PQgetvalue(links, i, LINK_NAME), NULL) != NULL ||
		simple_string_list_member(&leaver_ids, PQgetvalue(links, i, LINK_PEER));
}

/* Return the names of a survivor's links to those who leave, and learn their IDs. */
static SimpleStringListCell *
find_links(Node *node)
{
	PGresult   *links = group_links(node, true);
	SimpleStringList names = {0};

	for (int i = 0; i < PQntuples(links); i++)
	{
		if (!leads_to_leaver(links, i))
			continue;
		if (!PQgetisnull(links, i, LINK_PEER))
			simple_string_list_append(&leaver_ids, PQgetvalue(links, i, LINK_PEER));
		simple_string_list_append(&names, PQgetvalue(links, i, LINK_NAME));
	}
	return names.head;
}

/* A node that has just been lost still seems connected for a while. */
static void
await_disconnection(Node *node, const char *link)
{
	char	   *sql = psprintf("SELECT count(*) > 0 FROM pg_stat_subscription JOIN " SUBSCRIPTIONS " ON s.oid = subid"
							   " WHERE s.subname = %s AND received_lsn IS NOT NULL", literal(node, link));

	for (int64 polls = timeout_ms(node) / POLL_MS; query_is_true(node, sql); polls--)
	{
		if (polls <= 0)
		{
			pg_log_error("could not reach the node of subscription \"%s\", but %s is connected to it", link, node_label(node));
			pg_log_error_hint("Use --force to take it for lost.");
			exit(1);
		}
		pg_usleep(POLL_MS * 1000);
	}
}

/* All else would go wrong if we did not know the whole group, or took a live node for lost. */
static void
check_links(Node *node)
{
	PGresult   *links = group_links(node, true);

	for (int i = 0; i < PQntuples(links); i++)
	{
		char	   *name = PQgetvalue(links, i, LINK_NAME);
		bool		known = PQgetisnull(links, i, LINK_PEER);

		foreach_member(other, &survivors)
			known = known || strcmp(PQgetvalue(links, i, LINK_PEER), node_identity(other)) == 0;

		if (!leads_to_leaver(links, i) && PQgetisnull(links, i, LINK_SLOT))
			pg_fatal("the removal of the node of subscription \"%s\" has not been finished; name that node too", name);
		if (!leads_to_leaver(links, i) && !known)
			pg_fatal("%s lacks a link to the node of subscription \"%s\"; use %s for --via",
					 node_label(survivors.nodes[0]), name, node_label(node));

		if (leads_to_leaver(links, i) && leaver == NULL && !options.force)
			await_disconnection(node, name);
	}
}

/* The links of an adopted pair have names of their own, so ask all who can answer. */
static void
find_nodes(Node *via)
{
	PGresult   *links = group_links(via, true);
	char	  **problems = pg_malloc0_array(char *, PQntuples(links) + 1);
	const char *unknown;
	int			leavers = 0;

	group_add(&survivors, via);
	for (int i = 0; i < PQntuples(links); i++)
	{
		Node	   *peer = group_try_link(links, i, &problems[i]);

		if (peer == NULL)
			continue;
		if (naming(PQgetvalue(links, i, LINK_NAME), peer->name) == NULL)
			group_add(&survivors, peer);
		else if (peer->number != 0 && strcmp(node_identity(peer), PQgetvalue(links, i, LINK_PEER)) == 0)
			simple_string_list_append(&leaver_ids, node_identity(leaver = peer));
	}

	foreach_member(node, &survivors)
	{
		node_require_current(node);
		(void) find_links(node);
	}
	if ((unknown = simple_string_list_not_touched(&options.leavers)) != NULL)
		pg_fatal("the group has no node \"%s\"; see \"pg_retain status\"", unknown);
	if (leaver != NULL && options.leavers.head->next != NULL && !options.force)
		pg_fatal("%s is alive; remove it by itself, or use --force to take it for lost", node_label(leaver));
	if (options.leavers.head->next != NULL)
		leaver = NULL;

	for (int i = 0; i < PQntuples(links); i++)
	{
		if (problems[i] != NULL &&
			(!leads_to_leaver(links, i) || (!options.force && PQping(PQgetvalue(links, i, LINK_CONNINFO)) == PQPING_OK)))
		{
			pg_log_error("could not reach the node of subscription \"%s\": %s", PQgetvalue(links, i, LINK_NAME), problems[i]);
			pg_log_error_hint(leads_to_leaver(links, i) ? "Its server is running.  Use --force to take it for lost." :
							  "If it is lost too, name both nodes.");
			exit(1);
		}
	}
	foreach_member(node, &survivors)
		check_links(node);

	/* Perhaps none of them has a link to some node that reads their changes. */
	for (SimpleStringListCell *cell = options.leavers.head; cell != NULL; cell = cell->next)
		leavers++;
	if (query_is_true(via, psprintf("SELECT count(*) > %d FROM pg_replication_slots WHERE database = current_database()"
									" AND active AND " IS_GROUP_SLOT, survivors.size - 1 + leavers)))
		pg_fatal("%s lacks a link to a node that subscribes to it; use another node for --via", node_label(via));
}

static void
unfence(void)
{
	if (!must_unfence)
		return;
	begin_cleanup();
	execute(leaver, psprintf("SELECT retain._set_migrating(%d, 0, 0)", survivors.nodes[0]->number));
}

/* Only a node that has all of the leaver's changes may decide collisions from now on. */
static void
note_removal(Node *node, bool furthest)
{
	for (SimpleStringListCell *link = find_links(node); link != NULL; link = link->next)
		execute(node, psprintf("SELECT retain._note_removal(s.oid, %s) FROM " SUBSCRIPTIONS " WHERE subname = %s",
							   furthest ? "true" : "false", literal(node, link->val)));
}

/* Stop the leaver's writes, and wait until the survivors have them all. */
static void
drain_leaver(void)
{
	Group		all = survivors;
	int64		tries = timeout_ms(leaver) / FENCE_MS;

	group_require_settled(&survivors);

	progress("waiting for the changes of %s", node_label(leaver));
	all.nodes[all.size++] = leaver;
	floor_await(&survivors, floor_choose(&all));

	must_unfence = true;
	atexit(unfence);
	while (leaver->migrating == 0 &&
		   !query_is_true(leaver, psprintf("SELECT retain._set_migrating(0, %d, %d)", survivors.nodes[0]->number, FENCE_MS)))
	{
		if (--tries <= 0)
			pg_fatal("%s has a transaction that keeps writing", node_label(leaver));
	}
	floor_await(&survivors, floor_choose(&all));
}

/* Drop a node's slots that are the group's, but that none of these nodes use. */
static void
drop_slots(Node *node, Group *users, const char *also)
{
	PGresult   *slots = query(node, psprintf("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
											 " AND (" IS_GROUP_SLOT " OR slot_name = ANY (%s))",
											 also));

	for (int i = 0; i < PQntuples(slots); i++)
	{
		bool		used = false;

		foreach_member(user, users)
		{
			used = used || (user != node &&
							query_value(user, psprintf("SELECT 1 FROM " SUBSCRIPTIONS " WHERE subslotname = %s",
													   literal(user, PQgetvalue(slots, i, 0)))) != NULL);
		}
		if (!used)
			link_drop_slot(node, PQgetvalue(slots, i, 0));
	}
}

static char *
slots_in_use(Node *node, const char *condition)
{
	return literal(node, query_value(node, psprintf("SELECT ARRAY(SELECT subslotname FROM " SUBSCRIPTIONS
													" WHERE '" PUBLICATION "' = ANY (subpublications) AND %s)", condition)));
}

/* Cut all links with the leaver, and if it is alive, make it a database on its own. */
static void
cut_links(void)
{
	char	   *slots_there = "'{}'::name[]";
	char	   *slots_here = leaver != NULL ? slots_in_use(leaver, "true") : "'{}'";
	PGresult   *links = leaver != NULL ? group_links(leaver, true) : NULL;

	foreach_member(node, &survivors)
	{
		for (SimpleStringListCell *link = find_links(node); link != NULL; link = link->next)
		{
			slots_there = psprintf("%s || %s", slots_there, slots_in_use(node, psprintf("subname = %s", literal(node, link->val))));
			link_retire(node, link->val);
		}
	}

	must_unfence = false;
	if (leaver != NULL)
	{
		execute(leaver, "SET client_min_messages = error");
		for (int i = 0; i < PQntuples(links); i++)
		{
			link_retire(leaver, PQgetvalue(links, i, LINK_NAME));
			execute(leaver, psprintf("DROP SUBSCRIPTION %s", identifier(leaver, PQgetvalue(links, i, LINK_NAME))));
		}
		drop_slots(leaver, &survivors, slots_there);
		execute(leaver, "DROP PUBLICATION " PUBLICATION "; SELECT retain.advance_sequences()");
	}

	foreach_member(node, &survivors)
		drop_slots(node, &survivors, slots_here);
}

/* A survivor that has run fewer of a lost node's statements cannot get the rest. */
static void
require_same_statements(void)
{
	const char *sql = "SELECT coalesce(max(label::int8), 0) FROM pg_shseclabel JOIN " SUBSCRIPTIONS " ON s.oid = objoid"
		" WHERE provider = 'pg_retain.0.statement'";
	int64		last = 0;

	foreach_member(node, &survivors)
	{
		int64		its = strtoi64(query_value(node, sql), NULL, 10);

		last = Max(last, its);
	}
	foreach_member(node, &survivors)
	{
		if (node->migrating != 0 && strtoi64(query_value(node, sql), NULL, 10) != last)
		{
			pg_log_error("%s lacks a part of the lost node's migration, which another node has", node_label(node));
			pg_log_error_hint("Name it too, with --force, and then join it anew.");
			exit(1);
		}
	}
}

/* A migration cannot have ended without the leaver.  If it was its own, it never will. */
static bool
end_migration(void)
{
	Node	   *leader = NULL;
	int			number = 0;

	foreach_member(node, &survivors)
		number = Max(number, node->migrating);
	foreach_member(node, &survivors)
		leader = node->number == number ? node : leader;
	if (number != 0 && leader == NULL)
		require_same_statements();

	foreach_member(node, &survivors)
	{
		if (leader == NULL && node->migrating != 0)
			execute(node, "CALL retain.lift_fence()");
		else if (leader != NULL && node != leader)
			execute(node, "SELECT pg_advisory_unlock_all()");
		node->migrating = 0;
	}
	if (leader != NULL)
	{
		execute(leader, "CALL retain.end_migration()");
		foreach_member(node, &survivors)
			node_lock(node);
	}
	return number != 0 && leader == NULL;
}

/* What a survivor has of those who leave */
typedef struct Standing
{
	Node	   *node;
	uint64		position;		/* 0 once its links are dropped */
	bool		queued;
	bool		link_in_doubt;	/* it has a record that would go with a link */
	bool		in_doubt;		/* it has any, but from a migration that we
								 * ended, or it has missed one */
} Standing;

static Standing
get_standing(Node *node)
{
	Standing	standing = {node};

	for (SimpleStringListCell *link = find_links(node); link != NULL; link = link->next)
	{
		PGresult   *result =
			query(node, psprintf("SELECT coalesce(pg_replication_origin_progress('pg_' || s.oid, true), '0/0') - '0/0',"
								 " s.oid IN (SELECT subid FROM retain._queued()), EXISTS (SELECT FROM retain._divergences(s.oid))"
								 " FROM " SUBSCRIPTIONS " WHERE subname = %s", literal(node, link->val)));

		standing.position += strtou64(PQgetvalue(result, 0, 0), NULL, 10) + 1;
		standing.queued |= strcmp(PQgetvalue(result, 0, 1), "t") == 0;
		standing.link_in_doubt |= strcmp(PQgetvalue(result, 0, 2), "t") == 0;
	}
	standing.in_doubt = query_value(node, "SELECT 1 FROM " SUBSCRIPTIONS " CROSS JOIN retain._divergences(s.oid)"
									" WHERE " RESOLVES " AND cause <> 'fence_lifted' LIMIT 1") != NULL ||
		has_missed_migration(node, &survivors);
	return standing;
}

static void
repair_survivors(void)
{
	bool		in_doubt = false;

	progress("repairing the others from %s", node_label(survivors.nodes[0]));
	if (!compare_group(&survivors, true))
		return;

	/* One that was behind may have given up a row during the last pass. */
	foreach_member(node, &survivors)
	{
		note_removal(node, true);
		in_doubt = in_doubt || get_standing(node).in_doubt;
	}
	if (in_doubt)
		(void) compare_group(&survivors, true);
}

/*
 * Make the survivors equal, unless they must be so already.  The model is the one that has
 * most of the leaver's changes, among those whose rows are not in doubt.  Once the leaver
 * is "drained", each has all of its clients' writes, however far another has skipped.
 */
static void
level_survivors(bool differ, bool drained)
{
	Standing	best = {0};
	uint64		furthest = 0;

	foreach_member(node, &survivors)
	{
		Standing	its = get_standing(node);

		/* Links are dropped only when the survivors are equal. */
		differ = differ || its.queued || its.link_in_doubt ||
			(furthest != 0 && its.position != 0 && its.position != furthest);
		furthest = Max(furthest, its.position);
		if (best.node == NULL || (best.in_doubt != its.in_doubt ? best.in_doubt : its.position > best.position))
			best = its;
	}

	differ = differ && survivors.size > 1;
	if (differ && (best.in_doubt || (best.position < furthest && !drained)) && !options.force)
	{
		pg_log_error("the nodes that stay need a repair, but the rows of the one that got furthest are in doubt");
		pg_log_error_hint("See \"pg_retain status\".  Use retain.confirm_equal() on the node that is right, or --force to repair from %s.",
						  node_label(best.node));
		exit(1);
	}

	for (int n = 0; n < survivors.size; n++)
	{
		if (survivors.nodes[n] == best.node)
			survivors.nodes[n] = survivors.nodes[0];
	}
	survivors.nodes[0] = best.node;

	foreach_member(node, &survivors)
		note_removal(node, get_standing(node).position >= best.position);

	if (best.queued)
		repair_from_queues(&survivors, find_links(best.node));

	/*
	 * Without its link, the leaver's rows would lose to any change that is on
	 * its way.
	 */
	if (differ)
		repair_survivors();
	else
		floor_await(&survivors, floor_choose(&survivors));
}

/* The queues go first, and the model's last: a repeated run must not store a stale row. */
static void
drop_links(void)
{
	for (int n = survivors.size - 1; n >= 0; n--)
	{
		Node	   *node = survivors.nodes[n];

		for (SimpleStringListCell *link = find_links(node); link != NULL; link = link->next)
			execute(node, psprintf("SELECT retain._give_up_queue(s.oid) FROM " SUBSCRIPTIONS " WHERE subname = %s",
								   literal(node, link->val)));
	}
	foreach_member(node, &survivors)
	{
		for (SimpleStringListCell *link = find_links(node); link != NULL; link = link->next)
			execute(node, psprintf("DROP SUBSCRIPTION %s; SELECT retain._forget_missed()", identifier(node, link->val)));
	}
}

int
command_remove(void)
{
	Node	   *via = node_connect(options.via);
	bool		drain;

	node_require_current(via);
	node_describe(via);
	if (via->number == 0 || via->name == NULL)
		pg_fatal("%s is not a node of a group", via->title);
	if (naming("", via->name) != NULL)
		pg_fatal("--via must name a node that stays");

	find_nodes(via);
	if (leaver != NULL)
		node_lock(leaver);
	if (options.dry_run)
	{
		for (SimpleStringListCell *cell = options.leavers.head; cell != NULL; cell = cell->next)
			printf("This would remove node \"%s\", which is %s.\n", cell->val, leaver ? "alive" : "out of reach");
		return 0;
	}

	drain = leaver != NULL && !options.force && !leaver->joining;
	if (drain)
		drain_leaver();
	progress("cutting its links");
	cut_links();
	level_survivors(end_migration() || options.leavers.head->next != NULL, drain);

	drop_links();

	for (SimpleStringListCell *cell = options.leavers.head; cell != NULL; cell = cell->next)
		printf("Node \"%s\" has left the group.  %s\n", cell->val,
			   leaver ? "It keeps its rows, and what is written to it now stays there." :
			   "Should it come back, let nobody write to it.");
	return 0;
}
