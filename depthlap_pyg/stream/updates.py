"""Kernels that change a store. Each change is one call, so that no interrupt can split it.

A node's *sums* and *mass* add up what its trusted neighbours give it, so they change with its edges. Its
*own numbers* are the rest of what is stored for it: its weight, its state and its row.
"""

import numpy as np
from numpy import ndarray

from ..kernels.compiler import kernel, leaf
from .store import (
    CUT,
    SCRATCH,
    NodeRecord,
    Store,
    add_message,
    copy,
    fill,
    is_present,
    locate,
    node_of,
    weight_at,
)

ROUNDED_UPDATES = 64  # After this many, a node's sums go on in float64, so that rounding cannot build up.
_MOST_SHRINKAGE = 8  # Sums that subtraction has shrunk by more would magnify their rounding errors.
_MOST_CHANGES = 2**31 - 1  # The most that a node's record can count.


@leaf
def _drift_of(node: NodeRecord) -> float:
    """Return the node's relative variance, plus the share of its edges that came or went after its row."""
    moved = np.float64(node.moved)
    share = moved / (moved + node.basis) if moved else 0.0
    return node.error + share


@leaf
def _outdate(store: Store, v: int) -> None:
    """Record that node v has gained or lost an edge which its row does not reflect."""
    node = node_of(store, v)
    totals = store.totals[0]
    totals.drift -= _drift_of(node)
    if node.moved < _MOST_CHANGES:
        node.moved += 1
    node.stale = node.inferred
    totals.drift += _drift_of(node)


@leaf
def _write_rows(store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray) -> None:
    """Give each of these nodes an inferred row, from a record and own numbers. Its edges and sums stay."""
    totals = store.totals[0]
    own_start = store.channels + store.scales
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        node = store.nodes[part][row]
        given = nodes[i]
        totals.drift += given.error - _drift_of(node)
        totals.with_features |= given.has_guess
        node.known = given.known
        node.side = given.side
        node.type = given.type
        node.error = given.error
        node.has_guess = given.has_guess
        node.fit_row = given.fit_row
        node.version = given.version
        node.basis = given.basis
        node.moved = 0
        node.inferred = 1
        node.stale = 0
        copy(store.numbers[part][row][own_start:], numbers[i])


@leaf
def _attach(store: Store, v: int, link: int) -> bool:
    """Put a link at the head of node v's list of trusted or of untrusted ones. Return True for the first."""
    node = node_of(store, v)
    edge = store.links[link]
    if node_of(store, np.int64(edge.node)).known:
        edge.next = node.links
        node.links = link
        return True
    edge.next = node.untrusted_links
    node.untrusted_links = link
    return False


@leaf
def _update_sums(store: Store, v: int, other: int, weight: float) -> None:
    """Add to node v's sums and mass what an edge to the trusted `other` gives, or subtract if weight < 0."""
    totals = store.totals[0]
    total = store.exact[SCRATCH]
    part, row = locate(store, v)
    node = store.nodes[part][row]
    rounded = store.numbers[part][row][: len(total)]
    if node.exact:
        total = store.exact[node.exact]
    else:
        node.updates += 1
        totals.updates += 1
        if node.updates == ROUNDED_UPDATES:
            totals.exact += 1
            node.exact = totals.exact
            total = store.exact[totals.exact]
        copy(total, rounded)
    add_message(total, store, other, weight)
    copy(rounded, total)


@leaf
def _has_no_row(store: Store, v: int) -> bool:
    """Return whether node v is untrusted and all zeros, as trainers leave a node that has no edges."""
    part, row = locate(store, v)
    h_start = store.channels + 2 * store.scales
    h = store.numbers[part][row][h_start : h_start + store.channels]
    return not store.nodes[part][row].known and not h.any()


