/*-------------------------------------------------------------------------
 *
 * grants.c
 *	  Keep privileges on an object that an update script has to replace.
 *
 * GRANT will not do.  In a script it counts as the extension's own, so pg_dump
 * would leave it out.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaddress.h"
#include "commands/extension.h"
#include "fmgr.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/rel.h"

/* An object's row in its catalog */
typedef struct Grants
{
	HeapTuple	tuple;
	Oid			owner;
	Acl		   *acl;			/* NULL for the default */
} Grants;

PG_FUNCTION_INFO_V1(retain_copy_grants);

static Grants
read_grants(Relation catalog, Oid object)
{
	Oid			classid = RelationGetRelid(catalog);
	TupleDesc	desc = RelationGetDescr(catalog);
	Grants		grants;
	Datum		acl;
	bool		isnull;

	if (!creating_extension || getExtensionOfObject(classid, object) != CurrentExtensionObject)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("only a script of an extension can copy privileges, and only among its own objects"));

	grants.tuple = get_catalog_object_by_oid(catalog, get_object_attnum_oid(classid), object);
	if (!HeapTupleIsValid(grants.tuple))
		elog(ERROR, "could not find object %u in catalog %u", object, classid);

	grants.owner = DatumGetObjectId(heap_getattr(grants.tuple, get_object_attnum_owner(classid),
												 desc, &isnull));
	acl = heap_getattr(grants.tuple, get_object_attnum_acl(classid), desc, &isnull);
	grants.acl = isnull ? NULL : DatumGetAclP(acl);

	return grants;
}

/*
 * Give an object that this transaction has created the privileges of another in
 * the same catalog.  Both must have the same owner.
 */
Datum
retain_copy_grants(PG_FUNCTION_ARGS)
{
	Oid			classid = PG_GETARG_OID(0);
	Oid			object = PG_GETARG_OID(2);
	int			attnum = get_object_attnum_acl(classid);
	Relation	catalog = table_open(classid, RowExclusiveLock);
	Grants		from = read_grants(catalog, PG_GETARG_OID(1));
	Grants		to = read_grants(catalog, object);
	Datum		value = PointerGetDatum(from.acl);
	bool		isnull = (from.acl == NULL);
	Oid		   *old_roles;
	Oid		   *new_roles;
	int			nold = aclmembers(to.acl, &old_roles);
	int			nnew = aclmembers(from.acl, &new_roles);

	if (from.owner != to.owner)
		elog(ERROR, "cannot copy privileges between objects of different owners");

	LockTuple(catalog, &to.tuple->t_self, InplaceUpdateTupleLock);
	CatalogTupleUpdate(catalog, &to.tuple->t_self,
					   heap_modify_tuple_by_cols(to.tuple, RelationGetDescr(catalog),
												 1, &attnum, &value, &isnull));
	UnlockTuple(catalog, &to.tuple->t_self, InplaceUpdateTupleLock);
	updateAclDependencies(classid, object, 0, to.owner, nold, old_roles, nnew, new_roles);
	table_close(catalog, RowExclusiveLock);

	PG_RETURN_VOID();
}
