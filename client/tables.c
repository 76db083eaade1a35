/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  Which tables a group replicates, and by which keys.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "fe_utils/string_utils.h"

/* The application's tables, each with its partitions */
#define OWN_TABLES \
	"SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace\n" \
	"WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'\n" \
	"  AND nspname NOT IN ('pg_catalog', 'information_schema')\n" \
	"  AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')\n"

/*
 * What follows from the tables "chosen".  The key of each is the first of its indexes
 * that could be its replica identity.
 */
#define DERIVED \
	"members AS MATERIALIZED (\n" \
	"  SELECT t.oid AS root, c.* FROM chosen t,\n" \
	"    LATERAL (SELECT t.oid UNION SELECT relid::oid FROM pg_partition_tree(t.oid)) m (oid)\n" \
	"  JOIN pg_class c USING (oid)),\n" \
	"keys AS MATERIALIZED (\n" \
	"  SELECT DISTINCT ON (indrelid) indrelid AS root, indexrelid, indisprimary\n" \
	"  FROM chosen t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid\n" \
	"  WHERE indisunique AND indisvalid AND indimmediate AND NOT indisexclusion\n" \
	"    AND indpred IS NULL AND indexprs IS NULL AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')\n" \
	"    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid\n" \
	"      AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND (NOT attnotnull OR attgenerated <> '' OR\n" \
	"        EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'n'\n" \
	"                AND conkey[1] = attnum AND NOT convalidated)))\n" \
	"  ORDER BY indrelid, indisreplident DESC, indisprimary DESC, indnkeyatts, relname),\n" \
	"identities AS MATERIALIZED (\n" \
	"  SELECT m.oid, m.relreplident,\n" \
	"    CASE WHEN k.indisprimary THEN 'DEFAULT' ELSE 'USING INDEX ' || quote_ident(x.relname) END AS wanted\n" \
	"  FROM members m JOIN keys k USING (root)\n" \
	"  JOIN pg_index i ON i.indrelid = m.oid AND\n" \
	"    (i.indexrelid = k.indexrelid OR pg_partition_root(i.indexrelid) = k.indexrelid)\n" \
	"  JOIN pg_class x ON x.oid = i.indexrelid\n" \
	"  WHERE NOT (m.relreplident = 'i' AND i.indisreplident OR k.indisprimary AND (m.relreplident = 'd' OR\n" \
	"    m.relreplident = 'f' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = m.oid AND attgenerated <> ''))))\n"

/* Add a condition that leaves out what each pattern matches, which must be something. */
static void
exclude(Node *node, PQExpBuffer sql, const SimpleStringList *patterns, bool tables)
{
	for (SimpleStringListCell *cell = patterns->head; cell != NULL; cell = cell->next)
	{
		PQExpBuffer matching = createPQExpBuffer();
		int			dots;

		appendPQExpBufferStr(matching, OWN_TABLES);
		processSQLNamePattern(node->conn, matching, cell->val, true, false, tables ? "nspname" : NULL,
							  tables ? "relname" : "nspname", NULL, NULL, NULL, &dots);
		if (dots > (tables ? 1 : 0))
			pg_fatal("improper qualified name (too many dotted names): %s", cell->val);
		if (query_value(node, matching->data) == NULL)
		{
			pg_log_error("no table matches --exclude-%s \"%s\"", tables ? "table" : "schema", cell->val);
			pg_log_error_hint("A partition can be left out only with its whole table.");
			exit(1);
		}
		appendPQExpBuffer(sql, "  AND c.oid NOT IN (%s)\n", matching->data);
	}
}

/*
 * Return a WITH clause.  It has the tables "chosen" for the group, "members" with
 * their partitions, their "keys", and the replica "identities" that are to change.
 */
char *
tables_query(Node *node)
{
	PQExpBuffer sql = createPQExpBuffer();

	appendPQExpBufferStr(sql, "WITH own AS (" OWN_TABLES "), chosen AS MATERIALIZED (\n");
	if (node->number != 0 || node->paired)
	{
		if (options.excluded_tables.head != NULL || options.excluded_schemas.head != NULL)
			pg_log_warning("%s replicates already, so its tables stay as they are", node->title);
		appendPQExpBufferStr(sql,
							 "SELECT prrelid AS oid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid\n"
							 "WHERE pubname = '" PUBLICATION "'\n"
							 "UNION SELECT srrelid FROM pg_subscription_rel JOIN " SUBSCRIPTIONS " ON s.oid = srsubid\n"
							 "WHERE " RESOLVES);
	}
	else
	{
		appendPQExpBufferStr(sql, OWN_TABLES "  AND relpersistence = 'p'\n");
		exclude(node, sql, &options.excluded_tables, true);
		exclude(node, sql, &options.excluded_schemas, false);
	}
	appendPQExpBufferStr(sql, "),\n" DERIVED);

	return sql->data;
}

/*
 * Return the statements that make each table's key its replica identity, or "".
 */
char *
tables_identity_sql(Node *node, const char *tables)
{
	return query_value(node,
					   psprintf("%s SELECT coalesce(string_agg(format(E'ALTER TABLE ONLY %%s REPLICA IDENTITY %%s;\\n',"
								" oid::regclass, wanted), '' ORDER BY oid), '') FROM identities", tables));
}

/*
 * Return the statement that publishes the tables, with more options.
 */
char *
tables_publication_sql(Node *node, const char *tables, const char *with)
{
	char	   *list = query_value(node,
								   psprintf("%s SELECT string_agg('ONLY ' || oid::regclass, E',\\n    '"
											" ORDER BY oid::regclass::text) FROM chosen", tables));

	return psprintf("CREATE PUBLICATION " PUBLICATION "%s%s\n  WITH (publish_via_partition_root, %s);\n",
					list ? " FOR TABLE\n    " : "", list ? list : "", with);
}
