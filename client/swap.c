/*-------------------------------------------------------------------------
 *
 * swap.c
 *	  pg_retain check-swap: what would break if a running server got other binaries.
 *
 * The queries need no extension and write nothing.  Each returns a severity, an object,
 * and a remedy in its fourth column.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "fe_utils/string_utils.h"
#include "swap.h"

/* The server runs by what it read earlier. */
static const char *const broken_files =
"SELECT 'error', format('%s, line %s', file, line), error, 'No server would start with that.'\n"
"FROM (SELECT sourcefile, sourceline, error FROM pg_file_settings WHERE error <> 'setting could not be applied'\n"
"        AND error NOT LIKE '%without restarting%'\n"
"      UNION ALL SELECT file_name, line_number, error FROM pg_hba_file_rules WHERE error IS NOT NULL AND type IS NULL) e (file, line, error)";

/*
 * Report a row of such a query.  The database is NULL if it is about the cluster.
 */
void
swap_report(Node *database, PGresult *result, int row, const char *problem)
{
	const char *object = PQgetvalue(result, row, 1);

	report(PQgetvalue(result, row, 0),
		   database ? psprintf("database \"%s\", %s", PQdb(database->conn), object) : object,
		   problem, PQgetvalue(result, row, 3));
}

/*
 * Run some queries once, and others in every database.  Both lists end with NULL.
 */
void
swap_visit(Node *node, void (*run) (Node *node, const char *sql, bool in_database),
		   const char *const *in_cluster, const char *const *in_each_database)
{
	PGresult   *databases = query(node, "SELECT datname, datallowconn FROM pg_database"
								  " WHERE datconnlimit <> -2 AND (datallowconn OR datname <> 'template0') ORDER BY 1");

	for (const char *const *sql = in_cluster; *sql != NULL; sql++)
		run(node, *sql, false);

	for (int i = 0; i < PQntuples(databases); i++)
	{
		const char *name = PQgetvalue(databases, i, 0);
		PQExpBuffer dsn = createPQExpBuffer();
		Node	   *database;

		if (strcmp(PQgetvalue(databases, i, 1), "t") != 0)
		{
			report("warning", psprintf("database \"%s\"", name), "it allows no connections, and so was not checked", NULL);
			continue;
		}

		progress("checking database \"%s\"", name);
		appendPQExpBuffer(dsn, "%s dbname=", conninfo_for_us(node, true));
		appendConnStrVal(dsn, name);
		database = node_connect(dsn->data);
		for (const char *const *sql = in_each_database; *sql != NULL; sql++)
			run(database, *sql, true);
		PQfinish(database->conn);
	}
}

int
command_check_swap(void)
{
	Node	   *node = node_connect(options.dsn);

	if (PQserverVersion(node->conn) / 10000 != PG_MAJORVERSION_NUM)
		report("error", "server", "its data directory is not of PostgreSQL " PG_MAJORVERSION,
			   "Upgrade it first, as with pg_upgrade.");
	if (!query_is_true(node, "SELECT current_setting('is_superuser')::bool"))
		report("error", psprintf("role \"%s\"", PQuser(node->conn)), "it is no superuser", "Connect as one.");
	stop_at_errors();

	report_query(node, broken_files);
	if (options.back)
		check_way_back(node);
	stop_at_errors();

	if (!options.back || options.bindir != NULL)
		check_binaries(node);
	stop_at_errors();

	printf("Nothing stands in the way.\n");
	return 0;
}
