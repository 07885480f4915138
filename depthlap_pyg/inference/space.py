"""Where the old rows lie, and how far from there a new one should."""

import math

import torch
from torch import Tensor

from .part import Part

MAX_STRETCH = 10.0  # Far from any old node the mean is nearly zero, and its direction is mostly noise.
POOLED = -1  # The kind that stands for all nodes together.


class Space(Part):
    """One row per kind of node (a node type, or a side of a bipartite graph), and a last for all together.

    `length_law` holds (c, p, s, h): a centred row of relative length r, of a node with k typical edges to
    known nodes, is multiplied by exp(c) k^p r^-s k / (k + h).
    """

    by_column = ("centers", "defaults")

    centers: Tensor  # [kinds + 1, d]
    lengths: Tensor  # [kinds + 1]
    length_law: Tensor | None  # [kinds + 1, 4]
    defaults: Tensor | None  # [kinds + 1, d]: the centred prior of a node without evidence, if it is not 0.

    @classmethod
    def of(
        cls, rows: Tensor, kind: Tensor | None, num_kinds: int, center: bool, from_origin: bool = False
    ) -> "Space":
        """Inner products see lengths `from_origin`. A centre then keeps only the constant columns."""
        groups = [rows[kind == k] for k in range(num_kinds) if kind is not None] + [rows]
        groups = [(group if len(group) else rows).double() for group in groups]
        centers = means = torch.stack([group.mean(0) * center for group in groups])
        if from_origin:
            centers = torch.stack([group[0] * is_constant(group) for group in groups])
        squares = [(group - c).square_().sum(1).mean() for group, c in zip(groups, centers, strict=True)]
        lengths = torch.stack(squares).sqrt()
        # Equal rows have no spread. Any length will do, if it does not stretch their rounding errors.
        lengths = torch.where(lengths > 1e-6 * centers.norm(dim=1), lengths, 1e-6 * centers.norm(dim=1))
        return cls(
            centers=centers.to(rows),
            lengths=torch.where(lengths > 0, lengths, 1).to(rows),
            defaults=(means - centers).to(rows) if from_origin and center else None,
        )

    @property
    def width(self) -> int:
        return self.centers.size(1)

    @property
    def entry_size(self) -> Tensor:
        """The typical size of one centred number."""
        return self.lengths[POOLED] / self.width**0.5

    def center(self, kind: Tensor | None) -> Tensor:
        return of_kind(self.centers, kind)

    def length(self, kind: Tensor | None) -> Tensor:
        return of_kind(self.lengths, kind)[:, None]

    def lawful_stretch(self, relative_length: Tensor, edges: Tensor, kind: Tensor | None) -> Tensor:
        assert self.length_law is not None
        constant, power, stretch, doubt = of_kind(self.length_law, kind).to(edges).split(1, dim=1)
        return (
            constant.exp() * edges**power * stretch_factor(relative_length, stretch) * edges / (edges + doubt)
        )


def of_kind(values: Tensor, kind: Tensor | None) -> Tensor:
    return values[POOLED:] if kind is None or len(values) == 1 else values[kind]


def is_constant(rows: Tensor) -> Tensor:
    """Which columns hold one value."""
    return (rows == rows[:1]).all(0)


def stretch_factor(relative_length: Tensor, power: Tensor | float = 1.0) -> Tensor:
    """What takes a centred row to the typical length, or part of the way there for a power below 1."""
    return (-power * relative_length.clamp_min(1e-30).log()).clamp_max(math.log(MAX_STRETCH)).exp()
