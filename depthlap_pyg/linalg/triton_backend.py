"""The product and the solve as Triton kernels, on a GPU."""

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..kernels.gpu import one_launch, products, stepwise
from ..kernels.gpu.launch import run
from ..kernels.gpu.products import Csr
from ..kernels.gpu.system import System
from .backend import SharedSystem, needs_gradient
from .solver import Attempt, Iterate, most_steps
from .torch_csr import CsrBackend

# Summing rows where they lie sums all hubs of the graph. For a smaller share of rows, a copy is quicker.
_LEAST_SHARE_IN_PLACE = 1 / 16


class TritonBackend(CsrBackend):
    """Runs the GPU's kernels. In float64, or while anything watches `propagate`, it is the CSR backend."""

    def fuses_steps(self, dtype: torch.dtype) -> bool:
        return dtype == torch.float32 and not self.observed

    def longest_sum(self, dtype: torch.dtype) -> int:
        return products.LONGEST_SUM if self.fuses_steps(dtype) else super().longest_sum(dtype)

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        return _product(matrix, v) if self.fuses_steps(v.dtype) else super().multiply(matrix, v)

    def weighted_product(self, matrix: CsrMatrix, factor: Tensor | None, v: Tensor) -> Tensor:
        if factor is None or not self._carries(matrix, factor, v):
            return super().weighted_product(matrix, factor, v)
        return _product(matrix, v, factor=_vector(factor))

    def sums_over(
        self, graph: CsrMatrix, nodes: Tensor, keep: Tensor, factor: Tensor | None, v: Tensor
    ) -> tuple[Tensor, Tensor]:
        if len(nodes) < _LEAST_SHARE_IN_PLACE * graph.num_rows or not self._carries(graph, factor, v):
            return super().sums_over(graph, nodes, keep, factor, v)
        kept = keep.to(v.dtype)
        if factor is not None:
            kept[: len(factor)].mul_(factor.view(-1))
        rows = nodes.contiguous()
        return _product(graph, v, rows, kept), _product(graph, kept[:, None], rows)

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        if not self.fuses_steps(left.dtype) or len(matrix.col) == 0:
            return super().entry_dots(matrix, left, right)
        out = left.new_empty(len(matrix.col))
        products.entry_dots(matrix.row, _arrays(matrix).col, left.contiguous(), right.contiguous(), out)
        return out

    def iteration(self, system: SharedSystem, stiffness: float) -> Iterate:
        """Conjugate gradients on `system` as kernels: in one launch if it is small, or else step by step."""
        arrays = System(
            forth=_arrays(system.forth),
            back=_arrays(system.back),
            own=None if system.own is None else _vector(system.own),
            relay=_vector(system.relay),
            eta=_vector(system.eta),
            degree=_vector(system.degree),
            diagonal=_vector(system.diagonal),
            anchor=_vector(system.anchor),
        )

        def iterate(rhs: Tensor, tol: float, max_iter: int) -> Attempt:
            # Kernels compare in float32, and must not stop at a residual that the host finds too large.
            rounded_down = float(np.float32(tol * (1 - 1e-6)))
            if not one_launch.suits(arrays, rhs.size(1)):
                return Attempt(*stepwise.iterate(arrays, rhs.contiguous(), rounded_down, max_iter))
            solution, outcome = one_launch.iterate(arrays, rhs.contiguous(), rounded_down, max_iter)
            bound = most_steps(stiffness, len(rhs), rounded_down)
            if bound <= max_iter:  # It cannot fail, so the host goes on without waiting for it.
                return Attempt(solution, tol, int(bound))
            residuals, steps = outcome.tolist()
            return Attempt(solution, max(residuals), int(max(steps)))

        return iterate

    def _carries(self, matrix: CsrMatrix, factor: Tensor | None, v: Tensor) -> bool:
        """Whether the product's kernel can apply this factor itself."""
        is_shared = factor is None or (factor.size(1) == 1 and factor.dtype == v.dtype)
        return is_shared and self.fuses_steps(v.dtype) and not needs_gradient(matrix.weight, factor, v)


def _product(
    matrix: CsrMatrix, v: Tensor, rows: Tensor | None = None, factor: Tensor | None = None
) -> Tensor:
    """`matrix[rows] @ (factor * v)`, for contiguous vectors `rows` and `factor`."""
    out = v.new_empty(matrix.num_rows if rows is None else len(rows), v.size(1))
    run(products.product(_arrays(matrix), v.contiguous(), out, rows=rows, factor=factor))
    return out


def _arrays(matrix: CsrMatrix) -> Csr:
    """The matrix as contiguous tensors with float32 weights, since a kernel takes bare pointers."""

    def build() -> Csr:
        weight = None if matrix.weight is None else _vector(matrix.weight.detach().float())
        return Csr(matrix.rowptr.contiguous(), matrix.col.contiguous(), weight)

    return matrix.derived("triton", build)


def _vector(factor: Tensor) -> Tensor:
    """A factor, [n] or [n, 1], as a contiguous vector."""
    return factor.contiguous().view(-1)
