"""One pass over an edge list that says whether it needs sorting. The plain twin is in `data/sorting.py`."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, blocks_for, run

_EDGES = 2048  # For each program.


def is_sorted_both_ways(row: Tensor, col: Tensor) -> bool:
    """Whether contiguous edges rise strictly by row and then column, have no loop, and list every mirror.

    The last is checked by a 64-bit sum of hashes, in which each edge cancels its mirror.
    """
    totals = row.new_zeros(2)
    run([Launch(_survey, (blocks_for(len(row), _EDGES), 1), row, col, totals, len(row), _EDGES)])
    return totals.tolist() == [0, 0]


@triton.jit
def _scrambled(key):
    """A hash of 64 bits: the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = key.to(tl.uint64, bitcast=True)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).to(tl.int64, bitcast=True)


@triton.jit(do_not_specialize=["num_edges"])
def _survey(row, col, totals, num_edges, EDGES: tl.constexpr):
    """Add the number of misplaced edges to `totals[0]`, and the hashes' balance to `totals[1]`."""
    edge = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    exists = edge < num_edges
    source = tl.load(row + edge, exists, 0)
    target = tl.load(col + edge, exists, 0)
    key = source << 32 | target
    has_next = edge + 1 < num_edges
    next_key = tl.load(row + edge + 1, has_next, 0) << 32 | tl.load(col + edge + 1, has_next, 0)
    is_misplaced = (has_next & (next_key <= key)) | (exists & (source == target))
    # Sums of integers do not depend on their order, so atomics change no result.
    tl.atomic_add(totals, tl.sum(is_misplaced.to(tl.int64)), sem="relaxed")
    tl.atomic_add(totals + 1, tl.sum(_scrambled(key) - _scrambled(target << 32 | source)), sem="relaxed")
