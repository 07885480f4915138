"""An incomplete Cholesky factor of diag(d) - C, for a sparse, symmetric C >= 0 that d dominates.

Always eliminating a node with the fewest remaining neighbours makes it exact on trees and cliques. Those are
the clusters of new nodes that take a diagonal preconditioner dozens of steps.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .compiler import kernel
from .prefetch import ahead, prefetch

_MOST_FILL = 8  # New entries per node. In all, the factor is at most twice the size of C's triangle.
_LOOK_AHEAD = 4  # Rows between asking for one and needing it.


class Factor(NamedTuple):
    """Nodes are numbered by their place in `order`. Each one's `later` neighbours form a CSR row."""

    order: ndarray
    starts: ndarray
    later: ndarray
    multiplier: ndarray
    by_pivot: ndarray


@kernel
def _peeling_order(rowptr: ndarray, col: ndarray) -> ndarray:
    """Nodes by fewest remaining neighbours, from a stack per count. A node's stale entries are skipped."""
    n = len(rowptr) - 1
    remaining = np.empty(n, np.int32)
    most = 0
    for i in range(n):
        remaining[i] = rowptr[i + 1] - rowptr[i]
        most = max(most, remaining[i])
    top = np.full(most + 1, -1)
    node, below = np.empty(n + len(col) // 2, np.uint32), np.empty(n + len(col) // 2, np.int64)
    for size in range(n):
        i = n - 1 - size
        node[size], below[size], top[remaining[i]] = i, top[remaining[i]], size
    order, done, size, fewest = np.empty(n, np.int64), 0, n, 0
    while done < n:
        if top[fewest] < 0:
            fewest += 1
            continue
        i, top[fewest] = node[top[fewest]], below[top[fewest]]
        if remaining[i] != fewest:
            continue
        order[done], remaining[i] = i, -1
        done += 1
        for e in range(np.uint64(rowptr[i]), np.uint64(rowptr[i + 1])):
            j = np.uint64(col[e])
            if remaining[j] > 0:
                remaining[j] -= 1
                node[size], below[size], top[remaining[j]] = j, top[remaining[j]], size
                size += 1
        fewest = max(fewest - 1, 0)
    return order


@kernel
def _pattern(rowptr: ndarray, col: ndarray, value: ndarray, order: ndarray) -> tuple[ndarray, ...]:
    """Each node's later neighbours, and some fill: those that earlier nodes hand to their first later one."""
    n, u = len(order), np.uint64  # An unsigned index needs no check for counting from the end.
    rank, starts = np.empty(n, np.uint32), np.zeros(n + 1, np.int64)
    for place in range(n):
        rank[order[place]] = place
    later, entries = np.empty(len(col) + 1, np.uint32), np.empty(len(col) + 1)
    child, sibling, listed_by = np.full(n, -1, np.int32), np.full(n, -1, np.int32), np.full(n, -1, np.int32)
    size, spare = 0, len(col) // 2
    for place, i in enumerate(order):
        prefetch(rowptr, ahead(order, place + 2 * _LOOK_AHEAD))
        prefetch(col, rowptr[ahead(order, place + _LOOK_AHEAD)])
        prefetch(value, rowptr[ahead(order, place + _LOOK_AHEAD)])
        listed_by[place] = place
        for e in range(u(rowptr[i]), u(rowptr[i + 1])):
            j = rank[u(col[e])]  # Writing first and then deciding avoids a hard-to-predict branch.
            later[u(size)], entries[u(size)], listed_by[j] = j, value[e], place
            size += j > place
        limit, earlier = size + min(_MOST_FILL, spare), child[place]
        while earlier >= 0:
            for e in range(u(starts[earlier]), u(starts[earlier + 1])):
                if listed_by[later[e]] != place and size < limit:
                    later[size], entries[size], listed_by[later[e]] = later[e], 0, place
                    size, spare = size + 1, spare - 1
            earlier = sibling[earlier]
        starts[place + 1], parent = size, n
        for e in range(u(starts[place]), u(size)):
            parent = min(parent, later[e])
        if parent < n:
            sibling[place], child[parent] = child[parent], place
    return starts, later[:size], entries[:size]


@kernel
def _eliminate(starts: ndarray, later: ndarray, entries: ndarray, diagonal: ndarray) -> ndarray:
    """Turns the entries into multipliers, and returns the pivots."""
    pivot, current, u = diagonal.copy(), np.zeros(len(diagonal)), np.uint64
    for i in range(len(pivot)):
        first, last = u(starts[i]), u(starts[i + 1])
        pivot[i] = max(pivot[i], 1e-7 * diagonal[i])  # Rounding must not make the factor indefinite.
        for e in range(first, last):
            prefetch(later, starts[later[e]])
            prefetch(entries, starts[later[e]])
            current[later[e]] = entries[e]
        for e in range(first, last):
            j, multiplier = later[e], entries[e] / pivot[i]
            pivot[j] -= multiplier * entries[e]
            entries[e] = multiplier
            for onward in range(u(starts[j]), u(starts[j + 1])):
                entries[onward] += multiplier * current[later[onward]]
        for e in range(first, last):
            current[later[e]] = 0
    return pivot


def factor(rowptr: ndarray, col: ndarray, value: ndarray, diagonal: ndarray) -> Factor:
    """In the precision of `diagonal`. It is worked out in that of `value`, float64."""
    order = _peeling_order(rowptr, col)
    starts, later, entries = _pattern(rowptr, col, value, order)
    pivot = _eliminate(starts, later, entries, diagonal[order].astype(np.float64))
    return Factor(order, starts, later, entries.astype(diagonal.dtype), (1 / pivot).astype(diagonal.dtype))


def of_diagonal(diagonal: ndarray) -> Factor:
    """The factor for C = 0, which divides by the diagonal and does no more."""
    size = len(diagonal)
    starts = np.zeros(size + 1, np.int64)
    return Factor(np.arange(size), starts, np.empty(0, np.uint32), diagonal[:0], 1 / diagonal)
