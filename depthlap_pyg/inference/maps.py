"""Linear maps from a node's first- and second-order means to its own state.

They serve graphs in which neighbours do not look alike, such as users and items embedded in two bases.
"""

import torch
from torch import Tensor

from .part import Part
from .space import POOLED

# A node may have known nodes at one distance only, and a map fitted on both would misread the gap.
BOTH, FIRST_ONLY, SECOND_ONLY = range(3)
_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0)  # Relative to the inputs' mean variance.


class LinearMaps(Part):
    weight: Tensor  # [kinds + 1, 3, 2 s, s]
    bias: Tensor  # [kinds + 1, 3, s]

    @classmethod
    def fit(
        cls, means: Tensor, present: Tensor, target: Tensor, kind: Tensor | None, num_kinds: int
    ) -> "LinearMaps":
        """`means` is [n, 2 s], and `present` [n, 2] says which of its halves a node has."""
        s = target.size(1)
        weight, bias = target.new_zeros(num_kinds + 1, 3, 2 * s, s), target.new_zeros(num_kinds + 1, 3, s)
        inputs = {BOTH: slice(0, 2), FIRST_ONLY: slice(0, 1), SECOND_ONLY: slice(1, 2)}
        for k in (*range(num_kinds), POOLED):
            for pattern, halves in inputs.items():
                rows = present[:, halves].all(1)
                rows = rows if kind is None or k == POOLED else rows & (kind == k)
                columns = slice(halves.start * s, halves.stop * s)
                if int(rows.sum()) > 1:
                    weight[k, pattern, columns], bias[k, pattern] = _ridge(means[rows, columns], target[rows])
        return cls(weight=weight, bias=bias)

    def forward(self, means: Tensor, has_first: Tensor, has_second: Tensor, kind: Tensor | None) -> Tensor:
        pattern = torch.where(has_first, torch.where(has_second, BOTH, FIRST_ONLY), SECOND_ONLY)
        which = 3 * ((POOLED if kind is None else kind) % len(self.weight)) + pattern
        weight, bias = self.weight.flatten(0, 1), self.bias.flatten(0, 1)
        out = means.new_empty(len(means), bias.size(1))
        for choice in which.unique().tolist():
            rows = (which == choice).nonzero().view(-1)
            out[rows] = torch.addmm(bias[choice].to(means), means[rows], weight[choice].to(means))
        return out


def _ridge(inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge regression, with the penalty that generalised cross-validation prefers."""
    input_mean, target_mean = inputs.mean(0), target.mean(0)
    unit = (inputs - input_mean).abs().max().clamp_min(1e-30)
    inputs, target = (inputs - input_mean) / unit, target - target_mean
    spectrum, basis = torch.linalg.eigh((inputs.T @ inputs).double())
    spectrum, loadings = spectrum.clamp_min(0), basis.T @ (inputs.T @ target).double()
    penalties = spectrum.new_tensor(_PENALTIES)[:, None] * spectrum.mean().clamp_min(1e-30)
    inverse = 1 / (spectrum + penalties)
    explained = ((2 - spectrum * inverse) * inverse) @ loadings.square().sum(1)
    freedom = (len(inputs) - 1 - inverse @ spectrum).clamp_min(1e-3)
    best = ((target.double().square().sum() - explained).clamp_min(0) / freedom**2).argmin()
    weight = (basis @ (inverse[best, :, None] * loadings) / unit).to(target)
    return weight, target_mean - input_mean @ weight
