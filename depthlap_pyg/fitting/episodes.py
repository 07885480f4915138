"""The small problems that Algorithm 2 of the paper trains on, many to a step."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix, pointers
from ..data.graph import Graph
from ..kernels.choice import count_work, uses_kernels
from ..kernels.episodes import HIDDEN, NODES_PER_STEP, ONE_HOP, PRIME, TWO_HOP, copy_out
from ..utils.waits import marked

_PREDICTIONS_PER_STEP = 5
_PER_EPISODE = 2**31  # A copy's key is its episode times this, plus its node.


class Episodes(NamedTuple):
    """Disjoint copies of neighbourhoods. Rows of two-hop nodes are empty: nothing reads them."""

    graph: Graph
    ids: Tensor  # Each copy's node.
    hidden: Tensor  # The copies to predict.


class _Draws(NamedTuple):
    """All that chance decides about some episodes."""

    walks: Tensor  # [episodes, steps]: the usable nodes on a walk are hidden.
    # [episodes] each. A ring with too many nodes keeps those of least (multiplier id + offset) % PRIME.
    multipliers: Tensor
    offsets: Tensor


class Sampler:
    """Draws episodes on the graph's device, at a cost that follows what they touch."""

    def __init__(self, graph: Graph, usable: Tensor, rng: np.random.Generator) -> None:
        """Only the nodes that the mask `usable` marks are copied into an episode."""
        self._graph = graph
        self._usable = usable
        self._rng = rng
        self._starts = marked(usable & (graph.rowptr.diff() > 0))

    def __bool__(self) -> bool:
        return len(self._starts) > 0

    def draw(self, count: int) -> Episodes:
        """Up to so many episodes. The first that brings the copies to `NODES_PER_STEP` is the last."""
        device_type = self._graph.device.type
        copied = self._copied_by_kernel if uses_kernels(device_type) else self._copied
        episodes = copied(self._draws(count))
        count_work(device_type, len(episodes.graph.col), _PREDICTIONS_PER_STEP)
        return episodes

    def _draws(self, count: int) -> _Draws:
        graph = self._graph
        # On a tiny graph, hiding four nodes could leave none to predict them from.
        length = max(1, min(HIDDEN, len(self._starts) // 4))
        numbers = torch.from_numpy(self._rng.integers(1, PRIME, (2 + length, count))).to(graph.device)
        multipliers, offsets, start, *steps = numbers
        node = self._starts[start % len(self._starts)]
        visited = [node]
        for step in steps:
            first_entry = graph.rowptr[node]
            node = graph.col[first_entry + step % (graph.rowptr[node + 1] - first_entry)]
            visited.append(node)
        return _Draws(torch.stack(visited, 1), multipliers, offsets)

    def _copied(self, draws: _Draws) -> Episodes:
        """The episodes for some draws. The kernel gives the same, with the copies in another order."""
        episode = torch.arange(len(draws.walks), device=draws.walks.device)[:, None]
        hidden = (episode * _PER_EPISODE + draws.walks)[self._usable[draws.walks]].unique()
        one_hop = self._ring(hidden, hidden, ONE_HOP, draws)
        # Episodes that are too many already are dropped before their larger ring is searched.
        inner = _first_episodes(torch.cat([hidden, one_hop]))
        two_hop = self._ring(one_hop[one_hop <= inner[-1]], inner, TWO_HOP, draws)
        copies = _first_episodes(torch.cat([inner, two_hop]))
        inner = inner[inner <= copies[-1]]

        edges, neighbours = self._neighbours(inner)
        col = torch.searchsorted(copies[:-1], neighbours)
        inside = marked(copies[col] == neighbours)
        row = torch.searchsorted(copies, inner)[edges.row[inside]]
        weight = None if edges.weight is None else edges.weight[inside]
        graph = Graph(pointers(row, len(copies)), col[inside], weight)
        return Episodes(graph, copies % _PER_EPISODE, marked(torch.isin(copies, hidden)))

    def _neighbours(self, keys: Tensor) -> tuple[CsrMatrix, Tensor]:
        """The edges from some copies to usable nodes, and the key of each edge's far end."""
        nodes = keys % _PER_EPISODE
        edges = self._graph.take(nodes, keep=self._usable)
        return edges, (keys - nodes)[edges.row] + edges.col

    def _ring(self, keys: Tensor, taken: Tensor, most: int, draws: _Draws) -> Tensor:
        """The keys of the copies' neighbours that are not `taken`, and at `most` so many an episode."""
        _, neighbours = self._neighbours(keys)
        ring = neighbours.unique()
        ring = ring[~torch.isin(ring, taken, assume_unique=True)]
        episode = ring // _PER_EPISODE
        priority = (draws.multipliers[episode] * (ring % _PER_EPISODE) + draws.offsets[episode]) % PRIME
        by_priority = ring[(episode * _PER_EPISODE + priority).argsort()]
        rank = torch.arange(len(ring), device=ring.device) - torch.searchsorted(episode, episode)
        return by_priority[rank < most]

    def _copied_by_kernel(self, draws: _Draws) -> Episodes:
        graph = self._graph
        given = (part.contiguous().numpy() for part in (graph.rowptr, graph.col, self._usable, *draws))
        arrays = copy_out(*given, self._copy_of)
        rowptr, col, source, ids, hidden = map(torch.from_numpy, arrays)
        weight = None if graph.weight is None else graph.weight[source]
        return Episodes(Graph(rowptr, col, weight), ids, hidden)

    @cached_property
    def _copy_of(self) -> np.ndarray:
        return np.full(self._graph.num_nodes, -1, np.int64)


def _first_episodes(keys: Tensor) -> Tensor:
    """Some copies' keys in order, up to the end of the episode that brings them to `NODES_PER_STEP`."""
    keys = keys.sort().values
    if len(keys) <= NODES_PER_STEP:
        return keys
    episode = keys // _PER_EPISODE
    return keys[episode <= episode[NODES_PER_STEP - 1]]
