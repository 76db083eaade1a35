/*-------------------------------------------------------------------------
 *
 * swap_back.c
 *	  What of ours an unpatched server would stumble over, or keep for ever.
 *
 * The third column of each query has the problem.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "swap.h"

#define OUR_SETTINGS(given) \
	"SELECT 'error', format('setting %s in %s', name, place), 'an unpatched server does not know it', undo FROM " given "\n" \
	"WHERE name ~ '^(conflict_|pg_retain[.])' OR name IN ('logical_stream_reports', 'max_tables_per_sync_worker',\n" \
	"  'endpoint_probe_page_limit', 'standby_csn_snapshots', 'sync_batch_copy_timeout', 'wal_update_delta') ORDER BY 2"

/* In the shape of CLUSTER_SETTINGS */
#define GRANTED_SETTINGS \
	"(SELECT DISTINCT parname, 'a grant to ' || who, format('REVOKE ALL ON PARAMETER %s FROM %s CASCADE;', parname, who)\n" \
	" FROM pg_parameter_acl, aclexplode(paracl), coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') who\n" \
	" WHERE grantee <> 10) given (name, place, undo)"

#define IS_OUR_LABEL "provider ~ '^pg_retain([.]|$)'"

/* Until all of these are gone, our other rows are in use. */
#define IS_IN_USE_LABEL "provider IN ('pg_retain.retain_dead_tuples', 'pg_retain.conflict_resolution', 'pg_retain.node_number')"

static const char *const in_cluster[] = {
	OUR_SETTINGS(CLUSTER_SETTINGS),

	OUR_SETTINGS(GRANTED_SETTINGS),

	"SELECT 'error', format('setting %s in %s', name, place), 'it names the library pg_retain, which needs a patched server',\n"
	"  'Take that out of the list.'\n"
	"FROM " CLUSTER_SETTINGS ", " LIBRARIES_IN_VALUE "\n"
	"WHERE counts AND name LIKE '%preload_libraries' AND library ~ '(^|/)pg_retain([.]so)?$'",

	"SELECT 'error', 'slot ' || slot_name, 'an unpatched server never advances it, so it would hold back VACUUM',\n"
	"  CASE WHEN current_setting('conflict_node_id', true) IS NULL THEN format('SELECT pg_drop_replication_slot(%L);', slot_name)\n"
	"    ELSE 'It goes by itself once no subscription retains.' END\n"
	"FROM pg_replication_slots WHERE slot_name = 'pg_conflict_detection'",

	"SELECT 'error', 'replication origin ' || roname, 'a repair has left it', format('SELECT pg_replication_origin_drop(%L);', roname)\n"
	"FROM pg_replication_origin WHERE roname = 'retain_repair'",

	"SELECT 'error', 'pg_shseclabel', format('it has rows of pg_retain that are of no more use (%s)', count(*)),\n"
	"  $$DELETE FROM pg_shseclabel WHERE " IS_OUR_LABEL ";$$\n"
	"FROM pg_shseclabel WHERE " IS_OUR_LABEL " HAVING NOT bool_or(" IS_IN_USE_LABEL ")",

	"SELECT 'warning', 'setting wal_update_delta', 'if it was ever on, an unpatched server cannot read the WAL of that time',\n"
	"  'Run CHECKPOINT, let the standbys replay it, and take a new base backup after the swap.'\n"
	"FROM pg_settings WHERE name = 'wal_update_delta'",

	"SELECT 'warning', 'slot ' || slot_name,\n"
	"  format('it decodes from %s, which fails if wal_update_delta was \"all\" at any time since', restart_lsn),\n"
	"  'If it was, let its consumer run until its restart_lsn has passed that time.'\n"
	"FROM pg_replication_slots, pg_settings WHERE name = 'wal_update_delta' AND plugin IS NOT NULL AND restart_lsn IS NOT NULL ORDER BY 2",
	NULL
};

static const char *const in_each_database[] = {
	OUR_SETTINGS(DATABASE_SETTINGS),

	"SELECT 'error', 'publication ' || quote_ident(pubname), 'it makes the database a node of a group',\n"
	"  CASE WHEN EXISTS (SELECT FROM " SUBSCRIPTIONS " WHERE " RESOLVES ") THEN 'Use \"pg_retain remove\" on this node, or on all others.'\n"
	"    ELSE format(E'DROP PUBLICATION %I;\\nSELECT retain.advance_sequences();', pubname) END\n"
	"FROM pg_publication p WHERE oid IN (SELECT objoid FROM pg_seclabel WHERE provider = 'pg_retain.node_number')",

	"SELECT 'error', 'subscription ' || quote_ident(subname), 'it retains dead tuples',\n"
	"  CASE WHEN current_setting('conflict_node_id', true) IS NULL THEN 'Start the patched server once more, and check again.'\n"
	"    WHEN '" PUBLICATION "' = ANY (subpublications) THEN 'Take its group apart.'\n"
	"    ELSE format(E'ALTER SUBSCRIPTION %1$I DISABLE;\\n-- once its worker has left pg_stat_subscription:\\n'\n"
	"      'ALTER SUBSCRIPTION %1$I SET (conflict_resolution = none, resolve_unique_collisions = off, retain_dead_tuples = off);%2$s',\n"
	"      subname, CASE WHEN subenabled THEN format(E'\\nALTER SUBSCRIPTION %I ENABLE;', subname) END) END\n"
	"FROM " SUBSCRIPTIONS " WHERE s.oid IN (SELECT objoid FROM pg_shseclabel WHERE " IS_IN_USE_LABEL ") ORDER BY 2",

	"SELECT 'error', 'subscription ' || quote_ident(subname), 'an unpatched server cannot resume the batches of its synchronization',\n"
	"  'Let all its tables get ready.  Take one that cannot out of the publication, and refresh the subscription.'\n"
	"FROM " SUBSCRIPTIONS " WHERE EXISTS (SELECT FROM pg_settings WHERE name = 'max_tables_per_sync_worker')\n"
	"  AND s.oid IN (SELECT srsubid FROM pg_subscription_rel WHERE srsubstate IN ('d', 'f', 's')) ORDER BY 2",

	"SELECT 'error', 'extension ' || extname, 'it needs a patched server',\n"
	"  CASE WHEN EXISTS (SELECT FROM " SUBSCRIPTIONS " WHERE " RESOLVES ") THEN 'Drop it once no subscription resolves conflicts.'\n"
	"    ELSE format('DROP EXTENSION %I;', extname) END\n"
	"FROM pg_extension WHERE extname IN ('pg_retain', 'tablesync_batches') ORDER BY extname",

	"SELECT 'error', 'pg_seclabel', format('it has rows of pg_retain that are of no more use (%s)', count(*)),\n"
	"  $$DELETE FROM pg_seclabel WHERE " IS_OUR_LABEL ";$$\n"
	"FROM pg_seclabel WHERE " IS_OUR_LABEL "\n"
	"HAVING NOT bool_or(" IS_IN_USE_LABEL ") AND NOT EXISTS (SELECT FROM pg_shseclabel WHERE " IS_IN_USE_LABEL ")",
	NULL
};

static void
report_each(Node *node, const char *sql, bool in_database)
{
	PGresult   *result = query(node, sql);

	for (int i = 0; i < PQntuples(result); i++)
		swap_report(in_database ? node : NULL, result, i, PQgetvalue(result, i, 2));
	PQclear(result);
}

void
check_way_back(Node *node)
{
	swap_visit(node, report_each, in_cluster, in_each_database);
}
