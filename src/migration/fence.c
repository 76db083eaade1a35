/*-------------------------------------------------------------------------
 *
 * fence.c
 *	  retain.begin_migration() and retain.end_migration().
 *
 * All that lasts is the option migrating_node of each node's publication.  The others
 * get it first, and this node when it has their writes.  It goes from this node first,
 * and from the others when they all have its changes.  So whatever step a crash or a
 * kill comes at, the way on is the same: end the migration.
 *
 * The session that has begun one holds the advisory lock that the program also takes.
 * That tells a migration that is running from one that has been left.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "executor/spi.h"
#include "migration.h"
#include "miscadmin.h"
#include "replication/resolution_group.h"
#include "replication/retention_divergence.h"
#include "replication/retention_publisher.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/injection_point.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

/* For how long writes may wait for a fence that does not come about */
#define RAISE_MS		500
#define DRAIN_MS		5000
#define PAUSE_MS		1000

/* A server takes a moment to notice that a client was killed. */
#define ATTEND_MS		3000

#define MAX_NAP_MS		50
#define NOTICE_MS		5000

/* How retain._link_trouble() begins if the link is not at fault */
#define BLOCKED			"it waits for"

#define FINISH_HINT		"Run \"pg_retain migrate --finish\", or CALL retain.end_migration()."

/* A node of the group; the first is this one */
typedef struct Member
{
	Subscription *link;
	WalReceiverConn *conn;
	char	   *name;
	int			number;
	int			migrating;		/* as we found it */
	char	   *slots;			/* an array of their names, as a literal */
} Member;

static Member members[GROUP_MAX_NODES];
static int	nmembers;

/* Did we take the advisory lock, rather than our client? */
static bool attending = false;

/* When to give up, and what we are waiting for */
static int64 timeout_us;
static TimestampTz deadline;
static TimestampTz last_notice;
static char *obstacle;

PG_FUNCTION_INFO_V1(retain_begin_migration);
PG_FUNCTION_INFO_V1(retain_end_migration);
PG_FUNCTION_INFO_V1(retain_note_lifted);

/* Run a query for one value, as text, in a transaction of its own. */
static char *
ask(Member *member, const char *expression)
{
	char	   *sql = psprintf("SELECT (%s)::pg_catalog.text", expression);
	MemoryContext context = CurrentMemoryContext;
	char	   *answer;

	if (member->link != NULL)
		return peers_ask(member->conn, member->link, sql);

	if (SPI_execute(sql, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not execute \"%s\"", sql);
	MemoryContextSwitchTo(context);
	answer = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);
	SPI_freetuptable(SPI_tuptable);
	SPI_commit();

	return answer;
}

static bool
is_true(Member *member, const char *expression)
{
	char	   *answer = ask(member, expression);

	return answer != NULL && strcmp(answer, "true") == 0;
}

/* Returns false if it was not "from", or a lock was not to be had in time. */
static bool
set_migrating(Member *member, int from, int to, int64 wait_ms)
{
	return is_true(member, psprintf("retain._set_migrating(%d, %d, " INT64_FORMAT ")", from, to, Min(wait_ms, INT_MAX)));
}

static void
nap(long ms)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, ms, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/* Nap between the polls for something that is in the way, unless time is up. */
static bool
keep_waiting(int polls, TimestampTz until, Member *member, const char *what)
{
	TimestampTz now = GetCurrentTimestamp();

	obstacle = psprintf("node \"%s\" %s", member->name, what);
	if (TimestampDifferenceExceeds(last_notice, now, NOTICE_MS))
	{
		ereport(NOTICE, errmsg("waiting: %s", obstacle));
		last_notice = now;
	}
	nap(Min(1 + polls / 10, MAX_NAP_MS));
	return now < until;
}

static LOCKTAG
program_lock(void)
{
	LOCKTAG		tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, hash_bytes((const unsigned char *) "pg_retain", strlen("pg_retain")), 0, 2);
	return tag;
}

