/*-------------------------------------------------------------------------
 *
 * objects.c
 *	  What a statement has created, altered and dropped.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "migration.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

static object_access_hook_type previous_hook;

static ObjectAddress *
make_address(Oid classid, Oid objid, int subid)
{
	ObjectAddress *object = palloc_object(ObjectAddress);

	ObjectAddressSubSet(*object, classid, objid, subid);
	return object;
}

/* Return the column with the table of an object that is part of one. */
static AttrNumber
table_column(Oid classid)
{
	return classid == TriggerRelationId ? Anum_pg_trigger_tgrelid :
		classid == PolicyRelationId ? Anum_pg_policy_polrelid :
		classid == RewriteRelationId ? Anum_pg_rewrite_ev_class : InvalidAttrNumber;
}

/* Return the schema that an object is in or is, if it has one and still exists. */
static Oid
schema_of(const ObjectAddress *object)
{
	Oid			classid = object->classId;
	AttrNumber	column = table_column(classid);
	Oid			found = InvalidOid;
	Relation	catalog;
	HeapTuple	tuple;
	bool		isnull;

	if (classid == NamespaceRelationId)
		return object->objectId;
	if (column == InvalidAttrNumber && is_objectclass_supported(classid))
		column = get_object_attnum_namespace(classid);
	if (column == InvalidAttrNumber)
		return InvalidOid;

	catalog = table_open(classid, AccessShareLock);
	tuple = get_catalog_object_by_oid(catalog, get_object_attnum_oid(classid), object->objectId);
	if (HeapTupleIsValid(tuple))
		found = DatumGetObjectId(heap_getattr(tuple, column, RelationGetDescr(catalog), &isnull));
	table_close(catalog, AccessShareLock);

	return table_column(classid) != InvalidAttrNumber ? get_rel_namespace(found) : found;
}

/* Other sessions' temporary objects, which CASCADE can reach, count as neither. */
static void
note_kind(const ObjectAddress *object, bool *temporary, bool *permanent)
{
	Oid			schema = schema_of(object);

	*temporary |= OidIsValid(schema) && isTempOrTempToastNamespace(schema);
	*permanent |= OidIsValid(schema) && !isAnyTempNamespace(schema);
}

static void
note_table(Statement *statement, Oid relid)
{
	Oid			table = IndexGetRelation(relid, true);

	statement->tables = lappend_oid(statement->tables, OidIsValid(table) ? table : relid);
}

static void
object_access(ObjectAccessType access, Oid classid, Oid objid, int subid, void *arg)
{
	Statement  *statement = current_statement;
	MemoryContext old;

	if (previous_hook != NULL)
		previous_hook(access, classid, objid, subid, arg);
	if (statement == NULL || statement->phase > PHASE_RUNNING)
		return;

	/* A new object cannot be looked up yet. */
	old = MemoryContextSwitchTo(statement->context);
	if (access == OAT_POST_CREATE)
		statement->created = lappend(statement->created, make_address(classid, objid, subid));
	else if (access == OAT_POST_ALTER)
		statement->altered = lappend(statement->altered, make_address(classid, objid, subid));
	else if (access == OAT_DROP)
	{
		note_kind(make_address(classid, objid, subid),
				  &statement->dropped_temporary, &statement->dropped_permanent);
		if (classid == RelationRelationId)
			note_table(statement, objid);
		if (subid != 0)
			statement->altered = lappend(statement->altered, make_address(classid, objid, subid));
	}
	MemoryContextSwitchTo(old);
}

void
objects_init(void)
{
	previous_hook = object_access_hook;
	object_access_hook = object_access;
}

