/*-------------------------------------------------------------------------
 *
 * check.c
 *	  What retain.check() cannot find out in SQL.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/resolution_check.h"
#include "utils/acl.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(retain_has_btree_opclass);
PG_FUNCTION_INFO_V1(retain_resolution_problems);

/*
 * Can a column of this type go into a B-tree without naming an operator class?
 */
Datum
retain_has_btree_opclass(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(OidIsValid(GetDefaultOpClass(PG_GETARG_OID(0), BTREE_AM_OID)));
}

/*
 * What last write wins would refuse in a subscription of this database.  The
 * command is NULL unless it is one to run on this server.
 */
Datum
retain_resolution_problems(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	Subscription *sub = GetSubscription(PG_GETARG_OID(0), true);
	bool		ask_publisher = PG_GETARG_BOOL(1);
	List	   *problems;

	InitMaterializedSRF(fcinfo, 0);
	if (sub == NULL || sub->dbid != MyDatabaseId)
		return (Datum) 0;

	/* The connection string's credentials are for the owner to use. */
	if (!has_privs_of_role(GetUserId(), sub->owner))
		ask_publisher = false;

	problems = ResolutionCheckSubscription(sub, ask_publisher, true);
	foreach_ptr(ResolutionProblem, problem, problems)
	{
		Datum		values[4] = {0};
		bool		nulls[4] = {0};

		values[0] = ObjectIdGetDatum(problem->relid);
		nulls[0] = !OidIsValid(problem->relid);
		values[1] = CStringGetTextDatum(problem->detail);
		values[2] = CStringGetTextDatum(problem->hint);
		nulls[3] = problem->command == NULL || problem->on_publisher;
		if (!nulls[3])
			values[3] = CStringGetTextDatum(problem->command);

		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	return (Datum) 0;
}
