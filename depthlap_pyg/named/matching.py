"""Join a table, a graph and features by their ids. Nodes are numbered by row: the old ones, then the new."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import InputError, warn
from .containers import as_int
from .graphs import two_sided_advice
from .headers import two_kinds
from .mismatch import Ends, respelled, suspect_mismatch
from .records import Ids, NamedEdges, Vectors, counted, shown


@dataclass
class Matched:
    ids: list[Hashable]
    x: np.ndarray
    """The old rows."""
    tables: Sequence[Vectors]
    """As they were given: one, or one for each side."""
    num_fitted: int
    """The first nodes, on which a model is fitted: the old ones, and then those of a side without a table."""
    edges: NamedEdges
    old_edges: NamedEdges
    relation_names: list[Hashable]
    features: Any = None
    """A row for each node, dense or sparse."""
    node_type: np.ndarray | None = None
    """Each node's side, if there are two. The ids are then `SideId`s."""
    feature_widths: Sequence[int] = (0, 0)
    """With two sides, the columns of `features` that each has."""
    note: str = ""
    as_read: Sequence[NamedEdges] = ()
    """The graphs that `edges` and `old_edges` came from."""

    def row_name(self, row: int) -> str:
        return f"the vector of {shown(self.ids[row])}"

    def names_on(self, side: int) -> list[Hashable]:
        """The nodes of one table, old and then new, as the caller spelled them."""
        return self.ids if self.node_type is None else self.edges.names_on(side)


def as_text(name: Hashable) -> str:
    """What two ids must share to be one node: 7 is "7", and an accent is the same however it is encoded."""
    text = str(name)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def find_rows(wanted: Iterable[Hashable], ids: Ids) -> np.ndarray:
    """The position in `ids` of each wanted id, or -1. An exact match comes before one as text."""
    exact = {name: row for row, name in enumerate(ids)}
    wanted = list(wanted)
    rows = np.array([exact.get(name, -1) for name in wanted], np.int64)
    if len(missing := np.flatnonzero(rows < 0)):
        loose = {as_text(name): row for row, name in enumerate(ids)}
        rows[missing] = [loose.get(as_text(wanted[at]), -1) for at in missing]
    return rows


def mark_refreshed(table: Vectors, names: Ids, origin: str) -> None:
    rows = find_rows(names, table.row_ids)
    if lacking := [names[at] for at in np.flatnonzero(rows < 0).tolist()]:
        raise InputError(
            f"{origin} names {counted(len(lacking), 'node')} with no vector in {table.origin}, such as "
            f"{_examples(lacking)}. Name old nodes only: the new ones are inferred in any case."
        )
    table.refresh = rows.tolist()


def places_in_fit(ids: Ids, num_old: int, fitted: list[str] | None) -> np.ndarray:
    """Number nodes as the `fitted` names do, and the rest after those. A node that is gone leaves a gap."""
    if fitted is None:
        return np.arange(len(ids))
    place = find_rows(map(str, ids), fitted)
    if (place[:num_old] < 0).all():
        raise InputError(f"The model was fitted on other nodes, such as {shown(fitted[0])}. Fit another.")
    _, first = np.unique(place, return_index=True)
    unseen = (place < 0) | ~np.isin(np.arange(len(place)), first)  # 1 and "1" may be two nodes in Python.
    place[unseen] = len(fitted) + np.arange(unseen.sum())
    return place


def known_ids(tables: Iterable[Vectors | None]) -> set[str]:
    return {str(name) for table in filter(None, tables) for name in table.row_ids}


def match(
    table: Vectors, edges: NamedEdges, old_edges: NamedEdges | None = None, features: Vectors | None = None
) -> Matched:
    ids, rows = number_nodes(table, edges)
    if old_edges is not None:
        _rows_in_table(table, old_edges)
    if two_kinds(edges.end_names) and (rows[edges.index] >= len(table.x)).all(axis=1).any():
        columns = _examples(edges.end_names)
        warn(f"{edges.origin} has the columns {columns}, read as one kind. {two_sided_advice(edges)}")
    grown = replace(edges, ids=ids, index=rows[edges.index])
    matched = joined_with_graphs([table], len(table.x), grown, old_edges)
    matched.features = features and features_by_row(features, ids, table)
    return matched


def number_nodes(
    table: Vectors, edges: NamedEdges, must_share: bool = True, ends: Ends | None = None
) -> tuple[list, np.ndarray]:
    """The ids of the table and then the new ones, and the position among them of each of the graph's ids."""
    rows = _rows_in_table(table, edges, must_share, ends) if len(table.x) else np.full(len(edges.ids), -1)
    if table.ids is None:
        return _continue_numbering(table, edges, rows), rows
    return _appended([*table.ids, *table.coming], edges.ids, rows, len(table.ids)), rows


