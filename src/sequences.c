/*-------------------------------------------------------------------------
 *
 * sequences.c
 *	  How the sequences stand here and on a publisher, and moving them forward.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/resolution_group.h"
#include "replication/retention_publisher.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(retain_sequence_position);
PG_FUNCTION_INFO_V1(retain_publisher_sequences);
PG_FUNCTION_INFO_V1(retain_advance_sequence);

/*
 * retain._sequence_position(seqid): null if that would take waiting for a lock.
 */
Datum
retain_sequence_position(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	Datum		data;

	if (get_rel_relkind(relid) != RELKIND_SEQUENCE || !ConditionalLockRelationOid(relid, RowExclusiveLock))
		PG_RETURN_NULL();

	data = DirectFunctionCall1(pg_get_sequence_data, ObjectIdGetDatum(relid));
	return GetAttributeByNum(DatumGetHeapTupleHeader(data), 1, &fcinfo->isnull);
}

/*
 * retain._advance_sequence(seqid, value): like setval(), but never backwards, whoever
 * draws from it meanwhile.
 */
Datum
retain_advance_sequence(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);

	PreventCommandIfReadOnly("retain.advance_sequences()");
	if (pg_class_aclcheck(relid, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SEQUENCE, get_rel_name(relid));

	AdvanceSequence(relid, PG_GETARG_INT64(1), true);
	PG_RETURN_VOID();
}

static void
copy_sequences(WalReceiverConn *conn, ReturnSetInfo *rsinfo)
{
	static const Oid types[] = {TEXTOID, TEXTOID, INT8OID, INT8OID, INT8OID, INT8OID, INT4OID};
	TupleTableSlot *slot;
	WalRcvExecResult *result =
		PublisherQuery(conn,
					   psprintf("SELECT nspname::text, relname::text, seqincrement, seqmin, seqmax,"
								"  (pg_get_sequence_data(seqrelid)).last_value,"
								"  (SELECT max(label::int4) FROM pg_seclabel JOIN pg_publication p ON p.oid = objoid"
								"   WHERE classoid = %u AND provider = '" GROUP_NODE_PROVIDER "')"
								" FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid"
								"  JOIN pg_namespace n ON n.oid = relnamespace"
								" WHERE relpersistence <> 't'",
								PublicationObjectIndexId),
					   lengthof(types), types, &slot);

	while (tuplestore_gettupleslot(result->tuplestore, true, false, slot))
		tuplestore_puttupleslot(rsinfo->setResult, slot);
	ExecDropSingleTupleTableSlot(slot);
	walrcv_clear_result(result);
}

/*
 * retain._publisher_sequences(subid): no rows if the publisher cannot be asked, or is
 * too old to say where a sequence stands that has not been used.
 */
Datum
retain_publisher_sequences(PG_FUNCTION_ARGS)
{
	Subscription *sub = GetSubscription(PG_GETARG_OID(0), true);
	WalReceiverConn *conn;
	char	   *error;

	InitMaterializedSRF(fcinfo, 0);

	/* The connection string's credentials are for the owner to use. */
	if (sub == NULL || sub->dbid != MyDatabaseId || !has_privs_of_role(GetUserId(), sub->owner) ||
		(conn = PublisherTryConnect(sub, &error)) == NULL)
		return (Datum) 0;

	PG_TRY();
	{
		if (walrcv_server_version(conn) >= 180000)
			copy_sequences(conn, (ReturnSetInfo *) fcinfo->resultinfo);
	}
	PG_FINALLY();
	{
		walrcv_disconnect(conn);
	}
	PG_END_TRY();

	return (Datum) 0;
}
