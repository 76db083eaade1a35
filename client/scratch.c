/*-------------------------------------------------------------------------
 *
 * scratch.c
 *	  Try things on a server's binaries, in a data directory that is thrown away.
 *
 * Each trial is a server in single-user mode, which has no socket and no workers, and
 * commits nothing.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/string.h"
#include "fe_utils/string_utils.h"
#include "lib/stringinfo.h"
#include "swap.h"

/* The code is in a file of its own, since single-user mode cuts its input at line ends. */
#define RUN_CODE "BEGIN; DO $$BEGIN EXECUTE format('DO %L', pg_read_file('code')); END$$\n"

typedef struct Trial
{
	struct Trial *next;
	char	   *config;
	char	   *code;
	const char *failure;
} Trial;

static const char *binaries;
static char *directory;

/* Most databases of a cluster need the same things. */
static Trial *done = NULL;

static void
remove_directory(void)
{
	rmtree(directory, true);
}

static char *
write_file(const char *name, const char *content)
{
	char	   *path = psprintf("%s/%s", directory, name);
	FILE	   *file = fopen(path, "w");

	if (file == NULL || fputs(content, file) == EOF || fclose(file) != 0)
		pg_fatal("could not write file \"%s\": %m", path);
	return path;
}

/* Run a program on the directory.  Returns NULL if it succeeds, and else its output. */
static char *
run(const char *program, const char *arguments, const char *input)
{
	PQExpBuffer command = createPQExpBuffer();
	StringInfo	output = makeStringInfo();
	FILE	   *pipe;
	int			status;

	appendShellString(command, psprintf("%s/%s", binaries, program));
	appendPQExpBuffer(command, " %s -D ", arguments);
	appendShellString(command, directory);
	if (input != NULL)
	{
		appendPQExpBufferStr(command, " template1 <");
		appendShellString(command, write_file("input", input));
	}
	appendPQExpBufferStr(command, " 2>&1");

	fflush(NULL);
	if ((pipe = popen(command->data, "r")) == NULL)
		pg_fatal("could not start \"%s\": %m", program);
	while (pg_get_line_append(pipe, output, NULL))
		;
	status = pclose(pipe);
	check_interrupts();

	if (status == 0)
		return NULL;
	return pg_strip_crlf(output->data) > 0 ? output->data : wait_result_to_str(status);
}

void
scratch_create(const char *bindir)
{
	char	   *failure;

	if (geteuid() == 0)
	{
		pg_log_error("check-swap starts the server's binaries, which root may not");
		pg_log_error_hint("Run it as the user that runs the server.");
		exit(1);
	}

	binaries = bindir;
	directory = psprintf("%s/pg_retain.XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
	if (mkdtemp(directory) == NULL)
		pg_fatal("could not create directory \"%s\": %m", directory);
	atexit(remove_directory);

	if ((failure = run("initdb", "--no-sync --auth=trust --locale=C --encoding=UTF8", NULL)) != NULL)
		pg_fatal("could not make a data directory with the programs in \"%s\": %s", bindir, failure);
}

/* Return the first message of a severity in the server's output, or NULL. */
static char *
message_of(const char *output, const char *severity)
{
	char	   *message = strstr(output, severity);
	char	   *position;

	if (message == NULL)
		return NULL;
	message += strlen(severity);
	message = pnstrdup(message, strcspn(message, "\n"));
	if ((position = strstr(message, " at character ")) != NULL)
		*position = '\0';
	return message;
}

/*
 * Run statements of PL/pgSQL under these lines of configuration; or if there are none,
 * only read the lines.  Returns the server's message if that fails.
 */
const char *
scratch_try(const char *config, const char *code)
{
	Trial	   *trial;
	char	   *output;

	for (trial = done; trial != NULL; trial = trial->next)
	{
		if (strcmp(trial->config, config) == 0 && strcmp(trial->code, code) == 0)
			return trial->failure;
	}

	trial = pg_malloc0_object(Trial);
	trial->next = done;
	trial->config = pg_strdup(config);
	trial->code = pg_strdup(code);
	done = trial;

	write_file("postgresql.auto.conf", config);
	write_file("code", psprintf("BEGIN\n%s\nEND", code));
	if (code[0] == '\0')
		output = run("postgres", "-C port -c lc_messages=C", NULL);
	else
		output = run("postgres", "--single -F -c lc_messages=C -c exit_on_error=on", RUN_CODE);

	/* What is wrong in a configuration file is logged before the error. */
	if (output != NULL)
		trial->failure = message_of(output, strstr(output, "contains errors") != NULL ? "LOG:  " : "FATAL:  ");
	if (trial->failure == NULL)
		trial->failure = output;
	return trial->failure;
}
