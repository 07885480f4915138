"""Drawing the neighbourhoods that Algorithm 2 trains on. Its plain twin is its own source, uncompiled."""

import numpy as np
from numba.extending import register_jitable

from .compiler import kernel

HIDDEN, ONE_HOP, TWO_HOP = 4, 512, 255  # The paper's sizes.
_NODES_PER_STEP = 6000  # A step on a dense graph takes fewer episodes, which are larger.


@register_jitable
def _add_ring(
    rowptr: np.ndarray, col: np.ndarray, usable: np.ndarray, copy_of: np.ndarray, ids: np.ndarray,
    first: int, last: int, most: int, rng: np.random.Generator,
) -> int:  # fmt: skip
    """Append a uniform sample of the neighbours of `ids[first:last]` that are not in the episode yet."""
    passed = [0][:0]
    for node in ids[first:last]:
        for other in col[rowptr[node] : rowptr[node + 1]]:
            if usable[other] and copy_of[other] == -1:
                copy_of[other] = -2
                passed.append(other)
    kept = min(most, len(passed))
    for place in range(kept):
        pick = place + int(rng.random() * (len(passed) - place))
        passed[place], passed[pick] = passed[pick], passed[place]
        ids[last + place], copy_of[passed[place]] = passed[place], last + place
    for place in range(kept, len(passed)):
        copy_of[passed[place]] = -1
    return last + kept


@kernel
def draw(
    rowptr: np.ndarray, col: np.ndarray, usable: np.ndarray, starts: np.ndarray, walk: int,
    copy_of: np.ndarray, rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    ids = np.empty(_NODES_PER_STEP + HIDDEN + ONE_HOP + TWO_HOP, np.int64)
    out_rowptr, out_col, source, hidden = [0], [0][:0], [0][:0], [0][:0]
    end = 0
    for node in starts:
        first = end
        for _ in range(walk):
            if usable[node] and copy_of[node] == -1:
                ids[end], copy_of[node] = node, end
                hidden.append(end)
                end += 1
            node = col[rowptr[node] + int(rng.random() * (rowptr[node + 1] - rowptr[node]))]
        one_hop_end = _add_ring(rowptr, col, usable, copy_of, ids, first, end, ONE_HOP, rng)
        end = _add_ring(rowptr, col, usable, copy_of, ids, end, one_hop_end, TWO_HOP, rng)
        for copy in range(first, end):
            if copy < one_hop_end:
                for entry in range(rowptr[ids[copy]], rowptr[ids[copy] + 1]):
                    if copy_of[col[entry]] >= 0:
                        out_col.append(copy_of[col[entry]])
                        source.append(entry)
            out_rowptr.append(len(out_col))
        for copy in range(first, end):
            copy_of[ids[copy]] = -1
        if end >= _NODES_PER_STEP:
            break
    return np.array(out_rowptr), np.array(out_col), np.array(source), ids[:end], np.array(hidden)
