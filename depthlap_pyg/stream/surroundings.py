"""What a batch touches, found without a pass over the graph's ids or a hub's edges."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.canonical import bucket
from ..kernels.compiler import helper, inlined, leaf
from ..kernels.prefetch import ahead, prefetch
from .store import (
    ALL,
    Store,
    add_message,
    add_scaled,
    add_weighted,
    copy,
    count_edges,
    fill,
    is_present,
    list_edges,
    locate,
    node_of,
)

SETTLED, BESIDE_UNTRUSTED, UNKNOWN = range(3)
NAMES_REMOVED = -1
SAMPLED = 128  # Edges to trusted nodes that stand for all of an untrusted hub's, until it is refreshed.


class Task(NamedTuple):
    """What to infer: the `chosen` old nodes, whose sums are then not used, and after them the new ones."""

    chosen: ndarray
    num_new: int
    edges: ndarray  # The batch's. Ids from `first_id` up stand for the nodes after the store's last.
    weight: ndarray
    first_id: int
    types: ndarray  # Of the new nodes,
    guesses: ndarray  # what their features suggest,
    has_guess: ndarray  # and which have any. Each may be empty.
    pairs: ndarray  # If these two have a row per edge, the batch's canonical edges go there.
    pair_weights: ndarray


class Surroundings(NamedTuple):
    """The nodes to infer, the untrusted nodes that the solve couples to them, and all of their neighbours.

    Nodes are numbered by their place in `ids`, and those to infer come first.
    """

    ids: ndarray
    hidden: ndarray  # Which of them are unknowns.
    rowptr: ndarray  # The unknowns' edges, as CSR. Other nodes' rows are empty.
    col: ndarray
    weight: ndarray
    unsummed_ptr: ndarray  # Edges between trusted nodes that the stored sums do not cover, as CSR,
    unsummed: ndarray  # with the store's ids.
    unsummed_weight: ndarray


@helper
def _table(ids: ndarray, room: int, num_nodes: int) -> ndarray:
    """A hash table of (id + 1, number) that numbers `ids`, and has room for that many in all."""
    size = 16
    while size < min(2 * room, num_nodes):
        size *= 2
    slots = np.zeros((size, 2), np.int32)
    for count, v in enumerate(ids):
        if v < num_nodes:
            _number(slots, num_nodes, v, count)
    return slots


@inlined
def _number(slots: ndarray, num_nodes: int, v: Any, count: int) -> np.int64:
    """The number of node v, which is `count` if it had none. A table with a slot per node needs no hash."""
    slot, mask = v, len(slots) - 1
    if len(slots) < num_nodes:
        slot = np.int64((np.uint64(v) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & mask
        while slots[slot, 0] and slots[slot, 0] != v + 1:
            slot = (slot + 1) & mask
    if not slots[slot, 0]:
        slots[slot, 0], slots[slot, 1] = v + 1, count
    return np.int64(slots[slot, 1])


@leaf
def _role(store: Store, v: int) -> int:
    node = node_of(store, v)
    return (
        UNKNOWN if not node.known else BESIDE_UNTRUSTED if node.untrusted or node.untrusted_links else SETTLED
    )


@leaf
def _stand_for_all(store: Store, v: int, others: ndarray, weights: ndarray) -> None:
    """Scale the weights of some of v's edges to trusted nodes, so that they have the mass of all."""
    listed = 0.0
    for i, other in enumerate(others):
        part, row = locate(store, other)
        a = store.numbers[part][row, store.channels + store.scales]
        listed += weights[i] * a * store.nodes[part][row].known
    part, row = locate(store, v)
    for i, other in enumerate(others):
        if listed > 0 and node_of(store, other).known:
            weights[i] *= store.numbers[part][row, store.channels] / listed


@leaf
def _walk(
    store: Store, batch: tuple[ndarray, ...], seeds: int, afresh: bool, work: tuple[ndarray, ...],
    found: Surroundings,
) -> int:  # fmt: skip
    """Search outwards from the seeds. Returns the number of nodes found, or -1 if there was too little room.

    `work` goes by the order in which nodes were numbered, and starts with the batch's.
    """
    batch_ptr, batch_col, batch_weight = batch
    ids, roles, slots, place, latest, queue, stored, stored_weight = work
    num_nodes, in_batch, room = store.totals[0].nodes, len(batch_ptr) - 1, len(stored)
    numbered, size, at, entries, unsummed = in_batch, seeds, 0, 0, 0
    for i in range(in_batch):
        place[i], latest[i], queue[i] = i if i < seeds else -1, -1, i
    found.rowptr[0] = found.unsummed_ptr[0] = 0
    while at < size:
        i = queue[at]
        hidden, kept = roles[i] == UNKNOWN, 0
        start, arrived = (batch_ptr[i], batch_ptr[i + 1] - batch_ptr[i]) if i < in_batch else (0, 0)
        if ids[i] < num_nodes and (afresh or roles[i] != SETTLED):
            most = np.int64(ALL if afresh else SAMPLED * hidden)
            needed = count_edges(store, ids[i], most)
            if (room := room - needed) < 0:
                return -1
            kept = list_edges(store, ids[i], most, stored, stored_weight, store.relations[:0])
            if hidden and needed >= most:
                _stand_for_all(store, ids[i], stored[:kept], stored_weight)
        for entry in range(arrived + kept):
            if entry < arrived:
                j, w = np.int64(batch_col[start + entry]), batch_weight[start + entry]
            else:
                v, w = stored[entry - arrived], stored_weight[entry - arrived]
                j = _number(slots, num_nodes, v, numbered)
                if j == numbered:
                    ids[j], roles[j], place[j], latest[j] = v, _role(store, v), -1, -1
                    numbered += 1
            if not hidden and roles[j] != UNKNOWN:
                found.unsummed[unsummed], found.unsummed_weight[unsummed] = ids[j], w
                unsummed += 1
                continue
            if place[j] < 0:
                place[j], queue[size] = size, j
                size += 1
            if hidden and latest[j] >= found.rowptr[at]:
                found.weight[latest[j]] += w
            elif hidden:
                latest[j], found.col[entries], found.weight[entries] = entries, place[j], w
                entries += 1
        found.ids[at], found.hidden[at] = ids[i], hidden
        at += 1
        found.rowptr[at], found.unsummed_ptr[at] = entries, unsummed
    return size


