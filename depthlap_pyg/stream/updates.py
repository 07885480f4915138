"""Kernels that change a store. Each change is one call, so that no interrupt can split it."""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.compiler import kernel, leaf
from .store import CUT, NODE, Store, add_message, copy, fill, is_present, locate, node_of, weight_at


class Action(IntEnum):
    ADD = 0
    REFRESH = 1
    REMOVE = 2
    REMOVE_EDGES = 3


class Change(NamedTuple):
    action: Action
    ids: ndarray = np.empty(0, np.int64)
    nodes: ndarray = np.empty(0, NODE)
    numbers: ndarray = np.empty(0)  # Without sums and mass.
    pairs: ndarray = np.empty((0, 2), np.int64)
    weights: ndarray = np.empty(0)
    relations: ndarray = np.empty(0, np.int64)
    node_names: Sequence[str] = ()  # Those that it brings.
    relation_names: Sequence[str] = ()

    @property
    def arrays(self) -> tuple[ndarray, ...]:
        return self.ids, self.nodes, self.numbers, self.pairs, self.weights, self.relations

    def to_bytes(self) -> bytes:
        names, parts = [self.node_names, self.relation_names], [array.tobytes() for array in self.arrays]
        text = json.dumps(names).encode() if any(names) else b""
        return b"".join([_HEADER.pack(self.action, *map(len, parts)), *parts, text])

    @classmethod
    def from_bytes(cls, data: bytes, number: np.dtype, width: int) -> "Change":
        """`number` and `width` are those of `numbers`."""
        action, *sizes = _HEADER.unpack_from(data)
        dtypes: Any = (np.int64, NODE, (number, (width,)), (np.int64, (2,)), np.float64, np.int64)
        parts, start = list[Any](), _HEADER.size
        for size, dtype in zip(sizes, dtypes, strict=True):
            parts.append(np.frombuffer(bytearray(memoryview(data)[start : start + size]), dtype))
            start += size
        return cls(Action(action), *parts, *json.loads(data[start:] or b"[]"))


_HEADER = struct.Struct("<7q")  # The action, and the bytes of each array.


ROUNDED_UPDATES = 64  # After this many, a node's sums go on in float64, so that rounding cannot build up.
_MOST_SHRINKAGE = 8  # Sums that subtraction has shrunk by more would magnify their rounding errors.
_MOST_CHANGES = 2**31 - 1


@leaf
def drift_of(node: Any) -> float:
    """The node's relative variance, and the share of its edges that have outdated its row."""
    moved = np.float64(node.moved)
    return node.error + (moved / (moved + node.basis) if moved else 0.0)


@leaf
def _outdate(store: Store, v: int) -> None:
    node, totals = node_of(store, v), store.totals[0]
    totals.drift -= drift_of(node)
    node.moved += node.moved < _MOST_CHANGES
    node.stale = node.inferred
    totals.drift += drift_of(node)


@leaf
def _write(store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray) -> None:
    """Set what is a node's own: all but its edges and sums."""
    totals = store.totals[0]
    for i in range(len(ids)):
        part, row = locate(store, ids[i])
        node, given = store.nodes[part][row], nodes[i]
        totals.drift += given.error - drift_of(node)
        totals.with_features |= given.has_guess
        node.known, node.side, node.type = given.known, given.side, given.type
        node.error, node.has_guess = given.error, given.has_guess
        node.fit_row, node.version = given.fit_row, given.version
        node.basis, node.moved, node.inferred, node.stale = given.basis, 0, 1, 0
        copy(store.numbers[part][row][store.channels + store.scales :], numbers[i])


@leaf
def _attach(store: Store, v: int, link: int) -> bool:
    """Put a link in the right one of v's lists. Returns whether it leads to a trusted node."""
    node, entry = node_of(store, v), store.links[link]
    if node_of(store, np.int64(entry.node)).known:
        entry.next, node.links = node.links, link
        return True
    entry.next, node.untrusted_links = node.untrusted_links, link
    return False


@leaf
def _update_sums(store: Store, v: int, other: int, weight: float) -> None:
    """Add what `other` gives to v. A negative weight takes it away."""
    totals, total = store.totals[0], store.exact[0]
    part, row = locate(store, v)
    node, sums = store.nodes[part][row], store.numbers[part][row][: len(total)]
    if node.exact:
        total = store.exact[node.exact]
    else:
        node.updates += 1
        totals.updates += 1
        if node.updates == ROUNDED_UPDATES:
            totals.exact += 1
            node.exact, total = totals.exact, store.exact[totals.exact]
        copy(total, sums)
    add_message(total, store, other, weight)
    copy(sums, total)


@leaf
def _has_no_row(store: Store, v: int) -> bool:
    """Whether it is untrusted and all zeros, as trainers leave a node that has no edges."""
    part, row = locate(store, v)
    h = store.numbers[part][row][store.channels + 2 * store.scales :][: store.channels]
    return not store.nodes[part][row].known and not h.any()


@kernel
def add(
    store: Store, ids: ndarray, nodes: ndarray, numbers: ndarray,
    pairs: ndarray, weights: ndarray, relations: ndarray,
) -> None:  # fmt: skip
    """Append nodes and edges, for which there must be room."""
    totals = store.totals[0]
    _write(store, ids, nodes, numbers)
    for edge in range(len(pairs)):
        for end in range(2):
            v, other = pairs[edge, end], pairs[edge, 1 - end]
            totals.links += 1
            link = store.links[totals.links]
            link.node, link.weight = other, weights[edge]
            link.relation = 2 * relations[edge] + end if len(relations) else 0
            if _attach(store, v, totals.links):
                _update_sums(store, v, other, weights[edge])
            if v >= totals.nodes:
                node_of(store, v).basis += 1
            elif node_of(store, v).inferred or _has_no_row(store, v):
                node_of(store, v).inferred = 1
                _outdate(store, v)
    totals.nodes += len(ids)
    totals.version += 1


