"""Searches that look up a node for each edge. Each one's twin stands beside its call."""

import numpy as np
from numpy import ndarray

from .compiler import kernel


@kernel
def number(
    col: ndarray, num_unknown: int, links: ndarray, nodes: ndarray, places: ndarray
) -> tuple[int, int]:
    """For `region._numbered`, which is its twin. Returns the numbers of relays and of all nodes."""
    for j in col:
        links[np.uint64(j)] += 1
    for j in nodes[:num_unknown]:
        links[j] = 0
    relays = num_unknown
    for count in links:
        relays += count > 1
    shared, size = num_unknown, relays
    for j, count in enumerate(links):
        if count:
            links[j] = place = shared if count > 1 else size
            nodes[place], shared, size = j, shared + (count > 1), size + (count == 1)
    for place in range(num_unknown):
        links[nodes[place]] = place
    for entry, j in enumerate(col):
        places[entry] = links[np.uint64(j)]
    return relays, size


@kernel
def unreached(rowptr: ndarray, col: ndarray, touches: ndarray) -> ndarray:
    """The mask of nodes with no path to one that `touches` marks. Its twin is `Region._spread`."""
    left, stack, size = np.empty(len(touches), np.bool_), np.empty(len(touches), np.int64), 0
    for i in range(len(touches)):
        left[i], stack[size] = not touches[i], i
        size += touches[i]
    while size:
        size -= 1
        for j in col[rowptr[stack[size]] : rowptr[stack[size] + 1]]:
            if left[j]:
                left[j], stack[size] = False, j
                size += 1
    return left


@kernel
def mark_neighbours(
    row: ndarray, col: ndarray, nodes: ndarray, marked: ndarray, first: int, last: int
) -> None:
    for e in range(np.uint64(first), np.uint64(last)):
        i, j = np.uint64(row[e]), np.uint64(col[e])
        if nodes[i] | nodes[j]:
            marked[i] = marked[j] = True


@kernel
def touching(row: ndarray, col: ndarray, marked: ndarray, first: int, last: int) -> ndarray:
    kept, size = np.empty(last - first, np.int64), np.uint64(0)
    for e in range(np.uint64(first), np.uint64(last)):
        kept[size] = e  # Writing first and then deciding avoids a hard-to-predict branch.
        size += np.uint64(marked[np.uint64(row[e])] | marked[np.uint64(col[e])])
    return kept[:size]


@kernel
def two_colour(rowptr: np.ndarray, col: np.ndarray) -> tuple[bool, np.ndarray, np.ndarray]:
    """For `graph.two_sides`, its twin. It goes breadth-first, so most graphs show an odd cycle at once."""
    n = len(rowptr) - 1
    side, part, queue = np.zeros(n, np.int8), np.zeros(n, np.int64), np.zeros(n, np.int64)
    for root in range(n):
        if side[root]:
            continue
        side[root], part[root], queue[0], head, tail = 1, root, root, 0, 1
        while head < tail:
            node = queue[head]
            head += 1
            for other in col[rowptr[node] : rowptr[node + 1]]:
                if side[other] == side[node]:
                    return False, side, part
                if side[other] == 0:
                    side[other], part[other], queue[tail] = -side[node], root, other
                    tail += 1
    return True, side, part
