"""Where the old rows lie: their centre and their typical distance from it."""

import torch
from torch import Tensor

from .part import Part

MAX_STRETCH = 10.0  # Far from any old node the mean is nearly zero, and its direction is mostly noise.
POOLED = -1  # The kind that stands for all nodes together.


class Space(Part):
    """One row per kind of node (a node type, or a side of a bipartite graph), and a last for all together."""

    by_column = ("centers",)

    centers: Tensor  # [kinds + 1, d]
    lengths: Tensor  # [kinds + 1]

    @classmethod
    def of(cls, rows: Tensor, kind: Tensor | None, num_kinds: int, center: bool) -> "Space":
        groups = [rows[kind == k] for k in range(num_kinds) if kind is not None] + [rows]
        groups = [(group if len(group) else rows).double() for group in groups]
        centers = torch.stack([group.mean(0) * center for group in groups])
        squares = [(group - c).square().sum(1).mean() for group, c in zip(groups, centers, strict=True)]
        lengths = torch.stack(squares).sqrt()
        # Equal rows have no spread. Any length will do, if it does not stretch their rounding errors.
        lengths = torch.where(lengths > 1e-6 * centers.norm(dim=1), lengths, 1e-6 * centers.norm(dim=1))
        return cls(centers=centers.to(rows), lengths=torch.where(lengths > 0, lengths, 1).to(rows))

    @property
    def width(self) -> int:
        return self.centers.size(1)

    @property
    def entry_size(self) -> Tensor:
        """The typical size of one centred number."""
        return self.lengths[POOLED] / self.width**0.5

    def center(self, kind: Tensor | None) -> Tensor:
        return self.centers[POOLED:] if kind is None else self.centers[kind]

    def length(self, kind: Tensor | None) -> Tensor:
        return (self.lengths[POOLED:] if kind is None else self.lengths[kind])[:, None]


def stretch_factor(relative_length: Tensor, power: float = 1.0) -> Tensor:
    """What takes a centred row to the typical length, or part of the way there for a power below 1."""
    return relative_length.clamp_min(max(MAX_STRETCH ** (-1 / power) if power else 0, 1e-30)) ** -power
