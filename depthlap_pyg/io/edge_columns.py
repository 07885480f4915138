"""Which columns of a table hold an edge's ends and its weight."""

import re
from collections.abc import Set
from typing import NamedTuple

from ..errors import InputError
from ..named.headers import WEIGHT, named_ends, named_weight, plain
from ..named.records import EdgeOptions
from .columns import find_column, is_counter, is_index_name, listed
from .numbers import is_integer, is_number, mostly_numbers, to_number
from .source import Source

_ROW_NUMBER = re.compile(r"(edge|link|row)?(id|no|nr|number)?")


class EdgeColumns(NamedTuple):
    source: int
    target: int
    weight: int | None

    def describe(self, names: list[str]) -> str:
        weights = "no weights" if self.weight is None else f"weights in column {listed([self.weight], names)}"
        return f"ends in columns {listed([self.source, self.target], names)}, {weights}"


def choose_edge_columns(
    names: list[str], sample: list[list[str]], known: Set[str], source: Source, options: EdgeOptions
) -> EdgeColumns:
    """`sample` has some cells of each column, and `known` the ids that have a vector."""
    if len(names) < 2:
        raise InputError(
            f"{source.name}: has one column, and an edge needs two. Separate its ends with a comma, "
            "a semicolon, a tab or spaces."
        )
    if options.endpoints:
        first, second = (find_column(end, names, "--endpoints", source.name) for end in options.endpoints)
        if first == second:
            raise InputError(f"{source.name}: --endpoints names one column twice.")
    else:
        first, second = named_ends(names) or _guess_ends(names, sample, known, source, options)
    rest = [c for c in range(len(names)) if c not in (first, second) and any(sample[c])]
    rest = [c for c in rest if not (c < first and is_index_name(names[c]))]

    if options.unweighted:
        return EdgeColumns(first, second, None)
    if options.weights is not None:
        weight = find_column(options.weights, names, "--weights", source.name)
        if weight in (first, second):
            raise InputError(
                f"{source.name}: --weights names column {weight + 1}, which holds an edge's end."
            )
        return EdgeColumns(first, second, weight)

    if any(names):
        found = named_weight(["" if c in (first, second) else name for c, name in enumerate(names)])
        if found is not None and not WEIGHT.fullmatch(plain(names[found])):
            found = found if mostly_numbers(sample[found]) else None
            if found is not None:
                source.notes.append(f"took column {listed([found], names)} for weights (see --weights)")
    else:
        found = _guess_weight(rest[0], sample, source) if rest else None
    if ignored := [c for c in rest if c != found]:
        hint = " (see --weights)" if found is None else ""
        source.notes.append(f"ignored column {listed(ignored, names)}{hint}")
    return EdgeColumns(first, second, found)


def _guess_ends(
    names: list[str], sample: list[list[str]], known: Set[str], source: Source, options: EdgeOptions
) -> tuple[int, int]:
    if other := _other_shape(names, sample, known, options):
        raise InputError(
            f"{source.name}: looks like {other}. If a row is one edge, name its ends with --endpoints."
        )
    if any(names):
        weight = named_weight(names)
        free = [c for c, name in enumerate(names) if c != weight and not is_index_name(name)]
        if len(free) > 2 and (
            (_ROW_NUMBER.fullmatch(plain(names[free[0]])) and is_counter(sample[free[0]]))
            or _starts_with_index([sample[c] for c in free], known)
        ):
            free.pop(0)
        lone_end = any(plain(name) in ("source", "target") for name in names) and len(names) > 2
        if len(free) < 2 or (lone_end and known.isdisjoint(sample[free[1]])):
            raise InputError(
                f"{source.name}: cannot find the two ends of an edge among the columns "
                f"{listed(range(len(names)), names)}. Name them with --endpoints."
            )
    else:
        free = list(range(len(names)))[len(names) > 2 and _starts_with_index(sample, known) :]
    if len(names) == 2:
        return 0, 1

    def has_known(column: int) -> bool:
        return not known.isdisjoint(sample[column])

    first, second, *others = free
    named_others = [c for c in others if has_known(c) and not mostly_numbers(sample[c])]
    if named_others and not (has_known(first) and has_known(second) and (any(names) or options.layout)):
        raise InputError(
            f"{source.name}: column {listed(named_others[:1], names)} holds ids of nodes too. Name the two "
            "ends of an edge with --endpoints, or pass --edge-layout adjacency if a row is a node and its "
            "neighbours."
        )
    if first or any(names):
        source.notes.append(f"took columns {listed([first, second], names)} for the ends (see --endpoints)")
    elif len(set(sample[0])) == len(sample[0]) and all(map(is_integer, sample[2])) and not options.layout:
        source.notes.append(
            "took each row for one edge; pass --edge-layout adjacency if it is a node and its neighbours, "
            "or --endpoints 2,3 if column 1 numbers the rows"
        )
    return first, second


def _other_shape(
    names: list[str], sample: list[list[str]], known: Set[str], options: EdgeOptions
) -> str | None:
    """Recognise tables in which a row is not an edge."""
    rows = [list(row) for row in zip(*sample, strict=True)]
    labelled = len(rows) > 2 and names[1 : len(rows) + 1] == sample[0]
    symmetric = (
        len(rows) > 2 and rows == sample and all(row[at] in ("0", "0.0") for at, row in enumerate(rows))
    )
    if labelled or symmetric:
        return "an adjacency matrix. Save it as a list of edges, or with scipy.sparse.save_npz"
    if any(names) or len(names) < 4 or options.layout:
        return None
    nodes = {*sample[0], *known}
    distinct = all(len(set(row)) == len(row) for row in [*rows, sample[0]])
    if distinct and all(nodes.issuperset(column) for column in sample):
        return "an adjacency list. If it is one, pass --edge-layout adjacency"
    if len(names) > 5 and all(map(mostly_numbers, sample)):
        return f"a matrix of {len(names):,} columns. Give each edge a row, or pass --edge-layout adjacency"
    return None


def _starts_with_index(sample: list[list[str]], known: Set[str]) -> bool:
    """Tell `0,alice,bob` from a tree's `0,parent,weight`."""
    counter, second, third = sample[:3]
    if not is_counter(counter):
        return False
    if not mostly_numbers(third):
        return not mostly_numbers(second)
    ends = {*second, *third}
    alike = all(map(is_integer, ends)) and 2 * len(set(third)) >= len(set(second))
    return alike and len(counter) > len(ends) and known.isdisjoint(set(counter) - ends)


def _guess_weight(column: int, sample: list[list[str]], source: Source) -> int | None:
    if not mostly_numbers(sample[column]):
        return None
    numbers = [to_number(cell) for cell in sample[column] if is_number(cell)]
    years = all(number.is_integer() and 1800 <= number <= 2100 for number in numbers)
    # From 1e7 up: dates written as 20240131, and seconds since 1970.
    if numbers and (years or min(numbers) >= 1e7):
        source.notes.append(
            f"took column {column + 1} for times; pass --weights {column + 1} if it holds weights"
        )
        return None
    source.notes.append(
        f"took column {column + 1} for weights; pass --weights none if it holds something else"
    )
    return column
