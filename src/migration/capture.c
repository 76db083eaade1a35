/*-------------------------------------------------------------------------
 *
 * capture.c
 *	  Follow a DDL statement on a node: refuse it, let it be, or have it sent.
 *
 * A statement is sent when its own work is done.  What event triggers do before and
 * after that goes into the stream by itself, and they do not fire on the other nodes.
 * Any function that it calls in between runs on every node, and so must not write.
 *
 * CREATE TABLE AS counts as done when the table exists.  So its rows are replicated
 * like any others, and its query runs only here.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_publication.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "executor/executor.h"
#include "migration.h"
#include "miscadmin.h"
#include "nodes/queryjumble.h"
#include "replication/resolution_group.h"
#include "storage/lock.h"
#include "tcop/command_hook.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#define OVERRIDE_HINT "Run it on each node, outside a migration or with \"pg_retain.local_ddl\"."

Statement  *current_statement = NULL;

static ProcessUtility_hook_type next_process_utility;
static ExecutorRun_hook_type next_executor_run;
static ExecutorCheckPerms_hook_type next_check_perms;
static void (*create_table_from_query) (DestReceiver *self, int operation, TupleDesc desc);

/* Are we amid the work of a statement that the other nodes will repeat? */
static bool
is_repeated(void)
{
	return current_statement != NULL && current_statement->standing == STANDING_MIGRATING &&
		current_statement->phase == PHASE_RUNNING;
}

/* Keep the migration from ending, and others' DDL from overtaking ours. */
static Standing
hold_standing(void)
{
	GroupLockOptions();
	return migration_standing();
}

/* From here on, notice whether anything is written, or anything temporary used. */
static void
mark_start(Statement *statement)
{
	CommandCounterIncrement();
	statement->first_command = GetCurrentCommandId(false);
	statement->created = statement->altered = NIL;
	statement->dropped_temporary = statement->dropped_permanent = false;
	statement->hidden_flags |= MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE;
	MyXactFlags &= ~XACT_FLAGS_ACCESSEDTEMPNAMESPACE;
}

static void
begin_statement(void)
{
	Statement  *statement = current_statement;

	if (statement == NULL || statement->depth > 0)
		return;

	if (IsA(statement->tree, AlterTableStmt) && statement->scope == SCOPE_SCHEMA &&
		statement->standing != STANDING_GUARDED)
	{
		AlterTableStmt *stmt = (AlterTableStmt *) statement->tree;
		Oid			relid = AlterTableLookupRelation(stmt, AlterTableGetLockLevel(stmt->cmds));
		MemoryContext old = MemoryContextSwitchTo(statement->context);

		statement->tables = lappend_oid(statement->tables, relid);
		MemoryContextSwitchTo(old);
		membership_before(statement, relid);
		keys_before(statement, relid);
	}

	mark_start(statement);
	statement->phase = PHASE_RUNNING;
}

/* Returns false unless the statement has changed what the nodes share. */
static bool
is_for_all(Statement *statement)
{
	bool		temporary;
	bool		permanent;

	/* Tuning that has nothing to do here may have elsewhere. */
	if (statement->scope == SCOPE_SCHEMA && statement->created == NIL &&
		statement->first_command == GetCurrentCommandId(false))
		return false;

	objects_survey(statement, &temporary, &permanent);
	if (temporary && (!permanent || statement->scope == SCOPE_TUNING))
		return false;

	if (statement->standing == STANDING_MIGRATING && hold_standing() != STANDING_MIGRATING)
		statement->standing = STANDING_GUARDED;

	if (statement->standing == STANDING_GUARDED && statement->scope == SCOPE_SCHEMA)
		migration_refuse_outside(statement->tree);
	if (statement->standing == STANDING_MIGRATING && temporary)
		migration_refuse("It involves both temporary objects and others.",
						 "Use temporary objects only in queries, or in statements of their own.");
	if (statement->standing == STANDING_MIGRATING && is_table_from_query(statement->tree) &&
		!statement->awaits_rows && !((CreateTableAsStmt *) statement->tree)->into->skipData)
		migration_refuse("It fills the table from a prepared statement that writes.", "Give the query itself.");

	return statement->standing != STANDING_GUARDED;
}

