"""Edges from triples, NetworkX, matrices and arrays, of one kind of node or two."""

import re
from array import array
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError, warn
from .headers import two_kinds
from .records import Ids, NamedEdges, SideId, advice, counted, shown

TWO_SIDED = "For two kinds of node, pass --target-vectors or --two-sided."
TWO_SIDED_IN_PYTHON = "For two kinds of node, pass a pair of tables, or a dict of them by type."

_SIDE_OF_MARK = {"0": 0, "1": 1, "False": 0, "True": 1}  # As NetworkX's attribute "bipartite" may spell it.


def two_sided_advice(edges: NamedEdges) -> str:
    """Say how to pass two kinds of node, to the caller who gave `edges`."""
    return advice(edges, TWO_SIDED_IN_PYTHON, TWO_SIDED)


def from_triples(triples: Iterable[tuple], origin: str, nodes: Iterable = ()) -> NamedEdges:
    """Read (source, target, weight), where a weight of None is 1. `nodes` may add some without edges."""
    position = {node: at for at, node in enumerate(nodes)}
    ends = []
    weights = []
    is_weighted = False
    for source, target, weight in triples:
        ends.append(position.setdefault(source, len(position)))
        ends.append(position.setdefault(target, len(position)))
        is_weighted |= weight is not None
        try:
            weights.append(1.0 if weight is None else float(weight))
        except (TypeError, ValueError):
            raise InputError(
                f"{origin}, edge {shown(source)} - {shown(target)}: "
                f"the weight {shown(weight)} is not a number. A fact is (head, relation, tail)."
            ) from None
    index = np.array(ends, np.int64).reshape(-1, 2).T
    return NamedEdges(list(position), index, np.array(weights) if is_weighted else None, origin)


def from_networkx(graph: Any, weight: str | None, origin: str, two_sided: bool | None = None) -> NamedEdges:
    """Read a NetworkX graph with the attribute `weight`. With two sides, each edge begins on the first."""
    triples = ((u, v, None if weight is None else data.get(weight)) for u, v, data in graph.edges(data=True))
    edges = from_triples(triples, origin, graph.nodes)
    if not two_sided:
        return edges
    side = np.array([_SIDE_OF_MARK.get(str(mark), -1) for _, mark in graph.nodes(data="bipartite")])
    if -1 in side and graph.is_directed():
        return edges
    if -1 in side or (side[edges.index].sum(axis=0) != 1).any():
        raise InputError(
            f"{origin}: does not tell its two sides apart. Give each node the attribute 'bipartite', 0 or 1, "
            "and link only unlike nodes; or direct each edge from the first side to the second."
        )
    index = np.where(side[edges.index[0]] == 0, edges.index, edges.index[::-1])
    return replace(edges, index=index, sides=[np.flatnonzero(side == mark).tolist() for mark in (0, 1)])


def with_relations(
    edges: NamedEdges, relations: Iterable[Hashable], remedy: str = "Add it, or leave all out."
) -> NamedEdges:
    """Return `edges` as facts with these relations, one each. An error for a missing one ends in `remedy`."""
    number: dict[Hashable, int] = {}
    relation = np.array([number.setdefault(name, len(number)) for name in relations], np.int64)
    if len(relation) != edges.index.shape[1] or any(name is None or name != name for name in number):
        raise InputError(f"{edges.origin}: some edges lack a relation. {remedy}")
    return replace(edges, relation=relation, relation_names=list(number))


def are_facts(columns: Sequence[Sequence[str]], known: Set[str]) -> bool:
    """Whether three `columns` of text hold head, relation and tail. `known` has the ids with a vector."""
    heads, relations, tails = map(set, columns)
    also_nodes = relations & known | relations & heads | relations & tails
    if 2 * len(also_nodes) >= len(relations):
        return False
    tails_are_nodes = not (tails.isdisjoint(known) and tails.isdisjoint(heads))
    are_few = len(relations) <= len(tails)
    num_worded_tails = sum(re.match(r"[-+.\d]|$", tail) is None for tail in tails)
    if 2 * num_worded_tails > len(tails):
        return tails_are_nodes or (not also_nodes and are_few)
    # Numbered entities resemble ratings, so it takes more signs.
    are_worded = not any(re.fullmatch(r"[-+.,\d]*", relation) for relation in relations)
    return are_worded and tails_are_nodes and are_few and all(map(str.isdecimal, tails))


def could_be_facts(edges: NamedEdges, known: Set[str], two_sided: bool | None) -> bool:
    """Whether weighted `edges` have as few targets as facts have relations, and weights that could be ids."""
    if edges.weight is None or (edges.weight % 1).any():
        return False
    targets = [str(edges.ids[at]) for at in np.unique(edges.index[1])]
    weights = np.unique(edges.weight)
    if len(weights) <= 2 * len(targets) + 4:
        return False
    if not all(map(str.isdecimal, targets)):
        return bool(two_sided) and known.isdisjoint(targets)
    highest_id = max(len(known), *map(float, filter(str.isdecimal, map(str, edges.ids))))
    return max(map(float, targets)) < weights.max() <= 2 * highest_id