@helper
def explore(store: Store, task: Task) -> tuple[Surroundings, int]:
    """Also returns the number of the batch's canonical edges, or else `NAMES_REMOVED`."""
    chosen, index, first_id, pairs = task.chosen, task.edges, task.first_id, task.pairs
    num_nodes, seeds = store.totals[0].nodes, len(chosen) + task.num_new
    most = seeds + min(index.size, num_nodes)
    ids, roles, ends = np.empty(most, np.int64), np.empty(most, np.uint8), np.empty(index.shape, np.int32)
    for i in range(seeds):
        ids[i], roles[i] = chosen[i] if i < len(chosen) else num_nodes + i - len(chosen), UNKNOWN
    slots, numbered, all_present = _table(ids[:seeds], most, num_nodes), seeds, True
    for end in range(2):
        for edge in range(index.shape[1]):
            v = index[end, edge]
            i = _number(slots, num_nodes, v, numbered) if v < first_id else v - first_id + len(chosen)
            ends[end, edge] = i
            if v < first_id and i == numbered:
                ids[i], roles[i] = v, _role(store, v)
                all_present &= is_present(store, v)
                numbered += 1
    is_unknown = roles[:numbered] == UNKNOWN
    batch = batch_ptr, batch_col, batch_weight = bucket(ends[0], ends[1], task.weight, is_unknown, seeds)

    num_pairs = 0
    for i in range(numbered if len(pairs) else 0):
        for entry in range(batch_ptr[i], batch_ptr[i + 1]):
            if i < batch_col[entry]:
                pairs[num_pairs, 0], pairs[num_pairs, 1] = ids[i], ids[batch_col[entry]]
                task.pair_weights[num_pairs] = batch_weight[entry]
                num_pairs += 1

    room, size = 32 + 2 * numbered, 0  # The room is for stored edges.
    while True:
        nodes, entries = numbered + min(room, num_nodes), batch_ptr[numbered] + room
        if size < 0 or len(slots) < num_nodes:  # A slot per node is room enough, until a walk has used it.
            slots = _table(ids[:numbered], nodes, num_nodes)
        work = (
            np.empty(nodes, np.int64), np.empty(nodes, np.uint8), slots,
            np.empty(nodes, np.int64), np.empty(nodes, np.int64), np.empty(nodes, np.int64),
            np.empty(room, np.int64), np.empty(room, np.float64),
        )  # fmt: skip
        copy(work[0][:numbered], ids)
        copy(work[1][:numbered], roles)
        found = Surroundings(
            np.empty(nodes, np.int64), np.empty(nodes, np.bool_),
            np.empty(nodes + 1, np.int64), np.empty(entries, np.int64), np.empty(entries, np.float64),
            np.empty(nodes + 1, np.int64), np.empty(entries, np.int64), np.empty(entries, np.float64),
        )  # fmt: skip
        size = _walk(store, batch, seeds, len(chosen) > 0, work, found)
        if size >= 0:
            break
        room *= 8
    entries, unsummed = found.rowptr[size], found.unsummed_ptr[size]
    return Surroundings(
        found.ids[:size], found.hidden[:size],
        found.rowptr[: size + 1], found.col[:entries], found.weight[:entries],
        found.unsummed_ptr[: size + 1], found.unsummed[:unsummed], found.unsummed_weight[:unsummed],
    ), num_pairs if all_present else NAMES_REMOVED  # fmt: skip


_LONGEST_SUM = 128  # Terms that are added in the table's precision, before their total goes to float64.
_LOOK_AHEAD = 4  # Neighbours between asking for one's numbers and needing them.


class Orders(NamedTuple):
    """Each has a row per unknown node."""

    first: ndarray
    first_mass: ndarray
    second: ndarray
    second_mass: ndarray


