"""Signs that a table and a graph spell their ids differently."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from .records import NamedEdges, Vectors, as_real, counted, shown

_FEW_SHARED = 0.3
_SAMPLED_EDGES = 2000
_DECIMAL = re.compile(r"-?[0-9]+([.,][0-9]*([eE][+-]?[0-9]+)?|[eE]\+[0-9]+)")
_FILLER = re.compile(r"""["'\u2018-\u201f]|\.$| # .*|^\s+|\s+$|[\s_]+(?=\D)|(?<=\D)[\s_]+""")

_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "by letter case": str.casefold,
    "as 1.0 does from 1": lambda name: _as_integer(name) if _DECIMAL.fullmatch(name) else name,
    "by leading zeros": lambda name: name.lstrip("0") if name.isdecimal() else name,
    "by punctuation, spaces or typography": lambda name: _FILLER.sub("", unicodedata.normalize("NFKC", name)),
}


def suspect_mismatch(
    table: Vectors, old_ids: Sequence[Hashable], edges: NamedEdges, rows: np.ndarray
) -> list[str]:
    """A sentence for each suspicion. `rows` has the table's row for each of the graph's ids, or -1."""
    shared = int((rows >= 0).sum())
    old = list(map(str, old_ids))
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
    if not missing:
        return None
    for how, respell in _RESPELLINGS.items():
        spelling = {respell(name): name for name in present}
        if twins := [name for name in missing if respell(name) in spelling]:
            return (
                f"{counted(len(twins), 'id')} in {origin} and in {other} differ only {how}, such as "
                f"{shown(twins[0])} and {shown(spelling[respell(twins[0])])}, so they count as two nodes."
            )
    return None


def _as_integer(name: str) -> str:
    try:
        number = float(name.replace(",", "."))
    except ValueError:
        return name
    return str(int(number)) if number.is_integer() else name


def _shifted(table: Vectors, old: list[str], edges: NamedEdges, rows: np.ndarray) -> str | None:
    """Look for ids counted from 0 on one side and from 1 on the other."""
    try:
        ours, theirs = (np.array([int(str(name)) for name in ids], np.int64) for ids in (old, edges.ids))
    except (ValueError, OverflowError):
        return None
    if not len(theirs):
        return None
    for shift in (1, -1):
        moved = _rows_of(theirs + shift, ours)
        lined_up = (
            theirs.min() + shift == ours.min()
            and (moved >= 0).sum() == min(len(ours), len(theirs)) > (rows >= 0).sum()
        )
        gain = _gain_in_likeness(as_real(table.x), edges.index, rows, moved)
        if gain > 4 or (lined_up and gain > -3):
            remedy = " --first-id sets the id of a table's first row." if table.ids is None else ""
            return (
                f"the ids may be off by one: those in {edges.origin} ({theirs.min()} to {theirs.max()}) "
                f"fit {table.origin} ({ours.min()} to {ours.max()}) better with {shift:+} added.{remedy}"
            )
    return None


def _rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    order = np.argsort(ids)
    rows = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)


def _gain_in_likeness(x: np.ndarray, index: np.ndarray, rows: np.ndarray, moved: np.ndarray) -> float:
    """By how many standard errors the cosine between linked nodes rises when `moved` replaces `rows`."""
    usable = np.flatnonzero(((rows >= 0) & (moved >= 0))[index].all(axis=0) & (index[0] != index[1]))
    if len(usable) < 20:
        return 0.0
    pairs = np.unique(np.sort(index[:, usable[:: len(usable) // _SAMPLED_EDGES + 1]], axis=0), axis=1)
    before, after = _cosines(x, rows[pairs]), _cosines(x, moved[pairs])
    gain = after - before
    # Where neighbours do not look alike in either reading, as in a two-sided graph, the test knows nothing.
    if max(before.mean(), after.mean()) < 0.1 or abs(gain.mean()) < 0.05:
        return 0.0
    return float(gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(gain)))


def likeness_in_groups(x: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The mean cosine between rows in one group, such as a user's items, and its standard error.

    `rows` and `groups` have an entry for each edge. Row -1 is none.
    """
    usable = np.flatnonzero(rows >= 0)[: 100 * _SAMPLED_EDGES]
    usable = np.random.default_rng(0).permutation(usable)  # Rows next to each other are often alike.
    order = usable[np.argsort(groups[usable], kind="stable")]
    first, second = order[:-1:2], order[1::2]
    pairs = rows[np.stack([first, second])[:, (groups[first] == groups[second])]]
    pairs = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
    if pairs.shape[1] < 20:
        return 0.0, np.inf
    cosines = _cosines(as_real(x), pairs[:, :: pairs.shape[1] // _SAMPLED_EDGES + 1])
    return float(cosines.mean()), float(cosines.std() / np.sqrt(len(cosines)))


def _cosines(x: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    ends = x[pairs] - x[:: len(x) // _SAMPLED_EDGES + 1].mean(axis=0, dtype=np.float64)
    return (ends[0] * ends[1]).sum(axis=1) / (np.linalg.norm(ends, axis=2).prod(axis=0) + 1e-300)
