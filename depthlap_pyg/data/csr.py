"""A CSR matrix on any device, with the few rearrangements that the package needs."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels.choice import uses_kernels
from ..kernels.csr import copy_kept, count_kept, transpose
from ..kernels.threads import over_rows
from ..utils.waits import marked

Derived = TypeVar("Derived")


class _Rearranged(NamedTuple):
    """The pattern of a matrix that was made from another one's entries."""

    rowptr: Tensor
    col: Tensor
    source: Tensor  # Each entry's place in the other matrix. It may be empty if there are no weights.


class CsrMatrix:
    """CSR with int64 indices. `weight` is None when all entries are 1, and may require gradients."""

    def __init__(self, rowptr: Tensor, col: Tensor, weight: Tensor | None, num_cols: int) -> None:
        self.rowptr = rowptr
        self.col = col
        self.weight = weight
        self.num_rows = len(rowptr) - 1
        self.num_cols = num_cols
        self.device = col.device
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, build: Callable[[], Derived]) -> Derived:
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
        """Each entry's value, also where `weight` is None."""
        if self.weight is None:
            return torch.ones(len(self.col), dtype=dtype, device=self.device)
        return self.weight.to(dtype)

    def with_weight(self, weight: Tensor | None) -> "CsrMatrix":
        return self._with_same_rows(self.col, weight, self.num_cols)

    def with_columns(self, col: Tensor, num_cols: int) -> "CsrMatrix":
        """The matrix with each entry moved to the column that `col` names for it."""
        return self._with_same_rows(col, self.weight, num_cols)

    def _with_same_rows(self, col: Tensor, weight: Tensor | None, num_cols: int) -> "CsrMatrix":
        matrix = CsrMatrix(self.rowptr, col, weight, num_cols)
        if "row" in self._derived:
            matrix._derived["row"] = self.row
        return matrix

    def _rearranged(self, pattern: _Rearranged, num_cols: int) -> "CsrMatrix":
        weight = None if self.weight is None else self.weight[pattern.source]
        return CsrMatrix(pattern.rowptr, pattern.col, weight, num_cols)

    def transposed(self) -> "CsrMatrix":
        """The transpose, with each row's columns in order."""
        return self._rearranged(self.derived("transposed", self._transposed_pattern), self.num_rows)

    def _transposed_pattern(self) -> _Rearranged:
        if not uses_kernels(self.device.type):
            sorted_col, order = self.col.sort(stable=True)
            rowptr = pointers(sorted_col, self.num_cols)
            return _Rearranged(rowptr, self.row[order], order.new_empty(0) if self.weight is None else order)
        cursor = np.zeros(self.num_cols + 2, np.int64)
        col = np.empty(len(self.col), np.int64)
        source = np.empty(0 if self.weight is None else len(col), np.int64)
        transpose(self.rowptr.numpy(), self.col.numpy(), cursor, col, source)
        return _Rearranged(*map(torch.from_numpy, (cursor[:-1], col, source)))

    def take(self, rows: Tensor | None = None, keep: Tensor | None = None) -> "CsrMatrix":
        """The rows with these ids, or all, with only their entries in the columns that `keep` marks."""
        if uses_kernels(self.device.type):
            return self._take_with_kernels(rows, keep)
        taken = self if rows is None else self._take_rows(rows)
        return taken if keep is None else taken.with_entries(marked(keep[taken.col]))

    def with_entries(self, ids: Tensor) -> "CsrMatrix":
        """The matrix with only the entries at these ascending places."""
        pattern = _Rearranged(torch.searchsorted(ids, self.rowptr), self.col[ids], ids)
        return self._rearranged(pattern, self.num_cols)

    def top(self, rows: int, entries: int) -> "CsrMatrix":
        """The first rows, which hold so many entries."""
        weight = None if self.weight is None else self.weight[:entries]
        return CsrMatrix(self.rowptr[: rows + 1], self.col[:entries], weight, self.num_cols)

    def _take_rows(self, rows: Tensor) -> "CsrMatrix":
        """The matrix of the rows with these ids, in their order."""
        starts = self.rowptr[rows]
        lengths = self.rowptr[1:][rows] - starts
        rowptr = pad(lengths.cumsum(0), (1, 0))
        size = int(rowptr[-1])
        row = torch.repeat_interleave(lengths, output_size=size)
        source = torch.arange(size, device=self.device) + (starts - rowptr[:-1])[row]
        taken = self._rearranged(_Rearranged(rowptr, self.col[source], source), self.num_cols)
        taken._derived["row"] = row
        return taken

    def _take_with_kernels(self, rows: Tensor | None, keep: Tensor | None) -> "CsrMatrix":
        if rows is None:
            rows = torch.arange(self.num_rows, device=self.device)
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
        return self._rearranged(_Rearranged(*map(torch.from_numpy, (rowptr, col, source))), self.num_cols)

    def compacted(self) -> tuple["CsrMatrix", Tensor]:
        """The matrix without its empty columns, and the ids of those that remain."""
        used = torch.zeros(self.num_cols, dtype=torch.bool, device=self.device).index_fill_(0, self.col, True)
        ids = marked(used)
        return self.with_columns((used.cumsum(0) - 1)[self.col], len(ids)), ids

    def row_sums(self, dtype: torch.dtype) -> Tensor:
        """The sum of each row's entries, [rows]."""
        if self.weight is None:
            return self.rowptr.diff().to(dtype)
        total = torch.zeros(self.num_rows, dtype=dtype, device=self.device)
        if self.weight.is_cpu or len(self.col) == 0:
            return total.index_add(0, self.row, self.weight.to(dtype))
        # On a GPU, `index_add` sums in an order that changes from run to run.
        return torch.segment_reduce(self.weight.to(dtype), "sum", offsets=self.rowptr, unsafe=True)

    def to_torch(self, dtype: torch.dtype) -> Tensor:
        """The matrix as a sparse CSR tensor, without gradients."""

        def build() -> Tensor:
            matrix = (
                self.transposed().transposed()
            )  # torch's own operations want each row's columns in order.
            parts = matrix.rowptr, matrix.col.contiguous(), matrix.weights(dtype).detach().contiguous()
            shape = self.num_rows, self.num_cols
            return torch.sparse_csr_tensor(*parts, shape, device=self.device, check_invariants=False)

        return self.derived(("torch", dtype), build)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The row pointers, the columns and the float64 weights, on the host."""
        weight = None if self.weight is None else self.weight.double().numpy(force=True)
        return self.rowptr.numpy(force=True), self.col.numpy(force=True), weight

    def to_scipy(self) -> sp.csr_array:
        weight = self.weights(torch.float32) if self.weight is None else self.weight
        arrays = (part.numpy(force=True) for part in (weight, self.col, self.rowptr))
        return sp.csr_array(tuple(arrays), (self.num_rows, self.num_cols))


def pointers(sorted_rows: Tensor, num_rows: int) -> Tensor:
    """The [num_rows + 1] places at which each row starts, given each entry's row."""
    return torch.searchsorted(sorted_rows, torch.arange(num_rows + 1, device=sorted_rows.device))
