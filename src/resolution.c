/*-------------------------------------------------------------------------
 *
 * resolution.c
 *	  What the library adds to last write wins.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "collision/collision.h"
#include "migration/migration.h"
#include "miscadmin.h"
#include "orphans/orphans.h"
#include "replication/resolution_hook.h"
#include "resolution.h"
#include "utils/rel.h"

static void
truncating(Relation rel)
{
	queue_remove_table(RelationGetRelid(rel));
	orphans_truncating(rel);
}

static void
notice(const char *kind, List *fields)
{
	if (strcmp(kind, ORPHANS_NOTICE) == 0)
		orphans_receive_news(fields);
	else if (strncmp(kind, MIGRATION_NOTICE, strlen(MIGRATION_NOTICE)) == 0)
		replay_receive(kind, fields);
}

static void
before_commit(void)
{
	collision_before_commit();
	orphans_before_commit();
}

static bool
wants_round(void)
{
	return !queue_is_empty() || orphans_have_news();
}

static bool
caught_up(TimestampTz time)
{
	bool		weighed = collision_caught_up(time);

	orphans_send_news();
	return weighed;
}

void
resolution_init(void)
{
	static const ResolutionRoutine routine = {
		.start = queue_start,
		.supersede = collision_supersede,
		.withhold = collision_withhold,
		.replaced = orphans_replaced,
		.truncating = truncating,
		.notice = notice,
		.before_commit = before_commit,
		.wants_round = wants_round,
		.caught_up = caught_up,
	};

	/* A command goes by this to tell whether the workers will have it. */
	if (process_shared_preload_libraries_in_progress)
		resolution_hook = &routine;
}
