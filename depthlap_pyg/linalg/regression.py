"""Ridge regression, at a cost that follows the smaller of its inputs' rows and columns."""

from typing import NamedTuple

import torch
from torch import Tensor

_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # Relative to the inputs' mean variance.


class Regression(NamedTuple):
    weight: Tensor
    bias: Tensor
    error: float  # The squared error to expect on a new row.

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weight)


def spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of `rows.T @ rows`, as many as `rows` has rows or columns."""
    wide = len(rows) < rows.size(1)
    values, vectors = torch.linalg.eigh((rows @ rows.T if wide else rows.T @ rows).double())
    values, vectors = values.clamp_min(0).to(rows), vectors.to(rows)
    if wide:
        real = values > 1e-6 * values[-1]  # The rest is rounding, which the division would blow up.
        vectors = rows.T @ torch.where(real, vectors / values.sqrt(), 0)
    return values, vectors


def ridge(inputs: Tensor, target: Tensor) -> Regression:
    """With the penalty that generalised cross-validation prefers."""
    # In float64, so that a constant column becomes exactly 0.
    input_mean, target_mean = (rows.mean(0, dtype=torch.float64).to(rows) for rows in (inputs, target))
    unit = (inputs - input_mean).abs().max().clamp_min(1e-30)
    inputs, target = (inputs - input_mean) / unit, target - target_mean
    values, basis = spectrum(inputs)
    loadings = torch.linalg.multi_dot([basis.T, inputs.T, target]).double()
    values = values.double()
    penalties = values.new_tensor(_PENALTIES)[:, None] * (values.sum() / inputs.size(1)).clamp_min(1e-30)
    inverse = 1 / (values + penalties)
    explained = ((2 - values * inverse) * inverse) @ loadings.square().sum(1)
    freedom = (len(inputs) - 1 - inverse @ values).clamp_min(1e-3)
    error, best = ((target.double().square().sum() - explained).clamp_min(0) / freedom**2).min(0)
    weight = basis @ (inverse[best, :, None] * loadings / unit).to(target)
    return Regression(weight, target_mean - input_mean @ weight, len(inputs) * float(error))
