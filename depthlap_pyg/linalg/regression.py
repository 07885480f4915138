"""Ridge regression, at a cost that follows the smaller of its inputs' rows and columns.

`spectrum` and `ridge` also take batches of problems, along leading axes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..utils.sampling import FEWEST

_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # Relative to the inputs' mean variance.


class Regression(NamedTuple):
    weight: Tensor
    bias: Tensor
    error: Tensor  # The squared error to expect on a new row.

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias


def spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of `rows.T @ rows`, as many as `rows` has rows or columns."""
    wide = rows.size(-2) < rows.size(-1)
    values, vectors = torch.linalg.eigh((rows @ rows.mT if wide else rows.mT @ rows).double())
    values, vectors = values.clamp_min(0).to(rows)[..., None, :], vectors.to(rows)
    if wide:
        real = values > 1e-6 * values[..., -1:]  # The rest is rounding, which the division would blow up.
        vectors = rows.mT @ torch.where(real, vectors / values.sqrt(), 0)
    return values[..., 0, :], vectors


def ridge(inputs: Tensor, target: Tensor, real: Tensor | None = None, copies: float = 1) -> Regression:
    """With the penalty that generalised cross-validation prefers.

    Rows that are not `real` are padding. So many `copies` of an example are evidence only once.
    """
    count = inputs.size(-2) if real is None else real.sum(-1)[..., None, None]

    def masked(rows: Tensor) -> Tensor:
        return rows if real is None else rows * real[..., None]

    # In float64, so that a constant column becomes exactly 0.
    input_mean, target_mean = (
        (masked(rows).sum(-2, keepdim=True, dtype=torch.float64) / count).to(rows)
        for rows in (inputs, target)
    )
    inputs, target = masked(inputs - input_mean), masked(target - target_mean)
    unit = inputs.amax((-2, -1), True).maximum(-inputs.amin((-2, -1), True)).clamp_min(1e-30)
    values, basis = spectrum(inputs.div_(unit))
    is_wide = inputs.size(-2) < inputs.size(-1)
    loadings = ((inputs @ basis).mT @ target if is_wide else basis.mT @ (inputs.mT @ target)).double()
    values = values.double()[..., None, :]
    variance = (values.sum(-1, keepdim=True) / inputs.size(-1)).clamp_min(1e-30)
    inverse = 1 / (values + values.new_tensor(_PENALTIES)[:, None] * variance)
    explained = ((2 - values * inverse) * inverse) @ loadings.square().sum(-1, keepdim=True)
    freedom = (count - copies * (1 + inverse @ values.mT)).clamp_min(1e-3)
    total = target.to(torch.float64, copy=True).square_().sum((-2, -1), keepdim=True)
    error, best = (count * (total - explained).clamp_min(0) / freedom**2).min(-2, keepdim=True)
    weight = basis @ (inverse.take_along_dim(best, -2).mT * loadings / unit).to(target)
    return Regression(weight, (target_mean - input_mean @ weight)[..., 0, :], error[..., 0, 0])


def ridge_from_averaging(means: Tensor, target: Tensor) -> Regression:
    """A map that, where the examples say little, gives the first of the `means` and not nothing.

    `means` has one or more rows like the target's side by side, and all are centred. Each gets one factor,
    and a ridge regression fits what those leave. Averaging counts as `FEWEST` more examples of the factors.
    """
    (count, width), parts = target.shape, means.unflatten(1, (-1, target.size(1)))
    same, first = means.new_ones(width).diag(), means.new_ones(parts.size(1)).diag()[0]
    if count < FEWEST:
        return Regression(torch.kron(first[:, None], same), first.new_zeros(width), first.new_zeros(()))
    columns = parts.transpose(0, 1).flatten(1)
    gram = (columns @ columns.T).double()
    first = first * (target.norm() / columns[0].norm().clamp_min(1e-30)).clamp_max(
        1
    )  # Unless it is too long.
    pull = (FEWEST / count * gram.diagonal()).clamp_min(1e-300)
    factors = torch.linalg.solve(gram + pull.diag(), columns @ target.flatten() + pull * first).to(means)
    rest = target - (factors @ columns).view_as(target)
    fitted = ridge(means, rest)
    bias = fitted.bias - rest.mean(0) * FEWEST / (count + FEWEST)
    return Regression(fitted.weight + torch.kron(factors[:, None], same), bias, fitted.error)
