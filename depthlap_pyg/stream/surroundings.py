"""Find what a batch touches, without a pass over the graph's ids or over a hub's edges.

The *unknowns* of a solve are the nodes to infer, and every untrusted node within two steps of an unknown.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.canonical import bucket
from ..kernels.compiler import helper, inlined, leaf
from .store import ALL, GOLDEN_RATIO, Store, copy, count_edges, is_present, list_edges, locate, node_of

NAMES_REMOVED = -1  # What `explore` reports for a batch with an edge to a removed node.
SAMPLED = 128  # Edges to trusted nodes that stand for all of an untrusted hub's, until it is refreshed.

# A node's role in the search.
_SETTLED = 0  # It is trusted, and so are all of its stored neighbours.
_BESIDE_UNTRUSTED = 1  # It is trusted, but the search must go on to its untrusted neighbours.
_UNKNOWN = 2

# The columns of the hash table that numbers the nodes met so far.
_KEY = 0  # A node's id plus 1, so that 0 marks a free slot.
_NUMBER = 1

_NO_ROOM = -1


class Task(NamedTuple):
    """What to infer: the `chosen` old nodes, and after them the new nodes of a batch."""

    chosen: ndarray  # Sorted ids. If there are any, stored sums are not used, since they hold those rows.
    num_new: int
    edges: ndarray  # [2, E] The batch's.
    weight: ndarray  # [E], or empty if all are 1.
    first_id: int  # In `edges`, ids from this one up stand for the nodes after the store's last.
    types: ndarray  # [num_new], or empty without node types.
    guesses: ndarray  # [num_new, d] The rows that the new nodes' features suggest, or empty without features.
    has_guess: ndarray  # [num_new] Which new nodes have features, or empty likewise.
    pairs: ndarray  # [E, 2] Receives the batch's edges, each pair once. Empty if they are not wanted.
    pair_weights: ndarray  # [E] Receives their weights.


class Surroundings(NamedTuple):
    """The unknowns of a task, and all of their neighbours.

    A node's *place* is its position in `ids`. The nodes to infer come first.
    """

    ids: ndarray  # [nodes] The store's ids.
    hidden: ndarray  # [nodes] Which are unknowns.
    rowptr: ndarray  # [nodes + 1] The unknowns' edges as CSR. The rows of other nodes are empty.
    col: ndarray  # The places of their other ends.
    weight: ndarray
    unsummed_ptr: ndarray  # [nodes + 1] As CSR, edges between trusted nodes that the stored sums lack.
    unsummed: ndarray  # The store's ids of their other ends.
    unsummed_weight: ndarray


class _BatchEdges(NamedTuple):
    """A batch's edges as CSR, between the numbers that the search has given to its nodes."""

    rowptr: ndarray
    col: ndarray
    weight: ndarray


class _Search(NamedTuple):
    """The working arrays of `_walk`. It numbers nodes as it meets them, beginning with the batch's."""

    slots: ndarray  # The hash table from an id to its number.
    ids: ndarray  # By number, the store's id.
    roles: ndarray  # By number, the role.
    place: ndarray  # By number, the place in the `Surroundings`, or -1.
    latest_entry: ndarray  # By number, the last entry of `Surroundings.col` that names the node, or -1.
    queue: ndarray  # By place, the number.
    stored: ndarray  # The stored neighbours of the node at hand.
    stored_weight: ndarray


@helper
def _hash_table(ids: ndarray, room: int, num_nodes: int) -> ndarray:
    """Return a table that numbers `ids` by position, with room for `room` of a store's `num_nodes` nodes."""
    size = 16
    while size < min(2 * room, num_nodes):
        size *= 2
    slots = np.zeros((size, 2), np.int32)
    for number, v in enumerate(ids):
        if v < num_nodes:
            _number_of(slots, num_nodes, v, number)
    return slots


@inlined
def _number_of(slots: ndarray, num_nodes: int, v: int, next_number: int) -> np.int64:
    """Return node v's number in the hash table `slots`. A node that has none gets `next_number`."""
    slot = np.int64(v)  # A table with a slot for each node needs no hash.
    if len(slots) < num_nodes:
        mask = len(slots) - 1
        slot = np.int64((np.uint64(v) * np.uint64(GOLDEN_RATIO)) >> np.uint64(32)) & mask
        while slots[slot, _KEY] and slots[slot, _KEY] != v + 1:
            slot = (slot + 1) & mask
    if not slots[slot, _KEY]:
        slots[slot, _KEY] = v + 1
        slots[slot, _NUMBER] = next_number
    return np.int64(slots[slot, _NUMBER])


