/*-------------------------------------------------------------------------
 *
 * collision.h
 *	  Rows that have won their key, but collide with another row.
 *
 * Apply leaves the key of such a row empty, and the row goes into a queue.  So the
 * table and the queue together hold what last write wins alone would, and a later
 * change of the key takes the row out again.
 *
 * The row is applied anew, under its own commit time, when its transaction ends and
 * when a round does.  Most collisions are over by then, as the change that frees the
 * value has arrived.  One is real if it outlasts a round of every link that began after
 * it was met, because those have brought all that was written while both rows held it.
 *
 * Then the row with the higher key is deleted in an ordinary local transaction, which
 * replicates like any other.  It goes by the key because the nodes may see different
 * versions of the two rows, and must not delete one each.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_COLLISION_H
#define PG_RETAIN_COLLISION_H

#include "../local_table.h"
#include "lib/ilist.h"
#include "replication/resolution_route.h"

/* With which rows one collides, and since when it has done so */
typedef struct Standoff
{
	uint32		rivals;			/* a hash of their keys */
	TimestampTz since;
} Standoff;

/* What the worker remembers of a row in the queue */
typedef struct QueuedRow
{
	dlist_node	node;			/* in the order of the IDs */
	int64		id;
	Oid			relid;			/* the leaf table */
	Oid			subscribed_as;
	RemoteTransaction xact;
	uint32		hash;			/* of its key */
	Standoff	standoff;
} QueuedRow;

/* queue.c */
extern void queue_start(void);
extern int64 queue_next_id(void);
extern List *queue_rows_from(int64 id);
extern bool queue_is_empty(void);
extern QueuedRow *queue_add(ResolveChange *change, TupleTableSlot *slot, Standoff standoff);
extern QueuedRow *queue_find(ResolveChange *change, TupleTableSlot *keyslot, TupleTableSlot **slot);
extern void queue_remove(QueuedRow *row);
extern void queue_remove_table(Oid relid);
extern void queue_note_state(void);

/* queue_table.c */
typedef void (*QueueVisitor) (const QueuedRow *row, Relation rel, TupleTableSlot *slot, EState *estate, void *arg);

extern void queue_table_visit(Oid subid, QueueVisitor visitor, void *arg);
extern bool queue_table_exists(void);
extern List *queue_table_list(void);
extern bool queue_table_has_older(Oid subid, TimestampTz time);
extern void queue_table_insert(const QueuedRow *row, TupleTableSlot *slot);
extern TupleTableSlot *queue_table_fetch(const QueuedRow *row, Relation rel, EState *estate);
extern void queue_table_delete(const QueuedRow *row);

/* retry.c */
extern TupleTableSlot *collision_supersede(ResolveChange *change, TupleTableSlot *keyslot);
extern bool collision_withhold(ResolveChange *change, TupleTableSlot *slot, List *collisions);
extern void collision_before_commit(void);
extern bool collision_caught_up(TimestampTz time);

/* verdict.c */
typedef enum Verdict
{
	VERDICT_PUT_OFF,			/* the transaction must be rolled back */
	VERDICT_ROW_LOST,
	VERDICT_RIVALS_LOST,
} Verdict;

extern uint32 collision_hash_rivals(ResolveChange *change, List *collisions);
extern Verdict collision_judge(ResolveChange *change, const QueuedRow *row, TupleTableSlot *slot);
extern bool collision_judge_keyless(ResolveChange *change, TupleTableSlot *slot);

#endif							/* PG_RETAIN_COLLISION_H */
