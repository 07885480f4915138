"""Graphs held by NetworkX, SciPy or NumPy, as `NamedEdges`."""

from array import array
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError
from .records import NamedEdges, shown


def from_triples(
    triples: Iterable[tuple[Hashable, Hashable, Any]], origin: str, nodes: Iterable = ()
) -> NamedEdges:
    """Edges from (source, target, weight). A weight of None is 1; `nodes` may add some without edges."""
    position = {node: at for at, node in enumerate(nodes)}
    ends, weights = [], []
    for source, target, weight in triples:
        ends.append(position.setdefault(source, len(position)))
        ends.append(position.setdefault(target, len(position)))
        try:
            weights.append(1.0 if weight is None else float(weight))
        except (TypeError, ValueError):
            raise InputError(
                f"{origin}, edge {shown(source)} - {shown(target)}: "
                f"the weight {shown(weight)} is not a number."
            ) from None
    weight = np.array(weights)
    index = np.array(ends, np.int64).reshape(-1, 2).T
    return NamedEdges(list(position), index, None if (weight == 1).all() else weight, origin)


def from_networkx(graph: Any, weight: str | None, origin: str) -> NamedEdges:
    triples = ((u, v, None if weight is None else data.get(weight)) for u, v, data in graph.edges(data=True))
    return from_triples(triples, origin, graph.nodes)


def from_neighbours(rows: Iterable[Sequence[Hashable]], origin: str) -> NamedEdges:
    """Edges from rows of a node and its neighbours."""
    position: dict[Hashable, int] = {}
    sources, targets = array("q"), array("q")
    for row in rows:
        node, *neighbours = (position.setdefault(name, len(position)) for name in row)
        sources.extend([node] * len(neighbours))
        targets.extend(neighbours)
    return NamedEdges(list(position), np.array([sources, targets], np.int64), None, origin)


def from_matrix(
    matrix: Any, origin: str, ids: Sequence | None = None, columns: Sequence | None = None
) -> NamedEdges:
    """Edges from an adjacency matrix, whose row i is node `ids[i]`, or node i. `columns` may reorder them."""
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"{origin}: an adjacency matrix is square and real, but this one is {matrix.dtype} of shape "
            f"{list(matrix.shape)}. If rows and columns are different nodes, pass a list of edges."
        )
    entries = scipy.sparse.coo_array(matrix.astype(float))
    stored = entries.data != 0
    index = np.stack([entries.row[stored], entries.col[stored]], dtype=np.int64)
    ids = range(matrix.shape[0]) if ids is None else ids
    if columns is not None:
        position = {name: at for at, name in enumerate(dict.fromkeys([*ids, *columns]))}
        ids, index[1] = list(position), np.array([position[name] for name in columns])[index[1]]
    return NamedEdges(ids, index, entries.data[stored], origin)


def from_ends(ends: np.ndarray, weight: np.ndarray | None, origin: str) -> NamedEdges:
    """Edges from a [2, E] array of ids."""
    if weight is not None and (weight.shape != ends.shape[1:] or weight.dtype.kind not in "fiub"):
        raise InputError(
            f"{origin}: expected a number for each of {ends.shape[1]:,} edges, "
            f"but the weights are {weight.dtype} of shape {list(weight.shape)}."
        )
    if ends.dtype.kind == "i" and ends.size and 0 <= ends.min() <= ends.max() < 4 * ends.size:
        present = np.bincount(ends.ravel()) > 0  # Needs no sorting.
        ids, index = np.flatnonzero(present), (present.cumsum() - 1)[ends]
    else:
        ids, index = np.unique(ends, return_inverse=True)
    return NamedEdges(
        ids.tolist(), index.reshape(ends.shape), None if weight is None else weight.astype(float), origin
    )
