/*-------------------------------------------------------------------------
 *
 * foreign_key.c
 *	  The queries that follow a foreign key.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "orphans.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/*
 * Returns false if the constraint is gone, or has a PERIOD.
 */
bool
foreign_key_read(Oid constraint, ForeignKey *key)
{
	HeapTuple	tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form;
	bool		plain;

	if (!HeapTupleIsValid(tuple))
		return false;

	form = (Form_pg_constraint) GETSTRUCT(tuple);
	plain = !form->conperiod;
	key->child = form->conrelid;
	key->parent = form->confrelid;
	DeconstructFkConstraintRow(tuple, &key->ncolumns, key->child_columns, key->parent_columns,
							   key->operators, NULL, NULL, NULL, NULL);
	ReleaseSysCache(tuple);

	key->child_owner = GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(key->child));
	return plain;
}

static char *
table_name(Oid relid)
{
	return psprintf("%s%s", get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ? "" : "ONLY ",
					quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
											   get_rel_name(relid)));
}

static char *
column_name(const char *alias, Oid relid, AttrNumber attnum)
{
	return psprintf("%s.%s", alias, quote_identifier(get_attname(relid, attnum, false)));
}

/* Compare the child c with the parent p, or else with parameters. */
static void
append_match(StringInfo query, const ForeignKey *key, bool parameters)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		Oid			types[2];
		Oid			collations[2];
		int32		typmod;

		get_atttypetypmodcoll(key->parent, key->parent_columns[i], &types[0], &typmod, &collations[0]);
		get_atttypetypmodcoll(key->child, key->child_columns[i], &types[1], &typmod, &collations[1]);

		appendStringInfoString(query, i > 0 ? " AND " : "");
		generate_operator_clause(query,
								 parameters ? psprintf("$%d", i + 1) :
								 column_name("p", key->parent, key->parent_columns[i]),
								 types[0], key->operators[i],
								 column_name("c", key->child, key->child_columns[i]), types[1]);
		if (collations[0] != collations[1] && OidIsValid(collations[1]))
			appendStringInfo(query, " COLLATE %s", generate_collation_name(collations[1]));
	}
}

/*
 * Return a query for the children of the parent whose columns are its parameters.
 */
char *
foreign_key_children_query(const ForeignKey *key)
{
	StringInfo	query = makeStringInfo();

	appendStringInfo(query, "SELECT FROM %s c WHERE ", table_name(key->child));
	append_match(query, key, true);
	return query->data;
}

char *
foreign_key_orphans_query(const ForeignKey *key)
{
	StringInfo	query = makeStringInfo();

	appendStringInfo(query, "SELECT c.* FROM %s c WHERE num_nulls(", table_name(key->child));
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(query, "%s%s", i > 0 ? ", " : "",
						 column_name("c", key->child, key->child_columns[i]));
	appendStringInfo(query, ") = 0 AND NOT EXISTS (SELECT FROM %s p WHERE ", table_name(key->parent));
	append_match(query, key, false);
	appendStringInfoChar(query, ')');
	return query->data;
}

/*
 * Run one of those as the child's owner, and see all that has committed by now.
 */
bool
foreign_key_finds_row(const ForeignKey *key, SPIPlanPtr plan, Datum *values)
{
	Oid			user;
	int			context;
	int			nest_level = NewGUCNestLevel();
	bool		found;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(key->child_owner, context | SECURITY_LOCAL_USERID_CHANGE |
						   SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
	RestrictSearchPath();
	if (SPI_execute_snapshot(plan, values, NULL, GetLatestSnapshot(), InvalidSnapshot,
							 true, false, 1) != SPI_OK_SELECT)
		elog(ERROR, "could not look for the children of a row");
	AtEOXact_GUC(false, nest_level);
	SetUserIdAndSecContext(user, context);

	found = SPI_processed > 0;
	SPI_freetuptable(SPI_tuptable);
	return found;
}
