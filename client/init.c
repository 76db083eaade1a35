/*-------------------------------------------------------------------------
 *
 * init.c
 *	  pg_retain init: make a database the first node of a group.
 *
 * That is one transaction.  A node of a pair that was made by hand only gets its name;
 * its sequences must not change before those of the other node do.  See adopt.c.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

int
command_init(void)
{
	Node	   *node = node_connect(options.dsn);
	const char *tables = NULL;
	const char *changes = "";
	bool		is_new;

	node_lock(node);
	if (check_server(node))
	{
		tables = tables_query(node);
		check_tables(node, tables);
	}
	if (node->joining)
		report("error", node->title, "it has not finished joining a group", "Run \"pg_retain join\" again.");
	stop_at_errors();

	/* Half a pair that has lost its subscription since has to start over. */
	is_new = node->number == 0 && (node->name == NULL || !node->paired);
	if (is_new && node->paired)
		changes = CREATE_EMPTY_PUBLICATION;
	else if (is_new)
		changes = psprintf("%s%s%s", node->name ? "DROP PUBLICATION " PUBLICATION ";\n" : "",
						   tables_identity_sql(node, tables),
						   tables_publication_sql(node, tables, "node_number = 1"));
	node_choose_name(node, Max(node->number, 1));

	if (options.dry_run)
	{
		printf("This would install the extension pg_retain, and call the node \"%s\".\n%s",
			   node->name, changes);
		return 0;
	}

	progress("installing the extension and publishing the tables");
	execute(node, NO_LOGGING);
	execute(node, psprintf("BEGIN;\n%s%sCOMMIT", node_record_sql(node), changes));

	if (node->paired && node->number == 0)
		printf("Node \"%s\" is half of a pair.  To adopt that, run \"pg_retain join\" on the other half.\n",
			   node->name);
	else if (is_new)
		printf("Node \"%s\" is the first of a group.  Add another with \"pg_retain join\".\n", node->name);
	else
		printf("Node \"%s\" is in a group already%s.\n", node->name,
			   options.name || options.advertise ? ", and has this name and address from now on" : "");
	return 0;
}
