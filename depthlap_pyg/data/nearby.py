"""Picking out the edges around a few nodes, so that the rest of a large graph need not be put in order."""

import numpy as np
import torch
from torch import Tensor

from ..kernels.choice import uses_kernels
from ..kernels.searches import mark_neighbours, touching
from ..kernels.threads import over_rows
from ..utils.waits import marked
from .edges import Edges

_FEWEST_EDGES_ON_CPU = 50_000
_FEWEST_EDGES_ON_GPU = 2_000_000  # It sorts fewer in less time than the launches here take.
_MOST_NODES = 0.05  # Two steps from a larger share of the nodes reach most edges.


def may_be_few(edges: Edges) -> bool:
    """Whether there are so many edges that it can pay to pick out those around some nodes."""
    return edges.index.size(1) >= (_FEWEST_EDGES_ON_CPU if edges.index.is_cpu else _FEWEST_EDGES_ON_GPU)


def are_few(edges: Edges, nodes: Tensor) -> bool:
    """Whether it pays to pick out the edges around the nodes of a mask."""
    return may_be_few(edges) and int(nodes.count_nonzero()) <= _MOST_NODES * len(nodes)


def near(edges: Edges, nodes: Tensor) -> Edges:
    """Edges that include all those of the marked `nodes` and of their neighbours, in the order given."""
    if not are_few(edges, nodes):
        return edges
    pick = _picked_by_kernels if uses_kernels(nodes.device.type) else _picked
    kept = pick(edges.index, nodes)
    return edges if 2 * len(kept) > edges.index.size(1) else edges.where(kept)


def _picked(index: Tensor, nodes: Tensor) -> Tensor:
    """The places of the [2, E] edges that touch one of the marked nodes or one of their neighbours."""
    row, col = index
    own_edges = marked(nodes[row] | nodes[col])
    around = nodes.index_fill(0, index[:, own_edges].flatten(), True)
    return marked(around[row] | around[col])


def _picked_by_kernels(index: Tensor, nodes: Tensor) -> Tensor:
    row, col = (ends.contiguous().numpy() for ends in index)
    around = nodes.numpy().copy()
    over_rows(mark_neighbours, row, col, nodes.numpy(), around, rows=len(row), work=2 * len(row))
    shares = over_rows(touching, row, col, around, rows=len(row), work=2 * len(row))
    return torch.from_numpy(np.concatenate(shares))
