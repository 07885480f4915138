"""Vectors and edges in Parquet."""

from collections.abc import Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from ..named.headers import is_id_name
from ..named.records import (
    EdgeOptions,
    NamedEdges,
    VectorOptions,
    Vectors,
    by_row,
    checked_edges,
    checked_vectors,
    shown,
    without_repeats,
)
from . import limits
from .arrays import VERSION_KEY, check_version, ids_as_text
from .columns import encode_ids, find_column
from .edge_columns import choose_edge_columns
from .lines import to_mask
from .source import Source, parsed_as
from .vector_columns import choose_vector_columns

_SAMPLE_ROWS = 200


def read_parquet_vectors(source: Source, options: VectorOptions) -> Vectors:
    table = _load(source)
    labels = [name for name in _pandas_index(table) if name in table.column_names]
    table = table.select(sorted(range(table.num_columns), key=lambda c: table.field(c).name not in labels))
    names = table.column_names
    lists = [c for c, field in enumerate(table.schema) if _is_list_of_numbers(field.type)]
    if len(lists) > 1:
        raise InputError(f"{source.name}: has {len(lists)} columns of lists. Keep only that of the vectors.")
    if lists:
        x = _from_lists(table.column(lists[0]), source)
        id_column = _id_beside_lists(table, lists[0], source, options)
    else:
        numeric = [_is_numeric(field.type) for field in table.schema]
        id_column, values = choose_vector_columns(names, _sample(table), numeric, source, options)
        with parsed_as("numbers", source.name):
            x = np.column_stack([_floats(table.column(c)) for c in values])
    ids = _range_index(table) if id_column is None else table.column(id_column).to_pylist()
    ids = None if ids is None else ids_as_text(ids, source.name)
    vectors = Vectors(ids, x, source.name, "Parquet" if ids else "Parquet, no ids", source.notes)
    return without_repeats(checked_vectors(vectors), keep=options.repeated)


def read_parquet_edges(source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    table = _load(source)
    names = table.column_names
    columns = choose_edge_columns(names, _sample(table), known, source, options)
    ends = []
    for column in (columns.source, columns.target):
        values = table.column(column)
        with parsed_as("ids", source.name):
            if pa.types.is_floating(values.type):  # Arrow would spell 1.0 as 1, unlike a table's ids.
                values = pa.chunked_array([ids_as_text(values.to_pylist(), source.name)])
            ends.append(values.cast(pa.large_string()).fill_null("").combine_chunks())
        if (missing := to_mask(pc.equal(ends[-1], ""))).any():
            raise InputError(f"{source.name}, {by_row(int(missing.argmax()))}: an id is missing.")
    row_by_row = np.arange(2 * len(table)).reshape(2, -1).T.ravel()
    ids, positions = encode_ids([pa.concat_arrays(ends).take(row_by_row)])
    with parsed_as("weights", source.name):
        weight = None if columns.weight is None else _floats(table.column(columns.weight)).astype(np.float64)
    layout = f"Parquet, {columns.describe(names)}"
    edges = NamedEdges(ids, positions.reshape(-1, 2).T, weight, source.name, layout, source.notes)
    return checked_edges(edges, by_row, options.negative)


def _load(source: Source) -> pa.Table:
    with parsed_as("Parquet", source.name), open(source.name, "rb") as stream:
        file = pq.ParquetFile(stream)
        limits.check_columns(file.metadata.num_columns, source.name)
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
        unpacked = sum(max(4 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
        limits.check_unpacked(unpacked, stream.seek(0, 2), source.name)
        limits.check_memory(unpacked, source.name)
        version = (file.schema_arrow.metadata or {}).get(VERSION_KEY.encode())
        check_version(version and version.decode(), source.name)
        table = file.read()
    if not len(table):
        raise InputError(f"{source.name}: has no rows.")
    return table


def _sample(table: pa.Table) -> list[list[str]]:
    columns = table.slice(0, _SAMPLE_ROWS).columns
    return [["" if cell is None else str(cell) for cell in column.to_pylist()] for column in columns]


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return is_list and _is_numeric(kind.value_type)


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    """A missing value becomes NaN."""
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy()


def _from_lists(column: pa.ChunkedArray, source: Source) -> np.ndarray:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    usual = int(np.median(lengths))
    limits.check_columns(usual, source.name)
    if (ragged := lengths != usual).any():
        row = int(ragged.argmax())
        raise InputError(
            f"{source.name}, {by_row(row)}: the vector has {lengths[row]} numbers where {usual} are "
            "expected. Correct or remove the row."
        )
    return _floats(pc.list_flatten(column)).reshape(len(lengths), usual)


def _id_beside_lists(table: pa.Table, lists: int, source: Source, options: VectorOptions) -> int | None:
    names = table.column_names
    if options.without_ids:
        return None
    if options.id_column is not None:
        return find_column(options.id_column, names, options.id_flag, source.name)
    others = [column for column in range(len(names)) if column != lists]
    chosen = next((column for column in others if is_id_name(names[column])), others[0] if others else None)
    if chosen is not None and len(others) > 1:
        source.notes.append(f"took column {shown(names[chosen])} for the ids (see {options.id_flag})")
    return chosen


def _pandas_index(table: pa.Table) -> list:
    return (table.schema.pandas_metadata or {}).get("index_columns", [])


def _range_index(table: pa.Table) -> range | None:
    """pandas keeps an index such as 10, 11, 12 in the metadata, not in a column."""
    for index in _pandas_index(table):
        if isinstance(index, dict) and index.get("kind") == "range":
            ids = range(index["start"], index["stop"], index["step"])
            return None if ids == range(len(table)) else ids
    return None
