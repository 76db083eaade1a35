/*-------------------------------------------------------------------------
 *
 * check.c
 *	  pg_retain check: what stands in the way of a group.
 *
 * Each query here returns a severity, an object, a problem and a remedy.  They need no
 * extension and write nothing.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/* Without these, there is no point in looking further. */
static const char *const basics =
"SELECT 'error', object, problem, remedy FROM (VALUES\n"
"  (current_setting('conflict_node_id', true) IS NULL OR NOT EXISTS\n"
"     (SELECT FROM pg_available_extension_versions WHERE name = 'pg_retain' AND version = '" FIRST_VERSION "'),\n"
"   'server', 'it lacks the patches or the extension of pg_retain " FIRST_VERSION " or later',\n"
"   'Install them, and restart the server on the new binaries.'),\n"
"  (NOT current_setting('is_superuser')::bool,\n"
"   'role ' || quote_ident(current_user), 'it is no superuser', 'Connect as one.'),\n"
"  (pg_is_in_recovery(), 'server', 'it is a standby', 'Connect to its primary.')\n"
") p (found, object, problem, remedy) WHERE found";

/* This follows a WITH clause; see check_settings(). */
static const char *const settings =
"SELECT 'error', name, format('it is %L, %s', setting, problem),\n"
"  format(E'ALTER SYSTEM SET %s = %s;\\nThen restart the server.', name, wanted)\n"
"FROM pg_settings JOIN (\n"
"  SELECT 'wal_level', current_setting('wal_level') <> 'logical', 'and must be logical', 'logical'\n"
"  UNION ALL\n"
"  SELECT 'track_commit_timestamp', NOT current_setting('track_commit_timestamp')::bool, 'and must be on', 'on'\n"
"  UNION ALL\n"
"  SELECT 'shared_preload_libraries', NOT EXISTS (SELECT FROM pg_settings WHERE name = 'pg_retain.history_duration'),\n"
"    'and must have pg_retain',\n"
"    (SELECT string_agg(quote_literal(btrim(library, ' \"')), ', ')\n"
"     FROM unnest(string_to_array(current_setting('shared_preload_libraries'), ',') || 'pg_retain'::text) library)\n"
"  UNION ALL\n"
"  SELECT name, current_setting(name)::int < used + needed AND (asked OR NOT EXISTS (SELECT FROM " SUBSCRIPTIONS ")),\n"
"    format('but a node needs %s more than the %s in use', needed, used), (used + needed + 4)::text\n"
"  FROM more, LATERAL (VALUES\n"
"               ('max_replication_slots', links + 2, (SELECT count(*) FROM pg_replication_slots)),\n"
"               ('max_wal_senders', links + 1, (SELECT count(*) FROM pg_stat_replication)),\n"
"               ('max_logical_replication_workers', links, (SELECT count(*) FROM pg_subscription)),\n"
"               ('max_active_replication_origins', links + asked::int, (SELECT count(*) FROM pg_subscription)),\n"
"               ('max_worker_processes', links + 3, (SELECT count(*) FROM pg_subscription))) n (name, needed, used)\n"
") p (name, found, problem, wanted) USING (name) WHERE found ORDER BY name";

