/*-------------------------------------------------------------------------
 *
 * copy.c
 *	  Copy a database by piping pg_dump into psql.
 *
 * The two talk directly.  We keep the pipe open too, to put BEGIN before the dump, and
 * COMMIT after it only if pg_dump has succeeded.  So the copy is whole or not at all.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

#define POLL_US			20000
#define POLLS_PER_REPORT 250

#define DATABASE_SIZE	"SELECT pg_size_pretty(pg_database_size(current_database()))"

/* The tables that belong to the group only by their definitions, as patterns */
#define LOCAL_TABLES \
	"SELECT format('\"%s\".\"%s\"', replace(nspname, '\"', '\"\"'), replace(relname, '\"', '\"\"'))\n" \
	"FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace\n" \
	"WHERE relkind = 'r' AND c.oid NOT IN (SELECT oid FROM members)\n" \
	"  AND coalesce(pg_partition_root(c.oid)::oid, c.oid) IN (SELECT oid FROM own)"

/* 0 unless they are running */
static pid_t dump_pid = 0;
static pid_t psql_pid = 0;

/*
 * Return the path of the program of this name that was installed with us.
 */
char *
find_program(const char *name)
{
	char	   *path = pg_malloc(MAXPGPATH);

	if (find_other_exec(options.argv0, name, psprintf("%s (PostgreSQL) " PG_VERSION "\n", name), path) != 0)
		pg_fatal("program \"%s\" of version %s must be in the same directory as pg_retain", name, PG_VERSION);
	return path;
}

/* Start a client of the node, with one of its standard streams redirected. */
static pid_t
start(char **argv, Node *node, int fd, int stream)
{
	pid_t		pid;

	fflush(NULL);
	if ((pid = fork()) < 0)
		pg_fatal("could not start \"%s\": %m", argv[0]);
	if (pid > 0)
		return pid;

	/* Other users can see the arguments, but not the environment. */
	setenv("PGPASSWORD", PQpass(node->conn), true);
	dup2(fd, stream);
	execv(argv[0], argv);
	pg_log_error("could not start \"%s\": %m", argv[0]);
	_exit(1);
}

static void
await(pid_t *pid, const char *name, Node *node, const char *total)
{
	int			status;

	for (int polls = 1; waitpid(*pid, &status, WNOHANG) == 0; polls++)
	{
		check_interrupts();
		if (polls % POLLS_PER_REPORT == 0)
			progress("copied %s of about %s", query_value(node, DATABASE_SIZE), total);
		pg_usleep(POLL_US);
	}
	*pid = 0;

	check_interrupts();
	if (status != 0)
		pg_fatal("could not copy the database, as %s failed: %s", name, wait_result_to_str(status));
}

static char **
dump_arguments(Node *donor, const char *snapshot)
{
	PGresult   *local = query(donor, psprintf("%s%s", tables_query(donor), LOCAL_TABLES));
	char	   *fixed[] = {
		find_program("pg_dump"), "--no-password", "--no-publications", "--no-subscriptions", "--statistics",

		/* Theirs would commit in the middle of our transaction. */
		"--no-large-objects",
		psprintf("--snapshot=%s", snapshot), psprintf("--dbname=%s", conninfo_for_us(donor, false))
	};
	char	  **argv = pg_malloc0_array(char *, lengthof(fixed) + PQntuples(local) + 1);

	memcpy(argv, fixed, sizeof(fixed));
	for (int i = 0; i < PQntuples(local); i++)
		argv[lengthof(fixed) + i] = psprintf("--exclude-table-data=%s", PQgetvalue(local, i, 0));
	return argv;
}

/*
 * Copy the donor as of an exported snapshot.  The statements "before" and "after" run
 * in the same transaction.
 */
void
copy_database(Node *donor, const char *snapshot, Node *node, const char *before, const char *after)
{
	char	  **dump = dump_arguments(donor, snapshot);
	char	   *psql[] = {
		find_program("psql"), "--no-password", "--no-psqlrc", "--quiet", "--output=" DEVNULL,
		"--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse", psprintf("--dbname=%s", conninfo_for_us(node, false)), NULL
	};
	char	   *total = options.progress ? query_value(donor, DATABASE_SIZE) : NULL;
	int			ends[2];
	FILE	   *script;

	if (pipe(ends) != 0 || (script = fdopen(ends[1], "w")) == NULL)
		pg_fatal("could not make a pipe: %m");
	fcntl(ends[0], F_SETFD, FD_CLOEXEC);
	fcntl(ends[1], F_SETFD, FD_CLOEXEC);

	psql_pid = start(psql, node, ends[0], STDIN_FILENO);
	close(ends[0]);
	fprintf(script,
			"SET client_connection_check_interval = '1s'; SET client_min_messages = warning;\n"
			"SET search_path = ''; SET statement_timeout = 0; SET transaction_timeout = 0;\n"
			"BEGIN;\n%s", before);

	dump_pid = start(dump, donor, ends[1], STDOUT_FILENO);
	await(&dump_pid, "pg_dump", node, total);

	/* If psql is gone, its status says so. */
	fprintf(script, "SET client_encoding = %s;\n" NO_LOGGING "%sCOMMIT;\n",
			literal(donor, PQparameterStatus(donor->conn, "client_encoding")), after);
	fclose(script);
	await(&psql_pid, "psql", node, total);
}

/*
 * End a copy that is under way.
 */
void
copy_stop(void)
{
	pid_t		pids[] = {psql_pid, dump_pid};

	for (int i = 0; i < lengthof(pids); i++)
	{
		if (pids[i] != 0 && kill(pids[i], SIGTERM) == 0)
			waitpid(pids[i], NULL, 0);
	}
}
