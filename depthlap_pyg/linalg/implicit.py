"""The gradient of a solve. At the solution dz = inverse(M) (d rhs - dM z), so no solver step is recorded."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .backend import needs_gradient


class Differentiable(Protocol):
    """A symmetric matrix M that can be solved with, and that knows its gradients."""

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        """All tensors that M depends on."""

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        """`inverse(M) @ rhs`, without gradients. An error calls the solve by its `name`."""

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """The gradients of g . M z to the `wanted` operands, before any sum over a broadcast axis."""


def solve(matrix: Differentiable, rhs: Tensor) -> Tensor:
    """`inverse(matrix) @ rhs`, with gradients to `rhs` and to the matrix's operands."""
    operands = matrix.operands
    if needs_gradient(rhs, *operands):
        return _Solve.apply(matrix, rhs, *operands)
    with torch.no_grad():
        return matrix.solution(rhs, "solve")


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Differentiable, rhs: Tensor, *operands: Tensor | None) -> Tensor:
        z = matrix.solution(rhs, "solve")
        _, _, *wanted = ctx.needs_input_grad
        ctx.matrix = matrix
        ctx.wanted = wanted
        # The caller may change z in place. Saving the operands makes autograd notice if they are changed.
        ctx.save_for_backward(z.clone() if any(wanted) else None, *operands)
        return z.detach()  # Autograd forbids changing an output that is a view.

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, *_ = ctx.saved_tensors
        with torch.autocast(grad.device.type, enabled=False):
            g = ctx.matrix.solution(grad, "backward solve")
            parts = [None] * len(ctx.wanted) if z is None else ctx.matrix.gradients(g, z, ctx.wanted)
        return None, g, *(None if part is None else -part for part in parts)
