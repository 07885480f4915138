"""Random walks on a CSR graph: weighted, biased as in node2vec, and fixed by a seed."""

import numpy as np

from ..errors import InputError
from ..utils import checks
from .compiler import kernel

# Rejection sampling can stall (a large p at a leaf), so after this many tries the row is scanned.
_TRIES = 32


def random_walks(
    rowptr: np.ndarray,
    col: np.ndarray,
    weight: np.ndarray | None,
    starts: np.ndarray,
    length: int,
    *,
    p: float = 1.0,
    q: float = 1.0,
    seed: int = 0,
) -> np.ndarray:
    """One walk of `length` nodes from each of `starts`, as a [len(starts), length] array of ids.

    Each row of `col` must be sorted, and weights positive. A step follows an edge in proportion to its
    weight, times 1 / p if it goes straight back and 1 / q if it leads to a node that is not a neighbour of
    the previous one (Grover and Leskovec, 2016). A node without edges repeats itself.
    """
    p, q = checks.number("p", p, positive=True), checks.number("q", q, positive=True)
    starts = np.ascontiguousarray(starts, dtype=np.int64)
    if starts.size and not 0 <= starts.min() <= starts.max() < len(rowptr) - 1:
        raise InputError(f"Walks must start at ids from 0 to {len(rowptr) - 2}, but some do not.")
    cumulative = np.empty(0) if weight is None else _row_cumsum(rowptr, weight)
    walks = np.empty((len(starts), length), np.int64)
    _walk(rowptr, col, cumulative, starts, 1 / p, 1 / q, np.random.default_rng(seed), walks)
    return walks


@kernel
def _row_cumsum(rowptr: np.ndarray, weight: np.ndarray) -> np.ndarray:
    # Row by row: one running sum over all edges would lose the light rows that follow a heavy one.
    cumulative = weight.astype(np.float64)
    for node in range(len(rowptr) - 1):
        for entry in range(rowptr[node] + 1, rowptr[node + 1]):
            cumulative[entry] += cumulative[entry - 1]
    return cumulative


@kernel
def _bias(
    rowptr: np.ndarray, col: np.ndarray, previous: int, candidate: int, back: float, away: float
) -> float:
    if candidate == previous:
        return back
    if away == 1.0:
        return 1.0
    low, high = rowptr[previous], rowptr[previous + 1]
    entry = low + np.searchsorted(col[low:high], candidate)
    return 1.0 if entry < high and col[entry] == candidate else away


@kernel
def _walk(
    rowptr: np.ndarray, col: np.ndarray, cumulative: np.ndarray, starts: np.ndarray, back: float, away: float,
    rng: np.random.Generator, walks: np.ndarray,
) -> None:  # fmt: skip
    weighted, biased = len(cumulative) > 0, back != 1.0 or away != 1.0
    ceiling = max(back, 1.0, away)
    for walk in range(len(starts)):
        previous, node = -1, starts[walk]
        for step in range(walks.shape[1]):
            walks[walk, step] = node
            low, high = rowptr[node], rowptr[node + 1]
            if low == high:
                continue
            chosen = -1
            for _ in range(_TRIES):
                if weighted:
                    offset = np.searchsorted(cumulative[low:high], rng.random() * cumulative[high - 1])
                else:
                    offset = int(rng.random() * (high - low))
                candidate = col[low + offset]
                if (
                    not biased
                    or previous < 0
                    or rng.random() * ceiling < _bias(rowptr, col, previous, candidate, back, away)
                ):
                    chosen = candidate
                    break
            if chosen < 0:
                total = 0.0
                for entry in range(low, high):
                    mass = _bias(rowptr, col, previous, col[entry], back, away)
                    if weighted:
                        mass *= cumulative[entry] - (cumulative[entry - 1] if entry > low else 0.0)
                    total += mass
                    if rng.random() * total <= mass:
                        chosen = col[entry]
            previous, node = node, chosen
