"""The result of a prediction, and its variance."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..data.region import Region
from ..nn import covariance
from ..nn.operator import Operator
from .calibration import signals


class Prediction:
    """Rows, and how far each can be trusted.

    Attributes:
        x: The rows, [N, d].
        variance: The expected squared error of each row, averaged over columns; 0 for an old row. It costs
            about as much as the rows did, so it is computed on first read, as of the call.
        reached: False for a new node with no path to a trusted row. Its features, if it has any, place it.
        n_id: The node of each row.
        disagreement: One figure for all new nodes, to watch a feed by: 0 if each one's old neighbours are
            alike, and about 1 if they are no more alike than strangers. NaN if under 8 nodes have two. It is
            computed on first read, from the tensors that `predict` was given.
    """

    _disagreement: float | Callable[[], float] = math.nan

    def __init__(
        self,
        x: Tensor,
        variance: Tensor | Callable[[], Tensor],
        reached: Tensor,
        n_id: Tensor,
        disagreement: float | Callable[[], float] = math.nan,
    ) -> None:
        self.x, self._variance, self.reached, self.n_id = x, variance, reached, n_id
        self._disagreement = disagreement

    @property
    def variance(self) -> Tensor:
        variance = self._variance
        if not isinstance(variance, Tensor):
            variance = self._variance = variance()
        return variance

    @property
    def disagreement(self) -> float:
        if callable(self._disagreement):
            self._disagreement = self._disagreement()
        return self._disagreement

    def with_error_column(self) -> Tensor:
        """[N, d + 1]: `x`, and the root of each row's expected squared error. Give a query 0 there.

        An inferred row lies near the middle of its group, so a search by Euclidean distance finds
        it too often. With this column, the squared distance to it is the one to expect to its true row.
        """
        return with_error_column(self.x, self.variance)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_variance": self.variance, "_disagreement": self.disagreement}

    def __repr__(self) -> str:
        return f"Prediction(x={list(self.x.shape)}, unreached={int((~self.reached).sum())})"


def with_error_column(x: Tensor, variance: Tensor) -> Tensor:
    numbers = x.size(1) * (2 if x.is_complex() else 1)
    return torch.cat([x, (numbers * variance).sqrt()[:, None].to(x)], 1)


@dataclass(frozen=True)
class Uncertainty:
    """All that the variance needs, as of the prediction. It costs another solve, so it waits until asked."""

    precision: Operator
    relative_length: Tensor
    feature_pull: Tensor
    neighbour: float
    factors: Tensor
    scale: Tensor  # The variance of a typical old row's numbers.
    coupling: Callable[[], Region] | None = None

    @torch.no_grad()
    def signals(self) -> Tensor:
        with torch.autocast(self.scale.device.type, enabled=False):
            proximity = self.precision.proximity
            proximity = proximity if self.coupling is None else replace(proximity, region=self.coupling())
            # On a copy, so that the operator's memory is not kept.
            posterior = covariance.diagonal(replace(self.precision, proximity=proximity)).variance.to(
                self.scale
            )
        return signals(posterior * self.neighbour, self.relative_length, posterior * self.feature_pull)

    def variance(self) -> Tensor:
        return (self.signals() * self.factors).sum(1) * self.scale
