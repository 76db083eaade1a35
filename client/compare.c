/*-------------------------------------------------------------------------
 *
 * compare.c
 *	  pg_retain compare: find the rows that differ between nodes that keep writing.
 *
 * Each pass compares all tables in one snapshot of each node, taken once all have reached
 * a floor.  A repair is followed by another pass, until one finds nothing.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

#define MAX_PASSES		6

#define REPAIR_ORIGIN	"'retain_repair'"

/* A record that a table may differ goes with a comparison, so that table must be in it. */
#define TABLES \
	"SELECT format('%%I.%%I', nspname, relname) FROM " SUBSCRIPTIONS " CROSS JOIN LATERAL" \
	" (SELECT srrelid FROM pg_subscription_rel WHERE srsubid = s.oid UNION SELECT relid FROM retain._divergences(s.oid)) r" \
	" JOIN pg_class c ON c.oid = srrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE " RESOLVES \
	" AND (%s OR '" PUBLICATION "' = ANY (subpublications))"

/* Of those of the tables in an array that a node has */
#define FOUND			"unnest(%s::text[]) name, to_regclass(name) t"

/* The connections that repair, while they have their origin */
static Group *repairing = NULL;

/* Return the tables that any node subscribes to, as the literal of an array. */
static char *
list_tables(Group *group)
{
	char	   *tables = "'{}'";

	foreach_member(node, group)
		tables = literal(node, query_value(node, psprintf("SELECT ARRAY(SELECT unnest(%s::text[]) UNION " TABLES " ORDER BY 1)",
														  tables, node->name == NULL || node->number == 0 ? "true" : "false")));
	return tables;
}

/* A table that is truncated or rewritten loses the traces of its writes. */
static char *
list_files(Group *group, const char *tables)
{
	char	   *files = "";

	foreach_member(node, group)
		files = psprintf("%s %s", files,
						 query_value(node, psprintf("SELECT sha256(ARRAY(SELECT pg_relation_filenode(m) FROM " FOUND ","
													" LATERAL (SELECT t UNION SELECT relid FROM pg_partition_tree(t)) l (m)"
													" ORDER BY m)::text::bytea)", tables)));
	return files;
}

/*
 * Lock the tables on all nodes, and only then take a snapshot on each.  Returns false
 * if a file has been replaced.
 */
