/*-------------------------------------------------------------------------
 *
 * retained.h
 *	  The tombstones on a page of a table.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_RETAINED_H
#define PG_RETAIN_RETAINED_H

#include "access/htup.h"
#include "replication/retention_identity.h"
#include "storage/buf.h"

/* A private copy of a tombstone */
typedef struct RetainedVersion
{
	HeapTuple	tuple;
	TransactionId deleter;
} RetainedVersion;

extern List *retained_on_page(Relation rel, Buffer buffer, FullTransactionId horizon);
extern TransactionId retained_until(const RetainedVersion *version, TupleDesc desc);
extern Bitmapset *listed_columns(Relation rel, const RowIdentity *identity);

#endif							/* PG_RETAIN_RETAINED_H */
