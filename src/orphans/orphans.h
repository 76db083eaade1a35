/*-------------------------------------------------------------------------
 *
 * orphans.h
 *	  Rows whose foreign key apply has broken.
 *
 * The node that wrote a child had its parent then, and would not let a local
 * transaction remove it.  So every orphan was made by apply, on that node, removing a
 * row that something still referred to.
 *
 * Apply looks for such children before it commits, as PostgreSQL does for a local
 * delete.  If there are any, it marks the pair of tables, and tells the other nodes.
 * retain.check() reads only the marked tables, and removes a mark that is out of date.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_ORPHANS_H
#define PG_RETAIN_ORPHANS_H

#include "executor/spi.h"
#include "executor/tuptable.h"
#include "utils/relcache.h"

#define ORPHANS_NOTICE "orphans"

typedef struct ForeignKey
{
	Oid			child;
	Oid			parent;
	Oid			child_owner;
	int			ncolumns;
	AttrNumber	child_columns[INDEX_MAX_KEYS];
	AttrNumber	parent_columns[INDEX_MAX_KEYS];
	Oid			operators[INDEX_MAX_KEYS];
} ForeignKey;

/* foreign_key.c */
extern bool foreign_key_read(Oid constraint, ForeignKey *key);
extern char *foreign_key_children_query(const ForeignKey *key);
extern char *foreign_key_orphans_query(const ForeignKey *key);
extern bool foreign_key_finds_row(const ForeignKey *key, SPIPlanPtr plan, Datum *values);

/* marks.c */
extern bool orphans_can_mark(void);
extern void orphans_mark(Oid child, Oid parent);

/* watch.c */
extern void orphans_replaced(Relation rel, TupleTableSlot *oldslot, TupleTableSlot *newslot);
extern void orphans_truncating(Relation rel);
extern void orphans_before_commit(void);
extern bool orphans_have_news(void);
extern void orphans_send_news(void);
extern void orphans_receive_news(List *fields);

#endif							/* PG_RETAIN_ORPHANS_H */
