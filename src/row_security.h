/*-------------------------------------------------------------------------
 *
 * row_security.h
 *	  Row security for row versions that no query can see.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_ROW_SECURITY_H
#define PG_RETAIN_ROW_SECURITY_H

#include "access/htup.h"
#include "nodes/bitmapset.h"
#include "utils/relcache.h"

typedef struct RowFilter RowFilter;

extern Bitmapset *policy_columns(Relation rel, Relation leaf);
extern Bitmapset *all_policy_columns(Relation leaf);
extern RowFilter *row_filter_create(Relation rel);
extern bool row_filter_passes(RowFilter *filter, HeapTuple tuple, Oid tableoid);

#endif							/* PG_RETAIN_ROW_SECURITY_H */
