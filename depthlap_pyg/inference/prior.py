"""Node features as the prior mean: a ridge regression from features to centred rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.features import Features
from ..linalg import Backend
from ..linalg.solver import Solver
from .part import Part

_SPARSE_BELOW = 0.25  # The share of non-zero entries under which features are read as counts of tokens.


class FeaturePrior(Part):
    """Sparse features are scaled to rows of unit length, and dense ones standardised by column.

    The values decide which they are, not the storage, so both forms of one matrix give the same result.
    """

    by_column = ("weight", "bias")

    column_scale: Tensor  # [features]
    column_mean: Tensor | None  # Dense features only.
    weight: Tensor  # [features, d]
    bias: Tensor  # [d]

    @classmethod
    def fit(
        cls, features: Features, ids: Tensor, target: Tensor, ridge: float, backend: Backend
    ) -> "FeaturePrior":
        """Regress `target` on the rows `ids`, all of which must have features."""
        if features.density(ids) < _SPARSE_BELOW:
            rows = features.sparse(ids)
            squares = torch.zeros(2, features.width, dtype=torch.float64, device=ids.device)
            values = rows.weights(torch.float64)
            squares.index_add_(1, rows.col, torch.stack([values.square(), torch.ones_like(values)]))
            spread, mean = (squares[0] / squares[1].clamp_min(1)).sqrt(), None
        else:
            spread, mean = torch.std_mean(features.dense(ids).double(), dim=0, correction=0)
            spread = torch.where(spread > 1e-7 * mean.abs(), spread, 0) * features.width**0.5
        prior = cls(column_scale=torch.where(spread > 0, 1 / spread, 0), column_mean=mean)
        inputs = prior._inputs(features, ids, target.dtype)
        prior.weight, prior.bias = _ridge(inputs, target, ridge, backend)
        return prior

    def forward(self, features: Features, ids: Tensor, dtype: torch.dtype, backend: Backend) -> Tensor:
        """The regression's guess at the centred rows."""
        inputs = self._inputs(features, ids, dtype)
        return _multiply(inputs, self.weight.to(dtype), backend) + self.bias.to(dtype)

    def _inputs(self, features: Features, ids: Tensor, dtype: torch.dtype) -> CsrMatrix | Tensor:
        if self.column_mean is not None:
            return ((features.dense(ids) - self.column_mean) * self.column_scale).to(dtype)
        rows = features.sparse(ids)
        values = rows.weights(torch.float64) * self.column_scale[rows.col]
        lengths = rows.with_weight(values.square()).row_sums(torch.float64).clamp_min(1e-200).sqrt()
        return rows.with_weight((values / lengths[rows.row]).to(dtype))


def _multiply(matrix: CsrMatrix | Tensor, v: Tensor, backend: Backend) -> Tensor:
    return matrix @ v if isinstance(matrix, Tensor) else backend.product(matrix, v)


@dataclass
class _NormalEquations:
    gram: Callable[[Tensor], Tensor]
    ridge: float
    diagonal: Tensor
    anchor: Tensor
    rounding: float = 0.0

    def __call__(self, v: Tensor) -> Tensor:
        return self.gram(v).add_(v, alpha=self.ridge)


def _ridge(
    inputs: CsrMatrix | Tensor, target: Tensor, ridge: float, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Solved by conjugate gradients, so that a vocabulary of any size costs only its non-zero entries."""
    flipped = inputs.T if isinstance(inputs, Tensor) else inputs.transposed()
    mean = _multiply(flipped, torch.ones_like(target[:, :1]), backend) / len(target)

    def gram(v: Tensor) -> Tensor:
        return _multiply(flipped, _multiply(inputs, v, backend) - mean.T @ v, backend)

    if isinstance(flipped, Tensor):
        diagonal = flipped.square().sum(1, keepdim=True)
        product = (flipped @ flipped.T).matmul if len(flipped) < len(target) else gram  # Centred already.
    else:
        diagonal = flipped.with_weight(flipped.weights(target.dtype).square()).row_sums(target.dtype)[:, None]
        product = gram
    system = _NormalEquations(product, ridge, diagonal + ridge, (diagonal + ridge).sqrt())
    weight = Solver(1e-3, 2000).solve(system, _multiply(flipped, target - target.mean(0), backend))
    return weight, target.mean(0) - mean[:, 0] @ weight
