/*-------------------------------------------------------------------------
 *
 * links.h
 *	  This database's subscriptions to the other writable nodes.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_LINKS_H
#define PG_RETAIN_LINKS_H

#include "catalog/pg_subscription.h"
#include "datatype/timestamp.h"

/* Of a group that the program has made.  A subscription to it is a link. */
#define GROUP_PUBLICATION	"pg_retain"

extern bool is_group_link(Subscription *sub);
extern List *links_of_group(void);
extern List *links_to_writers(void);
extern bool links_may_be_behind(TimestampTz *repaired_until);
extern void links_expect_repair(TimestampTz floor);

#endif							/* PG_RETAIN_LINKS_H */
