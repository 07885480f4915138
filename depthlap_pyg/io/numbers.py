"""Cells to numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..named.records import shown
from .lines import to_mask
from .source import Source

NUMBER = r"[+-]?(?:(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?)"
POINT_NUMBER = NUMBER.replace("[.,]", r"\.")
_NUMBER = re.compile(NUMBER)
_INTEGER = re.compile(r"[+-]?[0-9]+")
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity)$"


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_not_finite(cell: str) -> bool:
    return re.match(_NOT_FINITE, cell) is not None


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(is_number(c) or is_not_finite(c) for c in filled) >= len(filled)


class NumberParser:
    """Parses one file's numbers block by block, and holds it to one decimal mark."""

    def __init__(self, source: Source, delimiter: str) -> None:
        self._source, self._delimiter = source, delimiter
        self._first: dict[str, tuple[int, str]] = {}
        self._decimal: set[str] = set()

    def parse(self, cells: pa.Array, line_of: Callable[[int], int]) -> np.ndarray:
        self._look_for(".", cells, line_of)
        if "," not in self._first:
            try:
                return cells.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass
        self._look_for(",", cells, line_of)
        try:
            values = pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            fine = pc.or_(
                pc.match_substring_regex(cells, f"^{NUMBER}$"), pc.match_substring_regex(cells, _NOT_FINITE)
            )
            at = int(to_mask(fine).argmin())
            cell = cells[at].as_py()
            cause = f"{shown(cell)} is not a number" if cell else "a number is missing"
            raise self._source.error(line_of(at), f"{cause}. Correct or remove the row.") from None
        return values

    def finish(self) -> None:
        """Say what was made of commas, and of marks that could separate thousands."""
        if len(self._first) == 2:
            (earlier, other), (line, cell) = sorted(self._first.values())
            raise self._source.error(
                line,
                f"{shown(cell)} has another decimal mark than {shown(other)} on line {earlier}. "
                "Save the numbers with one mark, and no separator of thousands.",
            )
        for mark, (line, cell) in self._first.items():
            if mark in self._decimal or (mark == "." and self._delimiter != ";"):
                continue
            if mark == "," and self._delimiter != ";":
                raise self._source.error(
                    line,
                    f"the comma in {shown(cell)} could mark decimals or thousands. Save the numbers with "
                    "a decimal point, and no separator of thousands.",
                )
            self._source.notes.append(f"read {shown(cell)} on line {line} as a decimal, not as thousands")

    def _look_for(self, mark: str, cells: pa.Array, line_of: Callable[[int], int]) -> None:
        if mark in self._decimal:
            return
        marked = to_mask(pc.match_substring(cells, mark))
        if not marked.any():
            return
        at = int(marked.argmax())
        self._first.setdefault(mark, (line_of(at), cells[at].as_py()))
        thousands = pc.match_substring_regex(cells.filter(marked), r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
        if not pc.all(thousands).as_py():
            self._decimal.add(mark)
