"""Picking out the edges around a few nodes, so that the rest of a large graph need not be put in order."""

import numpy as np
import torch
from torch import Tensor

from ..kernels.choice import uses_kernels
from ..kernels.searches import mark_neighbours, touching
from ..kernels.threads import over_rows
from .edges import Edges

_FEWEST_EDGES = 50_000
_MOST_NODES = 0.05  # Two steps from a larger share of the nodes reach most edges.


def are_few(edges: Edges, nodes: Tensor) -> bool:
    """Whether it pays to pick out the edges around the marked nodes."""
    is_large = nodes.device.type == "cpu" and edges.index.size(1) >= _FEWEST_EDGES
    return is_large and int(nodes.count_nonzero()) <= _MOST_NODES * len(nodes)


def near(edges: Edges, nodes: Tensor) -> Edges:
    """Edges that include all those of the marked `nodes` and of their neighbours, in the order given."""
    count = edges.index.size(1)
    if not are_few(edges, nodes):
        return edges
    row, col = (ends.contiguous().numpy() for ends in edges.index)
    marked = nodes.numpy().copy()
    if uses_kernels():
        over_rows(mark_neighbours, row, col, nodes.numpy(), marked, rows=count, work=2 * count)
        kept = np.concatenate(over_rows(touching, row, col, marked, rows=count, work=2 * count))
    else:
        own = marked[row] | marked[col]
        marked[row[own]] = marked[col[own]] = True
        kept = np.flatnonzero(marked[row] | marked[col])
    return edges if 2 * len(kept) > count else edges.where(torch.from_numpy(kept))