@kernel
def add(
    store: Store,
    ids: ndarray,
    nodes: ndarray,
    numbers: ndarray,
    pairs: ndarray,
    weights: ndarray,
    relations: ndarray,
) -> None:
    """Append nodes and edges, for which the store must have room.

    `nodes` and `numbers` hold a record and own numbers for each of the `ids`. The edges are [E, 2] `pairs`
    with [E] `weights`, and `relations` is [E] or empty.
    """
    totals = store.totals[0]
    _write_rows(store, ids, nodes, numbers)
    for edge in range(len(pairs)):
        for end in range(2):
            v = pairs[edge, end]
            other = pairs[edge, 1 - end]
            totals.links += 1
            link = store.links[totals.links]
            link.node = other
            link.weight = weights[edge]
            link.relation = 2 * relations[edge] + end if len(relations) else 0
            is_trusted = _attach(store, v, totals.links)
            if is_trusted:
                _update_sums(store, v, other, weights[edge])
            node = node_of(store, v)
            if v >= totals.nodes:  # A new node's row was made from this edge.
                node.basis += 1
            elif node.inferred or _has_no_row(store, v):  # A trained row is left as it is.
                node.inferred = 1
                _outdate(store, v)
    totals.nodes += len(ids)
    totals.version += 1


@leaf
def _swap(values: ndarray, i: int, j: int) -> None:
    """Exchange two entries of an array, unless it is empty."""
    if len(values):
        values[i], values[j] = values[j], values[i]


@leaf
def _reverse(links: ndarray, link: int) -> np.int64:
    """Turn round the linked list that begins at `link`, and return its new head."""
    head = np.int64(0)
    while link:
        following = links[link].next
        links[link].next = head
        head = np.int64(link)
        link = following
    return head


@leaf
def _recount(store: Store, v: int, total: ndarray) -> None:
    """Sort node v's edges by their other end's trust, and make its sums afresh. `total` is scratch."""
    part, row = locate(store, v)
    node = store.nodes[part][row]
    fill(total, 0.0)
    node.untrusted = 0
    node.peak_sum = 0
    node.peak_mass = 0
    for entry in range(node.start, node.start + node.degree):
        other = np.int64(store.neighbours[entry])
        if not is_present(store, other):
            continue
        if node_of(store, other).known:
            add_message(total, store, other, weight_at(store, entry))
            continue
        front = node.start + node.untrusted
        _swap(store.neighbours, entry, front)
        _swap(store.weights, entry, front)
        _swap(store.relations, entry, front)
        node.untrusted += 1

    # The oldest links are attached first, so that the latest end up at the head again.
    oldest_trusted = _reverse(store.links, node.links)
    oldest_untrusted = _reverse(store.links, node.untrusted_links)
    node.links = 0
    node.untrusted_links = 0
    for link in (oldest_trusted, oldest_untrusted):
        while link:
            edge = store.links[link]
            following = edge.next
            other = np.int64(edge.node)
            if is_present(store, other):
                is_trusted = _attach(store, v, link)
                if is_trusted:
                    add_message(total, store, other, edge.weight)
            link = following
    copy(store.numbers[part][row][: len(total)], total)
    if node.exact:
        copy(store.exact[node.exact], total)


@kernel
def count_all(store: Store, first: int, last: int) -> None:
    """Make the sums of the nodes from `first` up to `last`, for a store that has just been filled."""
    total = np.empty(store.channels + store.scales)
    for v in range(first, last):
        _recount(store, v, total)


@kernel
def replace(store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray, neighbours: ndarray) -> None:
    """Give these nodes new records and own numbers, and make the sums of their `neighbours` afresh."""
    _write_rows(store, ids, nodes, numbers)
    for v in neighbours:
        _recount(store, v, store.exact[SCRATCH])
    store.totals[0].version += 1


@leaf
def _extremes(store: Store, v: int) -> tuple[float, float, float]:
    """Return the largest magnitude among node v's sums, and the least and the largest of its masses."""
    part, row = locate(store, v)
    numbers = store.numbers[part][row]
    largest_sum = 0.0
    for value in numbers[: store.channels]:
        largest_sum = max(largest_sum, abs(value))
    least_mass = np.inf
    largest_mass = 0.0
    for value in numbers[store.channels : store.channels + store.scales]:
        least_mass = min(least_mass, value)
        largest_mass = max(largest_mass, value)
    return largest_sum, least_mass, largest_mass


