/*-------------------------------------------------------------------------
 *
 * swap_trials.c
 *	  Find what a running server uses, and try each thing on the other binaries.
 *
 * So no list of their features has to be kept here.  The third column of each query has a
 * line of configuration, and the fifth has statements; see scratch_try().
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "swap.h"

#define CONFIG_LINE \
	"format(E'%s = ''%s''\\n', name, replace(regexp_replace(value, E'([''\\\\\\\\])', E'\\\\\\\\\\\\1', 'g'), E'\\n', E'\\\\n'))"

/* Those that are left out belong to libraries or sessions, or name the server's own files. */
#define SETTING_TRIALS(given) \
	"SELECT 'error', format('setting %s in %s', name, place), " CONFIG_LINE ", 'Change it, or build with what it needs.', ''\n" \
	"FROM " given " WHERE counts AND name IN (SELECT lower(name) FROM pg_settings) AND name NOT LIKE '%.%'\n" \
	"  AND name NOT IN ('config_file', 'data_directory') ORDER BY 2"

#define INSTALL_IT \
	"'Install it for these binaries, or add its folder to dynamic_library_path.'"

/* A library may need those before it. */
static const char *const preloads =
"SELECT 'error', format('library %s in shared_preload_libraries', library), '\"' || replace(library, '\"', '\"\"') || '\"', " INSTALL_IT "\n"
"FROM (SELECT value FROM " CLUSTER_SETTINGS " WHERE counts AND name = 'shared_preload_libraries'\n"
"      ORDER BY place = 'the command line' DESC LIMIT 1) s, " LIBRARIES_IN_VALUE " ORDER BY n";

static const char *const in_cluster[] = {
	"SELECT 'warning', 'server', '', 'Build on its minor release, so as to lose none of its fixes.',\n"
	"  format($$IF current_setting('server_version_num')::int < %s THEN\n"
	"    RAISE 'it is newer than these binaries, which are of %%', current_setting('server_version'); END IF;$$,\n"
	"    current_setting('server_version_num'))",

	"SELECT CASE context WHEN 'internal' THEN 'error' ELSE 'warning' END, 'setting ' || name, '',\n"
	"  CASE context WHEN 'internal' THEN 'Build with the same value.' ELSE format('ALTER SYSTEM SET %s = %L;', name, setting) END,\n"
	"  format($$DECLARE new text = (SELECT boot_val FROM pg_settings WHERE name = %L);\n"
	"    BEGIN IF new <> %2$L THEN RAISE 'it would change from \"%%\" to \"%%\"', %2$L, new; END IF; END;$$, name, boot_val)\n"
	"FROM pg_settings\n"
	"WHERE name IN ('block_size', 'wal_block_size', 'segment_size', 'max_function_args', 'max_identifier_length', 'max_index_keys')\n"
	"  OR source = 'default' AND name NOT IN (SELECT lower(name) FROM pg_file_settings WHERE name IS NOT NULL)\n"
	"    AND (name = 'unix_socket_directories' OR name = 'krb_server_keyfile'\n"
	"      AND EXISTS (SELECT FROM pg_hba_file_rules WHERE auth_method = 'gss' OR type = 'hostgssenc')) ORDER BY name",

	SETTING_TRIALS(CLUSTER_SETTINGS),

	"SELECT 'error', format('library %s in %s', library, user_of_it), '', " INSTALL_IT ", format('LOAD %L;', library)\n"
	"FROM (SELECT CASE WHEN name LIKE 'local%' AND library NOT LIKE '%/%' THEN '$libdir/plugins/' ELSE '' END || library,\n"
	"        format('%s of %s', name, place)\n"
	"      FROM " CLUSTER_SETTINGS ", " LIBRARIES_IN_VALUE "\n"
	"      WHERE counts AND name IN ('session_preload_libraries', 'local_preload_libraries', 'archive_library', 'oauth_validator_libraries')\n"
	"      UNION\n"
	"      SELECT plugin, 'slot ' || slot_name FROM pg_replication_slots WHERE plugin IS NOT NULL) l (library, user_of_it) ORDER BY 2",

	"SELECT 'error', format('%s, line %s', file_name, line_number), '', 'Change it, or build with what it needs.',\n"
	"  format($$EXECUTE format('COPY (SELECT %%L) TO %%L', %L, current_setting('hba_file'));\n"
	"    DECLARE problem text = (SELECT error FROM pg_hba_file_rules);\n"
	"    BEGIN IF problem LIKE '%%this build%%' THEN RAISE '%%', problem; END IF; END;$$,\n"
	"    format('%s all all %s %s', type, CASE WHEN type <> 'local' THEN 'all' END, auth_method))\n"
	"FROM pg_hba_file_rules WHERE type IS NOT NULL ORDER BY rule_number",

	"SELECT 'warning', 'setting jit', 'jit = on', 'Queries would run without it.  To keep it, build with -Dllvm=enabled.',\n"
	"  $$IF NOT pg_jit_available() THEN RAISE 'these binaries have no JIT compiler'; END IF;$$\n"
	"FROM pg_settings WHERE CASE WHEN name <> 'jit' THEN false WHEN set_config(name, reset_val, true) = 'on' THEN pg_jit_available() END",
	NULL
};

