"""What every backend offers, in terms of the one product that each must define."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..data.csr import CsrMatrix
from ..data.region import Region

MESSAGE_BUDGET = 2**26  # Bytes of per-edge rows that may exist at one time.


class Epilogue(NamedTuple):
    """What follows a product. A fused kernel applies it to each row while that is in the cache."""

    scale: Tensor | None = None
    base: Tensor | None = None  # A short one goes to the top rows.
    base_scale: Tensor | None = None
    spare: Tensor | None = None  # An earlier result to overwrite, which saves asking for new pages.


PLAIN = Epilogue()


class Backend(ABC):
    """Operands are [rows, columns]. A factor is [rows or 1, columns or 1], and None stands for 1."""

    longest_sum = 2**62  # The most terms of a row that are added up in the operands' own precision.
    factorises = False  # Whether `preconditioner` uses more than the diagonal.

    def __init__(self, send: Callable[..., Tensor], message_budget: int, observed: bool) -> None:
        """`send` is a layer's way into `propagate`. If that is `observed`, it must see plain products."""
        self.send, self.message_budget, self.observed = send, message_budget, observed

    @abstractmethod
    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        """`matrix @ v`, without gradients."""

    def product(self, matrix: CsrMatrix, v: Tensor, epilogue: Epilogue = PLAIN) -> Tensor:
        """`scale * (matrix @ v) + base_scale * base`, with gradients."""
        scale, base, base_scale, _ = epilogue
        out = times(scale, _Product.apply(v, matrix.weight, matrix, self))
        if base is None:
            return out
        in_place = not self.observed and not needs_gradient(out, base, base_scale)
        if in_place and base_scale is not None and max(base.size(1), base_scale.size(1)) <= out.size(1):
            out[: len(base)].addcmul_(base_scale, base)
            return out
        return out + torch.nn.functional.pad(times(base_scale, base), (0, 0, 0, len(out) - len(base)))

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

    def preconditioner(
        self, diagonal: Tensor, coupling: CsrMatrix | None = None
    ) -> Callable[[Tensor], Tensor]:
        """A rough inverse of `diag(diagonal) - coupling`."""
        return diagonal.reciprocal().mul

    def solves_at_once(self, rhs: Tensor) -> bool:
        """Whether the backend has a `whole_solver` that suits this right side."""
        return False

    # The dense passes of a solver step, which a backend may fuse.

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(0)

    def column_peaks(self, r: Tensor, scale: Tensor) -> Tensor:
        """max |scale * r| of each column. It is NaN or infinite if the column has such a value."""
        return (r * scale).abs_().amax(0)

    def descend(self, z: Tensor, p: Tensor, r: Tensor, image: Tensor, step: Tensor, scale: Tensor) -> Tensor:
        """`z += step * p` and `r -= step * image`. Returns the new `column_peaks` of r."""
        z.addcmul_(p, step)
        return self.column_peaks(r.addcmul_(image, step, value=-1), scale)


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
