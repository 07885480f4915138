"""A header that stands in a comment, as `numpy.savetxt` and SNAP write it: `# weight,i,j`."""

import re
from collections.abc import Callable, Iterator, Set

from ..named.headers import (
    is_id_name,
    is_relation,
    is_time_name,
    like_weight,
    named_ends,
    names_a_kind,
    two_kinds,
)
from .cells import filled_length, is_counter, is_integer, is_number
from .delimiters import SPACES, split_line
from .tables import is_index_name
from .text import Row, TextFile

_USUAL_NAMES = (is_id_name, is_index_name, is_relation, is_time_name, like_weight, names_a_kind)
_LIKE_A_VARIABLE = re.compile(r"(?i)[a-z]|[a-z]+_?[0-9]+|\w+_\w+|labels?|class|vector|embedding")
"""Matches a name such as i, x0 or play_count, and a few that tables of vectors or labels have."""


def commented_header(
    text: TextFile,
    body: list[Row],
    width: int,
    known: Set[str] = frozenset(),
    settle_doubt: Callable[[Row], bool] = lambda comment: False,
) -> Row | None:
    """Return the comment above the sample `body` that names its `width` columns, if there is one.

    A comment with as many words as there are columns may be prose. `settle_doubt` is asked about the last
    comment if it is such a one. `known` has ids of nodes, which show that a comment is a row that was put
    aside.
    """
    comments = text.comments_above(body[0].line)
    data = {cell for row in body for cell in row.cells}
    doubtful = None
    for line, comment in reversed(comments.items()):
        for separator, names in _readings(comment, text.delimiter, width):
            if named_ends(names):
                return Row(line, names)
            if _could_be_data(names, known, data):
                continue
            if _are_surely_names(names, comment, separator):
                return Row(line, names)
            if line == max(comments):
                doubtful = doubtful or Row(line, names)
    return doubtful if doubtful and settle_doubt(doubtful) else None


def _readings(comment: str, delimiter: str, width: int) -> Iterator[tuple[str, list[str]]]:
    """Yield each separator that splits a comment into `width` names, and the names.

    `savetxt` writes a header as it was typed, which need not be with the delimiter of the rows.
    """
    for separator in dict.fromkeys((delimiter, ",", "\t", ";", SPACES)):
        names = [name.strip('"') for name in split_line(comment.lstrip("#% "), separator)]
        if filled_length(names) == width:
            yield separator, names[:width]


def _could_be_data(names: list[str], known: Set[str], data: Set[str]) -> bool:
    """Tell whether a comment's cells hold numbers or nodes. Numbers that count the columns are names."""
    numbers = [name for name in names if is_number(name)]
    words = [name for name in names if name and not is_number(name)]
    if numbers:
        numbers_the_columns = len(numbers) > 1 and is_counter(numbers) and any(map(is_id_name, words))
        if not numbers_the_columns:
            return True
    return any(word in known or word in data for word in words)


def _are_surely_names(names: list[str], comment: str, separator: str) -> bool:
    """Tell whether the cells of a comment are set apart as no prose is, or are mostly usual for columns."""
    if separator != SPACES and f"{separator} " not in comment:
        return True
    usual = [name for name in names if _is_usual(name)]
    return two_kinds(names) is not None or 2 * len(usual) > len(names)


def _is_usual(name: str) -> bool:
    """Tell whether a word is one that columns are often called, such as weight, user_id or x0."""
    return (
        is_integer(name) or bool(_LIKE_A_VARIABLE.fullmatch(name)) or any(test(name) for test in _USUAL_NAMES)
    )
