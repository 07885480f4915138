"""From the posterior variance and the neighbours' agreement to an expected squared error."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from .part import Part

KNOTS, SPAN = (0.0, 0.5, 1.0, 1.5), 0.5
# Before any measurement: a node without evidence is off by about the typical length.
_START = np.array([0.05, 0.5, 0.5, 0.5, 0.5, 0.5, 0.0])
_START_WEIGHT = 0.2  # In held-out nodes.
_LEAST = _START / 50  # So that the variance keeps rising with the score, and is never 0.


class Calibration(Part):
    """A sum of `signals` with positive factors: less evidence never means less variance."""

    factors: Tensor  # [2, signals]: without features, and with them.

    @classmethod
    def start(cls, like: Tensor) -> "Calibration":
        return cls(factors=torch.from_numpy(np.stack([_START, _START])).to(like))

    def fit(self, with_features: bool, signals: Tensor, relative_error: Tensor) -> None:
        pull = _START_WEIGHT**0.5 * np.eye(len(_START))
        inputs = np.vstack([signals.double().numpy(force=True), pull])
        target = np.concatenate([relative_error.double().numpy(force=True), pull @ _START])
        factors = _LEAST + nnls(inputs, target - inputs @ _LEAST)[0]
        self.factors[int(with_features)] = torch.from_numpy(factors).to(self.factors)


def signals(doubt: Tensor, relative_length: Tensor, guessed: Tensor) -> Tensor:
    """A constant, linear pieces of one score from 0 to 2, and terms for guessed and unusually long rows.

    `doubt` is the posterior variance in units of one neighbour's, and disagreement shortens the mean. Their
    mix is fixed, since a hidden node's neighbours were trained with it: held-out errors underrate `doubt`.
    `guessed` is the share of a row that comes from its own features, which err more than neighbours do.
    """
    score = doubt / (1 + doubt) + (1 - relative_length).clamp_min(0)
    pieces = [(score - knot).clamp(0, SPAN) for knot in KNOTS]
    long = (relative_length - 1).clamp(0, 10)
    return torch.stack([torch.ones_like(score), *pieces, guessed.square(), long], dim=1)
