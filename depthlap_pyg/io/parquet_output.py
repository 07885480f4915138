"""A table of vectors as an Arrow table for Parquet: in our own layout, or in the schema that it came in."""

import json

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .arrays import VERSION, VERSION_KEY
from .forms import Schema
from .text_output import as_lists

_UNNAMED_INDEX = "__index_level_0__"


def as_arrow_table(ids: list[str], x: np.ndarray, schema: Schema | None) -> pa.Table:
    """Return the [N, D] table and its ids in `schema`, or without one as the columns `id` and `vector`."""
    if schema is None:
        columns = {"id": pa.array(ids, pa.string()), "vector": as_lists(x)}
        return pa.table(columns, metadata={VERSION_KEY: str(VERSION)})
    types = _types_in(schema)
    columns_in_order = []
    try:
        for field, role in zip(types, schema["roles"], strict=True):
            if role == "id":
                columns_in_order.append(_id_column(ids, field.type))
            elif role == "vector":
                columns_in_order.append(_vector_column(x, field.type))
            else:
                columns_in_order.append(x[:, int(role)])
        table = pa.table(columns_in_order, types.names).cast(types)
    except (ValueError, pa.ArrowException) as error:
        raise _misfit(error) from error
    id_column = schema["roles"].index("id") if "id" in schema["roles"] else None
    return _with_pandas_index(table, id_column, ids)


def check_ids_fit_schema(ids: list[str], schema: Schema) -> None:
    """Refuse ids that the type of the input's column of ids cannot hold."""
    if "id" not in schema["roles"]:
        return
    field = _types_in(schema).field(schema["roles"].index("id"))
    try:
        _id_column(ids, field.type)
    except (ValueError, pa.ArrowException) as error:
        raise _misfit(error) from error


def _types_in(schema: Schema) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema["types"])))


def _misfit(error: Exception) -> InputError:
    return InputError(f"The input's types do not fit: {error}. Drop --keep-schema.")


def _id_column(ids: list[str], data_type: pa.DataType) -> pa.Array:
    """Return the ids in the input's type for them, or raise `ValueError` if that would change one."""
    column = pa.array(ids, pa.string()).cast(data_type)
    if list(map(str, column.to_pylist())) != ids:
        raise ValueError("an id would change its spelling")
    return column


def _vector_column(x: np.ndarray, data_type: pa.DataType) -> pa.Array:
    """Return the rows as lists, or as Spark's dense vectors if `data_type` is the struct of those."""
    if not pa.types.is_struct(data_type):
        return as_lists(x)
    is_dense = np.ones(len(x), int)
    return pa.StructArray.from_arrays([is_dense, as_lists(x)], ["type", "values"])


def _with_pandas_index(table: pa.Table, id_column: int | None, ids: list[str]) -> pa.Table:
    """Bring a pandas `RangeIndex` up to date, which is no column but a note in the table's metadata.

    If the ids were read from it, their column becomes the index, since new ids need not continue the range.
    """
    notes = table.schema.pandas_metadata or {}
    ranges = [index for index in notes.get("index_columns", []) if isinstance(index, dict)]
    if not ranges:
        return table
    index_name = ranges[0]["name"]
    names = table.column_names
    described = {column.get("field_name") for column in notes["columns"]}
    if id_column is not None and names[id_column] not in described:
        if names[id_column] != index_name:
            names[id_column] = _UNNAMED_INDEX
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        notes["columns"].append({"name": index_name, "field_name": names[id_column], **types})
        notes["index_columns"] = [names[id_column]]
    else:
        # The index counted the rows. If it has a name and the table has no ids, its numbers are the nodes.
        numbers_the_nodes = index_name is not None and id_column is None and len(ids) > 0
        start = int(ids[0]) if numbers_the_nodes else 0
        ranges[0].update(start=start, stop=start + len(ids), step=1)
    metadata = table.schema.metadata | {b"pandas": json.dumps(notes).encode()}
    return table.rename_columns(names).replace_schema_metadata(metadata)
