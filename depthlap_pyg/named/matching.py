"""Join a table, a graph and features by their ids. Nodes are numbered by row: the old ones, then the new."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from ..errors import InputError, warn
from .headers import two_kinds
from .kinds import TWO_SIDED
from .mismatch import respelled, suspect_mismatch
from .records import NamedEdges, SideId, Vectors, counted, shown


@dataclass
class NumberedEdges:
    index: np.ndarray
    weight: np.ndarray | None
    relation: np.ndarray | None = None

    def where(self, mask: np.ndarray) -> "NumberedEdges":
        weight, relation = (None if v is None else v[mask] for v in (self.weight, self.relation))
        return NumberedEdges(self.index[:, mask], weight, relation)

    def among(self, count: int) -> "NumberedEdges":
        """The edges between the first `count` nodes."""
        return self.where((self.index.min(axis=0) >= 0) & (self.index.max(axis=0) < count))


@dataclass
class Matched:
    ids: list[Hashable]
    x: np.ndarray
    """The old rows."""
    num_fitted: int
    """The first nodes, on which a model is fitted: the old ones, and then those of a side without a table."""
    edges: NumberedEdges
    old_edges: NumberedEdges
    """The graph to fit on."""
    first_id: int
    features: Any = None
    """A row for each node, dense or sparse."""
    node_type: np.ndarray | None = None
    """Each node's side, if there are two. The ids are then `SideId`s."""
    feature_widths: Sequence[int] = (0, 0)
    """With two sides, the columns of `features` that each has."""
    relation_names: list[Hashable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: Sequence[Vectors] = ()
    """As they were given: one, or one for each side."""

    def names_on(self, side: int) -> list[Hashable]:
        """The nodes of one table, old and then new, as the caller spelled them."""
        if self.node_type is None:
            return self.ids
        return [node.name for node in cast(list[SideId], self.ids) if node.side == side]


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


def known_ids(tables: Iterable[Vectors], first_id: int = 0) -> set[str]:
    """The ids that have a vector, as text."""
    return {str(name) for t in tables for name in (range(len(t.x) + first_id) if t.ids is None else t.ids)}


def match(
    table: Vectors,
    edges: NamedEdges,
    old_edges: NamedEdges | None = None,
    features: Vectors | None = None,
    first_id: int | None = None,
) -> Matched:
    """Nodes of the graph without a vector are new. A table without ids numbers its rows from `first_id`."""
    first_id = edges.first_id if first_id is None else first_id
    ids, rows = number_nodes(table, edges, first_id)
    if old_edges is not None:
        _rows_in_table(table, ids[: len(table.x)], old_edges)
    if two_kinds(edges.end_names) and (rows[edges.index] >= len(table.x)).all(axis=1).any():
        warn(f"{edges.origin} has the columns {_examples(edges.end_names)}, read as one kind. {TWO_SIDED}")
    matched = joined_with_graphs(ids, table.x, len(table.x), rows, edges, old_edges, first_id)
    matched.tables = [table]
    if table.ids is None and first_id:
        matched.notes.append(f"{table.origin} has no ids, so its first row is node {first_id}")
    if features is not None:
        matched.features = features_by_row(features, ids, table, matched)
    return matched


def number_nodes(
    table: Vectors, edges: NamedEdges, first_id: int, must_share: bool = True
) -> tuple[list[Hashable], np.ndarray]:
    """The ids of the table and then the new ones, and the position among them of each of the graph's ids."""
    old_ids = range(first_id, first_id + len(table.x)) if table.ids is None else table.ids
    rows = _rows_in_table(table, old_ids, edges, must_share) if old_ids else np.full(len(edges.ids), -1)
    if table.ids is None:
        return _continue_numbering(table, edges, rows, first_id), rows
    return [*old_ids, *_append_new(edges.ids, rows, len(old_ids))], rows


def joined_with_graphs(
    ids: list[Hashable],
    x: np.ndarray,
    num_fitted: int,
    rows: np.ndarray,
    edges: NamedEdges,
    old_edges: NamedEdges | None,
    first_id: int,
) -> Matched:
    """`rows` has the position in `ids` of each id of `edges`."""
    grown = NumberedEdges(rows[edges.index], edges.weight, edges.relation)
    matched = Matched(ids, x, num_fitted, grown, grown.among(num_fitted), first_id)
    matched.relation_names = list(edges.relation_names)
    if old_edges is None:
        return matched
    if (old_edges.relation is None) != (edges.relation is None):
        raise InputError(
            f"Only one of {edges.origin} and {old_edges.origin} has relations. Give both, or none."
        )
    relation = None
    if old_edges.relation is not None:
        numbers = find_rows(old_edges.relation_names, edges.relation_names)
        matched.relation_names += _append_new(old_edges.relation_names, numbers, len(edges.relation_names))
        relation = numbers[old_edges.relation]
    old = NumberedEdges(find_rows(old_edges.ids, ids)[old_edges.index], old_edges.weight, relation)
    matched.old_edges = old.among(num_fitted)
    if 2 * _also_in(matched.old_edges, grown).sum() < matched.old_edges.index.shape[1]:
        matched.edges = _joined(old.among(len(ids)), grown)
        matched.notes.append(
            f"{edges.origin} lacks most edges of {old_edges.origin}, so they were added to it"
        )
    return matched


def _rows_in_table(
    table: Vectors, old_ids: Sequence[Hashable], edges: NamedEdges, must_share: bool = True
) -> np.ndarray:
    rows = find_rows(edges.ids, old_ids)
    suspicions = suspect_mismatch(table, old_ids, edges, rows)
    if must_share and len(rows) and (rows < 0).all():
        numbered = f" (it has no ids, so its rows are numbered from {old_ids[0]})" * (table.ids is None)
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


def _append_new(names: Sequence[Hashable], rows: np.ndarray, num_old: int) -> list[Hashable]:
    """Give each id without a row the next one, in `rows`, and return those ids."""
    new: dict[str, tuple[int, Hashable]] = {}
    for at in np.flatnonzero(rows < 0).tolist():
        rows[at] = new.setdefault(as_text(names[at]), (num_old + len(new), names[at]))[0]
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
                f"{table.origin} has no ids, so its {len(table.x):,} rows count from {first_id} and new "
                f"nodes must count on from there, but {edges.origin} has the id {shown(name)}. Give the "
                "table ids, or renumber the new nodes."
            )
        rows[at] = row
    return list(range(first_id, first_id + max(len(table.x), int(rows.max(initial=-1)) + 1)))


