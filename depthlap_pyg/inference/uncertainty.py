"""The variance of a prediction, ready to be computed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..nn import covariance
from ..nn.precision import Precision, Proximity
from .calibration import signals


@dataclass(frozen=True)
class Uncertainty:
    """All that the variance needs, as of the prediction. It costs another solve, so it waits until asked."""

    proximity: Proximity
    anchor: Tensor
    relative_length: Tensor
    feature_pull: Tensor
    neighbour: float
    factors: Tensor
    scale: Tensor  # The variance of a typical old row's numbers.
    tol: float
    max_iter: int

    @torch.no_grad()
    def signals(self) -> Tensor:
        with torch.autocast(self.anchor.device.type, enabled=False):
            precision = Precision.accurate_to(self.tol, self.proximity, self.anchor)
            posterior = covariance.diagonal(precision, self.tol, self.max_iter).variance
        posterior = posterior.to(self.anchor)
        return signals(posterior * self.neighbour, self.relative_length, posterior * self.feature_pull)

    def variance(self) -> Tensor:
        return (self.signals() * self.factors).sum(1) * self.scale
