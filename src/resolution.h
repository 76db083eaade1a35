/*-------------------------------------------------------------------------
 *
 * resolution.h
 *	  What the library adds to last write wins.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_RESOLUTION_H
#define PG_RETAIN_RESOLUTION_H

extern void resolution_init(void);

#endif							/* PG_RETAIN_RESOLUTION_H */
