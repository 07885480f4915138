"""What the known nodes and the features say about a region's unknown nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.region import Region
from ..nn.operator import Operator

# The fields of `Evidence` that have a row for each unknown node.
_PER_NODE = ("first", "second", "first_mass", "second_mass", "kind", "guess", "has_guess", "explained")


@dataclass(frozen=True)
class Evidence:
    """The sums of what known nodes send to n unknown ones, over one edge and over two.

    In the formulas, B is the adjacency matrix times the node weights a, U are the unknown nodes, O the known
    ones, and h their states of s numbers. A row of the table has d numbers.
    """

    region: Region  # The unknown nodes and their neighbours.
    a: Tensor | None  # [region nodes, 1 or s], and None stands for ones. It may end after the relays.
    first: Tensor  # [n, s]: B_UO h
    second: Tensor  # [n, s]: (B B)_UO h
    first_mass: Tensor  # [n, 1 or s]: B_UO 1
    second_mass: Tensor  # [n, 1 or s]: (B B)_UO 1
    kind: Tensor | None = None  # [n]: each node's type or side.
    guess: Tensor | None = None  # [n, d]: the centred rows that the features suggest.
    has_guess: Tensor | None = None  # [n]: which nodes have features. If it is None, the guess does not pull.
    # [n, 1]: the share of a row's variance that the messages remove, where they know it.
    explained: Tensor | None = None
    # From the precision matrix M_UU and a right side, [n, s], to the states, [n, s].
    solve: Callable[[Operator, Tensor], Tensor] = Operator.solve
    # Makes the region for the variance, where `region` lacks the edges between unknown nodes.
    coupling: Callable[[], Region] | None = None

    @classmethod
    def of_sums(cls, first: Tensor, mass: Tensor, kind: Tensor | None) -> "Evidence":
        """Return evidence over one edge alone, for nodes that nothing ties together.

        `first`, [n, s], is each node's weighted sum of messages, and `mass`, [n, 1], that of their weights.
        """
        zero = first.new_zeros(1, 1)
        return cls(
            region=Region.apart(len(first), first.device),
            a=None,
            first=first,
            second=zero.expand_as(first),
            first_mass=mass,
            second_mass=zero.expand_as(mass),
            kind=kind,
            solve=alone,
        )

    def means(self) -> Tensor:
        """Return the means over one edge and over two side by side, as [n, 2 s]. One without mass is 0."""
        first = _mean(self.first, self.first_mass)
        second = _mean(self.second, self.second_mass)
        return torch.cat([first, second], dim=1)

    def rows(self, some: slice | Tensor) -> "Evidence":
        """Return the evidence about `some` of the nodes, given as a slice or a mask. The region stays."""
        if isinstance(some, slice) and some == slice(0, len(self.first)):
            return self
        per_node = {name: getattr(self, name) for name in _PER_NODE}
        chosen = {name: values[some] for name, values in per_node.items() if values is not None}
        return replace(self, **chosen)


def alone(precision: Operator, rhs: Tensor) -> Tensor:
    """Return `inverse(precision) @ rhs` for nodes that nothing ties together, whose matrix is diagonal."""
    return rhs / precision.anchor


def _mean(total: Tensor, mass: Tensor) -> Tensor:
    """Return `total / mass`, and 0 where `mass` is 0."""
    return total / torch.where(mass > 0, mass, torch.inf)
