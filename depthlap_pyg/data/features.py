"""Node features, dense or sparse, behind one checked interface."""

from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from ..errors import InputError
from ..utils import checks
from ..utils.pieces import in_pieces, rows_per_piece
from .csr import CsrMatrix, pointers

_REMEDY = "Fill in the missing values, or give a node without features a row of zeros."


class Features:
    """A row of zeros means that a node has no features."""

    def __init__(self, features: Any, device: torch.device) -> None:
        if sp.issparse(features) and features.ndim == 2:
            coo = features.tocoo()
            row, col, values = (checks.tensor("features", part) for part in (coo.row, coo.col, coo.data))
            index = torch.stack([row, col]).to(device)
            features = torch.sparse_coo_tensor(
                index, values.to(device), coo.shape, device=device, check_invariants=False
            )
        features = checks.tensor("features", features, device).detach()
        if features.dim() != 2 or features.size(1) == 0 or features.is_complex():
            raise InputError(
                f"features must be a real matrix of shape [nodes, columns], but is "
                f"{checks.describe(features)}. Give it one row per node."
            )
        self.num_rows, self.width = features.shape
        self._matrix: Tensor | CsrMatrix
        if features.layout == torch.strided:
            self._matrix, step = features, rows_per_piece(self.width)
            if features.is_floating_point():
                largest = in_pieces(lambda rows: features[rows].abs().amax(1), len(features), step)
                checks.finite_rows("features", largest.isfinite(), _REMEDY)
        else:
            coo = features.to_sparse_coo().coalesce()
            row, col = coo.indices()
            self._matrix = _from_entries(row, col, coo.values(), self.num_rows, self.width)
            checks.finite_rows("features", self._matrix.row_sums(torch.float64).isfinite(), _REMEDY)

    def present(self, ids: Tensor) -> Tensor:
        return self._counts(ids) > 0

    def density(self, ids: Tensor) -> float:
        return int(self._counts(ids).sum()) / max(1, len(ids) * self.width)

    def _counts(self, ids: Tensor) -> Tensor:
        matrix = self._matrix
        if isinstance(matrix, CsrMatrix):
            return matrix.rowptr[ids + 1] - matrix.rowptr[ids]
        step = rows_per_piece(self.width)
        return in_pieces(lambda part: matrix[ids[part]].count_nonzero(1), len(ids), step)

    def dense(self, ids: Tensor) -> Tensor:
        if isinstance(self._matrix, Tensor):
            return self._matrix[ids]
        rows = self._matrix.take(ids)
        values = rows.weights(torch.float64)
        return values.new_zeros(len(ids), self.width).index_put_((rows.row, rows.col), values)

    def sparse(self, ids: Tensor) -> CsrMatrix:
        if isinstance(self._matrix, CsrMatrix):
            return self._matrix.take(ids)
        rows = self._matrix[ids]
        row, col = rows.nonzero(as_tuple=True)
        return _from_entries(row, col, rows[row, col], len(ids), self.width)


def _from_entries(row: Tensor, col: Tensor, values: Tensor, num_rows: int, num_cols: int) -> CsrMatrix:
    kept = values != 0
    return CsrMatrix(pointers(row[kept], num_rows), col[kept], values[kept].double(), num_cols)
