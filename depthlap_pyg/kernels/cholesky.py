"""An incomplete Cholesky factor of diag(d) - C, for a sparse, symmetric C >= 0 that d dominates.

Always eliminating a node with the fewest remaining neighbours makes it exact on trees and cliques. Those are
the clusters of new nodes that take a diagonal preconditioner dozens of steps.

Indices are cast to `uint64`, since Numba checks a signed one for counting from the end.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from .compiler import kernel
from .prefetch import ahead, prefetch

_MOST_FILL = 8  # New entries per node. In all, the factor is at most twice the size of C's triangle.
_LOOK_AHEAD = 4  # Rows between asking for one and needing it.
_LEAST_PIVOT = 1e-7  # As a share of its diagonal entry. Rounding must not make the factor indefinite.
_NONE = -1


class Factor(NamedTuple):
    """(I - L) diag(pivots) (I - L)', for a strict lower triangle L. A node's number is its place in `order`.

    `starts`, `later` and `multiplier` are L' as a CSR matrix: a row has the node's neighbours that follow it.
    """

    order: ndarray  # [nodes], in the order of their elimination.
    starts: ndarray  # [nodes + 1]
    later: ndarray  # [entries]
    multiplier: ndarray  # [entries]
    by_pivot: ndarray  # [nodes]: 1 over each pivot.


def factor(rowptr: ndarray, col: ndarray, value: ndarray, diagonal: ndarray) -> Factor:
    """Return the factor of diag(`diagonal`) - C, where `rowptr`, `col` and `value` are C as a CSR matrix.

    It is worked out in float64, which `value` must be, and stored in the dtype of `diagonal`, [nodes].
    """
    order = _peeling_order(rowptr, col)
    starts, later, entries = _pattern(rowptr, col, value, order)
    pivot = _eliminate(starts, later, entries, diagonal[order].astype(np.float64))
    return Factor(order, starts, later, entries.astype(diagonal.dtype), (1 / pivot).astype(diagonal.dtype))


def of_diagonal(diagonal: ndarray) -> Factor:
    """Return the factor for C = 0, which divides by the `diagonal`, [nodes], and does no more."""
    size = len(diagonal)
    return Factor(
        order=np.arange(size),
        starts=np.zeros(size + 1, np.int64),
        later=np.empty(0, np.uint32),
        multiplier=np.empty(0, diagonal.dtype),
        by_pivot=1 / diagonal,
    )


@kernel
def _peeling_order(rowptr: ndarray, col: ndarray) -> ndarray:
    """Return a graph's nodes, [nodes], so ordered that each has the fewest neighbours among those left.

    There is a stack of nodes for each number of neighbours left. A node that loses one is pushed on the next
    lower stack, and its old item is skipped when it comes up.
    """
    num_nodes = len(rowptr) - 1
    remaining = np.empty(
        num_nodes, np.int32
    )  # Each node's neighbours that are left, or _NONE once it is out.
    most = 0
    for node in range(num_nodes):
        remaining[node] = rowptr[node + 1] - rowptr[node]
        most = max(most, remaining[node])

    # The stacks are linked lists of items. There is at most one item for each node and one for each edge.
    top = np.full(most + 1, _NONE)
    node_of_item = np.empty(num_nodes + len(col) // 2, np.uint32)
    below = np.empty(len(node_of_item), np.int64)
    for item in range(num_nodes):
        node = num_nodes - 1 - item  # So the first node ends up on top.
        node_of_item[item] = node
        below[item] = top[remaining[node]]
        top[remaining[node]] = item
    num_items = num_nodes

    order = np.empty(num_nodes, np.int64)
    num_done = 0
    fewest = 0
    while num_done < num_nodes:
        item = top[fewest]
        if item < 0:
            fewest += 1
            continue
        top[fewest] = below[item]
        peeled = node_of_item[item]
        if remaining[peeled] != fewest:
            continue
        order[num_done] = peeled
        num_done += 1
        remaining[peeled] = _NONE
        for entry in range(uint64(rowptr[peeled]), uint64(rowptr[peeled + 1])):
            neighbour = uint64(col[entry])
            if remaining[neighbour] > 0:
                remaining[neighbour] -= 1
                stack = remaining[neighbour]
                node_of_item[num_items] = neighbour
                below[num_items] = top[stack]
                top[stack] = num_items
                num_items += 1
        fewest = max(fewest - 1, 0)
    return order


@kernel
def _pattern(
    rowptr: ndarray, col: ndarray, value: ndarray, order: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the upper triangle of a CSR matrix whose nodes are put in `order`, with room for some fill.

    The result is its row pointers, columns and values. Eliminating a node ties its later neighbours to each
    other. Of those ties, the ones of the first such neighbour, its *parent*, get entries of value 0.
    """
    num_nodes = len(order)
    place_of = np.empty(num_nodes, np.uint32)
    for place in range(num_nodes):
        place_of[order[place]] = place
    starts = np.zeros(num_nodes + 1, np.int64)
    later = np.empty(len(col) + 1, np.uint32)
    entries = np.empty(len(col) + 1)
    # Each node's children form a linked list.
    last_child = np.full(num_nodes, _NONE, np.int32)
    earlier_sibling = np.full(num_nodes, _NONE, np.int32)
    listed_by = np.full(num_nodes, _NONE, np.int32)  # For each column, the last row that has it.
    size = 0
    spare = len(col) // 2  # The entries that are left for fill.
    for place, node in enumerate(order):
        prefetch(rowptr, ahead(order, place + 2 * _LOOK_AHEAD))
        prefetch(col, rowptr[ahead(order, place + _LOOK_AHEAD)])
        prefetch(value, rowptr[ahead(order, place + _LOOK_AHEAD)])
        listed_by[place] = place
        for entry in range(uint64(rowptr[node]), uint64(rowptr[node + 1])):
            neighbour = place_of[uint64(col[entry])]
            # Writing first and then deciding avoids a hard-to-predict branch.
            later[uint64(size)] = neighbour
            entries[uint64(size)] = value[entry]
            listed_by[neighbour] = place
            size += neighbour > place

        limit = size + min(_MOST_FILL, spare)
        child = last_child[place]
        while child >= 0:
            for entry in range(uint64(starts[child]), uint64(starts[child + 1])):
                inherited = later[entry]
                if listed_by[inherited] != place and size < limit:
                    later[size] = inherited
                    entries[size] = 0
                    listed_by[inherited] = place
                    size += 1
                    spare -= 1
            child = earlier_sibling[child]
        starts[place + 1] = size

        parent = num_nodes
        for entry in range(uint64(starts[place]), uint64(size)):
            parent = min(parent, later[entry])
        if parent < num_nodes:
            earlier_sibling[place] = last_child[parent]
            last_child[parent] = place
    return starts, later[:size], entries[:size]


