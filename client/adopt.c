/*-------------------------------------------------------------------------
 *
 * adopt.c
 *	  Make a group of a pair that was made by hand.
 *
 * Its publications and subscriptions stay, and so do its tables.  Each step does
 * nothing if it has been done, so this is also what joining a second time comes to.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "client.h"

#define SEQUENCES \
	"(SELECT seqrelid::regclass::text AS name, q.* FROM pg_sequence q JOIN pg_class c ON c.oid = seqrelid" \
	" WHERE relpersistence <> 't' AND NOT seqcycle) sequences"

/* Return the quoted name of the subscription by which one node follows another. */
static char *
find_subscription(Node *publisher, Node *subscriber)
{
	char	   *name =
		query_value(subscriber,
					psprintf("SELECT min(quote_ident(subname)) FROM " SUBSCRIPTIONS " WHERE " RESOLVES
							 " HAVING count(*) = 1 AND bool_and(subslotname = ANY (%s))",
							 literal(subscriber,
									 query_value(publisher,
												 "SELECT ARRAY(SELECT slot_name FROM pg_replication_slots"
												 " WHERE database = current_database())"))));

	if (name == NULL)
		report("error", subscriber->title,
			   psprintf("it does not resolve conflicts with %s, or not with that alone", publisher->title),
			   "Join an empty database, or else the other half of a pair.");
	return name;
}

/*
 * Give the group's publication the tables that the other node gets from this one, so
 * that another node could take its place.
 */
static void
publish_tables(Node *publisher, Node *subscriber)
{
	char	   *names = query_value(subscriber, "SELECT subpublications FROM " SUBSCRIPTIONS " WHERE " RESOLVES);

	execute(publisher,
			query_value(publisher,
						psprintf("SELECT 'ALTER PUBLICATION " PUBLICATION " SET TABLE ' ||"
								 " string_agg(DISTINCT format('ONLY %%I.%%I', schemaname, tablename), ', ')"
								 " FROM pg_publication_tables WHERE pubname = ANY (%s)",
								 literal(publisher, names))));
}

/* Return a FROM item for the other node, with a value for each of this one's sequences. */
static char *
their_sequences(Node *from, Node *to, const char *value)
{
	char	   *json = query_value(from, psprintf("SELECT json_object_agg(name, %s) FROM " SEQUENCES, value));

	return psprintf(SEQUENCES " JOIN (SELECT key AS name, value::int8 AS theirs FROM json_each_text(%s::json)) t USING (name)",
					literal(to, json));
}

/*
 * Number the nodes.  Each may have used any value up to where its sequences stand, so
 * both go on from the further of the two, and nobody may draw a value meanwhile.
 */
static void
share_sequences(Node **nodes)
{
	for (int i = 0; i < 2; i++)
	{
		/* Writers on the first node wait for as long as we do. */
		execute(nodes[i], "BEGIN; SET LOCAL lock_timeout = '5s'");
		execute(nodes[i],
				query_value(nodes[i], "SELECT string_agg(format('ALTER SEQUENCE %s CACHE %s;', name, seqcache), '')"
							" FROM " SEQUENCES));
	}

	for (int i = 0; i < 2; i++)
		execute(nodes[i],
				psprintf("SELECT setval(seqrelid, theirs) FROM %s WHERE theirs BETWEEN seqmin AND seqmax AND"
						 " sign(seqincrement) * (theirs::numeric - (pg_get_sequence_data(seqrelid)).last_value) >= 0;"
						 "ALTER PUBLICATION " PUBLICATION " SET (node_number = %d)",
						 their_sequences(nodes[1 - i], nodes[i], "(pg_get_sequence_data(seqrelid)).last_value"),
						 nodes[i]->number));

	for (int i = 0; i < 2; i++)
		execute(nodes[i], "COMMIT");
}

static void
convert_subscription(Node *node, const char *name)
{
	if (query_is_true(node, psprintf("SELECT '" PUBLICATION "' <> ALL (subpublications) FROM " SUBSCRIPTIONS
									 " WHERE quote_ident(subname) = %s", literal(node, name))))
		execute(node, psprintf("ALTER SUBSCRIPTION %s ADD PUBLICATION " PUBLICATION " WITH (refresh = false)", name));
	execute(node, psprintf("ALTER SUBSCRIPTION %s SET (resolve_unique_collisions)", name));
}

int
command_adopt(Node *node, Node *via)
{
	Node	   *nodes[] = {via, node};
	char	   *subscriptions[] = {find_subscription(node, via), find_subscription(via, node)};
	bool		is_new = via->number == 0 || node->number == 0 || node->number == via->number;

	/* A half that has no number has had no part in the other's migrations. */
	Node	   *newcomer = node->number == 0 ? node : via;
	char	   *ddl_count = newcomer->number == 0 ? ddl_count_sql(newcomer == node ? via : node) : "";

	if (ddl_count[0] != '\0')
		node_require_current(newcomer);
	if (via->number == 0)
		via->number = node->number == 1 ? 2 : 1;
	if (node->number == 0 || node->number == via->number)
		node->number = node->last_number = group_next_number(group_of(via));

	if (is_new)
		report_query(node,
					 psprintf("SELECT 'error', name, format('its increment is %%s, but %%s on the other node', seqincrement, theirs),"
							  " 'Make them the same.' FROM %s WHERE theirs <> seqincrement",
							  their_sequences(via, node, "seqincrement")));
	stop_at_errors();

	if (options.dry_run)
	{
		printf("This would make a group of the pair \"%s\" and \"%s\".\n", via->name, node->name);
		return 0;
	}

	execute(node, psprintf("BEGIN; %s%s COMMIT", node_record_sql(node),
						   query_value(node, "SELECT 1 FROM pg_publication WHERE pubname = '" PUBLICATION "'") ? "" :
						   CREATE_EMPTY_PUBLICATION));
	if (is_new)
	{
		execute(newcomer, ddl_count);
		publish_tables(via, node);
		publish_tables(node, via);
		node_record_number(via, node->number);
		progress("sharing out the sequences");
		share_sequences(nodes);
	}
	for (int i = 0; i < 2; i++)
		convert_subscription(nodes[i], subscriptions[i]);

	printf("Nodes \"%s\" and \"%s\" are a group%s.\n", via->name, node->name, is_new ? " now" : " already");
	return 0;
}
