"""Node features, dense or sparse, behind one checked interface."""

from collections.abc import Sequence
from functools import reduce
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


class Features:
    """A matrix of finite numbers or Booleans with a row for each node. A row of zeros means no features."""

    def __init__(self, matrix: Tensor | CsrMatrix) -> None:
        self._matrix = matrix
        self.num_rows = len(matrix) if isinstance(matrix, Tensor) else matrix.num_rows
        self.width = matrix.size(1) if isinstance(matrix, Tensor) else matrix.num_cols

    @classmethod
    def read(cls, features: Any, device: torch.device) -> "Features":
        """Check a dense or sparse tensor, a NumPy array or a SciPy matrix of shape [nodes, columns]."""
        matrix = _as_tensor(features, device)
        if matrix.layout != torch.strided:
            entries = matrix.to_sparse_coo().coalesce()
            row, col = entries.indices()
            sparse = _from_entries(row, col, entries.values(), *matrix.shape)
            checks.finite_rows("features", sparse.row_sums(torch.float64).isfinite(), _REMEDY)
            return cls(sparse)
        if matrix.is_floating_point():
            step = rows_per_piece(matrix.size(1))
            largest = in_pieces(lambda rows: matrix[rows].abs().amax(1), len(matrix), step)
            checks.finite_rows("features", largest.isfinite(), _REMEDY)
        return cls(matrix)

    @classmethod
    def none(cls, num_rows: int, device: torch.device) -> "Features":
        """Return a matrix without columns."""
        return cls(torch.zeros(num_rows, 0, device=device))

    @classmethod
    def block_diagonal(cls, parts: Sequence["Features"], device: torch.device) -> "Features":
        """Give each part rows and columns of its own in one matrix, which is sparse if any part is."""
        dense = [part._matrix for part in parts if isinstance(part._matrix, Tensor)]
        if len(dense) == len(parts):
            dtype = reduce(torch.promote_types, (matrix.dtype for matrix in dense), torch.float32)
            return cls(torch.block_diag(*(matrix.to(dtype) for matrix in dense)))
        entries = []
        num_rows = 0
        width = 0
        for part in parts:
            own = part.sparse(torch.arange(part.num_rows, device=device))
            entries.append((own.row + num_rows, own.col + width, own.weights(torch.float64)))
            num_rows += part.num_rows
            width += part.width
        row, col, values = map(torch.cat, zip(*entries, strict=True))
        return cls(_from_entries(row, col, values, num_rows, width))

    def take(self, ids: Tensor) -> "Features":
        """Return the features of the nodes `ids`."""
        return Features(self._matrix[ids] if isinstance(self._matrix, Tensor) else self._matrix.take(ids))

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


def _as_tensor(features: Any, device: torch.device) -> Tensor:
    """Return the caller's `features` as a real tensor, [nodes, columns]. A SciPy matrix stays sparse."""
    if sp.issparse(features) and features.ndim == 2:
        entries = features.tocoo()
        index = checks.moved(np.stack([entries.row, entries.col]), device)
        # torch can do little with the wide unsigned integers in which counts are often kept.
        values = entries.data.astype(np.float64) if entries.dtype.kind in "biu" else entries.data
        values = checks.tensor("features", values).to(device)
        features = torch.sparse_coo_tensor(
            index, values, entries.shape, device=device, check_invariants=False
        )
    features = checks.tensor("features", features, device).detach()
    if features.dim() != 2 or features.size(1) == 0 or features.is_complex():
        raise InputError(
            f"features must be a real matrix of shape [nodes, columns], but is "
            f"{checks.describe(features)}. Give it one row per node."
        )
    if features.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return features.float()
    return features


def _from_entries(row: Tensor, col: Tensor, values: Tensor, num_rows: int, num_cols: int) -> CsrMatrix:
    """Build a matrix in float64 from entries that are sorted by `row`, leaving out the zeros."""
    kept = values != 0
    return CsrMatrix(pointers(row[kept], num_rows), col[kept], values[kept].double(), num_cols)
