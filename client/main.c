/*-------------------------------------------------------------------------
 *
 * main.c
 *	  The command line of pg_retain.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "client.h"
#include "fe_utils/option_utils.h"
#include "getopt_long.h"

typedef struct Command
{
	const char *name;
	int			(*run) (void);
	const char *accepts;		/* the options, by their letters */
} Command;

static const Command commands[] = {
	{"check", command_check, "STw"},
	{"check-swap", command_check_swap, "BbPw"},
	{"compare", command_compare, "ePrtw"},
	{"init", command_init, "aNnPSTw"},
	{"join", command_join, "aNnPtvw"},
	{"migrate", command_migrate, "cflPtw"},
	{"remove", command_remove, "FnPtvw"},
	{"status", command_status, "jw"},
};

/* Only those in SHORT_OPTIONS can be given by their letter. */
#define SHORT_OPTIONS "nPS:T:w"

static const struct option long_options[] = {
	{"advertise", required_argument, NULL, 'a'},
	{"back", no_argument, NULL, 'b'},
	{"bindir", required_argument, NULL, 'B'},
	{"confirm", no_argument, NULL, 'c'},
	{"dry-run", no_argument, NULL, 'n'},
	{"exclude-schema", required_argument, NULL, 'S'},
	{"exclude-table", required_argument, NULL, 'T'},
	{"finish", no_argument, NULL, 'f'},
	{"force", no_argument, NULL, 'F'},
	{"help", no_argument, NULL, 'h'},
	{"json", no_argument, NULL, 'j'},
	{"lift", no_argument, NULL, 'l'},
	{"name", required_argument, NULL, 'N'},
	{"no-password", no_argument, NULL, 'w'},
	{"peer", required_argument, NULL, 'e'},
	{"progress", no_argument, NULL, 'P'},
	{"repair", no_argument, NULL, 'r'},
	{"timeout", required_argument, NULL, 't'},
	{"via", required_argument, NULL, 'v'},
	{NULL, 0, NULL, 0}
};

Options		options;

/* For compare, the status 1 says that the nodes differ. */
static bool trouble_is_2 = false;

static void
exit_in_trouble(void)
{
	fflush(NULL);
	if (trouble_is_2)
		_exit(2);
}

static void
help(const char *progname)
{
	printf("%s makes a group of PostgreSQL databases that all take writes and converge.\n\n", progname);
	printf("Usage:\n");
	printf("  %s check DSN            list what stands in the way; change nothing\n", progname);
	printf("  %s init DSN             make this database the first node of a group\n", progname);
	printf("  %s join DSN --via DSN   bring in an empty database, or adopt a pair\n", progname);
	printf("  %s remove NAME... --via DSN\n"
		   "                                  take a node out, alive or lost\n", progname);
	printf("  %s compare DSN          list the rows in which other nodes differ\n", progname);
	printf("  %s migrate DSN -- COMMAND...\n"
		   "                                  run a command that changes the group's schema\n", progname);
	printf("  %s status DSN           show each node's links and findings\n", progname);
	printf("  %s check-swap DSN       list what would break under these binaries\n", progname);
	printf("\nA DSN is a connection string, a URI or the name of a database.  libpq's\n"
		   "environment variables and password file fill in the rest.\n");
	printf("\nOptions for check and init:\n");
	printf("  -S, --exclude-schema=PATTERN  do not replicate the tables of matching schemas\n");
	printf("  -T, --exclude-table=PATTERN   do not replicate matching tables\n");
	printf("\nOptions for init and join:\n");
	printf("      --advertise=DSN           how other nodes reach this one (default: DSN)\n");
	printf("      --name=NAME               what to call this node (default: node1, node2)\n");
	printf("\nOptions for join and remove:\n");
	printf("      --via=DSN                 a node of the group\n");
	printf("      --force                   for remove, do not wait for the node's changes\n");
	printf("\nOptions for compare:\n");
	printf("      --peer=DSN                how to reach another node, if not as its links do\n");
	printf("      --repair                  make the other nodes match this one\n");
	printf("\nOptions for migrate:\n");
	printf("      --finish                  instead of a command, end an interrupted migration\n");
	printf("      --lift                    instead, lift this node's fence whatever it lacks\n");
	printf("      --confirm                 instead, say that DDL it missed was run by hand\n");
	printf("\nOptions for status:\n");
	printf("      --json                    print JSON\n");
	printf("\nOptions for check-swap:\n");
	printf("      --back                    list what keeps the server from unpatched binaries\n");
	printf("      --bindir=DIR              try the binaries in this folder\n");
	printf("\nOther options:\n");
	printf("  -n, --dry-run                 for init, join and remove, show what would be done\n");
	printf("  -P, --progress                show progress\n");
	printf("      --timeout=INTERVAL        how long to wait for other nodes (default: 1min)\n");
	printf("  -w, --no-password             never prompt for a password\n");
	printf("  -V, --version                 output version information, then exit\n");
	printf("  -?, --help                    show this help, then exit\n");
	printf("\nThe exit status is 1 after a failure or if an error is listed, and otherwise 0.\n"
		   "That of migrate is otherwise its command's.  That of compare is 1 if the nodes\n"
		   "differ, and 2 after a failure.\n");
}

