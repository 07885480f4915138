"""Copying out the neighbourhoods that Algorithm 2 trains on. The plain twin is in `fitting/episodes.py`."""

import numpy as np
from numpy import ndarray

from .compiler import helper, kernel

HIDDEN, ONE_HOP, TWO_HOP = 4, 512, 255  # The paper's sizes.
NODES_PER_STEP = 6000  # A step on a dense graph takes fewer episodes, which are larger.
# An episode gives node v the priority (multiplier v + offset) % PRIME, which no other node shares.
PRIME = 2**31 - 1

_ABSENT, _PASSED = -1, -2  # In `copy_of`: a node outside the episode, and one that may yet join it.


@helper
def _add_ring(
    rowptr: ndarray, col: ndarray, usable: ndarray, copy_of: ndarray, ids: ndarray,
    first: int, last: int, most: int, multiplier: int, offset: int,
) -> int:  # fmt: skip
    """Append the `most` new neighbours of `ids[first:last]` of lowest priority, and return the new end."""
    passed = [0][:0]  # An empty list that Numba knows to hold integers.
    for node in ids[first:last]:
        for other in col[rowptr[node] : rowptr[node + 1]]:
            if usable[other] and copy_of[other] == _ABSENT:
                copy_of[other] = _PASSED
                passed.append(other)
    priorities = np.array([(multiplier * node + offset) % PRIME for node in passed])
    limit = np.partition(priorities, most)[most] if len(passed) > most else PRIME
    end = last
    for place, node in enumerate(passed):
        copy_of[node] = _ABSENT
        if priorities[place] < limit:
            ids[end] = node
            copy_of[node] = end
            end += 1
    return end


@kernel
def copy_out(
    rowptr: ndarray, col: ndarray, usable: ndarray, walks: ndarray, multipliers: ndarray, offsets: ndarray,
    copy_of: ndarray,
) -> tuple[ndarray, ...]:  # fmt: skip
    """An episode around each of the [episodes, steps] walks, until there are enough nodes.

    Returns the copies' row pointers and columns, each entry's place in `col`, each copy's node, and the
    hidden copies. `copy_of` has a -1 for each node, before and after.
    """
    ids = np.empty(NODES_PER_STEP + HIDDEN + ONE_HOP + TWO_HOP, np.int64)
    out_rowptr = [0]
    out_col = [0][:0]
    source = [0][:0]
    hidden = [0][:0]
    end = 0
    for episode, walk in enumerate(walks):
        first = end
        for node in walk:
            if usable[node] and copy_of[node] == _ABSENT:
                ids[end] = node
                copy_of[node] = end
                hidden.append(end)
                end += 1
        multiplier = multipliers[episode]
        offset = offsets[episode]
        one_hop_end = _add_ring(rowptr, col, usable, copy_of, ids, first, end, ONE_HOP, multiplier, offset)
        end = _add_ring(rowptr, col, usable, copy_of, ids, end, one_hop_end, TWO_HOP, multiplier, offset)
        for copy in range(first, end):
            if copy < one_hop_end:
                for entry in range(rowptr[ids[copy]], rowptr[ids[copy] + 1]):
                    if copy_of[col[entry]] >= 0:
                        out_col.append(copy_of[col[entry]])
                        source.append(entry)
            out_rowptr.append(len(out_col))
        for copy in range(first, end):
            copy_of[ids[copy]] = _ABSENT
        if end >= NODES_PER_STEP:
            break
    return np.array(out_rowptr), np.array(out_col), np.array(source), ids[:end], np.array(hidden)
