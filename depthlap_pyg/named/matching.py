"""Join a table, a graph and features by their ids. Nodes are numbered by row: the old ones, then the new."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError, warn
from .mismatch import respelled, suspect_mismatch
from .records import NamedEdges, Vectors, counted, shown


@dataclass
class NumberedEdges:
    index: np.ndarray
    weight: np.ndarray | None

    def where(self, mask: np.ndarray) -> "NumberedEdges":
        return NumberedEdges(self.index[:, mask], None if self.weight is None else self.weight[mask])

    def among(self, count: int) -> "NumberedEdges":
        """The edges between the first `count` nodes."""
        return self.where((self.index.min(axis=0) >= 0) & (self.index.max(axis=0) < count))


@dataclass
class Matched:
    ids: list[Hashable]
    x: np.ndarray
    """The old rows."""
    edges: NumberedEdges
    old_edges: NumberedEdges
    """The graph to fit on."""
    features: Any
    """A row for each node, dense or sparse, or None."""
    first_id: int
    notes: list[str] = field(default_factory=list)


def as_text(name: Hashable) -> str:
    """What two ids must share to be one node: 7 is "7", and an accent is the same however it is encoded."""
    text = str(name)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def find_rows(wanted: Iterable[Hashable], ids: Sequence[Hashable]) -> np.ndarray:
    """The position in `ids` of each wanted id, or -1. An exact match comes before one as text."""
    exact = {name: row for row, name in enumerate(ids)}
    wanted = list(wanted)
    rows = np.array([exact.get(name, -1) for name in wanted], np.int64)
    if len(missing := np.flatnonzero(rows < 0)):
        loose = {as_text(name): row for row, name in enumerate(ids)}
        rows[missing] = [loose.get(as_text(wanted[at]), -1) for at in missing]
    return rows


def places_in_fit(ids: Sequence[Hashable], num_old: int, fitted: list[str] | None) -> np.ndarray:
    """Number nodes as the `fitted` names do, and the rest after those. A node that is gone leaves a gap."""
    if fitted is None:
        return np.arange(len(ids))
    place = find_rows(map(str, ids), fitted)
    if (place[:num_old] < 0).all():
        raise InputError(
            f"The model was fitted on other nodes, such as {shown(fitted[0])}, than those of "
            "this table. Fit one on this table."
        )
    _, first = np.unique(place, return_index=True)
    unseen = (place < 0) | ~np.isin(np.arange(len(place)), first)  # 1 and "1" may be two nodes in Python.
    place[unseen] = len(fitted) + np.arange(unseen.sum())
    return place


def match(
    table: Vectors,
    edges: NamedEdges,
    old_edges: NamedEdges | None = None,
    features: Vectors | None = None,
    first_id: int | None = None,
) -> Matched:
    """Nodes of the graph without a vector are new. A table without ids numbers its rows from `first_id`."""
    first_id = edges.first_id if first_id is None else first_id
    old_ids = range(first_id, first_id + len(table.x)) if table.ids is None else table.ids
    rows = _rows_in_table(table, old_ids, edges)
    if table.ids is None:
        ids = _continue_numbering(table, edges, rows, first_id)
    else:
        ids = [*old_ids, *_append_new(edges, rows, len(old_ids))]
    grown = NumberedEdges(rows[edges.index], edges.weight)
    matched = Matched(ids, table.x, grown, grown.among(len(old_ids)), None, first_id)
    if table.ids is None and first_id:
        matched.notes.append(f"{table.origin} has no ids, so its first row is node {first_id}")
    if old_edges is not None:
        old = NumberedEdges(_rows_in_table(table, old_ids, old_edges)[old_edges.index], old_edges.weight)
        matched.old_edges = old.among(len(old_ids))
        if _only_arrivals(matched):
            whole = NumberedEdges(find_rows(old_edges.ids, ids)[old_edges.index], old_edges.weight)
            matched.edges = _joined(whole.among(len(ids)), grown)
            matched.notes.append(
                f"{edges.origin} lacks most edges of {old_edges.origin}, so they were added to it"
            )
    if features is not None:
        matched.features = _features_by_row(features, matched, table)
    return matched


def _rows_in_table(table: Vectors, old_ids: Sequence[Hashable], edges: NamedEdges) -> np.ndarray:
    rows = find_rows(edges.ids, old_ids)
    suspicions = suspect_mismatch(table, old_ids, edges, rows)
    if len(rows) and (rows < 0).all():
        numbered = (
            f" (it has no ids, so its rows are numbered from {old_ids[0]})" if table.ids is None else ""
        )
        raise InputError(
            f"No id is shared by {edges.origin}, with ids like {_examples(edges.ids)}, and "
            f"{table.origin}, with ids like {_examples(old_ids)}{numbered}. "
            + (f"Suspected mismatch: {suspicions[0]} " if suspicions else "")
            + "Spell the ids alike in both."
        )
    for suspicion in suspicions:
        warn(f"Suspected mismatch: {suspicion}")
    return rows


def _examples(ids: Sequence[Hashable]) -> str:
    return ", ".join(map(shown, ids[:3]))


def _append_new(edges: NamedEdges, rows: np.ndarray, num_old: int) -> list[Hashable]:
    """Give each id without a row the next one, in `rows`, and return those ids."""
    new: dict[str, tuple[int, Hashable]] = {}
    for at in np.flatnonzero(rows < 0).tolist():
        name = edges.ids[at]
        rows[at] = new.setdefault(as_text(name), (num_old + len(new), name))[0]
    return [name for _, name in new.values()]


def _continue_numbering(table: Vectors, edges: NamedEdges, rows: np.ndarray, first_id: int) -> list[Hashable]:
    """As `_append_new`, where an id is a row's number. Numbers that no edge mentions are nodes too."""
    most = len(table.x) + len(rows) + edges.index.shape[1]
    for at in np.flatnonzero(rows < 0).tolist():
        name = edges.ids[at]
        text = str(int(name)) if isinstance(name, float) and name.is_integer() else str(name)
        row = int(text) - first_id if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else -1
        if not 0 <= row < most:
            raise InputError(
                f"{table.origin} has no ids, so its {len(table.x):,} rows are nodes {first_id} to "
                f"{first_id + len(table.x) - 1} and new nodes must count on from there, but {edges.origin} "
                f"has the id {shown(name)}. Give the table ids, or renumber the new nodes."
            )
        rows[at] = row
    return list(range(first_id, first_id + max(len(table.x), int(rows.max(initial=-1)) + 1)))


