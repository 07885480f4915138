"""The product as a torch sparse CSR multiplication, on any device."""

import warnings

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from .backend import Backend


class CsrBackend(Backend):
    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        if len(matrix.col) == 0:
            return v.new_zeros(matrix.num_rows, v.size(1))
        with torch.autocast(v.device.type, enabled=False):  # The backward pass may run under autocast too.
            return matrix.derived(("csr", v.dtype), lambda: _to_torch(matrix, v.dtype)) @ v.contiguous()


def _to_torch(matrix: CsrMatrix, dtype: torch.dtype) -> Tensor:
    ordered = matrix.transposed().transposed()  # torch wants each row's columns in order.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(
            ordered.rowptr,
            ordered.col,
            ordered.weights(dtype).detach().contiguous(),
            (matrix.num_rows, matrix.num_cols),
            device=matrix.device,
            check_invariants=False,
        )
