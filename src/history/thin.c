/*-------------------------------------------------------------------------
 *
 * thin.c
 *	  Keep ordinary writes out of the conflict history.
 *
 * PostgreSQL reports a conflict whenever it overwrites a row that came from
 * another origin, even if the publisher had seen that row.  Two nodes that take
 * turns on a row cause one with every write.  Without last-write-wins we cannot
 * tell those from real ones, so we keep all that look suspicious, and a sample
 * of the rest.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "history.h"
#include "miscadmin.h"
#include "replication/origin.h"
#include "replication/worker_internal.h"
#include "utils/hsearch.h"
#include "utils/rel.h"

/* Most entries for one table and pg_retain.overwrite_interval */
#define SAMPLE_SIZE 10

typedef struct OverwriteSample
{
	Oid			relid;			/* hash key */
	TimestampTz start;
	int			count;
	uint64		hashes[SAMPLE_SIZE];	/* of conflict type and row key */
} OverwriteSample;

static HTAB *samples = NULL;

static OverwriteSample *
get_sample(Oid relid)
{
	TimestampTz now = GetCurrentTimestamp();
	OverwriteSample *sample;
	bool		found;

	if (samples == NULL)
	{
		HASHCTL		control = {
			.keysize = sizeof(Oid),
			.entrysize = sizeof(OverwriteSample)
		};

		samples = hash_create("pg_retain overwrite samples", 16, &control, HASH_ELEM | HASH_BLOBS);
	}

	sample = hash_search(samples, &relid, HASH_ENTER, &found);
	if (!found ||
		TimestampDifferenceExceedsSeconds(sample->start, now, history_overwrite_interval))
	{
		sample->start = now;
		sample->count = 0;
	}
	return sample;
}

/* Add a conflict to its table's sample, unless that is full or has its like. */
static bool
add_to_sample(const ApplyConflict *conflict)
{
	OverwriteSample *sample = get_sample(conflict->targetrelid);
	Jsonb	   *key;
	uint64		hash;

	if (sample->count == SAMPLE_SIZE)
		return false;

	key = history_make_key(conflict, HISTORY_DETAIL_TEXT);
	hash = hash_bytes_extended((unsigned char *) key, VARSIZE(key), conflict->type);
	for (int i = 0; i < sample->count; i++)
	{
		if (sample->hashes[i] == hash)
			return false;
	}
	sample->hashes[sample->count++] = hash;
	return true;
}

/*
 * Does the row come from the initial copy?  That has an origin of its own,
 * which is dropped when the table is ready.
 */
static bool
is_from_initial_copy(const ApplyConflict *conflict, RepOriginId origin)
{
	char		sync_name[NAMEDATALEN];
	char	   *name;

	if (origin == InvalidRepOriginId)
		return false;

	ReplicationOriginNameForLogicalRep(MySubscription->oid, conflict->targetrelid,
									   sync_name, sizeof(sync_name));
	return !replorigin_by_oid(origin, true, &name) || strcmp(name, sync_name) == 0;
}

/*
 * Should this conflict be left out?
 */
bool
history_is_routine(const ApplyConflict *conflict)
{
	ConflictTupleInfo *local = linitial(conflict->conflicttuples);
	TimestampTz remote_time = conflict->remote_commit_time;

	if (conflict->outcome != CONFLICT_OUTCOME_APPLIED ||
		(conflict->type != CT_UPDATE_ORIGIN_DIFFERS &&
		 conflict->type != CT_DELETE_ORIGIN_DIFFERS))
		return false;

	/* Resolution does not report the ordinary ones. */
	if (history_overwrite_interval == 0 ||
		MySubscription->conflictresolution != CONFLICT_RESOLUTION_NONE)
		return false;

	if (is_from_initial_copy(conflict, local->origin))
		return true;

	/* It replaces a later write, or was made while the nodes were apart. */
	if (remote_time != 0 && (remote_time < local->ts || remote_time < MyStartTimestamp))
		return false;

	return !add_to_sample(conflict);
}