def _pair_keys(edges: NumberedEdges, count: int) -> np.ndarray:
    return edges.index.min(axis=0) * count + edges.index.max(axis=0)


def _only_arrivals(matched: Matched) -> bool:
    old, grown = (_pair_keys(edges, len(matched.ids)) for edges in (matched.old_edges, matched.edges))
    return bool(2 * np.isin(old, grown).sum() < len(old))


def _joined(old: NumberedEdges, arrivals: NumberedEdges) -> NumberedEdges:
    """Both sets of edges. A pair that is in both has the weight that arrived."""
    count = int(max(old.index.max(initial=0), arrivals.index.max(initial=0))) + 1
    parts = (old.where(~np.isin(_pair_keys(old, count), _pair_keys(arrivals, count))), arrivals)
    weights = [np.ones(part.index.shape[1]) if part.weight is None else part.weight for part in parts]
    return NumberedEdges(np.concatenate([part.index for part in parts], axis=1), np.concatenate(weights))


def _features_by_row(features: Vectors, matched: Matched, table: Vectors) -> Any:
    if features.ids is None:
        ids: Sequence[Hashable] = range(matched.first_id, matched.first_id + features.x.shape[0])
        if table.ids is not None:
            matched.notes.append(f"{features.origin} has no ids, so its first row is node {matched.first_id}")
    else:
        ids = features.ids
    rows = find_rows(matched.ids, ids)
    lacking = [str(matched.ids[at]) for at in np.flatnonzero(rows < 0).tolist()]
    if lacking:
        twins = respelled(lacking, list(map(str, ids)), "the graph", features.origin)
        message = (
            f"{features.origin}, with ids like {_examples(ids)}, has no row for {len(lacking):,} of "
            f"{counted(len(rows), 'node')}, such as {_examples(lacking)}."
            + (f" Suspected mismatch: {twins}" if twins else "")
        )
        # Without ids, a node that has no row means that the rows are not numbered as assumed.
        if features.ids is None or (rows[: len(matched.x)] < 0).all():
            raise InputError(f"{message} Give each row the id of its node, spelled as in the graph.")
        warn(f"{message} Their features count as zeros.")
    return take_rows(features.x, rows).astype(np.float32, copy=False)


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Rows of a dense or sparse table, with zeros for row -1."""
    taken = table[rows]
    if isinstance(taken, np.ndarray):
        taken[rows < 0] = 0
    else:
        taken.data[np.repeat(rows < 0, np.diff(taken.indptr))] = 0
    return taken