pg_noreturn static void
usage_error(const char *message)
{
	if (message != NULL)
		pg_log_error("%s", message);
	pg_log_error_hint("Try \"%s --help\" for more information.", get_progname(options.argv0));
	exit(1);
}

/* Returns the letters of the options that were given. */
static char *
parse_options(int argc, char **argv)
{
	char	   *given = pg_malloc0(lengthof(long_options));
	int			letter;

	while ((letter = getopt_long(argc, argv, SHORT_OPTIONS, long_options, NULL)) != -1)
	{
		switch (letter)
		{
			case 'a':
				options.advertise = optarg;
				break;
			case 'B':
				options.bindir = optarg;
				break;
			case 'b':
				options.back = true;
				break;
			case 'c':
				options.confirm = true;
				break;
			case 'e':
				conninfo_validate(optarg, "--peer", true);
				simple_string_list_append(&options.peers, optarg);
				break;
			case 'F':
				options.force = true;
				break;
			case 'f':
				options.finish = true;
				break;
			case 'h':
				help(get_progname(argv[0]));
				trouble_is_2 = false;
				exit(0);
			case 'j':
				options.json = true;
				break;
			case 'l':
				options.lift = true;
				break;
			case 'N':
				options.name = optarg;
				break;
			case 'n':
				options.dry_run = true;
				break;
			case 'P':
				options.progress = true;
				break;
			case 'r':
				options.repair = true;
				break;
			case 'S':
				simple_string_list_append(&options.excluded_schemas, optarg);
				break;
			case 'T':
				simple_string_list_append(&options.excluded_tables, optarg);
				break;
			case 't':
				options.timeout = optarg;
				break;
			case 'v':
				options.via = optarg;
				break;
			case 'w':
				options.no_password = true;
				break;
			default:
				usage_error(NULL);
		}
		if (strchr(given, letter) == NULL)
			given[strlen(given)] = letter;
	}
	return given;
}

/* For the other commands, "--" only ends the options. */
static void
cut_off_command(int *argc, char **argv)
{
	bool		migrates = false;

	for (int i = 1; i < *argc; i++)
	{
		migrates = migrates || strcmp(argv[i], "migrate") == 0;
		if (migrates && strcmp(argv[i], "--") == 0)
		{
			options.command = argv[i + 1] != NULL ? argv + i + 1 : NULL;
			argv[i] = NULL;
			*argc = i;
		}
	}
}

int
main(int argc, char **argv)
{
	const Command *command = NULL;
	char	   *given;
	int			status;

	pg_logging_init(argv[0]);
	set_pglocale_pgservice(argv[0], PG_TEXTDOMAIN("pg_retain"));
	handle_help_version_opts(argc, argv, get_progname(argv[0]), help);
	setvbuf(stdout, NULL, PG_IOLBF, 0);

	options.argv0 = argv[0];
	trouble_is_2 = argc > 1 && strcmp(argv[1], "compare") == 0;
	atexit(exit_in_trouble);

	cut_off_command(&argc, argv);
	given = parse_options(argc, argv);

	/* No argument is repeated in a message, since it may have a password. */
	for (int i = 0; i < lengthof(commands) && optind < argc; i++)
	{
		if (strcmp(argv[optind], commands[i].name) == 0)
			command = &commands[i];
	}
	if (command == NULL)
		usage_error("the first argument must be check, init, join, remove, migrate, compare, status or check-swap");
	trouble_is_2 = command->run == command_compare;

	if (command->run == command_migrate && (options.command != NULL) + options.finish + options.lift + options.confirm != 1)
		usage_error("migrate needs either \"--\" and a command, or --finish, --lift or --confirm");
	if ((command->run == command_remove ? argc - optind < 2 : argc - optind != 2) ||
		(command->run != command_migrate && options.command != NULL))
		usage_error(psprintf("%s takes %s", command->name, command->run == command_remove ? "a node's name" : "one DSN"));
	while (command->run == command_remove && ++optind < argc)
		simple_string_list_append(&options.leavers, argv[optind]);
	if (command->run != command_remove)
		options.dsn = argv[optind + 1];

	for (const struct option *option = long_options; option->name != NULL; option++)
	{
		if (strchr(given, option->val) != NULL && strchr(command->accepts, option->val) == NULL)
			usage_error(psprintf("%s has no option --%s", command->name, option->name));
	}
	if (strchr(command->accepts, 'v') != NULL && options.via == NULL)
		usage_error(psprintf("%s needs --via, with a node of the group", command->name));
	if (options.name != NULL &&
		(options.name[0] == '\0' || strlen(LINK_PREFIX) + strlen(options.name) >= NAMEDATALEN))
		usage_error(psprintf("--name must have 1 to %zu bytes", NAMEDATALEN - sizeof(LINK_PREFIX)));

	conninfo_validate(options.dsn, "the DSN", true);
	conninfo_validate(options.via, "--via", true);
	conninfo_validate(options.advertise, "--advertise", false);

	catch_interrupts();
	status = command->run();
	trouble_is_2 = false;

	return status;
}
