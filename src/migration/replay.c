/*-------------------------------------------------------------------------
 *
 * replay.c
 *	  Send a statement, and run one that has come.
 *
 * Its notice is a list of names, each followed by a value: the text, who ran it and
 * when, the settings that give the text its meaning, and the values of values.c.
 *
 * Only a link runs it, and only while this node is fenced for that link's node.  So it
 * takes a superuser here to let another node change our schema.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "../collision/collision.h"
#include "../orphans/orphans.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_publication.h"
#include "commands/comment.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "migration.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "replication/resolution_group.h"
#include "replication/resolution_notice.h"
#include "replication/resolution_peer.h"
#include "replication/resolution_worker.h"
#include "replication/retention_divergence.h"
#include "replication/retention_note.h"
#include "replication/worker_internal.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/usercontext.h"

/* Before the name of a column, and of a further setting, in that of its value */
#define VALUE_PREFIX "value."
#define SETTING_PREFIX "setting."

/* Before retain._ddl_count(), in the publication's comment */
#define COUNT_PREFIX "DDL transactions: "

bool		replaying = false;

/* A value that cannot be had here is an error, unless it may well be unused. */
static const struct
{
	const char *name;
	int			elevel;
}			settings[] =

{
	{"array_nulls", ERROR},
	{"backslash_quote", ERROR},
	{"bytea_output", ERROR},
	{"datestyle", ERROR},
	{"default_table_access_method", LOG},
	{"default_tablespace", LOG},
	{"extra_float_digits", ERROR},
	{"intervalstyle", ERROR},
	{"lc_monetary", LOG},
	{"quote_all_identifiers", ERROR},
	{"row_security", ERROR},
	{"search_path", ERROR},
	{"standard_conforming_strings", ERROR},
	{"timezone", ERROR},
	{"timezone_abbreviations", ERROR},
	{"transform_null_equals", ERROR},
	{"xmlbinary", ERROR},
	{"xmloption", ERROR},
};

/* Spell out the table of a CREATE TABLE AS. */
static char *
describe_table(Oid relid, IntoClause *into)
{
	Relation	rel = table_open(relid, NoLock);
	StringInfo	sql = makeStringInfo();

	appendStringInfo(sql, "CREATE %sTABLE %s (", RelationIsPermanent(rel) ? "" : "UNLOGGED ",
					 quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
												RelationGetRelationName(rel)));
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute att = TupleDescAttr(RelationGetDescr(rel), i);

		appendStringInfo(sql, "%s%s %s", i > 0 ? ", " : "", quote_identifier(NameStr(att->attname)),
						 format_type_with_typemod(att->atttypid, att->atttypmod));
		if (att->attcollation != get_typcollation(att->atttypid))
			appendStringInfo(sql, " COLLATE %s", generate_collation_name(att->attcollation));
	}
	appendStringInfo(sql, ") USING %s", quote_identifier(get_am_name(rel->rd_rel->relam)));

	foreach_node(DefElem, option, into->options)
		appendStringInfo(sql, "%s%s = %s%s", option == linitial(into->options) ? " WITH (" : ", ",
						 quote_qualified_identifier(option->defnamespace, option->defname),
						 quote_literal_cstr(option->arg ? defGetString(option) : "true"),
						 option == llast(into->options) ? ")" : "");
	if (into->tableSpaceName != NULL)
		appendStringInfo(sql, " TABLESPACE %s", quote_identifier(into->tableSpaceName));

	table_close(rel, NoLock);
	return sql->data;
}

/* Return the relation that a statement has created first, if any. */
static Oid
first_created(Statement *statement)
{
	foreach_ptr(ObjectAddress, object, statement->created)
	{
		if (object->classId == RelationRelationId)
			return object->objectId;
	}
	return InvalidOid;
}

static char *
text_to_send(Statement *statement)
{
	List	   *parsed;
	Node	   *tree;

	if (is_table_from_query(statement->tree))
		return describe_table(first_created(statement), ((CreateTableAsStmt *) statement->tree)->into);

	/* The query of a materialized view has been analyzed by now. */
	parsed = raw_parser(statement->text, RAW_PARSE_DEFAULT);
	tree = list_length(parsed) == 1 ? linitial_node(RawStmt, parsed)->stmt : NULL;
	if (tree == NULL ||
		!(equal(tree, statement->tree) || (IsA(tree, CreateTableAsStmt) && IsA(statement->tree, CreateTableAsStmt))))
		migration_refuse("Its text does not say what it does under the present settings.",
						 "Send any SET that changes how text is read in a query of its own.");
	return statement->text;
}

static List *
add(List *fields, const char *name, const char *value)
{
	return lappend(lappend(fields, pstrdup(name)), pstrdup(value));
}

static List *
add_setting(List *fields, const char *name)
{
	return add(fields, psprintf(SETTING_PREFIX "%s", name), GetConfigOptionByName(name, NULL, false));
}

