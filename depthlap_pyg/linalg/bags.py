"""The product as sums over bags of rows, which is torch's quickest on a CPU and needs no compiler."""

from torch import Tensor
from torch.nn.functional import embedding_bag

from ..data.csr import CsrMatrix
from .torch_csr import CsrBackend


class BagBackend(CsrBackend):
    """Each row of the matrix is a bag of `embedding_bag`. While anything watches, it is the CSR backend."""

    def multiply(self, matrix: CsrMatrix, v: Tensor) -> Tensor:
        if self.observed or len(matrix.col) == 0:
            return super().multiply(matrix, v)
        # Without weights, float64 would be several times slower.
        weight = matrix.derived(("weights", v.dtype), lambda: matrix.weights(v.dtype).detach())
        table = v.detach().contiguous()
        return embedding_bag(
            matrix.col, table, matrix.rowptr, mode="sum", per_sample_weights=weight, include_last_offset=True
        )
