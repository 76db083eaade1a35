/*-------------------------------------------------------------------------
 *
 * needs.c
 *	  Ask the other nodes whether they could run a statement.
 *
 * Their schema is ours.  What can differ is what belongs to a server: roles and their
 * rights, tablespaces, extensions' files and collations.  A statement that fails there
 * after it has committed here would leave them fenced until somebody mends that.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_sequence.h"
#include "commands/extension.h"
#include "commands/tablespace.h"
#include "executor/spi.h"
#include "migration.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* The authors that the others have accepted during this migration */
static List *accepted = NIL;

static bool
has_option(List *options, const char *name)
{
	foreach_node(DefElem, option, options)
	{
		if (strcmp(option->defname, name) == 0)
			return true;
	}
	return false;
}

static List *
add_role(List *roles, RoleSpec *role)
{
	return role != NULL ? lappend(roles, role) : roles;
}

/*
 * Return the RoleSpecs in a statement.
 */
List *
needs_roles(Node *tree)
{
	List	   *roles = NIL;

	switch (nodeTag(tree))
	{
		case T_AlterDefaultPrivilegesStmt:
			foreach_node(DefElem, option, ((AlterDefaultPrivilegesStmt *) tree)->options)
			{
				if (strcmp(option->defname, "roles") == 0)
					roles = list_concat(roles, (List *) option->arg);
			}
			return list_concat(roles, needs_roles((Node *) ((AlterDefaultPrivilegesStmt *) tree)->action));
		case T_AlterTableStmt:
			foreach_node(AlterTableCmd, cmd, ((AlterTableStmt *) tree)->cmds)
				roles = add_role(roles, cmd->newowner);
			return roles;
		case T_CreateSchemaStmt:
			foreach_ptr(Node, element, ((CreateSchemaStmt *) tree)->schemaElts)
				roles = list_concat(roles, needs_roles(element));
			return add_role(roles, ((CreateSchemaStmt *) tree)->authrole);
		case T_GrantStmt:
			return add_role(list_copy(((GrantStmt *) tree)->grantees), ((GrantStmt *) tree)->grantor);
		case T_ReassignOwnedStmt:
			return add_role(list_copy(((ReassignOwnedStmt *) tree)->roles), ((ReassignOwnedStmt *) tree)->newrole);
		case T_AlterOwnerStmt:
			return list_make1(((AlterOwnerStmt *) tree)->newowner);
		case T_AlterPolicyStmt:
			return ((AlterPolicyStmt *) tree)->roles;
		case T_CreatePolicyStmt:
			return ((CreatePolicyStmt *) tree)->roles;
		case T_DropOwnedStmt:
			return ((DropOwnedStmt *) tree)->roles;
		case T_AlterUserMappingStmt:
			return list_make1(((AlterUserMappingStmt *) tree)->user);
		case T_CreateUserMappingStmt:
			return list_make1(((CreateUserMappingStmt *) tree)->user);
		case T_DropUserMappingStmt:
			return list_make1(((DropUserMappingStmt *) tree)->user);
		default:
			return NIL;
	}
}

/* Add a question to an expression, whose value is the first objection. */
static void
need(StringInfo questions, const char *kind, const char *name, const char *detail)
{
	appendStringInfo(questions, "retain._objection('%s', %s, %s), ",
					 kind, quote_literal_cstr(name), quote_literal_cstr(detail));
}

/* The author need not be allowed to use our schema. */
static char *
rights_of(const char *author)
{
	MemoryContext caller = CurrentMemoryContext;
	char	   *rights;
	Oid			user;
	int			context;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	SPI_connect();
	if (SPI_execute(psprintf("SELECT retain._rights(%s::pg_catalog.name)", quote_literal_cstr(author)),
					false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not list the rights of role \"%s\"", author);
	rights = MemoryContextStrdup(caller, SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1));
	SPI_finish();
	SetUserIdAndSecContext(user, context);

	return rights;
}

/* Without a version in the statement, each node takes its own default. */
static void
need_extension(StringInfo questions, Node *tree, Oid extension)
{
	HeapTuple	tuple = SearchSysCacheCopy1(EXTENSIONOID, ObjectIdGetDatum(extension));
	char	   *name = get_extension_name(extension);
	bool		versioned;

	if (IsA(tree, CreateExtensionStmt))
		versioned = strcmp(((CreateExtensionStmt *) tree)->extname, name) == 0 &&
			has_option(((CreateExtensionStmt *) tree)->options, "new_version");
	else if (IsA(tree, AlterExtensionStmt))
		versioned = has_option(((AlterExtensionStmt *) tree)->options, "new_version");
	else
		return;

	need(questions, versioned ? "extension" : "default extension", name,
		 TextDatumGetCString(SysCacheGetAttrNotNull(EXTENSIONOID, tuple, Anum_pg_extension_extversion)));
}

