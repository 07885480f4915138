"""The result of a prediction, and its variance."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import migrations
from ..data.embedded_graph import as_complex, as_real
from ..data.region import Region
from ..nn import covariance
from ..nn.operator import Operator
from ..utils.waits import marked
from .calibration import signals
from .space import of_kind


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

    def __init__(
        self,
        x: Tensor,
        variance: Tensor | Callable[[], Tensor],
        reached: Tensor,
        n_id: Tensor,
        disagreement: float | Callable[[], float] = math.nan,
        to_means: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.to_means = to_means
        self.x = x
        self.reached = reached
        self.n_id = n_id
        self._variance = variance
        self._disagreement = disagreement

    @property
    def variance(self) -> Tensor:
        if not isinstance(self._variance, Tensor):
            self._variance = self._variance()
        return self._variance

    @property
    def disagreement(self) -> float:
        if callable(self._disagreement):
            self._disagreement = self._disagreement()
        return self._disagreement

    def with_error_column(self) -> Tensor:
        """Return `x` with one more column, [N, d + 1]: the root of each row's expected squared error.

        An inferred row lies near the middle of its group, so a search by Euclidean distance finds it too
        often. Give a query 0 in this column, and its squared distance to an inferred row is the one to expect
        to the true row. Rows that stand back in `x`, as a knowledge graph's may, are at their mean here.
        """
        return with_error_column(self.x, self.variance, self.to_means)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_variance": self.variance, "_disagreement": self.disagreement}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrations.prediction_state(state))

    def __repr__(self) -> str:
        return f"Prediction(x={list(self.x.shape)}, unreached={int((~self.reached).sum())})"


def with_error_column(x: Tensor, variance: Tensor, to_means: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Append to `x`, [N, d], the root of each row's squared error, given the `variance`, [N], per number.

    That error is the posterior mean's. If the inferred rows stand back from it, `to_means` undoes that.
    """
    real_numbers = 2 * x.size(1) if x.is_complex() else x.size(1)
    error = (real_numbers * variance).sqrt()
    wider = torch.cat([x, error[:, None].to(x)], 1)
    if to_means is not None:
        inferred = marked(variance > 0)
        rows, is_complex = as_real(x[inferred])
        means = to_means(rows.to(torch.promote_types(rows.dtype, torch.float32))).to(rows)
        wider[inferred, :-1] = as_complex(means) if is_complex else means
    return wider


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """All that the variance of n inferred rows needs. That costs another solve, so it waits until asked.

    No tensor here belongs to the model or to the caller, so the variance is as of the prediction.
    """

    precision: Operator  # M_UU, with one matrix for all columns.
    # [n, 1]: each row's distance from the centre before the stretch, over the typical one. Neighbours that
    # disagree shorten it. Where the messages know the share of the variance that they explain, it is that.
    support: Tensor
    feature_pull: Tensor | None  # [n, 1]: what features add to each node's precision.
    kind: Tensor | None  # [n]: each node's type or side.
    coupling: Callable[[], Region] | None  # Makes the region, if that of `precision` lacks the nodes' ties.
    neighbour: float  # What one typical neighbour adds to a node's precision.
    factors: Tensor  # [2, signals]: the calibration for a call without features, and for one with them.
    with_features: bool
    typical_lengths: Tensor  # [kinds + 1]: of centred old rows.
    width: int  # The number of the table's columns.

    @property
    def relative_length(self) -> Tensor:
        """The `support` of each row, as [n] and without gradients."""
        return self.support[:, 0].detach()

    @cached_property
    def scale(self) -> Tensor:
        """The variance of an old row's numbers, for the kind of each node: [n], or [1] if one serves all."""
        return of_kind(self.typical_lengths, self.kind).to(self.support).square() / self.width

    @torch.no_grad()
    def signals(self) -> Tensor:
        """Return the figures, [n, signals], whose weighted sum is each row's error relative to `scale`."""
        posterior = self._posterior_variance()
        if self.feature_pull is None:
            share_of_features = torch.zeros_like(posterior)
        else:
            share_of_features = posterior * self.feature_pull[:, 0]
        return signals(posterior * self.neighbour, self.relative_length, share_of_features)

    def variance(self) -> Tensor:
        """Return each row's expected squared error, averaged over its columns, as [n]."""
        factors = self.factors[int(self.with_features)].to(self.support)
        return (self.signals() * factors).sum(1) * self.scale

    def _posterior_variance(self) -> Tensor:
        """Return the diagonal of the inverse of `precision`, as [n]."""
        with torch.autocast(self.support.device.type, enabled=False):
            precision = self.precision.map(Tensor.detach)  # A copy, so that what the solve caches is freed.
            if self.coupling is not None:
                coupled = replace(precision.proximity, region=self.coupling())
                precision = replace(precision, proximity=coupled)
            return covariance.diagonal(precision).variance.to(self.support)
