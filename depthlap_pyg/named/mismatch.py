"""Signs that a table does not go with a graph: it is respelled, shifted, swapped or transposed."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .records import SIDES, Ids, NamedEdges, Vectors, advice, as_real, counted, find_rows, shown

_FEW_SHARED = 0.3
_FEWEST_IDS = 8  # Of a graph whose range or overlap says anything.
_MANY_NEW = 50  # Fewer may well be a batch of arrivals that know mostly each other.
_SAMPLE = 2000
_FEWEST_PAIRS = 20
_SURE = 4  # Standard errors.
_DECIMAL = re.compile(r"-?[0-9]+([.,][0-9]*([eE][+-]?[0-9]+)?|[eE]\+[0-9]+)")
_FILLER = re.compile(r"""["'\u2018-\u201f]|\.$| # .*|^\s+|\s+$|[\s_]+(?=\D)|(?<=\D)[\s_]+""")


def _as_integer(name: str) -> str:
    """Return "1" for "1.0", "1,0" or "1e+0", and any other name as it is."""
    if not _DECIMAL.fullmatch(name):
        return name
    number = float(name.replace(",", "."))
    return str(int(number)) if number.is_integer() else name


_RESPELLINGS: dict[str, Callable] = {
    "by letter case": str.casefold,
    "as 1.0 does from 1": _as_integer,
    "by leading zeros": lambda name: name.lstrip("0") if name.isdecimal() else name,
    "by punctuation, spaces or typography": lambda name: _FILLER.sub("", unicodedata.normalize("NFKC", name)),
}


class Suspicion(NamedTuple):
    sentence: str
    is_grave: bool  # Whether a mistake is likelier than not, so that the call must not simply go on.


class Ends(NamedTuple):
    """The ends of a graph's edges that one table should have the rows of: all, or those on one side."""

    ids: Ids  # Their distinct names.
    node: np.ndarray  # [2, E], or [1, E] for one of two sides: each end's position in `ids`.
    opposite: np.ndarray  # In the same shape, a number for the node at the same edge's other end.
    origin: str

    @classmethod
    def by_side(cls, edges: NamedEdges, num_sides: int) -> list["Ends"]:
        """Return the ends of `edges` for each table. With two, the graph's ids list the sources first."""
        if num_sides == 1:
            return [cls(edges.ids, edges.index, edges.index[::-1], edges.origin)]
        sources = edges.names_on(0)
        heads, tails = np.split(edges.index, 2)
        return [
            cls(sources, heads, tails, f"the {SIDES[0]}s of {edges.origin}"),
            cls(edges.names_on(1), tails - len(sources), heads, f"the {SIDES[1]}s of {edges.origin}"),
        ]

    def likeness(self, x: np.ndarray, rows: np.ndarray) -> "Likeness":
        """Measure the rows of `x` whose nodes share a neighbour. `rows` has each id's row, or -1."""
        return _likeness_in_groups(x, rows[self.node].T.ravel(), self.opposite.T.ravel())


class Likeness(NamedTuple):
    """How much more alike some pairs of rows are than others, by cosine."""

    mean: float
    error: float  # The standard one, which is infinite if there are too few pairs.


def suspect_mismatch(
    table: Vectors, ends: Ends, rows: np.ndarray, share_with_a_row: float
) -> list[Suspicion]:
    """Look for signs that `table` and the `ends` of a graph's edges do not mean the same nodes by their ids.

    `rows` has the table's row for each of those ids, or -1. `share_with_a_row` is that of the edges with an
    end that has a row in any table.
    """
    old = list(map(str, table.row_ids))
    found = [
        respelled_ids(old, table.origin, ends, rows),
        _shifted_ids(table, old, ends, rows),
        _few_shared_ids(table, ends, rows, share_with_a_row),
    ]
    return [suspicion for suspicion in found if suspicion is not None]


