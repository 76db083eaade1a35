/*-------------------------------------------------------------------------
 *
 * divergences.c
 *	  retain.divergences, and the function that dismisses its rows.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_subscription.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/retention_divergence.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(retain_divergences);
PG_FUNCTION_INFO_V1(retain_confirm_equal);

/*
 * The records of one subscription.  relid is null in one about all its tables.
 */
Datum
retain_divergences(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *rsinfo = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *divergences = DivergenceList(PG_GETARG_OID(0));

	InitMaterializedSRF(fcinfo, 0);

	foreach_ptr(Divergence, divergence, divergences)
	{
		Datum		values[] = {
			ObjectIdGetDatum(divergence->relid),
			CStringGetTextDatum(divergence->cause),
			CStringGetTextDatum(divergence->detail),
			TimestampTzGetDatum(divergence->since),
		};
		bool		nulls[lengthof(values)] = {!OidIsValid(divergence->relid)};

		tuplestore_putvalues(rsinfo->setResult, rsinfo->setDesc, values, nulls);
	}
	return (Datum) 0;
}

/*
 * Dismiss a subscription's records for one table, or without that for all.
 */
Datum
retain_confirm_equal(PG_FUNCTION_ARGS)
{
	const char *name = NameStr(*PG_GETARG_NAME(0));
	Oid			subid = get_subscription_oid(name, false);
	Oid			relid = PG_NARGS() > 1 ? PG_GETARG_OID(1) : InvalidOid;

	PreventCommandIfReadOnly("retain.confirm_equal()");

	if (!object_ownercheck(SubscriptionRelationId, subid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_SUBSCRIPTION, name);
	if (PG_NARGS() > 1 && get_rel_name(relid) == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));

	/* Keep the subscription's tables as they are. */
	LockSharedObject(SubscriptionRelationId, subid, 0, AccessShareLock);

	PG_RETURN_INT32(DivergenceDismiss(subid, relid));
}