/* Make sure that no other session is at work on a member. */
static void
attend(Member *member)
{
	LOCKTAG		tag = program_lock();
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ATTEND_MS);

	while (member->link != NULL ? is_true(member, "retain._is_attended()") :
		   !LockHeldByMe(&tag, ExclusiveLock, false) &&
		   !(attending = LockAcquire(&tag, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL))
	{
		if (GetCurrentTimestamp() > until)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("another migration or pg_retain is at work on node \"%s\"", member->name));
		nap(MAX_NAP_MS);
	}
}

static void
stop_attending(void)
{
	LOCKTAG		tag = program_lock();

	if (attending && LockHeldByMe(&tag, ExclusiveLock, false))
		LockRelease(&tag, ExclusiveLock, true);
	attending = false;
}

static void
describe(Member *member)
{
	char	   *number = ask(member, "SELECT number FROM retain.node WHERE pubname OPERATOR(pg_catalog.=) '" GROUP_PUBLICATION "'");

	if (number == NULL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				member->link == NULL ? errmsg("this database is not a node of a group") :
				errmsg("subscription \"%s\" does not lead to a node of the group", member->link->name));

	member->number = pg_strtoint32(number);
	member->name = ask(member, "SELECT COALESCE(name, pg_catalog.concat('node', number)) FROM retain.node");
	if (!is_true(member, "pg_catalog.to_regprocedure('retain._mark()') IS NOT NULL"))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the extension on node \"%s\" is too old for migrations", member->name),
				errhint("Install this release there, and run ALTER EXTENSION pg_retain UPDATE."));

	attend(member);
	member->migrating = pg_strtoint32(ask(member, "SELECT COALESCE(migrating_node, 0) FROM retain.node"));
	member->slots = quote_literal_cstr(ask(member, "retain._slots()"));
}

static void
disconnect_peers(void)
{
	for (int i = 1; i < nmembers; i++)
	{
		if (members[i].conn != NULL)
			walrcv_disconnect(members[i].conn);
		members[i].conn = NULL;
	}
}

static void
connect_peers(const char *detail)
{
	foreach_ptr(Subscription, link, links_of_group())
	{
		Member	   *member = &members[nmembers];

		if (nmembers == lengthof(members))
			elog(ERROR, "a group has at most %d nodes", GROUP_MAX_NODES);
		memset(member, 0, sizeof(Member));
		member->link = link;
		member->conn = PublisherConnect(link, ERROR, detail);
		nmembers++;
		describe(member);
	}
}

/*
 * Wait until the others have applied and flushed what one member has committed so far.
 * If "patient", the time runs only while a link is not working.
 */
static bool
catch_up_with(Member *from, TimestampTz until, bool patient)
{
	char	   *applied = psprintf("retain._has_applied(%s, '%s')", from->slots, ask(from, "retain._mark()"));

	for (Member *to = members; to < members + nmembers; to++)
	{
		char	   *trouble = NULL;

		for (int polls = 1; to != from && !is_true(to, applied); polls++)
		{
			if (polls % 10 == 0)
				trouble = ask(to, psprintf("retain._link_trouble(%s)", from->slots));
			if (patient && (trouble == NULL || strncmp(trouble, BLOCKED, strlen(BLOCKED)) == 0))
				until = GetCurrentTimestamp() + timeout_us;

			if (!keep_waiting(polls, until, to,
							  trouble ? psprintf("cannot apply the changes of node \"%s\": %s", from->name, trouble) :
							  psprintf("has yet to apply changes of node \"%s\"", from->name)))
				return false;
		}
	}
	return true;
}

static bool
catch_up(TimestampTz until)
{
	for (Member *from = members; from < members + nmembers; from++)
	{
		if (!catch_up_with(from, until, false))
			return false;
	}
	return true;
}

/* Wait until an expression, which says what is in the way, is null on some members. */
static bool
wait_for_null(int first, const char *expression, TimestampTz until)
{
	for (Member *member = members + first; member < members + nmembers; member++)
	{
		char	   *what;

		for (int polls = 1; (what = ask(member, expression)) != NULL; polls++)
		{
			if (!keep_waiting(polls + 100, until, member, what))
				return false;
		}
	}
	return true;
}

