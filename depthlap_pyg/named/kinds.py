"""Whether the two ends of an edge are one kind of node, or two."""

from dataclasses import replace

import numpy as np

from ..errors import InputError, warn
from .headers import two_kinds
from .records import NamedEdges, SideId, counted, shown

TWO_SIDED = "For two kinds of node, pass --target-vectors or --two-sided; in Python, a pair of tables."


def with_kinds(edges: NamedEdges, two_sided: bool | None) -> NamedEdges:
    """Give two sides their own ids. If `two_sided` is None, take one kind, but object to signs of two."""
    if two_sided:
        return _split(edges)
    if edges.sides and set(edges.sides[0]) != set(edges.sides[1]):
        size = " x ".join(f"{len(side):,}" for side in edges.sides)
        raise InputError(f"{edges.origin}: is {size}, not a square of the same nodes. {TWO_SIDED}")
    if two_sided is False or not two_kinds(edges.end_names):
        return replace(edges, end_names=("", ""))
    columns = " and ".join(map(shown, edges.end_names))
    if len(both := np.intersect1d(*edges.index)):
        warn(
            f"{edges.origin} has {counted(len(both), 'id')}, such as {shown(edges.ids[both[0]])}, in both "
            f"{columns}, and each was read as one node. {TWO_SIDED}"
        )
        return replace(edges, end_names=("", ""))  # One warning is enough.
    return replace(edges, notes=[*edges.notes, f"read {columns} as one kind of node (see --two-sided)"])


def _split(edges: NamedEdges) -> NamedEdges:
    ids: list[SideId] = []
    index, sideless = np.empty_like(edges.index), np.ones(len(edges.ids), bool)
    for side, ends in enumerate(edges.index):
        nodes = np.array(edges.sides[side], np.int64) if edges.sides else np.flatnonzero(np.bincount(ends))
        sideless[nodes] = False
        position = np.empty(len(edges.ids), np.int64)
        position[nodes] = len(ids) + np.arange(len(nodes))
        index[side] = position[ends]
        ids += [SideId(side, edges.ids[node]) for node in nodes.tolist()]
    if sideless.any():
        warn(f"{edges.origin}: left out the nodes without an edge or a side ({sideless.sum():,}).")
    return replace(edges, ids=ids, index=index, sides=())
