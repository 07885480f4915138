"""Linear maps from a node's first- and second-order means to its own state.

They serve graphs in which neighbours do not look alike, such as users and items embedded in two bases.
"""

import torch
from torch import Tensor

from ..data.csr import pointers
from .part import Part
from .space import POOLED

# A node may have known nodes at one distance only, and a map fitted on both would misread the gap.
NUM_PATTERNS = 3
BOTH, FIRST_ONLY, SECOND_ONLY = range(NUM_PATTERNS)


class LinearMaps(Part):
    """An affine map for each kind of node and each pattern of means that a node can have. s is h's width."""

    weight: Tensor  # [kinds + 1, patterns, 2 s, s]
    bias: Tensor  # [kinds + 1, patterns, s]
    halfway: Tensor | None  # [kinds + 1]: the weight of edges at which the two means count alike.

    def forward(self, means: Tensor, mass: Tensor, has_second: Tensor, kind: Tensor | None) -> Tensor:
        """Return the centred states, [n, s], of nodes whose two `means` lie side by side in [n, 2 s].

        `mass` is the weight of each node's edges to known ones, `has_second` whether it has a second mean,
        and `kind` its type or side. Each is [n].
        """
        pattern_with_edges = torch.where(has_second, BOTH, FIRST_ONLY)
        pattern = torch.where(mass > 0, pattern_with_edges, SECOND_ONLY)
        if kind is None:
            kind = torch.full_like(pattern, POOLED)
        if self.halfway is not None:
            means = blended(means, mass, has_second, self.halfway[kind].to(mass))

        # The nodes are grouped by their map, so that each map takes one product.
        weights = self.weight.flatten(0, 1)
        biases = self.bias.flatten(0, 1)
        kind = kind % len(self.weight)  # POOLED counts from the end.
        map_of_node, order = (NUM_PATTERNS * kind + pattern).sort(stable=True)
        group_sizes = pointers(map_of_node, len(biases)).diff().tolist()
        states = means.new_empty(len(means), biases.size(1))
        for number, nodes in enumerate(order.split(group_sizes)):
            if len(nodes):
                states[nodes] = torch.addmm(biases[number].to(means), means[nodes], weights[number].to(means))
        return states


def blended(means: Tensor, mass: Tensor, has_second: Tensor, halfway: Tensor) -> Tensor:
    """Scale the two halves of `means`, [n, 2 s], by shares that add up to 1, and return them in that shape.

    The first half's share grows with `mass`, [n], and is a half at `halfway`. Where the mask `has_second` is
    False, the first mean fills the second half too.
    """
    first, second = means.chunk(2, dim=1)
    second = torch.where(has_second[:, None], second, first)
    first_share = (mass / (mass + halfway).clamp_min(1e-30))[:, None]
    return torch.cat([first_share * first, (1 - first_share) * second], dim=1)
