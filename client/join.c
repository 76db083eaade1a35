/*-------------------------------------------------------------------------
 *
 * join.c
 *	  pg_retain join: bring an empty database into a group.
 *
 * The database is copied from the snapshot of a slot on the donor, and then subscribes
 * through that slot.  Until both links work, its publication has the option "joining",
 * with which the server refuses writes.
 *
 * So until then it has nothing that the donor lacks.  A run that fails just removes
 * the links, and the next one discards the copy.  The slot is temporary during the
 * copy, so that not even a kill leaves it to fill the donor's disk.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

#define IS_EXTENSIONS(catalog) \
	"(SELECT objid FROM pg_depend WHERE classid = '" catalog "'::regclass AND deptype = 'e')"

/* The dump brings the extension, and its schema. */
#define MAKE_ROOM \
	"DROP EXTENSION IF EXISTS pg_retain; DROP SCHEMA IF EXISTS retain;\n"

#define DISCARD_COPY \
	"DROP PUBLICATION " PUBLICATION ";\n" \
	"SELECT format('DROP EXTENSION IF EXISTS %I CASCADE', extname) FROM pg_extension WHERE extname <> 'plpgsql' \\gexec\n" \
	"SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace\n" \
	"WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' \\gexec\n" \
	"CREATE SCHEMA public AUTHORIZATION pg_database_owner; GRANT USAGE ON SCHEMA public TO PUBLIC;\n" \
	"COMMENT ON SCHEMA public IS 'standard public schema';\n"

/* What the donor needs of a server, and what the new one has */
static const struct
{
	const char *kind;
	const char *needed;
	const char *present;
	const char *remedy;
}			needs[] =

{
	{
		"role",
		"SELECT rolname FROM pg_roles r JOIN pg_shdepend ON refclassid = 'pg_authid'::regclass AND refobjid = r.oid"
		" JOIN pg_database d ON d.oid = dbid WHERE datname = current_database()"
		" AND classid NOT IN ('pg_publication'::regclass, 'pg_subscription'::regclass)",
		"SELECT rolname FROM pg_roles",
		"Create it; \"pg_dumpall --roles-only\" on the other server gives the commands."
	},
	{
		"extension",
		"SELECT extname FROM pg_extension",
		"SELECT name FROM pg_available_extensions",
		"Install its files."
	},
	{
		"tablespace",
		"SELECT spcname FROM pg_tablespace t JOIN pg_class ON reltablespace = t.oid",
		"SELECT spcname FROM pg_tablespace",
		"Create it."
	},
};

static Node *node;
static Node *donor;
static Node *stream;			/* a connection that holds the snapshot */
static char *slot_on_donor;
static char *slot_on_node;
static bool must_undo = false;

/* Report it if a query gives something else on each of the two. */
static void
compare(const char *severity, const char *what, const char *sql, const char *remedy)
{
	char	   *theirs = query_value(donor, sql);
	char	   *ours = query_value(node, sql);

	if (strcmp(theirs, ours) != 0)
		report(severity, node->title,
			   psprintf("its %s is \"%s\", but that of node \"%s\" is \"%s\"", what, ours, donor->name, theirs),
			   remedy);
}

static void
check_newcomer(void)
{
	char	   *taken = query_value(donor,
									psprintf("SELECT subname FROM " SUBSCRIPTIONS " WHERE " RESOLVES
											 " AND subslotname IS DISTINCT FROM '%s'", slot_on_node));

	if (taken != NULL)
		report("error", donor->title,
			   psprintf("it has a peer already, through subscription \"%s\", and a group has two nodes at most", taken),
			   "If that peer is gone for good, drop the subscription, and the peer's slot.");

	if (!node->joining)
		report_query(node,
					 "SELECT 'error', min(c.oid::regclass::text), 'the database is not empty', 'Create a new one.'"
					 " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
					 " WHERE relkind NOT IN ('i', 'I') AND nspname !~ '^pg_' AND nspname <> 'information_schema'"
					 " AND c.oid NOT IN " IS_EXTENSIONS("pg_class") " AND reltype NOT IN " IS_EXTENSIONS("pg_type")
					 " HAVING count(*) > 0");

	for (int i = 0; i < lengthof(needs); i++)
	{
		char	   *needed = query_value(donor, psprintf("SELECT ARRAY(%s)", needs[i].needed));

		report_query(node,
					 psprintf("SELECT 'error', '%s ' || quote_ident(name), 'the server lacks it', %s"
							  " FROM (SELECT unnest(%s::name[]) EXCEPT %s ORDER BY 1) m (name)",
							  needs[i].kind, literal(node, needs[i].remedy), literal(node, needed), needs[i].present));
	}

	compare("error", "encoding", "SHOW server_encoding", "Create the database with the same ENCODING.");
	compare("error", "locale",
			"SELECT concat_ws(' ', datlocprovider, datlocale, daticurules, CASE WHEN datlocprovider = 'c'"
			" THEN lower(replace(datcollate || ' ' || datctype, '-', '')) END)"
			" FROM pg_database WHERE datname = current_database()",
			"Create the database with the same locale, so that both agree on which values are equal.");
	compare("warning", "list of settings",
			"SELECT ARRAY(SELECT s FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) s"
			" WHERE datname = current_database() AND setrole = 0 ORDER BY 1)",
			"They are not copied.  Use ALTER DATABASE ... SET.");

	link_try(donor, node);
	link_try(node, donor);
}

