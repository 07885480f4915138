"""The last step for the inferred rows of a knowledge graph whose relations act by distance: standing back.

A posterior mean lies near the middle of its group, so it is close to every query, and crowds out old answers.
The step depends on the row alone, so it is the same in any batch, and it can be undone.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..refining.standing_back import Aside
from .part import Part


class StepBack(Part):
    """Moves a row off the place where old rows lie, in one of two ways. The other way's tensors are None.

    *Inward*, it loses a share of its distance from the centre, in the directions that tell groups of rows
    apart and not the rows of one group. That hardly changes how it ranks others. *Aside*, it takes a step of
    a fixed length in directions that the table hardly uses, which does more and costs more.
    """

    size: Tensor  # The share, or the length.
    inward: Tensor | None  # [k, d]: those directions, orthonormal.
    center: Tensor | None  # [d]
    planes: Tensor | None  # As in `Aside`.
    angles: Tensor | None

    def forward(self, rows: Tensor, unit_length: bool) -> Tensor:
        """Return where the posterior means `rows`, [n, d], stand. With `unit_length`, both have length 1."""
        if self.inward is None:
            moved = rows + self._step_aside(rows)
        else:
            moved = rows - self.size.to(rows) * self._inward_part(rows - self._center(rows))
        return normalize(moved, eps=1e-30) if unit_length else moved

    def undone(self, rows: Tensor, unit_length: bool) -> Tensor:
        """Return the posterior means, [n, d], that `forward` has turned into `rows`."""
        # The mean is t * scaled - shift, where t is the length that `forward` divided by.
        if self.inward is None:
            scaled = rows
            shift = self._step_aside(rows)
        else:
            gain = (self.size / (1 - self.size)).to(rows)
            scaled = rows + gain * self._inward_part(rows)
            shift = gain * self._inward_part(self._center(rows))
        if not unit_length:
            return scaled - shift
        # The mean has length 1, which is a quadratic equation in t.
        square = scaled.square().sum(1, keepdim=True).clamp_min(1e-30)
        overlap = (scaled * shift).sum(1, keepdim=True)
        root = (overlap.square() + square * (1 - shift.square().sum(1, keepdim=True))).clamp_min(0).sqrt()
        return torch.addcmul(-shift, scaled, (overlap + root) / square)

    def _step_aside(self, rows: Tensor) -> Tensor:
        assert self.planes is not None and self.angles is not None
        return self.size.to(rows) * Aside(self.planes, self.angles).directions(rows)

    def _center(self, like: Tensor) -> Tensor:
        assert self.center is not None
        return self.center.to(like)[None]

    def _inward_part(self, rows: Tensor) -> Tensor:
        assert self.inward is not None
        directions = self.inward.to(rows)
        return rows @ directions.T @ directions
