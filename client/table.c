/*-------------------------------------------------------------------------
 *
 * table.c
 *	  What all nodes have of one table, and how to spell its rows alike on each.
 *
 * Columns go by name, since their order can differ.  The nodes of a pair that was made by
 * hand can also have columns of their own, which are left out.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

/* Of the table "t".  If it is partitioned, only the partitions may have the key. */
#define COLUMNS \
	"ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped" \
	" AND attgenerated = '' ORDER BY attname)"
#define TREE \
	"(SELECT t UNION SELECT relid FROM pg_partition_tree(t))"
#define KEY \
	"(SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid" \
	" AND attnum = ANY (indkey[0:indnkeyatts - 1]) ORDER BY attname) FROM pg_index JOIN pg_class c ON c.oid = indrelid" \
	" WHERE indrelid IN " TREE " AND (indisprimary OR indisreplident AND relreplident = 'i')" \
	" ORDER BY indrelid <> t, indisprimary LIMIT 1)"

/* Return a list of one expression for each of an array's column names. */
static char *
list_of(Node *node, const char *columns, const char *pattern)
{
	return query_value(node, psprintf("SELECT coalesce(string_agg(format(%s, c), ', ' ORDER BY n), '')"
									  " FROM unnest(%s::text[]) WITH ORDINALITY u (c, n)",
									  literal(node, pattern), columns));
}

/* A cast to text need not give what the type's input function takes. */
static char *
array_of(Node *node, const char *columns)
{
	return psprintf("ARRAY[%s]::text[]::text",
					list_of(node, columns, "CASE WHEN num_nulls(%1$I) = 0 THEN concat(%1$I) END"));
}

static Table *
unlike(const char *name, Node *node, const char *problem)
{
	printf("%s: %s %s\n", name, node_label(node), problem);
	return NULL;
}

/*
 * Describe a table, or else say how it differs between the nodes and return NULL.
 */
Table *
table_describe(Group *group, const char *name)
{
	Node	   *first = group->nodes[0];
	Table	   *table = pg_malloc0_object(Table);
	bool		partitioned = false;

	foreach_member(node, group)
	{
		PGresult   *result =
			query(node,
				  psprintf("SELECT " COLUMNS ", " KEY ", relkind = 'p',"
						   " (SELECT sum(pg_relation_size(t)) FROM " TREE " m)"
						   " FROM to_regclass(%s) t JOIN pg_class ON oid = t", literal(node, name)));
		char	   *columns;
		char	   *key;

		if (PQntuples(result) == 0)
			return unlike(name, node, "lacks the table");

		columns = literal(first, PQgetvalue(result, 0, 0));
		key = PQgetisnull(result, 0, 1) ? "" : literal(first, PQgetvalue(result, 0, 1));
		partitioned = partitioned || strcmp(PQgetvalue(result, 0, 2), "t") == 0;
		table->bytes = Max(table->bytes, strtoi64(PQgetvalue(result, 0, 3), NULL, 10));
		PQclear(result);

		if (node == first)
		{
			table->columns = columns;
			table->key_columns = key;
		}
		else if (strcmp(key, table->key_columns) != 0)
			return unlike(name, node, "has another key");
		else if (strcmp(columns, table->columns) != 0 && first->number != 0)
			return unlike(name, node, "has other columns");
		else if (strcmp(columns, table->columns) != 0)
			table->columns = literal(first, query_value(first, psprintf("SELECT ARRAY(SELECT unnest(%s::name[]) INTERSECT"
																		" SELECT unnest(%s::name[]) ORDER BY 1)",
																		table->columns, columns)));
	}

	table->keyed = table->key_columns[0] != '\0';
	if (!table->keyed)
		table->key_columns = table->columns;

	table->name = pg_strdup(name);
	table->literal = literal(first, name);
	table->from = psprintf("%s%s", partitioned ? "" : "ONLY ", name);
	table->row = psprintf("ROW(%s)::text COLLATE \"C\"", list_of(first, table->columns, "%I"));
	table->values = array_of(first, table->columns);
	table->key = array_of(first, table->key_columns);
	table->key_names = list_of(first, table->key_columns, "%I");

	return table;
}
