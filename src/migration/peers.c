/*-------------------------------------------------------------------------
 *
 * peers.c
 *	  Ask the other nodes, through the connection strings of our links.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "migration.h"
#include "replication/retention_publisher.h"
#include "utils/builtins.h"

/*
 * Run a query for one value of type text, or NULL.
 */
char *
peers_ask(WalReceiverConn *conn, Subscription *link, const char *sql)
{
	Oid			type = TEXTOID;
	WalRcvExecResult *result = walrcv_exec(conn, sql, 1, &type);
	TupleTableSlot *slot;
	char	   *answer = NULL;

	if (result->status != WALRCV_OK_TUPLES)
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not ask the node of subscription \"%s\": %s", link->name, result->err));

	slot = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);
	if (tuplestore_gettupleslot(result->tuplestore, true, false, slot) && !slot_attisnull(slot, 1))
		answer = TextDatumGetCString(slot->tts_values[0]);
	ExecDropSingleTupleTableSlot(slot);
	walrcv_clear_result(result);

	return answer;
}

/*
 * Likewise over a connection of its own.
 */
char *
peers_ask_once(Subscription *link, const char *sql)
{
	WalReceiverConn *conn = PublisherConnect(link, ERROR, "Every node must be up during a migration.");
	char	   *volatile answer = NULL;

	PG_TRY();
	{
		answer = peers_ask(conn, link, sql);
	}
	PG_FINALLY();
	{
		walrcv_disconnect(conn);
	}
	PG_END_TRY();

	return answer;
}
