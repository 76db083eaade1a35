/*-------------------------------------------------------------------------
 *
 * client.h
 *	  The program pg_retain, which makes and watches a group of nodes.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_CLIENT_H
#define PG_RETAIN_CLIENT_H

#include "common/logging.h"
#include "fe_utils/simple_list.h"
#include "libpq-fe.h"

/* Each node's publication.  A subscription to it is a link of the group. */
#define PUBLICATION		"pg_retain"

/* For a node of a pair, until that is adopted */
#define CREATE_EMPTY_PUBLICATION \
	"CREATE PUBLICATION " PUBLICATION " WITH (publish_via_partition_root);\n"

/* Before a node's name, in that of a subscription to it */
#define LINK_PREFIX		"pg_retain_"

/* The first version of the extension that knows of groups */
#define FIRST_VERSION	"1.4"

/* A FROM item with this database's subscriptions */
#define SUBSCRIPTIONS \
	"(SELECT s.* FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid" \
	" WHERE datname = current_database()) s"

/* A condition on those */
#define RESOLVES \
	"s.oid IN (SELECT objoid FROM pg_shseclabel WHERE provider = 'pg_retain.conflict_resolution')"

/* Before statements that can have a password in them; takes a superuser */
#define NO_LOGGING \
	"SET log_statement = none; SET log_min_error_statement = panic; SET log_min_duration_statement = -1;" \
	" SET log_min_duration_sample = -1; SET log_transaction_sample_rate = 0; SET track_activities = off;" \
	" SET pg_stat_statements.track = none;\n"

typedef struct Options
{
	const char *argv0;
	const char *dsn;
	const char *via;
	const char *name;
	const char *advertise;
	const char *timeout;
	char	  **command;		/* what follows "--" */
	SimpleStringList excluded_tables;
	SimpleStringList excluded_schemas;
	bool		dry_run;
	bool		finish;
	bool		lift;
	bool		json;
	bool		progress;
	bool		no_password;
} Options;

/* A connection to a database that is a node, or is to become one */
typedef struct Node
{
	PGconn	   *conn;
	const char *title;			/* for messages */

	/* Set by node_describe() */
	char	   *name;			/* NULL before "init" or "join" */
	char	   *conninfo;		/* by which its peers reach it; a secret */
	int			number;			/* 0 if it is in no group */
	int			last_number;	/* the one that its group gave out last */
	bool		joining;
	bool		can_migrate;	/* is its extension new enough? */
	int			migrating;		/* the number of the node that is, or 0 */
	bool		paired;			/* does a subscription resolve conflicts? */
} Node;

extern Options options;

#define progress(...) \
	do { \
		if (options.progress) \
			pg_log_info(__VA_ARGS__); \
	} while (0)

/* connection.c */
extern void catch_interrupts(void);
extern void check_interrupts(void);
extern void begin_cleanup(void);
extern Node *node_try_connect(const char *dsn, bool replication, bool may_prompt);
extern Node *node_connect(const char *dsn);
extern void reconnect_if_lost(Node *node);
extern PGresult *query(Node *node, const char *sql);
extern char *query_value(Node *node, const char *sql);
extern bool query_is_true(Node *node, const char *sql);
extern void execute(Node *node, const char *sql);
extern char *literal(Node *node, const char *text);
extern char *identifier(Node *node, const char *name);

/* conninfo.c */
extern void conninfo_validate(const char *dsn, const char *what, bool may_be_name);
extern char *conninfo_for_us(Node *node, bool with_secrets);
extern char *conninfo_for_peers(Node *node);

/* node.c */
extern void node_lock(Node *node);
extern void node_describe(Node *node);
extern int	node_next_number(Node *node);
extern void node_record_number(Node *node, int number);
extern void node_choose_name(Node *node, int number);
extern char *node_record_sql(Node *node);
extern char *node_identity(Node *node);

/* tables.c */
extern char *tables_query(Node *node);
extern char *tables_identity_sql(Node *node, const char *tables);
extern char *tables_publication_sql(Node *node, const char *tables, const char *with);

/* check.c */
extern void report(const char *severity, const char *object, const char *problem, const char *remedy);
extern void report_query(Node *node, const char *sql);
extern bool check_server(Node *node);
extern void check_tables(Node *node, const char *tables);
extern void stop_at_errors(void);
extern int	command_check(void);

/* link.c */
extern char *link_name(Node *publisher);
extern char *link_slot(Node *publisher, Node *subscriber);
extern void link_try(Node *publisher, Node *subscriber);
extern void link_create(Node *publisher, Node *subscriber);
extern void link_wait(Node *publisher, Node *subscriber);
extern void link_drop(Node *publisher, Node *subscriber, const char *slot);

/* copy.c */
extern void copy_database(Node *donor, const char *snapshot, Node *node,
						  const char *before, const char *after);
extern void copy_stop(void);

/* The other commands, each in a file of its name */
extern int	command_init(void);
extern int	command_join(void);
extern int	command_adopt(Node *node, Node *via);
extern int	command_migrate(void);
extern int	command_status(void);

#endif							/* PG_RETAIN_CLIENT_H */
