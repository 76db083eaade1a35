/*-------------------------------------------------------------------------
 *
 * migrate.c
 *	  pg_retain migrate: run a command while the other nodes are fenced.
 *
 * The extension does the work; see src/migration/fence.c.  The migration is ended
 * whatever becomes of the command, since any part of it may have committed.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"
#include "fe_utils/cancel.h"

#define POLL_US		2000

static bool must_finish = false;

static void
hint_at_finish(void)
{
	if (must_finish)
		pg_log_error_hint("The migration has not been ended, so writes may wait on the other nodes.  "
						  "Run \"pg_retain migrate --finish\".");
}

static void
show_notice(void *arg, const PGresult *result)
{
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);

	pg_log_info("%s", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
	if (detail != NULL)
		pg_log_info_detail("%s", detail);
}

static void
call(Node *node, const char *procedure)
{
	PQsetNoticeReceiver(node->conn, show_notice, NULL);
	execute(node, "SET client_min_messages = notice");
	execute(node, psprintf("CALL retain.%s(%s)", procedure, options.timeout ? literal(node, options.timeout) : ""));
}

/*
 * Lead a client that has no connection string of its own to the node.  It connects as
 * we do, unless the environment names a user.
 */
static void
export_connection(Node *node)
{
	bool		has_user = getenv("PGUSER") != NULL;

	unsetenv("PGHOSTADDR");
	for (PQconninfoOption *option = PQconninfo(node->conn); option->keyword != NULL; option++)
	{
		if (option->envvar != NULL && option->val != NULL && option->val[0] != '\0' &&
			(option->compiled == NULL || strcmp(option->val, option->compiled) != 0) &&
			!(has_user && (strcmp(option->keyword, "user") == 0 || strcmp(option->keyword, "password") == 0)))
			setenv(option->envvar, option->val, true);
	}
	setenv("PGPORT", PQport(node->conn), true);
	unsetenv("PGSERVICE");
}

/* Returns the command's status, as a shell would. */
static int
run_command(Node *node)
{
	pid_t		pid;
	int			status;

	fflush(NULL);
	if ((pid = fork()) < 0)
	{
		pg_log_error("could not start \"%s\": %m", options.command[0]);
		return 126;
	}
	if (pid == 0)
	{
		export_connection(node);
		pqsignal(SIGPIPE, SIG_DFL);
		execvp(options.command[0], options.command);
		status = errno == ENOENT ? 127 : 126;
		pg_log_error("could not start \"%s\": %m", options.command[0]);
		_exit(status);
	}

	while (waitpid(pid, &status, WNOHANG) == 0)
	{
		if (CancelRequested)
			kill(pid, SIGINT);
		CancelRequested = false;
		pg_usleep(POLL_US);
	}
	CancelRequested = false;

	return wait_result_to_exit_code(status);
}

int
command_migrate(void)
{
	Node	   *node = node_connect(options.dsn);
	int			status;

	node_require_current(node);
	node_describe(node);
	if (node->number == 0)
		pg_fatal("%s is not a node of a group", node->title);

	if (options.confirm)
	{
		confirm_migrations(node);
		return 0;
	}
	if (options.lift)
	{
		execute(node, "CALL retain.lift_fence()");
		printf("This node takes writes.\n");
		return 0;
	}
	if (options.finish)
	{
		call(node, "end_migration");
		printf("Every node takes writes.\n");
		return 0;
	}

	progress("fencing the other nodes");
	call(node, "begin_migration");
	must_finish = true;
	atexit(hint_at_finish);

	progress("running the command");
	status = run_command(node);

	progress("waiting until every node has applied it");
	reconnect_if_lost(node);
	call(node, "end_migration");
	must_finish = false;

	return status;
}
