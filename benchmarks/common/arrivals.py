"""A split in which new nodes arrive with some of their edges, and the other edges are to be ranked."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

HELD_SHARE = 0.25


@dataclass(frozen=True)
class Arrivals:
    """Each edge is listed once, in random order. A third row, if there is one, holds its relation."""

    graph: str
    new_mask: Tensor
    given: Tensor
    held: Tensor  # No trainer and no method sees these.

    @classmethod
    def draw(cls, graph: str, edges: Tensor, new_share: float, seed: int) -> "Arrivals":
        rng, num_nodes = np.random.default_rng(seed), int(edges[:2].max()) + 1
        edges = edges[:, rng.permutation(edges.size(1))]
        # All edges of a pair are held together, or a symmetric relation would give itself away.
        pair = (edges[:2].amin(0) * num_nodes + edges[:2].amax(0)).unique(return_inverse=True)[1]
        held = torch.from_numpy(rng.random(len(pair)) < HELD_SHARE)[pair]
        new_mask = torch.from_numpy(rng.permutation(num_nodes) < new_share * num_nodes)
        return cls(graph, new_mask, edges[:, ~held], edges[:, held])

    @property
    def num_nodes(self) -> int:
        return len(self.new_mask)

    @property
    def old_edges(self) -> Tensor:
        return self.given[:, self.new_ends(self.given) == 0]

    def new_ends(self, edges: Tensor) -> Tensor:
        return self.new_mask[edges[:2]].sum(0)

    def shown(self, most: int | None) -> Tensor:
        """All given edges, or the old ones and at most `most` from each new node to old nodes."""
        if most is None:
            return self.given
        crossing = self.given[:, self.new_ends(self.given) == 1]
        node, order = crossing[:2].T[self.new_mask[crossing[:2].T]].sort(stable=True)
        place = torch.arange(len(node)) - torch.searchsorted(node, node)
        return torch.cat([self.old_edges, crossing[:, order[place < most]]], 1)

    def present(self, edges: Tensor) -> Tensor:
        """The nodes that have one of these edges. Others cannot be known, so they are never ranked."""
        return edges[:2].flatten().bincount(minlength=self.num_nodes) > 0
