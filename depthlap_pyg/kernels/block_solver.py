"""A whole solve for each block of 32 or 8 columns. `Solver.solve` is its plain twin.

A block's vectors are contiguous and mostly stay in the cache. Threads take a block each, or share the rows of
a lone one. Neither their number nor a block's width changes a bit of the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .cholesky import Factor
from .compiler import inlined, is_cached, kernel
from .lanes import FEW_LANES, LANES, aligned, as_rows, lanes, load, load_for, peak, store
from .prefetch import ahead, prefetch
from .products import LONGEST_SUM, weighted
from .threads import over_rows, threads_for

_STRIP = 256  # Rows of a dot product that are added up before the sum goes on in float64.
_LOOK_AHEAD = 16  # Entries between asking for a row and needing it.
_DROPPED = 2**32 - 1
_FEWEST_FOR_THREADS = 1024  # With fewer rows, they wait longer for the GIL between steps than they save.

Edges = tuple[ndarray, ...]
Shares = list[Callable[..., Any]]


def is_compiled() -> bool:
    """It takes the longest by far, so the other kernels are worth having once it is."""
    return is_cached(_advance)


def suits(rows: int, columns: int) -> bool:
    """A block that is mostly padding is still quick, but on many rows it wastes too much memory."""
    return rows <= 800_000 or columns >= FEW_LANES // 2


class Laplacian(NamedTuple):
    """diag(anchor + W 1) - W, with W = back (diag(relay) forth + diag(direct)). Edges are CSR arrays."""

    forth: Edges
    back: Edges
    anchor: ndarray
    relay: ndarray
    direct: ndarray


class BlockSolver:
    """For the `Laplacian` whose `forth` and `back` are also weighed by `own` at the unknown node's end.

    `factor` is the preconditioner. Nodes are renumbered in its order, so that its sweeps run
    along the memory. Empty weights, or an empty `own`, stand for ones.
    """

    def __init__(self, matrix: Laplacian, own: ndarray, factor: Factor) -> None:
        self._order, later = factor.order, _padded(len(factor.later))
        later[: len(factor.later)] = factor.later
        self._factor = (factor.starts, later, factor.multiplier), factor.by_pivot
        n, none = len(self._order), own[:0]
        relay = _merged_twins(matrix.forth, matrix.relay, n)
        relays = np.concatenate([self._order, n + np.flatnonzero(relay[n:])])
        rank = np.full(len(relay), _DROPPED, np.uint32)
        rank[relays] = np.arange(len(relays))
        forth = _renumbered(matrix.forth, relays, rank, none, own)
        is_same = matrix.back is matrix.forth and not len(own)
        self._matrix = Laplacian(
            forth,
            forth if is_same else _renumbered(matrix.back, self._order, rank, own, none),
            matrix.anchor[self._order],
            relay[relays].astype(matrix.relay.dtype),
            (matrix.direct * own if len(own) else matrix.direct.repeat(n))[self._order],
        )
        self._exact_degree = _degree(self._matrix)
        self._degree = self._exact_degree.astype(matrix.anchor.dtype)

    def __call__(self, rhs: ndarray, tol: float, max_iter: int, doubtful: ndarray) -> tuple[ndarray, float]:
        """The solution, and the largest relative residual.

        The residual of the rows that `doubtful` marks is taken again in float64, and what rounding has left
        of it is solved for.
        """
        matrix, order, (n, columns), relays = self._matrix, self._order, rhs.shape, len(self._matrix.relay)
        out, residual = aligned(n, columns, rhs.dtype), np.zeros(columns)
        checked = np.flatnonzero(doubtful[order])
        refine, needed = len(checked) > 0, np.zeros(relays, bool)
        if refine:
            rowptr, col, _ = matrix.back
            needed[col[: rowptr[-1]][doubtful[order].repeat(np.diff(rowptr))]] = True
        work = LANES * n * max(columns, 2 * FEW_LANES) if n >= _FEWEST_FOR_THREADS else 0
        width = FEW_LANES if columns <= FEW_LANES * threads_for(work) else LANES
        by_rows = self._sharing_rows() if columns <= width else None

        def some_blocks(first: int, last: int) -> None:
            space = aligned(4 * n + max(relays, 2 * relays - n if refine else 0), width, rhs.dtype)
            rows, (size, by_size, left) = as_rows(space, width), np.empty((3, width), rhs.dtype)
            z, r, p, *_ = vectors = *rows[: 4 * n].reshape(4, n), rows[4 * n :]
            iterate = partial(self._iterate, vectors, left, by_rows, tol)
            for low in range(first * width, last * width, width):
                _read(rhs, order, low, r, space[n:])
                _normalise(r, matrix.anchor, size, by_size)
                steps = iterate(max_iter)
                _write(z, space, size, out, order, low, False)
                if refine and steps < max_iter:
                    _read(rhs, order[checked], low, p, space[2 * n :])
                    relayed = as_rows(space[3 * n :].view(np.float64).ravel()[: relays * width], width)
                    _true_residual(matrix, self._exact_degree, checked, needed, z, by_size, p, r, relayed)
                    if iterate(max_iter - steps):
                        _write(z, space, size, out, order, low, True)
                residual[low : low + width] = left[: columns - low]

        over_rows(some_blocks, rows=-(-columns // width), work=work)
        return out, residual.max()

    def _iterate(self, vectors: Edges, left: ndarray, by_rows: Shares | None, tol: float, most: int) -> int:
        """Conjugate gradients from z = 0. Returns its steps, and puts each column's residual in `left`."""
        matrix, (z, r, p, image, relayed), steps = self._matrix, vectors, 0
        relays, strips = len(matrix.relay), -(-len(z) // _STRIP)
        energy, curvatures = np.zeros(len(left)), np.empty(strips * len(left), left.dtype)
        state = matrix.anchor, *self._factor, z, r, p, image, curvatures, energy, left, tol
        relay = partial(_relay, matrix, p, relayed)
        multiply = partial(_image, matrix, self._degree, p, relayed, image, curvatures)
        while _advance(*state, steps, most):
            if by_rows:
                by_rows[0](relay)
                by_rows[1](multiply)
            else:
                relay(0, relays)
                multiply(0, strips)
            steps += 1
        return steps

    def _sharing_rows(self) -> Shares:
        """Threads for the two steps of a product. The sweeps of the factor cannot be shared."""
        forth, back = self._matrix.forth[0], self._matrix.back[0]
        strips = np.append(back[:-1:_STRIP], back[-1])
        strips += 2 * _STRIP * np.arange(len(strips))
        work = 2 * FEW_LANES * int(back[-1])
        return [
            partial(over_rows, rows=len(rowptr) - 1, work=work, rowptr=rowptr) for rowptr in (forth, strips)
        ]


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


def _padded(entries: int) -> ndarray:
    """Room for column ids, with some to spare at the end, so that looking ahead needs no check."""
    return np.zeros(entries + _LOOK_AHEAD, np.uint32)


def _renumbered(edges: Edges, rows: ndarray, rank: ndarray, by_row: ndarray, by_column: ndarray) -> Edges:
    _, col, weight = edges
    out = np.empty(len(rows) + 1, np.int64), _padded(len(col)), np.empty(len(col), weight.dtype)
    _renumber(edges, rows, rank, by_row, by_column, out)
    return out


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
def _read(rhs: ndarray, order: ndarray, low: int, r: ndarray, numbers: ndarray) -> None:
    """A block of `rhs` into r, whose `numbers` are the same memory as a matrix."""
    width = min(numbers.shape[1], rhs.shape[1] - low)
    for place, i in enumerate(order):
        prefetch(rhs, ahead(order, place + _LOOK_AHEAD) * rhs.shape[1] + low)
        if width == numbers.shape[1]:
            store(r, place, load_for(rhs, i * rhs.shape[1] + low, r))
        else:
            for k in range(numbers.shape[1]):
                numbers[place, k] = rhs[i, low + k] if k < width else 0


@kernel
def _write(
    z: ndarray, numbers: ndarray, size: ndarray, out: ndarray, order: ndarray, low: int, add: bool
) -> None:
    width = min(len(size), out.shape[1] - low)
    for place, i in enumerate(order):
        if width == len(size) and not add:
            store(out, i * out.shape[1] + low, load_for(size, 0, z) * load(z, place))
        else:
            for k in range(width):
                out[i, low + k] = size[k] * numbers[place, k] + (out[i, low + k] if add else 0)


@kernel
def _normalise(r: ndarray, anchor: ndarray, size: ndarray, by_size: ndarray) -> None:
    """Bring each column to size 1. One that is not finite gets the size NaN, and is not solved for."""
    one, least = size.dtype.type(1), np.finfo(size.dtype).tiny
    largest = poison = lanes(0.0, r)
    for i in range(len(r)):
        largest, poison = peak(largest, one / anchor[i] * load(r, i)), poison + (load(r, i) - load(r, i))
    store(size, 0, largest + poison)
    for k in range(len(size)):
        by_size[k] = 1 / size[k] if size[k] >= least else 0
    for i in range(len(r)):
        store(r, i, load_for(by_size, 0, r) * load(r, i))


@inlined
def _ask(v: ndarray, col: ndarray, entry: np.uint64) -> None:
    """Start loading the row of v that a later entry will need."""
    prefetch(v, np.int64(col[entry + np.uint64(_LOOK_AHEAD)]))


@inlined
def _row_sum(edges: Edges, i: int, v: ndarray, one: Any) -> Any:
    """Row i of `edges @ v`, in the precision of `one`. The tail of a hub is added up in float64."""
    rowptr, col, weight = edges
    start, end = rowptr[i], rowptr[i + 1]
    total = lanes(lanes(0.0, v), one)
    for e in range(np.uint64(start), np.uint64(min(end, start + LONGEST_SUM))):
        _ask(v, col, e)
        total = total + one * weight[e] * load(v, col[e])
    if end - start <= LONGEST_SUM:
        return total
    carried = lanes(total, 1.0)
    for e in range(np.uint64(start + LONGEST_SUM), np.uint64(end)):
        _ask(v, col, e)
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
        store(r, i, load_for(by_size, 0, r) * load(rhs, place) - image)


@kernel
def _relay(matrix: Laplacian, p: ndarray, relayed: ndarray, first: int, last: int) -> None:
    for k in range(first, last):
        store(relayed, k, _relayed(matrix, k, p, matrix.anchor.dtype.type(1)))


@kernel
def _image(
    matrix: Laplacian, degree: ndarray, p: ndarray, relayed: ndarray, image: ndarray, curvatures: ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
    """Some strips of M p, and each one's share of p . M p."""
    for strip in range(first, last):
        total = lanes(0.0, p)
        for i in range(strip * _STRIP, min((strip + 1) * _STRIP, len(p))):
            row = degree[i] * load(p, i) - _row_sum(matrix.back, i, relayed, degree.dtype.type(1))
            store(image, i, row)
            total = total + row * load(p, i)
        store(curvatures, strip * (p.itemsize // degree.itemsize), total)


@kernel
def _advance(
    anchor: ndarray, factor: Edges, by_pivot: ndarray, z: ndarray, r: ndarray, p: ndarray, work: ndarray,
    curvatures: ndarray, energy: ndarray, left: ndarray, tol: float, steps: int, most: int,
) -> bool:  # fmt: skip
    """Step along p, whose image is in `work`. If another step is due, turn p and return True."""
    starts, later, multiplier = factor
    n, width, one = len(z), len(left), anchor.dtype.type(1)
    share = np.empty(width, anchor.dtype)
    largest = zero = lanes(0.0, z)
    for k in range(width):
        curvature = 0.0
        for at in range(k, len(curvatures), width):
            curvature += curvatures[at]
        share[k] = energy[k] / curvature if left[k] > tol and curvature > 0 else 0
    step = load_for(share, 0, z)
    for i in range(n):
        row = load(r, i) - step * load(work, i) if steps else load(r, i)
        store(z, i, load(z, i) + step * load(p, i) if steps else zero)
        store(r, i, row)
        store(work, i, row)
        largest = peak(largest, one / anchor[i] * row)
    store(left, 0, largest)
    unfinished = 0
    for k in range(width):
        unfinished += left[k] > tol
    if not unfinished or steps == most:
        return False

    # The factor's forward sweep gives r's energy, and so the backward sweep can already turn p.
    total, previous = lanes(zero, 1.0), np.empty(width)
    for strip in range(0, n, _STRIP):
        part = zero
        for i in range(strip, min(strip + _STRIP, n)):
            row = load(work, i)
            for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                _ask(work, later, e)
                store(work, later[e], load(work, later[e]) + multiplier[e] * row)
            part = part + by_pivot[i] * row * row
        total = total + part
    store(previous, 0, load_for(energy, 0, z))
    store(energy, 0, total)
    for k in range(width):
        share[k] = energy[k] / previous[k] if left[k] > tol else 0
    turn = load_for(share, 0, z)
    for i in range(n - 1, -1, -1):
        row = by_pivot[i] * load(work, i)
        for e in range(starts[i + 1] - 1, starts[i] - 1, -1):
            prefetch(work, np.int64(later[np.uint64(max(e - _LOOK_AHEAD, 0))]))
            row = row + multiplier[np.uint64(e)] * load(work, later[np.uint64(e)])
        store(work, i, row)
        store(p, i, row + turn * load(p, i) if steps else row)
    return True
