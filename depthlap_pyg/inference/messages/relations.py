"""What a fact tells one of its ends about the other: a linear message and a weight for each channel."""

from dataclasses import replace

import torch
from torch import Tensor

from ...data.arcs import Arcs
from ...errors import UnseenRelationWarning, warn
from ..part import Part


class Relations(Part):
    """A channel is a relation in one direction. The last of each tensor is pooled over all channels.

    Messages go from centred rows to centred rows.
    """

    matrices: Tensor  # [own + 1, d, d]
    slot: Tensor  # [channels + 1]: the matrix of each. Rare ones share the pooled one.
    bias: Tensor  # [channels + 1, d]
    weight: Tensor  # [channels + 1], where a typical fact has 1.
    seen: Tensor  # [relations + 1]

    def weighted(self, arcs: Arcs) -> Arcs:
        """The arcs with their channels' weights, and those of later relations in the pooled channel."""
        arcs = replace(arcs, channel=arcs.channel.clamp_max(len(self.slot) - 1))
        return arcs.scaled(self.weight[arcs.channel].to(arcs.weight))

    def carried(self, arcs: Arcs, rows: Tensor, back: bool = False) -> Tensor:
        channels, counts = arcs.runs
        matrices = (self.matrices[slot].to(rows) for slot in self.slot[channels].tolist())
        parts = zip(rows.split(counts), matrices, strict=True)
        return torch.cat([part @ (matrix.T if back else matrix) for part, matrix in parts])

    def offset(self, arcs: Arcs) -> Tensor:
        return self.bias[arcs.channel]

    def warn_of_unseen(self, relation: Tensor, names: list[str] | None = None) -> None:
        unseen = relation[~self.seen[relation.clamp_max(len(self.seen) - 1)]]
        if len(unseen):
            first = repr(names[int(unseen[0])]) if names else f"number {int(unseen[0])}"
            warn(
                f"{len(unseen):,} facts have a relation that fit never saw between old nodes (first: "
                f"{first}), so they get the map pooled over all relations. Fit again to learn it.",
                UnseenRelationWarning,
            )