static const char *const in_each_database[] = {
	"SELECT 'error', 'extension ' || quote_ident(extname), '',\n"
	"  'Install it for these binaries, or add its folder to extension_control_path.',\n"
	"  format($$IF %L NOT IN (SELECT name FROM pg_available_extensions) THEN RAISE 'it is not available'; END IF;$$, extname)\n"
	"FROM pg_extension ORDER BY extname",

	"SELECT 'error', 'library ' || probin, '', " INSTALL_IT ",\n"
	"  string_agg(DISTINCT format('CREATE OR REPLACE FUNCTION f() RETURNS void LANGUAGE c AS %L, %L;', probin, prosrc), E'\\n')\n"
	"FROM pg_proc WHERE prolang = (SELECT oid FROM pg_language WHERE lanname = 'c') AND oid >= 16384 GROUP BY probin ORDER BY probin",

	SETTING_TRIALS(DATABASE_SETTINGS),

	"SELECT 'error', object, '', 'Build against the same library.  Or after the swap, reindex what uses it, and refresh its version.',\n"
	"  format($$UPDATE pg_collation SET collprovider = %L, collcollate = %2$L, colllocale = %L WHERE collname = 'unicode';\n"
	"    PERFORM set_config('lc_time', coalesce(%2$L, 'C'), true);\n"
	"    DECLARE new text = (SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'unicode');\n"
	"    BEGIN IF new IS DISTINCT FROM %4$L THEN RAISE 'its version would change from %% to %%', %4$L, new; END IF; END;$$,\n"
	"    provider, libc, locale, version)\n"
	"FROM (SELECT 'its default collation', datlocprovider, datcollate, datlocale, pg_database_collation_actual_version(oid)\n"
	"      FROM pg_database WHERE datname = current_database()\n"
	"      UNION ALL\n"
	"      SELECT 'collation ' || oid::regcollation, collprovider, collcollate, colllocale, pg_collation_actual_version(oid)\n"
	"      FROM pg_collation WHERE collprovider <> 'd' AND oid IN\n"
	"        (SELECT attcollation FROM pg_attribute UNION SELECT typcollation FROM pg_type\n"
	"         UNION SELECT unnest(partcollation::oid[]) FROM pg_partitioned_table\n"
	"         UNION SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)) c (object, provider, libc, locale, version)\n"
	"ORDER BY 2",

	"SELECT 'error', format('text search dictionary %s', d.oid::regdictionary), '',\n"
	"  'Copy its files into tsearch_data in the share folder of these binaries.',\n"
	"  format($$BEGIN %s CREATE TEXT SEARCH DICTIONARY d (TEMPLATE = %I, %s); PERFORM ts_lexize('d', 'word');\n"
	"    EXCEPTION WHEN undefined_object OR invalid_schema_name OR internal_error THEN NULL; END;$$,\n"
	"    (SELECT format('CREATE EXTENSION %I;', extname) FROM pg_depend JOIN pg_extension e ON e.oid = refobjid\n"
	"     WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'e'), tmplname, dictinitoption)\n"
	"FROM pg_ts_dict d JOIN pg_ts_template t ON t.oid = dicttemplate WHERE d.oid >= 16384 AND dictinitoption <> '' ORDER BY 2",

	"SELECT 'error', min(object), '', 'Build with libxml2.', $$PERFORM xml '<a/>';$$\n"
	"FROM (SELECT 'XML in ' || attrelid::regclass FROM pg_attribute WHERE atttypid IN ('xml'::regtype, 'xml[]'::regtype) AND attrelid >= 16384\n"
	"      UNION ALL\n"
	"      SELECT 'XML in ' || ev_class::regclass FROM pg_rewrite WHERE oid >= 16384 AND ev_action::text ~ '[{]XMLEXPR | :functype 0 '\n"
	"      UNION ALL\n"
	"      SELECT 'XML in ' || oid::regprocedure FROM pg_proc\n"
	"      WHERE oid >= 16384 AND probin IS NULL AND (prosrc ~* $$\\m(xml|xpath)\\w*\\s*[(]|::xml$$ OR prosqlbody::text ~ '[{]XMLEXPR ')) x (object)\n"
	"HAVING count(*) > 0",

	"SELECT 'error', 'compression in ' || min(attrelid)::regclass, '', 'Build with lz4.', 'CREATE TABLE t (v text COMPRESSION lz4);'\n"
	"FROM pg_attribute WHERE attcompression = 'l' HAVING count(*) > 0",
	NULL
};

