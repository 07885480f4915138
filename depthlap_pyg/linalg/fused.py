"""The product and the solver's dense passes as threaded Numba kernels, on a CPU."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..kernels import block_solver, cholesky, products, two_steps
from ..kernels.lanes import LANES
from ..kernels.threads import over_rows
from .backend import PLAIN, Backend, Epilogue, needs_gradient

_FEWEST_FOR_TWO_STEPS = 500  # Fewer nodes would not repay compiling the kernel.
_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}
_ONE = {dtype: np.ones((1, 1), twin) for dtype, twin in _NUMPY.items()}


class FusedBackend(Backend):
    factorises = True
    longest_sum = products.LONGEST_SUM

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        return self._sent(matrix, v, PLAIN)

    def product(self, matrix: CsrMatrix, v: Tensor, epilogue: Epilogue = PLAIN) -> Tensor:
        widens = any(factor is not None and factor.size(1) > v.size(1) for factor in epilogue[:3])
        if self.observed or widens or needs_gradient(matrix.weight, v, *epilogue):
            return super().product(matrix, v, epilogue)
        return self._sent(matrix, v, epilogue)

    def _sent(self, matrix: CsrMatrix, v: Tensor, epilogue: Epilogue) -> Tensor:
        if self.observed:
            return self.send(matrix.to_torch(v.dtype), v)
        # Any sparse tensor leads to `message_and_aggregate`. The true one costs as much as a small product.
        return self.send(_stand_in(), v, kernel=partial(_product, matrix, epilogue))

    def two_steps(
        self, graph: CsrMatrix, region: Region, keep: Tensor, factors: Sequence[Tensor | None], v: Tensor
    ) -> tuple[Tensor, ...] | None:
        suits = v.size(1) >= LANES and len(region.nodes) >= _FEWEST_FOR_TWO_STEPS
        if self.observed or not suits or needs_gradient(graph.weight, *factors, v):
            return None
        factor, relay = (_ONE[v.dtype][0, :0] if part is None else _array(part[:, 0]) for part in factors)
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

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        parts = over_rows(
            products.column_dots, _array(left), _array(right), rows=len(left), work=left.numel()
        )
        return torch.from_numpy(reduce(np.add, parts)).to(left.dtype)

    def column_peaks(self, r: Tensor, scale: Tensor) -> Tensor:
        shares = over_rows(products.column_peaks, _array(r), _array(scale), rows=len(r), work=r.numel())
        return torch.from_numpy(reduce(np.maximum, shares))

    def descend(self, z: Tensor, p: Tensor, r: Tensor, image: Tensor, step: Tensor, scale: Tensor) -> Tensor:
        arrays = z.numpy(), _array(p), r.numpy(), _array(image), _array(step), _array(scale)
        shares = over_rows(products.descend, *arrays, rows=len(r), work=2 * r.numel())
        return torch.from_numpy(reduce(np.maximum, shares))

    def preconditioner(
        self, diagonal: Tensor, coupling: CsrMatrix | None = None
    ) -> Callable[[Tensor], Tensor]:
        if coupling is None or len(coupling.col) == 0:
            return super().preconditioner(diagonal)
        factor = _factor(diagonal, coupling)

        def solve(r: Tensor) -> Tensor:
            out = np.empty(r.shape, _NUMPY[r.dtype])
            blocks = -(-r.size(1) // cholesky.COLUMNS_PER_BLOCK)
            over_rows(cholesky.substitute, *factor, _array(r), out, rows=blocks, work=2 * r.numel())
            return torch.from_numpy(out)

        return solve

    def solves_at_once(self, rhs: Tensor) -> bool:
        return not self.observed and block_solver.suits(*rhs.shape)

    def whole_solver(
        self, edges: tuple[CsrMatrix, CsrMatrix], factors: Sequence[Tensor | None], rough: tuple[Tensor, Any]
    ) -> Callable[..., tuple[Tensor, float]]:
        """For a `BlockSolver`'s matrix, given as tensors, and the arguments of its `preconditioner`."""
        dtype = rough[0].dtype
        anchor, own, relay, direct = (_ONE[dtype][0, :0] if f is None else _array(f[:, 0]) for f in factors)
        forth, back = (_arrays(matrix, dtype) for matrix in edges)
        matrix = block_solver.Laplacian(forth, back, anchor, relay, direct)
        solver = block_solver.BlockSolver(matrix, own, _factor(*rough))

        def solve(rhs: Tensor, tol: float, max_iter: int, doubtful: Tensor) -> tuple[Tensor, float]:
            z, residual = solver(_array(rhs), tol, max_iter, _array(doubtful))
            return torch.from_numpy(z), residual

        return solve


def _factor(diagonal: Tensor, coupling: CsrMatrix) -> tuple[np.ndarray, ...]:
    rowptr, col, values = map(_array, (coupling.rowptr, coupling.col, coupling.weights(torch.float64)))
    order = cholesky.peeling_order(rowptr, col)
    starts, later, *numbers = cholesky.factor(rowptr, col, values, _array(diagonal[:, 0].double()), order)
    return order, starts, later, *(part.astype(_NUMPY[diagonal.dtype]) for part in numbers)


@cache
def _stand_in() -> Tensor:
    return torch.zeros(1, 1, device="cpu").to_sparse()


def _product(matrix: CsrMatrix, epilogue: Epilogue, v: Tensor) -> Tensor:
    scale, base, base_scale, spare = epilogue
    shape, one = (matrix.num_rows, v.size(1)), _ONE[v.dtype]
    # NumPy asks the system for huge pages, which makes a large new array much cheaper to fill.
    out = spare.numpy() if spare is not None and spare.shape == shape else np.empty(shape, one.dtype)
    rowptr, col, weight = _arrays(matrix, v.dtype)
    over_rows(
        products.product, rowptr, col, weight, _array(v),
        one if scale is None else _array(scale),
        out[:0] if base is None else _array(base),
        one if base_scale is None else _array(base_scale),
        out, rows=len(out), work=(len(col) + len(out)) * max(out.shape[1], 4), rowptr=rowptr,
    )  # fmt: skip
    return torch.from_numpy(out)


def _arrays(matrix: CsrMatrix, dtype: torch.dtype) -> tuple[np.ndarray, ...]:
    def build() -> tuple[np.ndarray, ...]:
        weight = np.empty(0, _NUMPY[dtype]) if matrix.weight is None else _array(matrix.weight.to(dtype))
        return _array(matrix.rowptr), _array(matrix.col), weight

    return matrix.derived(("arrays", dtype), build)


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
