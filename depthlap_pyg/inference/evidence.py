"""What the known nodes and the features say about a region's unknown nodes."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from ..data.region import Region
from ..nn.linked import Links


@dataclass(frozen=True)
class Evidence:
    """All but the first two and the last have a row per unknown node."""

    region: Region
    a: Tensor | None  # [region nodes, 1 or s], of which the solve reads the relays'.
    first: Tensor  # B_UO h
    second: Tensor  # (B B)_UO h
    first_mass: Tensor  # B_UO 1
    second_mass: Tensor  # (B B)_UO 1
    kind: Tensor | None = None
    guess: Tensor | None = None  # The centred rows that the features suggest,
    has_guess: Tensor | None = None  # and whether there are any.
    links: Links | None = None  # The facts between unknown nodes.

    def means(self) -> Tensor:
        """The first- and second-order means side by side, and zeros for one that does not exist."""
        pairs = ((self.first, self.first_mass), (self.second, self.second_mass))
        return torch.cat([total / torch.where(mass > 0, mass, torch.inf) for total, mass in pairs], dim=1)

    def rows(self, some: slice | Tensor) -> "Evidence":
        parts = {field.name: getattr(self, field.name) for field in fields(self)[2:-1]}
        return replace(self, **{name: part[some] for name, part in parts.items() if part is not None})
