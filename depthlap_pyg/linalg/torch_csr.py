"""The product as a torch sparse CSR multiplication, on any device."""

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from .backend import Backend


class CsrBackend(Backend):
    """Hands `propagate` the matrix as a sparse tensor, so that no message is formed."""

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        if len(matrix.col) == 0:
            return v.new_zeros(matrix.num_rows, v.size(1))
        with torch.autocast(v.device.type, enabled=False):  # The backward pass may run under autocast too.
            return self.send(matrix.to_torch(v.dtype), v)
