/*-------------------------------------------------------------------------
 *
 * join.c
 *	  pg_retain join: bring an empty database into a group.
 *
 * The database is copied from one node, the donor, and then subscribes to each node
 * through a slot from before the copy.  Until all links work, its publication has the
 * option "joining", with which the server refuses writes.
 *
 * So until then it has nothing that the others lack.  A run that fails just removes
 * the links, and the next one discards the copy.  The slots are temporary during the
 * copy, so that not even a kill leaves them to fill a disk.
 *
 * If the donor is the only node, its slot starts just where the copy ends.  Otherwise
 * the copy has everything up to a floor and some of the rest, all of which is replayed.
 * That would double the rows of a table without a key, so those are taken out first.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "pqexpbuffer.h"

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
static Group *group;			/* without the new node */
static Group streams;			/* connections that hold the temporary slots */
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
	report_query(donor,
				 "SELECT 'error', 'subscription ' || quote_ident(subname), 'it resolves conflicts, but is no link of the group',"
				 " 'Adopt its pair first, or drop it.' FROM " SUBSCRIPTIONS " WHERE " RESOLVES
				 " AND '" PUBLICATION "' <> ALL (subpublications)");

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

	if (group->size > 1 && !node->joining)
		check_room(node, group->size);
	foreach_member(member, group)
	{
		if (group->size > 1)
			node_require_current(member);
		if (group->size > 1 && !node->joining)
			check_room(member, 1);
		link_try(member, node);
		link_try(node, member);
	}
}

static void
drop_links(void)
{
	foreach_member(member, group)
	{
		link_drop(node, member);
		link_drop(member, node);
	}
}

static void
undo(void)
{
	if (!must_undo)
		return;

	begin_cleanup();
	copy_stop();
	drop_links();
	for (int n = 0; n < streams.size; n++)
		execute(group->nodes[n], psprintf("SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots"
										  " WHERE slot_name = '%s_copy'", link_slot(group->nodes[n], node)));
	pg_log_error_hint("Once the cause is mended, run the same command again.");
}

/* Make a temporary slot on each node.  Returns the snapshot at which the last one starts. */
static char *
make_slots(void)
{
	PGresult   *slot = NULL;

	foreach_member(member, group)
	{
		char	   *sql = psprintf("CREATE_REPLICATION_SLOT %s_copy TEMPORARY LOGICAL pgoutput (SNAPSHOT '%s')",
								   link_slot(member, node), group->size == 1 ? "export" : "nothing");
		Node	   *stream = node_connect_again(member, true);

		progress("waiting for the transactions that are running on node \"%s\"", member->name);
		streams.nodes[streams.size++] = stream;
		slot = query(stream, sql);
	}
	return PQgetvalue(slot, 0, PQfnumber(slot, "snapshot_name"));
}

static void
keep_slots(void)
{
	for (int n = 0; n < streams.size; n++)
	{
		char	   *slot = link_slot(group->nodes[n], node);

		execute(group->nodes[n], psprintf("SELECT pg_copy_logical_replication_slot('%s_copy', '%s', false)", slot, slot));
		execute(streams.nodes[n], psprintf("DROP_REPLICATION_SLOT %s_copy", slot));
		PQfinish(streams.nodes[n]->conn);
	}
	streams.size = 0;
}

/* Return statements that delete the rows without a key that are later than the floor. */
static char *
undo_later_rows(Node *reader, const Floor *floor)
{
	PGresult   *names = query(reader, psprintf("%s SELECT oid::regclass FROM members WHERE relkind = 'r'"
											   " AND root NOT IN (SELECT root FROM keys)", tables_query(donor)));
	PQExpBuffer sql = createPQExpBuffer();

	appendPQExpBufferStr(sql, EXACT_TEXT "SET session_replication_role = replica;\n");
	for (int i = 0; i < PQntuples(names); i++)
	{
		Table	   *table = table_describe(group_of(reader), PQgetvalue(names, i, 0));
		char	   *rows = query_value(reader, psprintf("SELECT array_agg(%s) FROM %s WHERE %s",
														table->row, table->from, floor_newer_sql(floor)));

		if (rows != NULL)
			appendPQExpBuffer(sql,
							  "DELETE FROM %1$s WHERE ctid IN (SELECT p FROM (SELECT p, n, row_number() OVER (PARTITION BY r) AS i"
							  " FROM (SELECT ctid AS p, %2$s AS r FROM %1$s) have"
							  " JOIN (SELECT r COLLATE \"C\", count(*) AS n FROM unnest(%3$s::text[]) r GROUP BY 1) later USING (r)) found"
							  " WHERE i <= n);\n", table->from, table->row, literal(reader, rows));
	}
	return sql->data;
}

/* Copy the donor, and leave slots that go on from the copy.  Returns its floor, if any. */
static char *
copy_donor(void)
{
	char	   *after = psprintf("%s%s%sSELECT retain.advance_sequences();\n", node_record_sql(node),
								 tables_publication_sql(donor, tables_query(donor),
														psprintf("node_number = %d, joining", node->number)),
								 ddl_count_sql(donor));
	char	   *snapshot = make_slots();
	Floor	   *floor = NULL;
	Node	   *reader = NULL;

	if (group->size > 1)
	{
		progress("waiting until node \"%s\" has all changes so far", donor->name);
		floor = floor_establish(group, group_of(donor));
		reader = node_connect_again(donor, false);
		snapshot = query_value(reader, EXACT_TEXT "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_export_snapshot()");
		after = psprintf("%s%s", undo_later_rows(reader, floor), after);
		floor_release(floor);
	}

	progress("copying the schema and the rows");
	copy_database(donor, snapshot, node, node->joining ? DISCARD_COPY : MAKE_ROOM, after);
	keep_slots();

	if (reader == NULL)
		return NULL;
	execute(reader, "COMMIT");
	return floor->time;
}

