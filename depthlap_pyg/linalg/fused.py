"""The product and the solve as threaded Numba kernels, on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..kernels import block_solver, cholesky, products, two_steps
from ..kernels.lanes import LANES
from ..kernels.threads import over_rows
from .backend import Backend, needs_gradient

_FEWEST_FOR_TWO_STEPS = 500  # Fewer nodes would not repay compiling the kernel.
_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}


class FusedBackend(Backend):
    longest_sum = products.LONGEST_SUM

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        if self.observed:
            return self.send(matrix.to_torch(v.dtype), v)
        # `propagate` is bypassed while nothing watches: its sparse tensor would cost a product.
        rowptr, col, weight = _arrays(matrix, v.dtype)
        # NumPy asks the system for huge pages, which makes a large new array much cheaper to fill.
        out = np.empty((matrix.num_rows, v.size(1)), weight.dtype)
        work = (len(col) + len(out)) * max(v.size(1), 4)
        over_rows(
            products.product, rowptr, col, weight, _array(v), out, rows=len(out), work=work, rowptr=rowptr
        )
        return torch.from_numpy(out)

    def two_steps(
        self, graph: CsrMatrix, region: Region, keep: Tensor, factors: Sequence[Tensor | None], v: Tensor
    ) -> tuple[Tensor, ...] | None:
        suits = v.size(1) >= LANES and len(region.nodes) >= _FEWEST_FOR_TWO_STEPS
        if self.observed or not suits or needs_gradient(graph.weight, *factors, v):
            return None
        factor, relay = (_column(part, v.dtype) for part in factors)
        edges, back = (_arrays(matrix, v.dtype) for matrix in (graph, region.rows.transposed()))
        nodes, keep_, table = map(_array, (region.nodes, keep, v))
        parts = two_steps.two_steps(edges, nodes, keep_, factor, table, back, relay, region.size)
        return tuple(map(torch.from_numpy, parts))

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(matrix.col))
        arrays = [_array(part) for part in (matrix.rowptr, matrix.col, left, right, out)]
        work = len(out) * left.size(1)
        over_rows(products.entry_dots, *arrays, rows=matrix.num_rows, work=work, rowptr=arrays[0])
        return out

    def solves_at_once(self, rhs: Tensor) -> bool:
        return not self.observed and block_solver.suits(*rhs.shape)

    def whole_solver(
        self, edges: tuple[CsrMatrix, CsrMatrix], factors: Sequence[Tensor | None], rough: tuple[Tensor, Any]
    ) -> Callable[..., tuple[Tensor, float]]:
        """For a `BlockSolver`'s matrix as tensors, and a `rough` diagonal and coupling to factorise."""
        dtype = rough[0].dtype
        anchor, own, relay, direct = (_column(part, dtype) for part in factors)
        forth, back = (_arrays(matrix, dtype) for matrix in edges)
        matrix = block_solver.Laplacian(forth, back, anchor, relay, direct)
        solver = block_solver.BlockSolver(matrix, own, _factor(*rough))

        def solve(rhs: Tensor, tol: float, max_iter: int, doubtful: Tensor | None) -> tuple[Tensor, float]:
            marked = np.zeros(len(rhs), bool) if doubtful is None else _array(doubtful)
            z, residual = solver(_array(rhs), tol, max_iter, marked)
            return torch.from_numpy(z), residual

        return solve


def _factor(diagonal: Tensor, coupling: CsrMatrix) -> cholesky.Factor:
    parts = coupling.rowptr, coupling.col, coupling.weights(torch.float64), diagonal[:, 0]
    return cholesky.factor(*map(_array, parts))


def _arrays(matrix: CsrMatrix, dtype: torch.dtype) -> tuple[np.ndarray, ...]:
    def build() -> tuple[np.ndarray, ...]:
        weight = np.empty(0, _NUMPY[dtype]) if matrix.weight is None else _array(matrix.weight.to(dtype))
        return _array(matrix.rowptr), _array(matrix.col), weight

    return matrix.derived(("arrays", dtype), build)


def _column(factor: Tensor | None, dtype: torch.dtype) -> np.ndarray:
    """To a kernel, an empty array stands for ones."""
    return np.empty(0, _NUMPY[dtype]) if factor is None else _array(factor).reshape(-1)


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