/*
 * With the others fenced, wait until only this node's own new writes are on their way.
 *
 * Until it has had the others' writes, this node can make some that collide with them.
 * So the queues have all that they will get after two passes.  The verdicts that empty
 * them are writes too.  pass_us is what a pass takes without lag.
 */
static bool
drain(int64 pass_us)
{
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DRAIN_MS) + 8 * pass_us;
	const char *queued = "retain._queue_trouble()";

	return catch_up(until) && catch_up(until) && wait_for_null(0, queued, until) &&
		catch_up(until) && wait_for_null(0, queued, until) && catch_up(until);
}

static bool
raise_fences(void)
{
	for (Member *peer = members + 1; peer < members + nmembers; peer++)
	{
		if (!set_migrating(peer, 0, members[0].number, RAISE_MS))
		{
			obstacle = psprintf("node \"%s\" has a transaction that keeps writing", peer->name);
			return false;
		}
	}
	INJECTION_POINT("pg_retain-migration-fenced", NULL);
	return true;
}

static void
lift_fences(int number)
{
	for (Member *member = members; member < members + nmembers; member++)
		(void) set_migrating(member, number, 0, 0);
}

/* Undo a start that has failed, over new connections: the old ones may be busy. */
static void
withdraw(void)
{
	SPI_rollback();
	if (GroupMigratingNode() == members[0].number)
		return;

	for (Member *peer = members + 1; peer < members + nmembers; peer++)
	{
		peer->conn = PublisherConnect(peer->link, WARNING, "That node may be left fenced.  " FINISH_HINT);
		if (peer->conn != NULL)
			(void) set_migrating(peer, members[0].number, 0, 0);
	}
}

/* A node that is behind would fail at the next statement, or pass for one that is not. */
static void
require_same_ddl(void)
{
	int64		first = pg_strtoint64(ask(&members[0], "retain._ddl_count()"));

	for (Member *peer = members + 1; peer < members + nmembers; peer++)
	{
		int64		count = pg_strtoint64(ask(peer, "retain._ddl_count()"));

		if (count != first)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot migrate, since node \"%s\" has not run all of the group's migrations",
						   count < first ? peer->name : members[0].name),
					errhint("See \"pg_retain status\"."));
	}
}

static void
begin_migration(volatile bool *fenced)
{
	connect_peers("Every node must be up for a migration.  Nothing was changed.");

	for (Member *member = members; member < members + nmembers; member++)
	{
		char	   *reason = ask(member, psprintf("retain._unready(%d)", nmembers - 1));

		if (member->migrating != 0)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("the migration on node %d has not been ended", member->migrating),
					errhint(FINISH_HINT));
		if (reason != NULL)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot migrate, since node \"%s\" %s", member->name, reason));
	}
	require_same_ddl();

	/* Do as much of the waiting as possible while all can write. */
	while (catch_up(deadline) && wait_for_null(1, psprintf("retain._long_writer(%d)", RAISE_MS), deadline))
	{
		TimestampTz start = GetCurrentTimestamp();

		if (!catch_up(deadline))
			break;

		*fenced = true;
		if (raise_fences() && drain(GetCurrentTimestamp() - start))
		{
			INJECTION_POINT("pg_retain-migration-drained", NULL);
			if (set_migrating(&members[0], 0, members[0].number, 0))
				return;
			obstacle = "another node has begun to migrate";
		}
		lift_fences(members[0].number);
		*fenced = false;

		if (GetCurrentTimestamp() > deadline)
			break;
		nap(PAUSE_MS);
	}

	ereport(ERROR,
			errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("could not begin the migration in time: %s", obstacle),
			errdetail("Nothing was changed."));
}

