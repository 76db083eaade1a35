/*-------------------------------------------------------------------------
 *
 * check.c
 *	  What retain.check() cannot find out in SQL.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "fmgr.h"

PG_FUNCTION_INFO_V1(retain_has_btree_opclass);

/*
 * Can a column of this type go into a B-tree without naming an operator class?
 */
Datum
retain_has_btree_opclass(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(OidIsValid(GetDefaultOpClass(PG_GETARG_OID(0), BTREE_AM_OID)));
}
