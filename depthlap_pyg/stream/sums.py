"""What the known nodes say to the unknown ones: `Proximity.orders`, read straight from the stored sums."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.compiler import helper, leaf
from ..kernels.prefetch import ahead, prefetch
from .store import Store, add_message, add_scaled, add_weighted, copy, fill, locate, node_of
from .surroundings import Surroundings

_LONGEST_SUM = 128  # Terms that are added in the table's precision, before their total goes to float64.
_LOOK_AHEAD = 2  # Neighbours between asking for one's numbers and needing them.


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


@leaf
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
        prefetch(numbers, ahead(found.ids, place + 8 * _LOOK_AHEAD) * numbers.shape[1] + start)
        if found.hidden[place]:
            fill(a[place], 1.0)
        else:
            part, row = locate(store, v)
            copy(a[place], store.numbers[part][row][start:])
        if len(side):
            side[place] = 0 if found.hidden[place] else node_of(store, v).side


@leaf
def read_guess(store: Store, v: int, guesses: ndarray, has_guess: ndarray, out: ndarray) -> bool:
    """Copy node v's guess, if it has one, from the store or from those of the batch."""
    new = v - store.totals[0].nodes
    if new >= 0:
        if len(guesses) and has_guess[new]:
            copy(out, guesses[new])
            return True
    elif node_of(store, v).has_guess:
        part, row = locate(store, v)
        copy(out, store.numbers[part][row][-len(out) :])
        return True
    return False


@leaf
def read_type(store: Store, v: int, given: ndarray) -> np.int64:
    """Node v's type, from the store or from those of the batch."""
    new = v - store.totals[0].nodes
    return np.int64(given[new] if new >= 0 else node_of(store, v).type)
