"""The product as sums over bags of rows, which is torch's quickest on a CPU and needs no compiler."""

from torch import Tensor
from torch.nn.functional import embedding_bag

from ..data.csr import CsrMatrix
from .torch_csr import CsrBackend


class BagBackend(CsrBackend):
    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        if self.observed or len(matrix.col) == 0:
            return super().multiply(matrix, v)
        # Without weights, float64 would be several times slower.
        weight = matrix.derived(("weights", v.dtype), lambda: matrix.weights(v.dtype).detach())
        bags = matrix.col, v.detach().contiguous(), matrix.rowptr
        return embedding_bag(*bags, mode="sum", per_sample_weights=weight, include_last_offset=True)
