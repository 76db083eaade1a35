/*-------------------------------------------------------------------------
 *
 * differences.c
 *	  Find the rows in which one table differs between nodes, and have them repaired.
 *
 * Each node sums up its rows' hashes in buckets.  Only for the buckets that differ does it
 * send keys and hashes, in order, and those are merged.  A key that differs counts unless
 * some node has written it after the floor.
 *
 * A table without a key only ever gains rows.  So the later ones are left out, and the
 * others count as their own keys.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "fe_utils/string_utils.h"

#define BYTES_PER_BUCKET	16384

/* The sums of more would not stay in the processor's cache. */
#define MAX_BUCKETS			16384

/* Rows that are fetched, or looked into, at a time; a batch also ends at a size */
#define BATCH_ROWS			256
#define BATCH_BYTES			(8 * 1024 * 1024)

#define SHOWN_BYTES			200

/* The columns of a node's cursor */
enum
{
	ROW_KEY, ROW_HASH, ROW_PLACE, ROW_VALUES
};

typedef struct Cursor
{
	PGresult   *rows;
	int			next;
} Cursor;

/* A key under which some node has something else than the first */
typedef struct Suspect
{
	char	   *key;
	char	   *values;			/* the first node's, for a repair */
	bool		differs[MAX_NODES];
	char	   *places[MAX_NODES];	/* NULL where there is no row */
	bool		newer;
} Suspect;

typedef struct Comparison
{
	Group	   *readers;
	Group	   *writers;		/* NULL unless we repair */
	Table	   *table;
	const Floor *floor;

	Suspect		suspects[BATCH_ROWS];
	int			nsuspects;
	size_t		bytes;

	int64		different;
	int64		skipped;
} Comparison;

/* Return a query for each row's hash, "h", after other expressions. */
static char *
hashed_rows(Comparison *c, const char *more)
{
	return psprintf("SELECT %shashtextextended(%s, 0) AS h FROM %s WHERE NOT %s",
					more, c->table->row, c->table->from, c->table->keyed ? "false" : floor_newer_sql(c->floor));
}

/* Return the buckets that differ as the elements of an array, or NULL. */
static char *
compare_buckets(Comparison *c, int buckets)
{
	/* Without OFFSET, the planner would sort whole rows, and hash each twice. */
	char	   *sql = psprintf("SELECT h & %d, sum(h) + count(*) FROM (%s OFFSET 0) hashed GROUP BY 1",
							   buckets - 1, hashed_rows(c, ""));
	const char **expected = pg_malloc0_array(const char *, buckets);
	bool	   *differs = pg_malloc0_array(bool, buckets);
	PGresult   *first = NULL;
	PQExpBufferData list;

	foreach_member(node, c->readers)
		query_start(node, sql);

	foreach_member(node, c->readers)
	{
		PGresult   *sums = query_result(node);
		const char **found = first == NULL ? expected : pg_malloc0_array(const char *, buckets);

		for (int i = 0; i < PQntuples(sums); i++)
			found[atoi(PQgetvalue(sums, i, 0)) & (buckets - 1)] = PQgetvalue(sums, i, 1);
		if (first == NULL)
		{
			first = sums;
			continue;
		}

		for (int i = 0; i < buckets; i++)
			differs[i] |= strcmp(found[i] ? found[i] : "", expected[i] ? expected[i] : "") != 0;
		pg_free(found);
		PQclear(sums);
	}

	initPQExpBuffer(&list);
	for (int i = 0; i < buckets; i++)
	{
		if (differs[i])
			appendPQExpBuffer(&list, "%s%d", list.len > 0 ? "," : "", i);
	}
	PQclear(first);
	pg_free(expected);
	pg_free(differs);

	return list.len > 0 ? list.data : NULL;
}

static void
append_element(PQExpBuffer list, Node *node, const char *text)
{
	appendPQExpBufferStr(list, list->len > 0 ? ", " : "");
	appendStringLiteralConn(list, text, node->conn);
}

