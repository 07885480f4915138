"""Two sparse products in one kernel, which reads a graph and its table where they lie.

The rows between the two products are never stored. They would be the largest array of a prediction.
"""

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel
from .lanes import LANES, aligned, lanes, load, store
from .prefetch import ahead, prefetch
from .products import LONGEST_SUM, weighted
from .threads import over_rows

_BATCH = 2048  # Entries that are looked up before their rows are added, so that those can be asked for early.
_LOOK_AHEAD = 16

Edges = tuple[ndarray, ...]


def two_steps(
    graph: Edges,
    nodes: ndarray,
    keep: ndarray,
    factor: ndarray,
    v: ndarray,
    back: Edges,
    relay: ndarray,
    size: int,
) -> tuple[ndarray, ndarray, ndarray]:
    """With S = `graph.take(nodes, keep) @ diag(factor)`: (S v)[:size], `back`' (relay * S v), and S 1.

    Empty weights or factors stand for ones. Threads share the columns, of which there are `LANES` or more.
    """
    width = v.shape[1]
    first, second = aligned(size, width, v.dtype), aligned(size, width, v.dtype)
    mass = np.empty((len(nodes), 1), v.dtype)
    places = nodes.argsort(kind="stable")  # Nodes with close ids often share neighbours.
    kept = keep.astype(v.dtype)  # So an entry costs one look-up, not two.
    kept[: len(factor)] *= factor

    def some_blocks(start: int, stop: int) -> None:
        columns = start * LANES, width if stop == width // LANES else stop * LANES
        second[:, columns[0] : columns[1]] = 0
        _two_steps(graph, nodes, places, kept, v, back, relay, first, second, mass, *columns)

    over_rows(some_blocks, rows=width // LANES, work=8 * len(nodes) * width)
    return first, second, mass


@kernel
def _two_steps(
    graph: Edges, nodes: ndarray, places: ndarray, factor: ndarray, v: ndarray, back: Edges, relay: ndarray,
    first: ndarray, second: ndarray, mass: ndarray, low: int, high: int,
) -> None:  # fmt: skip
    rowptr, col, weight = graph
    room = _BATCH + LONGEST_SUM + _LOOK_AHEAD
    source, share, partial = np.zeros(room, np.int64), np.empty(room, v.dtype), np.zeros(2 * v.shape[1])
    runs, size, num_runs = np.empty((_BATCH, 3), np.int64), np.uint64(0), 0
    for turn, place in enumerate(places):
        start, end, total = rowptr[nodes[place]], rowptr[nodes[place] + 1], 0.0
        for run in range(start, max(end, start + 1), LONGEST_SUM):
            for e in range(np.uint64(run), np.uint64(min(run + LONGEST_SUM, end))):
                prefetch(factor, ahead(col, np.int64(e) + 2 * _LOOK_AHEAD))
                j = np.uint64(col[e])  # Writing first and then deciding avoids a hard-to-predict branch.
                source[size], share[size] = j, weighted(factor[j], weight, e)
                total += share[size]
                size += np.uint64(factor[j] != 0)
            goes_on = run + LONGEST_SUM < end
            runs[num_runs, 0], runs[num_runs, 1], runs[num_runs, 2] = size, place, 2 * (run > start) + goes_on
            num_runs += 1
            if size >= _BATCH or num_runs == _BATCH or (turn + 1 == len(places) and not goes_on):
                _add_runs(runs[:num_runs], source, share, v, back, relay, first, second, partial, low, high)
                size, num_runs = np.uint64(0), 0
        if low == 0:
            mass[place, 0] = total


@inlined
def _ask(flat: ndarray, start: int) -> None:
    """Start loading a block. A caller's table need not start on a cache line, so a block may span three."""
    prefetch(flat, start)
    prefetch(flat, start + LANES // 2)
    prefetch(flat, start + LANES - 1)


@kernel
def _add_runs(
    runs: ndarray, source: ndarray, share: ndarray, v: ndarray, back: Edges, relay: ndarray, first: ndarray,
    second: ndarray, partial: ndarray, low: int, high: int,
) -> None:  # fmt: skip
    """A run is (its last entry + 1, its node's place, 2 if its row began earlier + 1 if it goes on)."""
    rowptr, col, weight = back
    width, one, start = v.shape[1], v.dtype.type(1), np.uint64(0)
    flat, flat_first, flat_second = v.reshape(-1), first.reshape(-1), second.reshape(-1)
    # A last block overlaps the one before it, and must not add to the shared columns again.
    fresh = np.ones(2 * LANES, v.dtype)
    fresh[:LANES] = 0
    for run in range(len(runs)):
        end, place, flags = np.uint64(runs[run, 0]), runs[run, 1], runs[run, 2]
        for block in range(low, high, LANES):
            at, total = min(block, high - LANES), lanes(0.0, one)
            for e in range(start, end):
                _ask(flat, source[e + np.uint64(_LOOK_AHEAD)] * width + at)
                total = total + share[e] * load(flat, source[e] * width + at)
            if flags:  # A hub's partial sums are added in float64.
                store(partial, block, load(partial, block) + total if flags > 1 else lanes(total, 1.0))
                if flags & 1:
                    continue
                total = lanes(load(partial, block), one)
            if place < len(first):
                store(flat_first, place * width + at, total)
            total = weighted(one, relay, place) * load(fresh, LANES - (block - at)) * total
            for entry in range(np.uint64(rowptr[place]), np.uint64(rowptr[place + 1])):
                _ask(flat_second, ahead(col, np.int64(entry) + _LOOK_AHEAD // 4) * width + at)
                to = col[entry] * width + at
                store(flat_second, to, load(flat_second, to) + weighted(one, weight, entry) * total)
        start = end
