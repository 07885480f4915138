"""Ridge regression, at a cost that follows the smaller of its inputs' rows and columns.

There are n examples, with p inputs and q targets each. `spectrum` and `ridge` also take batches of problems,
along leading axes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..utils.sampling import FEWEST

_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # Relative to the inputs' mean variance.


class Regression(NamedTuple):
    """A fitted affine map. Calling it takes inputs, [n, p], to targets, [n, q]."""

    weight: Tensor  # [p, q]
    bias: Tensor  # [q]
    error: Tensor  # The squared error to expect on a new example, summed over its targets.

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias


def spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, [k], and eigenvectors, [p, k], of `rows.T @ rows`, for `rows` of [n, p].

    k is the smaller of n and p, and the eigenvalues rise.
    """
    is_wide = rows.size(-2) < rows.size(-1)
    gram = rows @ rows.mT if is_wide else rows.mT @ rows  # The smaller one. Their eigenvalues are the same.
    values, vectors = torch.linalg.eigh(gram.double())
    values = values.clamp_min(0).to(rows)
    vectors = vectors.to(rows)
    if is_wide:
        value_of_column = values[..., None, :]
        largest = value_of_column[..., -1:]
        is_real = value_of_column > 1e-6 * largest  # The rest is rounding, which the division would blow up.
        vectors = rows.mT @ torch.where(is_real, vectors / value_of_column.sqrt(), 0)
    return values, vectors


def ridge(inputs: Tensor, target: Tensor, real: Tensor | None = None, copies: float = 1) -> Regression:
    """Regress `target`, [n, q], on `inputs`, [n, p], with the penalty that cross-validation prefers.

    Rows that the mask `real`, [n], leaves out are padding. So many `copies` of an example are evidence once.
    """
    count = inputs.size(-2) if real is None else real.sum(-1)[..., None, None]
    inputs, input_mean = _centered(inputs, real, count)
    target, target_mean = _centered(target, real, count)
    # The inputs are scaled to at most 1, so that their squares neither overflow nor vanish.
    largest = inputs.amax((-2, -1), keepdim=True)
    smallest = inputs.amin((-2, -1), keepdim=True)
    unit = largest.maximum(-smallest).clamp_min(1e-30)
    inputs.div_(unit)

    # In the basis of the inputs' k eigenvectors, each penalty is one division.
    values, basis = spectrum(inputs)
    is_wide = inputs.size(-2) < inputs.size(-1)
    loadings = (inputs @ basis).mT @ target if is_wide else basis.mT @ (inputs.mT @ target)
    loadings = loadings.double()  # [k, q]
    values = values.double()[..., None, :]  # [1, k]
    mean_variance = (values.sum(-1, keepdim=True) / inputs.size(-1)).clamp_min(1e-30)
    penalties = values.new_tensor(_PENALTIES)[:, None] * mean_variance
    inverse = 1 / (values + penalties)  # [penalties, k]

    # Generalised cross-validation: n times the squared residual, over the square of the freedom that is left.
    total = target.to(torch.float64, copy=True).square_().sum((-2, -1), keepdim=True)
    explained = ((2 - values * inverse) * inverse) @ loadings.square().sum(-1, keepdim=True)
    num_parameters = 1 + inverse @ values.mT  # The bias, and what each penalty leaves of the weights.
    freedom = (count - copies * num_parameters).clamp_min(1e-3)
    errors = count * (total - explained).clamp_min(0) / freedom**2  # [penalties, 1]
    error, best = errors.min(-2, keepdim=True)

    best_inverse = inverse.take_along_dim(best, -2).mT  # [k, 1]
    weight = basis @ (best_inverse * loadings / unit).to(target)
    bias = target_mean - input_mean @ weight
    return Regression(weight, bias[..., 0, :], error[..., 0, 0])


def _centered(rows: Tensor, real: Tensor | None, count: Tensor | int) -> tuple[Tensor, Tensor]:
    """Return `rows`, [n, p], less their mean, and that mean, [1, p].

    Only the `count` rows in the mask `real`, [n], enter it, and the others become 0.
    """

    def without_padding(table: Tensor) -> Tensor:
        return table if real is None else table * real[..., None]

    # In float64, so that a constant column becomes exactly 0.
    total = without_padding(rows).sum(-2, keepdim=True, dtype=torch.float64)
    mean = (total / count).to(rows)
    return without_padding(rows - mean), mean


def ridge_from_averaging(means: Tensor, target: Tensor) -> Regression:
    """Regress `target`, [n, q], on `means`, [n, m q], so that few examples give the first mean and not 0.

    An example's inputs are m rows like its target side by side, and all are centred. Each of the m gets one
    factor, and a ridge regression fits what those leave.
    """
    count, width = target.shape
    num_means = means.size(1) // width
    identity = means.new_ones(width).diag()
    averaging = means.new_ones(num_means).diag()[0]  # The factors that take the first mean alone.
    if count < FEWEST:
        weight = torch.kron(averaging[:, None], identity)
        return Regression(weight, bias=means.new_zeros(width), error=means.new_zeros(()))

    each_mean = means.unflatten(1, (num_means, width)).transpose(0, 1).flatten(1)  # [m, n q]
    first_length = each_mean[0].norm().clamp_min(1e-30)
    averaging = averaging * (target.norm() / first_length).clamp_max(1)  # No longer than the target.
    # Averaging counts as `FEWEST` more examples of the factors.
    gram = (each_mean @ each_mean.T).double()
    pull = (FEWEST / count * gram.diagonal()).clamp_min(1e-300)
    right_side = each_mean @ target.flatten() + pull * averaging
    factors = torch.linalg.solve(gram + pull.diag(), right_side).to(means)

    rest = target - (factors @ each_mean).view_as(target)
    of_rest = ridge(means, rest)
    weight = of_rest.weight + torch.kron(factors[:, None], identity)
    bias = of_rest.bias - rest.mean(0) * FEWEST / (count + FEWEST)  # The bias too is pulled towards 0.
    return Regression(weight, bias, of_rest.error)