static void
find_newer(Comparison *c)
{
	PQExpBuffer keys = createPQExpBuffer();
	char	   *sql;

	for (int i = 0; i < c->nsuspects; i++)
		append_element(keys, c->readers->nodes[0], c->suspects[i].key);
	sql = psprintf("SAVEPOINT probe; SELECT unnest(retain._have_newer(%s, %s, ARRAY[%s], %s))",
				   c->table->literal, c->table->key_columns, keys->data, c->floor->time);

	foreach_member(node, c->readers)
		query_start(node, sql);
	foreach_member(node, c->readers)
	{
		PGresult   *answers = query_result(node);

		for (int i = 0; i < c->nsuspects; i++)
			c->suspects[i].newer |= strcmp(PQgetvalue(answers, i, 0), "t") == 0;
		PQclear(answers);

		/* That takes a writer's locks. */
		execute(node, "ROLLBACK TO probe; RELEASE probe");
	}
	pg_free(sql);
	destroyPQExpBuffer(keys);
}

/* Have one node store the first one's rows, or else delete those that it lacks. */
static void
repair(Comparison *c, int n, bool keep)
{
	Node	   *node = c->writers->nodes[n];
	PQExpBuffer rows = createPQExpBuffer();
	PQExpBuffer places = createPQExpBuffer();

	for (Suspect *suspect = c->suspects; suspect < c->suspects + c->nsuspects; suspect++)
	{
		if (suspect->newer || !suspect->differs[n] || keep != (suspect->places[0] != NULL))
			continue;
		append_element(rows, node, keep && c->table->keyed ? suspect->values : suspect->key);
		if (!keep)
			append_element(places, node, suspect->places[n]);
	}

	if (rows->len > 0)
	{
		char	   *sql = psprintf("SELECT retain._repair(%s, %s, ARRAY[%s], %s, %s, ARRAY[%s]::tid[])",
								   c->table->literal, keep ? c->table->columns : c->table->key_columns,
								   rows->data, c->floor->time, keep ? "true" : "false", places->data);

		execute(node, sql);
		pg_free(sql);
	}
	destroyPQExpBuffer(rows);
	destroyPQExpBuffer(places);
}

static void
print_suspect(Comparison *c, Suspect *suspect)
{
	int			length = strlen(suspect->key) - 2;
	int			shown = 0;

	/* A whole row can be long. */
	while (shown < length && (c->table->keyed || shown < SHOWN_BYTES))
		shown += PQmblenBounded(suspect->key + 1 + shown, PQclientEncoding(c->readers->nodes[0]->conn));

	for (int n = 1; n < c->readers->size; n++)
	{
		if (suspect->differs[n])
			printf("%s (%s)=(%.*s): %s %s\n", c->table->name, c->table->key_names,
				   shown, suspect->key + 1, node_label(c->readers->nodes[n]),
				   suspect->places[n] == NULL ? "lacks the row" :
				   suspect->places[0] == NULL ? "has a row too many" : "has another row");
	}
}

static void
examine_suspects(Comparison *c)
{
	if (c->nsuspects == 0)
		return;

	find_newer(c);
	for (int n = 1; c->writers != NULL && n < c->writers->size; n++)
	{
		repair(c, n, false);
		repair(c, n, true);
	}

	for (Suspect *suspect = c->suspects; suspect < c->suspects + c->nsuspects; suspect++)
	{
		if (!suspect->newer)
			print_suspect(c, suspect);
		c->different += !suspect->newer;
		c->skipped += suspect->newer;

		pg_free(suspect->key);
		pg_free(suspect->values);
		for (int n = 0; n < c->readers->size; n++)
			pg_free(suspect->places[n]);
	}
	c->nsuspects = 0;
	c->bytes = 0;
}