@leaf
def _swap(values: ndarray, i: int, j: int) -> None:
    if len(values):
        values[i], values[j] = values[j], values[i]


@leaf
def _reversed(links: ndarray, link: Any) -> np.int64:
    """Turn a list round, and return its new head."""
    head = np.int64(0)
    while link:
        links[link].next, head, link = head, link, links[link].next
    return head


@leaf
def _recount(store: Store, v: int, total: ndarray) -> None:
    """Sort v's edges by trust, with the latest links still first, and sum over them afresh."""
    part, row = locate(store, v)
    node = store.nodes[part][row]
    fill(total, 0.0)
    node.untrusted = node.peak_sum = node.peak_mass = 0
    for entry in range(node.start, node.start + node.degree):
        other = np.int64(store.neighbours[entry])
        if not is_present(store, other):
            continue
        if node_of(store, other).known:
            add_message(total, store, other, weight_at(store, entry))
            continue
        _swap(store.neighbours, entry, node.start + node.untrusted)
        _swap(store.weights, entry, node.start + node.untrusted)
        _swap(store.relations, entry, node.start + node.untrusted)
        node.untrusted += 1
    heads = _reversed(store.links, node.links), _reversed(store.links, node.untrusted_links)
    node.links = node.untrusted_links = 0
    for link in heads:
        while link:
            following, other = store.links[link].next, np.int64(store.links[link].node)
            if is_present(store, other) and _attach(store, v, link):
                add_message(total, store, other, store.links[link].weight)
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
    store.totals[0].version += 1


@leaf
def _sizes(store: Store, v: int) -> tuple[float, float, float]:
    """The largest of v's sums, and the least and the largest of its masses."""
    part, row = locate(store, v)
    numbers, largest, least_mass, most_mass = store.numbers[part][row], 0.0, np.inf, 0.0
    for value in numbers[: store.channels]:
        largest = max(largest, abs(value))
    for value in numbers[store.channels : store.channels + store.scales]:
        least_mass, most_mass = min(least_mass, value), max(most_mass, value)
    return largest, least_mass, most_mass


@leaf
def _lose(store: Store, v: int, other: int, weight: float, is_repeat: bool) -> None:
    """Take an edge out of v's sums. `_mend` must follow."""
    node, neighbour = node_of(store, v), node_of(store, other)
    # A trained row was not made from an inferred neighbour.
    if not is_repeat and (node.inferred or not neighbour.inferred):
        _outdate(store, v)
    if neighbour.known:
        largest, _, most_mass = _sizes(store, v)
        node.peak_sum, node.peak_mass = max(node.peak_sum, largest), max(node.peak_mass, most_mass)
        _update_sums(store, v, other, -weight)


@leaf
def _mend(store: Store, v: int) -> None:
    """Sum afresh if most of the sums is gone. A hub has by then lost enough edges to pay for that."""
    node, (largest, least_mass, _) = node_of(store, v), _sizes(store, v)
    if not (_MOST_SHRINKAGE * largest >= node.peak_sum and _MOST_SHRINKAGE * least_mass >= node.peak_mass):
        _recount(store, v, store.exact[0])


@kernel
def remove(store: Store, ids: ndarray, rowptr: ndarray, others: ndarray, weights: ndarray) -> None:
    """Remove distinct nodes, given their edges without repeats."""
    totals = store.totals[0]
    for v in ids:
        node = node_of(store, v)
        totals.drift -= drift_of(node)
        node.removed, node.version = 1, totals.version + 1
    totals.removed += len(ids)
    for i, v in enumerate(ids):
        for entry in range(rowptr[i], rowptr[i + 1]):
            if is_present(store, others[entry]):
                _lose(store, others[entry], v, weights[entry], False)
        node = node_of(store, v)
        node.inferred = node.stale = 0
    for v in others:
        if is_present(store, v):
            _mend(store, v)
    totals.version += 1


@leaf
def _place_of(keys: ndarray, other: int, relation: int) -> int:
    """Where the sorted keys hold this edge, or -1."""
    key, low, high = other << 32 | relation, 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low if low < len(keys) and keys[low] == key else -1


@kernel
def cut(store: Store, ids: ndarray, rowptr: ndarray, keys: ndarray, commits: bool) -> ndarray:
    """Which of these edges exist; if it `commits`, they go. Each of `ids` is searched once, for all its keys.

    A key is a neighbour in its upper half and a relation in its lower.
    """
    all_found = np.zeros(len(keys), np.bool_)
    for i, v in enumerate(ids):
        node, own, found = node_of(store, v), keys[rowptr[i] : rowptr[i + 1]], all_found[rowptr[i] :]
        for entry in range(node.start, node.start + node.degree):
            other = np.int64(store.neighbours[entry])
            relation = store.relations[entry] if len(store.relations) else 0
            place = _place_of(own, other, np.int64(relation))
            if place >= 0:
                if commits:
                    store.neighbours[entry] = CUT
                    _lose(store, v, other, weight_at(store, entry), found[place])
                found[place] = True
        for head in (node.links, node.untrusted_links):
            at = head
            while at:
                link = store.links[at]
                other, at = np.int64(link.node), link.next
                place = _place_of(own, other, np.int64(link.relation))
                if place >= 0:
                    if commits:
                        link.node = CUT
                        _lose(store, v, other, link.weight, found[place])
                    found[place] = True
        if commits:
            _mend(store, v)
    store.totals[0].version += commits
    return all_found
