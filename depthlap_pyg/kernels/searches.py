"""Searches that look up a node for each edge. Their plain twins stand beside their calls, in `data/`.

Indices are cast to `uint64`, since Numba checks a signed one for counting from the end.
"""

import numpy as np
from numpy import ndarray, uint64

from .compiler import kernel


@kernel
def number(
    col: ndarray, num_unknown: int, links: ndarray, nodes: ndarray, places: ndarray
) -> tuple[int, int]:
    """List the unknown nodes, then the others that are next to several of them, then those next to one.

    Args:
        col: The far end of each edge of the unknown nodes, [entries].
        num_unknown: How many unknown nodes there are.
        links: Zeros, [graph nodes], to work in.
        nodes: The list, which comes with the unknown nodes in its first places.
        places: Gets the place in that list of each entry of `col`.

    Returns:
        The number of nodes in the first two groups, which are the relays, and that in all three.
    """
    for node in col:
        links[uint64(node)] += 1
    for node in nodes[:num_unknown]:
        links[node] = 0
    num_relays = num_unknown
    for count in links:
        num_relays += count > 1

    # From here on, `links` takes each listed node's place in place of its count.
    next_shared = num_unknown
    next_single = num_relays
    for node, count in enumerate(links):
        if count:
            place = next_shared if count > 1 else next_single
            links[node] = place
            nodes[place] = node
            next_shared += count > 1
            next_single += count == 1
    for place in range(num_unknown):
        links[nodes[place]] = place
    for entry, node in enumerate(col):
        places[entry] = links[uint64(node)]
    return num_relays, next_single


@kernel
def unreached(rowptr: ndarray, col: ndarray, is_source: ndarray) -> ndarray:
    """Return a mask, [nodes], of the nodes of a CSR graph with no path to one that `is_source` marks."""
    num_nodes = len(is_source)
    is_unreached = np.empty(num_nodes, np.bool_)
    stack = np.empty(num_nodes, np.int64)
    height = 0
    for node in range(num_nodes):
        is_unreached[node] = not is_source[node]
        stack[height] = node  # Writing first and then deciding avoids a hard-to-predict branch.
        height += is_source[node]
    while height:
        height -= 1
        node = stack[height]
        for neighbour in col[rowptr[node] : rowptr[node + 1]]:
            if is_unreached[neighbour]:
                is_unreached[neighbour] = False
                stack[height] = neighbour
                height += 1
    return is_unreached


@kernel
def mark_neighbours(
    row: ndarray, col: ndarray, nodes: ndarray, marked: ndarray, first: int, last: int
) -> None:
    """Set `marked` to True at both ends of each of the edges `first` to `last` that has an end in `nodes`.

    The edges go from `row` to `col`. `nodes` and `marked` are masks over all the graph's nodes.
    """
    for edge in range(uint64(first), uint64(last)):
        source = uint64(row[edge])
        target = uint64(col[edge])
        if nodes[source] | nodes[target]:
            marked[source] = True
            marked[target] = True


@kernel
def touching(row: ndarray, col: ndarray, marked: ndarray, first: int, last: int) -> ndarray:
    """Return the places of those of the edges `first` to `last` that have an end in the mask `marked`."""
    kept = np.empty(last - first, np.int64)
    num_kept = uint64(0)
    for edge in range(uint64(first), uint64(last)):
        kept[num_kept] = edge  # Writing first and then deciding avoids a hard-to-predict branch.
        num_kept += uint64(marked[uint64(row[edge])] | marked[uint64(col[edge])])
    return kept[:num_kept]


@kernel
def two_colour(rowptr: ndarray, col: ndarray) -> tuple[bool, ndarray, ndarray]:
    """Return whether a CSR graph is bipartite, and if so each node's side and its component, both [nodes].

    A component is named by its first node, whose side is 1. The other side is -1. The search goes
    breadth-first, so most graphs show an odd cycle at once.
    """
    num_nodes = len(rowptr) - 1
    side = np.zeros(num_nodes, np.int8)
    component = np.zeros(num_nodes, np.int64)
    queue = np.zeros(num_nodes, np.int64)
    for root in range(num_nodes):
        if side[root]:
            continue
        side[root] = 1
        component[root] = root
        queue[0] = root
        head = 0
        tail = 1
        while head < tail:
            node = queue[head]
            head += 1
            for neighbour in col[rowptr[node] : rowptr[node + 1]]:
                if side[neighbour] == side[node]:
                    return False, side, component
                if side[neighbour] == 0:
                    side[neighbour] = -side[node]
                    component[neighbour] = root
                    queue[tail] = neighbour
                    tail += 1
    return True, side, component