static void
drop_links(void)
{
	link_drop(node, donor, slot_on_node);
	link_drop(donor, node, slot_on_donor);
}

static void
undo(void)
{
	if (!must_undo)
		return;

	begin_cleanup();
	copy_stop();
	drop_links();
	if (stream != NULL)
		execute(donor, psprintf("SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots"
								" WHERE slot_name = '%s_copy'", slot_on_donor));
	pg_log_error_hint("Once the cause is mended, run the same command again.");
}

/* Copy the donor, and leave a slot there that goes on from the copy. */
static void
copy_donor(void)
{
	char	   *after = psprintf("%s%sSELECT retain.advance_sequences();\n", node_record_sql(node),
								 tables_publication_sql(donor, tables_query(donor),
														psprintf("node_number = %d, joining", node->number)));
	PGresult   *slot;

	progress("waiting for the transactions that are running on node \"%s\"", donor->name);
	stream = node_try_connect(conninfo_for_us(donor, true), true, false);
	if (PQstatus(stream->conn) != CONNECTION_OK)
		pg_fatal("%s", PQerrorMessage(stream->conn));
	slot = query(stream, psprintf("CREATE_REPLICATION_SLOT %s_copy TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')",
								  slot_on_donor));

	progress("copying the schema and the rows");
	copy_database(donor, PQgetvalue(slot, 0, PQfnumber(slot, "snapshot_name")), node,
				  node->joining ? DISCARD_COPY : MAKE_ROOM, after);

	execute(donor, psprintf("SELECT pg_copy_logical_replication_slot('%s_copy', '%s', false)",
							slot_on_donor, slot_on_donor));
	execute(stream, psprintf("DROP_REPLICATION_SLOT %s_copy", slot_on_donor));
	PQfinish(stream->conn);
	stream = NULL;
}

static void
join(void)
{
	must_undo = true;
	atexit(undo);

	/* A run that was killed may have left some. */
	drop_links();
	copy_donor();

	progress("applying the changes since then");
	link_create(donor, node);
	link_wait(donor, node);

	progress("subscribing node \"%s\" to node \"%s\"", donor->name, node->name);
	execute(node, psprintf("SELECT pg_create_logical_replication_slot('%s', 'pgoutput')", slot_on_node));

	/* After an earlier link it warns of missed changes, but there are none. */
	execute(donor, "SET client_min_messages = error");
	link_create(node, donor);
	link_wait(node, donor);
	execute(donor, psprintf("SELECT retain.confirm_equal(%s)", literal(donor, link_name(node))));

	node_record_number(donor, node->number);

	/* From here on the node may have writes of its own. */
	check_interrupts();
	must_undo = false;
	execute(node, "ALTER PUBLICATION " PUBLICATION " SET (joining = false)");
}

int
command_join(void)
{
	bool		usable;
	bool		adopting;

	node = node_connect(options.dsn);
	donor = node_connect(options.via);

	node_lock(node);
	usable = check_server(node);
	if (!check_server(donor) || !usable)
		stop_at_errors();

	if (strcmp(node_identity(node), node_identity(donor)) == 0)
	{
		report("error", node->title, "it has the same node ID as the other, being in the same server or in a copy of it",
			   "Use a server of its own.  In a copy, set conflict_node_id and restart.");
		stop_at_errors();
	}

	node_lock(donor);
	node_describe(donor);
	execute(node, NO_LOGGING);
	execute(donor, NO_LOGGING);
	adopting = node->paired && !node->joining;
	if (donor->name == NULL || donor->joining || (donor->number == 0 && !adopting))
	{
		report("error", donor->title, "it is not a node of a group", "Run \"pg_retain init\" on it first.");
		stop_at_errors();
	}

	if (donor->migrating != 0)
		report("error", donor->title, "a migration has not been ended", "Run \"pg_retain migrate --finish\".");

	if (!adopting)
	{
		/* Nothing of an unfinished run counts. */
		node->name = node->conninfo = NULL;
		node->number = node->last_number = node_next_number(donor);
	}
	node_choose_name(node, node->number != 0 && node->number != donor->number ? node->number : 2);
	if (strcmp(node->name, donor->name) == 0)
		report("error", node->title, psprintf("the name \"%s\" is taken", node->name), "Choose another with --name.");
	if (adopting)
		return command_adopt(node, donor);

	slot_on_donor = link_slot(donor, node);
	slot_on_node = link_slot(node, donor);
	check_newcomer();
	stop_at_errors();

	if (options.dry_run)
		printf("This would %scopy node \"%s\", call the copy \"%s\", and subscribe each to the other.\n",
			   node->joining ? "discard an unfinished copy, " : "", donor->name, node->name);
	else
	{
		join();
		printf("Node \"%s\" has joined the group, and takes writes.\n", node->name);
	}
	return 0;
}
