"""The file of --ids, which names the rows of a table that has no ids of its own."""

import json
import re
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, counted
from .arrays import ids_as_text, load_arrays
from .cells import is_counter
from .forms import NamesLayout
from .formulas import SPREADSHEET_DELIMITERS, unescaped
from .source import Source, open_source, parsed_as
from .tables import find_column
from .text import QUOTED, TextFile
from .text_output import joined_cells

Rows = list[list[str]]

_ROW = re.compile(rf'(?:(?<![^\n\t,; ]){QUOTED}"(?![^\n\t,; ])|[^\n])+')
"""Matches a line, which goes on where a quoted cell holds a line break."""


class _Content(NamedTuple):
    """The rows of a file of names, with its header if it has one."""

    rows: Rows
    lines: list[str]
    """Each row as the file has it. An array or JSON has no lines."""
    layout: NamesLayout


class _Names(NamedTuple):
    names: list[str]
    """In the order of the table's rows."""
    column: int


def read_names(
    path: Path, count: int, options: VectorOptions, width: int | None = None
) -> tuple[list[str], NamesLayout]:
    """Return a name for each of a table's `count` rows, and the layout in which `write_names` lists more.

    A file that numbers its names may go on past the table, to those of new nodes. They are returned too. If
    the table's `width` is given, an error can tell that it was transposed.
    """
    with open_source(path, options.encoding) as source, parsed_as("a list of names", source.name):
        if source.container or source.suffix == ".json":
            content = _read_array_or_json(source)
        else:
            content = _read_text(source, count, options)
    if source.suffix in SPREADSHEET_DELIMITERS:
        content = _without_escapes(content)
    # A header may stand above the names.
    if (
        width
        and width > count + 1
        and len(content.rows) in (width, width + 1)
        and not _numbered(content.rows)
    ):
        cause = (
            f"has a name for each of the table's {width:,} columns, and not for its {counted(count, 'row')}"
        )
        raise source.fault(f"{cause}. Transpose the table, so that each node has a row.")
    names, name_column = _find_names(content.rows, count, source, options)

    header_length = len(content.rows) - len(names)
    roles = []
    first_number = 0
    for column, cells in enumerate(zip(*content.rows[header_length:], strict=True)):
        if column == name_column:
            roles.append("name")
        elif _numbers_rows(cells):
            roles.append("row")
            first_number = 0 if "0" in cells else 1
        else:
            roles.append("")
    layout = content.layout | NamesLayout(
        cells=roles,
        first=first_number,
        column=options.id_column,
        header=content.lines[:header_length],
        lines=content.lines[header_length:],
    )
    return names, layout


def _read_array_or_json(source: Source) -> _Content:
    """Read an array or a JSON list as one column of names, or a JSON object as names and their rows."""
    if source.container in ("npy", "pt"):
        first_array, *_ = load_arrays(source).values()
        found = first_array.ravel().tolist()
    elif source.container:
        raise source.fault(f"names are not read from .{source.container}. Save them as text, JSON or .npy.")
    else:
        found = json.loads(source.text())
    rows = found.items() if isinstance(found, dict) else zip(found)
    layout = NamesLayout(whole=all(isinstance(name, int) for name in found))
    return _Content([ids_as_text(row, source.name) for row in rows], [], layout)


def _read_text(source: Source, count: int, options: VectorOptions) -> _Content:
    """Read each line as one name, even with commas and spaces, unless the file shows that it has columns."""
    lines = _filled_lines(source.text(), count)
    # OpenKE puts the number of names on the first line.
    has_count = 0 < len(lines) != count and lines[0].strip("\t,;") == str(len(lines) - 1)
    if has_count:
        del lines[0]
    text = TextFile(source)
    for delimiter in "\t,; ":
        if not all(delimiter in line for line in lines):
            continue
        text.delimiter = delimiter
        rows = [text.split(number, line, iter(())) for number, line in enumerate(lines, 1)]
        has_columns = delimiter == "\t" or options.id_column or len(rows) > count or _in_numbered_order(rows)
        if has_columns and len(set(map(len, rows))) == 1:
            return _Content(rows, lines, NamesLayout(count=has_count, delimiter=delimiter))
    text.delimiter = "\t"
    rows = [text.split(number, line, iter(()))[:1] for number, line in enumerate(lines, 1)]
    return _Content(rows, lines, NamesLayout(count=has_count))