def sign_of_swap(tables: Sequence[Vectors], edges: NamedEdges) -> str:
    """Return why the two `tables` seem to belong to each other's side of `edges`, or "" if they do not."""
    sides = Ends.by_side(edges, 2)
    own = [find_rows(ends.ids, table.row_ids) for table, ends in zip(tables, sides, strict=True)]
    nothing_matches = all((rows[ends.node] < 0).all() for rows, ends in zip(own, sides, strict=True))
    for side, table in enumerate(tables):
        other = sides[1 - side]
        rows_of_other = find_rows(other.ids, table.row_ids)
        if nothing_matches and (rows_of_other[other.node] >= 0).any():
            return f"the ids of {table.origin} occur only among {other.origin}."
        given = sides[side].likeness(table.x, own[side])
        swapped = other.likeness(table.x, rows_of_other)
        if swapped.mean - 2 * max(given.mean, 0) > max(_SURE * np.hypot(given.error, swapped.error), 0.02):
            return f"the vectors of {table.origin} fit {other.origin} better than its {SIDES[side]}s."
    return ""


def may_be_transposed(x: np.ndarray, ends: Ends) -> bool:
    """Whether the shape of `x` allows it. Most tables have far fewer columns than rows, or than nodes."""
    num_rows, num_columns = x.shape
    return num_rows > 0 and (num_columns > num_rows or 2 * num_columns >= len(ends.ids))


def columns_fit_better(table: Vectors, column_ids: Ids, ends: Ends, shape_tells: bool = True) -> bool:
    """Whether the columns of a dense `table`, as the nodes `column_ids`, fit the `ends` better than its rows.

    If `shape_tells`, it is enough that the graph has about as many nodes as the table has columns.
    """
    num_rows, num_columns = table.x.shape
    column_of_node = find_rows(ends.ids, column_ids)
    given = ends.likeness(table.x, find_rows(ends.ids, table.row_ids))
    transposed = ends.likeness(np.ascontiguousarray(table.x.T), column_of_node)
    rows_can_be_judged = bool(np.isfinite(given.error))
    error = np.hypot(transposed.error, given.error if rows_can_be_judged else 0)
    if transposed.mean - 2 * max(given.mean, 0) > _SURE * error:
        return num_columns > num_rows or rows_can_be_judged
    columns_reached = int(column_of_node.max(initial=-1)) + 1
    spans_the_columns = columns_reached > 2 * num_rows and columns_reached >= 0.9 * num_columns
    return shape_tells and spans_the_columns and not given.mean > _SURE * given.error


def _few_shared_ids(
    table: Vectors, ends: Ends, rows: np.ndarray, share_with_a_row: float
) -> Suspicion | None:
    """Notice a graph and a table of which each is mostly about other nodes."""
    num_shared = int((rows >= 0).sum())
    if len(rows) < _FEWEST_IDS or not 0 < num_shared < _FEW_SHARED * min(len(table.x), len(rows)):
        return None
    sentence = (
        f"only {counted(num_shared, 'id')} of the {len(rows):,} in {ends.origin} are among the "
        f"{len(table.x):,} in {table.origin}."
    )
    return Suspicion(sentence, len(rows) - num_shared >= _MANY_NEW and share_with_a_row < _FEW_SHARED)


def respelled_ids(old: list[str], origin: str, ends: Ends, rows: np.ndarray) -> Suspicion | None:
    """Notice ids of `ends` that are the `old` ones of `origin` in another spelling.

    `rows` has each id's place in `old`, or -1.
    """
    new = [str(ends.ids[at]) for at in np.flatnonzero(rows < 0).tolist()]
    twins = _find_twins(new, old)
    if twins is None:
        return None
    # Among many names, a few are alike by chance. Those are two nodes if the graph has both, or if the table
    # tells such names apart itself.
    mentioned = {old[row] for row in rows[rows >= 0].tolist()}
    num_replaced = sum(name not in mentioned for name in twins.original_of.values())
    is_systematic = 2 * num_replaced >= len(new) or 10 * num_replaced >= len(rows)
    is_grave = (is_systematic or twins.respell is _as_integer) and not twins.are_told_apart
    return Suspicion(twins.sentence(ends.origin, origin), is_grave)


