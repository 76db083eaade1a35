/*-------------------------------------------------------------------------
 *
 * expire.c
 *	  Background workers that delete expired entries of the history.
 *
 * A process can connect to only one database.  So a launcher, which connects to
 * none, now and then starts a short-lived worker for each in turn.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "history.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

pg_noreturn extern PGDLLEXPORT void history_launcher_main(Datum arg);
extern PGDLLEXPORT void history_expire_main(Datum arg);

static void
describe_worker(BackgroundWorker *worker, const char *name, const char *function)
{
	memset(worker, 0, sizeof(BackgroundWorker));
	strlcpy(worker->bgw_name, name, BGW_MAXLEN);
	strlcpy(worker->bgw_library_name, "pg_retain", MAXPGPATH);
	strlcpy(worker->bgw_function_name, function, BGW_MAXLEN);
	worker->bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	worker->bgw_start_time = BgWorkerStart_RecoveryFinished;
}

void
history_register_launcher(void)
{
	BackgroundWorker worker;

	if (IsBinaryUpgrade)
		return;

	describe_worker(&worker, "pg_retain history launcher", "history_launcher_main");
	worker.bgw_restart_time = 10;
	RegisterBackgroundWorker(&worker);
}

void
history_expire_main(Datum arg)
{
	LocalTable *history;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);
	SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	history = local_table_open(&history_table, RowExclusiveLock, false);
	if (history != NULL)
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		history_delete_expired(history);
		PopActiveSnapshot();
		local_table_close(history);
	}
	CommitTransactionCommand();
}

/*
 * List the databases to visit.  A connection to a template would get in the
 * way of CREATE DATABASE.
 */
static List *
list_databases(void)
{
	MemoryContext result_context = CurrentMemoryContext;
	List	   *databases = NIL;
	Relation	catalog;
	TableScanDesc scan;
	HeapTuple	tuple;

	StartTransactionCommand();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (form->datallowconn && !form->datistemplate && !database_is_invalid_form(form))
		{
			MemoryContext old = MemoryContextSwitchTo(result_context);

			databases = lappend_oid(databases, form->oid);
			MemoryContextSwitchTo(old);
		}
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(result_context);

	return databases;
}

static void
visit_databases(void)
{
	List	   *databases = list_databases();

	foreach_oid(database, databases)
	{
		BackgroundWorker worker;
		BackgroundWorkerHandle *handle;

		describe_worker(&worker, "pg_retain history expiry", "history_expire_main");
		worker.bgw_restart_time = BGW_NEVER_RESTART;
		worker.bgw_main_arg = ObjectIdGetDatum(database);
		worker.bgw_notify_pid = MyProcPid;

		if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		{
			ereport(WARNING,
					errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("could not start a worker to delete expired entries of retain.conflicts"),
					errhint("You might need to increase \"%s\".", "max_worker_processes"));
			break;
		}
		(void) WaitForBackgroundWorkerShutdown(handle);
		pfree(handle);
	}
	list_free(databases);
}

void
history_launcher_main(Datum arg)
{
	TimestampTz last_visit = 0;
	uint32		wait_event;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	wait_event = WaitEventExtensionNew("PgRetainHistoryLauncherMain");

	for (;;)
	{
		int			interval;
		long		timeout;

		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		/* Expired entries are hidden at once, so there is no hurry. */
		interval = history_duration == 0 ? SECS_PER_HOUR :
			Max(1, Min(history_duration / 10, SECS_PER_HOUR));
		timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
												  TimestampTzPlusSeconds(last_visit, interval));
		if (timeout > 0)
		{
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 timeout, wait_event);
			ResetLatch(MyLatch);
			continue;
		}

		if (history_duration > 0)
			visit_databases();
		last_visit = GetCurrentTimestamp();
	}
}
