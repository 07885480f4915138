"""Where the old rows lie, and how far from there a new one should."""

import math

import torch
from torch import Tensor

from .part import Part

MAX_STRETCH = 10.0  # Far from any old node the mean is nearly zero, and its direction is mostly noise.
POOLED = -1  # The kind that stands for all nodes together.
LOG_FACTOR, EDGE_POWER, STRETCH_POWER, DOUBT = range(4)  # The columns of `Space.length_law`.


class Space(Part):
    """The centre and the typical length of the old rows.

    Each tensor has a row for each kind of node (a node type, or a side of a bipartite graph), and a last for
    all together. A row's relative length is its distance from the centre over the typical one.

    A row of `length_law` holds (c, p, s, h). It says that a centred row of relative length r, of a node with
    k typical edges to known nodes, is multiplied by exp(c) k^p r^-s k / (k + h).
    """

    by_column = ("centers", "defaults")

    centers: Tensor  # [kinds + 1, d]
    lengths: Tensor  # [kinds + 1]: the root of the mean squared distance from the centre.
    length_law: Tensor | None  # [kinds + 1, 4]
    defaults: Tensor | None  # [kinds + 1, d]: the centred prior of a node without evidence, if it is not 0.

    @classmethod
    def of(
        cls, rows: Tensor, kind: Tensor | None, num_kinds: int, center: bool, from_origin: bool = False
    ) -> "Space":
        """Measure the old `rows`, [n, d], each of which has a `kind`, [n], below `num_kinds`.

        A centre is the mean of its rows, or 0 without `center`. Inner products see lengths `from_origin`, and
        a centre then keeps only the constant columns. A kind without rows gets the figures of all together.
        """
        groups = [group.double() for group in by_kind(rows, kind, num_kinds)]
        means = torch.stack([group.mean(0) * center for group in groups])
        centers = means
        if from_origin:
            centers = torch.stack([group[0] * is_constant(group) for group in groups])

        mean_squares = []
        for group, own_center in zip(groups, centers, strict=True):
            mean_squares.append((group - own_center).square_().sum(1).mean())
        lengths = torch.stack(mean_squares).sqrt()
        # Equal rows have no spread. Any length will do, if it does not stretch their rounding errors.
        lengths = lengths.maximum(1e-6 * centers.norm(dim=1))
        lengths = torch.where(lengths > 0, lengths, 1)

        defaults = (means - centers).to(rows) if from_origin and center else None
        return cls(centers=centers.to(rows), lengths=lengths.to(rows), defaults=defaults)

    @property
    def width(self) -> int:
        """The number of the table's columns."""
        return self.centers.size(1)

    @property
    def entry_size(self) -> Tensor:
        """The typical size of one number in a centred row."""
        return self.lengths[POOLED] / self.width**0.5

    def center(self, kind: Tensor | None) -> Tensor:
        """Return the centre for each entry of `kind`, as [n, d], or as [1, d] if one serves all."""
        return of_kind(self.centers, kind)

    def length(self, kind: Tensor | None) -> Tensor:
        """Return the typical length for each entry of `kind`, as [n, 1], or as [1, 1] if one serves all."""
        return of_kind(self.lengths, kind)[:, None]

    def lawful_stretch(self, relative_length: Tensor, edges: Tensor, kind: Tensor | None) -> Tensor:
        """Return the length law's factor, [n, 1], for centred rows of this `relative_length`, [n, 1].

        `edges`, [n, 1], says how many typical edges to known nodes each row's node has.
        """
        assert self.length_law is not None
        law = of_kind(self.length_law, kind).to(edges)
        log_factor, edge_power, stretch_power, doubt = law.split(1, dim=1)
        factor = log_factor.exp() * edges**edge_power * stretch_factor(relative_length, stretch_power)
        return factor * edges / (edges + doubt)


def by_kind(rows: Tensor, kind: Tensor | None, num_kinds: int) -> list[Tensor]:
    """Split `rows`, [n, d], by their `kind`, [n], and add a last group of all. An empty kind gets all too."""
    groups = [] if kind is None else [rows[kind == one] for one in range(num_kinds)]
    return [group if len(group) else rows for group in groups] + [rows]


def of_kind(values: Tensor, kind: Tensor | None) -> Tensor:
    """Look up each entry of `kind`, [n], in `values`, [kinds + 1, ...]. Without kinds, return the last."""
    if values.size(0) == 1:
        return values
    return values[POOLED:] if kind is None else values[kind]


def is_constant(rows: Tensor) -> Tensor:
    """Return a mask, [d], of the columns of `rows`, [n, d], that hold one value throughout."""
    return (rows == rows[:1]).all(0)


def stretch_factor(relative_length: Tensor, power: Tensor | float = 1.0) -> Tensor:
    """Return `relative_length ** -power`, but at most `MAX_STRETCH`.

    That factor takes a centred row to the typical length, or part of the way there for a power below 1.
    """
    log_factor = -power * relative_length.clamp_min(1e-30).log()
    return log_factor.clamp_max(math.log(MAX_STRETCH)).exp()
