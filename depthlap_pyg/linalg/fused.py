"""The product and the solver's dense passes as threaded Numba kernels, on a CPU."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..utils.threads import over_rows
from . import cholesky, kernels
from .backend import PLAIN, Backend, Epilogue, needs_gradient

_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}
_ONE = {dtype: np.ones((1, 1), twin) for dtype, twin in _NUMPY.items()}


class FusedBackend(Backend):
    factorises = True
    longest_sum = kernels.LONGEST_SUM

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        return self.send(matrix.to_torch(v.dtype, ordered=self.observed), v)

    def product(self, matrix: CsrMatrix, v: Tensor, epilogue: Epilogue = PLAIN) -> Tensor:
        widens = any(factor is not None and factor.size(1) > v.size(1) for factor in epilogue[:3])
        if self.observed or widens or needs_gradient(matrix.weight, v, *epilogue):
            return super().product(matrix, v, epilogue)
        return self.send(matrix.to_torch(v.dtype, ordered=False), v, epilogue=epilogue)

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(matrix.col))
        arrays = [_array(part) for part in (matrix.rowptr, matrix.col, left, right, out)]
        work = len(out) * left.size(1)
        over_rows(kernels.entry_dots, *arrays, rows=matrix.num_rows, work=work, rowptr=arrays[0])
        return out

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        parts = over_rows(kernels.column_dots, _array(left), _array(right), rows=len(left), work=left.numel())
        return torch.from_numpy(reduce(np.add, parts)).to(left.dtype)

    def column_peaks(self, r: Tensor, scale: Tensor) -> Tensor:
        shares = over_rows(kernels.column_peaks, _array(r), _array(scale), rows=len(r), work=r.numel())
        return torch.from_numpy(reduce(np.maximum, shares))

    def descend(self, z: Tensor, p: Tensor, r: Tensor, image: Tensor, step: Tensor, scale: Tensor) -> Tensor:
        arrays = z.numpy(), _array(p), r.numpy(), _array(image), _array(step), _array(scale)
        shares = over_rows(kernels.descend, *arrays, rows=len(r), work=2 * r.numel())
        return torch.from_numpy(reduce(np.maximum, shares))

    def preconditioner(
        self, diagonal: Tensor, coupling: CsrMatrix | None = None
    ) -> Callable[[Tensor], Tensor]:
        if coupling is None or len(coupling.col) == 0:
            return super().preconditioner(diagonal)
        rowptr, col, values = map(_array, (coupling.rowptr, coupling.col, coupling.weights(torch.float64)))
        order = cholesky.peeling_order(rowptr, col)
        starts, later, *numbers = cholesky.factor(rowptr, col, values, _array(diagonal[:, 0].double()), order)
        factor = order, starts, later, *(part.astype(_NUMPY[diagonal.dtype]) for part in numbers)

        def solve(r: Tensor) -> Tensor:
            out = np.empty(r.shape, _NUMPY[r.dtype])
            blocks = -(-r.size(1) // cholesky.COLUMNS_PER_BLOCK)
            over_rows(cholesky.substitute, *factor, _array(r), out, rows=blocks, work=2 * r.numel())
            return torch.from_numpy(out)

        return solve


def product(adj_t: Tensor, v: Tensor, epilogue: Epilogue) -> Tensor:
    scale, base, base_scale, spare = epilogue
    shape, one = (adj_t.size(0), v.size(1)), _ONE[v.dtype]
    # NumPy asks the system for huge pages, which makes a large new array much cheaper to fill.
    out = spare.numpy() if spare is not None and spare.shape == shape else np.empty(shape, one.dtype)
    rowptr, col, weight = map(_array, (adj_t.crow_indices(), adj_t.col_indices(), adj_t.values()))
    over_rows(
        kernels.product, rowptr, col, weight, _array(v),
        one if scale is None else _array(scale),
        out[:0] if base is None else _array(base),
        one if base_scale is None else _array(base_scale),
        out, rows=len(out), work=(len(col) + len(out)) * max(out.shape[1], 4), rowptr=rowptr,
    )  # fmt: skip
    return torch.from_numpy(out)


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