class _Twins(NamedTuple):
    """Ids that one list lacks, and has in another spelling."""

    how: str
    respell: Callable[[str], str]
    original_of: dict[str, str]
    are_told_apart: bool  # Whether that list has ids of its own that differ only so.

    def sentence(self, origin: str, other: str) -> str:
        twin, original = next(iter(self.original_of.items()))
        return (
            f"{counted(len(self.original_of), 'id')} in {origin} and in {other} differ only {self.how}, such "
            f"as {shown(twin)} and {shown(original)}, so they count as two nodes."
        )


def _find_twins(missing: list[str], present: list[str]) -> _Twins | None:
    """Return the `missing` ids that are `present` under the first respelling that finds any."""
    if not missing:
        return None
    for how, respell in _RESPELLINGS.items():
        by_spelling = {respell(name): name for name in present}
        original_of = {name: by_spelling[respell(name)] for name in missing if respell(name) in by_spelling}
        if original_of:
            return _Twins(how, respell, original_of, are_told_apart=len(by_spelling) < len(present))
    return None


def respelled(missing: list[str], present: list[str], origin: str, other: str) -> str | None:
    """Say so if `missing` ids of `origin` are among the `present` ones of `other`, in another spelling."""
    twins = _find_twins(missing, present)
    return None if twins is None else twins.sentence(origin, other)


def _shifted_ids(table: Vectors, old: list[str], ends: Ends, rows: np.ndarray) -> Suspicion | None:
    """Notice ids that start from another number, as from 1 and not 0, than the table's. Those are `old`."""
    try:
        in_table = [int(name) for name in old]
        in_graph = [int(str(name)) for name in ends.ids]
        lowest = min(in_graph)
    except ValueError:
        return None
    row_of = {number: row for row, number in enumerate(in_table)}
    most_shared = min(len(in_table), len(in_graph))
    before = ends.likeness(table.x, rows)
    for shift in sorted({1, -1, min(in_table) - lowest} - {0}, key=abs):
        moved = np.array([row_of.get(number + shift, -1) for number in in_graph])
        after = ends.likeness(table.x, moved)
        gain = after.mean - before.mean
        standard_errors = gain / np.hypot(before.error, after.error)
        # The ranges alone prove nothing: a first row may be padding, or its node may have no edge.
        ranges_fit = lowest + shift == min(in_table) and (moved >= 0).sum() == most_shared > (rows >= 0).sum()
        rows_fit = standard_errors > _SURE and (ranges_fit or gain > 0.05)
        if rows_fit or (ranges_fit and abs(shift) == 1 and standard_errors > -3 and len(rows) >= _FEWEST_IDS):
            amount = "one" if abs(shift) == 1 else f"{abs(shift):,}"
            sentence = (
                f"the ids may be off by {amount}: those in {ends.origin} ({lowest} to {max(in_graph)}) "
                f"fit {table.origin} ({min(in_table)} to {max(in_table)}) better with {shift:+} added."
            )
            if table.ids is None:
                sentence += advice(table, "", " See --first-id and --target-first-id.")
            return Suspicion(sentence, bool(rows_fit))
    return None


def _likeness_in_groups(x: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> Likeness:
    """Measure pairs of rows of `x` that are in one group.

    `rows` and `groups` have an entry for each edge, and a group is such as a user's items. Row -1 is none.
    """
    usable = np.flatnonzero(rows >= 0)[: 100 * _SAMPLE]
    usable = np.random.default_rng(0).permutation(usable)  # Rows next to each other are often alike.
    order = usable[np.argsort(groups[usable], kind="stable")]
    pairs = rows[np.stack([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]]
    pairs = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
    if pairs.shape[1] < _FEWEST_PAIRS:
        return Likeness(0.0, np.inf)
    x = as_real(x)
    ends = x[pairs[:, :: pairs.shape[1] // _SAMPLE + 1]] - x[:: len(x) // _SAMPLE + 1].mean(0, np.float64)
    directions = ends / (np.linalg.norm(ends, axis=2, keepdims=True) + 1e-300)
    # In a table with a heavy tail, all short rows point from the mean to the origin, whoever's they are.
    directions -= directions.mean(axis=(0, 1))
    cosines = (directions[0] * directions[1]).sum(axis=1)
    return Likeness(float(cosines.mean()), float(cosines.std() / np.sqrt(len(cosines))) + 1e-12)
