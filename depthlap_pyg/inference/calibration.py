"""From the posterior variance and the neighbours' agreement to an expected squared error."""

import sys

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from .part import Part

# The curve over the score of `signals` is made of linear pieces, which start at the knots and are so long.
KNOTS = (0.0, 0.5, 1.0, 1.5)
SPAN = 0.5
# The factors before any measurement: a node without evidence is off by about the typical length.
_START = np.array([0.05, 0.5, 0.5, 0.5, 0.5, 0.5, 0.0])
_START_WEIGHT = 0.2  # How many held-out nodes those count as.
_LEAST = _START / 50  # So that the variance keeps rising with the score, and is never 0.
ANY_WEIGHT = (0.0, sys.float_info.max)  # The `weight_range` of a model that accepts weights in any unit.


class Calibration(Part):
    """A row's expected squared error, relative to that of the mean row, as a weighted sum of its `signals`.

    No factor is negative, so less evidence never means less variance.
    """

    factors: Tensor  # [2, signals]: for a call without features, and for one with them.

    # The lightest and the heaviest edge of `fit`, as a tuple of floats, since the variance and the prior are
    # set against that unit. Models from before format 5 have None.
    weight_range = None  # type: tuple[float, float] | None

    @classmethod
    def start(cls, like: Tensor) -> "Calibration":
        """Return the factors that hold before any measurement, with the dtype and device of `like`."""
        return cls(factors=torch.from_numpy(np.stack([_START, _START])).to(like))

    def fit(self, with_features: bool, signals: Tensor, relative_error: Tensor) -> None:
        """Fit one row of the factors to held-out nodes' `signals`, [n, signals], and errors, [n]."""
        # These extra equations pull each factor towards its start.
        pull = _START_WEIGHT**0.5 * np.eye(len(_START))
        inputs = np.vstack([signals.double().numpy(force=True), pull])
        target = np.concatenate([relative_error.double().numpy(force=True), pull @ _START])
        above_least, _ = nnls(inputs, target - inputs @ _LEAST)
        self.factors[int(with_features)] = torch.from_numpy(_LEAST + above_least).to(self.factors)


def signals(doubt: Tensor, relative_length: Tensor, guessed: Tensor) -> Tensor:
    """Return what the error of each of n inferred rows is predicted from, as [n, 7].

    The columns are a constant, four linear pieces of a score from 0 to 2, a term for rows that come from
    features, and one for unusually long rows. The score adds doubt and shortness in a fixed mix, because
    held-out errors underrate doubt: a hidden node's neighbours were trained with it.

    Args:
        doubt: The posterior variance, in units of what one neighbour leaves, [n].
        relative_length: The centred row's length over the typical one, [n]. Disagreement shortens it.
        guessed: The share of the row that comes from its own features, which err more than neighbours, [n].
    """
    shortness = (1 - relative_length).clamp_min(0)
    score = doubt / (1 + doubt) + shortness
    pieces = [(score - knot).clamp(0, SPAN) for knot in KNOTS]
    excess_length = (relative_length - 1).clamp(0, 10)
    return torch.stack([torch.ones_like(score), *pieces, guessed.square(), excess_length], dim=1)
