"""Text that a spreadsheet would run as a formula, such as the id =1+1.

In CSV and TSV it is written after an apostrophe, which keeps it text, and the readers take the apostrophe
off.
"""

import re
from collections.abc import Set

SPREADSHEET_DELIMITERS = {".csv": ",", ".tsv": "\t"}
"""The extensions of the files that a spreadsheet opens, and their delimiters."""

_SIGNS = "=+@＝＋－＠-"  # noqa: RUF001
_FORMULA = re.compile(rf"\s*[{_SIGNS}]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")

MAY_HOLD_FORMULA = re.compile(rf"""(^|[\s,;"])'*[{_SIGNS}]""")
"""Finds the start of a formula in any cell of a line, escaped or not."""


def is_formula(cell: str) -> bool:
    """Tell whether a spreadsheet would run a cell. A plain negative number is no formula."""
    return _FORMULA.match(cell) is not None and _NEGATIVE_NUMBER.fullmatch(cell) is None


def escaped(cell: str) -> str:
    """Put an apostrophe before a formula.

    One that has apostrophes already gets another, so that it comes back.
    """
    return f"'{cell}" if is_formula(cell.lstrip("'")) else cell


def unescaped(cells: list[str], known: Set[str] = frozenset()) -> list[str]:
    """Undo `escaped` on the ids of one file. `known` has the ids that other files use.

    A file that holds a bare formula was not escaped, so its apostrophes belong to its ids. But where just one
    of the two spellings is known, that one is meant.
    """
    marked = [cell for cell in cells if cell[:1] == "'" and is_formula(cell.lstrip("'"))]
    if not marked:
        return cells
    file_is_escaped = not any(map(is_formula, cells))
    meant = {}
    for cell in marked:
        bare = cell[1:]
        only_one_is_known = (bare in known) != (cell in known)
        is_escaped = bare in known if only_one_is_known else file_is_escaped
        if is_escaped:
            meant[cell] = bare
    return [meant.get(cell, cell) for cell in cells]
