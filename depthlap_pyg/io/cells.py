"""What a cell or a sample of cells looks like. Layouts are told from this; Arrow parses the numbers."""

import re
from collections.abc import Sequence

NUMBER = r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_NUMBER = re.compile(NUMBER)
_INTEGER = re.compile(r"[+-]?[0-9]+")
_GROUPED = r"\d{1,3}([ ,.'\u2019\xa0]\d{3})+([.,]\d+)?"
_MEANT_AS_NUMBER = re.compile(rf"(?i)[^\w#@\[{{]{{0,2}}(?:{NUMBER}|nan|inf|infinity|{_GROUPED})\W{{0,2}}")
_LIST = re.compile(rf"\w*\(?[\[{{(]\s*(np\.\w+\()?{NUMBER}[^\"']*|{NUMBER}([\s;|,]+{NUMBER})+")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def is_decimal(cell: str) -> bool:
    return is_number(cell) and not is_integer(cell)


def to_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """NaN, 50% and 1,234.5 count, so that their column is refused and not passed over."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(_MEANT_AS_NUMBER.fullmatch(c) is not None for c in filled) >= len(filled)


def mostly_lists(cells: Sequence[str]) -> bool:
    """Such as [1.0, 0.5], [1.  0.5] or 1.0;0.5."""
    starts = [cell[:200].rstrip("+-eE ;|,") for cell in cells if cell]
    lists = (_LIST.fullmatch(cell) and not _MEANT_AS_NUMBER.fullmatch(cell) for cell in starts)
    return 2 * sum(map(bool, lists)) > len(starts)


def is_counter(cells: Sequence[str]) -> bool:
    return any(list(cells) == [str(first + i) for i in range(len(cells))] for first in (0, 1))


def filled_length(cells: list[str]) -> int:
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]
