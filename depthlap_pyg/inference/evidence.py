"""What the known nodes and the features say about a region's unknown nodes."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from ..data.region import Region
from ..nn.operator import Operator


@dataclass(frozen=True)
class Evidence:
    """All but the first two and the last two have a row per unknown node."""

    region: Region
    a: Tensor | None  # [region nodes, 1 or s], of which the solve reads the relays'.
    first: Tensor  # B_UO h
    second: Tensor  # (B B)_UO h
    first_mass: Tensor  # B_UO 1
    second_mass: Tensor  # (B B)_UO 1
    kind: Tensor | None = None
    guess: Tensor | None = None  # The centred rows that the features suggest,
    has_guess: Tensor | None = None  # and whether there are any.
    explained: Tensor | None = (
        None  # The share of a row's variance that the messages remove, if they know it.
    )
    solve: Callable[[Operator, Tensor], Tensor] = Operator.solve  # From M_UU and a right side to the states.
    coupling: Callable[[], Region] | None = None  # For the variance, where `region` lacks the nodes' ties.

    @classmethod
    def of_sums(cls, first: Tensor, mass: Tensor, kind: Tensor | None) -> "Evidence":
        """For nodes that nothing ties together, and that have no second order."""
        region, second = Region.apart(len(first), first.device), first.new_zeros(1, 1)
        return cls(
            region, None, first, second.expand_as(first), mass, second.expand_as(mass), kind, solve=alone
        )

    def means(self) -> Tensor:
        """The first- and second-order means side by side, and zeros for one that does not exist."""
        pairs = ((self.first, self.first_mass), (self.second, self.second_mass))
        return torch.cat([total / torch.where(mass > 0, mass, torch.inf) for total, mass in pairs], dim=1)

    def rows(self, some: slice | Tensor) -> "Evidence":
        if isinstance(some, slice) and some == slice(0, len(self.first)):
            return self
        parts = {field.name: getattr(self, field.name) for field in fields(self)[2:-2]}
        return replace(self, **{name: part[some] for name, part in parts.items() if part is not None})


def alone(precision: Operator, rhs: Tensor) -> Tensor:
    """The `solve` of nodes that nothing ties together. Each one's M is a number."""
    return rhs / precision.anchor
