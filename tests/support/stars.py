"""Users who rate items, by the inner product of true rows plus noise."""

import functools
from dataclasses import dataclass

import torch

USERS, ITEMS = 200, 120


@dataclass(frozen=True)
class Stars:
    truth: torch.Tensor  # Users first. The last two columns are (bias, 1), or (1, bias) for an item.
    edges: torch.Tensor
    ratings: torch.Tensor
    new: torch.Tensor
    node_type: torch.Tensor

    @property
    def x(self):
        return self.truth.masked_fill(self.new[:, None], torch.nan)

    @property
    def given(self):
        return {
            "x": self.x,
            "edge_index": self.edges,
            "edge_weight": self.ratings,
            "new_mask": self.new,
            "node_type": self.node_type,
        }

    def miss(self, rows):
        """The RMSE of all inner products of a new node."""
        gaps = rows[:USERS] @ rows[USERS:].T - self.truth[:USERS] @ self.truth[USERS:].T
        return float(gaps[self.new[:USERS, None] | self.new[USERS:]].square().mean().sqrt())


@functools.cache
def stars(seed=0, offset=3.0, share=0.15, tastes=3):
    random = torch.Generator().manual_seed(seed)
    node_type = (torch.arange(USERS + ITEMS) >= USERS).long()
    truth = 0.7 * torch.randn(USERS + ITEMS, tastes + 2, generator=random)
    truth[:USERS, -1] = truth[USERS:, -2] = 1
    edges = (torch.rand(USERS, ITEMS, generator=random) < share).nonzero().T + torch.tensor([[0], [USERS]])
    ratings = offset + truth[edges].prod(0).sum(1) + 0.3 * torch.randn(edges.size(1), generator=random)
    return Stars(truth, edges, ratings, torch.rand(USERS + ITEMS, generator=random) < 0.2, node_type)
