"""Parquet as a table, in which pandas' index and Spark's vectors are plain columns."""

from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import limits
from .arrays import VERSION_KEY, check_version
from .source import Source, parsed_as
from .tables import ArrowTable

_LEAST_BYTES_PER_VALUE = 4
_SPARK_DENSE = 1


def parquet_table(source: Source) -> ArrowTable:
    with parsed_as("Parquet", source.name):
        parts = [_load_part(part, source.name) for part in source.parts]
        stored = _with_index_first(pa.concat_tables(parts, promote_options="permissive"), parts)
        columns = [_spark_vectors_as_lists(column, source) for column in stored.columns]
        table = ArrowTable(source, "Parquet", pa.table(columns, stored.column_names))
    table.types = stored.schema  # So that --keep-schema writes Spark's vectors back as they came.
    return table


def _load_part(part: Path, name: str) -> pa.Table:
    """Load one file, once its metadata shows that it is within the limits and of a known version."""
    with open(part, "rb") as stream:
        file = pq.ParquetFile(stream)
        limits.check_columns(file.metadata.num_columns, name)
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
        # A run of equal values takes hardly any room, even before it is compressed.
        sizes = [
            max(_LEAST_BYTES_PER_VALUE * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks
        ]
        limits.check_loaded(sum(sizes), part.stat().st_size, name)
        version = (file.schema_arrow.metadata or {}).get(VERSION_KEY.encode())
        check_version(version.decode() if version else None, name)
        return file.read()


def _pandas_indices(table: pa.Table) -> list[str | dict]:
    """Return each level of a frame's index: the name of its column, or for a `RangeIndex` its description."""
    return (table.schema.pandas_metadata or {}).get("index_columns", [])


def _with_index_first(table: pa.Table, parts: list[pa.Table]) -> pa.Table:
    """Make pandas' index the first column of the joined `parts`, unless it only counts the rows."""
    for index in _pandas_indices(table):
        if isinstance(index, str):
            if index in table.column_names:
                table = table.drop_columns(index).add_column(0, index, table[index])
            continue
        labels = _range_labels(parts)
        if labels:
            has_own_name = isinstance(index["name"], str) and index["name"] not in table.column_names
            table = table.add_column(0, index["name"] if has_own_name else "index", [labels])
    return table


def _range_labels(parts: list[pa.Table]) -> list[int]:
    """Return the labels of all rows under a `RangeIndex`, or none if they just count the rows from 0."""
    descriptions = [index for part in parts for index in _pandas_indices(part) if isinstance(index, dict)]
    ranges = [range(index["start"], index["stop"], index["step"]) for index in descriptions]
    num_rows = sum(map(len, parts))
    if all(part_range == range(len(part_range)) for part_range in ranges):
        return []
    # Each part describes either the whole table's range or its own.
    if len(ranges[0]) == num_rows:
        ranges = ranges[:1]
    if sum(map(len, ranges)) != num_rows:
        return []
    labels = list(chain(*ranges))
    return [] if labels == list(range(num_rows)) else labels


def _spark_vectors_as_lists(column: pa.ChunkedArray, source: Source) -> pa.ChunkedArray:
    """Return a column of Spark ML's vectors, which are structs, as lists. Any other column stays as it is."""
    if not pa.types.is_struct(column.type) or not {"type", "values"} <= {field.name for field in column.type}:
        return column
    if not pc.all(pc.equal(pc.struct_field(column, "type"), _SPARK_DENSE)).as_py():
        raise source.fault("holds sparse Spark vectors. Convert them with vector_to_array.")
    return pc.struct_field(column, "values")