/* Those of shared_preload_libraries that load */
static char *preloaded = "";

/* Return the lines that make a trial find and load libraries as this database does. */
static char *
base_config(Node *node, const char *libraries)
{
	return query_value(node, psprintf("SELECT string_agg(%s, '') FROM (SELECT name, setting FROM pg_settings"
									  " WHERE name IN ('dynamic_library_path', 'extension_control_path')"
									  " UNION ALL SELECT 'shared_preload_libraries', %s) s (name, value)",
									  CONFIG_LINE, literal(node, libraries)));
}

static void
try_preloads(Node *node)
{
	PGresult   *result = query(node, preloads);

	for (int i = 0; i < PQntuples(result); i++)
	{
		char	   *longer = psprintf("%s%s%s", preloaded, preloaded[0] ? ", " : "", PQgetvalue(result, i, 2));
		const char *failure = scratch_try(base_config(node, longer), "NULL;");

		if (failure != NULL)
			swap_report(NULL, result, i, failure);
		else
			preloaded = longer;
	}
}

static void
try_each(Node *node, const char *sql, bool in_database)
{
	PGresult   *result = query(node, sql);
	char	   *base = PQntuples(result) > 0 ? base_config(node, preloaded) : NULL;

	for (int i = 0; i < PQntuples(result); i++)
	{
		const char *failure = scratch_try(psprintf("%s%s", base, PQgetvalue(result, i, 2)), PQgetvalue(result, i, 4));

		if (failure != NULL)
			swap_report(in_database ? node : NULL, result, i, failure);
	}
	PQclear(result);
}

/*
 * Report what the server uses, and the binaries of --bindir or our own lack.
 */
void
check_binaries(Node *node)
{
	char	   *bindir = options.bindir ? pg_strdup(options.bindir) : find_program("postgres");
	const char *failure;

	if (options.bindir == NULL)
		get_parent_directory(bindir);
	scratch_create(bindir);
	if ((failure = scratch_try("", "IF current_setting('server_version_num')::int / 10000 <> " PG_MAJORVERSION
							   " THEN RAISE 'they are not of PostgreSQL " PG_MAJORVERSION "'; END IF;")) != NULL)
		pg_fatal("cannot use the programs in \"%s\": %s", bindir, failure);

	try_preloads(node);
	swap_visit(node, try_each, in_cluster, in_each_database);
}