@helper
def corrections(store: Store, found: Surroundings) -> tuple[ndarray, ndarray]:
    """What `unsummed` adds to known nodes' sums and mass: each one's row in a table or -1, and the table."""
    rows, size = np.empty(len(found.ids), np.int64), 0
    for place in range(len(rows)):
        rows[place] = size if found.unsummed_ptr[place + 1] > found.unsummed_ptr[place] else -1
        size += rows[place] >= 0
    table = np.zeros((size, store.channels + store.scales), np.float64)
    for place in range(len(rows)):
        for entry in range(found.unsummed_ptr[place], found.unsummed_ptr[place + 1]):
            add_message(table[rows[place]], store, found.unsummed[entry], found.unsummed_weight[entry])
    return rows, table


@inlined
def _add_relayed(total: ndarray, weight: float, a: ndarray, sums: ndarray) -> None:
    if len(a) == 1:
        add_scaled(total, weight * a[0] * a[0], sums)
        return
    for start in (0, len(a)):
        target, source = total[start:], sums[start:]
        for k in range(len(a)):
            target[k] += weight * a[k] * a[k] * source[k]


@leaf
def add_known(
    store: Store, found: Surroundings, afresh: bool, unsummed: tuple[ndarray, ndarray], unknown: ndarray,
    out: Orders, partial: ndarray, total: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    """Set both orders to what comes through known neighbours. `partial` and `total` are [2, s + c]."""
    s, c, number = store.channels, store.scales, partial.dtype.type
    for i in range(first, last):
        start, end = found.rowptr[unknown[i]], found.rowptr[unknown[i] + 1]
        for order in range(2):
            fill(total[order], 0.0)
        for piece in range(start, end, _LONGEST_SUM):
            for order in range(2):
                fill(partial[order], 0.0)
            for entry in range(piece, min(piece + _LONGEST_SUM, end)):
                v = found.ids[ahead(found.col, entry + _LOOK_AHEAD)]
                for k in range(0, 2 * (s + c) if v < len(store.nodes[0]) else 0, 16):
                    prefetch(store.numbers[0], v * store.numbers[0].shape[1] + k)
                j, weight = found.col[entry], number(found.weight[entry])
                if found.hidden[j]:
                    continue
                part, row = locate(store, found.ids[j])
                numbers = store.numbers[part][row]
                a = numbers[s + c : s + 2 * c]
                add_weighted(partial[0], weight, a, numbers[s + 2 * c : 2 * (s + c)])
                if not afresh:
                    _add_relayed(partial[1], weight, a, numbers[: s + c])
                if unsummed[0][j] >= 0:
                    _add_relayed(total[1], found.weight[entry], a, unsummed[1][unsummed[0][j]])
            for order in range(2):
                add_scaled(total[order], 1.0, partial[order])
        copy(out.first[i], total[0])
        copy(out.first_mass[i], total[0, s:])
        copy(out.second[i], total[1])
        copy(out.second_mass[i], total[1, s:])


@leaf
def add_unknown(
    found: Surroundings, unknown: ndarray, rank: ndarray, out: Orders, total: ndarray, first: int, last: int
) -> None:
    """Add to the second order what comes through unknown neighbours. `rank` is scratch, one per node."""
    sums, mass = total[: out.first.shape[1]], total[out.first.shape[1] :]
    for i, place in enumerate(unknown):
        rank[place] = i
    for i in range(first, last):
        place, started = unknown[i], False
        for entry in range(found.rowptr[place], found.rowptr[place + 1]):
            if found.hidden[found.col[entry]]:
                if not started:
                    copy(sums, out.second[i])
                    copy(mass, out.second_mass[i])
                    started = True
                add_scaled(sums, found.weight[entry], out.first[rank[found.col[entry]]])
                add_scaled(mass, found.weight[entry], out.first_mass[rank[found.col[entry]]])
        if started:
            copy(out.second[i], sums)
            copy(out.second_mass[i], mass)


@leaf
def read_traits(store: Store, found: Surroundings, a: ndarray, side: ndarray, first: int, last: int) -> None:
    """Each node's a and, unless `side` is empty, its side. They are 1 and 0 for an unknown node."""
    numbers, start = store.numbers[0], store.channels + store.scales
    for place in range(first, last):
        v = found.ids[place]
        prefetch(numbers, ahead(found.ids, place + 4 * _LOOK_AHEAD) * numbers.shape[1] + start)
        if found.hidden[place]:
            fill(a[place], 1.0)
        else:
            part, row = locate(store, v)
            copy(a[place], store.numbers[part][row][start:])
        if len(side):
            side[place] = 0 if found.hidden[place] else node_of(store, v).side


@leaf
def read_guess(store: Store, v: int, task: Task, out: ndarray) -> bool:
    """Copy node v's guess, if it has one, from the store or from those of the batch."""
    new = v - store.totals[0].nodes
    if new >= 0:
        if len(task.guesses) and task.has_guess[new]:
            copy(out, task.guesses[new])
            return True
    elif node_of(store, v).has_guess:
        part, row = locate(store, v)
        copy(out, store.numbers[part][row][-len(out) :])
        return True
    return False