def _filled_lines(text: str, count: int) -> list[str]:
    """Return the lines that hold more than delimiters.

    A quoted line break is kept if `count` names remain.
    """

    def filled(lines: list[str]) -> list[str]:
        return [line.strip(" \ufeff") for line in lines if line.strip("\t,; \ufeff")]

    lines = filled(text.split("\n"))
    if len(lines) <= count or '"' not in text:
        return lines
    joined = filled([row.group() for row in _ROW.finditer(text)])
    # If that leaves too few, the quotes are words of a vocabulary.
    return joined if len(joined) >= count else lines


def _without_escapes(content: _Content) -> _Content:
    """Take the apostrophes off the formulas of a CSV or TSV file, in its rows and in its lines."""
    cells = list(chain.from_iterable(content.rows))
    meant = unescaped(cells)
    if meant == cells:
        return content
    remaining = iter(meant)
    rows = [list(islice(remaining, len(row))) for row in content.rows]
    delimiter = content.layout.get("delimiter", "\t")
    lines = [
        line if row == original else joined_cells(row, delimiter)
        for line, row, original in zip(content.lines, rows, content.rows, strict=True)
    ]
    return _Content(rows, lines, content.layout)


def _find_names(rows: Rows, count: int, source: Source, options: VectorOptions) -> _Names:
    """Pick the names of a table's `count` rows from the file's rows, of which the first may be a header."""
    if options.id_column is None:
        numbered = _numbered(rows)
        if numbered and len(numbered.names) >= count:
            return numbered

    header = rows[0] if len(rows) == count + 1 else []
    named = [column for column, name in enumerate(header) if is_id_name(name) or plain(name) == "label"]
    # Without such a sign, the first line may as well be one name too many.
    is_surely_header = named or len(header) > 1 or (header and options.id_column)
    if len(rows) != count and not is_surely_header:
        raise source.fault(f"has {counted(len(rows), 'id')}, but the table has {count:,} rows.")

    width = len(rows[0])
    if options.id_column is not None:
        candidates = [find_column(options.id_column, header or [""] * width, options.id_flag, source.name)]
    elif width == 1:
        candidates = [0]
    elif len(named) > 1:  # Beside a column such as `id`, `label` is a class.
        candidates = [column for column in named if is_id_name(header[column])]
    else:
        candidates = named
    if len(candidates) != 1:
        raise source.fault(f"has several columns. Name that of the ids with {options.id_flag}.")
    (column,) = candidates
    return _Names(ids_as_text([row[column] for row in rows[-count:]], source.name), column)


def _numbers_rows(cells: tuple[str, ...]) -> bool:
    """Tell whether a column holds each number from 0 or 1 on once, in any order."""
    return all(map(str.isdecimal, cells)) and is_counter(sorted(cells, key=float))


def _numbered(rows: Rows) -> _Names | None:
    """Return the names in the order of their numbers, if the rows below any header number them."""
    return _in_numbered_order(rows) or _in_numbered_order(rows[1:])


def _in_numbered_order(rows: Rows) -> _Names | None:
    """If each row holds a name and a number, either way round, return the names sorted by number."""
    if set(map(len, rows)) != {2}:
        return None
    columns = list(zip(*rows, strict=True))
    readings = [
        (name_column, columns[number_column])
        for number_column, name_column in ((0, 1), (1, 0))
        if _numbers_rows(columns[number_column]) and len(set(columns[name_column]) - {""}) == len(rows)
    ]
    # Where the names are such numbers too, the column that is in order numbers the rows.
    in_order = [(name_column, numbers) for name_column, numbers in readings if is_counter(numbers)]
    readings = in_order[:1] or readings
    if len(readings) != 1:
        return None
    name_column, numbers = readings[0]
    name_of_row = dict(zip(map(int, numbers), columns[name_column], strict=True))
    return _Names([name_of_row[row] for row in sorted(name_of_row)], name_column)
