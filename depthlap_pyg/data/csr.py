"""A CSR matrix on any device, with the few rearrangements that the package needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels.choice import uses_kernels
from ..kernels.csr import copy_kept, count_kept, transpose
from ..kernels.threads import over_rows


class CsrMatrix:
    """CSR with int64 indices. `weight` is None when all entries are 1, and may require gradients."""

    def __init__(self, rowptr: Tensor, col: Tensor, weight: Tensor | None, num_cols: int) -> None:
        self.rowptr, self.col, self.weight = rowptr, col, weight
        self.num_rows, self.num_cols = len(rowptr) - 1, num_cols
        self.device = col.device
        self._derived: dict[Any, Any] = {}

    def derived(self, key: Any, build: Callable[[], Any]) -> Any:
        """`build()`, computed once per matrix. It must hold no gradient history: that lasts one pass."""
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_derived": {}}

    @property
    def row(self) -> Tensor:
        """The row of each entry."""
        return self.derived(
            "row", lambda: torch.repeat_interleave(self.rowptr.diff(), output_size=len(self.col))
        )

    def weights(self, dtype: torch.dtype) -> Tensor:
        if self.weight is None:
            return torch.ones(len(self.col), dtype=dtype, device=self.device)
        return self.weight.to(dtype)

    def with_weight(self, weight: Tensor | None) -> "CsrMatrix":
        return CsrMatrix(self.rowptr, self.col, weight, self.num_cols)

    def with_columns(self, col: Tensor, num_cols: int) -> "CsrMatrix":
        return CsrMatrix(self.rowptr, col, self.weight, num_cols)

    def transposed(self) -> "CsrMatrix":
        rowptr, col, source = self.derived("transposed", self._transposed_pattern)
        return CsrMatrix(rowptr, col, None if self.weight is None else self.weight[source], self.num_rows)

    def _transposed_pattern(self) -> tuple[Tensor, ...]:
        if uses_kernels(self.device.type):
            cursor, col = np.zeros(self.num_cols + 2, np.int64), np.empty(len(self.col), np.int64)
            source = np.empty(0 if self.weight is None else len(col), np.int64)
            transpose(self.rowptr.numpy(), self.col.numpy(), cursor, col, source)
            return tuple(map(torch.from_numpy, (cursor[:-1], col, source)))
        order = self.col.argsort(stable=True)
        return pointers(self.col[order], self.num_cols), self.row[order], order

    def take(self, rows: Tensor | None = None, keep: Tensor | None = None) -> "CsrMatrix":
        """The given rows, with only their entries in the columns that the mask `keep` marks."""
        if rows is None:
            rows = torch.arange(self.num_rows, device=self.device)
        take = self._take_with_kernels if uses_kernels(self.device.type) else self._take_with_torch
        rowptr, col, source = take(rows, keep)
        return CsrMatrix(rowptr, col, None if self.weight is None else self.weight[source], self.num_cols)

    def with_entries(self, ids: Tensor) -> "CsrMatrix":
        """The matrix with only the entries at these ascending places."""
        weight = None if self.weight is None else self.weight[ids]
        return CsrMatrix(torch.searchsorted(ids, self.rowptr), self.col[ids], weight, self.num_cols)

    def top(self, rows: int, entries: int) -> "CsrMatrix":
        """The first rows, which hold so many entries."""
        weight = None if self.weight is None else self.weight[:entries]
        return CsrMatrix(self.rowptr[: rows + 1], self.col[:entries], weight, self.num_cols)

    def _take_with_torch(self, rows: Tensor, keep: Tensor | None) -> tuple[Tensor, ...]:
        """Counting the kept entries first makes one wait for the device enough."""
        before = None if keep is None else pad(keep[self.col].cumsum(0), (1, 0))
        bounds = self.rowptr if before is None else before[self.rowptr]
        starts, lengths = bounds[rows], bounds.diff()[rows]
        rowptr = pad(lengths.cumsum(0), (1, 0))
        size = int(rowptr[-1])
        shift = torch.repeat_interleave(starts - rowptr[:-1], lengths, output_size=size)
        source = torch.arange(size, device=self.device) + shift
        source = source if before is None else torch.searchsorted(before[1:], source, right=True)
        return rowptr, self.col[source], source

    def _take_with_kernels(self, rows: Tensor, keep: Tensor | None) -> tuple[Tensor, ...]:
        if keep is None:
            keep = torch.ones(0, dtype=torch.bool, device=self.device)
        given = [part.contiguous().numpy() for part in (self.rowptr, self.col, rows, keep)]
        work = 8 * len(self.col) * len(rows) // max(self.num_rows, 1)
        rowptr = np.zeros(len(rows) + 1, np.int64)
        over_rows(count_kept, *given, rowptr, rows=len(rows), work=work)
        np.cumsum(rowptr, out=rowptr)
        col = np.empty(rowptr[-1], np.int64)
        source = np.empty(0 if self.weight is None else len(col), np.int64)
        over_rows(copy_kept, *given, rowptr, col, source, rows=len(rows), work=work, rowptr=rowptr)
        return tuple(map(torch.from_numpy, (rowptr, col, source)))

    def compacted(self) -> tuple["CsrMatrix", Tensor]:
        """The matrix without its empty columns, and the ids of those that remain."""
        used = torch.zeros(self.num_cols, dtype=torch.bool, device=self.device).index_fill_(0, self.col, True)
        ids = used.nonzero().view(-1)
        return self.with_columns((used.cumsum(0) - 1)[self.col], len(ids)), ids

    def row_sums(self, dtype: torch.dtype) -> Tensor:
        if self.weight is None:
            return self.rowptr.diff().to(dtype)
        total = torch.zeros(self.num_rows, dtype=dtype, device=self.device)
        return total.index_add(0, self.row, self.weight.to(dtype))

    def to_torch(self, dtype: torch.dtype) -> Tensor:
        """A sparse CSR tensor. torch's own operations want each row's columns in order."""

        def build() -> Tensor:
            matrix = self.transposed().transposed()
            parts = matrix.rowptr, matrix.col.contiguous(), matrix.weights(dtype).detach().contiguous()
            shape = self.num_rows, self.num_cols
            return torch.sparse_csr_tensor(*parts, shape, device=self.device, check_invariants=False)

        return self.derived(("torch", dtype), build)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        weight = None if self.weight is None else self.weight.double().numpy(force=True)
        return self.rowptr.numpy(force=True), self.col.numpy(force=True), weight

    def to_scipy(self) -> sp.csr_array:
        weight = self.weights(torch.float32) if self.weight is None else self.weight
        return sp.csr_array((weight.numpy(force=True), *self.arrays()[1::-1]), (self.num_rows, self.num_cols))


def pointers(sorted_rows: Tensor, num_rows: int) -> Tensor:
    return torch.searchsorted(sorted_rows, torch.arange(num_rows + 1, device=sorted_rows.device))
