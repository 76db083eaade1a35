/*-------------------------------------------------------------------------
 *
 * compare.h
 *	  What the program needs of a node to copy, compare or repair it under writes.
 *
 * The program opens a snapshot on every node, and then picks a time past all their
 * clocks, the floor.  It waits until each node has every write up to then (floor.c).
 * A key that has no later write on any node must then have the same row on all.
 *
 * A key with a later write is left alone, since that write replaces the whole row
 * everywhere.  The snapshots keep such writes from being pruned or frozen, so they can
 * be found (newer.c).  A repair is stamped with the floor, and so loses to them all.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_COMPARE_H
#define PG_RETAIN_COMPARE_H

#include "executor/execPartition.h"
#include "utils/array.h"
#include "utils/usercontext.h"

/* Some columns of some rows of a table, as the program has sent them */
typedef struct GivenRows
{
	Relation	root;
	List	   *attnums;		/* of those columns */
	Datum	   *texts;			/* each row is an array of text, as text */
	int			count;

	ModifyTableState *state;
	PartitionTupleRouting *routing;
	TupleTableSlot *slot;
	UserContext user;
} GivenRows;

/* given.c */
extern GivenRows *given_open(Oid relid, ArrayType *columns, ArrayType *rows, LOCKMODE lockmode);
extern TupleTableSlot *given_row(GivenRows *given, int i, ResultRelInfo **leaf);
extern void given_close(GivenRows *given);

/* newer.c */
extern bool newer_write_exists(ResultRelInfo *leaf, TupleTableSlot *slot, EState *estate, TimestampTz floor);

#endif							/* PG_RETAIN_COMPARE_H */
