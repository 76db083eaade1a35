/*-------------------------------------------------------------------------
 *
 * status.c
 *	  pg_retain status: ask each node of a group how it is.
 *
 * The other nodes are reached as this one's subscriptions reach them.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "fe_utils/print.h"

#define GROUP_LINKS SUBSCRIPTIONS " WHERE '" PUBLICATION "' = ANY (subpublications)"

#define LINKS \
	"SELECT r.subname AS subscription,\n" \
	"  CASE WHEN pg_is_in_recovery() THEN 'standby' WHEN NOT s.subenabled THEN 'disabled'\n" \
	"    WHEN apply_down_since IS NULL THEN 'up' ELSE 'down' END AS state,\n" \
	"  round(extract(epoch FROM apply_lag), 3) AS lag_seconds, horizon_xid::text::int8 AS horizon_xid, horizon_age,\n" \
	"  (SELECT count(*) FROM retain._queued() WHERE subid = s.oid) AS queued_rows,\n" \
	"  waiting_for, apply_error AS error\n" \
	"FROM retain.subscriptions r, " GROUP_LINKS " AND s.oid = r.subid ORDER BY 1"

#define FINDINGS \
	"SELECT severity, finding, object, detail, command FROM retain.check()\n" \
	"WHERE datname IS NULL OR datname = current_database()"

/* The nodes that we have printed */
static Group reached;

/* Has any node a migration, and is a session at work on any? */
static bool migrating = false;
static bool attended = false;

/* Both of these return whether there is no error. */
static bool
print_text(Node *node)
{
	printQueryOpt format = {
		.topt = {.format = PRINT_ALIGNED,.border = 1,.start_table = true,.stop_table = true,
		.encoding = PQclientEncoding(node->conn)}
	};
	PGresult   *links = query(node, LINKS);
	PGresult   *findings = query(node, FINDINGS);
	bool		healthy = true;

	printf("Node \"%s\", number %d, %s%s\n\n", node->name, node->number, node->title,
		   node->joining ? ", has not finished joining" : "");
	if (PQntuples(links) > 0)
		printQuery(links, &format, stdout, false, NULL);
	else
		printf("No links.\n\n");

	for (int i = 0; i < PQntuples(findings); i++)
	{
		report(PQgetvalue(findings, i, 0),
			   psprintf("%s (%s)", PQgetvalue(findings, i, 2), PQgetvalue(findings, i, 1)),
			   PQgetvalue(findings, i, 3), PQgetvalue(findings, i, 4));
		healthy = healthy && strcmp(PQgetvalue(findings, i, 0), "error") != 0;
	}
	printf(PQntuples(findings) > 0 ? "\n" : "No findings.\n\n");
	return healthy;
}

static bool
print_json(Node *node)
{
	PGresult   *result =
		query(node,
			  psprintf("WITH f AS MATERIALIZED (" FINDINGS ")\n"
					   "SELECT json_build_object('name', %s, 'reachable', true, 'number', number, 'joining', joining,"
					   " 'migrating_node', nullif(%d, 0),"
					   " 'queued_rows', queued_rows, 'links', (SELECT coalesce(json_agg(l), '[]') FROM (" LINKS ") l),"
					   " 'findings', (SELECT coalesce(json_agg(f), '[]') FROM f)),"
					   " NOT EXISTS (SELECT FROM f WHERE severity = 'error') FROM retain.node",
					   literal(node, node->name), node->migrating));

	printf("%s", PQgetvalue(result, 0, 0));
	return strcmp(PQgetvalue(result, 0, 1), "t") == 0;
}

static bool
print_node(Node *node)
{
	/* A dump does not have the name. */
	if (node->name == NULL)
		node->name = psprintf("node%d", node->number);
	if (reached.size < MAX_NODES)
		reached.nodes[reached.size++] = node;
	migrating = migrating || node->migrating != 0;
	attended = attended || (node->can_migrate && query_is_true(node, "SELECT retain._is_attended()"));

	return (options.json ? print_json(node) : print_text(node)) && !node->joining &&
		query_value(node, "SELECT 1 FROM (" LINKS ") l WHERE state IN ('down', 'disabled')") == NULL;
}

static bool
print_peer(Node *node, PGresult *links, int i)
{
	const char *name = PQgetvalue(links, i, LINK_NAME);
	char	   *problem;
	Node	   *peer = group_try_link(links, i, &problem);

	printf("%s", options.json ? ",\n" : "");
	if (peer != NULL && peer->number != 0)
		return print_node(peer);
	if (peer != NULL)
		problem = psprintf("%s is not a node of a group", peer->title);

	if (strncmp(name, LINK_PREFIX, strlen(LINK_PREFIX)) == 0)
		name += strlen(LINK_PREFIX);
	if (options.json)
		printf("%s", query_value(node, psprintf("SELECT json_build_object('name', %s, 'reachable', false, 'error', %s)",
												literal(node, name), literal(node, problem))));
	else
		printf("Node \"%s\" cannot be reached from here: %s\n", name, problem);
	return false;
}

/* Print the names of the nodes that have missed a migration, and return true if there is one. */
static bool
print_missed_json(void)
{
	bool		found = false;

	printf("\"missed_migration\" : [");
	foreach_member(node, &reached)
	{
		if (!has_missed_migration(node, &reached))
			continue;
		printf("%s%s", found ? ", " : "", query_value(node, psprintf("SELECT to_json(%s::text)", literal(node, node->name))));
		found = true;
	}
	printf("], ");
	return found;
}

int
command_status(void)
{
	Node	   *node = node_connect(options.dsn);
	PGresult   *peers;
	bool		healthy;

	if (!query_is_true(node, "SELECT current_setting('is_superuser')::bool"))
		pg_fatal("only a superuser can see how to reach the other nodes");
	node_describe(node);
	if (node->number == 0)
		pg_fatal("%s is not a node of a group", node->title);
	peers = group_links(node, true);

	printf("%s", options.json ? "{\"nodes\" : [\n" : "");
	healthy = print_node(node);
	for (int i = 0; i < PQntuples(peers); i++)
		healthy = print_peer(node, peers, i) && healthy;

	printf("%s", options.json ? "\n], " : "");
	if (options.json ? print_missed_json() : report_missed_migrations(&reached))
		healthy = false;

	if (options.json)
		printf("\"migration\" : %s}\n", !migrating ? "null" : attended ? "\"running\"" : "\"interrupted\"");
	else if (migrating && attended)
		printf("A migration is running.\n");
	else if (migrating)
		report("error", "migration", "it was interrupted, or its node cannot be reached",
			   "Run \"pg_retain migrate --finish\", or if it was \"pg_retain remove\" that was interrupted, that again.");

	return healthy && (attended || !migrating) ? 0 : 1;
}
