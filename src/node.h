/*-------------------------------------------------------------------------
 *
 * node.h
 *	  What this node is called in its group.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_NODE_H
#define PG_RETAIN_NODE_H

extern bool node_has_name(void);

#endif							/* PG_RETAIN_NODE_H */