/* Add the application's own settings, and those that a function takes FROM CURRENT. */
static List *
add_further_settings(List *fields, Node *tree)
{
	int			count;
	struct config_generic **all = get_guc_variables(&count);

	for (int i = 0; i < count; i++)
	{
		if ((all[i]->flags & GUC_CUSTOM_PLACEHOLDER) && all[i]->source >= PGC_S_DATABASE)
			fields = add_setting(fields, all[i]->name);
	}

	foreach_node(DefElem, option, IsA(tree, CreateFunctionStmt) ? ((CreateFunctionStmt *) tree)->options :
				 IsA(tree, AlterFunctionStmt) ? ((AlterFunctionStmt *) tree)->actions : NIL)
	{
		if (strcmp(option->defname, "set") == 0 && castNode(VariableSetStmt, option->arg)->kind == VAR_SET_CURRENT)
			fields = add_setting(fields, ((VariableSetStmt *) option->arg)->name);
	}
	return fields;
}

/*
 * Add this transaction to retain._ddl_count(), once.  No other can do so at the
 * same time: see hold_standing().
 */
static void
count_transaction(void)
{
	static FullTransactionId counted_xid;
	static int64 counted_as;
	char	   *comment = GetComment(GroupPublication(), PublicationRelationId, 0);
	int64		count;

	if (comment == NULL || sscanf(comment, COUNT_PREFIX "%18" SCNd64, &count) != 1)
		count = 0;

	/* The rollback of a subtransaction may have taken it back. */
	if (FullTransactionIdEquals(counted_xid, GetTopFullTransactionId()) && count == counted_as)
		return;
	counted_xid = GetTopFullTransactionId();
	counted_as = count + 1;

	PushActiveSnapshot(GetTransactionSnapshot());
	CreateComments(GroupPublication(), PublicationRelationId, 0, psprintf(COUNT_PREFIX INT64_FORMAT, counted_as));
	PopActiveSnapshot();
	CommandCounterIncrement();
}

void
replay_send(Statement *statement)
{
	List	   *fields = add(NIL, "text", text_to_send(statement));

	fields = add(fields, "role", GetUserNameFromId(GetUserId(), false));
	fields = add(fields, "session_user", GetUserNameFromId(GetSessionUserId(), false));
	fields = add(fields, "transaction_time", psprintf(INT64_FORMAT, GetCurrentTransactionStartTimestamp()));
	fields = add(fields, "statement_time", psprintf(INT64_FORMAT, GetCurrentStatementStartTimestamp()));
	if (statement->scope == SCOPE_TUNING)
		fields = add(fields, "tuning", "");
	else
		count_transaction();

	/* The name that it would get depends on each node's own indexes. */
	if (IsA(statement->tree, IndexStmt) && OidIsValid(first_created(statement)))
		fields = add(fields, "index", get_rel_name(first_created(statement)));

	for (int i = 0; i < lengthof(settings); i++)
		fields = add(fields, settings[i].name, GetConfigOption(settings[i].name, false, false));
	fields = add_further_settings(fields, statement->tree);
	foreach_node(DefElem, value, statement->values)
		fields = add(fields, psprintf(VALUE_PREFIX "%s", value->defname), strVal(value->arg));

	ResolutionSendNotice(STATEMENT_NOTICE, fields);
}

static char *
find_field(List *fields, const char *name, bool required)
{
	for (int i = 0; i + 1 < list_length(fields); i += 2)
	{
		if (strcmp(list_nth(fields, i), name) == 0)
			return list_nth(fields, i + 1);
	}
	if (required)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("a replicated statement lacks its \"%s\"", name));
	return NULL;
}

/* Make a statement fit for a worker, which is always in a transaction. */
static void
adapt(Node *tree, List *fields)
{
	end_concurrency(tree);

	if (IsA(tree, IndexStmt))
	{
		((IndexStmt *) tree)->concurrent = false;
		if (((IndexStmt *) tree)->idxname == NULL)
			((IndexStmt *) tree)->idxname = find_field(fields, "index", false);
	}
	if (IsA(tree, DropStmt) && find_field(fields, "tuning", false) != NULL)
		((DropStmt *) tree)->missing_ok = true;

	/*
	 * It has made something there, so what has the name here is something
	 * else.
	 */
	if (IsA(tree, IndexStmt) && ((IndexStmt *) tree)->unique)
		((IndexStmt *) tree)->if_not_exists = false;
	else if (IsA(tree, CreateStmt))
		((CreateStmt *) tree)->if_not_exists = false;

	/*
	 * That takes temporary tables, which a worker may not make for another
	 * role.
	 */
	if (IsA(tree, RefreshMatViewStmt))
		((RefreshMatViewStmt *) tree)->concurrent = false;

	foreach_node(RoleSpec, role, needs_roles(tree))
	{
		if (role->roletype == ROLESPEC_SESSION_USER)
		{
			role->roletype = ROLESPEC_CSTRING;
			role->rolename = find_field(fields, "session_user", true);
		}
	}
}

