"""Kernels that change a store, or copy it out."""

import numpy as np
from numpy import ndarray

from ..utils.compiler import helper, kernel, leaf
from .store import (
    Store,
    add_message,
    copy,
    count_edges,
    fill,
    list_edges,
    locate,
    node_of,
    seal,
)

ROUNDED_UPDATES = 64  # After this many, a node's sums go on in float64, so that rounding cannot build up.


@leaf
def _write(store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray) -> None:
    """Set what is a node's own: all but its edges and sums."""
    totals = store.totals[0]
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        node, given = store.nodes[part][row], nodes[i]
        totals.error += np.float64(given.error) - node.error
        totals.with_features |= given.has_guess
        node.known, node.side, node.has_guess = given.known, given.side, given.has_guess
        node.error, node.fit_row = given.error, given.fit_row
        copy(store.numbers[part][row][store.channels + store.scales :], numbers[i])
    totals.changes += 1


@leaf
def _attach(store: Store, v: int, link: int) -> bool:
    """Put a link in the right one of v's lists. Returns whether it leads to a trusted node."""
    node, entry = node_of(store, v), store.links[link]
    if node_of(store, entry.node).known:
        entry.next, node.links = node.links, link
        return True
    entry.next, node.untrusted_links = node.untrusted_links, link
    return False


@leaf
def _connect(store: Store, v: int, other: int, weight: float, scratch: ndarray) -> None:
    totals = store.totals[0]
    totals.links += 1
    store.links[totals.links].node, store.links[totals.links].weight = other, weight
    if not _attach(store, v, totals.links):
        return
    part, row = locate(store, v)
    node, sums = store.nodes[part][row], store.numbers[part][row][: len(scratch)]
    total = store.exact[node.exact] if node.exact else scratch
    if not node.exact:
        node.updates += 1
        if node.updates == ROUNDED_UPDATES:
            totals.exact += 1
            node.exact, total = totals.exact, store.exact[totals.exact]
        copy(total, sums)
    add_message(total, store, other, weight)
    copy(sums, total)


@kernel
def add(
    store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray, pairs: ndarray, weights: ndarray
) -> None:
    """Append nodes and edges, for which there must be room. One call, so that no interrupt can split it."""
    _write(store, ids, nodes, numbers)
    for edge in range(len(pairs)):
        for end in range(2):
            _connect(store, pairs[edge, end], pairs[edge, 1 - end], weights[edge], store.exact[0])
    store.totals[0].nodes += len(ids)


@leaf
def _recount(store: Store, v: int, total: ndarray) -> None:
    """Sort v's edges by trust and sum over them afresh. Subtracting would leave rounding errors behind."""
    part, row = locate(store, v)
    node, ids, weights = store.nodes[part][row], store.neighbours, store.weights
    fill(total, 0.0)
    node.untrusted = 0
    for entry in range(node.start, node.start + node.degree):
        other = np.int64(ids[entry])
        if node_of(store, other).known:
            add_message(total, store, other, np.float64(weights[entry]) if len(weights) else 1.0)
            continue
        front = node.start + node.untrusted
        ids[entry], ids[front] = ids[front], ids[entry]
        if len(weights):
            weights[entry], weights[front] = weights[front], weights[entry]
        node.untrusted += 1
    heads = (node.links, node.untrusted_links)
    node.links = node.untrusted_links = 0
    for link in heads:
        while link:
            following = store.links[link].next
            if _attach(store, v, link):
                add_message(total, store, store.links[link].node, store.links[link].weight)
            link = following
    copy(store.numbers[part][row][: len(total)], total)
    if node.exact:
        copy(store.exact[node.exact], total)


@kernel
def count_all(store: Store, first: int, last: int) -> None:
    total = np.empty(store.channels + store.scales)
    for v in range(first, last):
        _recount(store, v, total)


@kernel
def replace(store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray, around: ndarray) -> None:
    """Give nodes other rows. `around` lists their neighbours."""
    _write(store, ids, nodes, numbers)
    for v in around:
        _recount(store, v, store.exact[0])


@helper
def _edges_of(store: Store, v: int) -> tuple[ndarray, ndarray]:
    ids = np.empty(count_edges(store, v, False), np.int64)
    weights = np.empty(len(ids), np.float64)
    list_edges(store, v, False, ids, weights)
    return ids, weights


@kernel
def neighbours_of(store: Store, ids: ndarray) -> ndarray:
    return np.array([other for v in ids for other in _edges_of(store, v)[0]], np.int64)


@kernel
def export(
    store: Store, first: int, offset: int, nodes: ndarray, numbers: ndarray, seals: ndarray, weighted: bool
) -> tuple[ndarray, ndarray]:
    """Fill in nodes from `first` on as a file holds them. Returns their entries, which go at `offset`."""
    size = 0
    for i in range(len(nodes)):
        size += count_edges(store, first + i, False)
    all_ids, all_weights = np.empty(size, np.int32), np.empty(size if weighted else 0, numbers.dtype)
    end = 0
    for i in range(len(nodes)):
        part, row = locate(store, first + i)
        nodes[i] = store.nodes[part][row]
        copy(numbers[i], store.numbers[part][row])
        node, (ids, weights) = nodes[i], _edges_of(store, first + i)
        start, end = end, end + len(ids)
        node.start, node.degree, node.untrusted = offset + start, len(ids), 0
        node.links = node.untrusted_links = node.exact = node.updates = 0
        back = end
        for entry in range(len(ids)):
            if node_of(store, ids[entry]).known:
                slot = back = back - 1
            else:
                slot = start + node.untrusted
                node.untrusted += 1
            all_ids[slot] = ids[entry]
            if weighted:
                all_weights[slot] = weights[entry]
        seals[i] = seal(first + i, nodes[i : i + 1], numbers[i], all_ids[start:end], all_weights[start:end])
    return all_ids, all_weights
