"""The small problems that Algorithm 2 of the paper trains on, many to a step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..kernels.compiler import kernel

HIDDEN, ONE_HOP, TWO_HOP = 4, 512, 255  # The paper's sizes.
_NODES_PER_STEP = 6000  # A step on a dense graph takes fewer episodes, which are larger.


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
        arrays = _draw(*self._arrays, starts, walk, self._copy_of, int(self._rng.integers(2**31)))
        rowptr, col, source, ids, hidden = (torch.from_numpy(part).to(self._graph.device) for part in arrays)
        weight = None if self._graph.weight is None else self._graph.weight[source]
        return Episodes(Graph(rowptr, col, weight), ids, hidden)


@kernel
def _add_ring(
    rowptr: np.ndarray, col: np.ndarray, usable: np.ndarray, copy_of: np.ndarray, ids: np.ndarray,
    first: int, last: int, most: int,
) -> int:  # fmt: skip
    """Append a uniform sample of the neighbours of `ids[first:last]` that are not in the episode yet."""
    passed = [0][:0]
    for node in ids[first:last]:
        for other in col[rowptr[node] : rowptr[node + 1]]:
            if usable[other] and copy_of[other] == -1:
                copy_of[other] = -2
                passed.append(other)
    kept = min(most, len(passed))
    for place in range(kept):
        pick = np.random.randint(place, len(passed))
        passed[place], passed[pick] = passed[pick], passed[place]
        ids[last + place], copy_of[passed[place]] = passed[place], last + place
    for place in range(kept, len(passed)):
        copy_of[passed[place]] = -1
    return last + kept


@kernel
def _draw(
    rowptr: np.ndarray, col: np.ndarray, usable: np.ndarray, starts: np.ndarray, walk: int,
    copy_of: np.ndarray, seed: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    np.random.seed(seed)  # Numba's own generator, one per thread; NumPy's is untouched.
    ids = np.empty(_NODES_PER_STEP + HIDDEN + ONE_HOP + TWO_HOP, np.int64)
    out_rowptr, out_col, source, hidden = [0], [0][:0], [0][:0], [0][:0]
    end = 0
    for node in starts:
        first = end
        for _ in range(walk):
            if usable[node] and copy_of[node] == -1:
                ids[end], copy_of[node] = node, end
                hidden.append(end)
                end += 1
            node = col[np.random.randint(rowptr[node], rowptr[node + 1])]
        one_hop_end = _add_ring(rowptr, col, usable, copy_of, ids, first, end, ONE_HOP)
        end = _add_ring(rowptr, col, usable, copy_of, ids, end, one_hop_end, TWO_HOP)
        for copy in range(first, end):
            if copy < one_hop_end:
                for entry in range(rowptr[ids[copy]], rowptr[ids[copy] + 1]):
                    if copy_of[col[entry]] >= 0:
                        out_col.append(copy_of[col[entry]])
                        source.append(entry)
            out_rowptr.append(len(out_col))
        for copy in range(first, end):
            copy_of[ids[copy]] = -1
        if end >= _NODES_PER_STEP:
            break
    return np.array(out_rowptr), np.array(out_col), np.array(source), ids[:end], np.array(hidden)