def joined_with_graphs(
    tables: Sequence[Vectors], num_fitted: int, grown: NamedEdges, old_edges: NamedEdges | None
) -> Matched:
    """The ids of `grown` are all the nodes, by row."""
    ids = list(grown.ids)
    x = np.concatenate([table.x for table in tables]) if tables[1:] else tables[0].x
    matched = Matched(ids, x, tables, num_fitted, grown, grown.among(num_fitted), list(grown.relation_names))
    matched.as_read = [grown, old_edges] if old_edges else [grown]
    if old_edges is None:
        return matched
    if (old_edges.relation is None) != (grown.relation is None):
        raise InputError(f"Only one of {grown.origin} and {old_edges.origin} has relations. Give both some.")
    old = replace(old_edges, ids=ids, index=find_rows(old_edges.ids, ids)[old_edges.index])
    if old_edges.relation is not None:
        numbers = find_rows(old_edges.relation_names, grown.relation_names)
        matched.relation_names = _appended(matched.relation_names, old_edges.relation_names, numbers)
        old.relation = numbers[old_edges.relation]
    matched.old_edges = old.among(num_fitted)
    if 2 * _also_in(matched.old_edges, grown).sum() < matched.old_edges.index.shape[1]:
        matched.edges = _joined(old.among(len(ids)), grown)
        matched.note = f"{grown.origin} lacks most edges of {old_edges.origin}, so they were joined"
    return matched


def _rows_in_table(
    table: Vectors, edges: NamedEdges, must_share: bool = True, ends: Ends | None = None
) -> np.ndarray:
    """Return the table's row for each of the graph's ids, or -1. Note any mismatch in `table`."""
    rows = find_rows(edges.ids, table.row_ids)
    suspicions = suspect_mismatch(table, edges, rows, ends)
    if must_share and len(rows) and (rows < 0).all():
        numbered = " (its rows' numbers)" * (table.ids is None)
        signs = [*table.mismatches, *(one.sentence for one in suspicions)]
        cause = f" Suspected mismatch: {signs[0]}" if signs else ""
        raise InputError(
            f"No id is shared by {edges.origin}, with ids like {_examples(edges.ids)}, and {table.origin}, "
            f"with {_examples(table.row_ids)}{numbered}. Spell them alike.{cause}"
        )
    table.mismatches += [one.sentence for one in suspicions if one.is_grave]
    if not table.mismatches:
        for one in suspicions:
            warn(f"Suspected mismatch: {one.sentence}")
    return rows


def _examples(ids: Ids) -> str:
    return ", ".join(map(shown, ids[:3]))


def _appended(ids: list, names: Ids, rows: np.ndarray, old: int = 0) -> list:
    """`ids` and then the `names` without a row, which get theirs in `rows`. None is among the first `old`."""
    place = {as_text(name): row for row, name in enumerate(ids[old:], old)}
    for at in np.flatnonzero(rows < 0).tolist():
        rows[at] = place.setdefault(as_text(names[at]), len(ids))
        if rows[at] == len(ids):
            ids.append(names[at])
    return ids


def _continue_numbering(table: Vectors, edges: NamedEdges, rows: np.ndarray) -> list[Hashable]:
    """As `_appended`, where an id is a row's number. Numbers that no edge mentions are nodes too."""
    first_id, most = table.first_id, len(table.x) + len(rows) + edges.index.shape[1]
    for at in np.flatnonzero(rows < 0).tolist():
        name = as_int(edges.ids[at])
        row = int(name) - first_id if isinstance(name, Integral) else -1
        if not 0 <= row < most:
            raise InputError(
                f"{table.origin} has no ids but its rows' numbers. New nodes must count on from there, but "
                f"{edges.origin} has {shown(name)}. Give the table ids, or renumber the new nodes."
            )
        rows[at] = row
    return list(range(first_id, first_id + max(len(table.x), int(rows.max(initial=-1)) + 1)))


def _also_in(edges: NamedEdges, others: NamedEdges) -> np.ndarray:
    """Which edges are among the others: as pairs in either order, or as the same facts."""
    count = int(max(edges.index.max(initial=0), others.index.max(initial=0))) + 1

    def keys(part: NamedEdges) -> np.ndarray:
        if part.relation is None:
            return part.index.min(axis=0) * count + part.index.max(axis=0)
        return (part.relation * count + part.index[0]) * count + part.index[1]

    return np.isin(keys(edges), keys(others))


def _joined(old: NamedEdges, arrivals: NamedEdges) -> NamedEdges:
    """Both sets of edges. One that is in both has the weight that arrived."""
    parts = (old.where(~_also_in(old, arrivals)), arrivals)
    weights = [np.ones(part.index.shape[1]) if part.weight is None else part.weight for part in parts]
    relation = None if old.relation is None else np.r_[parts[0].relation, arrivals.relation]
    index = np.concatenate([part.index for part in parts], axis=1)
    return replace(arrivals, index=index, weight=np.concatenate(weights), relation=relation)


def features_by_row(features: Vectors, nodes: Ids, table: Vectors) -> Any:
    """A row for each of `nodes`, which begin with those of `table`."""
    if features.x.dtype.kind == "c":
        raise InputError(f"{features.origin}: features must be real. Give each part a column of its own.")
    rows = find_rows(nodes, ids := features.row_ids)
    if lacking := [str(nodes[at]) for at in np.flatnonzero(rows < 0).tolist()]:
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