/* Let the migrating node take no more DDL.  That waits for any in progress. */
static void
close_migration(Member *member)
{
	if (member->migrating == member->number &&
		!set_migrating(member, member->number, 0, Max(timeout_us / 1000, 1)))
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("a transaction that has run DDL on node \"%s\" is still open", member->name),
				errhint("End it.  " FINISH_HINT));
}

static void
end_migration(volatile bool *fenced)
{
	Member	   *leader = NULL;
	int			number = 0;

	close_migration(&members[0]);
	connect_peers("A migration ends when every node has applied it.  Try again when that node is up, "
				  "or if it is gone for good, use \"pg_retain remove\".");

	for (Member *member = members; member < members + nmembers; member++)
	{
		if (member->link != NULL)
			close_migration(member);
		if (pg_strtoint32(ask(member, "SELECT pg_catalog.count(*) FROM retain._links()")) >= nmembers)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("node \"%s\" subscribes to a node that this one does not", member->name),
					errhint("End the migration from there."));
		number = Max(number, member->migrating);
	}
	INJECTION_POINT("pg_retain-migration-closed", NULL);

	for (Member *member = members; member < members + nmembers; member++)
		leader = member->number == number ? member : leader;
	if (number == 0)
	{
		ereport(NOTICE, errmsg("no migration is under way"));
		return;
	}
	if (leader == NULL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("node %d, which was migrating, is no longer in the group", number),
				errhint("Run \"pg_retain migrate --lift\" on each node."));

	(void) ask(leader, "retain._drop_failed_indexes()");

	/* An origin advances a moment before others can see the commit. */
	for (int pass = 0; pass < 2; pass++)
	{
		if (!catch_up_with(leader, deadline, true))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("could not end the migration: %s", obstacle),
					errdetail("Writes still wait on all nodes but \"%s\".", leader->name),
					errhint("Mend the cause.  " FINISH_HINT));
	}
	INJECTION_POINT("pg_retain-migration-applied", NULL);
	lift_fences(number);
}

/* Run one of those two for a CALL. */
static void
call(FunctionCallInfo fcinfo, const char *name, void (*action) (volatile bool *fenced))
{
	volatile bool fenced = false;
	bool		was_attending = attending;
	MemoryContext context;

	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to call %s", name));
	if (castNode(CallContext, fcinfo->context)->atomic)
		ereport(ERROR,
				errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("%s cannot run inside a transaction block", name));
	PreventCommandIfReadOnly(name);

	timeout_us = PG_ARGISNULL(0) ? 0 :
		1e6 * Min(DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), PG_GETARG_DATUM(0))), INT_MAX);
	if (timeout_us <= 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the timeout must be greater than zero"));
	last_notice = GetCurrentTimestamp();
	deadline = last_notice + timeout_us;

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	context = CurrentMemoryContext;
	memset(&members[0], 0, sizeof(Member));
	nmembers = 1;

	PG_TRY();
	{
		describe(&members[0]);
		action(&fenced);
	}
	PG_CATCH();
	{
		ErrorData  *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();

		disconnect_peers();
		if (fenced)
			withdraw();
		disconnect_peers();
		if (!was_attending || action == end_migration)
			stop_attending();
		ReThrowError(error);
	}
	PG_END_TRY();

	disconnect_peers();
	SPI_finish();
}

Datum
retain_begin_migration(PG_FUNCTION_ARGS)
{
	call(fcinfo, "retain.begin_migration()", begin_migration);
	PG_RETURN_VOID();
}

Datum
retain_end_migration(PG_FUNCTION_ARGS)
{
	call(fcinfo, "retain.end_migration()", end_migration);
	stop_attending();
	PG_RETURN_VOID();
}

/*
 * retain._note_lifted(): record that this node's fence goes before its time.
 */
Datum
retain_note_lifted(PG_FUNCTION_ARGS)
{
	foreach_ptr(Subscription, link, GroupNodeIsFenced() ? links_of_group() : NIL)
		DivergenceNote(link->oid, InvalidOid, DIVERGENCE_FENCE_LIFTED);
	PG_RETURN_VOID();
}