/* Return a column of the cursor's current row, or NULL at its end. */
static const char *
peek(Node *node, Cursor *cursor, int column)
{
	if (cursor->rows == NULL || cursor->next == BATCH_ROWS)
	{
		PQclear(cursor->rows);
		cursor->rows = query(node, "FETCH " CppAsString2(BATCH_ROWS) " FROM differing");
		cursor->next = 0;
	}
	return cursor->next < PQntuples(cursor->rows) ? PQgetvalue(cursor->rows, cursor->next, column) : NULL;
}

/* Take the least key from the cursors that have it.  Returns false at the end. */
static bool
merge_step(Comparison *c, Cursor *cursors)
{
	Node	  **nodes = c->readers->nodes;
	const char *keys[MAX_NODES];
	const char *hashes[MAX_NODES];
	const char *least = NULL;
	Suspect    *suspect = &c->suspects[c->nsuspects];
	bool		differs = false;

	for (int n = 0; n < c->readers->size; n++)
	{
		keys[n] = peek(nodes[n], &cursors[n], ROW_KEY);
		if (keys[n] != NULL && (least == NULL || strcmp(keys[n], least) < 0))
			least = keys[n];
	}
	if (least == NULL)
		return false;

	memset(suspect, 0, sizeof(Suspect));
	for (int n = 0; n < c->readers->size; n++)
	{
		hashes[n] = keys[n] != NULL && strcmp(keys[n], least) == 0 ? peek(nodes[n], &cursors[n], ROW_HASH) : "";
		differs |= suspect->differs[n] = strcmp(hashes[n], hashes[0]) != 0;
	}

	for (int n = 0; n < c->readers->size; n++)
	{
		if (hashes[n][0] == '\0')
			continue;
		if (differs)
			suspect->places[n] = pg_strdup(peek(nodes[n], &cursors[n], ROW_PLACE));
		if (differs && n == 0)
			c->bytes += strlen(suspect->values = pg_strdup(peek(nodes[n], &cursors[n], ROW_VALUES)));
		cursors[n].next++;
	}

	if (differs)
	{
		c->bytes += strlen(suspect->key = pg_strdup(least));
		if (++c->nsuspects == BATCH_ROWS || c->bytes > BATCH_BYTES)
			examine_suspects(c);
	}
	return true;
}

static void
compare_rows(Comparison *c, int buckets, const char *differing)
{
	Cursor		cursors[MAX_NODES] = {0};

	foreach_member(node, c->readers)
	{
		bool		whole = c->writers != NULL && c->table->keyed && node == c->readers->nodes[0];
		char	   *more = psprintf("%s COLLATE \"C\" AS k, ctid AS p, %s AS v, ", c->table->key, whole ? c->table->values : "''");
		char	   *sql = psprintf("DECLARE differing SCROLL CURSOR FOR SELECT k, h, p, v FROM (%s) hashed"
								   " WHERE h & %d = ANY ('{%s}'::int8[]) ORDER BY k; MOVE 1 FROM differing; MOVE BACKWARD 1 FROM differing",
								   hashed_rows(c, more), buckets - 1, differing);

		/* Moving has them all sort at once. */
		query_start(node, sql);
		pg_free(sql);
	}
	foreach_member(node, c->readers)
		PQclear(query_result(node));

	while (merge_step(c, cursors))
		;
	examine_suspects(c);

	for (int n = 0; n < c->readers->size; n++)
	{
		PQclear(cursors[n].rows);
		execute(c->readers->nodes[n], "CLOSE differing");
	}
}

/*
 * Print the keys that differ from the first node's, and return their number.  If there
 * are writers, repair through those.  *skipped gains the keys with later writes.
 */
int64
compare_table(Group *readers, Group *writers, Table *table, const Floor *floor, int64 *skipped)
{
	Comparison	c = {readers, writers, table, floor};
	int			buckets = 1;
	char	   *differing;

	while (buckets < MAX_BUCKETS && buckets < table->bytes / BYTES_PER_BUCKET)
		buckets *= 2;

	if ((differing = compare_buckets(&c, buckets)) != NULL)
		compare_rows(&c, buckets, differing);
	pg_free(differing);

	*skipped += c.skipped;
	return c.different;
}
