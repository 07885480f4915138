"""The arrays that hold a stream, and how kernels read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..utils.compiler import kernel, leaf

# fmt: off
NODE = np.dtype([
    ("start", "<i8"),  # Of its entries in `neighbours`.
    ("links", "<i8"),  # Its latest link to a trusted node, or 0.
    ("untrusted_links", "<i8"),  # The same to an untrusted one.
    ("degree", "<i4"),  # Its entries in `neighbours`,
    ("untrusted", "<i4"),  # of which this many, the first, are untrusted nodes.
    ("exact", "<i4"),  # Its row in `exact`, or 0.
    ("fit_row", "<i4"),  # Its row in the table that the model was fitted on, if it has one.
    ("error", "<f4"),  # Its variance relative to a typical row's; 0 unless it was inferred.
    ("known", "u1"),  # Whether it is trusted.
    ("side", "i1"),
    ("has_guess", "u1"),
    ("updates", "u1"),  # Additions to its rounded sums.
])
LINK = np.dtype([("next", "<i8"), ("node", "<i8"), ("weight", "<f8")])
TOTALS = np.dtype([
    ("nodes", "<i8"), ("links", "<i8"), ("exact", "<i8"), ("changes", "<i8"), ("with_features", "<i8"),
    ("error", "<f8"),
])
# fmt: on


class Store(NamedTuple):
    """Per-node arrays come in pairs: the first nodes, which may be mapped from files, and the added ones.

    A node's numbers are its sum of w a h over trusted neighbours, its mass (the same sum of w a), its own a
    and h, its row unless that is h, and the row that its features suggest if the model uses any.
    """

    nodes: tuple[ndarray, ndarray]
    numbers: tuple[ndarray, ndarray]
    neighbours: ndarray  # The edges that the first nodes came with.
    weights: ndarray  # Empty if all are 1.
    links: ndarray  # Later edges, as linked lists. A pair that arrives again is listed again.
    exact: ndarray  # Sums and mass in float64, for nodes that keep gaining edges.
    seals: ndarray  # A checksum for each node that came from a file,
    checked: ndarray  # which is compared when the node is first read.
    totals: ndarray
    channels: int  # The width of h,
    scales: int  # and that of a: 1 or the same.


class DamageError(Exception):
    """A node does not match its checksum."""


@leaf
def _digest(digest: np.uint64, words: ndarray) -> np.uint64:
    """Each step is one-to-one, so a single changed word always shows."""
    for word in words:
        digest = (digest ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(32)
    return digest


@leaf
def seal(v: int, node: ndarray, numbers: ndarray, neighbours: ndarray, weights: ndarray) -> np.uint64:
    digest = _digest(_digest(np.uint64(v + 1), node.view(np.uint32)), numbers.view(np.uint32))
    return _digest(_digest(digest, neighbours.view(np.uint32)), weights.view(np.uint32))


@leaf
def _verify(store: Store, v: int) -> None:
    nodes = store.nodes[0]
    own = slice(nodes[v].start, nodes[v].start + nodes[v].degree)  # A slice cannot leave its array.
    found = seal(v, nodes[v : v + 1], store.numbers[0][v], store.neighbours[own], store.weights[own])
    if found != store.seals[v]:
        raise DamageError
    store.checked[v] = True


@leaf
def locate(store: Store, v: int) -> tuple[int, int]:
    """Which array of each pair holds node v, and in which row."""
    if v >= len(store.nodes[0]):
        return 1, v - len(store.nodes[0])
    if len(store.checked) and not store.checked[v]:
        _verify(store, v)
    return 0, v


@leaf
def node_of(store: Store, v: int) -> Any:
    part, row = locate(store, v)
    return store.nodes[part][row]


@leaf
def copy(target: ndarray, source: ndarray) -> None:
    """Fill `target` from the start of `source`. Slice assignment takes seconds to compile."""
    for k in range(len(target)):
        target[k] = source[k]


@leaf
def add_scaled(total: ndarray, weight: float, values: ndarray) -> None:
    for k in range(len(values)):
        total[k] += weight * values[k]


@leaf
def fill(target: ndarray, value: float) -> None:
    for k in range(len(target)):
        target[k] = value


@leaf
def add_weighted(total: ndarray, weight: float, a: ndarray, h: ndarray) -> None:
    """Add w a h to a node's sums, and w a to the mass that follows them."""
    if len(a) == 1:
        add_scaled(total, weight * a[0], h)
        total[len(h)] += weight * a[0]
        return
    for k in range(len(h)):
        total[k] += weight * a[k] * h[k]
    add_scaled(total[len(h) :], weight, a)


@leaf
def add_message(total: ndarray, store: Store, v: int, weight: float) -> None:
    """Add what the trusted node v gives to a neighbour."""
    s, c = store.channels, store.scales
    part, row = locate(store, v)
    numbers = store.numbers[part][row]
    add_weighted(total, weight, numbers[s + c : s + 2 * c], numbers[s + 2 * c : 2 * (s + c)])


@leaf
def count_edges(store: Store, v: int, only_untrusted: bool) -> np.int64:
    node = node_of(store, v)
    size = np.int64(node.untrusted if only_untrusted else node.degree)
    for link in (node.untrusted_links, 0 if only_untrusted else node.links):
        while link:
            size, link = size + 1, store.links[link].next
    return size


@leaf
def list_edges(store: Store, v: int, only_untrusted: bool, ids: ndarray, weights: ndarray) -> None:
    """A node's neighbours and their weights. The untrusted ones cost nothing to find, even on a hub."""
    node = node_of(store, v)
    size = np.int64(node.untrusted if only_untrusted else node.degree)
    for entry in range(size):
        ids[entry] = store.neighbours[node.start + entry]
        weights[entry] = store.weights[node.start + entry] if len(store.weights) else 1.0
    for link in (node.untrusted_links, 0 if only_untrusted else node.links):
        while link:
            ids[size], weights[size] = store.links[link].node, store.links[link].weight
            size, link = size + 1, store.links[link].next


@kernel
def read_numbers(store: Store, ids: ndarray, start: int, out: ndarray) -> None:
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        copy(out[i], store.numbers[part][row][start:])


@kernel
def read_nodes(store: Store, ids: ndarray, out: ndarray) -> None:
    for i in range(len(ids)):
        out[i] = node_of(store, ids[i])