static void
end_statement(void)
{
	Statement  *statement = current_statement;
	MemoryContext old;

	if (statement == NULL || statement->depth > 0 || statement->phase > PHASE_RUNNING)
		return;

	old = MemoryContextSwitchTo(statement->context);
	statement->phase = PHASE_FINISHING;
	CommandCounterIncrement();

	if (is_for_all(statement))
	{
		if (statement->standing == STANDING_MIGRATING)
		{
			needs_require(statement);

			/* Rows in the old spelling must be in the stream before us. */
			if (objects_change_spelling(statement))
				GroupExcludeWriters();
			replay_send(statement);
			needs_align_sequences(statement);
		}
		if (statement->scope == SCOPE_SCHEMA)
		{
			membership_after(statement);
			keys_after(statement);
		}
		fitness_watch(statement->tables);
	}

	statement->phase = PHASE_AFTER;
	MemoryContextSwitchTo(old);
}

/*
 * Refuse what can be refused beforehand, and return a Statement for what has to be
 * followed.
 */
static Statement *
examine(PlannedStmt *pstmt, const char *query)
{
	Node	   *tree = pstmt->utilityStmt;
	bool		is_ddl = scope_may_be_ddl(tree);
	int			location = pstmt->stmt_location;
	int			length = pstmt->stmt_len;
	Standing	standing;
	Scope		scope;
	Statement  *statement;
	MemoryContext old;

	if ((!is_ddl && !IsA(tree, TruncateStmt) && !IsA(tree, ReindexStmt)) ||
		(standing = migration_standing()) == STANDING_FREE)
		return NULL;

	if (IsA(tree, TruncateStmt) && standing != STANDING_ALONE)
		membership_check_truncate((TruncateStmt *) tree);
	if (IsA(tree, ReindexStmt) && standing != STANDING_ALONE)
		keys_check_reindex((ReindexStmt *) tree);
	if (!is_ddl || (scope = scope_of(tree)) == SCOPE_NODE)
		return NULL;

	if (scope == SCOPE_SERVER && standing == STANDING_MIGRATING)
		migration_refuse("Roles, tablespaces and databases belong to each node's server.", OVERRIDE_HINT);
	if (scope == SCOPE_SERVER || (scope == SCOPE_TUNING && standing != STANDING_MIGRATING))
		return NULL;

	if (is_repeated())
		migration_refuse("A function that it calls runs DDL, and would do so on every node.", NULL);
	if (standing == STANDING_MIGRATING)
		standing = hold_standing();
	if (standing != STANDING_MIGRATING && scope == SCOPE_TUNING)
		return NULL;

	if (standing != STANDING_ALONE && IsA(tree, ExplainStmt))
		migration_refuse("EXPLAIN ANALYZE would create a relation.", "Run the statement by itself.");
	if (standing == STANDING_GUARDED && scope_surely_changes(tree))
		migration_refuse_outside(tree);
	if (standing == STANDING_MIGRATING && allowSystemTableMods)
		migration_refuse("\"allow_system_table_mods\" is on.", OVERRIDE_HINT);

	old = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "DDL statement",
													  ALLOCSET_DEFAULT_SIZES));
	statement = palloc0_object(Statement);
	statement->outer = current_statement;
	statement->context = CurrentMemoryContext;
	statement->tree = copyObject(tree);
	query = CleanQuerytext(query, &location, &length);
	statement->text = pnstrdup(query, length);
	statement->scope = scope;
	statement->standing = standing;
	MemoryContextSwitchTo(old);

	return statement;
}