@leaf
def _lose_edge(store: Store, v: int, other: int, weight: float, is_repeat: bool) -> None:
    """Take an edge to `other` out of node v's sums. `_recount_if_shrunk` must follow.

    An edge that arrived several times is lost as often, and `is_repeat` for all but the first.
    """
    node = node_of(store, v)
    neighbour = node_of(store, other)
    node.lost_edge = 1
    # A trained row was not made from an inferred neighbour.
    if not is_repeat and (node.inferred or not neighbour.inferred):
        _outdate(store, v)
    if neighbour.known:
        largest_sum, _, largest_mass = _extremes(store, v)
        node.peak_sum = max(node.peak_sum, largest_sum)
        node.peak_mass = max(node.peak_mass, largest_mass)
        _update_sums(store, v, other, -weight)


@leaf
def _recount_if_shrunk(store: Store, v: int) -> None:
    """Make node v's sums afresh if most of them is gone. A hub has by then lost enough edges to pay."""
    node = node_of(store, v)
    largest_sum, least_mass, _ = _extremes(store, v)
    keeps_sums = _MOST_SHRINKAGE * largest_sum >= node.peak_sum
    keeps_mass = _MOST_SHRINKAGE * least_mass >= node.peak_mass
    if not (keeps_sums and keeps_mass):
        _recount(store, v, store.exact[SCRATCH])


@kernel
def remove(store: Store, ids: ndarray, rowptr: ndarray, others: ndarray, weights: ndarray) -> None:
    """Remove distinct nodes. The last three arrays are their edges as CSR, without repeats."""
    totals = store.totals[0]
    for v in ids:
        node = node_of(store, v)
        totals.drift -= _drift_of(node)
        node.removed = 1
        node.version = totals.version + 1
    totals.removed += len(ids)
    for i, v in enumerate(ids):
        for entry in range(rowptr[i], rowptr[i + 1]):
            if is_present(store, others[entry]):
                _lose_edge(store, others[entry], v, weights[entry], False)
        node = node_of(store, v)
        node.inferred = 0
        node.stale = 0
    for v in others:
        if is_present(store, v):
            _recount_if_shrunk(store, v)
    totals.version += 1


@leaf
def _place_of(keys: ndarray, other: int, relation: int) -> int:
    """Return the place of `other << 32 | relation` among the sorted `keys`, or -1 if it is not there."""
    key = other << 32 | relation
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@kernel
def cut(store: Store, ids: ndarray, rowptr: ndarray, keys: ndarray, commits: bool) -> ndarray:
    """Return a mask of the edges that exist among those asked for, and remove them if it `commits`.

    `rowptr` and `keys` list the edges as CSR, with a sorted row for each of the `ids`. A key has a neighbour
    in its upper half and a relation in its lower. Each node's edges are searched once, for all of its keys.
    """
    exists = np.zeros(len(keys), np.bool_)
    for i, v in enumerate(ids):
        node = node_of(store, v)
        wanted = keys[rowptr[i] : rowptr[i + 1]]
        found = exists[rowptr[i] : rowptr[i + 1]]
        for entry in range(node.start, node.start + node.degree):
            other = np.int64(store.neighbours[entry])
            relation = store.relations[entry] if len(store.relations) else 0
            place = _place_of(wanted, other, np.int64(relation))
            if place >= 0:
                if commits:
                    store.neighbours[entry] = CUT
                    _lose_edge(store, v, other, weight_at(store, entry), found[place])
                found[place] = True
        for head in (node.links, node.untrusted_links):
            link = head
            while link:
                edge = store.links[link]
                other = np.int64(edge.node)
                link = edge.next
                place = _place_of(wanted, other, np.int64(edge.relation))
                if place >= 0:
                    if commits:
                        edge.node = CUT
                        _lose_edge(store, v, other, edge.weight, found[place])
                    found[place] = True
        if commits:
            _recount_if_shrunk(store, v)
    if commits:
        store.totals[0].version += 1
    return exists
