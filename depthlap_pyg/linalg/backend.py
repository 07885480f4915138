"""What every backend offers, in terms of the one product that each must define."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..data.csr import CsrMatrix
from ..data.region import Region
from .solver import Iterate

# The bytes that rows along edges may take at one time, unless a GPU has more to spare.
MESSAGE_BUDGET = 2**26
_SHARE_OF_SPARE_MEMORY = 4


class SharedSystem(NamedTuple):
    """A matrix that all columns share, as the compiled solvers take it.

    M v = degree v - own (back @ (relay (forth @ (own v)) + eta own v)). The first relays are the unknown
    nodes themselves, and the term with eta goes to those alone.
    """

    forth: CsrMatrix  # [relays, unknown]
    back: CsrMatrix  # [unknown, relays]
    own: Tensor | None  # [unknown, 1], and None stands for ones.
    relay: Tensor  # [relays, 1]
    eta: Tensor  # [1, 1]
    degree: Tensor  # [unknown, 1]
    diagonal: Tensor  # [unknown, 1]
    anchor: Tensor  # [unknown, 1]: the row sums of M.


class TwoSteps(NamedTuple):
    """What known nodes send to a region's unknown ones."""

    first: Tensor  # [unknown, columns]: over one edge.
    second: Tensor  # [unknown, columns]: over two.
    mass: Tensor  # [region nodes, 1]: each one's weight of edges to known nodes.


class Backend(ABC):
    """A way to multiply sparse matrices with tables.

    A table `v` is [rows, columns]. A `factor` on it is [rows, columns or 1], and None stands for ones.
    """

    def __init__(self, send: Callable[..., Tensor], message_budget: int | None, observed: bool) -> None:
        """`send` is a layer's way into `propagate`. If that is `observed`, it must see plain products."""
        self.send = send
        self.message_budget = message_budget
        self.observed = observed

    @abstractmethod
    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        """`matrix @ v`, without gradients."""

    def longest_sum(self, dtype: torch.dtype) -> int:
        """The most terms of a row that a product adds up in the operands' own precision."""
        return 2**62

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
        shared = factor.reshape(-1)
        # On a GPU, the gradient of `index_select` is added up in an order that changes from run to run.
        per_entry = shared.index_select(0, matrix.col) if shared.is_cpu else shared[matrix.col]
        return self.product(matrix.with_weight(times(matrix.weight, per_entry)), v)

    def sums_and_mass(self, matrix: CsrMatrix, factor: Tensor | None, v: Tensor) -> tuple[Tensor, Tensor]:
        """`matrix @ (factor * v)` and `matrix @ factor`."""
        mass = matrix.row_sums(v.dtype)[:, None] if factor is None else self.product(matrix, factor)
        return self.weighted_product(matrix, factor, v), mass

    def sums_over(
        self, graph: CsrMatrix, nodes: Tensor, keep: Tensor, factor: Tensor | None, v: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For the ids `nodes`, the sums of `factor * v` and of `factor` over their neighbours in `keep`.

        `v` and `factor` may end after the last node that the mask marks.
        """
        edges = graph.take(nodes, keep=keep)
        return self.sums_and_mass(edges.with_columns(edges.col, len(v)), factor, v)

    def two_steps(
        self,
        graph: CsrMatrix,
        region: Region,
        keep: Tensor,
        factor: Tensor | None,
        a: Tensor | None,
        v: Tensor,
    ) -> TwoSteps | None:
        """Return what the nodes in `keep` send to the unknown ones of `region`, or None if no kernel can.

        Each node of the region sums `factor * v` over its neighbours in `keep`. Over a second edge, that
        sum goes on times the square of the node's weight in `a`, [region nodes, 1].
        """
        return None

    def entry_chunks(self, matrix: CsrMatrix, v: Tensor) -> list[slice]:
        """The matrix's entries, so few at a time that each can have two rows as wide as those of `v`."""
        entry_bytes = 2 * v.size(1) * v.element_size()
        budget = self.message_budget or MESSAGE_BUDGET
        if self.message_budget is None and entry_bytes * len(matrix.col) > budget:
            budget = max(budget, _spare_memory(v.device) // _SHARE_OF_SPARE_MEMORY)
        step = max(1, budget // entry_bytes)
        return [slice(start, start + step) for start in range(0, len(matrix.col), step)]

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        """`left[i] . right[j]` for each entry (i, j)."""
        out = left.new_empty(len(matrix.col))
        for chunk in self.entry_chunks(matrix, left):
            out[chunk] = left[matrix.row[chunk]].mul_(right[matrix.col[chunk]]).sum(1)
        return out

    def solves_in_blocks(self, rhs: Tensor) -> bool:
        """Whether the backend has a `block_solver` that suits this right side."""
        return False

    def fuses_steps(self, dtype: torch.dtype) -> bool:
        """Whether the backend has an `iteration` in this dtype."""
        return False

    def iteration(self, system: SharedSystem, stiffness: float) -> Iterate:
        """Kernels in place of `solver.conjugate_gradients`. `stiffness` is as in `solver.most_steps`."""
        raise NotImplementedError


def times(factor: Tensor | None, v: Tensor) -> Tensor:
    """Return `factor * v`, where a `factor` of None stands for 1."""
    return v if factor is None else factor * v


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these tensors now."""
    return torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in tensors)


def _spare_memory(device: torch.device) -> int:
    """The bytes that a GPU has free, as a power of two, so that chunks seldom change size. Elsewhere 0."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return 0
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return 2 ** (free + cached).bit_length() // 2


class _Product(torch.autograd.Function):
    """Keeps operands for the backward pass, where autograd would keep a message per edge."""

    @staticmethod
    def forward(ctx: Any, v: Tensor, weight: Tensor | None, matrix: CsrMatrix, backend: Backend) -> Tensor:
        ctx.matrix = matrix
        ctx.backend = backend
        weight_needs_gradient = weight is not None and weight.requires_grad
        ctx.save_for_backward(v if weight_needs_gradient else None, weight)
        return backend.multiply(matrix, v)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        v, _ = ctx.saved_tensors
        v_needs_gradient, *_ = ctx.needs_input_grad
        to_v = ctx.backend.multiply(ctx.matrix.transposed(), grad) if v_needs_gradient else None
        to_weight = None if v is None else ctx.backend.entry_dots(ctx.matrix, grad, v)
        return to_v, to_weight, None, None
