"""Cutting and turning a CSR matrix. The plain twins are in `CsrMatrix.take` and `CsrMatrix.transposed`.

A matrix comes as its row pointers and columns. Its weights are moved by the caller, who learns from `source`
where each new entry came from. An empty `source` is not filled.
"""

from numpy import ndarray, uint64

from .compiler import kernel
from .prefetch import ahead, prefetch

_LOOK_AHEAD = 16  # Entries between asking for memory and needing it.


@kernel
def count_kept(
    rowptr: ndarray, col: ndarray, rows: ndarray, keep: ndarray, counts: ndarray, first: int, last: int
) -> None:
    """For i from `first` to `last`, set `counts[i + 1]` to the number of kept entries in the row `rows[i]`.

    The mask `keep`, [columns], says which columns are kept. An empty one keeps all.
    """
    for i in range(first, last):
        start = rowptr[rows[i]]
        end = rowptr[rows[i] + 1]
        num_kept = end - start
        if len(keep):
            for entry in range(start, end):
                num_kept -= not keep[col[entry]]
        counts[i + 1] = num_kept


@kernel
def copy_kept(
    rowptr: ndarray, col: ndarray, rows: ndarray, keep: ndarray, out_rowptr: ndarray,
    out_col: ndarray, source: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    """For i from `first` to `last`, copy the kept entries of the row `rows[i]` to row i of a new matrix.

    The mask `keep`, [columns], says which columns are kept. An empty one keeps all. `out_rowptr` must leave
    just enough room for them in `out_col` and `source`.
    """
    for i in range(first, last):
        entry = rowptr[rows[i]]
        slot = out_rowptr[i]
        while slot < out_rowptr[i + 1]:
            # Writing first and then deciding avoids a hard-to-predict branch.
            out_col[slot] = col[entry]
            if len(source):
                source[slot] = entry
            slot += len(keep) == 0 or keep[col[entry]]
            entry += 1


@kernel
def transpose(rowptr: ndarray, col: ndarray, cursor: ndarray, out_col: ndarray, source: ndarray) -> None:
    """Write the transpose's columns to `out_col`, in rising order within each row, by a counting sort.

    `cursor`, [columns + 2], comes as zeros. All but its last entry end as the transpose's row pointers.
    """
    # A column is counted two places on. After the running sum its start lies one place on, and after its
    # entries have been dealt that has become its end, which is where the next one's pointer belongs.
    for column in col:
        cursor[uint64(column + 2)] += 1  # An unsigned index needs no check for counting from the end.
    for place in range(2, len(cursor)):
        cursor[place] += cursor[place - 1]
    for row in range(len(rowptr) - 1):
        for entry in range(rowptr[row], rowptr[row + 1]):
            # An entry's cursor must have arrived before the place that it names can be asked for.
            prefetch(cursor, ahead(col, entry + 2 * _LOOK_AHEAD) + 1)
            prefetch(out_col, cursor[uint64(ahead(col, entry + _LOOK_AHEAD) + 1)])
            own_cursor = uint64(col[uint64(entry)] + 1)
            slot = uint64(cursor[own_cursor])
            cursor[own_cursor] = slot + uint64(1)
            out_col[slot] = row
            if len(source):
                source[slot] = entry