/* These follow tables_query(). */
static const char *const table_problems[] = {
	"SELECT 'error', m.oid::regclass, CASE WHEN relkind = 'f' THEN 'the partition is a foreign table'\n"
	"    WHEN relpersistence = 'u' THEN 'the partition is unlogged' ELSE 'its access method is not heap' END,\n"
	"  CASE WHEN relkind = 'f' THEN format('Detach it, or use --exclude-table=%s', root::regclass)\n"
	"    WHEN relpersistence = 'u' THEN format('ALTER TABLE %s SET LOGGED;', m.oid::regclass)\n"
	"    ELSE format('ALTER TABLE %s SET ACCESS METHOD heap;', m.oid::regclass) END\n"
	"FROM members m LEFT JOIN pg_am a ON a.oid = relam\n"
	"WHERE relkind <> 'p' AND (relpersistence = 'u' OR amhandler IS DISTINCT FROM 'heap_tableam_handler'::regproc)",

	"SELECT 'error', root::regclass, CASE WHEN bool_or(indrelid = root)\n"
	"    THEN 'its key is deferrable, generated or WITHOUT OVERLAPS, and no other unique index can serve'\n"
	"    ELSE 'its partitions have keys, but it has none' END,\n"
	"  format('Give it a unique index on plain NOT NULL columns, or use --exclude-table=%s', root::regclass)\n"
	"FROM members m JOIN pg_index ON indrelid = m.oid AND (indisprimary OR indisreplident)\n"
	"WHERE root NOT IN (SELECT root FROM keys) GROUP BY root",

	"SELECT 'error', indrelid::regclass, 'it has no key, and then collisions can be resolved in one unique index at most',\n"
	"  format('Give it a primary key, or use --exclude-table=%s', root::regclass)\n"
	"FROM members m JOIN pg_index ON indrelid = m.oid WHERE relkind = 'r' AND root NOT IN (SELECT root FROM keys)\n"
	"GROUP BY root, indrelid HAVING sum(CASE WHEN indisexclusion THEN 2 ELSE indisunique::int END) > 1\n"
	"  AND NOT bool_or(indisprimary)",

	"SELECT 'error', conrelid::regclass,\n"
	"  format('its foreign key %I refers to %s, which is not replicated', conname, confrelid::regclass),\n"
	"  'Exclude both tables or neither.'\n"
	"FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conrelid IN (SELECT oid FROM members)\n"
	"  AND confrelid IN (SELECT oid FROM own EXCEPT SELECT coalesce(pg_partition_root(oid)::oid, oid) FROM members)",

	"SELECT 'error', m.oid::regclass, 'it forces row security on its owner, as whom changes are applied',\n"
	"  format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;', m.oid::regclass)\n"
	"FROM members m JOIN pg_roles r ON r.oid = relowner\n"
	"WHERE relrowsecurity AND relforcerowsecurity AND NOT rolsuper AND NOT rolbypassrls",

	"SELECT 'error', adrelid::regclass, format('column %I is generated from tableoid, which differs on each node', attname),\n"
	"  format('Drop it, or use --exclude-table=%s', root::regclass)\n"
	"FROM members m JOIN pg_attrdef ON adrelid = m.oid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)\n"
	"WHERE attgenerated <> '' AND adbin::text LIKE '%:varattno -6 %'",

	"SELECT 'warning', m.oid::regclass, 'changes are applied as its owner, who lacks a privilege on it',\n"
	"  format('GRANT ALL ON %s TO %s;', m.oid::regclass, relowner::regrole)\n"
	"FROM members m WHERE false = ANY (SELECT has_table_privilege(relowner, m.oid, p)\n"
	"  FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) p)",

	"SELECT 'error', srrelid::regclass,\n"
	"  format('subscription %I writes to it, and those changes would not be passed on', subname),\n"
	"  format('Use --exclude-table=%s, and subscribe to it on each node.', root::regclass)\n"
	"FROM pg_subscription_rel JOIN members m ON m.oid = srrelid JOIN " SUBSCRIPTIONS " ON s.oid = srsubid\n"
	"WHERE NOT " RESOLVES,

	"SELECT 'warning', t.oid::regclass, 'it has no key, so it will refuse UPDATE and DELETE',\n"
	"  'If the application needs those, give it a primary key or exclude it.'\n"
	"FROM chosen t WHERE t.oid NOT IN (SELECT root FROM keys)\n"
	"  AND t.oid NOT IN (SELECT root FROM members m JOIN pg_index ON indrelid = m.oid AND indisprimary)",

	"SELECT 'warning', oid::regclass, 'its REPLICA IDENTITY FULL has to give way to ' || wanted,\n"
	"  'See that no other consumer of its changes needs the old rows.'\n"
	"FROM identities WHERE relreplident = 'f'",

	"SELECT 'warning', tgrelid::regclass,\n"
	"  format('trigger %I also fires for the changes of other nodes, and what it writes then is not replicated', tgname),\n"
	"  format('If it writes to replicated tables: ALTER TABLE %s ENABLE TRIGGER %I;', tgrelid::regclass, tgname)\n"
	"FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND tgparentid = 0 AND tgrelid IN (SELECT oid FROM members)",

	"SELECT 'warning', seqrelid::regclass,\n"
	"  CASE WHEN seqcycle THEN 'the sequence cycles, so it can give two nodes the same value'\n"
	"    ELSE 'the sequence has few values, and each node gets one in eight' END,\n"
	"  'See that it gives no keys, or widen it.'\n"
	"FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid\n"
	"WHERE relpersistence <> 't' AND (seqcycle OR abs((seqmax::numeric - seqmin) / seqincrement) < 1000000)",

	"SELECT 'warning', 'pg_largeobject', 'large objects are neither copied nor replicated', 'Keep them in bytea columns.'\n"
	"WHERE EXISTS (SELECT FROM pg_largeobject_metadata)",

	"SELECT 'info', oid::regclass, CASE WHEN relpersistence = 'u' THEN 'it is unlogged, so' ELSE 'it is left out, so' END\n"
	"  || ' each node has its own rows', NULL\n"
	"FROM own JOIN pg_class USING (oid) WHERE oid NOT IN (SELECT coalesce(pg_partition_root(oid)::oid, oid) FROM chosen)",
};