/* Return what an object depends on, or with "reverse" what depends on it. */
static List *
dependencies(Oid classid, Oid objid, bool reverse)
{
	Relation	catalog = table_open(DependRelationId, AccessShareLock);
	List	   *objects = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple	tuple;

	ScanKeyInit(&keys[0], reverse ? Anum_pg_depend_refclassid : Anum_pg_depend_classid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(classid));
	ScanKeyInit(&keys[1], reverse ? Anum_pg_depend_refobjid : Anum_pg_depend_objid,
				BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(objid));
	scan = systable_beginscan(catalog, reverse ? DependReferenceIndexId : DependDependerIndexId,
							  true, NULL, 2, keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend form = (Form_pg_depend) GETSTRUCT(tuple);

		objects = lappend(objects, reverse ? make_address(form->classid, form->objid, form->objsubid) :
						  make_address(form->refclassid, form->refobjid, form->refobjsubid));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	return objects;
}

/*
 * Return the objects on which those that it has created or altered depend.
 */
List *
objects_used_by(Statement *statement)
{
	List	   *used = NIL;

	foreach_ptr(ObjectAddress, object, list_concat_copy(statement->created, statement->altered))
	{
		/* The hook names a default by its column. */
		Oid			objid = object->classId == AttrDefaultRelationId ?
			GetAttrDefaultOid(object->objectId, object->objectSubId) : object->objectId;

		used = list_concat(used, dependencies(object->classId, objid, false));
	}
	return used;
}

/*
 * Return the OIDs of those objects that are in one catalog, or whose columns are.
 */
List *
objects_of_class(List *objects, Oid classid)
{
	List	   *oids = NIL;

	foreach_ptr(ObjectAddress, object, objects)
	{
		if (object->classId == classid)
			oids = lappend_oid(oids, object->objectId);
	}
	list_sort(oids, list_oid_cmp);
	list_deduplicate_oid(oids);
	return oids;
}

static void
add_named(Statement *statement, ObjectType type, Node *name)
{
	Relation	rel = NULL;
	ObjectAddress object;

	if (IsA(name, RangeVar))
		ObjectAddressSet(object, RelationRelationId, RangeVarGetRelid((RangeVar *) name, NoLock, false));
	else
		object = get_object_address(type, name, &rel, AccessShareLock, true);
	statement->altered = lappend(statement->altered, make_address(object.classId, object.objectId, 0));

	if (rel != NULL)
		table_close(rel, NoLock);
}

/* Add the objects for which the hook is not called, or not always. */
static void
add_unreported(Statement *statement)
{
	Node	   *tree = statement->tree;

	if (IsA(tree, CommentStmt))
		add_named(statement, ((CommentStmt *) tree)->objtype, ((CommentStmt *) tree)->object);
	else if (IsA(tree, SecLabelStmt))
		add_named(statement, ((SecLabelStmt *) tree)->objtype, ((SecLabelStmt *) tree)->object);
	else if (IsA(tree, GrantStmt))
	{
		GrantStmt  *grant = (GrantStmt *) tree;
		ObjectType	type = grant->targtype == ACL_TARGET_OBJECT ? grant->objtype : OBJECT_SCHEMA;

		foreach_ptr(Node, name, grant->objects)
		{
			if (type == OBJECT_TYPE || type == OBJECT_DOMAIN)
				name = (Node *) makeTypeNameFromNameList((List *) name);

			if (type == OBJECT_SCHEMA && strcmp(strVal(name), "pg_temp") == 0)
				statement->dropped_temporary = true;
			else
				add_named(statement, type, name);

			if (grant->targtype == ACL_TARGET_ALL_IN_SCHEMA && grant->objtype == OBJECT_TABLE && !grant->is_grant)
				statement->tables =
					list_concat(statement->tables,
								GetSchemaPublicationRelations(LookupExplicitNamespace(strVal(name), false),
															  PUBLICATION_PART_ROOT));
		}
	}
}

/*
 * The statement is done.  Say whether it has involved this session's temporary objects,
 * and whether it has changed others.  This also completes its list of tables.
 */
void
objects_survey(Statement *statement, bool *temporary, bool *permanent)
{
	Node	   *tree = statement->tree;
	List	   *changed;
	bool		ignored;

	add_unreported(statement);
	changed = list_concat_copy(statement->created, statement->altered);

	*temporary = statement->dropped_temporary;
	*permanent = statement->dropped_permanent;
	foreach_ptr(ObjectAddress, object, changed)
		note_kind(object->classId == AttrDefaultRelationId ? make_address(RelationRelationId, object->objectId, 0) : object,
				  temporary, permanent);
	foreach_ptr(ObjectAddress, object, objects_used_by(statement))
		note_kind(object, temporary, &ignored);

	/* No other node checks a function's body, or runs such a query. */
	if (!IsA(tree, CreateFunctionStmt) && !is_table_from_query(tree))
		*temporary |= (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE) != 0;

	/* Nothing depends on what USING or a partition's bound calls. */
	if (IsA(tree, AlterTableStmt) || IsA(tree, CreateStmt))
		*temporary |= strstr(nodeToString(tree), "(\"pg_temp") != NULL;

	/* These make their own, and will do so on any node. */
	if (IsA(tree, CreateExtensionStmt) || IsA(tree, AlterExtensionStmt) || IsA(tree, RefreshMatViewStmt))
		*temporary = false;

	foreach_oid(relid, objects_of_class(changed, RelationRelationId))
		note_table(statement, relid);
	list_sort(statement->tables, list_oid_cmp);
	list_deduplicate_oid(statement->tables);
}

static bool
is_in_use(Oid type)
{
	foreach_ptr(ObjectAddress, user, OidIsValid(type) ? dependencies(TypeRelationId, type, true) : NIL)
	{
		if (user->classId == TypeRelationId ? is_in_use(user->objectId) :
			user->classId == RelationRelationId && user->objectSubId != 0)
			return true;
	}
	return false;
}

/*
 * Does the statement change how rows are sent, or which are valid, in tables that it has
 * not locked?
 */
bool
objects_change_spelling(Statement *statement)
{
	Node	   *tree = statement->tree;

	if ((IsA(tree, RenameStmt) && ((RenameStmt *) tree)->renameType == OBJECT_SCHEMA) ||
		(IsA(tree, AlterEnumStmt) && ((AlterEnumStmt *) tree)->oldVal != NULL) || IsA(tree, AlterDomainStmt))
		return true;

	foreach_oid(function, IsA(tree, CreateFunctionStmt) ? objects_of_class(statement->created, ProcedureRelationId) : NIL)
	{
		if (objects_of_class(dependencies(ProcedureRelationId, function, true), ConstraintRelationId) != NIL)
			return true;
	}

	/* A row type that gains or loses a column */
	foreach_ptr(ObjectAddress, object, list_concat_copy(statement->created, statement->altered))
	{
		if (object->classId == RelationRelationId && object->objectSubId != 0 &&
			is_in_use(get_rel_type_id(object->objectId)))
			return true;
	}
	return false;
}