/* A relation can also be in one because it was moved on this node alone. */
static bool
chooses_tablespace(Statement *statement, Oid tablespace)
{
	return strcmp(default_tablespace, get_tablespace_name(tablespace)) == 0 ||
		strstr(asc_tolower(statement->text, strlen(statement->text)), "tablespace") != NULL;
}

static void
forget_authors(Datum arg, int cacheid, uint32 hashvalue)
{
	list_free(accepted);
	accepted = NIL;
}

void
needs_require(Statement *statement)
{
	static bool registered = false;
	List	   *changed = list_concat_copy(statement->created, statement->altered);
	char	   *author = GetUserNameFromId(GetUserId(), false);
	StringInfo	questions = makeStringInfo();
	MemoryContext old;

	/* The start and the end of a migration both change the publication. */
	if (!registered)
		CacheRegisterSyscacheCallback(PUBLICATIONOID, forget_authors, (Datum) 0);
	registered = true;

	foreach_node(RoleSpec, role, needs_roles(statement->tree))
	{
		if (role->roletype != ROLESPEC_PUBLIC)
			need(questions, "role", role->rolename ? role->rolename : get_rolespec_name(role), "");
	}
	if (questions->len > 0 || !list_member_oid(accepted, GetUserId()))
		need(questions, "author", author, rights_of(author));

	foreach_oid(relid, objects_of_class(changed, RelationRelationId))
	{
		Oid			tablespace = get_rel_tablespace(relid);

		if (OidIsValid(tablespace) && chooses_tablespace(statement, tablespace))
			need(questions, "tablespace", get_tablespace_name(tablespace), author);
	}
	foreach_oid(extension, objects_of_class(changed, ExtensionRelationId))
		need_extension(questions, statement->tree, extension);

	/* initdb makes these of the locales that it finds. */
	foreach_oid(collation, objects_of_class(objects_used_by(statement), CollationRelationId))
	{
		if (collation < FirstNormalObjectId)
			need(questions, "collation", get_collation_name(collation), "");
	}

	foreach_ptr(Subscription, link, questions->len > 0 ? links_of_group() : NIL)
	{
		char	   *objection = peers_ask_once(link, psprintf("SELECT COALESCE(%sNULL)", questions->data));

		if (objection != NULL)
			migration_refuse(psprintf("On the node of subscription \"%s\", %s.", link->name, objection),
							 "Mend that on its server, and run the migration again.");
	}

	old = MemoryContextSwitchTo(TopMemoryContext);
	accepted = list_append_unique_oid(accepted, GetUserId());
	MemoryContextSwitchTo(old);
}

static bool
sets_increment_alone(Node *tree)
{
	List	   *options = IsA(tree, AlterSeqStmt) ? ((AlterSeqStmt *) tree)->options : NIL;

	foreach_node(AlterTableCmd, cmd, IsA(tree, AlterTableStmt) ? ((AlterTableStmt *) tree)->cmds : NIL)
	{
		if (cmd->subtype == AT_SetIdentity)
			options = list_concat_copy(options, (List *) cmd->def);
	}
	return (has_option(options, "increment") || has_option(options, "start")) && !has_option(options, "restart");
}

/*
 * With another increment or start, a sequence's values are dealt to the nodes anew.
 * So have it go on from the furthest place that it has reached on any.
 */
void
needs_align_sequences(Statement *statement)
{
	foreach_oid(relid, sets_increment_alone(statement->tree) ? objects_of_class(statement->altered, RelationRelationId) : NIL)
	{
		HeapTuple	tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(relid));
		Form_pg_sequence sequence = HeapTupleIsValid(tuple) ? (Form_pg_sequence) GETSTRUCT(tuple) : NULL;
		char	   *name = quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));
		char	   *position = psprintf("pg_catalog.pg_sequence_last_value(pg_catalog.to_regclass(%s))",
										quote_literal_cstr(name));
		StringInfo	positions = makeStringInfo();

		if (sequence == NULL || sequence->seqcycle)
			continue;

		appendStringInfoString(positions, position);
		foreach_ptr(Subscription, link, links_of_group())
		{
			char	   *theirs = peers_ask_once(link, psprintf("SELECT %s::text", position));

			if (theirs != NULL)
				appendStringInfo(positions, ", " INT64_FORMAT, pg_strtoint64(theirs));
		}

		/* That is passed on like any setval(). */
		SPI_connect();
		if (SPI_execute(psprintf("SELECT pg_catalog.setval(%u::pg_catalog.oid, %s(%s))", relid,
								 sequence->seqincrement > 0 ? "GREATEST" : "LEAST", positions->data),
						false, 0) != SPI_OK_SELECT)
			elog(ERROR, "could not set sequence %s", name);
		SPI_finish();
	}
}
