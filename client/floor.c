/*-------------------------------------------------------------------------
 *
 * floor.c
 *	  Choose a time, and wait until nodes have every write up to then.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "portability/instr_time.h"

#define POLL_US			10000
#define POLLS_PER_REPORT 500

/*
 * Return --timeout, in any spelling of an interval.
 */
int64
timeout_ms(Node *node)
{
	int64		ms = strtoi64(query_value(node,
										  psprintf("SELECT least(extract(epoch FROM %s::interval) * 1000, 2e9)::int8",
												   literal(node, options.timeout ? options.timeout : "1 min"))),
							  NULL, 10);

	if (ms <= 0)
		pg_fatal("the timeout must be greater than zero");
	return ms;
}

/*
 * Return a time that no node's clock is past, as a literal.
 */
char *
floor_choose(Group *group)
{
	char	   *time = "'-infinity'";

	/* JSON spells it alike under any settings. */
	foreach_member(node, group)
		time = literal(node, query_value(node, psprintf("SELECT to_json(greatest(clock_timestamp(), %s)) #>> '{}'", time)));
	return time;
}

void
floor_await(Group *waiting, const char *time)
{
	char	   *sql = psprintf("SELECT retain._lacks(%s)", time);
	int64		limit = timeout_ms(waiting->nodes[0]);
	instr_time	start;
	instr_time	now;

	/* Asking sets their rounds going. */
	foreach_member(node, waiting)
		execute(node, sql);

	INSTR_TIME_SET_CURRENT(start);
	foreach_member(node, waiting)
	{
		char	   *what;

		for (int polls = 1; (what = query_value(node, sql)) != NULL; polls++)
		{
			INSTR_TIME_SET_CURRENT(now);
			INSTR_TIME_SUBTRACT(now, start);
			if (INSTR_TIME_GET_MILLISEC(now) > limit)
			{
				pg_log_error("%s has not got all changes in time: %s", node_label(node), what);
				pg_log_error_hint("See \"pg_retain status\", or raise --timeout.");
				exit(1);
			}
			if (polls % POLLS_PER_REPORT == 0)
				progress("waiting for %s: %s", node_label(node), what);
			pg_free(what);
			pg_usleep(POLL_US);
		}
	}
}

/*
 * Have some of a group's nodes reach a floor, and keep all that is written later
 * recognizable there until it is released.
 */
Floor *
floor_establish(Group *group, Group *waiting)
{
	Floor	   *floor = pg_malloc0_object(Floor);

	foreach_member(node, waiting)
	{
		Node	   *pin = floor->pins.nodes[floor->pins.size++] = node_connect_again(node, false);

		execute(pin, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT");
	}
	floor->time = floor_choose(group);
	floor_await(waiting, floor->time);

	return floor;
}

/*
 * This fails if a snapshot was lost meanwhile, and with it the ground for any result.
 */
void
floor_release(Floor *floor)
{
	foreach_member(pin, &floor->pins)
	{
		execute(pin, "COMMIT");
		PQfinish(pin->conn);
	}
}

/*
 * Return the condition that a row was written after the floor.
 */
char *
floor_newer_sql(const Floor *floor)
{
	return psprintf("CASE WHEN pg_xact_commit_timestamp(xmin) > %s THEN retain._is_newer(tableoid, ctid, %s) ELSE false END",
					floor->time, floor->time);
}
