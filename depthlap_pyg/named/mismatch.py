"""Signs that a table and a graph spell their ids differently."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .records import NamedEdges, Vectors, advice, as_real, counted, shown

_FEW_SHARED = 0.3
_FEWEST_IDS = 8  # Of a graph whose range or overlap says anything.
_MANY_NEW = 50  # Fewer may well be a batch of arrivals that know mostly each other.
_SAMPLE = 2000
_DECIMAL = re.compile(r"-?[0-9]+([.,][0-9]*([eE][+-]?[0-9]+)?|[eE]\+[0-9]+)")
_FILLER = re.compile(r"""["'\u2018-\u201f]|\.$| # .*|^\s+|\s+$|[\s_]+(?=\D)|(?<=\D)[\s_]+""")


def _as_integer(name: str) -> str:
    is_whole = _DECIMAL.fullmatch(name) and (number := float(name.replace(",", "."))).is_integer()
    return str(int(number)) if is_whole else name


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
    """The ends of a graph's edges that one table should have the rows of."""

    node: np.ndarray  # [ends]: positions among the graph's ids.
    opposite: np.ndarray  # [ends]: a number for the node at the same edge's other end.
    share_with_a_row: float  # Of all the edges, those with an end that has a row in any table.


def suspect_mismatch(
    table: Vectors, edges: NamedEdges, rows: np.ndarray, ends: Ends | None = None
) -> list[Suspicion]:
    """Look for signs that `table` and `edges` do not mean the same nodes by their ids.

    `rows` has the table's row for each of the graph's ids, or -1. `ends` are by default both ends of `edges`.
    """
    if ends is None:
        has_row = (rows[edges.index] >= 0).any(axis=0)
        share = float(has_row.mean()) if len(has_row) else 1.0
        ends = Ends(edges.index.T.ravel(), edges.index[::-1].T.ravel(), share)
    old = list(map(str, table.row_ids))
    found = [
        _respelled_ids(table, old, edges, rows),
        _shifted_ids(table, old, edges, rows, ends),
        _few_shared_ids(table, edges, rows, ends),
    ]
    return [suspicion for suspicion in found if suspicion is not None]


def _few_shared_ids(table: Vectors, edges: NamedEdges, rows: np.ndarray, ends: Ends) -> Suspicion | None:
    """Notice a graph and a table of which each is mostly about other nodes."""
    num_shared = int((rows >= 0).sum())
    if len(rows) < _FEWEST_IDS or not 0 < num_shared < _FEW_SHARED * min(len(table.x), len(rows)):
        return None
    sentence = (
        f"only {counted(num_shared, 'id')} of the {len(rows):,} in {edges.origin} are among the "
        f"{len(table.x):,} in {table.origin}."
    )
    return Suspicion(sentence, len(rows) - num_shared >= _MANY_NEW and ends.share_with_a_row < _FEW_SHARED)


def _respelled_ids(table: Vectors, old: list[str], edges: NamedEdges, rows: np.ndarray) -> Suspicion | None:
    """Notice new ids that are the table's, which are `old`, in another spelling."""
    new = [str(edges.ids[at]) for at in np.flatnonzero(rows < 0).tolist()]
    twins = _find_twins(new, old)
    if twins is None:
        return None
    # Among many names, a few are alike by chance. Those are two nodes if the graph has both, or if the table
    # tells such names apart itself.
    mentioned = {old[row] for row in rows[rows >= 0].tolist()}
    num_replaced = sum(name not in mentioned for name in twins.original_of.values())
    is_systematic = 2 * num_replaced >= len(new) or 10 * num_replaced >= len(rows)
    is_grave = (is_systematic or twins.respell is _as_integer) and not twins.are_told_apart
    return Suspicion(twins.sentence(edges.origin, table.origin), is_grave)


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


def _shifted_ids(
    table: Vectors, old: list[str], edges: NamedEdges, rows: np.ndarray, ends: Ends
) -> Suspicion | None:
    """Notice ids that start from another number, as from 1 and not 0, than the table's. Those are `old`."""
    try:
        in_table = [int(name) for name in old]
        in_graph = [int(str(name)) for name in edges.ids]
        lowest = min(in_graph)
    except ValueError:
        return None
    row_of = {number: row for row, number in enumerate(in_table)}
    most_shared = min(len(in_table), len(in_graph))
    before, error_before = likeness_in_groups(table.x, rows[ends.node], ends.opposite)
    for shift in sorted({1, -1, min(in_table) - lowest} - {0}, key=abs):
        moved = np.array([row_of.get(number + shift, -1) for number in in_graph])
        after, error_after = likeness_in_groups(table.x, moved[ends.node], ends.opposite)
        standard_errors = (after - before) / np.hypot(error_before, error_after)
        # The ranges alone prove nothing: a first row may be padding, or its node may have no edge.
        ranges_fit = lowest + shift == min(in_table) and (moved >= 0).sum() == most_shared > (rows >= 0).sum()
        rows_fit = standard_errors > 4 and (ranges_fit or after - before > 0.05)
        if rows_fit or (ranges_fit and abs(shift) == 1 and standard_errors > -3 and len(rows) >= _FEWEST_IDS):
            amount = "one" if abs(shift) == 1 else f"{abs(shift):,}"
            sentence = (
                f"the ids may be off by {amount}: those in {edges.origin} ({lowest} to {max(in_graph)}) "
                f"fit {table.origin} ({min(in_table)} to {max(in_table)}) better with {shift:+} added."
            )
            if table.ids is None:
                sentence += advice(table, "", " See --first-id and --target-first-id.")
            return Suspicion(sentence, bool(rows_fit))
    return None


def likeness_in_groups(x: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return how much more alike rows in one group are than others, by cosine, and the standard error.

    `rows` and `groups` have an entry for each edge, and a group is such as a user's items. Row -1 is none.
    """
    usable = np.flatnonzero(rows >= 0)[: 100 * _SAMPLE]
    usable = np.random.default_rng(0).permutation(usable)  # Rows next to each other are often alike.
    order = usable[np.argsort(groups[usable], kind="stable")]
    pairs = rows[np.stack([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]]
    pairs = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
    if pairs.shape[1] < 20:
        return 0.0, np.inf
    x = as_real(x)
    ends = x[pairs[:, :: pairs.shape[1] // _SAMPLE + 1]] - x[:: len(x) // _SAMPLE + 1].mean(0, np.float64)
    directions = ends / (np.linalg.norm(ends, axis=2, keepdims=True) + 1e-300)
    # In a table with a heavy tail, all short rows point from the mean to the origin, whoever's they are.
    directions -= directions.mean(axis=(0, 1))
    cosines = (directions[0] * directions[1]).sum(axis=1)
    return float(cosines.mean()), float(cosines.std() / np.sqrt(len(cosines))) + 1e-12
