"""Files that go beside a table: the names of its rows, and their classes."""

import json
import re
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..named.headers import is_id_name, plain
from ..named.matching import as_text, find_rows
from ..named.records import Ids, VectorOptions, counted, shown
from .arrays import ids_as_text, load_arrays
from .cells import is_counter
from .source import NoRowsError, Source, open_source, parsed_as
from .tables import find_column, is_index_name
from .text import QUOTED, TextFile

Rows = list[list[str]]

_ROW = re.compile(rf'(?:(?<![^\n\t,; ]){QUOTED}"(?![^\n\t,; ])|[^\n])+')
"""A line, which goes on where a quoted cell holds a line break."""
_LABEL_NAMES = ("label", "labels", "class", "target", "y", "group", "category", "community")
_MISSING = ("", "nan", "NaN", "-1")


def read_ids(path: Path, count: int, options: VectorOptions) -> list[str]:
    """A name for each of `count` rows. A file that numbers its names may go on to those of new nodes."""
    return read_names(path, count, options)[0]


def read_names(path: Path, count: int, options: VectorOptions) -> tuple[list[str], dict]:
    """Also the layout that `write_names` takes. Only its "lines" hold names."""
    with open_source(path, options.encoding) as source, parsed_as("a list of names", source.name):
        if source.container in ("npy", "pt") or source.suffix == ".json":
            arrays = source.container and [*load_arrays(source).values()]
            found = arrays[0].ravel().tolist() if arrays else json.loads(source.text())
            cells = found.items() if isinstance(found, dict) else zip(found)
            lines, rows = list[str](), [ids_as_text(row, source.name) for row in cells]
            layout: dict = {"whole": all(isinstance(name, int) for name in found)}
        else:
            lines, rows, layout = _rows_of_text(source, count, options)
    ids, column = _names_among(rows, count, source, options)
    top, columns = -len(ids), list(zip(*rows[-len(ids) :], strict=True))
    roles = ["name" if at == column else "row" * _counts(cells) for at, cells in enumerate(columns)]
    layout["first"] = int("row" in roles and "0" not in columns[roles.index("row")])
    return ids, layout | {
        "cells": roles,
        "header": lines[:top],
        "lines": lines[top:],
        "column": options.id_column,
    }


def _names_among(rows: Rows, count: int, source: Source, options: VectorOptions) -> tuple[list[str], int]:
    found = options.id_column is None and (_numbered(rows) or _numbered(rows[1:]))
    if found and len(found[0]) >= count:
        return found
    header = rows[0] if len(rows) == count + 1 else []
    named = [c for c, name in enumerate(header) if is_id_name(name) or plain(name) == "label"]
    if len(rows) != count and not (named or header[1:] or (header and options.id_column)):
        raise source.fault(f"has {counted(len(rows), 'id')}, but the table has {count:,} rows.")
    if options.id_column is not None:
        named = [find_column(options.id_column, header or [""] * len(rows[0]), options.id_flag, source.name)]
    named = [c for c in named if len(named) == 1 or is_id_name(header[c])] if rows[0][1:] else [0]
    if len(named) != 1:
        raise source.fault(f"has several columns. Name that of the ids with {options.id_flag}.")
    return ids_as_text([row[named[0]] for row in rows[-count:]], source.name), named[0]


def _rows_of_text(source: Source, count: int, options: VectorOptions) -> tuple[list[str], Rows, dict]:
    """A line is one name, which may hold commas and spaces, unless the file shows that it has columns."""
    whole, text = source.text(), TextFile(source)
    lines = _filled(whole.split("\n"))
    if len(lines) > count and '"' in whole:
        joined = _filled([found[0] for found in _ROW.finditer(whole)])
        lines = joined if len(joined) >= count else lines  # In a vocabulary, a quote is a word.
    if has_count := 0 < len(lines) != count and lines[0].strip("\t,;") == str(len(lines) - 1):
        del lines[0]  # OpenKE's.
    for text.delimiter in [mark for mark in "\t,; " if all(mark in line for line in lines)]:
        rows = [text.split(number, line, iter(())) for number, line in enumerate(lines, 1)]
        has_columns = text.delimiter == "\t" or options.id_column or len(rows) > count or _numbered(rows)
        if has_columns and len(set(map(len, rows))) == 1:
            return lines, rows, {"count": has_count, "delimiter": text.delimiter}
    text.delimiter = "\t"
    return lines, [text.split(1, line, iter(()))[:1] for line in lines], {"count": has_count}


