"""What every backend offers, in terms of the one product that each must define."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..data.csr import CsrMatrix
from ..data.region import Region

MESSAGE_BUDGET = 2**26  # Bytes of per-edge rows that may exist at one time.


class Backend(ABC):
    """Operands are [rows, columns]. A factor is [rows, columns or 1], and None stands for 1."""

    longest_sum = 2**62  # The most terms of a row that are added up in the operands' own precision.

    def __init__(self, send: Callable[..., Tensor], message_budget: int, observed: bool) -> None:
        """`send` is a layer's way into `propagate`. If that is `observed`, it must see plain products."""
        self.send, self.message_budget, self.observed = send, message_budget, observed

    @abstractmethod
    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        """`matrix @ v`, without gradients."""

    def product(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        """`matrix @ v`, with gradients."""
        if needs_gradient(v, matrix.weight):
            return _Product.apply(v, matrix.weight, matrix, self)
        with torch.no_grad():
            return self.multiply(matrix, v)

    def weighted_product(self, matrix: CsrMatrix, factor: Tensor | None, v: Tensor) -> Tensor:
        """`matrix @ (factor * v)`. A factor that the columns share goes into the entries: v is not copied."""
        if factor is None or factor.size(1) > 1 or v.size(1) == 1:
            return self.product(matrix, times(factor, v))
        per_entry = factor.reshape(-1).index_select(0, matrix.col)
        return self.product(matrix.with_weight(times(matrix.weight, per_entry)), v)

    def two_steps(
        self, graph: CsrMatrix, region: Region, keep: Tensor, factors: Sequence[Tensor | None], v: Tensor
    ) -> tuple[Tensor, ...] | None:
        """`two_steps.two_steps` on a region, if the backend has it for these operands."""
        return None

    def entry_chunks(self, matrix: CsrMatrix, v: Tensor) -> list[slice]:
        step = max(1, self.message_budget // (2 * v.size(1) * v.element_size()))
        return [slice(start, start + step) for start in range(0, len(matrix.col), step)]

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        """`left[i] . right[j]` for each entry (i, j)."""
        out = left.new_empty(len(matrix.col))
        for chunk in self.entry_chunks(matrix, left):
            out[chunk] = left[matrix.row[chunk]].mul_(right[matrix.col[chunk]]).sum(1)
        return out

    def solves_at_once(self, rhs: Tensor) -> bool:
        """Whether the backend has a `whole_solver` that suits this right side."""
        return False


def times(factor: Tensor | None, v: Tensor) -> Tensor:
    return v if factor is None else factor * v


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


class _Product(torch.autograd.Function):
    """Keeps operands for the backward pass, where autograd would keep a message per edge."""

    @staticmethod
    def forward(ctx: Any, v: Tensor, weight: Tensor | None, matrix: CsrMatrix, backend: Backend) -> Tensor:
        ctx.matrix, ctx.backend = matrix, backend
        ctx.save_for_backward(v if ctx.needs_input_grad[1] else None, weight)
        return backend.multiply(matrix, v)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        v, _ = ctx.saved_tensors
        to_v = ctx.backend.multiply(ctx.matrix.transposed(), grad) if ctx.needs_input_grad[0] else None
        to_weight = None if v is None else ctx.backend.entry_dots(ctx.matrix, grad, v)
        return to_v, to_weight, None, None
