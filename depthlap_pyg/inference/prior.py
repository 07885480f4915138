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

    column_scale: Tensor  # [features]: 1 over each column's spread, or 0 for one that does not vary.
    column_mean: Tensor | None  # [features], for dense features only.
    weight: Tensor  # [features, d]
    bias: Tensor  # [d]

    @classmethod
    def fit(
        cls, features: Features, ids: Tensor, target: Tensor, ridge: float, backend: Backend
    ) -> "FeaturePrior":
        """Regress `target`, [n, d], on the features of the nodes `ids`, [n], all of which must have some."""
        if features.density(ids) < _SPARSE_BELOW:
            mean = None
            spread = _typical_entries(features.sparse(ids))
        else:
            spread, mean = torch.std_mean(features.dense(ids).double(), dim=0, correction=0)
            varies = spread > 1e-7 * mean.abs()  # Any less is rounding.
            spread = torch.where(varies, spread, 0) * features.width**0.5  # A row's length is then about 1.
        prior = cls(column_scale=torch.where(spread > 0, 1 / spread, 0), column_mean=mean)
        inputs = prior._scaled(features, ids, target.dtype)
        prior.weight, prior.bias = _ridge(inputs, target, ridge, backend)
        return prior

    def forward(self, features: Features, ids: Tensor, dtype: torch.dtype, backend: Backend) -> Tensor:
        """Return the regression's guess, [n, d], at the centred rows of the nodes `ids`, [n]."""
        inputs = self._scaled(features, ids, dtype)
        return _multiply(inputs, self.weight.to(dtype), backend) + self.bias.to(dtype)

    def _scaled(self, features: Features, ids: Tensor, dtype: torch.dtype) -> CsrMatrix | Tensor:
        """Return the features of the nodes `ids` as the regression reads them, [n, features]."""
        if self.column_mean is not None:
            return ((features.dense(ids) - self.column_mean) * self.column_scale).to(dtype)
        rows = features.sparse(ids)
        values = rows.weights(torch.float64) * self.column_scale[rows.col]
        squared_lengths = rows.with_weight(values.square()).row_sums(torch.float64)
        lengths = squared_lengths.clamp_min(1e-200).sqrt()
        return rows.with_weight((values / lengths[rows.row]).to(dtype))


def _typical_entries(matrix: CsrMatrix) -> Tensor:
    """Return the root mean square of each column's non-zero entries, as [columns] in float64."""
    values = matrix.weights(torch.float64)
    squares = values.new_zeros(matrix.num_cols).index_add_(0, matrix.col, values.square())
    counts = values.new_zeros(matrix.num_cols).index_add_(0, matrix.col, torch.ones_like(values))
    return (squares / counts.clamp_min(1)).sqrt()


def _multiply(matrix: CsrMatrix | Tensor, v: Tensor, backend: Backend) -> Tensor:
    """Return `matrix @ v`, for a sparse or a dense matrix."""
    return matrix @ v if isinstance(matrix, Tensor) else backend.product(matrix, v)


@dataclass
class _NormalEquations:
    """The matrix X'X + ridge I of a ridge regression on centred inputs X, as the solver takes it."""

    gram: Callable[[Tensor], Tensor]  # From v to X'X v.
    ridge: float
    diagonal: Tensor  # [features, 1]
    anchor: Tensor  # [features, 1]: the sizes against which the solver measures its residual.
    rounding: float = 0.0

    def __call__(self, v: Tensor) -> Tensor:
        return self.gram(v).add_(v, alpha=self.ridge)


def _ridge(
    inputs: CsrMatrix | Tensor, target: Tensor, ridge: float, backend: Backend
) -> tuple[Tensor, Tensor]:
    """Regress `target`, [n, d], on `inputs`, [n, features]. Return the weight, [features, d], and the bias.

    Conjugate gradients solve it, so that a vocabulary of any size costs only its non-zero entries.
    """
    transposed = inputs.T if isinstance(inputs, Tensor) else inputs.transposed()
    input_mean = _multiply(transposed, torch.ones_like(target[:, :1]), backend) / len(target)
    target_mean = target.mean(0)

    def by_two_products(v: Tensor) -> Tensor:
        centered_product = _multiply(inputs, v, backend) - input_mean.T @ v
        return _multiply(transposed, centered_product, backend)

    gram: Callable[[Tensor], Tensor] = by_two_products
    if isinstance(transposed, Tensor):
        column_squares = transposed.square().sum(1, keepdim=True)
        if len(transposed) < len(target):  # X'X is smaller than X then. Dense inputs come centred.
            gram = (transposed @ transposed.T).matmul
    else:
        squared = transposed.with_weight(transposed.weights(target.dtype).square())
        column_squares = squared.row_sums(target.dtype)[:, None]

    diagonal = column_squares + ridge
    system = _NormalEquations(gram, ridge, diagonal, anchor=diagonal.sqrt())
    right_side = _multiply(transposed, target - target_mean, backend)
    weight = Solver(tol=1e-3, max_iter=2000).solve(system, right_side)
    return weight, target_mean - input_mean[:, 0] @ weight
