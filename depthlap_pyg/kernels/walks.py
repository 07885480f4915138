"""Random walks on a CSR graph: weighted, biased as in node2vec, and fixed by a seed."""

import numpy as np
from numpy import ndarray

from ..errors import InputError
from ..utils import checks
from .compiler import helper, kernel

# Rejection sampling can stall (a large p at a leaf), so after this many tries the row is scanned.
_TRIES = 32
_NO_NODE = -1  # It is told by its sign, which makes a walk a little quicker than comparing does.


def random_walks(
    rowptr: ndarray,
    col: ndarray,
    weight: ndarray | None,
    starts: ndarray,
    length: int,
    *,
    p: float = 1.0,
    q: float = 1.0,
    seed: int = 0,
) -> ndarray:
    """Return one walk of `length` nodes from each of `starts`, as a [len(starts), length] array of ids.

    Each row of `col` must be sorted, and weights positive. A step follows an edge in proportion to its
    weight, times 1 / p if it goes straight back and 1 / q if it leads to a node that is not a neighbour of
    the previous one (Grover and Leskovec, 2016). A node without edges repeats itself.
    """
    p = checks.number("p", p, positive=True)
    q = checks.number("q", q, positive=True)
    num_nodes = len(rowptr) - 1
    starts = np.ascontiguousarray(starts, dtype=np.int64)
    if starts.size and not 0 <= starts.min() <= starts.max() < num_nodes:
        raise InputError(f"Walks must start at ids from 0 to {num_nodes - 1}, but some do not.")
    cumulative = np.empty(0) if weight is None else _row_cumsum(rowptr, weight)
    walks = np.empty((len(starts), length), np.int64)
    _walk(rowptr, col, cumulative, starts, 1 / p, 1 / q, np.random.default_rng(seed), walks)
    return walks


@kernel
def _row_cumsum(rowptr: ndarray, weight: ndarray) -> ndarray:
    """Return the running sum of `weight`, [entries], in float64. It starts anew in each row.

    One running sum over all rows would lose the light rows that follow a heavy one.
    """
    cumulative = weight.astype(np.float64)
    for node in range(len(rowptr) - 1):
        for entry in range(rowptr[node] + 1, rowptr[node + 1]):
            cumulative[entry] += cumulative[entry - 1]
    return cumulative


@kernel
def _bias(rowptr: ndarray, col: ndarray, previous: int, candidate: int, back: float, away: float) -> float:
    """Return the factor on a step to `candidate`, for a walk whose last step came from `previous`.

    It is `back` for that node itself, 1 for one of its neighbours, and `away` for any other.
    """
    if candidate == previous:
        return back
    if away == 1.0:
        return 1.0
    low = rowptr[previous]
    high = rowptr[previous + 1]
    entry = low + np.searchsorted(col[low:high], candidate)
    is_neighbour = entry < high and col[entry] == candidate
    return 1.0 if is_neighbour else away


@kernel
def _walk(
    rowptr: ndarray, col: ndarray, cumulative: ndarray, starts: ndarray, back: float, away: float,
    rng: np.random.Generator, walks: ndarray,
) -> None:  # fmt: skip
    """Fill `walks`, [len(starts), length], with walks from `starts`, whose steps have the `_bias`.

    `cumulative` has each row's running sum of weights, and is empty if there are none.
    """
    is_weighted = len(cumulative) > 0
    is_biased = back != 1.0 or away != 1.0
    largest_bias = max(back, 1.0, away)
    for walk in range(len(starts)):
        previous = _NO_NODE
        node = starts[walk]
        for step in range(walks.shape[1]):
            walks[walk, step] = node
            low = rowptr[node]
            high = rowptr[node + 1]
            if low == high:
                continue
            chosen = _NO_NODE
            for _ in range(_TRIES):  # Draw an edge by its weight, and accept it in proportion to its bias.
                if is_weighted:
                    offset = np.searchsorted(cumulative[low:high], rng.random() * cumulative[high - 1])
                else:
                    offset = int(rng.random() * (high - low))
                candidate = col[low + offset]
                if (
                    not is_biased
                    or previous < 0
                    or rng.random() * largest_bias < _bias(rowptr, col, previous, candidate, back, away)
                ):
                    chosen = candidate
                    break
            if chosen < 0:
                chosen = _draw_by_scanning(rowptr, col, cumulative, previous, node, back, away, rng)
            previous = node
            node = chosen


@helper
def _draw_by_scanning(
    rowptr: ndarray, col: ndarray, cumulative: ndarray, previous: int, node: int, back: float, away: float,
    rng: np.random.Generator,
) -> int:  # fmt: skip
    """Return a neighbour of `node`, drawn in proportion to its weight times its `_bias`, in one pass.

    `cumulative` has each row's running sum of weights, and is empty if there are none.
    """
    chosen = _NO_NODE
    total = 0.0
    for entry in range(rowptr[node], rowptr[node + 1]):
        mass = _bias(rowptr, col, previous, col[entry], back, away)
        if len(cumulative):
            before = cumulative[entry - 1] if entry > rowptr[node] else 0.0
            mass *= cumulative[entry] - before
        total += mass
        if rng.random() * total <= mass:  # Each takes over with its share of all the mass so far.
            chosen = col[entry]
    return chosen
