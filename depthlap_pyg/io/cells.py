"""What a cell or a sample of cells looks like. Layouts are told from this; Arrow parses the numbers."""

import re
from collections.abc import Sequence

TYPESET_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}"
"""What a word processor or a web page has in place of the hyphen of a negative number."""
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
"""What a spreadsheet saves in a cell whose formula failed."""

_SIGN = f"[-+{TYPESET_MINUS_SIGNS}]?"
_DIGITS = rf"{_SIGN}(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE]{_SIGN}[0-9]+)?"
_GROUPED_DIGITS = r"\d{1,3}([ ,.'\u2019\xa0\u202f]\d{3})+([.,]\d+)?"
_NUMBER = re.compile(_DIGITS)
_INTEGER = re.compile(f"{_SIGN}[0-9]+")
_MEANT_AS_NUMBER = re.compile(
    rf"(?i)[^\w#@\[{{]{{0,2}}(?:{_DIGITS}|nan|inf|infinity|{_GROUPED_DIGITS})\W{{0,2}}"
)
"""Matches a number that may have its thousands apart, and a sign such as $ or % on either side."""
_BRACKETED_LIST = rf"\w*\(?[\[{{(]\s*(np\.\w+\()?{_DIGITS}[^\"']*"
_BARE_LIST = rf"{_DIGITS}([\s;|,]+{_DIGITS})+"
_LIST = re.compile(f"{_BRACKETED_LIST}|{_BARE_LIST}")
_START_OF_LIST = 200


def is_number(cell: str) -> bool:
    """Tell whether a cell is one number, with a decimal point, a decimal comma or neither."""
    return _NUMBER.fullmatch(cell) is not None


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def is_decimal(cell: str) -> bool:
    """Tell whether a cell is a number that is spelled with a fraction or an exponent."""
    return is_number(cell) and not is_integer(cell)


def with_plain_minus(text: str) -> str:
    for sign in TYPESET_MINUS_SIGNS:
        text = text.replace(sign, "-")
    return text


def to_number(cell: str) -> float:
    """Return the value of a cell for which `is_number` holds."""
    return float(with_plain_minus(cell).replace(",", "."))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Tell whether at least half of the filled cells are meant as numbers.

    NaN, 50% and 1,234.5 count, so that their column is refused and not passed over.
    """
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _MEANT_AS_NUMBER.fullmatch(cell)]
    return bool(filled) and 2 * len(numbers) >= len(filled)


def mostly_lists(cells: Sequence[str]) -> bool:
    """Tell whether most filled cells are lists of numbers, such as [1.0, 0.5], [1.  0.5] or 1.0;0.5."""
    # Only a cell's start is looked at, without the half of a number at which it may end.
    starts = [cell[:_START_OF_LIST].rstrip(f"+-eE ;|,{TYPESET_MINUS_SIGNS}") for cell in cells if cell]
    lists = [start for start in starts if _LIST.fullmatch(start) and not _MEANT_AS_NUMBER.fullmatch(start)]
    return 2 * len(lists) > len(starts)


def is_counter(cells: Sequence[str]) -> bool:
    """Tell whether the cells are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    first = 1 if len(cells) and cells[0] == "1" else 0
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def filled_length(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    length = len(cells)
    while length and not cells[length - 1]:
        length -= 1
    return length


def padded(cells: list[str], width: int) -> list[str]:
    """Return exactly `width` cells, by cutting the row or by adding empty ones."""
    return cells[:width] + [""] * (width - len(cells))
