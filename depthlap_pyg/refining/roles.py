"""A cheap posterior for a knowledge graph, as the start of a descent that would soon forget a better one.

A *role* is a relation and one of its ends. A fact tells an entity the mean row of its role, plus a slope for
each column times how the fact's other end differs from the usual one. `DepthLap` has a whole matrix there.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..utils.pieces import rows_per_piece
from ..utils.sampling import FEWEST
from ..utils.waits import marked

EXAMPLES = 128  # About the most facts that a role is learned from.
_LEAST_WORTH = 1e-3  # So that an entity whose facts all say nothing still has a mean of them.


class Arcs(NamedTuple):
    """Facts as one of their ends sees them. Each field is [arcs]."""

    node: Tensor
    other: Tensor
    role: Tensor

    def where(self, chosen: Tensor) -> "Arcs":
        return Arcs(self.node[chosen], self.other[chosen], self.role[chosen])


class Roles:
    """What each role says of an entity, learned from the facts of old ones."""

    def __init__(
        self, x: Tensor, ends: Tensor, relation: Tensor, known: Tensor, rng: np.random.Generator
    ) -> None:
        """Learn from the rows `x` of the nodes that `known` marks, and the facts `ends`, [2, facts]."""
        self._x = x
        self._known = known
        self._arcs = Arcs(ends.flatten(), ends.flip(0).flatten(), torch.cat([2 * relation, 2 * relation + 1]))
        counts = self._arcs.role.bincount(minlength=1)
        chance = torch.from_numpy(rng.random(len(self._arcs.role))).to(x.device)
        arcs = self._arcs.where(known[self._arcs.node] & (chance * counts[self._arcs.role] < EXAMPLES))
        arcs = arcs.where(arcs.node.argsort(stable=True))
        olds = marked(known)
        self._column_variance, self._center = torch.var_mean(
            self._rows(olds[:: len(olds) // rows_per_piece(x.size(1)) + 1]), 0, correction=0
        )

        def by_role(values: Tensor, weight: Tensor) -> Tensor:
            """Each role's weighted mean of the arcs' `values`, with one more arc of 0."""
            sums = values.new_zeros(len(counts), values.size(1)).index_add_(0, arcs.role, values * weight)
            return sums / (1 + weight.new_zeros(len(counts), 1).index_add_(0, arcs.role, weight))

        has_other = known[arcs.other, None].to(self._center)
        own = self._rows(arcs.node) - self._center
        other = self._rows(arcs.other) - self._center
        self._own_mean = by_role(own, torch.ones_like(has_other))
        self._other_mean = by_role(other, has_other)
        own -= self._own_mean[arcs.role]
        other = (other - self._other_mean[arcs.role]) * has_other
        examples = (counts.clamp_max(EXAMPLES) + 1)[:, None]
        damping = FEWEST * self._column_variance / examples + 1e-30
        self._slope = by_role(own * other, has_other) / (by_role(other * other, has_other) + damping)

        misses = own - self._slope[arcs.role] * other
        errors = misses.square().mean(1, keepdim=True)
        self._prior_variance = self._column_variance.mean().clamp_min(1e-30)
        self._worth = by_role(1 - errors / self._prior_variance, torch.ones_like(errors)).clamp_min(
            _LEAST_WORTH
        )
        # The misses of one entity's facts are partly the same miss, which no number of facts averages out.
        is_pair = arcs.node[:-1] == arcs.node[1:]
        shared = ((misses[:-1] * misses[1:]).mean(1) * is_pair).sum()
        self._error = (errors.sum() + self._prior_variance) / (len(errors) + 1)
        self._shared_error = ((shared + self._prior_variance / 2) / (is_pair.sum() + 1)).clamp_min(0)

    def posterior(self, place: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
        """The new entities' rows, [new, columns], and their expected squared error per column, [new].

        `place`, [nodes], has each new node's index and -1 for the others. `used` marks the facts to go by.
        """
        arcs = self._arcs.where((place[self._arcs.node] >= 0) & used.repeat(2))
        count = int(place.max()) + 1
        sums = self._center.new_zeros(count, len(self._center))
        for some in torch.arange(len(arcs.node), device=place.device).split(rows_per_piece(sums.size(1))):
            node, other, role = arcs.where(some)
            deviation = (self._rows(other) - self._center - self._other_mean[role]) * self._known[other, None]
            message = self._own_mean[role] + self._slope[role] * deviation
            sums.index_add_(0, place[node], message * self._worth[role])
        worth = sums.new_zeros(count, 1).index_add_(0, place[arcs.node], self._worth[arcs.role])
        facts = place[arcs.node].bincount(minlength=count)
        variance = self._shared_error + (self._error - self._shared_error).clamp_min(0) / facts.clamp_min(1)
        return self._center + sums / worth.clamp_min(1e-30), torch.where(
            facts > 0, variance, self._prior_variance
        )

    def _rows(self, ids: Tensor) -> Tensor:
        """The rows of the nodes `ids` in 32 bits or more, with zeros for those that are not known."""
        rows = self._x[ids.clamp_max(len(self._x) - 1)].to(torch.promote_types(self._x.dtype, torch.float32))
        return rows.masked_fill_(~self._known[ids, None], 0)
