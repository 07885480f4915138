"""An incomplete Cholesky factor of diag(d) - C, for a sparse, symmetric C >= 0 that d dominates.

Always eliminating a node with the fewest remaining neighbours makes it exact on trees and cliques. Those are
the clusters of new nodes that take a diagonal preconditioner dozens of steps.
"""

import numpy as np
from numpy import ndarray

from .compiler import kernel

_MOST_FILL = 8  # New entries per node. In all, the factor is at most twice the size of C's triangle.


@kernel
def peeling_order(rowptr: ndarray, col: ndarray) -> ndarray:
    """Nodes by fewest remaining neighbours, from a stack per count. A node's stale entries are skipped."""
    n = len(rowptr) - 1
    remaining = rowptr[1:] - rowptr[:-1]
    top = np.full(remaining.max() + 1, -1)
    node, below = np.empty(n + len(col) // 2, np.int64), np.empty(n + len(col) // 2, np.int64)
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
        for j in col[rowptr[i] : rowptr[i + 1]]:
            if remaining[j] > 0:
                remaining[j] -= 1
                node[size], below[size], top[remaining[j]] = j, top[remaining[j]], size
                size += 1
        fewest = max(fewest - 1, 0)
    return order


@kernel
def _pattern(
    rowptr: ndarray, col: ndarray, value: ndarray, order: ndarray, rank: ndarray
) -> tuple[ndarray, ...]:
    """Each node's later neighbours, and some fill: those that earlier nodes hand to their first later one."""
    n = len(order)
    starts, later, entries = np.zeros(n + 1, np.int64), np.empty(len(col), np.int64), np.zeros(len(col))
    child, sibling, listed_by = np.full(n, -1), np.full(n, -1), np.full(n, -1)
    size, spare = 0, len(col) // 2
    for place in range(n):
        i = order[place]
        listed_by[i] = i
        for e in range(rowptr[i], rowptr[i + 1]):
            if rank[col[e]] > place:
                later[size], entries[size], listed_by[col[e]] = col[e], value[e], i
                size += 1
        limit, earlier = size + min(_MOST_FILL, spare), child[place]
        while earlier >= 0:
            for e in range(starts[earlier], starts[earlier + 1]):
                if listed_by[later[e]] != i and size < limit:
                    later[size], listed_by[later[e]] = later[e], i
                    size, spare = size + 1, spare - 1
            earlier = sibling[earlier]
        starts[place + 1], parent = size, n
        for e in range(starts[place], size):
            parent = min(parent, rank[later[e]])
        if parent < n:
            sibling[place], child[parent] = child[parent], place
    return starts, later[:size], entries[:size]


@kernel
def factor(
    rowptr: ndarray, col: ndarray, value: ndarray, diagonal: ndarray, order: ndarray
) -> tuple[ndarray, ...]:
    """For each node in `order`: its later neighbours, its multipliers for them, and 1 / its pivot."""
    n = len(order)
    rank = np.empty(n, np.int64)
    for place in range(n):
        rank[order[place]] = place
    starts, later, entries = _pattern(rowptr, col, value, order, rank)
    pivot, current = diagonal.copy(), np.zeros(n)
    for place in range(n):
        i, first, last = order[place], starts[place], starts[place + 1]
        pivot[i] = max(pivot[i], 1e-7 * diagonal[i])  # Rounding must not make the factor indefinite.
        for e in range(first, last):
            current[later[e]] = entries[e]
        for e in range(first, last):
            j = later[e]
            entries[e] /= pivot[i]
            pivot[j] -= entries[e] * current[j]
            for onward in range(starts[rank[j]], starts[rank[j] + 1]):
                entries[onward] += entries[e] * current[later[onward]]
        for e in range(first, last):
            current[later[e]] = 0
    return starts, later, entries, 1 / pivot
