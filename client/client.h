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

/* Of a publication's node_number */
#define MAX_NODES		8

/* Before statements that turn values into text, which must be alike on all nodes */
#define EXACT_TEXT \
	"SET datestyle = ISO; SET intervalstyle = postgres; SET timezone = 'UTC'; SET extra_float_digits = 3;" \
	" SET bytea_output = hex; SET lc_monetary = 'C'; SET array_nulls = on; SET xmloption = content;" \
	" SET quote_all_identifiers = off; SET standard_conforming_strings = on;\n"

typedef struct Options
{
	const char *argv0;
	const char *dsn;
	const char *via;
	const char *name;
	const char *advertise;
	const char *timeout;
	const char *bindir;
	char	  **command;		/* what follows "--" */
	SimpleStringList leavers;	/* the names of the nodes to remove */
	SimpleStringList peers;
	SimpleStringList excluded_tables;
	SimpleStringList excluded_schemas;
	bool		back;
	bool		confirm;
	bool		dry_run;
	bool		finish;
	bool		lift;
	bool		repair;
	bool		force;
	bool		json;
	bool		progress;
	bool		no_password;
} Options;

/* A connection to a database that is a node, or is to become one */
typedef struct Node
{
	PGconn	   *conn;
	const char *title;			/* for messages */
	const char *label;			/* shorter; see node_label() */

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

/* The writable nodes that subscribe to each other, as a rule those of a group */
typedef struct Group
{
	int			size;
	Node	   *nodes[MAX_NODES];	/* the first is the one that the user
									 * named */
} Group;

#define foreach_member(node, group) \
	for (Node **node##_at = (group)->nodes, *node; \
		 node##_at < (group)->nodes + (group)->size && (node = *node##_at) != NULL; node##_at++)

/* A table as all nodes have it.  Each member is ready for use in SQL. */
typedef struct Table
{
	char	   *name;
	char	   *literal;		/* of the name */
	char	   *from;			/* the name, with ONLY unless it is
								 * partitioned */
	char	   *columns;		/* an array of their names */
	char	   *key_columns;	/* likewise; all of them, if it has no key */
	bool		keyed;
	int64		bytes;

	char	   *row;			/* expressions of type text */
	char	   *values;			/* these two spell arrays */
	char	   *key;
	char	   *key_names;		/* for messages */
} Table;

/* A time by which every node has all writes; see src/compare/compare.h */
typedef struct Floor
{
	char	   *time;			/* as a literal */
	Group		pins;			/* connections that hold a snapshot from
								 * before it */
} Floor;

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
extern Node *node_connect_again(Node *node, bool replication);
extern void reconnect_if_lost(Node *node);
extern void query_start(Node *node, const char *sql);
extern PGresult *query_result(Node *node);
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
extern const char *node_label(Node *node);
extern void node_require_current(Node *node);
extern void node_record_number(Node *node, int number);
extern void node_choose_name(Node *node, int number);
extern char *node_record_sql(Node *node);
extern char *node_identity(Node *node);

/* group.c */
enum
{
	LINK_NAME, LINK_CONNINFO, LINK_SLOT, LINK_PEER
};

extern PGresult *group_links(Node *node, bool with_retired);
extern Node *group_try_link(PGresult *links, int i, char **problem);
extern Group *group_of(Node *node);
extern void group_add(Group *group, Node *node);
extern Group *group_open(Node *first, Node *newcomer);
extern void group_require_links(Group *group, Node *newcomer);
extern void group_require_settled(Group *group);
extern int	group_next_number(Group *group);

/* floor.c */
extern int64 timeout_ms(Node *node);
extern char *floor_choose(Group *group);
extern void floor_await(Group *waiting, const char *time);
extern Floor *floor_establish(Group *group, Group *waiting);
extern void floor_release(Floor *floor);
extern char *floor_newer_sql(const Floor *floor);

/* table.c */
extern Table *table_describe(Group *group, const char *name);

/* schema.c */
extern bool compare_schemas(Group *group);
extern bool may_have_missed_ddl(Group *group);

/* missed.c */
extern char *ddl_count_sql(Node *node);
extern bool has_missed_migration(Node *node, Group *group);
extern bool report_missed_migrations(Group *group);
extern void confirm_migrations(Node *node);

/* differences.c */
extern int64 compare_table(Group *readers, Group *writers, Table *table, const Floor *floor, int64 *skipped);

/* tables.c */
extern char *tables_query(Node *node);
extern char *tables_identity_sql(Node *node, const char *tables);
extern char *tables_publication_sql(Node *node, const char *tables, const char *with);

/* check.c */
extern void report(const char *severity, const char *object, const char *problem, const char *remedy);
extern void report_query(Node *node, const char *sql);
extern bool check_server(Node *node);
extern void check_room(Node *node, int links);
extern void check_tables(Node *node, const char *tables);
extern void stop_at_errors(void);
extern int	command_check(void);

/* link.c */
extern char *link_name(Node *publisher);
extern char *link_slot(Node *publisher, Node *subscriber);
extern void link_try(Node *publisher, Node *subscriber);
extern void link_create(Node *publisher, Node *subscriber, const char *with);
extern void link_retire(Node *subscriber, const char *name);
extern void link_drop_slot(Node *publisher, const char *slot);
extern void link_wait(Node *publisher, Node *subscriber);
extern void link_drop(Node *publisher, Node *subscriber);

/* copy.c */
extern char *find_program(const char *name);
extern void copy_database(Node *donor, const char *snapshot, Node *node,
						  const char *before, const char *after);
extern void copy_stop(void);

/* The other commands, each in a file of its name */
extern int	command_init(void);
extern int	command_join(void);
extern int	command_adopt(Node *node, Node *via);
extern int	command_migrate(void);
extern bool mend_links(Node *node, Group *others);
extern int	command_remove(void);
extern int	command_compare(void);
extern void repair_from_queues(Group *group, SimpleStringListCell *links);
extern bool compare_group(Group *group, bool repair);
extern int	command_status(void);
extern int	command_check_swap(void);

#endif							/* PG_RETAIN_CLIENT_H */