/* No link may apply anything before all retain what it deletes. */
static void
follow_members(const char *floor)
{
	foreach_member(member, group)
	{
		link_create(member, node, "create_slot = false, enabled = false");
		if (floor != NULL)
			execute(node, psprintf("SELECT retain._set_floor(%s, %s)", literal(node, link_name(member)), floor));
	}
	foreach_member(member, group)
		execute(node, psprintf("ALTER SUBSCRIPTION %s ENABLE", identifier(node, link_name(member))));
	foreach_member(member, group)
		link_wait(member, node);

	/*
	 * The copied rows will have a time too, so none that is older may be left
	 * in a queue.
	 */
	floor_await(group_of(node), floor_choose(group_of(node)));

	/*
	 * Should a member's clock ever go back that far, its writes must not be
	 * discarded.
	 */
	if (floor != NULL)
		floor_await(group_of(node), floor);
	foreach_member(member, group)
		execute(node, psprintf("SELECT retain._set_floor(%s, '-infinity')", literal(node, link_name(member))));
}

static void
be_followed(void)
{
	foreach_member(member, group)
		execute(node, psprintf("SELECT pg_create_logical_replication_slot('%s', 'pgoutput')", link_slot(node, member)));

	foreach_member(member, group)
	{
		/*
		 * After an earlier link it warns of missed changes, but there are
		 * none.
		 */
		execute(member, "SET client_min_messages = error");
		link_create(node, member, "create_slot = false");
	}
	foreach_member(member, group)
	{
		link_wait(node, member);
		execute(member, psprintf("SELECT retain.confirm_equal(%s)", literal(member, link_name(node))));
		node_record_number(member, node->number);
	}
}

static void
join(void)
{
	char	   *floor;

	must_undo = true;
	atexit(undo);

	/* A run that was killed may have left some. */
	drop_links();
	floor = copy_donor();

	progress("applying the changes since then");
	follow_members(floor);

	progress("subscribing the other nodes to node \"%s\"", node->name);
	be_followed();

	/* From here on the node may have writes of its own. */
	check_interrupts();
	must_undo = false;
	execute(node, "ALTER PUBLICATION " PUBLICATION " SET (joining = false)");
}

static void
check_name(void)
{
	foreach_member(member, group)
	{
		if (member->name == NULL)
			report("error", member->title, "it is not a node of a group", "Run \"pg_retain init\" on it first.");
		else if (strcmp(node->name, member->name) == 0)
			report("error", node->title, psprintf("the name \"%s\" is taken", node->name), "Choose another with --name.");
		if (member->migrating != 0)
			report("error", member->title, "a migration has not been ended", "Run \"pg_retain migrate --finish\".");
	}
}

/* The database has taken writes as a node, or as half of a pair. */
static int
join_again(void)
{
	bool		is_member = node->number != 0 && node->name != NULL && donor->number != 0 && node->number != donor->number;
	bool		mended;

	node_choose_name(node, node->number != 0 && node->number != donor->number ? node->number : 2);
	check_name();
	stop_at_errors();

	if (!is_member || (group->size == 1 && PQntuples(group_links(node, true)) == 0 && node->paired))
		return command_adopt(node, donor);

	mended = mend_links(node, group);
	if (!mended && group->size == 1)
		return command_adopt(node, donor);
	if (!mended)
		printf("Node \"%s\" is in the group already.\n", node->name);
	if (options.advertise != NULL)
		pg_log_warning("the node's address has not changed; for that, use \"pg_retain init --advertise\"");
	return 0;
}

static void
require_own_id(Node *other)
{
	if (strcmp(node_identity(node), node_identity(other)) == 0)
	{
		report("error", node->title, psprintf("it has the same node ID as %s, being in the same server or in a copy of it",
											  other->title),
			   "Use a server of its own.  In a copy, set conflict_node_id and restart.");
		stop_at_errors();
	}
}

int
command_join(void)
{
	bool		usable;
	bool		is_new;

	node = node_connect(options.dsn);
	donor = node_connect(options.via);

	node_lock(node);
	usable = check_server(node);
	if (!check_server(donor) || !usable)
		stop_at_errors();
	require_own_id(donor);

	is_new = node->joining || !(node->paired || (node->number != 0 && node->name != NULL));
	group = group_open(donor, is_new && !node->joining ? NULL : node);
	if (donor->name == NULL || donor->joining || (donor->number == 0 && is_new))
	{
		report("error", donor->title, "it is not a node of a group", "Run \"pg_retain init\" on it first.");
		stop_at_errors();
	}

	execute(node, NO_LOGGING);
	foreach_member(member, group)
	{
		require_own_id(member);
		execute(member, NO_LOGGING);
	}
	if (!is_new)
		return join_again();

	/* Nothing of an unfinished run counts. */
	node->name = node->conninfo = NULL;
	node->number = node->last_number = group_next_number(group);
	node_choose_name(node, node->number);

	group_require_links(group, node);
	check_name();
	(void) report_missed_migrations(group);
	check_newcomer();
	stop_at_errors();

	if (options.dry_run)
		printf("This would %scopy node \"%s\", call the copy \"%s\", and link it with %s.\n",
			   node->joining ? "discard an unfinished copy, " : "", donor->name, node->name,
			   group->size == 1 ? "that node" : "every node");
	else
	{
		join();
		printf("Node \"%s\" has joined the group, and takes writes.\n", node->name);
	}
	return 0;
}
