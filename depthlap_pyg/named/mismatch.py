"""Signs that a table and a graph spell their ids differently."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from .records import NamedEdges, Vectors, as_real, counted, shown

_FEW_SHARED = 0.3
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


def suspect_mismatch(table: Vectors, edges: NamedEdges, rows: np.ndarray) -> list[str]:
    """A sentence for each suspicion. `rows` has the table's row for each of the graph's ids, or -1."""
    shared = int((rows >= 0).sum())
    old = list(map(str, table.row_ids))
    new = [str(edges.ids[at]) for at in np.flatnonzero(rows < 0).tolist()]
    found = [respelled(new, old, edges.origin, table.origin), _shifted(table, old, edges, rows)]
    if 0 < shared < _FEW_SHARED * min(len(old), len(rows)):
        found.append(
            f"only {counted(shared, 'id')} of the {len(rows):,} in {edges.origin} are among the "
            f"{len(old):,} in {table.origin}."
        )
    return [sentence for sentence in found if sentence]


def respelled(missing: list[str], present: list[str], origin: str, other: str) -> str | None:
    """Say so if ids that `other` lacks are there in another spelling."""
    for how, respell in _RESPELLINGS.items() if missing else ():
        spelling = {respell(name): name for name in present}
        if twins := [name for name in missing if respell(name) in spelling]:
            return (
                f"{counted(len(twins), 'id')} in {origin} and in {other} differ only {how}, such as "
                f"{shown(twins[0])} and {shown(spelling[respell(twins[0])])}, so they count as two nodes."
            )
    return None


def _shifted(table: Vectors, old: list[str], edges: NamedEdges, rows: np.ndarray) -> str | None:
    """Look for ids counted from 0 on one side and from 1 on the other."""
    try:
        ours, theirs = ([int(str(name)) for name in ids] for ids in (old, edges.ids))
        low, high, row_of = min(theirs), max(theirs), {number: row for row, number in enumerate(ours)}
    except ValueError:
        return None
    ends, to, most = edges.index.T.ravel(), edges.index[::-1].T.ravel(), min(len(ours), len(theirs))
    for shift in (1, -1):
        moved = np.array([row_of.get(number + shift, -1) for number in theirs])
        lined_up = low + shift == min(ours) and (moved >= 0).sum() == most > (rows >= 0).sum()
        (before, error), (after, later) = (likeness_in_groups(table.x, r[ends], to) for r in (rows, moved))
        gain = (after - before) / np.hypot(error, later) if abs(after - before) > 0.05 else 0
        if gain > 4 or (lined_up and gain > -3):
            remedy = " See --first-id and --target-first-id." * (table.ids is None)
            return (
                f"the ids may be off by one: those in {edges.origin} ({low} to {high}) "
                f"fit {table.origin} ({min(ours)} to {max(ours)}) better with {shift:+} added.{remedy}"
            )
    return None


def likeness_in_groups(x: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The mean cosine between rows in one group, such as a user's items, and its standard error.

    `rows` and `groups` have an entry for each edge. Row -1 is none.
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
    cosines = (ends[0] * ends[1]).sum(axis=1) / (np.linalg.norm(ends, axis=2).prod(axis=0) + 1e-300)
    return float(cosines.mean()), float(cosines.std() / np.sqrt(len(cosines))) + 1e-12
