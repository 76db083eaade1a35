/*-------------------------------------------------------------------------
 *
 * connection.c
 *	  Connect, run SQL, and be interrupted.
 *
 * A failed statement ends the program.  Its text is never shown, since it can have a
 * connection string in it.  Results are not freed where their number is small.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <signal.h>

#include "client.h"
#include "common/connect.h"
#include "common/string.h"
#include "fe_utils/cancel.h"

/* Whatever the role's and the database's own settings are */
#define SESSION_SQL \
	ALWAYS_SECURE_SEARCH_PATH_SQL \
	"SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES" \
	" ('statement_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0')," \
	" ('idle_in_transaction_session_timeout', '0'), ('default_transaction_isolation', 'read committed')," \
	" ('client_connection_check_interval', '1s'), ('client_min_messages', 'warning'), ('jit', 'off')" \
	") v (name, value) USING (name)"

/* While we undo things, a failure is reported and the rest is still tried. */
static bool cleaning_up = false;

static void
interrupt(SIGNAL_ARGS)
{
	raise(SIGINT);
}

void
catch_interrupts(void)
{
	setup_cancel_handler(NULL);
	pqsignal(SIGTERM, interrupt);
	pqsignal(SIGHUP, interrupt);
	pqsignal(SIGPIPE, SIG_IGN);
}

void
check_interrupts(void)
{
	if (CancelRequested && !cleaning_up)
		pg_fatal("interrupted");
}

void
begin_cleanup(void)
{
	cleaning_up = true;
}

/*
 * The caller must look at the status of the connection.
 */
Node *
node_try_connect(const char *dsn, bool replication, bool may_prompt)
{
	const char *keywords[] = {"connect_timeout", "dbname", "password", "replication", "fallback_application_name", NULL};
	const char *values[] = {may_prompt ? NULL : "10", dsn, NULL, replication ? "database" : "false", "pg_retain", NULL};
	Node	   *node = pg_malloc0_object(Node);

	node->conn = PQconnectdbParams(keywords, values, true);
	if (PQconnectionNeedsPassword(node->conn) && may_prompt && !options.no_password)
	{
		values[2] = simple_prompt(psprintf("Password for user %s at %s: ", PQuser(node->conn), PQhost(node->conn)),
								  false);
		PQfinish(node->conn);
		node->conn = PQconnectdbParams(keywords, values, true);
	}
	check_interrupts();

	if (PQstatus(node->conn) == CONNECTION_OK)
	{
		node->title = psprintf("database \"%s\" at %s:%s", PQdb(node->conn), PQhost(node->conn), PQport(node->conn));
		execute(node, SESSION_SQL);
	}
	return node;
}

Node *
node_connect(const char *dsn)
{
	Node	   *node = node_try_connect(dsn, false, true);

	if (PQstatus(node->conn) != CONNECTION_OK)
		pg_fatal("%s", PQerrorMessage(node->conn));
	return node;
}

/*
 * Try once.  If that fails, so will the next statement.
 */
void
reconnect_if_lost(Node *node)
{
	PQclear(PQexec(node->conn, ""));
	if (PQstatus(node->conn) != CONNECTION_OK)
	{
		PQreset(node->conn);
		PQclear(PQexec(node->conn, SESSION_SQL));
	}
}

/*
 * Make a further connection to a node.
 */
Node *
node_connect_again(Node *node, bool replication)
{
	Node	   *again = node_try_connect(conninfo_for_us(node, true), replication, false);

	if (PQstatus(again->conn) != CONNECTION_OK)
		pg_fatal("%s", PQerrorMessage(again->conn));
	again->name = node->name;
	return again;
}

/*
 * Send statements, so that several nodes can work at once.
 */
void
query_start(Node *node, const char *sql)
{
	check_interrupts();
	if (cleaning_up)
		reconnect_if_lost(node);

	/* A failure shows in the result. */
	(void) PQsendQuery(node->conn, sql);
}

/*
 * Return the result of the last one.
 */
PGresult *
query_result(Node *node)
{
	PGresult   *result = NULL;
	PGresult   *next;
	const char *field;

	SetCancelConn(node->conn);
	while ((next = PQgetResult(node->conn)) != NULL)
	{
		PQclear(result);
		result = next;
	}
	ResetCancelConn();
	if (PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK)
		return result;

	check_interrupts();
	field = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	pg_log_error("%s: %s", node->title, field ? field : PQerrorMessage(node->conn));
	if ((field = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL)) != NULL)
		pg_log_error_detail("%s", field);
	if ((field = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT)) != NULL)
		pg_log_error_hint("%s", field);
	if (!cleaning_up)
		exit(1);
	return result;
}

PGresult *
query(Node *node, const char *sql)
{
	query_start(node, sql);
	return query_result(node);
}

/*
 * Return the first value of the result, or NULL if it is null or there is none.
 */
char *
query_value(Node *node, const char *sql)
{
	PGresult   *result = query(node, sql);
	char	   *value = PQntuples(result) == 0 || PQgetisnull(result, 0, 0) ? NULL :
		pg_strdup(PQgetvalue(result, 0, 0));

	PQclear(result);
	return value;
}

bool
query_is_true(Node *node, const char *sql)
{
	char	   *value = query_value(node, sql);

	return value != NULL && strcmp(value, "t") == 0;
}

/*
 * Run statements, if there are any.
 */
void
execute(Node *node, const char *sql)
{
	if (sql != NULL && sql[0] != '\0')
		PQclear(query(node, sql));
}

static char *
checked(Node *node, char *quoted)
{
	if (quoted == NULL)
		pg_fatal("%s: %s", node->title, PQerrorMessage(node->conn));
	return quoted;
}

char *
literal(Node *node, const char *text)
{
	return text ? checked(node, PQescapeLiteral(node->conn, text, strlen(text))) : "NULL";
}

char *
identifier(Node *node, const char *name)
{
	return checked(node, PQescapeIdentifier(node->conn, name, strlen(name)));
}
