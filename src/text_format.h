/*-------------------------------------------------------------------------
 *
 * text_format.h
 *	  Write values as text that a session with any settings reads alike.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#ifndef PG_RETAIN_TEXT_FORMAT_H
#define PG_RETAIN_TEXT_FORMAT_H

extern int	use_portable_text(void);

#endif							/* PG_RETAIN_TEXT_FORMAT_H */
