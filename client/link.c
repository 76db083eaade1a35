/*-------------------------------------------------------------------------
 *
 * link.c
 *	  The subscription of one node to another.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/* For how long apply may keep failing before we give up */
#define PATIENCE		"1 min"

#define POLL_US			50000
#define POLLS_PER_REPORT 100

/* A database's part of a slot's name */
static char *
fingerprint(Node *node)
{
	return query_value(node,
					   psprintf("SELECT left(encode(sha256(convert_to('%s/' || oid, 'UTF8')), 'hex'), 12)"
								" FROM pg_database WHERE datname = current_database()",
								node_identity(node)));
}

/*
 * Return the name of a link's slot.  It follows from the two databases alone, so
 * that a later run finds what an earlier one has left.
 */
char *
link_slot(Node *publisher, Node *subscriber)
{
	return psprintf(LINK_PREFIX "%s_%s", fingerprint(publisher), fingerprint(subscriber));
}

/*
 * Return the name of a subscription to this node.
 */
char *
link_name(Node *publisher)
{
	return psprintf(LINK_PREFIX "%s", publisher->name);
}

/*
 * Report it if one server cannot connect to the other.
 */
void
link_try(Node *publisher, Node *subscriber)
{
	PGresult   *result =
		PQexec(subscriber->conn,
			   psprintf("BEGIN; SET LOCAL client_min_messages = error;"
						" CREATE SUBSCRIPTION \"pg_retain trial\" CONNECTION %s PUBLICATION \"pg_retain trial\""
						" WITH (enabled = false, create_slot = false, slot_name = NONE, copy_data = false)",
						literal(subscriber, publisher->conninfo)));
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);

	execute(subscriber, "ROLLBACK");
	if (message != NULL)
		report("error", subscriber->title, psprintf("it cannot reach node \"%s\"", publisher->name),
			   psprintf("%s\nSee to pg_hba.conf there, or give that node another address with --advertise;\n"
						"for a node that is in the group, that is an option of \"pg_retain init\".",
						message));
}

/*
 * Subscribe, with more options.  Using a slot that we have made means that a wrong
 * address leaves none on some other server.
 */
void
link_create(Node *publisher, Node *subscriber, const char *with)
{
	char	   *published;

	execute(subscriber,
			psprintf("CREATE SUBSCRIPTION %s CONNECTION %s PUBLICATION " PUBLICATION
					 " WITH (slot_name = '%s', %s, copy_data = false, origin = none,"
					 " retain_dead_tuples, conflict_resolution = last_write_wins, resolve_unique_collisions)",
					 identifier(subscriber, link_name(publisher)), literal(subscriber, publisher->conninfo),
					 link_slot(publisher, subscriber), with));

	published = query_value(publisher, "SELECT count(*) FROM pg_publication_tables WHERE pubname = '" PUBLICATION "'");
	if (!query_is_true(subscriber,
					   psprintf("SELECT count(*) = %s FROM pg_subscription_rel JOIN " SUBSCRIPTIONS
								" ON s.oid = srsubid WHERE subname = %s",
								published, literal(subscriber, link_name(publisher)))))
		pg_fatal("node \"%s\" finds another database at the address of node \"%s\"; see --advertise",
				 subscriber->name, publisher->name);
}

/*
 * Wait until a new link has applied all that was committed before it was made.
 */
void
link_wait(Node *publisher, Node *subscriber)
{
	char	   *sql = psprintf("SELECT retention_active AND rounds > 0 AND incomplete_since IS NULL,"
							   " apply_down_since < now() - interval '" PATIENCE "',"
							   " coalesce(apply_error, waiting_for, 'the next round')"
							   " FROM retain.subscriptions WHERE subname = %s AND datname = current_database()",
							   literal(subscriber, link_name(publisher)));

	for (int polls = 1;; polls++)
	{
		PGresult   *result = query(subscriber, sql);

		if (PQntuples(result) == 0)
			pg_fatal("subscription \"%s\" has been dropped", link_name(publisher));
		if (strcmp(PQgetvalue(result, 0, 0), "t") == 0)
			return;
		if (strcmp(PQgetvalue(result, 0, 1), "t") == 0)
			pg_fatal("node \"%s\" cannot apply the changes of node \"%s\": %s",
					 subscriber->name, publisher->name, PQgetvalue(result, 0, 2));
		if (polls % POLLS_PER_REPORT == 0)
			progress("node \"%s\" waits for: %s", subscriber->name, PQgetvalue(result, 0, 2));

		PQclear(result);
		pg_usleep(POLL_US);
	}
}

/*
 * Stop a subscription for good, and part it from its slot.
 */
void
link_retire(Node *subscriber, const char *name)
{
	execute(subscriber, psprintf("ALTER SUBSCRIPTION %s DISABLE", identifier(subscriber, name)));
	execute(subscriber,
			psprintf("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_subscription JOIN " SUBSCRIPTIONS
					 " ON s.oid = subid WHERE s.subname = %s", literal(subscriber, name)));
	execute(subscriber, psprintf("ALTER SUBSCRIPTION %s SET (slot_name = NONE)", identifier(subscriber, name)));
}

/*
 * Its subscriber may be trying to get it back.
 */
void
link_drop_slot(Node *publisher, const char *slot)
{
	char	   *body =
		psprintf("BEGIN LOOP BEGIN"
				 " PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %1$s; RETURN;"
				 " EXCEPTION WHEN object_in_use THEN"
				 " PERFORM pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = %1$s;"
				 " PERFORM pg_sleep(0.002); END; END LOOP; END", literal(publisher, slot));

	execute(publisher, psprintf("DO %s", literal(publisher, body)));
}

/*
 * Remove whatever there is of a link.  Neither node has to reach the other.
 */
void
link_drop(Node *publisher, Node *subscriber)
{
	char	   *slot = link_slot(publisher, subscriber);
	char	   *name = query_value(subscriber,
								   psprintf("SELECT subname FROM " SUBSCRIPTIONS " WHERE subslotname = '%s'", slot));

	if (name != NULL)
		execute(subscriber,
				psprintf("ALTER SUBSCRIPTION %1$s DISABLE; ALTER SUBSCRIPTION %1$s SET (slot_name = NONE);"
						 " DROP SUBSCRIPTION %1$s", identifier(subscriber, name)));
	link_drop_slot(publisher, slot);
}