def from_neighbours(rows: Iterable[Ids], origin: str, two_sided: bool | None) -> NamedEdges:
    """Read adjacency lists, each of which is a node and then its neighbours."""
    position: dict[Hashable, int] = {}
    heads = set()
    sources = array("q")
    targets = array("q")
    for row in rows:
        node, *neighbours = (position.setdefault(name, len(position)) for name in row)
        heads.add(node)
        sources.extend([node] * len(neighbours))
        targets.extend(neighbours)
    sides = [sorted(heads), sorted(set(targets))] if two_sided else []
    return NamedEdges(list(position), np.array([sources, targets], np.int64), None, origin, sides=sides)


def from_matrix(matrix: Any, origin: str, ids: Ids | None = None, columns: Ids | None = None) -> NamedEdges:
    """Read a matrix whose row i is node `ids[i]`, or node i. `columns` names those, if they differ."""
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(f"{origin}: expected a real matrix, but found {matrix.dtype} {list(matrix.shape)}.")
    suits_scipy = matrix.dtype.isnative and matrix.dtype != np.float16
    entries = scipy.sparse.coo_array(matrix if suits_scipy else matrix.astype(float))
    index = np.stack([entries.row, entries.col], dtype=np.int64)  # A stored 0 may be a rating.
    if ids is None:
        ids = range(max(matrix.shape))
    sides: list[Sequence[int]] = [range(count) for count in matrix.shape]
    if columns is not None:
        position = {name: at for at, name in enumerate(dict.fromkeys([*ids, *columns]))}
        ids = list(position)
        sides[1] = [position[name] for name in columns]
        index[1] = np.array(sides[1])[index[1]]
    return NamedEdges(ids, index, entries.data.astype(float), origin, sides=sides)


def from_ends(ends: np.ndarray, weight: np.ndarray | None, origin: str) -> NamedEdges:
    """Read the ids of the edges' `ends`, [2, E], with a `weight` for each, [E], or none."""
    if weight is not None and (weight.shape != ends.shape[1:] or weight.dtype.kind not in "fiub"):
        raise InputError(f"{origin}: needs a number for each of {ends.shape[1]:,} edges as their weights.")
    if ends.dtype.kind == "i" and ends.size and 0 <= ends.min() <= ends.max() < 4 * ends.size:
        is_present = np.bincount(ends.ravel()) > 0  # This needs no sorting.
        ids = np.flatnonzero(is_present)
        index = (is_present.cumsum() - 1)[ends]
    else:
        ids, index = np.unique(ends, return_inverse=True)
    return NamedEdges(
        ids.tolist(), index.reshape(ends.shape), None if weight is None else weight.astype(float), origin
    )


def with_kinds(edges: NamedEdges, two_sided: bool | None) -> NamedEdges:
    """Give two sides their own ids. If `two_sided` is None, take one kind, but object to signs of two."""
    if two_sided:
        return _with_side_ids(edges)
    if edges.sides and set(edges.sides[0]) != set(edges.sides[1]):
        size = " x ".join(f"{len(side):,}" for side in edges.sides)
        remedy = two_sided_advice(edges)
        raise InputError(f"{edges.origin}: is {size}, not a square of the same nodes. {remedy}")
    if two_sided is False or not two_kinds(edges.end_names):
        return replace(edges, end_names=("", ""))
    columns = " and ".join(map(shown, edges.end_names))
    in_both = np.intersect1d(*edges.index)
    if len(in_both):
        one_kind = advice(edges, "name the columns source and target", "pass --no-two-sided")
        raise InputError(
            f"{edges.origin} has {counted(len(in_both), 'id')}, such as {shown(edges.ids[in_both[0]])}, in "
            f"both {columns}. {two_sided_advice(edges)} If such an id is one node, {one_kind}."
        )
    return replace(edges, notes=[*edges.notes, f"read {columns} as one kind of node (see --two-sided)"])


def _with_side_ids(edges: NamedEdges) -> NamedEdges:
    """Return the edges with a `SideId` for each source, and then one for each target."""
    ids: list[SideId] = []
    index = np.empty_like(edges.index)
    is_sideless = np.ones(len(edges.ids), bool)
    for side, ends in enumerate(edges.index):
        nodes = np.array(edges.sides[side], np.int64) if edges.sides else np.flatnonzero(np.bincount(ends))
        is_sideless[nodes] = False
        position = np.empty(len(edges.ids), np.int64)
        position[nodes] = len(ids) + np.arange(len(nodes))
        index[side] = position[ends]
        ids += [SideId(side, edges.ids[node]) for node in nodes.tolist()]
    if is_sideless.any():
        warn(f"{edges.origin}: left out the nodes without an edge or a side ({is_sideless.sum():,}).")
    return replace(edges, ids=ids, index=index, sides=())
