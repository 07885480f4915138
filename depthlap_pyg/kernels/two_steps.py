"""Two sparse products in one kernel, which reads a graph and its table where they lie.

The rows between the two products are never stored. They would be the largest array of a prediction. The
plain twin is `Backend.sums_over` followed by `precision.orders`.

Indices are cast to `uint64`, since Numba checks a signed one for counting from the end.
"""

import numpy as np
from numpy import ndarray, uint64

from .compiler import inlined, kernel
from .lanes import LANES, aligned, lanes, load, store
from .prefetch import ahead, prefetch
from .products import LONGEST_SUM, weighted
from .threads import over_rows

_BATCH = 2048  # Entries that are looked up before their rows are added, so that those can be asked for early.
_LOOK_AHEAD = 16  # Entries between asking for a row and needing it.

# A run is at most `LONGEST_SUM` entries of one node. It is noted as a row with these columns:
_RUN_END = 0  # Where its kept entries end in the batch.
_RUN_PLACE = 1  # Its node's place in `nodes`.
_RUN_FLAGS = 2  # The sum of those of the next two that apply. Only a hub's runs have any.
_GOES_ON = 1  # The node has a further run.
_BEGAN_EARLIER = 2  # The node has had a run before.

Csr = tuple[ndarray, ...]  # Row pointers, columns and weights. Empty weights stand for ones.


def two_steps(
    graph: Csr,
    nodes: ndarray,
    keep: ndarray,
    factor: ndarray,
    v: ndarray,
    back: Csr,
    relay: ndarray,
    size: int,
) -> tuple[ndarray, ndarray, ndarray]:
    """Sum rows of a table over each node's neighbours, and pass those sums on along a second edge.

    Args:
        graph: The adjacency matrix, [N, N].
        nodes: The ids of the m nodes that take sums. The first `size` also get the second step.
        keep: A mask, [N], of the neighbours that count.
        factor: A factor for each row of `v`. Empty stands for ones.
        v: The table, which has a row for each node in `keep` and at least `LANES` columns.
        back: The edges of the second step, [m, size].
        relay: A factor on each sum that is passed on, [m]. Empty stands for ones.
        size: How many nodes the results are for.

    Returns:
        The first nodes' own sums and the sums that reach them, both [size, columns], and the total weight in
        each node's own sum, [m, 1].
    """
    width = v.shape[1]
    first = aligned(size, width, v.dtype)
    second = aligned(size, width, v.dtype)
    mass = np.empty((len(nodes), 1), v.dtype)
    places = nodes.argsort(kind="stable")  # Nodes with close ids often share neighbours.
    factor_if_kept = keep.astype(v.dtype)  # So an entry costs one look-up, not two.
    factor_if_kept[: len(factor)] *= factor
    num_blocks = width // LANES

    # Threads share out the columns, since several nodes add to the same row of `second`.
    def some_blocks(first_block: int, last_block: int) -> None:
        low = first_block * LANES
        high = width if last_block == num_blocks else last_block * LANES
        second[:, low:high] = 0
        _two_steps(graph, nodes, places, factor_if_kept, v, back, relay, first, second, mass, low, high)

    over_rows(some_blocks, rows=num_blocks, work=8 * len(nodes) * width)
    return first, second, mass


