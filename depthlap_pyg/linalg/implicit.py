"""The gradient of a solve. At the solution dz = inverse(M) (d rhs - dM z), so no solver step is recorded."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .backend import needs_gradient


class Differentiable(Protocol):
    @property
    def operands(self) -> tuple[Tensor | None, ...]: ...

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        """Without gradients."""

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Those of g . M z to the `operands`, before any sum over an axis that was broadcast."""


def solve(matrix: Differentiable, rhs: Tensor) -> Tensor:
    if needs_gradient(rhs, *matrix.operands):
        return _Solve.apply(matrix, rhs, *matrix.operands)
    with torch.no_grad():
        return matrix.solution(rhs, "solve")


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Differentiable, rhs: Tensor, *operands: Any) -> Tensor:
        ctx.matrix, z = matrix, matrix.solution(rhs, "solve")
        ctx.save_for_backward(z, *operands)  # So autograd notices an operand that was changed in place.
        return z.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, wanted = ctx.saved_tensors[0], ctx.needs_input_grad[2:]
        with torch.autocast(grad.device.type, enabled=False):
            g = ctx.matrix.solution(grad, "backward solve")
            parts = ctx.matrix.gradients(g, z, wanted) if any(wanted) else [None] * len(wanted)
        return None, g, *(None if part is None else -part for part in parts)
