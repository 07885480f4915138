"""Letting uncertain rows stand back.

An inferred row lies near the middle of the nodes that are like it. It is then a better match for many queries
than the true row would be, and crowds out their right answers. How to undo that depends on the model's score.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..utils.sampling import REGRESSION_ROWS, sample
from .rows import Links, Rows

_MOST_PLANES = 8
_COLUMNS_PER_PLANE = 8
_TURN = 8.0  # Radians between the directions that two typical rows get in one plane.
FEWEST_COLUMNS = 4  # A narrower table has no direction to spare.
SETTLING_EDGES = 6  # After so many edges, the doubt that more edges could remove equals that which none can.
FADING = 0.5  # The rate at which a row goes towards the least known nodes, for a step as long as the spread.
_COLD_SHARE = 0.1  # Of the old nodes, those with the fewest edges are the least known.
_PROBED_FACTS = 256


class Aside(NamedTuple):
    """Directions in which a row can step aside. Under a distance, that lengthens all its distances alike.

    They lie in a few planes that the table uses least. Rows that stepped the same way would stay close to
    each other, so the angle in each plane is a scrambled function of the row. It depends neither on the
    row's length nor on its part in those planes, so a row that has stepped aside still gives the same
    direction, and the step can be undone.

    Attributes:
        planes: Two orthonormal rows for each plane, [2 * planes, columns].
        angles: The linear map from a row to its angle in each plane, [columns, planes].
    """

    planes: Tensor
    angles: Tensor

    @classmethod
    def of(cls, old: Tensor, rng: np.random.Generator, spared: Tensor | None = None) -> "Aside":
        """Find directions for the `old` rows, [n, columns], which avoid the columns that `spared` marks."""
        wide = old.double()
        moments = wide.T @ wide
        if spared is not None:
            moments = moments * ~(spared | spared[:, None]) + (spared * moments.trace()).diag()
        num_planes = max(1, min(_MOST_PLANES, old.size(1) // _COLUMNS_PER_PLANE))
        # On the CPU, since each device's library gives the eigenvectors other signs, and so other rows.
        planes = torch.linalg.eigh(moments.cpu()).eigenvectors[:, : 2 * num_planes].T.to(wide.device)
        angles = torch.from_numpy(rng.standard_normal((old.size(1), num_planes))).to(wide)
        spread = (_outside(wide, planes) @ angles).std(0, correction=0)
        angles = angles * torch.where(spread > 0, _TURN / spread, 0)
        return cls(planes.to(old).contiguous(), angles.to(old))

    def directions(self, rows: Tensor) -> Tensor:
        """A vector of length 1 for each of the `rows`, [n, columns]."""
        angles = _outside(rows, self.planes.to(rows)) @ self.angles.to(rows)
        return torch.cat([angles.cos(), angles.sin()], 1) @ self.planes.to(rows) / angles.size(1) ** 0.5


def _outside(rows: Tensor, planes: Tensor) -> Tensor:
    """The part of each of the `rows` that is orthogonal to the `planes`, scaled to length 1."""
    return normalize(rows - rows @ planes.T @ planes, eps=1e-30)


class Retreat:
    """How the new nodes that are answers stand back under one model's score.

    Where edges are asked both ways and their score is a distance, they step `Aside`. Otherwise they fade
    towards the mean row of the least known old nodes, which the model has learned to rank low.
    """

    def __init__(
        self,
        rows: Rows,
        all_links: Sequence[Links],
        known: Tensor,
        is_bias: Tensor | None,
        rng: np.random.Generator,
    ) -> None:
        """`known`, [nodes], marks the trained rows, and `is_bias`, [columns], any columns that are biases."""
        self._rows = rows
        self._all_links = all_links
        self._spread = torch.zeros_like(rows.new[:, :1])  # Of its type's old rows, or 0 if a node stays.
        self._cold = torch.zeros_like(rows.new)
        self._aside = None
        degree = self._degrees(None)
        for links in all_links:
            is_answer = links.can_be[[1 - end for end in links.asking_ends]].any(0)
            olds = sample(known & is_answer, REGRESSION_ROWS, rng)
            stands = is_answer[rows.new_ids, None]
            if links.relation is None:  # Without an edge a node keeps what features or other edges gave it.
                stands = stands & (degree[rows.new_ids, None] > 0)
            if not len(olds) or not bool(stands.any()):
                continue
            old_rows = rows[olds]
            self._spread = torch.where(stands, old_rows.var(0, correction=0).sum().sqrt(), self._spread)
            least_known = degree[olds].argsort(stable=True)[: 1 + int(_COLD_SHARE * len(olds))]
            self._cold = torch.where(stands, old_rows[least_known].mean(0), self._cold)
            is_wide = old_rows.size(1) >= FEWEST_COLUMNS
            if len(links.asking_ends) == 2 and is_wide and not _is_linear(rows, links, rng):
                self._aside = Aside.of(old_rows, rng, is_bias)

    @property
    def is_needed(self) -> bool:
        """Whether any new node is an answer to some query."""
        return bool(self._spread.any())

    def __call__(self, new: Tensor, variance: Tensor, used: Tensor | None, amount: float) -> Tensor:
        """The `new` rows, [new, columns], after standing back by `amount` times their doubt.

        They were refined on the edges that `used` marks, or on all, from a posterior with `variance`, [new].
        """
        edges = self._degrees(used)[self._rows.new_ids].clamp_min(1)
        # Refining removes more of a row's doubt the more edges it has.
        share_left = (1 + SETTLING_EDGES / edges) / (1 + SETTLING_EDGES)
        length = amount * (new.size(1) * variance * share_left).sqrt()[:, None].to(new) * (self._spread > 0)
        new = self._rows.write(new)
        if self._aside is not None:
            return new.addcmul(length, self._aside.directions(new))
        return new.lerp(self._cold, -torch.expm1(-FADING * length / self._spread.clamp_min(1e-30)))

    def _degrees(self, used: Tensor | None) -> Tensor:
        """Each node's number of scored edges, [nodes], of those that `used` marks."""
        degree = torch.zeros_like(self._rows.place)
        for links in self._all_links:
            counts = torch.ones_like(links.ids) if used is None else used[links.ids].long()
            degree.index_add_(0, links.ends.flatten(), counts.repeat(2))
        return degree


def _is_linear(rows: Rows, links: Links, rng: np.random.Generator) -> bool:
    """Whether the score rises in a straight line with a new row's length, as an inner product does."""
    probed = links.where(sample(rows.new_mask[links.ends].sum(0) == 1, _PROBED_FACTS, rng))
    if not len(probed.ids):
        return False
    present = rows.new
    scores = []
    for factor in (0.5, 1.5, 1.0):
        rows.write(factor * present)
        scores.append(probed.score(probed.ids, probed.ends[0], probed.ends[1]))
    short, long, usual = scores
    rise = (long - short).norm()
    bend = (short + long - 2 * usual).norm()
    # A model that normalises its rows shows no rise.
    return bool((bend < 0.02 * rise) & (rise > 0.01 * usual.norm()))
