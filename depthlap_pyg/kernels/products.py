"""The fused backend's passes. Each twin has the same name, in `Backend` or `linalg/tables.py`.

Each works on rows `first` to `last`. The innermost loops run along a row, so that they vectorise.
"""

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel, reordering_kernel
from .prefetch import ahead, prefetch

LONGEST_SUM = 64
_LOOK_AHEAD = 8  # Entries between asking for a row and needing it.


@inlined
def weighted(factor: float, weight: ndarray, entry: int) -> float:
    """An empty array of weights stands for ones."""
    return factor * weight[entry] if len(weight) else factor


@kernel
def product(
    rowptr: ndarray, col: ndarray, weight: ndarray, v: ndarray, out: ndarray, first: int, last: int
) -> None:
    width, one = v.shape[1], out.dtype.type(1)
    line = 64 // v.itemsize
    asked, final = rowptr[first], rowptr[last]
    carried = np.zeros(width)  # A hub's partial sums, in float64.
    for i in range(first, last):
        entry, end = rowptr[i], rowptr[i + 1]
        if width == 1:
            exact = 0.0
            for e in range(entry, end):
                prefetch(v, ahead(col, e + 4 * _LOOK_AHEAD))
                exact += weighted(one, weight, e) * v[col[e], 0]
            out[i, 0] = exact
            continue
        for k in range(width):
            out[i, k] = 0
        is_hub, carry_at = end - entry > LONGEST_SUM, entry + LONGEST_SUM
        while entry < end:
            if entry >= carry_at:
                carry_at += LONGEST_SUM
                for k in range(width):
                    carried[k] += out[i, k]
                    out[i, k] = 0
            while width >= line and asked < min(entry + _LOOK_AHEAD, final):
                for k in range(0, min(width, 2 * line), line):
                    prefetch(v, col[asked] * width + k)
                asked += 1
            j0, w0 = col[entry], weighted(one, weight, entry)
            if entry + 1 == end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k]
                break
            j1, w1 = col[entry + 1], weighted(one, weight, entry + 1)
            if entry + 4 > end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k] + w1 * v[j1, k]
                entry += 2
                continue
            # Four rows at once keep more loads in flight and store the sum less often.
            j2, w2 = col[entry + 2], weighted(one, weight, entry + 2)
            j3, w3 = col[entry + 3], weighted(one, weight, entry + 3)
            for k in range(width):
                out[i, k] += (w0 * v[j0, k] + w1 * v[j1, k]) + (w2 * v[j2, k] + w3 * v[j3, k])
            entry += 4
        if is_hub:
            for k in range(width):
                out[i, k] += carried[k]
                carried[k] = 0


@kernel
def entry_dots(
    rowptr: ndarray, col: ndarray, left: ndarray, right: ndarray, out: ndarray, first: int, last: int
) -> None:
    for i in range(first, last):
        for entry in range(rowptr[i], rowptr[i + 1]):
            j, total = col[entry], 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            out[entry] = total


@reordering_kernel
def copy_and_project(
    x: ndarray, direction: ndarray, out: ndarray, projection: ndarray, first: int, last: int
) -> None:
    for i in range(first, last):
        total = x.dtype.type(0)
        for k in range(x.shape[1]):
            out[i, k] = x[i, k]
            total += x[i, k] * direction[k]
        projection[i] = total