static int	errors = 0;

/*
 * Print a problem.  The remedy can be NULL.
 */
void
report(const char *severity, const char *object, const char *problem, const char *remedy)
{
	printf("%s: %s: %s\n", severity, object, problem);
	for (const char *line = remedy; line != NULL && *line != '\0'; line += strspn(line, "\n"))
	{
		int			length = strcspn(line, "\n");

		printf("    %.*s\n", length, line);
		line += length;
	}
	errors += strcmp(severity, "error") == 0;
}

void
report_query(Node *node, const char *sql)
{
	PGresult   *result = query(node, sql);

	for (int i = 0; i < PQntuples(result); i++)
		report(PQgetvalue(result, i, 0),
			   options.via ? psprintf("%s, %s", node->title, PQgetvalue(result, i, 1)) : PQgetvalue(result, i, 1),
			   PQgetvalue(result, i, 2), PQgetvalue(result, i, 3));
	PQclear(result);
}

/* Unless it is "asked" for, room for links is not checked where there are some. */
static void
check_settings(Node *node, int links, bool asked)
{
	report_query(node, psprintf("WITH more (links, asked) AS (VALUES (%d, %s)) %s", links, asked ? "true" : "false", settings));
}

/*
 * Report it unless a server can take this many more links each way.
 */
void
check_room(Node *node, int links)
{
	check_settings(node, links, true);
}

/*
 * Returns false if the server is too old, or we have too few rights, to go on.
 */
bool
check_server(Node *node)
{
	report_query(node, basics);
	if (PQserverVersion(node->conn) < 180000 ||
		!query_is_true(node, "SELECT current_setting('is_superuser')::bool"))
		return false;

	check_settings(node, 1, false);
	node_describe(node);
	if (node->number == 0 && node->name == NULL &&
		query_value(node, "SELECT 1 FROM pg_publication WHERE pubname = '" PUBLICATION "'") != NULL)
		report("error", "publication " PUBLICATION, "a group needs this name", "Rename it.");
	return true;
}

void
check_tables(Node *node, const char *tables)
{
	for (int i = 0; i < lengthof(table_problems); i++)
		report_query(node, psprintf("%s SELECT * FROM (%s) p (severity, object) ORDER BY object::text",
									tables, table_problems[i]));
}

/*
 * Exit if an error has been reported.
 */
void
stop_at_errors(void)
{
	if (errors > 0)
		pg_fatal(errors == 1 ? "%d problem stands in the way; nothing was changed" :
				 "%d problems stand in the way; nothing was changed", errors);
}

int
command_check(void)
{
	Node	   *node = node_connect(options.dsn);

	execute(node, "SET default_transaction_read_only = on");
	if (check_server(node))
		check_tables(node, tables_query(node));
	stop_at_errors();

	printf("Nothing stands in the way.\n");
	return 0;
}
