"""The unknown nodes without a path to a known one, in one launch. The plain twin is `Region._spread`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, run

CHUNK = 4096  # The entries that the one program takes at a time.
_WARPS = 16


def unreached(row: Tensor, col: Tensor, asked: Tensor) -> Tensor:
    """Return the mask of the `asked` nodes, [unknown], that have no path to a known one.

    `row` and `col` list the unknown nodes' edges. Known nodes have the ids from `len(asked)` on.
    """
    is_reached = torch.zeros_like(asked, dtype=torch.int32)
    edges = (row.contiguous(), col.contiguous())
    run([Launch(_spread, (1, 1), is_reached, *edges, len(asked), len(col), CHUNK, warps=_WARPS)])
    return asked > is_reached  # This is "and not" in one operation.


@triton.jit(do_not_specialize=["num_unknown", "num_entries"])
def _spread(is_reached, row, col, num_unknown, num_entries, CHUNK: tl.constexpr):
    """Set `is_reached` to 1 for each node with an edge to a known or a reached one, until none is left."""
    has_changed = tl.full([], 1, tl.int32)
    while has_changed > 0:
        changes = tl.zeros([CHUNK], tl.int32)
        for first in range(0, num_entries, CHUNK):
            entry = first + tl.arange(0, CHUNK)
            exists = entry < num_entries
            node = tl.load(row + entry, exists, 0)
            neighbour = tl.load(col + entry, exists, 0)
            of_node = tl.load(is_reached + node, exists, 1, volatile=True)
            of_neighbour = tl.load(is_reached + neighbour, neighbour < num_unknown, 1, volatile=True)
            is_next = of_neighbour > of_node
            tl.store(is_reached + node, 1, is_next)
            changes |= is_next.to(tl.int32)
        tl.debug_barrier()  # The program's threads read what other ones have stored.
        has_changed = tl.max(changes)
