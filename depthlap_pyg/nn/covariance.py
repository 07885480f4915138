"""The diagonal of the posterior covariance, which is the inverse of the unknown nodes' precision matrix."""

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
    """Return the diagonal of `inverse(precision)` and its error, both [n], for a matrix that columns share.

    Each node puts a random sign in one of so many `probes` columns, and reads its variance off that column's
    solution. Groups of coupled nodes do not interact, so a group of up to `probes` nodes has a column per
    node and is exact. In a larger one, nodes that share a column disturb each other, by as much as the row's
    other columns show.
    """
    rank, group_size = _ranks(precision.proximity.region.groups())
    largest_group = int(group_size.max())
    anchor = precision.precise.anchor[:, 0]
    column, sign = _columns_and_signs(rank, largest_group, probes)
    sign = sign.to(anchor)

    estimate = torch.zeros_like(anchor)
    squares = torch.zeros_like(anchor)
    num_columns = min(probes, largest_group)
    for start in range(0, num_columns, _PROBES_PER_SOLVE):
        end = min(start + _PROBES_PER_SOLVE, num_columns)
        columns = torch.arange(start, end, device=rank.device)
        probe = (column[:, None] == columns) * sign[:, None]
        solution = precision.solve(probe)
        estimate += (solution * probe).sum(1)
        squares += solution.square().sum(1)
    squares_in_other_columns = (squares - estimate.square()).clamp_min(0)
    error = (squares_in_other_columns / max(probes - 1, 1)).sqrt()

    # Both bounds always hold, and they are close for a node with many known neighbours.
    low = precision.precise.diagonal[:, 0].reciprocal()
    high = anchor.reciprocal()
    is_estimated = group_size > probes
    return PosteriorVariance(estimate.clamp(low, high), torch.minimum(error, high - low) * is_estimated)


def _ranks(group: Tensor) -> tuple[Tensor, Tensor]:
    """Return each node's place within its `group`, [n], and the size of that group, both as [n]."""
    sizes = torch.bincount(group)
    starts = sizes.cumsum(0) - sizes
    order = group.argsort(stable=True)
    place_in_order = torch.empty_like(order)
    place_in_order.index_copy_(0, order, torch.arange(len(order), device=order.device))
    return place_in_order - starts[group], sizes[group]


def _columns_and_signs(rank: Tensor, largest_group: int, probes: int) -> tuple[Tensor, Tensor]:
    """Return the probe column and the sign, both [n], of nodes with this `rank`, [n], within their group.

    Chance enters by rank alone, so a group's estimate is the same whatever else is solved beside it. Each run
    of `probes` ranks covers the columns once, from a random start.
    """
    signs = np.random.RandomState(0).randint(2, size=largest_group) * 2.0 - 1
    starts = np.random.RandomState(1).randint(probes, size=largest_group // probes + 1)
    starts -= starts[0]  # So that a small group takes the first columns.
    start = torch.from_numpy(starts).to(rank.device)[rank // probes]
    return (rank + start) % probes, torch.from_numpy(signs).to(rank.device)[rank]
