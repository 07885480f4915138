"""Cutting and turning a CSR matrix. The plain twins are the other branches of `CsrMatrix`."""

import numpy as np

from .compiler import kernel
from .prefetch import ahead, prefetch

_LOOK_AHEAD = 16


@kernel
def count_kept(
    rowptr: np.ndarray, col: np.ndarray, rows: np.ndarray, keep: np.ndarray, counts: np.ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
    """An empty `keep` keeps all."""
    for i in range(first, last):
        start, end = rowptr[rows[i]], rowptr[rows[i] + 1]
        kept = end - start
        for entry in range(start, end if len(keep) else start):
            kept -= not keep[col[entry]]
        counts[i + 1] = kept


@kernel
def copy_kept(
    rowptr: np.ndarray, col: np.ndarray, rows: np.ndarray, keep: np.ndarray, out_rowptr: np.ndarray,
    out_col: np.ndarray, source: np.ndarray, first: int, last: int,
) -> None:  # fmt: skip
    for i in range(first, last):
        entry, slot = rowptr[rows[i]], out_rowptr[i]
        while slot < out_rowptr[i + 1]:  # Writing first and then deciding avoids a hard-to-predict branch.
            out_col[slot] = col[entry]
            if len(source):
                source[slot] = entry
            slot += len(keep) == 0 or keep[col[entry]]
            entry += 1


@kernel
def transpose(
    rowptr: np.ndarray, col: np.ndarray, cursor: np.ndarray, out_col: np.ndarray, source: np.ndarray
) -> None:
    for j in col:
        cursor[np.uint64(j + 2)] += 1
    for j in range(2, len(cursor)):
        cursor[j] += cursor[j - 1]
    for i in range(len(rowptr) - 1):
        for entry in range(rowptr[i], rowptr[i + 1]):
            prefetch(cursor, ahead(col, entry + 2 * _LOOK_AHEAD) + 1)
            prefetch(out_col, cursor[np.uint64(ahead(col, entry + _LOOK_AHEAD) + 1)])
            j = np.uint64(col[np.uint64(entry)] + 1)
            slot = np.uint64(cursor[j])
            cursor[j], out_col[slot] = slot + np.uint64(1), i
            if len(source):
                source[slot] = entry