def _also_in(edges: NumberedEdges, others: NumberedEdges) -> np.ndarray:
    """Which edges are among the others: as pairs in either order, or as the same facts."""
    count = int(max(edges.index.max(initial=0), others.index.max(initial=0))) + 1

    def keys(part: NumberedEdges) -> np.ndarray:
        if part.relation is None:
            return part.index.min(axis=0) * count + part.index.max(axis=0)
        return (part.relation * count + part.index[0]) * count + part.index[1]

    return np.isin(keys(edges), keys(others))


def _joined(old: NumberedEdges, arrivals: NumberedEdges) -> NumberedEdges:
    """Both sets of edges. One that is in both has the weight that arrived."""
    parts = (old.where(~_also_in(old, arrivals)), arrivals)
    weights = [np.ones(part.index.shape[1]) if part.weight is None else part.weight for part in parts]
    relations = [part.relation for part in parts if part.relation is not None]
    index = np.concatenate([part.index for part in parts], axis=1)
    return NumberedEdges(index, np.concatenate(weights), np.concatenate(relations) if relations else None)


def features_by_row(features: Vectors, nodes: Sequence[Hashable], table: Vectors, matched: Matched) -> Any:
    """A row for each of `nodes`, which begin with those of `table`."""
    if features.x.dtype.kind == "c":
        raise InputError(f"{features.origin}: features must be real. Give each part a column of its own.")
    if features.ids is None:
        ids: Sequence[Hashable] = range(matched.first_id, matched.first_id + features.x.shape[0])
        if table.ids is not None:
            matched.notes.append(f"{features.origin} has no ids, so its first row is node {matched.first_id}")
    else:
        ids = features.ids
    rows = find_rows(nodes, ids)
    lacking = [str(nodes[at]) for at in np.flatnonzero(rows < 0).tolist()]
    if lacking:
        twins = respelled(lacking, list(map(str, ids)), "the graph", features.origin)
        message = (
            f"{features.origin}, with ids like {_examples(ids)}, has no row for {len(lacking):,} of "
            f"{counted(len(rows), 'node')}, such as {_examples(lacking)}."
            + (f" Suspected mismatch: {twins}" if twins else "")
        )
        # Without ids, a node that has no row means that the rows are not numbered as assumed.
        if features.ids is None or (rows[: len(table.x) or None] < 0).all():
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
