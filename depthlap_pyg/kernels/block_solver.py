"""A whole solve as one kernel for each block of 32 columns. `Solver.solve` is its plain twin.

A block's vectors are contiguous and mostly stay in the cache, and threads meet only at the end.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .compiler import inlined, is_cached, kernel
from .lanes import LANES, aligned, lanes, load, peak, store
from .prefetch import ahead, prefetch
from .products import LONGEST_SUM, weighted
from .threads import over_rows

_ROWS_PER_CARRY = 256  # A dot product moves its partial sum to float64 this often.
_LOOK_AHEAD = 16  # Entries between asking for a row and needing it.
_DROPPED = 2**32 - 1

Edges = tuple[ndarray, ...]


def is_compiled() -> bool:
    """It takes the longest by far, so the other kernels are worth having once it is."""
    return is_cached(_iterate)


def suits(rows: int, columns: int) -> bool:
    """A block that is mostly padding is still quick, but on many rows it wastes too much memory."""
    return rows <= 200_000 or columns >= LANES // 2


class Laplacian(NamedTuple):
    """diag(anchor + W 1) - W, with W = back (diag(relay) forth + diag(direct)). Edges are CSR arrays."""

    forth: Edges
    back: Edges
    anchor: ndarray
    relay: ndarray
    direct: ndarray


class BlockSolver:
    """For the `Laplacian` whose `forth` and `back` are also weighed by `own` at the unknown node's end.

    `factor` is the preconditioner, from `cholesky`. Nodes are renumbered in its order, so that its sweeps run
    along the memory. Empty weights, or an empty `own`, stand for ones.
    """

    def __init__(self, matrix: Laplacian, own: ndarray, factor: tuple[ndarray, ...]) -> None:
        self._order, starts, later, multiplier, by_pivot = factor
        n, none = len(self._order), own[:0]
        relay = _merged_twins(matrix.forth, matrix.relay, n)
        relays = np.concatenate([self._order, n + np.flatnonzero(relay[n:])])
        rank = np.full(len(relay), _DROPPED, np.uint32)
        rank[relays] = np.arange(len(relays))
        self._factor = (starts, rank[later], multiplier), by_pivot[self._order]
        self._matrix = Laplacian(
            _renumbered(matrix.forth, relays, rank, none, own),
            _renumbered(matrix.back, self._order, rank, own, none),
            matrix.anchor[self._order],
            relay[relays].astype(matrix.relay.dtype),
            (matrix.direct * own if len(own) else matrix.direct.repeat(n))[self._order],
        )
        self._degree = _degree(self._matrix)

    def __call__(self, rhs: ndarray, tol: float, max_iter: int, doubtful: ndarray) -> tuple[ndarray, float]:
        """The solution, and the largest relative residual.

        The residual of the rows that `doubtful` marks is taken again in float64, and what rounding has left
        of it is solved for.
        """
        matrix, order, n, relays = self._matrix, self._order, len(rhs), len(self._matrix.relay)
        out, residual = aligned(n, rhs.shape[1], rhs.dtype), np.zeros(rhs.shape[1])
        system = matrix, self._degree.astype(rhs.dtype), *self._factor
        checked = np.flatnonzero(doubtful[order])
        refine, needed = len(checked) > 0, np.zeros(relays, bool)
        if refine:
            needed[matrix.back[1][doubtful[order].repeat(np.diff(matrix.back[0]))]] = True

        def some_blocks(first: int, last: int) -> None:
            space = aligned(4 * n + max(relays, 2 * relays - n if refine else 0), LANES, rhs.dtype)
            z, r, p, work = space[: 4 * n].reshape(4, n, LANES)
            vectors, (size, by_size, left) = (z, r, p, work, space[4 * n :]), np.empty((3, LANES), rhs.dtype)
            for low in range(first * LANES, last * LANES, LANES):
                _read(rhs, order, low, r)
                _normalise(r, matrix.anchor, size, by_size)
                steps = _iterate(*system, *vectors, tol, max_iter, left)
                _write(z, size, out, order, low, False)
                if refine and steps < max_iter:
                    _read(rhs, order[checked], low, p)
                    relayed = space[3 * n :].view(np.float64)
                    _true_residual(matrix, self._degree, checked, needed, z, by_size, p, r, relayed)
                    if _iterate(*system, *vectors, tol, max_iter - steps, left):
                        _write(z, size, out, order, low, True)
                residual[low : low + LANES] = left[: rhs.shape[1] - low]

        over_rows(some_blocks, rows=-(-rhs.shape[1] // LANES), work=32 * rhs.size)
        return out, residual.max()


@kernel
def _merged_twins(forth: Edges, relay: ndarray, n: int) -> ndarray:
    """`relay`, with that of a known node moved to an earlier one that has the same edges.

    A clique or a web site is full of such twins, and they enter W only through the sum.
    """
    rowptr, col, weight = forth
    merged, latest = relay.astype(np.float64), np.full(2 * n, -1)
    for k in range(n, len(relay)):
        start, count, digest = rowptr[k], rowptr[k + 1] - rowptr[k], 0
        for j in col[start : start + count]:
            digest += j
        twin = latest[digest % len(latest)]
        same = twin >= 0 and rowptr[twin + 1] - rowptr[twin] == count
        for e in range(count if same else 0):
            own, other = start + e, rowptr[twin] + e
            same &= col[own] == col[other] and (len(weight) == 0 or weight[own] == weight[other])
        if same:
            merged[twin], merged[k] = merged[twin] + merged[k], 0
        else:
            latest[digest % len(latest)] = k
    return merged


def _renumbered(edges: Edges, rows: ndarray, rank: ndarray, by_row: ndarray, by_column: ndarray) -> Edges:
    _, col, weight = edges
    out = np.empty(len(rows) + 1, np.int64), np.empty(len(col), np.uint32), np.empty(len(col), weight.dtype)
    _renumber(edges, rows, rank, by_row, by_column, out)
    return out[0], out[1][: out[0][-1]], out[2][: out[0][-1]]


@kernel
def _renumber(
    edges: Edges, rows: ndarray, rank: ndarray, by_row: ndarray, by_column: ndarray, out: Edges
) -> None:
    (rowptr, col, weight), (starts, out_col, out_weight), slot = edges, out, 0
    for place, i in enumerate(rows):
        prefetch(rowptr, ahead(rows, place + _LOOK_AHEAD))
        prefetch(col, rowptr[ahead(rows, place + _LOOK_AHEAD // 2)])
        starts[place] = slot
        for e in range(rowptr[i], rowptr[i + 1]):
            out_col[slot] = rank[col[e]]
            out_weight[slot] = weighted(weighted(weighted(1.0, weight, e), by_row, i), by_column, col[e])
            slot += rank[col[e]] != _DROPPED
    starts[-1] = slot


@kernel
def _degree(matrix: Laplacian) -> ndarray:
    """anchor + W 1, in float64."""
    relayed, degree = np.empty(len(matrix.relay)), np.empty(len(matrix.anchor))
    rowptr, col, weight = matrix.forth
    for k in range(len(relayed)):
        relayed[k] = matrix.direct[k] if k < len(degree) else 0
        for e in range(rowptr[k], rowptr[k + 1]):
            relayed[k] += np.float64(matrix.relay[k]) * weight[e]
    rowptr, col, weight = matrix.back
    for i in range(len(degree)):
        degree[i] = matrix.anchor[i]
        for e in range(rowptr[i], rowptr[i + 1]):
            degree[i] += weight[e] * relayed[col[e]]
    return degree


@kernel
def _read(rhs: ndarray, order: ndarray, low: int, r: ndarray) -> None:
    width = min(LANES, rhs.shape[1] - low)
    for place, i in enumerate(order):
        prefetch(rhs, ahead(order, place + _LOOK_AHEAD) * rhs.shape[1] + low)
        if width == LANES:
            store(r, place, load(rhs[i, low:], 0))
        else:
            for k in range(LANES):
                r[place, k] = rhs[i, low + k] if k < width else 0


@kernel
def _write(z: ndarray, size: ndarray, out: ndarray, order: ndarray, low: int, add: bool) -> None:
    width = min(LANES, out.shape[1] - low)
    for place, i in enumerate(order):
        if width == LANES and not add:
            store(out[i, low:], 0, load(size, 0) * load(z, place))
        else:
            for k in range(width):
                out[i, low + k] = size[k] * z[place, k] + (out[i, low + k] if add else 0)


@kernel
def _normalise(r: ndarray, anchor: ndarray, size: ndarray, by_size: ndarray) -> None:
    """Bring each column to size 1. One that is not finite gets the size NaN, and is not solved for."""
    one, least = r.dtype.type(1), np.finfo(r.dtype).tiny
    largest = poison = lanes(0.0, one)
    for i in range(len(r)):
        largest, poison = peak(largest, one / anchor[i] * load(r, i)), poison + (load(r, i) - load(r, i))
    store(size, 0, largest + poison)
    for k in range(LANES):
        by_size[k] = 1 / size[k] if size[k] >= least else 0
    for i in range(len(r)):
        store(r, i, load(by_size, 0) * load(r, i))


@inlined
def _ask(v: ndarray, col: ndarray, entry: int) -> None:
    """Start loading the row of v that an entry will need."""
    start = LANES * ahead(col, entry)
    prefetch(v, start)
    prefetch(v, start + LANES // 2)


@inlined
def _row_sum(edges: Edges, i: int, v: ndarray, one: Any) -> Any:
    """Row i of `edges @ v`, in the precision of `one`. The tail of a hub is added up in float64."""
    rowptr, col, weight = edges
    start, end = rowptr[i], rowptr[i + 1]
    total = lanes(0.0, one)
    for e in range(start, min(end, start + LONGEST_SUM)):
        _ask(v, col, e + _LOOK_AHEAD)
        total = total + one * weight[np.uint64(e)] * load(v, col[np.uint64(e)])
    if end - start <= LONGEST_SUM:
        return total
    carried = lanes(total, 1.0)
    for e in range(start + LONGEST_SUM, end):
        _ask(v, col, e + _LOOK_AHEAD)
        carried = carried + 1.0 * weight[e] * load(v, col[e])
    return lanes(carried, one)


@inlined
def _relayed(matrix: Laplacian, k: int, v: ndarray, one: Any) -> Any:
    """What relay k hands back, so that W v is `back @ relayed`."""
    total = matrix.relay[k] * _row_sum(matrix.forth, k, v, one)
    return total + one * matrix.direct[k] * load(v, k) if k < len(v) else total


@kernel
def _true_residual(
    matrix: Laplacian, degree: ndarray, rows: ndarray, needed: ndarray, z: ndarray, by_size: ndarray,
    rhs: ndarray, r: ndarray, relayed: ndarray,
) -> None:  # fmt: skip
    """Into some `rows` of r. `rhs` holds those rows alone, and `needed` marks the relays next to them."""
    for k in range(len(needed)):
        if needed[k]:
            store(relayed, k, _relayed(matrix, k, z, 1.0))
    for place, i in enumerate(rows):
        image = degree[i] * load(z, i) - _row_sum(matrix.back, i, relayed, 1.0)
        store(r, i, load(by_size, 0) * load(rhs, place) - image)


@inlined
def _carried(total: ndarray, partial: Any, i: int, n: int, one: Any) -> Any:
    if i % _ROWS_PER_CARRY and i + 1 < n:
        return partial
    store(total, 0, (load(total, 0) if i else lanes(0.0, 1.0)) + partial)
    return lanes(0.0, one)


@kernel
def _iterate(
    matrix: Laplacian, degree: ndarray, factor: Edges, by_pivot: ndarray, z: ndarray, r: ndarray, p: ndarray,
    work: ndarray, relayed: ndarray, tol: float, max_iter: int, left: ndarray,
) -> int:  # fmt: skip
    """Conjugate gradients from z = 0. Returns the steps taken, and puts each column's residual in `left`."""
    starts, later, multiplier = factor
    n, one, steps = len(z), z.dtype.type(1), 0
    energy, previous, curvature = np.zeros(LANES), np.zeros(LANES), np.zeros(LANES)
    share = np.zeros(LANES, z.dtype)
    largest = zero = lanes(0.0, one)
    for i in range(n):
        store(z, i, zero)
        largest = peak(largest, one / matrix.anchor[i] * load(r, i))
    while True:
        store(left, 0, largest)
        unfinished = 0
        for k in range(LANES):
            unfinished += left[k] > tol
        if not unfinished or steps == max_iter:
            return steps
        for i in range(0 if steps else n):
            store(p, i, zero)
            store(work, i, load(r, i))

        # The factor's forward sweep gives r's energy, and so the backward sweep can already turn p.
        store(previous, 0, load(energy, 0))
        partial = zero
        for i in range(n):
            row = load(work, i)
            for e in range(starts[i], starts[i + 1]):
                _ask(work, later, e + _LOOK_AHEAD)
                j = later[np.uint64(e)]
                store(work, j, load(work, j) + multiplier[np.uint64(e)] * row)
            partial = _carried(energy, partial + by_pivot[i] * row * row, i, n, one)
        for k in range(LANES):
            share[k] = energy[k] / previous[k] if left[k] > tol and steps else 0
        for i in range(n - 1, -1, -1):
            row = by_pivot[i] * load(work, i)
            for e in range(starts[i + 1] - 1, starts[i] - 1, -1):
                _ask(work, later, e - _LOOK_AHEAD)
                row = row + multiplier[np.uint64(e)] * load(work, later[np.uint64(e)])
            store(work, i, row)
            store(p, i, row + load(share, 0) * load(p, i))

        for k in range(len(matrix.relay)):
            store(relayed, k, _relayed(matrix, k, p, one))
        for i in range(n):
            row = degree[i] * load(p, i) - _row_sum(matrix.back, i, relayed, one)
            store(work, i, row)
            partial = _carried(curvature, partial + row * load(p, i), i, n, one)
        for k in range(LANES):
            share[k] = energy[k] / curvature[k] if left[k] > tol and curvature[k] > 0 else 0

        largest, steps = zero, steps + 1
        for i in range(n):
            store(z, i, load(z, i) + load(share, 0) * load(p, i))
            row = load(r, i) - load(share, 0) * load(work, i)
            store(r, i, row)
            store(work, i, row)
            largest = peak(largest, one / matrix.anchor[i] * row)
