/*-------------------------------------------------------------------------
 *
 * node.c
 *	  What a database says of itself as a node.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/*
 * Keep other runs of this program from changing the database until we exit.
 */
void
node_lock(Node *node)
{
	/* The server may take a moment to notice that an earlier run was killed. */
	for (int tries = 0; !query_is_true(node, "SELECT pg_try_advisory_lock(hashtext('pg_retain'), 0)"); tries++)
	{
		if (tries == 30)
			pg_fatal("another pg_retain is at work on %s", node->title);
		pg_usleep(100000);
	}
}

/*
 * Fill in the rest of *node.  This works without the extension too.
 */
void
node_describe(Node *node)
{
	PGresult   *result;

	node->paired = query_is_true(node, "SELECT count(*) > 0 FROM " SUBSCRIPTIONS " WHERE " RESOLVES);
	if (!query_is_true(node, "SELECT to_regprocedure('retain._node()') IS NOT NULL"))
		return;

	result = query(node, "SELECT number, joining, to_jsonb(n) ? 'migrating_node', to_jsonb(n) ->> 'migrating_node'"
				   " FROM retain.node n");
	if (PQntuples(result) > 0)
	{
		node->number = atoi(PQgetvalue(result, 0, 0));
		node->joining = strcmp(PQgetvalue(result, 0, 1), "t") == 0;
		node->can_migrate = strcmp(PQgetvalue(result, 0, 2), "t") == 0;
		node->migrating = atoi(PQgetvalue(result, 0, 3));
	}

	/* A node's name can outlive its publication. */
	result = query(node, "SELECT name, conninfo, last_number FROM retain._node(), pg_publication"
				   " WHERE pubname = '" PUBLICATION "'");
	if (PQntuples(result) > 0)
	{
		node->name = PQgetvalue(result, 0, 0);
		node->conninfo = PQgetvalue(result, 0, 1);
		node->last_number = atoi(PQgetvalue(result, 0, 2));
	}
}

const char *
node_label(Node *node)
{
	if (node->label == NULL)
		node->label = node->name != NULL ? psprintf("node \"%s\"", node->name) : node->title;
	return node->label;
}

/*
 * Exit unless a superuser can use all of this release's extension there, and write.
 */
void
node_require_current(Node *node)
{
	if (!query_is_true(node, "SELECT current_setting('is_superuser')::bool"))
		pg_fatal("the role for %s is no superuser", node->title);
	if (query_is_true(node, "SELECT pg_is_in_recovery()"))
		pg_fatal("%s is a standby; use its primary", node->title);
	if (!query_is_true(node, "SELECT to_regprocedure('retain._lacks(timestamptz)') IS NOT NULL"))
	{
		pg_log_error("%s lacks the extension pg_retain of this release", node->title);
		pg_log_error_hint("Install it, and run CREATE EXTENSION pg_retain or ALTER EXTENSION pg_retain UPDATE.");
		exit(1);
	}
}

/*
 * Store that a peer of this node has been given that number.
 */
void
node_record_number(Node *node, int number)
{
	execute(node, psprintf("SELECT retain._set_node(name, conninfo, %d) FROM retain._node()", number));
}

/*
 * Take the node's name and address from the command line.
 */
void
node_choose_name(Node *node, int number)
{
	if (options.name != NULL)
		node->name = pg_strdup(options.name);
	else if (node->name == NULL)
		node->name = psprintf("node%d", number);

	if (options.advertise != NULL || node->conninfo == NULL)
		node->conninfo = conninfo_for_peers(node);
}

/*
 * Return statements that install the extension and store those two, and last_number.
 */
char *
node_record_sql(Node *node)
{
	return psprintf("CREATE EXTENSION IF NOT EXISTS pg_retain;\n"
					"ALTER EXTENSION pg_retain UPDATE;\n"
					"SELECT retain._set_node(%s, %s, %d);\n",
					literal(node, node->name), literal(node, node->conninfo), node->last_number);
}

/*
 * Return the server's node ID, by which last write wins breaks a tie.
 */
char *
node_identity(Node *node)
{
	return query_value(node,
					   "SELECT coalesce(nullif(current_setting('conflict_node_id', true)::int8, 0), system_identifier)"
					   " FROM pg_control_system()");
}
