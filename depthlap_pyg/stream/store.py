"""The arrays that hold a stream, and how kernels read them.

The model gives each node a state h and a weight a. A node is *trusted* if its row counts as evidence for
others. Each node keeps sums over its trusted neighbours, so that an arrival need not read a hub's edges.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from ..kernels.compiler import inlined, kernel, leaf

# A node's record. Folders store these bytes, so a change to the order or the sizes needs a new format.
NODE = np.dtype(
    [
        ("start", "<i8"),  # Where its entries begin in `Store.neighbours`.
        ("links", "<i8"),  # The place in `Store.links` of its latest link to a trusted node, or 0.
        ("untrusted_links", "<i8"),  # The place of its latest link to an untrusted node, or 0.
        ("version", "<i8"),  # The stream's version when it got its row or was removed.
        ("degree", "<i4"),  # The number of its entries in `Store.neighbours`.
        ("untrusted", "<i4"),  # How many of those are untrusted nodes. They come first.
        ("exact", "<i4"),  # Its row in `Store.exact`, or 0.
        ("fit_row", "<i4"),  # Its row in the table that the model was fitted on, or `NO_FIT_ROW`.
        ("error", "<f4"),  # Its variance relative to a typical row's; 0 unless it was inferred.
        ("basis", "<i4"),  # How many edges it had when it got its row.
        ("moved", "<i4"),  # How many came or went since. A sum of weights would betray an erased edge.
        ("peak_sum", "<f4"),  # The largest sum that anything was subtracted from, since the last recount.
        ("peak_mass", "<f4"),  # The largest mass that anything was subtracted from, since then.
        ("type", "<i4"),  # Its node type, or 0.
        ("known", "u1"),  # Whether it is trusted.
        ("side", "i1"),  # 1 or -1 for a trusted node of a graph that `fit` found bipartite, and else 0.
        ("has_guess", "u1"),  # Whether it came with features.
        ("updates", "u1"),  # How often its sums have been changed in the table's precision.
        ("inferred", "u1"),  # Whether the stream made its row.
        ("stale", "u1"),  # Whether it is inferred, and its edges have changed since.
        ("removed", "u1"),
        ("lost_edge", "u1"),  # Whether it has lost an edge since removed nodes were last erased.
    ]
)
# One end of an edge that was added later.
LINK = np.dtype(
    [
        ("next", "<i8"),  # The place of the same node's link before this one, or 0.
        ("node", "<i4"),  # The other end.
        ("relation", "<i4"),  # For a fact: twice its relation, plus 1 at its tail. Otherwise 0.
        ("weight", "<f8"),
    ]
)
TOTALS = np.dtype(
    [
        ("nodes", "<i8"),  # Removed ones included.
        ("removed", "<i8"),
        ("links", "<i8"),  # The last row of `Store.links` in use.
        ("exact", "<i8"),  # The last row of `Store.exact` in use.
        ("updates", "<i8"),  # The sum of the nodes' `updates`.
        ("version", "<i8"),  # The number of changes so far.
        ("with_features", "<i8"),  # Whether any node came with features.
        ("typed", "<i8"),  # Whether edges are facts, which have a relation and a direction.
        ("summed", "<i8"),  # Whether the model averages neighbours. If not, the nodes' sums stay 0.
        ("drift", "<f8"),  # The sum of the nodes' shares in `NodeStream.drift`.
    ]
)
NodeRecord = Any  # One entry of an array of `NODE`, whose fields compiled code reads as attributes.

CUT = -1  # Stands in place of the neighbour, for an edge that was removed.
NO_FIT_ROW = 2**31 - 1
ALL = 2**31 - 1  # As a limit on a number of edges.
FIRST = 0  # In a pair of per-node arrays, that of the nodes which the store began with.
ADDED = 1  # In such a pair, that of the nodes which came later.
SCRATCH = 0  # The row of `Store.exact` that belongs to no node.
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Of 2**64. Multiplying by it spreads the bits of a word.


class Store(NamedTuple):
    """All nodes, rows and edges of a stream. Per-node arrays come in pairs, so a mapped file never grows.

    A node's row of `numbers` holds these parts, in order:

    - its sums, of w a h over its trusted neighbours, where w is the edge's weight (`channels` numbers);
    - its mass, the same sum of w a (`scales` numbers);
    - its own a (`scales`) and h (`channels`);
    - its row of the table, unless that equals h;
    - the row that its features suggest, if the model uses any.

    A removed node stays in its neighbours' lists until they are rewritten, so that no hub has to be searched.
    """

    nodes: tuple[ndarray, ndarray]  # Of `NODE`: the `FIRST` nodes, which may be mapped, and the `ADDED` ones.
    numbers: tuple[ndarray, ndarray]  # A row for each of the same nodes.
    neighbours: ndarray  # [entries] The other ends of the edges that the first nodes came with.
    weights: ndarray  # [entries] Empty if all are 1.
    relations: ndarray  # [entries] As in `LINK`. Empty unless edges are facts.
    links: ndarray  # Of `LINK`: later edges, as linked lists. A pair that arrives again is listed again.
    exact: ndarray  # Rows of sums and mass in float64, for nodes that keep gaining edges.
    seals: ndarray  # A checksum for each of the first nodes, or empty if they came from no snapshot.
    checked: ndarray  # Which seals have been compared, as each is when its node is first read.
    totals: ndarray  # One entry of `TOTALS`.
    channels: int  # The width of h.
    scales: int  # The width of a, which is 1 or that of h.


class EdgeArrays(Protocol):
    """Anything with the three arrays of first edges that `Store` has."""

    @property
    def neighbours(self) -> ndarray: ...
    @property
    def weights(self) -> ndarray: ...
    @property
    def relations(self) -> ndarray: ...


class DamageError(Exception):
    """A node does not match its checksum."""


@leaf
def _mix_in(digest: np.uint64, words: ndarray) -> np.uint64:
    """Continue a checksum over some words. Each step is one-to-one, so one changed word always shows."""
    for word in words:
        digest = (digest ^ np.uint64(word)) * np.uint64(GOLDEN_RATIO)
        digest ^= digest >> np.uint64(32)
    return digest


@leaf
def seal(v: int, record: ndarray, numbers: ndarray, edges: EdgeArrays, offset: int) -> np.uint64:
    """Return the checksum of node v's record (an array of one), its row of numbers and its edges.

    The arrays of `edges` may be a part of the whole ones, which begins at the entry `offset`.
    """
    start = record[0].start - offset
    own = slice(start, start + record[0].degree)  # Unlike an index, a damaged slice cannot leave its array.
    digest = np.uint64(v + 1)
    digest = _mix_in(digest, record.view(np.uint32))
    digest = _mix_in(digest, numbers.view(np.uint32))
    digest = _mix_in(digest, edges.neighbours[own].view(np.uint32))
    digest = _mix_in(digest, edges.weights[own].view(np.uint32))
    return _mix_in(digest, edges.relations[own].view(np.uint32))


@leaf
def _verify(store: Store, v: int) -> None:
    record = store.nodes[FIRST][v : v + 1]
    if seal(v, record, store.numbers[FIRST][v], store, np.int64(0)) != store.seals[v]:
        raise DamageError
    store.checked[v] = True


@inlined
def locate(store: Store, v: int) -> tuple[int, int]:
    """Return which array of each pair holds node v, and its row there. A first reading checks its seal."""
    num_first = len(store.nodes[FIRST])
    if v >= num_first:
        return ADDED, v - num_first
    if len(store.checked) and not store.checked[v]:
        _verify(store, v)
    return FIRST, v


@leaf
def node_of(store: Store, v: int) -> NodeRecord:
    """Return node v's record. Assigning to one of its fields changes the store."""
    part, row = locate(store, v)
    return store.nodes[part][row]


