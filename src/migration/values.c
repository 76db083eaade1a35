/*-------------------------------------------------------------------------
 *
 * values.c
 *	  Values that a statement computes, and that must be the same on every node.
 *
 * The default that a new column has in the existing rows, and the bounds of a
 * partition, travel with the statement.
 *
 * A table that is rewritten by an expression that is not immutable travels whole,
 * before the statement.  The other nodes put those rows into their new heaps.  Updates
 * would not do: the key can be among the values, and constraints are checked on them.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "migration.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "replication/resolution_notice.h"
#include "storage/buffile.h"
#include "storage/predicate.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* A notice takes no further row once it is this large. */
#define NOTICE_BYTES	(256 * 1024)

/* A value is text after one of these. */
#define MARK_NULL		'n'
#define MARK_VALUE		'v'

/* A notice has a schema, a table, a number of columns, their names, and rows. */
#define HEADER_FIELDS	3

/* The rows that have come for a table, which are together in the spool */
typedef struct SpooledTable
{
	List	   *header;			/* with the columns' names */
	int			fileno;
	off_t		offset;
	int64		rows;
} SpooledTable;

/* These are of the statement that is to be replayed next. */
static List *expected = NIL;	/* DefElems */
static List *spooled = NIL;
static BufFile *spool = NULL;

/* Make text lose nothing, and mean the same on every node. */
static int
use_exact_text(void)
{
	static const char *const settings[][2] = {
		{"array_nulls", "on"}, {"datestyle", "ISO"}, {"extra_float_digits", "3"},
		{"intervalstyle", "postgres"}, {"lc_monetary", "C"}, {"xmloption", "content"},
	};
	int			level = NewGUCNestLevel();

	for (int i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

static char *
to_text(Oid type, Datum value, bool isnull)
{
	Oid			output;
	bool		varlena;

	if (isnull)
		return psprintf("%c", MARK_NULL);
	getTypeOutputInfo(type, &output, &varlena);
	return psprintf("%c%s", MARK_VALUE, OidOutputFunctionCall(output, value));
}

/* A domain's constraints have been checked where they had to be. */
static Datum
from_text(Oid type, int32 typmod, char *string, bool *isnull)
{
	Oid			input;
	Oid			parameter;

	if ((*isnull = (string[0] != MARK_VALUE)))
		return (Datum) 0;
	getTypeInputInfo(getBaseTypeAndTypmod(type, &typmod), &input, &parameter);
	return OidInputFunctionCall(input, string + 1, parameter, typmod);
}

/*
 * Evaluate an expression, and keep the result for the statement's notice.
 */
Expr *
values_record(Statement *statement, Expr *expr, const char *column)
{
	Node	   *node = (Node *) expr;
	Const	   *value = (Const *) evaluate_expr(expr, exprType(node), exprTypmod(node), exprCollation(node));
	int			level = use_exact_text();
	MemoryContext old = MemoryContextSwitchTo(statement->context);

	statement->values =
		lappend(statement->values,
				makeDefElem(pstrdup(column ? column : ""),
							(Node *) makeString(to_text(value->consttype, value->constvalue, value->constisnull)),
							-1));
	MemoryContextSwitchTo(old);
	AtEOXact_GUC(true, level);

	return (Expr *) value;
}

/*
 * The notice of the statement that is about to be replayed has this value.
 */
void
values_expect(const char *column, const char *value)
{
	expected = lappend(expected, makeDefElem(pstrdup(column), (Node *) makeString(pstrdup(value)), -1));
}

/*
 * Return the value that the first node got.  Each bound has its own, in order.  A
 * column has one for all tables that inherit it, of which we may have more.
 */
Expr *
values_replay(Expr *expr, const char *column)
{
	Node	   *node = (Node *) expr;

	foreach_node(DefElem, def, expected)
	{
		Const	   *value;
		int			level;

		if (strcmp(def->defname, column ? column : "") != 0)
			continue;

		value = makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
		level = use_exact_text();
		value->constvalue = from_text(value->consttype, value->consttypmod, strVal(def->arg), &value->constisnull);
		AtEOXact_GUC(true, level);

		if (column == NULL)
			expected = foreach_delete_current(expected, def);
		return (Expr *) value;
	}

	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the statement computes a value here that it did not on the first node"));
}

static bool
is_stored(Form_pg_attribute att)
{
	return !att->attisdropped && att->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL;
}

static List *
make_header(Oid relid, TupleDesc desc)
{
	List	   *names = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		if (is_stored(TupleDescAttr(desc, i)))
			names = lappend(names, NameStr(TupleDescAttr(desc, i)->attname));
	}
	return list_concat(list_make3(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid),
								  psprintf("%d", list_length(names))),
					   names);
}

/*
 * Send all rows of a table's new heap.
 */
