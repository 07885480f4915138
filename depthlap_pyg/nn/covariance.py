"""The diagonal of the posterior covariance, inverse(M_UU)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .operator import Operator

PROBES = 128
_PROBES_PER_SOLVE = 32


class PosteriorVariance(NamedTuple):
    """Variances, and the standard error of each. The error is 0 where the variance is exact."""

    variance: Tensor
    standard_error: Tensor


@torch.no_grad()
def diagonal(precision: Operator, probes: int = PROBES) -> PosteriorVariance:
    """One value per unknown node, for a matrix that all columns share.

    Each node puts a random sign in one probe column, and reads its variance off that column's solution.
    Groups do not interact, so a group of up to `probes` nodes has a column per node and is exact. In a larger
    one, nodes that share a column disturb each other, by as much as the row's other columns show.
    """
    rank, group_size = _ranks(precision.proximity.region.groups())
    largest = int(group_size.max())
    # Chance enters by rank alone, so a group's estimate is the same whatever else is solved beside it.
    signs = np.random.RandomState(0).randint(2, size=largest) * 2.0 - 1
    shifts = np.random.RandomState(1).randint(probes, size=largest // probes + 1)
    column = (rank + torch.from_numpy(shifts - shifts[0]).to(rank.device)[rank // probes]) % probes
    anchor = precision.precise.anchor[:, 0]
    sign = torch.from_numpy(signs).to(anchor)[rank]
    estimate, squares = torch.zeros_like(anchor), torch.zeros_like(anchor)
    used = min(probes, largest)
    for start in range(0, used, _PROBES_PER_SOLVE):
        block = torch.arange(start, min(start + _PROBES_PER_SOLVE, used), device=rank.device)
        probe = (column[:, None] == block) * sign[:, None]
        solution = precision.solve(probe)
        estimate += (solution * probe).sum(1)
        squares += solution.square().sum(1)
    error = ((squares - estimate.square()).clamp_min(0) / max(probes - 1, 1)).sqrt()
    # Both bounds always hold, and they are close for a node with many known neighbours.
    low, high = precision.precise.diagonal[:, 0].reciprocal(), anchor.reciprocal()
    return PosteriorVariance(
        estimate.clamp(low, high), torch.minimum(error, high - low) * (group_size > probes)
    )


def _ranks(group: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's place within its group, and the size of that group."""
    sizes = torch.bincount(group)
    order = group.argsort(stable=True)
    place = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order), device=order.device))
    return place - (sizes.cumsum(0) - sizes)[group], sizes[group]