def _filled(lines: list[str]) -> list[str]:
    return [line.strip(" \ufeff") for line in lines if line.strip("\t,; \ufeff")]


def _counts(cells: tuple[str, ...]) -> bool:
    return all(map(str.isdecimal, cells)) and is_counter(sorted(cells, key=float))


def _numbered(rows: Rows) -> tuple[list[str], int] | None:
    """The names in the order of their numbers, and their column, if each row has a name and a number."""
    columns = list(zip(*rows, strict=True)) if set(map(len, rows)) == {2} else []
    found = [
        c for c, cells in enumerate(columns) if _counts(cells) and len({*columns[1 - c]} - {""}) == len(rows)
    ]
    if len(found := [c for c in found if is_counter(columns[c])][:1] or found) != 1:
        return None
    return [row[1 - found[0]] for row in sorted(rows, key=lambda row: int(row[found[0]]))], 1 - found[0]


def read_listed(path: Path, known: Set[str], column: str | None, encoding: str | None) -> list[str]:
    """Some nodes. A line is one, unless a header or --id-column names a column. No column is guessed."""
    lines = []
    with suppress(NoRowsError), open_source(path, encoding) as source:
        lines = [line for _, line in source.lines() if line.strip("\t,;")]
    cells = [cell.strip('" ') for cell in re.split("[\t,;]", lines[0])] if lines else []
    named = list(filter(is_id_name, cells))
    has_header = bool(named) and known.isdisjoint([lines[0], *cells])
    if column is None and has_header and len(cells) > 1:
        if len(named) > 1:
            raise source.fault("has several columns of ids. Keep that of the nodes alone.")
        column = named[0]
    has_header |= column in cells and not str(column).isdecimal()
    if column is not None and lines[has_header:]:
        return read_ids(path, len(lines) - has_header, VectorOptions(column, encoding=encoding))
    bare = (line if line in known else line.rstrip("\t,;") for line in lines[has_header:])
    return [line[1:-1].replace('""', '"') if re.fullmatch('".+"', line) else line for line in bare]


def read_labels(path: Path, ids: Ids, encoding: str | None = None) -> tuple[np.ndarray, str]:
    """For each of `ids` a class number or -1, or a row of 0 and 1 if any has several; and a summary."""
    with open_source(path, encoding) as source:
        text = TextFile(source, lambda line: line[1:2].isalnum())  # An unknown id is left out in any case.
        text.delimiter = text.delimiters()[0]
        rows = [row.cells for row in text.rows()]
    if rows and len(rows[0]) > 1 and find_rows(rows[0][:1], ids)[0] < 0:
        rows = _under_header(rows, source)
    found = find_rows((cells[0] for cells in rows), ids)
    pairs = {
        (row, as_text(label))
        for row, cells in zip(found.tolist(), rows, strict=True)
        for label in cells[1:]
        if row >= 0 and label not in _MISSING
    }
    nodes = [row for row, _ in pairs]
    names, classes = np.unique([label for _, label in pairs], return_inverse=True)
    if not 2 <= len(names) <= max((labelled := len(set(nodes))) // 2, 2):
        raise source.fault(
            f"gives {len(names):,} classes to {counted(len(set(nodes)), 'node')} with a vector. "
            f"Each row needs an id, such as {shown(ids[0])}, and then a class that other nodes share."
        )
    if len(pairs) == labelled:
        labels = np.full(len(ids), -1)
        labels[nodes] = classes
    else:
        labels = np.zeros((len(ids), len(names)), np.int64)
        labels[nodes, classes] = 1
    summary = f"{len(names):,} classes, for {labelled:,} of {counted(len(ids), 'node')}"
    return labels, summary + " (some have several)" * (labels.ndim - 1)


def _under_header(rows: Rows, source: Source) -> Rows:
    """Cut the rows down to the columns of ids and classes, if the first row names them."""
    header, *body = rows
    label = next((c for c, cell in enumerate(header) if plain(cell) in _LABEL_NAMES), None)
    node = next((c for c, cell in enumerate(header) if is_id_name(cell)), None)
    if label is None and len(header) > 2 and (node is not None or is_index_name(header[0])):
        raise source.fault(f"has {len(header)} columns. Name that of the classes 'label'.")
    if label is None:
        return rows
    node = next(c for c in range(len(header)) if c != label) if node is None else node
    return [[cells[node], cells[label]] for cells in body if len(cells) > max(node, label)]
