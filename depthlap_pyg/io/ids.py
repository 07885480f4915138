"""The names of a table's rows, from a file of their own."""

import json
import os

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, counted
from .arrays import ids_as_text, load_arrays
from .columns import find_column
from .source import Source, open_source, parsed_as
from .text import TextFile


def read_ids(path: str | os.PathLike[str], count: int, options: VectorOptions) -> list[str]:
    """A name for each of `count` rows. A file that numbers its names may go on to those of new nodes."""
    with open_source(path, options.encoding) as source:
        if source.container in ("npy", "pt"):
            rows = [[name] for name in ids_as_text(next(iter(load_arrays(source).values())), source.name)]
        elif source.suffix == ".json":
            with parsed_as("a JSON list of names, or an object from name to row", source.name):
                found = json.loads(" ".join(line for _, line in source.lines()))
                row_of = found if isinstance(found, dict) else {name: row for row, name in enumerate(found)}
                rows = [[str(row_of[name]), str(name)] for name in sorted(row_of, key=row_of.__getitem__)]
        else:
            rows = _rows_of_text(source, count, options)
    if options.id_column is None and (ids := _numbered(rows) or _numbered(rows[1:])) and len(ids) >= count:
        return ids
    header = rows[0] if len(rows) == count + 1 else []
    named = [c for c, name in enumerate(header) if is_id_name(name) or plain(name) == "label"]
    if len(rows) != count and not (named or header[1:] or (header and options.id_column)):
        raise source.fault(f"has {counted(len(rows), 'id')}, but the table has {count:,} rows.")
    if options.id_column is not None:
        named = [find_column(options.id_column, header or [""] * len(rows[0]), options.id_flag, source.name)]
    named = [c for c in named if len(named) == 1 or is_id_name(header[c])] if rows[0][1:] else [0]
    if len(named) != 1:
        raise source.fault(f"has several columns. Name that of the ids with {options.id_flag}.")
    return ids_as_text([row[named[0]] for row in rows[-count:]], source.name)


def _rows_of_text(source: Source, count: int, options: VectorOptions) -> list[list[str]]:
    """A line is one name, which may hold commas and spaces, unless the file shows that it has columns."""
    lines = [(number, line) for number, line in source.lines() if line.strip("\t,;")]
    if len(lines) != count and lines and lines[0][1].strip("\t,;") == str(len(lines) - 1):
        del lines[0]  # OpenKE's count.
    text = TextFile(source)
    for text.delimiter in [mark for mark in "\t,; " if all(mark in line for _, line in lines)]:
        rows = [text.split(number, line, iter(())) for number, line in lines]
        has_columns = text.delimiter == "\t" or options.id_column or len(rows) > count or _numbered(rows)
        if has_columns and len(set(map(len, rows))) == 1:
            return rows
    text.delimiter = "\t"
    return [text.split(number, line, iter(()))[:1] for number, line in lines]


def _numbered(rows: list[list[str]]) -> list[str] | None:
    """The names in the order of their numbers, if each row has a name and a number, either way round."""
    readings = []
    for column in (c for c in (0, 1) if all(len(row) == 2 and row[c].isdecimal() for row in rows)):
        ordered = sorted(rows, key=lambda row: row[column].zfill(20))
        first = int(not rows or ordered[0][column] != "0")
        names = [row[1 - column] for number, row in enumerate(ordered, first) if row[column] == str(number)]
        if len(set(names) - {""}) == len(rows):
            if ordered == rows:
                return names
            readings.append(names)
    return readings[0] if len(readings) == 1 else None