@leaf
def _role(store: Store, v: int) -> int:
    node = node_of(store, v)
    if not node.known:
        return _UNKNOWN
    if node.untrusted or node.untrusted_links:
        return _BESIDE_UNTRUSTED
    return _SETTLED


@leaf
def _stand_for_all(store: Store, v: int, others: ndarray, weights: ndarray) -> None:
    """Scale the `weights` of a sample of node v's edges, so that those to trusted nodes have all its mass."""
    mass_column = store.channels
    a_column = store.channels + store.scales
    sampled_mass = 0.0
    for i, other in enumerate(others):
        part, row = locate(store, other)
        sampled_mass += weights[i] * store.numbers[part][row, a_column] * store.nodes[part][row].known
    part, row = locate(store, v)
    for i, other in enumerate(others):
        if sampled_mass > 0 and node_of(store, other).known:
            weights[i] *= store.numbers[part][row, mass_column] / sampled_mass


@leaf
def _walk(
    store: Store, batch: _BatchEdges, num_seeds: int, afresh: bool, search: _Search, found: Surroundings
) -> int:
    """Fill `found` by a breadth-first search from the nodes to infer, which have the first numbers.

    Return how many nodes it found, or `_NO_ROOM` if it has to read more stored edges than `search` has room
    for. If the sums are to be made `afresh`, it reads every edge of the trusted nodes that it finds too.
    """
    num_nodes = store.totals[0].nodes
    in_batch = len(batch.rowptr) - 1
    room = len(search.stored)
    num_numbered = in_batch
    num_found = num_seeds
    num_entries = 0
    num_unsummed = 0
    for number in range(in_batch):
        search.place[number] = number if number < num_seeds else -1
        search.latest_entry[number] = -1
        search.queue[number] = number
    found.rowptr[0] = 0
    found.unsummed_ptr[0] = 0

    place = 0
    while place < num_found:
        number = search.queue[place]
        v = search.ids[number]
        is_unknown = search.roles[number] == _UNKNOWN

        # Gather the node's edges: those that arrive, and the stored ones that its sums do not stand for.
        batch_start = 0
        num_arriving = 0
        if number < in_batch:
            batch_start = batch.rowptr[number]
            num_arriving = batch.rowptr[number + 1] - batch_start
        num_stored = 0
        if v < num_nodes and (afresh or search.roles[number] != _SETTLED):
            most_trusted = np.int64(0)
            if afresh:
                most_trusted = np.int64(ALL)
            elif is_unknown:
                most_trusted = np.int64(SAMPLED)
            needed = count_edges(store, v, most_trusted)
            room -= needed
            if room < 0:
                return _NO_ROOM
            no_relations = store.relations[:0]
            num_stored = list_edges(store, v, most_trusted, search.stored, search.stored_weight, no_relations)
            if is_unknown and needed >= most_trusted:
                _stand_for_all(store, v, search.stored[:num_stored], search.stored_weight)

        for edge in range(num_arriving + num_stored):
            if edge < num_arriving:
                other = np.int64(batch.col[batch_start + edge])
                weight = batch.weight[batch_start + edge]
            else:
                other_id = search.stored[edge - num_arriving]
                weight = search.stored_weight[edge - num_arriving]
                other = _number_of(search.slots, num_nodes, other_id, num_numbered)
                if other == num_numbered:
                    search.ids[other] = other_id
                    search.roles[other] = _role(store, other_id)
                    search.place[other] = -1
                    search.latest_entry[other] = -1
                    num_numbered += 1
            if not is_unknown and search.roles[other] != _UNKNOWN:
                found.unsummed[num_unsummed] = search.ids[other]
                found.unsummed_weight[num_unsummed] = weight
                num_unsummed += 1
                continue
            if search.place[other] < 0:
                search.place[other] = num_found
                search.queue[num_found] = other
                num_found += 1
            if not is_unknown:
                continue
            is_repeat = search.latest_entry[other] >= found.rowptr[place]
            if is_repeat:
                found.weight[search.latest_entry[other]] += weight
            else:
                search.latest_entry[other] = num_entries
                found.col[num_entries] = search.place[other]
                found.weight[num_entries] = weight
                num_entries += 1

        found.ids[place] = v
        found.hidden[place] = is_unknown
        place += 1
        found.rowptr[place] = num_entries
        found.unsummed_ptr[place] = num_unsummed
    return num_found


