"""The product and the solver's dense passes as threaded Numba kernels, on a CPU."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..utils.threads import over_rows
from . import cholesky, kernels
from .backend import Backend, needs_gradient

_NUMPY = {torch.float32: np.float32, torch.float64: np.float64}
_ONE = {dtype: np.ones((1, 1), twin) for dtype, twin in _NUMPY.items()}


class FusedBackend(Backend):
    factorises = True
    longest_sum = kernels.LONGEST_SUM

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        return self._product(matrix, v, None, None, None, None)

    def product(
        self,
        matrix: CsrMatrix,
        v: Tensor,
        scale: Tensor | None = None,
        base: Tensor | None = None,
        base_scale: Tensor | None = None,
        spare: Tensor | None = None,
    ) -> Tensor:
        factors = (scale, base, base_scale)
        widens = any(factor is not None and factor.size(1) > v.size(1) for factor in factors)
        if widens or needs_gradient(matrix.weight, v, *factors):
            return super().product(matrix, v, *factors)
        return self._product(matrix, v, *factors, spare)

    def _product(
        self,
        matrix: CsrMatrix,
        v: Tensor,
        scale: Tensor | None,
        base: Tensor | None,
        base_scale: Tensor | None,
        spare: Tensor | None,
    ) -> Tensor:
        shape = matrix.num_rows, v.size(1)
        # NumPy asks the system for huge pages, which makes a large new array much cheaper to fill.
        out = (
            spare.numpy() if spare is not None and spare.shape == shape else np.empty(shape, _NUMPY[v.dtype])
        )
        rowptr, col, weight = matrix.derived(("fused", v.dtype), lambda: _arrays(matrix, v.dtype))
        one = _ONE[v.dtype]
        over_rows(
            kernels.product, rowptr, col, weight, _array(v),
            one if scale is None else _array(scale),
            out[:0] if base is None else _array(base),
            one if base_scale is None else _array(base_scale),
            out, rows=len(out), work=(len(col) + len(out)) * max(out.shape[1], 4), rowptr=rowptr,
        )  # fmt: skip
        return torch.from_numpy(out)

    def entry_dots(self, matrix: CsrMatrix, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(matrix.col))
        arrays = [_array(part) for part in (matrix.rowptr, matrix.col, left, right, out)]
        work = len(out) * left.size(1)
        over_rows(kernels.entry_dots, *arrays, rows=matrix.num_rows, work=work, rowptr=arrays[0])
        return out

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        shares = over_rows(
            kernels.column_dots, _array(left), _array(right), rows=len(left), work=left.numel()
        )
        return torch.from_numpy(sum(shares[1:], shares[0])).to(left.dtype)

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
        rowptr, col, values = _arrays(coupling, torch.float64)
        order = cholesky.peeling_order(rowptr, col)
        starts, later, *numbers = cholesky.factor(rowptr, col, values, _array(diagonal[:, 0].double()), order)
        factor = order, starts, later, *(part.astype(_NUMPY[diagonal.dtype]) for part in numbers)

        def solve(r: Tensor) -> Tensor:
            out = np.empty(r.shape, _NUMPY[r.dtype])
            blocks = -(-r.size(1) // cholesky.COLUMNS_PER_BLOCK)
            over_rows(cholesky.substitute, *factor, _array(r), out, rows=blocks, work=2 * r.numel())
            return torch.from_numpy(out)

        return solve


def _arrays(matrix: CsrMatrix, dtype: torch.dtype) -> tuple[np.ndarray, ...]:
    weight = np.empty(0, _NUMPY[dtype]) if matrix.weight is None else _array(matrix.weight.to(dtype))
    return _array(matrix.rowptr), _array(matrix.col), weight


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
