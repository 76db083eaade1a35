/*-------------------------------------------------------------------------
 *
 * json.c
 *	  Values in the history's rows, and retain.populate_record().
 *
 * A JSON string is always input for the column's type, even if that is json or
 * jsonb.  So whatever to_jsonb() would alter can be stored in its text form.
 *
 * Copyright (c) 2025, PostgreSQL Global Development Group
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "history.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonfuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

PG_FUNCTION_INFO_V1(retain_populate_record);

static bool value_survives(Datum value, Oid type);

static bool
array_survives(ArrayType *array)
{
	ArrayIterator iterator;
	Datum		element;
	bool		isnull;

	/* JSON has no bounds, and an inner array would pass for a dimension. */
	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		if (ARR_LBOUND(array)[i] != 1)
			return false;
	}
	if (type_is_array_domain(ARR_ELEMTYPE(array)))
		return false;

	iterator = array_create_iterator(array, 0, NULL);
	while (array_iterate(iterator, &element, &isnull))
	{
		if (!isnull && !value_survives(element, ARR_ELEMTYPE(array)))
			return false;
	}
	return true;
}

static bool
composite_survives(HeapTupleHeader header)
{
	TupleDesc	desc = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header),
											  HeapTupleHeaderGetTypMod(header));
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header),.t_data = header};
	bool		survives = true;

	for (int i = 0; survives && i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);
		bool		isnull;
		Datum		field = heap_getattr(&tuple, i + 1, desc, &isnull);

		survives = att->attisdropped || isnull || value_survives(field, att->atttypid);
	}
	ReleaseTupleDesc(desc);

	return survives;
}

static bool
is_minus_zero(double value)
{
	return value == 0 && signbit(value);
}

static bool
value_survives(Datum value, Oid type)
{
	JsonTypeCategory category;
	Oid			function;

	check_stack_depth();

	type = getBaseType(type);
	if (type == FLOAT4OID)
		return !is_minus_zero(DatumGetFloat4(value));
	if (type == FLOAT8OID)
		return !is_minus_zero(DatumGetFloat8(value));

	json_categorize_type(type, true, &category, &function);
	if (category == JSONTYPE_ARRAY)
		return array_survives(DatumGetArrayTypeP(value));
	if (category == JSONTYPE_COMPOSITE)
		return composite_survives(DatumGetHeapTupleHeader(value));
	return category != JSONTYPE_JSON && category != JSONTYPE_JSONB && category != JSONTYPE_CAST;
}

/*
 * Would retain.populate_record() get this value of a column back from what
 * to_jsonb() makes of it?
 */
bool
history_survives_json(Datum value, Oid type)
{
	if (getBaseType(type) == JSONBOID)
		return !JB_ROOT_IS_SCALAR(DatumGetJsonbP(value));
	return value_survives(value, type);
}

static Datum
read_column(Form_pg_attribute att, JsonbValue *json, bool *isnull)
{
	void	   *cache = NULL;

	/* A null goes the same way, for the sake of domain constraints. */
	*isnull = json == NULL || json->type == jbvNull;
	return json_populate_type(*isnull ? (Datum) 0 : JsonbPGetDatum(JsonbValueToJsonb(json)),
							  JSONBOID, att->atttypid, att->atttypmod,
							  &cache, CurrentMemoryContext, isnull,
							  !*isnull && json->type == jbvString, NULL);
}

/*
 * Like jsonb_populate_record(), but for strings in json and jsonb columns.
 */
Datum
retain_populate_record(PG_FUNCTION_ARGS)
{
	Oid			type = get_fn_expr_argtype(fcinfo->flinfo, 0);
	HeapTupleHeader base;
	Jsonb	   *row;
	TupleDesc	desc;
	Datum	   *values;
	bool	   *nulls;

	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		ereport(ERROR,
				errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("type %s is not the row type of a table", format_type_be(type)),
				errhint("Pass NULL::table_name as the first argument."));
	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	row = PG_GETARG_JSONB_P(1);
	if (!JB_ROOT_IS_OBJECT(row))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a row of retain.conflicts must be a JSON object"));

	base = PG_ARGISNULL(0) ? NULL : PG_GETARG_HEAPTUPLEHEADER(0);
	desc = lookup_rowtype_tupdesc_copy(type, -1);
	values = palloc0_array(Datum, desc->natts);
	nulls = palloc_array(bool, desc->natts);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute att = TupleDescAttr(desc, i);
		char	   *name = NameStr(att->attname);
		JsonbValue *json = getKeyJsonValueFromContainer(&row->root, name, strlen(name), NULL);

		if (att->attisdropped)
			nulls[i] = true;
		else if (json == NULL && base != NULL)
			values[i] = GetAttributeByNum(base, i + 1, &nulls[i]);
		else
			values[i] = read_column(att, json, &nulls[i]);
	}
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}
