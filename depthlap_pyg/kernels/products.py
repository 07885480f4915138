"""The fused backend's passes. Their plain twins are `Backend.multiply` and `Backend.entry_dots`.

A sparse matrix comes as its row pointers, columns and weights. Each pass works on the rows `first` to
`last`, so that threads can share it. The innermost loops run along a row, so that they vectorise.
"""

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel, reordering_kernel
from .prefetch import CACHE_LINE, ahead, prefetch

LONGEST_SUM = 64  # The most terms that are added up in float32. A hub's partial sums go on in float64.
_LOOK_AHEAD = 8  # Entries between asking for a row and needing it.


@inlined
def weighted(factor: float, weight: ndarray, entry: int) -> float:
    """Return `factor * weight[entry]`, where an empty `weight` stands for ones."""
    return factor * weight[entry] if len(weight) else factor


@kernel
def product(
    rowptr: ndarray, col: ndarray, weight: ndarray, v: ndarray, out: ndarray, first: int, last: int
) -> None:
    """Set the rows `first` to `last` of `out`, [rows, width], to those of the sparse matrix times `v`."""
    width = v.shape[1]
    one = out.dtype.type(1)
    line = CACHE_LINE // v.itemsize  # In numbers.
    next_to_ask = rowptr[first]
    last_entry = rowptr[last]
    hub_sum = np.zeros(width)
    for i in range(first, last):
        entry = rowptr[i]
        end = rowptr[i + 1]
        if width == 1:  # One number stays in a register, where float64 costs nothing.
            total = 0.0
            for term in range(entry, end):
                prefetch(v, ahead(col, term + 4 * _LOOK_AHEAD))
                total += weighted(one, weight, term) * v[col[term], 0]
            out[i, 0] = total
            continue

        for k in range(width):
            out[i, k] = 0
        is_hub = end - entry > LONGEST_SUM
        carry_at = entry + LONGEST_SUM
        while entry < end:
            if entry >= carry_at:
                carry_at += LONGEST_SUM
                for k in range(width):
                    hub_sum[k] += out[i, k]
                    out[i, k] = 0
            # The first two lines of a coming row are asked for. The processor follows on from there.
            while width >= line and next_to_ask < min(entry + _LOOK_AHEAD, last_entry):
                for k in range(0, min(width, 2 * line), line):
                    prefetch(v, col[next_to_ask] * width + k)
                next_to_ask += 1

            # Four rows j, with weights w, are added at once. That keeps more loads in flight and stores the
            # sum less often. Where fewer are left, it is two or one.
            j0 = col[entry]
            w0 = weighted(one, weight, entry)
            if entry + 1 == end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k]
                break
            j1 = col[entry + 1]
            w1 = weighted(one, weight, entry + 1)
            if entry + 4 > end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k] + w1 * v[j1, k]
                entry += 2
                continue
            j2 = col[entry + 2]
            w2 = weighted(one, weight, entry + 2)
            j3 = col[entry + 3]
            w3 = weighted(one, weight, entry + 3)
            for k in range(width):
                out[i, k] += (w0 * v[j0, k] + w1 * v[j1, k]) + (w2 * v[j2, k] + w3 * v[j3, k])
            entry += 4
        if is_hub:
            for k in range(width):
                out[i, k] += hub_sum[k]
                hub_sum[k] = 0


@kernel
def entry_dots(
    rowptr: ndarray, col: ndarray, left: ndarray, right: ndarray, out: ndarray, first: int, last: int
) -> None:
    """Set `out`, [entries], to `left[i] . right[j]` for each entry (i, j) in the rows `first` to `last`."""
    for i in range(first, last):
        for entry in range(rowptr[i], rowptr[i + 1]):
            j = col[entry]
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            out[entry] = total


@reordering_kernel
def copy_and_project(
    x: ndarray, direction: ndarray, out: ndarray, projection: ndarray, first: int, last: int
) -> None:
    """Copy the rows `first` to `last` of `x` to `out`, and set those of `projection` to `x @ direction`."""
    for i in range(first, last):
        total = x.dtype.type(0)
        for k in range(x.shape[1]):
            out[i, k] = x[i, k]
            total += x[i, k] * direction[k]
        projection[i] = total