@kernel
def _eliminate(starts: ndarray, later: ndarray, entries: ndarray, diagonal: ndarray) -> ndarray:
    """Factorise diag(`diagonal`) - C, given C's upper triangle as a CSR matrix. Fill outside it is dropped.

    The triangle's `entries` become the multipliers, in place. Returns the pivots, [nodes].
    """
    pivot = diagonal.copy()
    dense_row = np.zeros(len(diagonal))  # The entries of the row at hand, by column.
    for node in range(len(pivot)):
        first = uint64(starts[node])
        last = uint64(starts[node + 1])
        pivot[node] = max(pivot[node], _LEAST_PIVOT * diagonal[node])
        for entry in range(first, last):
            prefetch(later, starts[later[entry]])
            prefetch(entries, starts[later[entry]])
            dense_row[later[entry]] = entries[entry]
        for entry in range(first, last):
            neighbour = later[entry]
            multiplier = entries[entry] / pivot[node]
            pivot[neighbour] -= multiplier * entries[entry]
            entries[entry] = multiplier
            for onward in range(uint64(starts[neighbour]), uint64(starts[neighbour + 1])):
                entries[onward] += multiplier * dense_row[later[onward]]
        for entry in range(first, last):
            dense_row[later[entry]] = 0
    return pivot
