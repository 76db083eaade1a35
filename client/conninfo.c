/*-------------------------------------------------------------------------
 *
 * conninfo.c
 *	  Connection strings that lead where one of our connections does.
 *
 * A DSN can leave much to our environment and password file, and a server that is to
 * connect by it has neither.  So these are made from what libpq has actually used.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"
#include "fe_utils/string_utils.h"

/*
 * Refuse what libpq would, but without quoting any of it.  NULL passes.
 */
void
conninfo_validate(const char *dsn, const char *what, bool may_be_name)
{
	PQconninfoOption *parsed;

	if (dsn == NULL || (may_be_name && strchr(dsn, '=') == NULL && strstr(dsn, "://") == NULL))
		return;

	if ((parsed = PQconninfoParse(dsn, NULL)) == NULL)
	{
		pg_log_error("%s is not a valid connection string or URI", what);
		pg_log_error_hint("It looks like \"host=db1 dbname=app\" or \"postgresql://db1/app\".");
		exit(1);
	}
	PQconninfoFree(parsed);
}

static void
append_option(PQExpBuffer conninfo, const char *keyword, const char *value)
{
	appendPQExpBuffer(conninfo, "%s%s=", conninfo->len > 0 ? " " : "", keyword);
	appendConnStrVal(conninfo, value);
}

static bool
is_one_of(const PQconninfoOption *option, const char *keywords)
{
	return strstr(keywords, psprintf(" %s ", option->keyword)) != NULL;
}

static bool
is_set(const PQconninfoOption *option)
{
	return option->val != NULL && option->val[0] != '\0';
}

/* Spell out a connection, but for the options in a list between blanks. */
static char *
spell_out(Node *node, const char *left_out, bool with_secrets)
{
	PQExpBuffer conninfo = createPQExpBuffer();
	bool		has_host = false;

	for (PQconninfoOption *option = PQconninfo(node->conn); option->keyword != NULL; option++)
	{
		if (!is_set(option) || is_one_of(option, left_out) ||
			is_one_of(option, " password passfile service replication fallback_application_name ") ||
			(option->dispchar[0] == '*' && !with_secrets) ||
			(option->compiled != NULL && strcmp(option->val, option->compiled) == 0 &&
			 !is_one_of(option, " port ")))
			continue;

		append_option(conninfo, option->keyword, option->val);
		has_host = has_host || is_one_of(option, " host hostaddr ");
	}

	if (!has_host)
		append_option(conninfo, "host", PQhost(node->conn));
	if (with_secrets && PQconnectionUsedPassword(node->conn))
		append_option(conninfo, "password", PQpass(node->conn));
	return conninfo->data;
}

/*
 * For another connection from this machine.
 */
char *
conninfo_for_us(Node *node, bool with_secrets)
{
	return spell_out(node, "", with_secrets);
}

/*
 * For the other nodes.  Where --advertise is silent on who connects to which
 * database, it is the same as for us.
 */
char *
conninfo_for_peers(Node *node)
{
	PQExpBuffer conninfo;
	bool		same_user = true;

	if (options.advertise == NULL)
		return spell_out(node, " application_name client_encoding options ", true);

	conninfo = createPQExpBuffer();
	for (PQconninfoOption *option = PQconninfoParse(options.advertise, NULL); option->keyword != NULL; option++)
	{
		/* libpq lists the user before the password. */
		if (is_set(option))
			append_option(conninfo, option->keyword, option->val);
		else if (is_one_of(option, " user "))
			append_option(conninfo, "user", PQuser(node->conn));
		else if (is_one_of(option, " dbname "))
			append_option(conninfo, "dbname", PQdb(node->conn));
		else if (is_one_of(option, " password ") && same_user && PQpass(node->conn)[0] != '\0')
			append_option(conninfo, "password", PQpass(node->conn));

		if (is_set(option) && is_one_of(option, " user "))
			same_user = strcmp(option->val, PQuser(node->conn)) == 0;
	}
	return conninfo->data;
}
