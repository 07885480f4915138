"""Linear maps from a node's first- and second-order means to its own state.

They serve graphs in which neighbours do not look alike, such as users and items embedded in two bases.
"""

import torch
from torch import Tensor

from ..data.csr import pointers
from .part import Part
from .space import POOLED

# A node may have known nodes at one distance only, and a map fitted on both would misread the gap.
BOTH, FIRST_ONLY, SECOND_ONLY = range(3)


class LinearMaps(Part):
    weight: Tensor  # [kinds + 1, 3, 2 s, s]
    bias: Tensor  # [kinds + 1, 3, s]
    halfway: Tensor | None  # [kinds + 1]: the weight of edges at which the two means count alike.

    def forward(self, means: Tensor, mass: Tensor, has_second: Tensor, kind: Tensor | None) -> Tensor:
        """`means` is [n, 2 s], and `mass` [n] the weight of each node's edges to known ones."""
        pattern = torch.where(mass > 0, torch.where(has_second, BOTH, FIRST_ONLY), SECOND_ONLY)
        kind = torch.full_like(pattern, POOLED) if kind is None else kind
        if self.halfway is not None:
            means = blended(means, mass, has_second, self.halfway[kind].to(mass))
        which = 3 * (kind % len(self.weight)) + pattern
        weight, bias = self.weight.flatten(0, 1), self.bias.flatten(0, 1)
        out = means.new_empty(len(means), bias.size(1))
        which, order = which.sort(stable=True)
        for choice, rows in enumerate(order.split(pointers(which, len(bias)).diff().tolist())):
            if len(rows):
                out[rows] = torch.addmm(bias[choice].to(means), means[rows], weight[choice].to(means))
        return out


def blended(means: Tensor, mass: Tensor, has_second: Tensor, halfway: Tensor) -> Tensor:
    """More edges favour the first mean. The second, or the first again if there is none, gets the rest."""
    near, (first, second) = (mass / (mass + halfway).clamp_min(1e-30))[:, None], means.chunk(2, dim=1)
    return torch.cat([near * first, (1 - near) * torch.where(has_second[:, None], second, first)], dim=1)