@leaf
def copy(target: ndarray, source: ndarray) -> None:
    """Fill `target` from the start of `source`. Slice assignment would take seconds to compile."""
    for k in range(len(target)):
        target[k] = source[k]


@leaf
def add_scaled(total: ndarray, weight: float, values: ndarray) -> None:
    """Add `weight * values` to the start of `total`."""
    for k in range(len(values)):
        total[k] += weight * values[k]


@leaf
def fill(target: ndarray, value: float) -> None:
    for k in range(len(target)):
        target[k] = value


@inlined
def add_weighted(total: ndarray, weight: float, a: ndarray, h: ndarray) -> None:
    """Add `weight * a * h` to the start of `total`, and `weight * a` to the rest. `a` may be one number."""
    if len(a) == 1:
        add_scaled(total, weight * a[0], h)
        total[len(h)] += weight * a[0]
        return
    for k in range(len(h)):
        total[k] += weight * a[k] * h[k]
    add_scaled(total[len(h) :], weight, a)


@leaf
def add_message(total: ndarray, store: Store, v: int, weight: float) -> None:
    """Add to `total`, a node's sums and mass, what an edge of this weight to the trusted node v gives it."""
    a_start = store.channels + store.scales
    h_start = a_start + store.scales
    part, row = locate(store, v)
    numbers = store.numbers[part][row]
    if store.totals[0].summed:
        add_weighted(total, weight, numbers[a_start:h_start], numbers[h_start : h_start + store.channels])