static void
process_utility(PlannedStmt *pstmt, const char *query, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo params, QueryEnvironment *environment, DestReceiver *dest, QueryCompletion *qc)
{
	Statement  *outer = current_statement;
	Statement  *statement = context == PROCESS_UTILITY_SUBCOMMAND || creating_extension || replaying ? NULL :
		examine(pstmt, query);
	volatile bool held = false;
	LOCKTAG		options_lock;

	if (statement == NULL && outer == NULL)
	{
		next_process_utility(pstmt, query, read_only_tree, context, params, environment, dest, qc);
		return;
	}

	SET_LOCKTAG_OBJECT(options_lock, MyDatabaseId, PublicationRelationId, InvalidOid, 0);

	/* The steps of these would each have to reach the other nodes. */
	if (statement != NULL && statement->standing == STANDING_MIGRATING && statement->scope == SCOPE_SCHEMA)
	{
		pstmt = copyObject(pstmt);
		end_concurrency(pstmt->utilityStmt);
	}

	/* Nor may the migration end between those of building a unique index. */
	if (statement != NULL && statement->standing == STANDING_MIGRATING && statement->scope == SCOPE_SCHEMA &&
		IsA(statement->tree, IndexStmt) && ((IndexStmt *) statement->tree)->concurrent)
		held = LockAcquire(&options_lock, ExclusiveLock, true, false) != LOCKACQUIRE_NOT_AVAIL;

	if (statement != NULL)
	{
		current_statement = statement;
		mark_start(statement);
	}
	else
		outer->depth++;

	PG_TRY();
	{
		next_process_utility(pstmt, query, read_only_tree, context, params, environment, dest, qc);

		/* That has been done unless no event trigger could fire. */
		if (statement != NULL)
			end_statement();
	}
	PG_FINALLY();
	{
		current_statement = outer;
		if (statement != NULL)
			MyXactFlags |= statement->hidden_flags;
		else
			outer->depth--;
		if (held)
			LockRelease(&options_lock, ExclusiveLock, true);
	}
	PG_END_TRY();

	if (statement != NULL)
		MemoryContextDelete(statement->context);
}

static void
start_receiving(DestReceiver *self, int operation, TupleDesc desc)
{
	create_table_from_query(self, operation, desc);
	current_statement->awaits_rows = true;
	end_statement();
}

static void
executor_run(QueryDesc *query, ScanDirection direction, uint64 count)
{
	Statement  *statement = current_statement;

	if (statement != NULL && statement->depth == 0 && query->dest->mydest == DestIntoRel &&
		query->dest->rStartup != start_receiving)
	{
		create_table_from_query = query->dest->rStartup;
		query->dest->rStartup = start_receiving;
	}
	next_executor_run(query, direction, count);
}

/* This sees the targets of COPY as well as those of the executor. */
static bool
check_writes(List *range_table, List *permissions, bool raise)
{
	foreach_node(RangeTblEntry, entry, range_table)
	{
		if (entry->rtekind != RTE_RELATION || entry->rellockmode != RowExclusiveLock)
			continue;

		if ((replaying || (is_repeated() && !is_table_from_query(current_statement->tree))) &&
			OidIsValid(GroupPublishedAs(entry->relid)))
			migration_refuse(psprintf("It writes to table \"%s\" by the way, and would do so on every node.",
									  get_rel_name(entry->relid)),
							 "Do that in a statement of its own.");
		fitness_require(entry->relid);
	}
	return next_check_perms == NULL || next_check_perms(range_table, permissions, raise);
}

/* See CommandRoutine for these. */
static bool
is_shared(Oid relid)
{
	Statement  *statement = current_statement;

	return (replaying || (statement != NULL && statement->standing == STANDING_MIGRATING &&
						  (statement->phase == PHASE_RUNNING || statement->phase == PHASE_FINISHING))) &&
		OidIsValid(GroupPublishedAs(relid));
}

static Expr *
fix_value(Expr *expr, const char *column)
{
	if (replaying)
		return values_replay(expr, column);
	return is_repeated() ? values_record(current_statement, expr, column) : expr;
}

static void
computed_rows(Oid relid, Oid newheap)
{
	if (!replaying && is_shared(relid))
		values_send_rows(relid, newheap);
}

void
capture_init(void)
{
	static const CommandRoutine routine = {
		.begin = begin_statement,
		.end = end_statement,
		.is_shared = is_shared,
		.fix_value = fix_value,
		.supply_rows = values_supply_rows,
		.computed_rows = computed_rows,
	};

	command_hook = &routine;
	next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
	next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = executor_run;
	next_check_perms = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = check_writes;
}
