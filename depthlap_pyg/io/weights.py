"""Which of an edge's other columns, arrays or attributes holds its weight, and which its relation.

A column of numbers is left out only if its name or its values surely show that it holds something else.
"""

import re
from collections.abc import Mapping, Sequence

from ..named.headers import (
    WEIGHT,
    is_relation,
    is_time_name,
    like_weight,
    names_a_kind,
    plain,
    relation_column,
)
from ..named.records import EdgeOptions
from .cells import is_counter, is_integer, is_number, mostly_numbers, to_number
from .source import Source
from .tables import find_column, is_index_name, listed

Samples = Mapping[int, Sequence[str]]
"""The first cells of some columns, by the positions of those."""

_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_POSSIBLE_TIMES = [
    (1800, 2100),  # Years.
    (1800e4, 2100e4),  # Dates, such as 20240131.
    (1800e10, 2100e10),  # The same with the time of day.
    *((1e8 * ticks, 4e9 * ticks) for ticks in _TICKS_PER_SECOND),  # Unix time, from 1973 to 2096.
]
_USUAL_UNIX_TIMES = (6.3e8, 2.1e9)
"""From 1990 to 2036, in seconds."""
_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])[0-5]\d[0-5]\d)?")
_ROWS_FOR_TIMES = 3
_ROUND_AMOUNT = 1e6
_EDGE_ID = re.compile(r"(edge|link|row)?(id|key)|(edge|link|row)(no|nr|number)?")
_NUMBER_OF_ANYTHING = ("no", "nr", "number")


def choose_relation(names: Sequence[str], source: Source, options: EdgeOptions) -> int | None:
    """Return the position of the column of relations, as --relations or else its name says."""
    if options.relations is None:
        return relation_column(names)
    return find_column(options.relations, names, "--relations", source.name) if options.typed else None


def flagged_weight(names: Sequence[str], source: Source, options: EdgeOptions) -> int | None:
    """Return the position of the column that --weights names, if it names one."""
    if not options.weights or options.unweighted:
        return None
    return find_column(options.weights, names, "--weights", source.name)


def choose_weight(names: Sequence[str], others: Samples, source: Source, options: EdgeOptions) -> int | None:
    """Return the position of the column of weights among the `others`, which are no ends and no relations."""
    weight = (
        flagged_weight(names, source, options) if options.weights else _find_weight(names, others, source)
    )
    if weight is not None and weight not in others:
        raise source.fault(f"--weights names column {weight + 1}, which holds an end or the relation.")
    ignored = [column for column, cells in others.items() if column != weight and any(cells)]
    if ignored:
        source.note(f"ignored column {listed(ignored, names)} (see --weights and --relations)")
    return weight


def weights_in(column: int | None, names: Sequence[str]) -> str:
    """Return the summary's words for where the weights were found."""
    return "no weights" if column is None else f"weights in {listed([column], names)}"


def _find_weight(names: Sequence[str], others: Samples, source: Source) -> int | None:
    """Return the column that the names or the sample show to hold the weights.

    Refuse if they leave a doubt.
    """
    for column in others:
        if WEIGHT.fullmatch(plain(names[column])):
            return column
    numeric = [c for c, cells in others.items() if mostly_numbers(cells) and not _is_index(c, names, others)]
    well_named = [column for column in numeric if like_weight(names[column])]
    candidates = well_named or [c for c in numeric if not _is_surely_no_weight(names[c], others[c])]
    has_header = any(names)
    if not has_header:
        # A time after the weight is how KONECT, MovieLens and others list an edge.
        candidates[1:] = [column for column in candidates[1:] if not _could_be_times(others[column])]
    if not candidates:
        return None

    columns = listed(candidates, names)
    if len(candidates) > 1 or (has_header and not well_named):
        cause = f"cannot tell whether column {columns} holds the weights"
        remedy = "Name their column with --weights, or pass --weights none."
        if len(candidates) > 1:
            remedy += " If a row is no edge, pass --edge-layout adjacency or matrix."
        raise source.fault(f"{cause}. {remedy}")
    (column,) = candidates
    if not has_header and _could_be_times(others[column]):
        cause = f"column {columns} may hold weights, or years or other times"
        raise source.fault(f"{cause}. Pass --weights {columns}, or --weights none.")
    remedy = "pass --weights none if not (see also --relations and --edge-layout)"
    source.note(f"took column {columns} for weights; {remedy}")
    return column


def _is_index(column: int, names: Sequence[str], others: Samples) -> bool:
    """Tell whether `column` labels the rows with integers, as pandas' index does.

    `names` has all the columns' names, and `others` a sample of each that is neither an end nor the relation.
    """
    cells = others[column]
    if not all(map(is_integer, cells)):
        return False
    if not any(names):
        return column < 2  # The ends would be the first two, unless an index had pushed them on.
    if not is_index_name(names[column]):
        return False
    # A column whose name was forgotten is no index, if it comes after an end and does not count.
    is_before_the_ends = all(earlier in others for earlier in range(column))
    return is_before_the_ends or plain(names[column]).startswith("index") or _counts_rows(cells)


def _counts_rows(cells: Sequence[str]) -> bool:
    """Tell whether enough cells count up from 0 or 1 for that to be no chance."""
    return len(cells) > 2 and is_counter(cells)


def _is_surely_no_weight(name: str, cells: Sequence[str]) -> bool:
    """Tell whether a column of numbers holds times, relations or ids. `name` is empty without a header."""
    spelled = plain(name)
    if _are_surely_times(cells) or is_relation(name) or _EDGE_ID.fullmatch(spelled):
        return True
    if spelled in _NUMBER_OF_ANYTHING:
        return _counts_rows(cells)
    # In the plural, as with times, years or papers, a name rather says what was counted.
    is_plural = spelled.endswith("s") and spelled != "ts" and not spelled.endswith("stamps")
    if is_time_name(name):
        return not is_plural or _could_be_times(cells)
    return names_a_kind(name) and not is_plural


def _could_be_times(cells: Sequence[str]) -> bool:
    """Tell whether all the numbers lie where years, dates or Unix times do."""
    numbers = [to_number(cell) for cell in cells if is_number(cell)]
    # Only Unix time has fractions.
    if not numbers or not all(number.is_integer() or number > 1e8 for number in numbers):
        return False
    return any(low <= min(numbers) and max(numbers) <= high for low, high in _POSSIBLE_TIMES)


def _are_surely_times(cells: Sequence[str]) -> bool:
    """Tell whether several cells are all valid dates, or all Unix times of our decades.

    Years are never sure.
    """
    filled = [cell for cell in cells if cell]
    if len(filled) < _ROWS_FOR_TIMES or not all(map(is_number, filled)):
        return False
    if all(map(_DATE.fullmatch, filled)):
        return True
    earliest, latest = _USUAL_UNIX_TIMES
    numbers = [to_number(cell) for cell in filled]
    for ticks in _TICKS_PER_SECOND:
        if earliest * ticks <= min(numbers) and max(numbers) <= latest * ticks:
            return any(number % (_ROUND_AMOUNT * ticks) for number in numbers)
    return False
