"""The small problems that Algorithm 2 of the paper trains on, many to a step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..kernels.choice import count_work, uses_kernels
from ..kernels.episodes import HIDDEN, draw

_PREDICTIONS_PER_STEP = 5


class Episodes(NamedTuple):
    """Disjoint copies of neighbourhoods. Rows of two-hop nodes are empty: nothing reads them."""

    graph: Graph
    ids: Tensor  # Each copy's node.
    hidden: Tensor  # The copies to predict.


class Sampler:
    """Draws on the host, at a cost that follows what the episodes touch and not the size of the graph."""

    def __init__(self, graph: Graph, usable: Tensor, rng: np.random.Generator) -> None:
        self._graph, self._rng = graph, rng
        self._arrays = tuple(part.numpy(force=True) for part in (graph.rowptr, graph.col, usable))
        self._starts = np.flatnonzero(self._arrays[2] & (np.diff(self._arrays[0]) > 0))
        self._copy_of = np.full(graph.num_nodes, -1, np.int64)

    def __bool__(self) -> bool:
        return len(self._starts) > 0

    def draw(self, count: int) -> Episodes:
        starts = self._rng.choice(self._starts, count)
        # On a tiny graph, hiding four nodes could leave none to predict them from.
        walk = max(1, min(HIDDEN, len(self._starts) // 4))
        compiled = uses_kernels() or self._graph.device.type != "cpu"  # An accelerator would wait for it.
        arrays = (draw if compiled else draw.py_func)(*self._arrays, starts, walk, self._copy_of, self._rng)
        count_work(self._graph.device.type, len(arrays[1]), _PREDICTIONS_PER_STEP)
        rowptr, col, source, ids, hidden = (
            torch.from_numpy(part).to(self._graph.device, torch.long) for part in arrays
        )
        weight = None if self._graph.weight is None else self._graph.weight[source]
        return Episodes(Graph(rowptr, col, weight), ids, hidden)