@leaf
def is_present(store: Store, v: int) -> bool:
    """Return whether v, as read from a list of neighbours, is neither `CUT` nor a removed node."""
    return v != CUT and not (store.totals[0].removed and node_of(store, v).removed)


@leaf
def weight_at(store: Store, entry: int) -> float:
    """Return the weight of the edge at this place in `store.neighbours`."""
    return np.float64(store.weights[entry]) if len(store.weights) else 1.0


@leaf
def count_edges(store: Store, v: int, most_trusted: int) -> np.int64:
    """Return the most entries that `list_edges` can write for the same node and limit."""
    node = node_of(store, v)
    size = min(np.int64(node.degree), node.untrusted + most_trusted)
    for link, left in ((node.untrusted_links, np.int64(ALL)), (node.links, most_trusted)):
        while link and left:
            size += 1
            left -= 1
            link = store.links[link].next
    return size


@leaf
def list_edges(
    store: Store, v: int, most_trusted: int, others: ndarray, weights: ndarray, relations: ndarray
) -> np.int64:
    """Write node v's edges to the last three arrays, and return their number. `relations` may be empty.

    It lists all edges to untrusted nodes. Of those to trusted ones it lists up to `most_trusted` links and as
    many first edges, at a cost that follows what it lists. Of a repeated pair, the latest comes first.
    """
    node = node_of(store, v)
    size = np.int64(0)
    for link, left in ((node.untrusted_links, np.int64(ALL)), (node.links, most_trusted)):
        while link and left:
            edge = store.links[link]
            if is_present(store, np.int64(edge.node)):
                others[size] = edge.node
                weights[size] = edge.weight
                if len(relations):
                    relations[size] = edge.relation
                size += 1
            left -= 1
            link = edge.next
    for entry in range(node.start, node.start + min(node.degree, node.untrusted + most_trusted)):
        if is_present(store, np.int64(store.neighbours[entry])):
            others[size] = store.neighbours[entry]
            weights[size] = weight_at(store, entry)
            if len(relations):
                relations[size] = store.relations[entry]
            size += 1
    return size


@kernel
def read_edges(store: Store, ids: ndarray, most_trusted: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Return what `list_edges` lists for these nodes, as CSR: pointers, neighbours, weights and relations."""
    room = 0
    for v in ids:
        room += count_edges(store, v, most_trusted)
    rowptr = np.zeros(len(ids) + 1, np.int64)
    others = np.empty(room, np.int64)
    weights = np.empty(room)
    relations = np.empty(room if store.totals[0].typed else 0, np.int32)
    end = 0
    for i, v in enumerate(ids):
        if is_present(store, v):
            end += list_edges(store, v, most_trusted, others[end:], weights[end:], relations[end:])
        rowptr[i + 1] = end
    return rowptr, others[:end], weights[:end], relations[:end]


@kernel
def read_numbers(store: Store, ids: ndarray, start: int, out: ndarray) -> None:
    """Fill `out`, which is [len(ids), any], with these nodes' numbers from the column `start` on."""
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        copy(out[i], store.numbers[part][row][start:])


@kernel
def read_nodes(store: Store, ids: ndarray, out: ndarray) -> None:
    """Fill `out` with copies of these nodes' records."""
    for i in range(len(ids)):
        out[i] = node_of(store, ids[i])
