/*-------------------------------------------------------------------------
 *
 * history.h
 *	  The conflict history, retain.conflicts.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_HISTORY_H
#define PG_RETAIN_HISTORY_H

#include "../local_table.h"
#include "replication/conflict_hook.h"
#include "utils/jsonb.h"

/* Columns of an entry, from zero; retain._conflicts() has the first ones */
typedef enum HistoryColumn
{
	HISTORY_TIME,
	HISTORY_SUBID,
	HISTORY_SUBNAME,
	HISTORY_RELID,
	HISTORY_SCHEMANAME,
	HISTORY_RELNAME,
	HISTORY_SUBSCRIBED_AS,
	HISTORY_TYPE,
	HISTORY_OUTCOME,
	HISTORY_KEY,
	HISTORY_LOCAL_ROW,
	HISTORY_REMOTE_ROW,
	HISTORY_INDEX_NAME,
	HISTORY_LOCAL_XID,
	HISTORY_LOCAL_TIME,
	HISTORY_LOCAL_ORIGIN,
	HISTORY_REMOTE_XID,
	HISTORY_REMOTE_TIME,
	HISTORY_REMOTE_ORIGIN,
	HISTORY_REMOTE_LSN,

	/* column names at the time, by attribute number */
	HISTORY_RELID_COLUMNS,
} HistoryColumn;

#define HISTORY_NUM_SHOWN_COLUMNS (HISTORY_REMOTE_LSN + 1)
#define HISTORY_NUM_COLUMNS (HISTORY_RELID_COLUMNS + 1)

/* The conflict_type of the entries that stay until they are dismissed */
#define HISTORY_COLLISION "unique_collision"

/* That of the entries of "pg_retain compare --repair" */
#define HISTORY_REPAIR "repair"

typedef struct HistoryEntry
{
	Datum		values[HISTORY_NUM_COLUMNS];
	bool		nulls[HISTORY_NUM_COLUMNS];
} HistoryEntry;

/* How an entry shows row contents, from best to worst */
typedef enum HistoryDetail
{
	HISTORY_DETAIL_JSON,		/* as to_jsonb() has it, where that is exact */
	HISTORY_DETAIL_TEXT,		/* each value as a string */
	HISTORY_DETAIL_NONE,
} HistoryDetail;

/* history.c */
extern bool history_preloaded;
extern int	history_duration;
extern int	history_overwrite_interval;
extern void history_init(void);

/* buffer.c */
extern void history_buffer_add(HeapTuple entry, SubTransactionId subxact);
extern bool history_buffer_is_empty(void);
extern bool history_buffer_is_full(void);
extern void history_buffer_write(LocalTable *history, SubTransactionId subxact);
extern void history_buffer_discard(SubTransactionId subxact);

/* entry.c */
extern HeapTuple history_make_entry(const ApplyConflict *conflict, const char *type,
									HistoryDetail detail);
extern Jsonb *history_make_key(const ApplyConflict *conflict, HistoryDetail detail);

/* expire.c */
extern void history_register_launcher(void);

/* json.c */
extern bool history_survives_json(Datum value, Oid type);

/* record.c */
extern void history_record(const ApplyConflict *conflict);
extern void history_keep(const char *type, const ApplyConflict *conflict);
extern void history_keep_row(const char *type, Relation rel, Oid subscribed_as,
							 TupleTableSlot *local, TupleTableSlot *remote);
extern Bitmapset *history_stored_columns(Relation rel);

/* store.c */
extern const LocalTableDesc history_table;
extern HeapTuple history_pack(const HistoryEntry *entry);
extern void history_insert(LocalTable *history, HeapTuple packed);
extern bool history_contains(LocalTable *history, HeapTuple packed);
extern bool history_has_expired(const HistoryEntry *entry);
extern void history_delete_expired(LocalTable *history);

/* thin.c */
extern bool history_is_routine(const ApplyConflict *conflict);

#endif							/* PG_RETAIN_HISTORY_H */
