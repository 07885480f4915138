"""What trusted nodes say about the unknowns of a solve, over one step and over two.

The functions that take `first` and `last` work on that range of rows, so that threads can share a large
batch. `unknown` always lists the places of the unknowns among the nodes of the `Surroundings`.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..kernels.compiler import helper, inlined, leaf
from ..kernels.prefetch import ahead, prefetch
from .store import FIRST, Store, add_message, add_scaled, add_weighted, copy, fill, locate, node_of
from .surroundings import Surroundings, Task

_LONGEST_SUM = 128  # Terms that are added in the table's precision, before their total goes to float64.
_LOOK_AHEAD = 4  # Neighbours between asking for one's numbers and needing them.
_CACHE_LINE = 16  # In float32 numbers.

# The rows of the scratch arrays of `add_known`.
_ONE_STEP = 0
_TWO_STEPS = 1


class Orders(NamedTuple):
    """For each unknown, the weighted sums of the trusted nodes' states, and the sums of those weights."""

    first: ndarray  # [unknowns, channels] Over paths of one step.
    first_mass: ndarray  # [unknowns, scales]
    second: ndarray  # [unknowns, channels] Over paths of two steps.
    second_mass: ndarray  # [unknowns, scales]


class Corrections(NamedTuple):
    """What has to be added to the stored sums of some trusted nodes, for edges that those sums lack."""

    row: ndarray  # By place, the node's row in `sums`, or -1.
    sums: ndarray  # [any, channels + scales] Sums and mass.


@helper
def corrections_for(store: Store, found: Surroundings) -> Corrections:
    """Sum over the `unsummed` edges of the nodes that were found."""
    row = np.empty(len(found.ids), np.int64)
    num_rows = 0
    for place in range(len(row)):
        if found.unsummed_ptr[place + 1] > found.unsummed_ptr[place]:
            row[place] = num_rows
            num_rows += 1
        else:
            row[place] = -1
    sums = np.zeros((num_rows, store.channels + store.scales), np.float64)
    for place in range(len(row)):
        for entry in range(found.unsummed_ptr[place], found.unsummed_ptr[place + 1]):
            add_message(sums[row[place]], store, found.unsummed[entry], found.unsummed_weight[entry])
    return Corrections(row, sums)


@inlined
def _add_relayed(total: ndarray, weight: float, a: ndarray, relayed: ndarray) -> None:
    """Add `weight * a**2` times a neighbour's sums and mass to `total`. `a` is one number or one a column."""
    if len(a) == 1:
        add_scaled(total, weight * a[0] * a[0], relayed)
        return
    for start in (0, len(a)):  # The sums, and then the mass.
        target = total[start:]
        source = relayed[start:]
        for k in range(len(a)):
            target[k] += weight * a[k] * a[k] * source[k]


@leaf
def add_known(
    store: Store,
    found: Surroundings,
    afresh: bool,
    corrections: Corrections,
    unknown: ndarray,
    out: Orders,
    subtotal: ndarray,
    total: ndarray,
    first: int,
    last: int,
) -> None:
    """Set both orders in `out` to what reaches each unknown through its trusted neighbours.

    The second order is those neighbours' stored sums and their `corrections`, or only the latter if `afresh`.
    `subtotal`, in the table's precision, and `total`, in float64, are scratch of [2, channels + scales].
    """
    a_start = store.channels + store.scales
    h_start = a_start + store.scales
    h_end = h_start + store.channels
    first_numbers = store.numbers[FIRST]
    for i in range(first, last):
        start = found.rowptr[unknown[i]]
        end = found.rowptr[unknown[i] + 1]
        for order in range(2):
            fill(total[order], 0.0)
        for piece in range(start, end, _LONGEST_SUM):
            for order in range(2):
                fill(subtotal[order], 0.0)
            for entry in range(piece, min(piece + _LONGEST_SUM, end)):
                coming = found.ids[ahead(found.col, entry + _LOOK_AHEAD)]
                if coming < len(first_numbers):
                    for k in range(0, h_end, _CACHE_LINE):
                        prefetch(first_numbers, coming * first_numbers.shape[1] + k)
                neighbour = found.col[entry]
                if found.hidden[neighbour]:
                    continue
                weight = subtotal.dtype.type(found.weight[entry])
                part, row = locate(store, found.ids[neighbour])
                numbers = store.numbers[part][row]
                a = numbers[a_start:h_start]
                add_weighted(subtotal[_ONE_STEP], weight, a, numbers[h_start:h_end])
                if not afresh:
                    _add_relayed(subtotal[_TWO_STEPS], weight, a, numbers[:a_start])
                correction = corrections.row[neighbour]
                if correction >= 0:
                    _add_relayed(total[_TWO_STEPS], found.weight[entry], a, corrections.sums[correction])
            for order in range(2):
                add_scaled(total[order], 1.0, subtotal[order])
        copy(out.first[i], total[_ONE_STEP])
        copy(out.first_mass[i], total[_ONE_STEP, store.channels :])
        copy(out.second[i], total[_TWO_STEPS])
        copy(out.second_mass[i], total[_TWO_STEPS, store.channels :])


@leaf
def add_unknown(
    found: Surroundings, unknown: ndarray, row_of: ndarray, out: Orders, total: ndarray, first: int, last: int
) -> None:
    """Add to each unknown's second order the first orders of its unknown neighbours, which must be set.

    `row_of` is scratch with an entry for each node that was found, and `total` of [channels + scales].
    """
    channels = out.first.shape[1]
    sums = total[:channels]
    mass = total[channels:]
    for i, place in enumerate(unknown):
        row_of[place] = i
    for i in range(first, last):
        has_any = False
        for entry in range(found.rowptr[unknown[i]], found.rowptr[unknown[i] + 1]):
            neighbour = found.col[entry]
            if found.hidden[neighbour]:
                if not has_any:
                    copy(sums, out.second[i])
                    copy(mass, out.second_mass[i])
                    has_any = True
                add_scaled(sums, found.weight[entry], out.first[row_of[neighbour]])
                add_scaled(mass, found.weight[entry], out.first_mass[row_of[neighbour]])
        if has_any:
            copy(out.second[i], sums)
            copy(out.second_mass[i], mass)


@leaf
def read_traits(store: Store, found: Surroundings, a: ndarray, side: ndarray, first: int, last: int) -> None:
    """Fill `a`, which is [nodes, scales], with the weights of the nodes found, and `side` with their sides.

    An unknown gets the weight 1 and the side 0. `side` may be empty.
    """
    first_numbers = store.numbers[FIRST]
    a_start = store.channels + store.scales
    for place in range(first, last):
        v = found.ids[place]
        coming = ahead(found.ids, place + 4 * _LOOK_AHEAD)
        prefetch(first_numbers, coming * first_numbers.shape[1] + a_start)
        if found.hidden[place]:
            fill(a[place], 1.0)
        else:
            part, row = locate(store, v)
            copy(a[place], store.numbers[part][row][a_start:])
        if len(side):
            side[place] = 0 if found.hidden[place] else node_of(store, v).side


@leaf
def read_guess(store: Store, v: int, task: Task, out: ndarray) -> bool:
    """Copy to `out` the row that the features of node v, stored or new, suggest. Return False without any."""
    in_batch = v - store.totals[0].nodes
    if in_batch >= 0:
        if len(task.guesses) and task.has_guess[in_batch]:
            copy(out, task.guesses[in_batch])
            return True
    elif node_of(store, v).has_guess:
        part, row = locate(store, v)
        copy(out, store.numbers[part][row][-len(out) :])
        return True
    return False
