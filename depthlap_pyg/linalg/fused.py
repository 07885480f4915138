"""The product and the solve as threaded Numba kernels, on a CPU."""

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..kernels import block_solver, cholesky, products, two_steps
from ..kernels.block_matrix import Laplacian
from ..kernels.lanes import LANES
from ..kernels.threads import over_rows
from .backend import Backend, SharedSystem, TwoSteps, needs_gradient
from .tables import NUMPY_DTYPES

_FEWEST_FOR_TWO_STEPS = 500  # Fewer nodes would not repay compiling the kernel.


class BlockSolve:
    """A `BlockSolver` that takes and gives tensors."""

    def __init__(self, solver: block_solver.BlockSolver) -> None:
        self._solver = solver

    def __call__(
        self, rhs: Tensor, tol: float, max_iter: int, doubtful: Tensor | None, unknown: Tensor | None
    ) -> tuple[Tensor, float]:
        """Return the solution for `rhs`, [rows, columns], and its largest relative residual.

        The rows in the mask `doubtful` are checked in float64. A table `unknown` of ones and zeros keeps each
        column to its ones.
        """
        masks = [None if mask is None else _array(mask) for mask in (doubtful, unknown)]
        z, residual = self._solver(_array(rhs), tol, max_iter, *masks)
        return torch.from_numpy(z), residual


class FusedBackend(Backend):
    """Runs the CPU's kernels. While anything watches `propagate`, it takes torch's CSR product instead."""

    def longest_sum(self, dtype: torch.dtype) -> int:
        return products.LONGEST_SUM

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
        self,
        graph: CsrMatrix,
        region: Region,
        keep: Tensor,
        factor: Tensor | None,
        a: Tensor | None,
        v: Tensor,
    ) -> TwoSteps | None:
        suits = v.size(1) >= LANES and len(region.nodes) >= _FEWEST_FOR_TWO_STEPS
        if self.observed or not suits or needs_gradient(graph.weight, factor, a, v):
            return None
        sums = two_steps.two_steps(
            _arrays(graph, v.dtype),
            _array(region.nodes),
            _array(keep),
            _column(factor, v.dtype),
            _array(v),
            _arrays(region.rows.transposed(), v.dtype),
            _column(None if a is None else a.square(), v.dtype),
            region.size,
        )
        return TwoSteps(*map(torch.from_numpy, sums))

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(matrix.col))
        rowptr = _array(matrix.rowptr)
        arrays = [_array(part) for part in (matrix.col, left, right, out)]
        work = len(out) * left.size(1)
        over_rows(products.entry_dots, rowptr, *arrays, rows=matrix.num_rows, work=work, rowptr=rowptr)
        return out

    def solves_in_blocks(self, rhs: Tensor) -> bool:
        return not self.observed and block_solver.suits(*rhs.shape)

    def block_solver(self, system: SharedSystem, diagonal: Tensor, coupling: CsrMatrix | None) -> BlockSolve:
        """A solver for the system, preconditioned by a matrix near it: diag(`diagonal`) - `coupling`."""
        dtype = system.anchor.dtype
        matrix = Laplacian(
            forth=_arrays(system.forth, dtype),
            back=_arrays(system.back, dtype),
            anchor=_column(system.anchor, dtype),
            relay=_column(system.relay, dtype),
            direct=_column(system.eta, dtype),
        )
        if coupling is None:
            factor = cholesky.of_diagonal(_column(diagonal, dtype))
        else:
            factor = cholesky.factor(
                _array(coupling.rowptr),
                _array(coupling.col),
                _array(coupling.weights(torch.float64)),
                _column(diagonal, dtype),
            )
        return BlockSolve(block_solver.BlockSolver(matrix, _column(system.own, dtype), factor))


def _arrays(matrix: CsrMatrix, dtype: torch.dtype) -> tuple[np.ndarray, ...]:
    """The matrix's row pointers, columns and weights, as a kernel takes them."""

    def build() -> tuple[np.ndarray, ...]:
        weight = None if matrix.weight is None else matrix.weight.to(dtype)
        return _array(matrix.rowptr), _array(matrix.col), _column(weight, dtype)

    return matrix.derived(("arrays", dtype), build)


def _column(factor: Tensor | None, dtype: torch.dtype) -> np.ndarray:
    """A factor as a vector. To a kernel, an empty array stands for ones."""
    return np.empty(0, NUMPY_DTYPES[dtype]) if factor is None else _array(factor).reshape(-1)


def _array(tensor: Tensor) -> np.ndarray:
    """A tensor as a contiguous array, which shares its memory where it can."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.contiguous().numpy()