@kernel
def _two_steps(
    graph: Csr, nodes: ndarray, places: ndarray, factor: ndarray, v: ndarray, back: Csr, relay: ndarray,
    first: ndarray, second: ndarray, mass: ndarray, low: int, high: int,
) -> None:  # fmt: skip
    """Do the work of `two_steps` on the columns `low` to `high`, taking `nodes` in the order of `places`.

    A neighbour whose `factor`, [N], is 0 does not count. The others are gathered into batches of runs.
    """
    rowptr, col, weight = graph
    room = _BATCH + LONGEST_SUM + _LOOK_AHEAD
    senders = np.zeros(room, np.int64)
    shares = np.empty(room, v.dtype)
    runs = np.empty((_BATCH, 3), np.int64)
    hub_sum = np.zeros(2 * v.shape[1])  # With room for a last block that passes the last column.
    num_senders = uint64(0)
    num_runs = 0
    for turn, place in enumerate(places):
        start = rowptr[nodes[place]]
        end = rowptr[nodes[place] + 1]
        total_share = 0.0
        for run_start in range(start, max(end, start + 1), LONGEST_SUM):  # An empty row too has a run.
            for entry in range(uint64(run_start), uint64(min(run_start + LONGEST_SUM, end))):
                prefetch(factor, ahead(col, np.int64(entry) + 2 * _LOOK_AHEAD))
                sender = uint64(col[entry])
                share = weighted(factor[sender], weight, entry)
                # Writing first and then deciding avoids a hard-to-predict branch.
                senders[num_senders] = sender
                shares[num_senders] = share
                total_share += shares[num_senders]
                num_senders += uint64(factor[sender] != 0)
            goes_on = run_start + LONGEST_SUM < end
            runs[num_runs, _RUN_END] = num_senders
            runs[num_runs, _RUN_PLACE] = place
            runs[num_runs, _RUN_FLAGS] = _BEGAN_EARLIER * (run_start > start) + _GOES_ON * goes_on
            num_runs += 1
            if num_senders >= _BATCH or num_runs == _BATCH or (turn + 1 == len(places) and not goes_on):
                _add_runs(runs[:num_runs], senders, shares, v, back, relay, first, second, hub_sum, low, high)
                num_senders = uint64(0)
                num_runs = 0
        if low == 0:  # One thread writes what all have found.
            mass[place, 0] = total_share


@inlined
def _ask_for_block(numbers: ndarray, start: int) -> None:
    """Start loading `LANES` of the `numbers`. They need not start on a cache line, and so may span three."""
    prefetch(numbers, start)
    prefetch(numbers, start + LANES // 2)
    prefetch(numbers, start + LANES - 1)


@kernel
def _add_runs(
    runs: ndarray, senders: ndarray, shares: ndarray, v: ndarray, back: Csr, relay: ndarray, first: ndarray,
    second: ndarray, hub_sum: ndarray, low: int, high: int,
) -> None:  # fmt: skip
    """Sum the rows of `v` that each of the `runs` has in `senders`, times their `shares`.

    A node's finished sum is written to `first`, if that has a row for it. It is also added, times the node's
    `relay`, to the rows of `second` that `back` ties it to. `hub_sum` carries an unfinished one, in float64.
    Only the columns `low` to `high` are touched.
    """
    rowptr, col, weight = back
    width = v.shape[1]
    one = v.dtype.type(1)
    flat_v = v.reshape(-1)
    flat_first = first.reshape(-1)
    flat_second = second.reshape(-1)
    # A last block overlaps the one before it, and must not add to the shared columns again. A window into
    # these zeros and ones masks them.
    zeros_then_ones = np.ones(2 * LANES, v.dtype)
    zeros_then_ones[:LANES] = 0
    start = uint64(0)
    for run in range(len(runs)):
        end = uint64(runs[run, _RUN_END])
        place = runs[run, _RUN_PLACE]
        flags = runs[run, _RUN_FLAGS]
        for block in range(low, high, LANES):
            column = min(block, high - LANES)
            total = lanes(0.0, one)
            for term in range(start, end):
                _ask_for_block(flat_v, senders[term + uint64(_LOOK_AHEAD)] * width + column)
                total = total + shares[term] * load(flat_v, senders[term] * width + column)
            if flags:
                so_far = load(hub_sum, block) + total if flags & _BEGAN_EARLIER else lanes(total, 1.0)
                store(hub_sum, block, so_far)
                if flags & _GOES_ON:
                    continue
                total = lanes(so_far, one)
            if place < len(first):
                store(flat_first, place * width + column, total)

            overlap = block - column
            relayed = weighted(one, relay, place) * load(zeros_then_ones, LANES - overlap) * total
            for entry in range(uint64(rowptr[place]), uint64(rowptr[place + 1])):
                _ask_for_block(flat_second, ahead(col, np.int64(entry) + _LOOK_AHEAD // 4) * width + column)
                target = col[entry] * width + column
                store(flat_second, target, load(flat_second, target) + weighted(one, weight, entry) * relayed)
        start = end
