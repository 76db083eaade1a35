/*-------------------------------------------------------------------------
 *
 * migration.h
 *	  Change a group's schema on one node, and have the others follow.
 *
 * A migration is the time for which the other nodes are fenced (fence.c).  During
 * it, each DDL statement goes into the stream as a notice, in order with the rows,
 * and the other nodes' apply workers run it.  At other times it is refused.
 *
 *     capture.c       follows a statement through its execution
 *       scope.c         whom it concerns, going by its text
 *       objects.c       what it has created, altered and dropped
 *       needs.c         whether the other nodes could run it
 *       values.c        the values that they must not compute themselves
 *       replay.c        sending it, and running it there
 *       membership.c    tables that join or leave the group
 *       keys.c          their replica identities
 *       fitness.c       tables that could not be replicated
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_MIGRATION_H
#define PG_RETAIN_MIGRATION_H

#include "../links.h"
#include "catalog/objectaddress.h"
#include "nodes/parsenodes.h"
#include "replication/walreceiver.h"

/* The kinds of notices */
#define MIGRATION_NOTICE	"migration."
#define STATEMENT_NOTICE	MIGRATION_NOTICE "statement"
#define ROWS_NOTICE			MIGRATION_NOTICE "rows"
#define JOIN_NOTICE			MIGRATION_NOTICE "join"
#define LEAVE_NOTICE		MIGRATION_NOTICE "leave"

/* What a statement concerns; each takes more care than the one before */
typedef enum Scope
{
	SCOPE_NODE,					/* this node alone */
	SCOPE_SERVER,				/* the whole server, and so cannot be sent */
	SCOPE_TUNING,				/* what may differ, but is sent if it can be */
	SCOPE_SCHEMA,				/* what must be equal */
} Scope;

/* How things stand for DDL in this database */
typedef enum Standing
{
	STANDING_FREE,				/* it is no node */
	STANDING_ALONE,				/* it is the only one */
	STANDING_GUARDED,			/* there are others */
	STANDING_MIGRATING,			/* and they are fenced */
} Standing;

typedef enum Phase
{
	PHASE_BEFORE,				/* event triggers can fire */
	PHASE_RUNNING,
	PHASE_FINISHING,			/* we are dealing with the result */
	PHASE_AFTER,				/* event triggers can fire again */
} Phase;

/* A statement that is being executed on a node */
typedef struct Statement
{
	struct Statement *outer;
	MemoryContext context;		/* outlives the commits of CONCURRENTLY */
	Node	   *tree;			/* as it was before execution */
	char	   *text;
	Scope		scope;
	Standing	standing;
	Phase		phase;
	int			depth;			/* of nested statements that are part of it */
	CommandId	first_command;
	int			hidden_flags;	/* to be put back into MyXactFlags */

	List	   *created;		/* ObjectAddresses */
	List	   *altered;
	bool		dropped_temporary;
	bool		dropped_permanent;
	List	   *tables;			/* OIDs of those that it has affected */
	List	   *values;			/* for the notice; see values.c */
	bool		awaits_rows;	/* is the table of its query still empty? */
	bool		lacked_primary_key; /* did the table of an ALTER TABLE? */
	Oid			detached;		/* a partition that it takes from the group */
} Statement;

/* capture.c */
extern Statement *current_statement;
extern void capture_init(void);

/* fitness.c */
extern void fitness_init(void);
extern void fitness_watch(List *relids);
extern void fitness_require(Oid relid);

/* keys.c */
extern List *with_partitions(Oid relid);
extern void keys_before(Statement *statement, Oid relid);
extern void keys_after(Statement *statement);
extern void keys_check_reindex(ReindexStmt *stmt);

/* membership.c */
extern void membership_before(Statement *statement, Oid relid);
extern void membership_after(Statement *statement);
extern void membership_receive(bool joins, List *fields);
extern void membership_check_truncate(TruncateStmt *stmt);

/* migration.c */
extern void migration_init(void);
extern Standing migration_standing(void);
extern bool migration_node_is_alone(void);
pg_noreturn extern void migration_refuse(const char *detail, const char *hint);
pg_noreturn extern void migration_refuse_outside(Node *tree);

/* needs.c */
extern List *needs_roles(Node *tree);
extern void needs_require(Statement *statement);
extern void needs_align_sequences(Statement *statement);

/* objects.c */
extern void objects_init(void);
extern void objects_survey(Statement *statement, bool *temporary, bool *permanent);
extern List *objects_used_by(Statement *statement);
extern List *objects_of_class(List *objects, Oid classid);
extern bool objects_change_spelling(Statement *statement);

/* peers.c */
extern char *peers_ask(WalReceiverConn *conn, Subscription *link, const char *sql);
extern char *peers_ask_once(Subscription *link, const char *sql);

/* replay.c */
extern bool replaying;
extern void replay_send(Statement *statement);
extern void replay_receive(const char *kind, List *fields);

/* scope.c */
extern bool scope_may_be_ddl(Node *tree);
extern Scope scope_of(Node *tree);
extern bool scope_surely_changes(Node *tree);
extern bool is_table_from_query(Node *tree);
extern void end_concurrency(Node *tree);

/* values.c */
extern Expr *values_record(Statement *statement, Expr *expr, const char *column);
extern void values_expect(const char *column, const char *value);
extern Expr *values_replay(Expr *expr, const char *column);
extern void values_send_rows(Oid relid, Oid newheap);
extern void values_receive_rows(List *fields);
extern bool values_supply_rows(Oid relid, Oid newheap);
extern void values_end_statement(void);

#endif							/* PG_RETAIN_MIGRATION_H */
