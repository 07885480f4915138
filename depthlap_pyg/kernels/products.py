"""Numba kernels of the fused backend; `Backend` says what each computes.

Each works on rows `first` to `last`. The innermost loops run along a row, so that they vectorise.
"""

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel, reordering_kernel
from .prefetch import ahead, prefetch

LONGEST_SUM = 64
_ROWS_IN_CACHE = 128
_LOOK_AHEAD = 8  # Entries between asking for a row and needing it.


@inlined
def weighted(factor: float, weight: ndarray, entry: int) -> float:
    """An empty array of weights stands for ones."""
    return factor * weight[entry] if len(weight) else factor


@inlined
def _scale_row(out: ndarray, i: int, scale: ndarray, row: int) -> None:
    if scale.shape[1] == 1:
        shared = scale[row, 0]
        for k in range(out.shape[1]):
            out[i, k] *= shared
    else:
        for k in range(out.shape[1]):
            out[i, k] *= scale[row, k]


@inlined
def _add_row(out: ndarray, i: int, base: ndarray, scale: ndarray, row: int) -> None:
    if scale.shape[1] == 1:
        shared = scale[row, 0]
        for k in range(out.shape[1]):
            out[i, k] += shared * base[i, k]
    else:
        for k in range(out.shape[1]):
            out[i, k] += scale[row, k] * base[i, k]


@kernel
def product(
    rowptr: ndarray, col: ndarray, weight: ndarray, v: ndarray, scale: ndarray, base: ndarray,
    base_scale: ndarray, out: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    width, one = v.shape[1], out.dtype.type(1)
    line = 64 // v.itemsize
    asked, final = rowptr[first], rowptr[last]
    carried = np.zeros(width)  # A hub's partial sums, in float64.
    for i in range(first, last):
        entry, end = rowptr[i], rowptr[i + 1]
        row, base_row = min(i, len(scale) - 1), min(i, len(base_scale) - 1)
        if width == 1:
            exact = 0.0
            for e in range(entry, end):
                prefetch(v, ahead(col, e + 4 * _LOOK_AHEAD))
                exact += weighted(one, weight, e) * v[col[e], 0]
            out[i, 0] = scale[row, 0] * exact + (base_scale[base_row, 0] * base[i, 0] if i < len(base) else 0)
            continue
        # Factors that the columns share cost no pass of their own: they go into the start and the weights.
        shared = scale.shape[1] == 1 and base_scale.shape[1] == 1
        factor = scale[row, 0] if shared else one
        if shared and i < len(base):
            w0 = base_scale[base_row, 0]
            for k in range(width):
                out[i, k] = w0 * base[i, k]
        else:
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
            j0, w0 = col[entry], weighted(factor, weight, entry)
            if entry + 1 == end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k]
                break
            j1, w1 = col[entry + 1], weighted(factor, weight, entry + 1)
            if entry + 4 > end:
                for k in range(width):
                    out[i, k] += w0 * v[j0, k] + w1 * v[j1, k]
                entry += 2
                continue
            # Four rows at once keep more loads in flight and store the sum less often.
            j2, w2 = col[entry + 2], weighted(factor, weight, entry + 2)
            j3, w3 = col[entry + 3], weighted(factor, weight, entry + 3)
            for k in range(width):
                out[i, k] += (w0 * v[j0, k] + w1 * v[j1, k]) + (w2 * v[j2, k] + w3 * v[j3, k])
            entry += 4
        if is_hub:
            for k in range(width):
                out[i, k] += carried[k]
                carried[k] = 0
        if not shared:
            _scale_row(out, i, scale, row)
            if i < len(base):
                _add_row(out, i, base, base_scale, base_row)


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


@kernel
def column_dots(left: ndarray, right: ndarray, first: int, last: int) -> ndarray:
    total = np.zeros(left.shape[1])
    for i in range(first, last):
        for k in range(len(total)):
            total[k] += left[i, k] * right[i, k]
    return total


@kernel
def column_peaks(r: ndarray, scale: ndarray, first: int, last: int) -> ndarray:
    width = r.shape[1]
    peak, poison = np.zeros(width, r.dtype), np.zeros(width, r.dtype)  # A comparison would drop a NaN.
    for i in range(first, last):
        if scale.shape[1] == 1:
            shared = scale[i, 0]
            for k in range(width):
                peak[k] = max(peak[k], abs(shared * r[i, k]))
        else:
            for k in range(width):
                peak[k] = max(peak[k], abs(scale[i, k] * r[i, k]))
        for k in range(width):
            poison[k] += r[i, k] - r[i, k]
    for k in range(width):
        peak[k] += poison[k]
    return peak


@kernel
def descend(
    z: ndarray, p: ndarray, r: ndarray, image: ndarray, step: ndarray, scale: ndarray, first: int, last: int
) -> ndarray:
    width = r.shape[1]
    peak = np.zeros(width, r.dtype)
    for start in range(first, last, _ROWS_IN_CACHE):
        end = min(start + _ROWS_IN_CACHE, last)
        for i in range(start, end):
            for k in range(width):
                z[i, k] += step[k] * p[i, k]
            for k in range(width):
                r[i, k] -= step[k] * image[i, k]
        np.maximum(peak, column_peaks(r, scale, start, end), peak)
    return peak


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