static void
execute(List *fields)
{
	char	   *text = find_field(fields, "text", true);
	List	   *parsed = raw_parser(text, RAW_PARSE_DEFAULT);
	RawStmt    *raw = list_length(parsed) == 1 ? linitial(parsed) : NULL;
	Query	   *query;

	if (raw == NULL || IsA(raw->stmt, SelectStmt) || !scope_may_be_ddl(raw->stmt))
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("a replicated statement is not one of DDL"));
	adapt(raw->stmt, fields);

	PushActiveSnapshot(GetTransactionSnapshot());
	query = parse_analyze_fixedparams(raw, text, NULL, 0, NULL);
	ProcessUtility(linitial(pg_plan_queries(list_make1(query), text, 0, NULL)), text, false,
				   PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver, NULL);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* Nodes can have their own indexes and statistics, or lack some. */
static void
execute_tuning(List *fields)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		execute(fields);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		int			class = ERRCODE_TO_CATEGORY(geterrcode());
		ErrorData  *error;

		/* What another try may get past must not cost the node its index. */
		if (class != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION && class != ERRCODE_DATA_EXCEPTION &&
			class != ERRCODE_DEPENDENT_PRIVILEGE_DESCRIPTORS_STILL_EXIST)
			PG_RE_THROW();

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		ereport(WARNING, errmsg("skipping a replicated statement: %s", error->message));
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
}

static void
describe_replay(void *text)
{
	/* A position would be taken for one in the log's STATEMENT. */
	errposition(0);
	errcontext("replicated statement \"%s\"", (char *) text);
}

static void
set(const char *name, const char *value, GucContext context, int elevel)
{
	set_config_option(name, value, context, PGC_S_SESSION, GUC_ACTION_SAVE, true, elevel, false);
}

static void
replay_statement(List *fields)
{
	ErrorContextCallback callback = {error_context_stack, describe_replay, find_field(fields, "text", true)};
	TimestampTz transaction_time = GetCurrentTransactionStartTimestamp();
	UserContext user;
	int			level;

	/*
	 * Should the first node be lost, this tells whether the others got
	 * equally far.
	 */
	RetentionSetNote(MySubscription->oid, InvalidOid, "statement", find_field(fields, "statement_time", true));
	if (find_field(fields, "tuning", false) == NULL)
		count_transaction();

	/* These hold rows, and need the tables to be as they were. */
	collision_before_commit();
	orphans_before_commit();

	error_context_stack = &callback;
	ResolutionKeepAlive(true);
	SwitchToUntrustedUser(get_role_oid(find_field(fields, "role", true), false), &user);
	SetReplayedStartTimestamps(pg_strtoint64(find_field(fields, "transaction_time", true)),
							   pg_strtoint64(find_field(fields, "statement_time", true)));

	level = NewGUCNestLevel();
	set("event_triggers", "off", PGC_SUSET, ERROR);
	set("check_function_bodies", "off", PGC_USERSET, ERROR);
	for (int i = 0; i < lengthof(settings); i++)
		set(settings[i].name, find_field(fields, settings[i].name, true), PGC_USERSET, settings[i].elevel);
	for (int i = 0; i + 1 < list_length(fields); i += 2)
	{
		char	   *name = list_nth(fields, i);

		if (strncmp(name, VALUE_PREFIX, strlen(VALUE_PREFIX)) == 0)
			values_expect(name + strlen(VALUE_PREFIX), list_nth(fields, i + 1));
		else if (strncmp(name, SETTING_PREFIX, strlen(SETTING_PREFIX)) == 0)
			set(name + strlen(SETTING_PREFIX), list_nth(fields, i + 1), superuser() ? PGC_SUSET : PGC_USERSET, WARNING);
	}

	if (find_field(fields, "tuning", false) != NULL)
		execute_tuning(fields);
	else
		execute(fields);
	values_end_statement();

	AtEOXact_GUC(false, level);
	SetReplayedStartTimestamps(transaction_time, GetCurrentTimestamp());
	RestoreUserContext(&user);
	ResolutionKeepAlive(false);
	error_context_stack = callback.previous;
}

/*
 * Take in any notice of a migration.
 */
void
replay_receive(const char *kind, List *fields)
{
	if (!is_group_link(MySubscription) || MyPeer->node_number == 0)
		return;

	if (apply_is_skipping())
	{
		DivergenceNote(MySubscription->oid, InvalidOid, DIVERGENCE_SKIPPED);
		return;
	}

	if (GroupMigratingNode() != MyPeer->node_number)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("node %d has changed its schema, but this node is not fenced for that", MyPeer->node_number),
				errhint("To accept the change, run ALTER PUBLICATION %s SET (migrating_node = %d), and then \"pg_retain migrate --finish\".",
						GROUP_PUBLICATION, MyPeer->node_number));

	replaying = true;
	if (strcmp(kind, STATEMENT_NOTICE) == 0)
		replay_statement(fields);
	else if (strcmp(kind, ROWS_NOTICE) == 0 && list_length(fields) > 3)
		values_receive_rows(fields);
	else if ((strcmp(kind, JOIN_NOTICE) == 0 || strcmp(kind, LEAVE_NOTICE) == 0) && list_length(fields) == 3)
		membership_receive(strcmp(kind, JOIN_NOTICE) == 0, fields);
	else
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot follow a migration that has \"%s\"", kind),
				errhint("Run the same release of pg_retain as on node %d.", MyPeer->node_number));
	replaying = false;
}
