"""The arrays that hold a stream, and how kernels read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.compiler import inlined, kernel, leaf

# fmt: off
NODE = np.dtype([
    ("start", "<i8"),  # Of its entries in `neighbours`.
    ("links", "<i8"),  # Its latest link to a trusted node, or 0.
    ("untrusted_links", "<i8"),  # The same to an untrusted one.
    ("version", "<i8"),  # Of the stream, when it got its row or was removed.
    ("degree", "<i4"),  # Its entries in `neighbours`,
    ("untrusted", "<i4"),  # of which this many, the first, are untrusted nodes.
    ("exact", "<i4"),  # Its row in `exact`, or 0.
    ("fit_row", "<i4"),  # Its row in the table that the model was fitted on, if it has one.
    ("error", "<f4"),  # Its variance relative to a typical row's; 0 unless it was inferred.
    ("basis", "<i4"),  # Its edges when it got its row,
    ("moved", "<i4"),  # and those that have outdated the row since. Weights would outlast an erased edge.
    ("peak_sum", "<f4"),  # The most that anything was subtracted from, since its sums were last made afresh.
    ("peak_mass", "<f4"),
    ("type", "<i4"),
    ("known", "u1"),  # Whether it is trusted.
    ("side", "i1"),
    ("has_guess", "u1"),
    ("updates", "u1"),  # Changes to its rounded sums.
    ("inferred", "u1"),
    ("stale", "u1"),
    ("removed", "u1"),
    ("unused", "u1"),
])
# A typed edge is twice its relation as its head holds it, and one more as its tail does. Others are 0.
LINK = np.dtype([("next", "<i8"), ("node", "<i4"), ("relation", "<i4"), ("weight", "<f8")])
TOTALS = np.dtype([
    ("nodes", "<i8"), ("removed", "<i8"), ("links", "<i8"), ("exact", "<i8"), ("updates", "<i8"),
    ("version", "<i8"), ("with_features", "<i8"), ("typed", "<i8"),
    ("summed", "<i8"),  # Whether messages are averaged. If not, nothing reads the sums, and they stay 0.
    ("drift", "<f8"),  # The sum of `drift_of`.
])
# fmt: on
CUT = -1  # In place of the neighbour, for an edge that was removed.
NO_FIT_ROW = ALL = 2**31 - 1


class Store(NamedTuple):
    """Per-node arrays come in pairs: the first nodes, which may be mapped from files, and the added ones.

    A node's numbers are its sum of w a h over trusted neighbours, its mass (the same sum of w a), its own a
    and h, its row unless that is h, and the row that its features suggest if the model uses any.

    A removed node stays in its neighbours' lists until they are rewritten, so that no hub has to be searched.
    """

    nodes: tuple[ndarray, ndarray]
    numbers: tuple[ndarray, ndarray]
    neighbours: ndarray  # The edges that the first nodes came with.
    weights: ndarray  # Empty if all are 1.
    relations: ndarray  # Empty unless edges are typed.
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
def seal(v: int, node: ndarray, numbers: ndarray, edges: Any, offset: int) -> np.uint64:
    """`edges` has the arrays of neighbours, weights and relations, from the entry `offset` on."""
    start = node[0].start - offset
    own = slice(start, start + node[0].degree)  # A slice cannot leave its array.
    digest = _digest(_digest(np.uint64(v + 1), node.view(np.uint32)), numbers.view(np.uint32))
    digest = _digest(
        _digest(digest, edges.neighbours[own].view(np.uint32)), edges.weights[own].view(np.uint32)
    )
    return _digest(digest, edges.relations[own].view(np.uint32))


@leaf
def _verify(store: Store, v: int) -> None:
    if seal(v, store.nodes[0][v : v + 1], store.numbers[0][v], store, np.int64(0)) != store.seals[v]:
        raise DamageError
    store.checked[v] = True


@inlined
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


@inlined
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
    if store.totals[0].summed:
        add_weighted(total, weight, numbers[s + c : s + 2 * c], numbers[s + 2 * c : 2 * (s + c)])


@leaf
def is_present(store: Store, v: int) -> bool:
    """Whether an entry that names v is still an edge."""
    return v != CUT and not (store.totals[0].removed and node_of(store, v).removed)


@leaf
def weight_at(store: Store, entry: int) -> float:
    return np.float64(store.weights[entry]) if len(store.weights) else 1.0


@leaf
def count_edges(store: Store, v: int, most: int) -> np.int64:
    """The room that `list_edges` needs."""
    node = node_of(store, v)
    size = min(np.int64(node.degree), node.untrusted + most)
    for link, left in ((node.untrusted_links, np.int64(ALL)), (node.links, most)):
        while link and left:
            size, link, left = size + 1, store.links[link].next, left - 1
    return size


@leaf
def list_edges(
    store: Store, v: int, most: int, ids: ndarray, weights: ndarray, relations: ndarray
) -> np.int64:
    """A node's neighbours, their weights and, if there is room, their relations. Returns their number.

    It lists all untrusted ones, and the `most` trusted of both its links and its first edges, at a cost that
    follows what it lists. Of a repeated pair, the latest comes first.
    """
    node, size = node_of(store, v), np.int64(0)
    for link, left in ((node.untrusted_links, np.int64(ALL)), (node.links, most)):
        while link and left:
            if is_present(store, np.int64(store.links[link].node)):
                ids[size], weights[size] = store.links[link].node, store.links[link].weight
                if len(relations):
                    relations[size] = store.links[link].relation
                size += 1
            link, left = store.links[link].next, left - 1
    for entry in range(node.start, node.start + min(node.degree, node.untrusted + most)):
        if is_present(store, np.int64(store.neighbours[entry])):
            ids[size], weights[size] = store.neighbours[entry], weight_at(store, entry)
            if len(relations):
                relations[size] = store.relations[entry]
            size += 1
    return size


@kernel
def read_edges(store: Store, ids: ndarray, most: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """These nodes' edges as CSR: pointers, neighbours, weights, and relations if edges are typed."""
    room = 0
    for v in ids:
        room += count_edges(store, v, most)
    rowptr, others, weights = np.zeros(len(ids) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
    relations, end = np.empty(room * store.totals[0].typed, np.int32), 0
    for i, v in enumerate(ids):
        if is_present(store, v):
            end += list_edges(store, v, most, others[end:], weights[end:], relations[end:])
        rowptr[i + 1] = end
    return rowptr, others[:end], weights[:end], relations[:end]


@kernel
def read_numbers(store: Store, ids: ndarray, start: int, out: ndarray) -> None:
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        copy(out[i], store.numbers[part][row][start:])


@kernel
def read_nodes(store: Store, ids: ndarray, out: ndarray) -> None:
    for i in range(len(ids)):
        out[i] = node_of(store, ids[i])


class Adjacency(NamedTuple):
    """CSR, with a row for each of the nodes. `relations` is as in `LINK`, or empty if there are none."""

    rowptr: ndarray
    others: ndarray
    weights: ndarray
    relations: ndarray
    rated: bool = False  # Whether the first of a pair's repeats stands, in place of their sum.

    @classmethod
    def of(
        cls, pairs: ndarray, relations: ndarray, weights: ndarray | None = None, rated: bool = False
    ) -> tuple[ndarray, "Adjacency"]:
        """The nodes of these [E, 2] edges, and each edge once at both of its ends, in the order of `keys`."""
        ids, rows = np.unique(pairs.ravel(), return_inverse=True)
        order = rows.argsort(kind="stable")
        ends = (2 * relations[:, None] + [0, 1]).ravel().astype(np.int32)
        rowptr = np.searchsorted(rows[order], np.arange(len(ids) + 1))
        weights = np.ones(len(rows)) if weights is None else weights[order // 2]
        listed = cls(rowptr, pairs[:, ::-1].ravel()[order], weights, ends[order[: len(ends)]], rated)
        return ids, listed.merged()

    @property
    def rows(self) -> ndarray:
        return np.repeat(np.arange(len(self.rowptr) - 1), np.diff(self.rowptr))

    @property
    def keys(self) -> ndarray:
        """What `updates.cut` searches for."""
        return self.others << 32 | (self.relations if len(self.relations) else 0)

    @property
    def degrees(self) -> ndarray:
        return np.diff(self.merged().rowptr)

    def merged(self, last: ndarray | None = None) -> "Adjacency":
        """With each row sorted, but for the entries that go `last`, and with each pair once."""
        rows, typed = self.rows, len(self.relations) > 0
        key = rows << 32 | self.others | (0 if last is None else last.astype(np.int64) << 31)
        order = np.lexsort([self.relations, key]) if typed else key.argsort(kind="stable")
        differs = np.diff(key[order], prepend=-1) != 0
        if typed:
            differs |= np.diff(self.relations[order], prepend=-1) != 0
        kept = order[differs]
        weights = (
            self.weights[kept]
            if self.rated
            else np.add.reduceat(self.weights[order], np.flatnonzero(differs))
        )
        rowptr, relations = rows[kept].searchsorted(np.arange(len(self.rowptr))), self.relations
        return Adjacency(
            rowptr, self.others[kept], weights, relations[kept] if typed else relations, self.rated
        )