@leaf
def _list_pairs(batch: _BatchEdges, ids: ndarray, pairs: ndarray, weights: ndarray) -> int:
    """Write each of the batch's edges once, between the `ids` of its ends, and return how many there are."""
    num_pairs = 0
    for number in range(len(batch.rowptr) - 1):
        for entry in range(batch.rowptr[number], batch.rowptr[number + 1]):
            if number < batch.col[entry]:
                pairs[num_pairs, 0] = ids[number]
                pairs[num_pairs, 1] = ids[batch.col[entry]]
                weights[num_pairs] = batch.weight[entry]
                num_pairs += 1
    return num_pairs


@helper
def explore(store: Store, task: Task) -> tuple[Surroundings, int]:
    """Return the task's surroundings, and how many edges went to `task.pairs`, or else `NAMES_REMOVED`."""
    num_nodes = store.totals[0].nodes
    num_chosen = len(task.chosen)
    num_seeds = num_chosen + task.num_new

    # Number the nodes to infer, and then the other ends of the batch's edges.
    most_in_batch = num_seeds + min(task.edges.size, num_nodes)
    ids = np.empty(most_in_batch, np.int64)
    roles = np.empty(most_in_batch, np.uint8)
    for seed in range(num_seeds):
        ids[seed] = task.chosen[seed] if seed < num_chosen else num_nodes + seed - num_chosen
        roles[seed] = _UNKNOWN
    slots = _hash_table(ids[:num_seeds], most_in_batch, num_nodes)
    ends = np.empty(task.edges.shape, np.int32)
    in_batch = num_seeds
    all_present = True
    for end in range(2):
        for edge in range(task.edges.shape[1]):
            v = task.edges[end, edge]
            if v >= task.first_id:
                ends[end, edge] = num_chosen + v - task.first_id
                continue
            number = _number_of(slots, num_nodes, v, in_batch)
            ends[end, edge] = number
            if number == in_batch:
                ids[number] = v
                roles[number] = _role(store, v)
                all_present &= is_present(store, v)
                in_batch += 1
    is_unknown = roles[:in_batch] == _UNKNOWN
    rowptr, col, weight = bucket(ends[0], ends[1], task.weight, is_unknown, num_seeds)
    batch = _BatchEdges(rowptr, col, weight)
    num_pairs = _list_pairs(batch, ids, task.pairs, task.pair_weights) if len(task.pairs) else 0

    # How many stored edges the search will read is not known, so it starts again with more room if need be.
    room = 32 + 2 * in_batch
    num_found = 0
    while True:
        most_nodes = in_batch + min(room, num_nodes)
        most_entries = rowptr[in_batch] + room
        # A slot for each node is room enough, until a walk has used the table.
        if num_found == _NO_ROOM or len(slots) < num_nodes:
            slots = _hash_table(ids[:in_batch], most_nodes, num_nodes)
        search = _Search(
            slots=slots,
            ids=np.empty(most_nodes, np.int64),
            roles=np.empty(most_nodes, np.uint8),
            place=np.empty(most_nodes, np.int64),
            latest_entry=np.empty(most_nodes, np.int64),
            queue=np.empty(most_nodes, np.int64),
            stored=np.empty(room, np.int64),
            stored_weight=np.empty(room, np.float64),
        )
        copy(search.ids[:in_batch], ids)
        copy(search.roles[:in_batch], roles)
        found = Surroundings(
            ids=np.empty(most_nodes, np.int64),
            hidden=np.empty(most_nodes, np.bool_),
            rowptr=np.empty(most_nodes + 1, np.int64),
            col=np.empty(most_entries, np.int64),
            weight=np.empty(most_entries, np.float64),
            unsummed_ptr=np.empty(most_nodes + 1, np.int64),
            unsummed=np.empty(most_entries, np.int64),
            unsummed_weight=np.empty(most_entries, np.float64),
        )
        num_found = _walk(store, batch, num_seeds, num_chosen > 0, search, found)
        if num_found != _NO_ROOM:
            break
        room *= 8

    num_entries = found.rowptr[num_found]
    num_unsummed = found.unsummed_ptr[num_found]
    trimmed = Surroundings(
        ids=found.ids[:num_found],
        hidden=found.hidden[:num_found],
        rowptr=found.rowptr[: num_found + 1],
        col=found.col[:num_entries],
        weight=found.weight[:num_entries],
        unsummed_ptr=found.unsummed_ptr[: num_found + 1],
        unsummed=found.unsummed[:num_unsummed],
        unsummed_weight=found.unsummed_weight[:num_unsummed],
    )
    return trimmed, num_pairs if all_present else NAMES_REMOVED