void
values_send_rows(Oid relid, Oid newheap)
{
	Relation	heap = table_open(newheap, NoLock);
	TupleDesc	desc = RelationGetDescr(heap);
	List	   *header = make_header(relid, desc);
	TableScanDesc scan = table_beginscan(heap, SnapshotAny, 0, NULL);
	TupleTableSlot *slot = table_slot_create(heap, NULL);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "sent rows", ALLOCSET_DEFAULT_SIZES);
	int			level = use_exact_text();
	bool		more = true;

	while (more)
	{
		MemoryContext old = MemoryContextSwitchTo(context);
		List	   *fields = list_copy(header);
		size_t		bytes = 0;

		while (bytes < NOTICE_BYTES && (more = table_scan_getnextslot(scan, ForwardScanDirection, slot)))
		{
			CHECK_FOR_INTERRUPTS();
			slot_getallattrs(slot);
			for (int i = 0; i < desc->natts; i++)
			{
				if (!is_stored(TupleDescAttr(desc, i)))
					continue;
				fields = lappend(fields, to_text(TupleDescAttr(desc, i)->atttypid,
												 slot->tts_values[i], slot->tts_isnull[i]));
				bytes += strlen(llast(fields));
			}
		}
		ResolutionSendNotice(ROWS_NOTICE, fields);

		MemoryContextSwitchTo(old);
		MemoryContextReset(context);
	}

	AtEOXact_GUC(true, level);
	MemoryContextDelete(context);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	table_close(heap, NoLock);
}

static bool
is_table(const SpooledTable *table, const char *schema, const char *name)
{
	return strcmp(linitial(table->header), schema) == 0 && strcmp(lsecond(table->header), name) == 0;
}

/*
 * Keep the rows of a notice until their statement comes.
 */
void
values_receive_rows(List *fields)
{
	int			ncolumns = pg_strtoint32(lthird(fields));
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	SpooledTable *table = spooled != NIL ? llast(spooled) : NULL;

	if (spool == NULL)
		spool = BufFileCreateTemp(false);
	if (table == NULL || !is_table(table, linitial(fields), lsecond(fields)))
	{
		table = palloc0_object(SpooledTable);
		foreach_ptr(char, field, list_copy_head(fields, HEADER_FIELDS + ncolumns))
			table->header = lappend(table->header, pstrdup(field));
		BufFileTell(spool, &table->fileno, &table->offset);
		spooled = lappend(spooled, table);
	}
	MemoryContextSwitchTo(old);

	for (int i = HEADER_FIELDS + ncolumns; i < list_length(fields); i++)
	{
		int			size = strlen(list_nth(fields, i)) + 1;

		BufFileWrite(spool, &size, sizeof(size));
		BufFileWrite(spool, list_nth(fields, i), size);
	}
	table->rows += (list_length(fields) - HEADER_FIELDS) / ncolumns - 1;
}

/* Return the heap's attribute numbers of the columns that have come. */
static List *
match_columns(SpooledTable *table, Oid relid, TupleDesc desc)
{
	List	   *attnums = NIL;

	foreach_ptr(char, name, list_copy_tail(table->header, HEADER_FIELDS))
		attnums = lappend_int(attnums, get_attnum(relid, name));

	if (list_member_int(attnums, InvalidAttrNumber) ||
		list_length(make_header(relid, desc)) != list_length(table->header))
		ereport(ERROR,
				errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("table \"%s\" has other columns here than on the first node", get_rel_name(relid)));
	return attnums;
}

static void
fill_heap(SpooledTable *table, Oid relid, Relation heap)
{
	TupleDesc	desc = RelationGetDescr(heap);
	List	   *attnums = match_columns(table, relid, desc);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	BulkInsertState bulk = GetBulkInsertState();
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "supplied row", ALLOCSET_DEFAULT_SIZES);
	int			level = use_exact_text();

	if (BufFileSeek(spool, table->fileno, table->offset, SEEK_SET) != 0)
		elog(ERROR, "could not seek in the file of received rows");

	for (int64 row = 0; row < table->rows; row++)
	{
		MemoryContext old = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		ExecStoreAllNullTuple(slot);
		foreach_int(attnum, attnums)
		{
			Form_pg_attribute att = TupleDescAttr(desc, attnum - 1);
			int			size;
			char	   *text;

			BufFileReadExact(spool, &size, sizeof(size));
			BufFileReadExact(spool, text = palloc(size), size);
			slot->tts_values[attnum - 1] = from_text(att->atttypid, att->atttypmod, text, &slot->tts_isnull[attnum - 1]);
		}
		table_tuple_insert(heap, slot, GetCurrentCommandId(true), TABLE_INSERT_SKIP_FSM, bulk);

		MemoryContextSwitchTo(old);
		MemoryContextReset(context);
	}

	AtEOXact_GUC(true, level);
	MemoryContextDelete(context);
	FreeBulkInsertState(bulk);
	table_finish_bulk_insert(heap, TABLE_INSERT_SKIP_FSM);
	ExecDropSingleTupleTableSlot(slot);
}

/*
 * If rows have come for this table, put them into its new heap.
 */
bool
values_supply_rows(Oid relid, Oid newheap)
{
	foreach_ptr(SpooledTable, table, replaying ? spooled : NIL)
	{
		Relation	rel;
		Relation	heap;

		if (!is_table(table, get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)))
			continue;

		rel = table_open(relid, NoLock);
		heap = table_open(newheap, NoLock);
		TransferPredicateLocksToHeapRelation(rel);
		fill_heap(table, relid, heap);
		table_close(heap, NoLock);
		table_close(rel, NoLock);

		spooled = foreach_delete_current(spooled, table);
		return true;
	}
	return false;
}

/*
 * A statement has been replayed.  The worker does not outlive one that fails.
 */
void
values_end_statement(void)
{
	if (spooled != NIL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the statement has rewritten table \"%s\" on the first node, but not here",
					   (char *) lsecond(((SpooledTable *) linitial(spooled))->header)));
	if (spool != NULL)
		BufFileClose(spool);
	spool = NULL;
	expected = NIL;
}
