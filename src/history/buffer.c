/*-------------------------------------------------------------------------
 *
 * buffer.c
 *	  Entries that the applying transaction has yet to write.
 *
 * A parallel apply worker follows the publisher's savepoints, so each entry
 * belongs to a subtransaction.  It is discarded if that is rolled back, and
 * must not be written from within a later one, which could be rolled back
 * alone.  Subtransaction IDs only grow, so the entries of the current one are
 * always the last.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/memutils.h"

/* Size of a batch when outer subtransactions have used up the memory */
#define MIN_BATCH_SIZE (64 * 1024)

typedef struct BufferedEntry
{
	HeapTuple	tuple;
	SubTransactionId subxact;
	int64		total_size;		/* of this and all earlier entries */
	int64		batch_size;		/* of those of them in this subtransaction */
} BufferedEntry;

/* in TopTransactionContext */
static List *entries = NIL;

void
history_buffer_add(HeapTuple entry, SubTransactionId subxact)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	BufferedEntry *buffered = palloc_object(BufferedEntry);

	buffered->tuple = heap_copytuple(entry);
	buffered->subxact = subxact;
	buffered->total_size = buffered->batch_size =
		GetMemoryChunkSpace(buffered) + GetMemoryChunkSpace(buffered->tuple);
	if (entries != NIL)
	{
		BufferedEntry *last = llast(entries);

		buffered->total_size += last->total_size;
		if (last->subxact == subxact)
			buffered->batch_size += last->batch_size;
	}
	entries = lappend(entries, buffered);
	MemoryContextSwitchTo(old);
}

bool
history_buffer_is_empty(void)
{
	return entries == NIL;
}

/*
 * Is it time to write the last entries?  A subtransaction may take half of the
 * memory that the outer ones have left, so that there is some for inner ones.
 */
bool
history_buffer_is_full(void)
{
	BufferedEntry *last;

	if (entries == NIL)
		return false;

	last = llast(entries);
	return last->batch_size >
		Max(maintenance_work_mem * (int64) 1024 - last->total_size, MIN_BATCH_SIZE);
}

/* Position of the first entry of a subtransaction and its children */
static int
first_of(SubTransactionId subxact)
{
	int			i = list_length(entries);

	while (i > 0 && ((BufferedEntry *) list_nth(entries, i - 1))->subxact >= subxact)
		i--;
	return i;
}

void
history_buffer_write(LocalTable *history, SubTransactionId subxact)
{
	for (int i = first_of(subxact); i < list_length(entries); i++)
	{
		CHECK_FOR_INTERRUPTS();
		history_insert(history, ((BufferedEntry *) list_nth(entries, i))->tuple);
	}
}

void
history_buffer_discard(SubTransactionId subxact)
{
	int			keep = first_of(subxact);

	while (list_length(entries) > keep)
	{
		BufferedEntry *last = llast(entries);

		entries = list_delete_last(entries);
		heap_freetuple(last->tuple);
		pfree(last);
	}
}
