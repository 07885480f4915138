"""Tables, lists and names as lines of CSV, TSV or plain text."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .forms import NamesLayout, Role
from .formulas import MAY_HOLD_FORMULA, SPREADSHEET_DELIMITERS, escaped

ALL_NUMBERS = "numbers"
"""The role that stands for a column for each of the vector's numbers, in their order."""

_NEEDS_QUOTES = re.compile(r'[,;"\s]|^[#%\ufeff]')


def as_cells(texts: Iterable[str], suffix: str, needs_quotes: re.Pattern = _NEEDS_QUOTES) -> list[str]:
    """Return users' texts as cells that are read back as they are, and that no spreadsheet runs."""
    if suffix in SPREADSHEET_DELIMITERS:
        texts = map(escaped, texts)
    return [_in_quotes(text) if needs_quotes.search(text) else text for text in texts]


def _in_quotes(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def as_lines(rows: Iterable[Iterable[str]], delimiter: str) -> Iterator[bytes]:
    return (f"{delimiter.join(cells)}\n".encode() for cells in rows)


def as_lists(x: np.ndarray) -> pa.FixedSizeListArray:
    """Return the rows of an [N, D] table as Arrow lists of float32, or of float64 if the table is."""
    numbers = np.asarray(x, np.promote_types(x.dtype, np.float32))
    return pa.FixedSizeListArray.from_arrays(numbers.ravel(), x.shape[1])


def vector_lines(ids: list[str], x: np.ndarray, delimiter: str, roles: Sequence[Role]) -> Iterator[bytes]:
    """Return a line for each row of the [N, D] table, with a cell or cells for each of `roles`.

    Each number has the fewest digits that give it back exactly. `ids` are written as they are.
    """
    numbers = as_lists(x).cast(pa.list_(pa.string()))
    columns = []
    for role in roles:
        if role == "id":
            columns.append(ids)
        elif role == ALL_NUMBERS:
            columns.append(pc.binary_join(numbers, delimiter).to_pylist())
        elif role == "vector":
            columns.append([f'"[{row}]"' for row in pc.binary_join(numbers, ", ").to_pylist()])
        else:
            columns.append(pc.list_element(numbers, role).to_pylist())
    return as_lines(zip(*columns, strict=True), delimiter)


def name_lines(ids: list[str], layout: NamesLayout, suffix: str) -> Iterator[bytes]:
    """Yield the lines that `layout` kept for the first ids, and lines like them for the other ids."""
    delimiter = layout.get("delimiter") or SPREADSHEET_DELIMITERS.get(suffix, "\t")
    roles = layout.get("cells", ["name"])
    kept = layout.get("lines", [])
    if layout.get("count"):
        yield b"%d\n" % len(ids)
    for line in layout.get("header", []) + kept:
        if suffix in SPREADSHEET_DELIMITERS:
            line = _with_escapes(line, layout.get("delimiter", "\t"))
        yield f"{line}\n".encode()

    first = layout.get("first", 0)
    added = ids[len(kept) :]
    cells_of_role = {
        "name": as_cells(added, suffix, re.compile(rf'^"|[\t\r\n{delimiter}]')),
        "row": [str(first + row) for row in range(len(kept), len(ids))],
        "": [""] * len(added),
    }
    yield from as_lines(zip(*(cells_of_role[role] for role in roles), strict=True), delimiter)


def _with_escapes(line: str, delimiter: str) -> str:
    """Return a line of cells with an apostrophe before each formula."""
    if not MAY_HOLD_FORMULA.search(line):
        return line
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return joined_cells(map(escaped, cells), delimiter)


def joined_cells(cells: Iterable[str], delimiter: str) -> str:
    """Return the cells as one line, each in quotes if it needs them."""
    return delimiter.join(_in_quotes(cell) if _NEEDS_QUOTES.search(cell) else cell for cell in cells)
