/*-------------------------------------------------------------------------
 *
 * schema.c
 *	  Warn of objects that only some nodes of a group have, as after a failover that lost DDL.
 *
 * This goes by names, but for defaults and the bodies of functions, since a definition can
 * read otherwise once it has been dumped.  By itself a difference is no error, since a
 * superuser may have meant it.  See missed.c for what is one.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

static const char *const objects =
"SELECT o.type || ' ' || o.identity || detail FROM (\n"
"  SELECT tableoid, oid, '' FROM pg_class WHERE relkind NOT IN ('i', 'I', 't')\n"
"  UNION ALL SELECT 'pg_class'::regclass, indexrelid, ' (unique)' FROM pg_index WHERE indisunique AND indisvalid\n"
"  UNION ALL SELECT tableoid, oid, ' (body ' || left(encode(sha256(textsend(prosrc)), 'hex'), 8) || ')' FROM pg_proc\n"
"  UNION ALL SELECT tableoid, oid, '' FROM pg_constraint WHERE conparentid = 0 AND contype <> 'n'\n"
"  UNION ALL SELECT tableoid, oid, '' FROM pg_trigger WHERE NOT tgisinternal\n"
"  UNION ALL SELECT tableoid, oid, '' FROM pg_policy\n"
"  UNION ALL SELECT tableoid, oid, ' (' || pg_get_expr(adbin, adrelid) || ')' FROM pg_attrdef\n"
"  UNION ALL SELECT tableoid, oid, '' FROM pg_extension\n"
"  UNION ALL SELECT tableoid, oid, '' FROM pg_type WHERE typtype IN ('d', 'r')\n"
"  UNION ALL SELECT 'pg_type'::regclass, enumtypid, format(' (value %L)', enumlabel) FROM pg_enum\n"
") found (classid, objid, detail), pg_identify_object(classid, objid, 0) o\n"
"WHERE objid >= 16384 AND o.identity !~ '\\mpg_(temp|toast)(_\\w*)?\\.' AND o.schema IS DISTINCT FROM 'retain'\n"
"  AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'e')";

/*
 * Warn of each difference, and return true if there is one.
 */
bool
compare_schemas(Group *group)
{
	bool		differ = false;
	Node	   *first = group->nodes[0];
	char	   *expected = query_value(first, psprintf("SELECT ARRAY(%s)", objects));

	for (int n = 1; n < group->size; n++)
	{
		Node	   *node = group->nodes[n];
		PGresult   *result =
			query(node, psprintf("SELECT CASE WHEN theirs IS NULL THEN 'has' ELSE 'lacks' END, coalesce(ours, theirs)"
								 " FROM (%s) o (ours) FULL JOIN unnest(%s::text[]) theirs ON ours = theirs"
								 " WHERE ours IS NULL OR theirs IS NULL ORDER BY 2", objects, literal(node, expected)));

		for (int i = 0; i < PQntuples(result); i++)
			pg_log_warning("unlike %s, %s %s %s", node_label(first), node_label(node),
						   PQgetvalue(result, i, 0), PQgetvalue(result, i, 1));
		differ = differ || PQntuples(result) > 0;
	}
	return differ;
}

/*
 * Has a node lost changes that it cannot put down to a table?  Its workers are
 * sure to have noticed that only once it has reached a floor.
 */
bool
may_have_missed_ddl(Group *group)
{
	foreach_member(node, group)
	{
		if (query_is_true(node, "SELECT count(*) > 0 FROM retain._links(), retain._divergences(subid) WHERE relid IS NULL"))
			return true;
	}
	return false;
}