static bool
take_snapshots(Group *group, Group *readers, const char *tables, const char *files)
{
	for (int n = 0; n < group->size; n++)
	{
		execute(readers->nodes[n], "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
		execute(readers->nodes[n],
				query_value(group->nodes[n],
							psprintf("SELECT 'LOCK ' || string_agg(t::text, ', ') || ' IN ACCESS SHARE MODE' FROM " FOUND, tables)));
	}
	foreach_member(reader, readers)
		execute(reader, "SELECT");

	return strcmp(files, list_files(group, tables)) == 0;
}

/* Returns the number of differences, or -1 if the pass has to be repeated. */
static int64
run_pass(Group *group, Group *readers)
{
	char	   *tables = list_tables(group);
	char	   *files = list_files(group, tables);
	PGresult   *names = query(group->nodes[0], psprintf("SELECT unnest(%s::text[])", tables));
	int64		different = -1;
	int64		skipped = 0;
	Floor	   *floor;

	foreach_member(node, group)
		execute(node, "SELECT retain._note_comparison(false)");

	progress("waiting until every node has all changes so far");
	floor = floor_establish(group, group);

	if (take_snapshots(group, readers, tables, files))
		different = 0;
	for (int i = 0; different >= 0 && i < PQntuples(names); i++)
	{
		Table	   *table = table_describe(readers, PQgetvalue(names, i, 0));

		if (table == NULL && repairing != NULL)
			pg_fatal("only rows can be repaired; remove a node whose schema is wrong, and join it anew");
		if (table != NULL)
			progress("comparing table %d of %d, %s (%" PRId64 " MB)", i + 1, PQntuples(names), table->name, table->bytes >> 20);
		different += table == NULL ? 1 : compare_table(readers, repairing, table, floor, &skipped);
	}
	if (skipped > 0)
		progress("keys left out because they were being written: %" PRId64, skipped);

	foreach_member(reader, readers)
		execute(reader, "COMMIT");
	floor_release(floor);

	return different;
}

static Group *
connect_again(Group *group)
{
	Group	   *again = pg_malloc0_object(Group);
	char	   *encoding = query_value(group->nodes[0], "SHOW server_encoding");

	foreach_member(node, group)
	{
		Node	   *other = again->nodes[again->size++] = node_connect_again(node, false);

		other->number = node->number;
		execute(other, psprintf(EXACT_TEXT "SET client_encoding = '%s'; SET lock_timeout = %" PRId64 ";"
								" SET work_mem = '32MB'; SET row_security = off", encoding, timeout_ms(node)));
	}
	return again;
}

static void
drop_origins(void)
{
	Group	   *writers = repairing;

	repairing = NULL;
	for (int n = 0; writers != NULL && n < writers->size; n++)
		execute(writers->nodes[n],
				"SELECT pg_replication_origin_session_reset() WHERE pg_replication_origin_session_is_setup();"
				" SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin WHERE roname = " REPAIR_ORIGIN);
}

static void
undo(void)
{
	if (repairing != NULL)
		begin_cleanup();
	drop_origins();
}

/* The apply workers go by the origin too, so it must be there before the floor. */
static void
make_origins(Group *group, int from)
{
	repairing = connect_again(group);
	atexit(undo);

	for (int n = from; n < group->size; n++)
	{
		execute(repairing->nodes[n], "SELECT pg_replication_origin_create(" REPAIR_ORIGIN ")"
				" WHERE pg_replication_origin_oid(" REPAIR_ORIGIN ") IS NULL");
		execute(repairing->nodes[n], "SELECT pg_replication_origin_session_setup(" REPAIR_ORIGIN ")");
	}
}

static void
require_alike(Group *group)
{
	const char *sql = "SELECT current_setting('server_encoding') || hashtextextended('alike', 0)";

	group_require_settled(group);
	foreach_member(node, group)
	{
		if (strcmp(query_value(node, sql), query_value(group->nodes[0], sql)) != 0)
			pg_fatal("%s has another encoding or byte order than %s", node_label(node), node_label(group->nodes[0]));
	}
}

/*
 * Have the first node store what it can of the rows that wait in the queues of these
 * links.  By now the others' verdicts may have made room for them.
 */
void
repair_from_queues(Group *group, SimpleStringListCell *links)
{
	Floor	   *floor;

	/* This floor brings about the verdicts, and the next one delivers them. */
	floor_await(group, floor_choose(group));

	make_origins(group_of(group->nodes[0]), 0);
	floor = floor_establish(group, group);
	for (SimpleStringListCell *link = links; link != NULL; link = link->next)
		execute(repairing->nodes[0], psprintf("SELECT retain._repair_from_queue(s.oid, %s) FROM " SUBSCRIPTIONS " WHERE subname = %s",
											  floor->time, literal(group->nodes[0], link->val)));
	floor_release(floor);
	drop_origins();
}

/*
 * Return whether the nodes are equal; with "repair", after making them match the first.
 */
bool
compare_group(Group *group, bool repair)
{
	Group	   *readers;
	int64		different = -1;
	bool		repaired = false;
	bool		schemas_differ;
	bool		behind;
	bool		missed_ddl;

	require_alike(group);
	behind = report_missed_migrations(group);
	readers = connect_again(group);
	schemas_differ = group->nodes[0]->number != 0 && compare_schemas(readers);

	/* A worker that is yet to connect may find a loss, which we are to clear. */
	progress("waiting until every link works");
	floor_await(group, floor_choose(group));

	if (repair)
		make_origins(group, 1);

	for (int pass = 1; different < 0 || (different > 0 && repair); pass++)
	{
		if (pass > MAX_PASSES)
			pg_fatal(different < 0 ? "tables keep being truncated or rewritten" :
					 "the nodes keep coming apart; see \"pg_retain status\"");
		if (different > 0)
			progress("comparing again");

		different = run_pass(group, readers);
		repaired = repaired || (repair && different > 0);
	}
	drop_origins();
	missed_ddl = behind || (schemas_differ && may_have_missed_ddl(group));

	/*
	 * A node that has lost its own rows has lost its place in their
	 * sequences.
	 */
	for (int n = 1; repaired && n < group->size; n++)
	{
		if (group->nodes[n]->number != 0)
			execute(group->nodes[n], "SELECT retain.advance_sequences()");
	}

	foreach_member(node, group)
		execute(node, different == 0 && !missed_ddl ? "SELECT retain._note_comparison(true)" : "");

	if (different > 0)
		printf("Differences from %s: %" PRId64 ".\n", node_label(group->nodes[0]), different);
	else if (behind)
		printf("The rows are equal, but a node has missed a migration.\n");
	else if (missed_ddl)
		printf("The rows are equal, but the schemas are not, and a node may have missed a migration.\n"
			   "Remove that node with --force and join it anew, or if the differences are meant, use retain.confirm_equal().\n");
	else if (repaired)
		printf("The nodes are equal now.  What was replaced is in retain.conflicts.\n");
	else
		printf("The nodes are equal.\n");
	return different == 0 && !missed_ddl;
}

int
command_compare(void)
{
	Node	   *node = node_connect(options.dsn);
	Group	   *group;

	node_require_current(node);
	group = group_open(node, NULL);
	if (group->size == 1)
		pg_fatal("%s has no other node to be compared with", node->title);
	group_require_links(group, NULL);
	if (options.repair && has_missed_migration(node, group))
		pg_fatal("%s has not run all of the group's migrations; repair from another node", node_label(node));

	return compare_group(group, options.repair) ? 0 : 1;
}
