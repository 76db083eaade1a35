/*-------------------------------------------------------------------------
 *
 * local_table.h
 *	  Tables that belong to this node alone.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_LOCAL_TABLE_H
#define PG_RETAIN_LOCAL_TABLE_H

#include "access/sdir.h"
#include "access/skey.h"
#include "storage/itemptr.h"
#include "storage/lockdefs.h"

typedef struct LocalColumn
{
	const char *name;
	Oid			type;
	bool		optional;		/* if it is missing, read null and write
								 * nothing */
} LocalColumn;

/*
 * A table as the library sees it.  Arrays of values, and the attribute numbers
 * of scan keys, follow these columns, whichever the installed table has.
 */
typedef struct LocalTableDesc
{
	const char *name;			/* in the extension's schema */
	int			ncolumns;
	const LocalColumn *columns;
} LocalTableDesc;

typedef struct LocalTable LocalTable;
typedef struct LocalScan LocalScan;

extern bool local_table_exists(const LocalTableDesc *desc);
extern LocalTable *local_table_open(const LocalTableDesc *desc, LOCKMODE lockmode, bool nowait);
extern void local_table_close(LocalTable *table);
extern bool local_table_has_blocks(LocalTable *table);
extern void local_table_insert(LocalTable *table, const Datum *values, const bool *nulls);

extern LocalScan *local_table_beginscan(LocalTable *table, const char *index_name,
										int nkeys, const ScanKeyData *keys);
extern void local_table_rescan(LocalScan *scan, int nkeys, const ScanKeyData *keys);
extern bool local_table_getnext(LocalScan *scan, ScanDirection direction,
								Datum *values, bool *nulls);
extern ItemPointerData local_table_position(LocalScan *scan);
extern void local_table_delete(LocalScan *scan, ItemPointer tid);
extern void local_table_delete_current(LocalScan *scan);
extern bool local_table_try_delete_current(LocalScan *scan);
extern void local_table_endscan(LocalScan *scan);

#endif							/* PG_RETAIN_LOCAL_TABLE_H */
