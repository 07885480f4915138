"""Node features, dense or sparse, behind one checked interface."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..errors import InputError
from ..utils import checks
from ..utils.pieces import in_pieces, rows_per_piece
from .csr import CsrMatrix, pointers

_REMEDY = "Fill in the missing values, or give a node without features a row of zeros."


def as_tensor(name: str, features: Any, device: torch.device) -> Tensor:
    """Return a tensor, a NumPy array or a SciPy sparse matrix as a real tensor, [nodes, columns].

    A SciPy matrix stays sparse, and is moved to `device`. An error calls the argument `name`.
    """
    if sp.issparse(features) and features.ndim == 2:
        entries = features.tocoo()
        index = torch.stack([checks.tensor(name, entries.row), checks.tensor(name, entries.col)])
        # torch can do little with the wide unsigned integers in which counts are often kept.
        values = entries.data.astype(np.float64) if entries.dtype.kind in "biu" else entries.data
        features = torch.sparse_coo_tensor(
            index.to(device),
            checks.tensor(name, values).to(device),
            entries.shape,
            device=device,
            check_invariants=False,
        )
    features = checks.tensor(name, features, device).detach()
    if features.dim() != 2 or features.size(1) == 0 or features.is_complex():
        raise InputError(
            f"{name} must be a real matrix of shape [nodes, columns], but is "
            f"{checks.describe(features)}. Give it one row per node."
        )
    if features.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return features.float()
    return features


class Features:
    """A matrix of finite numbers or Booleans with a row for each node. A row of zeros means no features."""

    def __init__(self, features: Any, device: torch.device) -> None:
        matrix = as_tensor("features", features, device)
        self.num_rows, self.width = matrix.shape
        self._matrix: Tensor | CsrMatrix
        if matrix.layout == torch.strided:
            self._matrix = matrix
            if matrix.is_floating_point():
                step = rows_per_piece(self.width)
                largest = in_pieces(lambda rows: matrix[rows].abs().amax(1), len(matrix), step)
                checks.finite_rows("features", largest.isfinite(), _REMEDY)
        else:
            entries = matrix.to_sparse_coo().coalesce()
            row, col = entries.indices()
            self._matrix = _from_entries(row, col, entries.values(), self.num_rows, self.width)
            checks.finite_rows("features", self._matrix.row_sums(torch.float64).isfinite(), _REMEDY)

    def present(self, ids: Tensor) -> Tensor:
        """Return a mask of those of the nodes `ids` that have features."""
        return self._count_entries(ids) > 0

    def density(self, ids: Tensor) -> float:
        """Return the share of non-zero entries in the rows of the nodes `ids`."""
        return int(self._count_entries(ids).sum()) / max(1, len(ids) * self.width)

    def _count_entries(self, ids: Tensor) -> Tensor:
        """Return how many non-zero entries each of the nodes `ids` has."""
        matrix = self._matrix
        if isinstance(matrix, CsrMatrix):
            return matrix.rowptr[ids + 1] - matrix.rowptr[ids]
        step = rows_per_piece(self.width)
        return in_pieces(lambda part: matrix[ids[part]].count_nonzero(1), len(ids), step)

    def dense(self, ids: Tensor) -> Tensor:
        """Return the rows of the nodes `ids` as a dense [ids, columns] tensor of floats."""
        if isinstance(self._matrix, Tensor):
            rows = self._matrix[ids]
            return rows if rows.is_floating_point() else rows.double()
        entries = self._matrix.take(ids)
        values = entries.weights(torch.float64)
        return values.new_zeros(len(ids), self.width).index_put_((entries.row, entries.col), values)

    def sparse(self, ids: Tensor) -> CsrMatrix:
        """Return the rows of the nodes `ids` as a sparse [ids, columns] matrix in float64."""
        if isinstance(self._matrix, CsrMatrix):
            return self._matrix.take(ids)
        rows = self._matrix[ids]
        row, col = rows.nonzero(as_tuple=True)
        return _from_entries(row, col, rows[row, col], len(ids), self.width)


def _from_entries(row: Tensor, col: Tensor, values: Tensor, num_rows: int, num_cols: int) -> CsrMatrix:
    """Build a matrix in float64 from entries that are sorted by `row`, leaving out the zeros."""
    kept = values != 0
    return CsrMatrix(pointers(row[kept], num_rows), col[kept], values[kept].double(), num_cols)
