"""What moves new rows where a model gives its loss: that loss, on samples of the edges.

The edges of other nodes are in it too. New rows are among their negatives, so crowding them costs.
"""

from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from ..utils.sampling import drawn
from ..utils.waits import marked
from .descent import Task
from .rows import Loss, Rows

HOLD = 0.15  # A row that has moved by its doubt is pulled back with this share of a typical edge's force.
STEPS_PER_PASS = 14  # Over the new edges, if there are many.
BATCH = 2048  # A step takes at least so many new edges,
MOST_DRAWS = 8  # unless it would draw each more often than this.
OTHERS = 0.5  # Of a batch: how many other edges it takes,
FEWEST_OTHERS = 512  # or at least so many.
_AT_ONCE = 16384  # The most edges in one call of the loss.


def task(
    rows: Rows, loss: Loss, ends: Tensor, used: Tensor, start: Tensor, doubt: Tensor, rng: np.random.Generator
) -> Task:
    """Move the new rows from `start`, [new, columns], by the `loss` on the edges that `used` marks.

    `ends`, [2, edges], has all edges of the graph. A row whose `doubt`, [new, columns], is 0 stays.
    """
    moves = torch.zeros_like(rows.new_mask).index_put_((rows.new_ids,), doubt.any(1))
    is_own = moves[ends].any(0)
    own = marked(used & is_own)
    others = marked(used & ~is_own)
    # The same whichever rows move, so that a trial on a few of them shows what so many steps do.
    num_new_edges = max(1, int(rows.new_mask[ends].any(0).sum()))
    draws_per_edge = min(MOST_DRAWS, max(1 / STEPS_PER_PASS, BATCH / num_new_edges))
    batch = ceil(draws_per_edge * len(own))
    samples = [(own, batch), (others, max(FEWEST_OTHERS, ceil(OTHERS * batch)))]
    gradient = partial(sampled_gradient, rows, loss, samples, rng)

    # A loss has no natural scale, so its first gradient sets that of the hold.
    rows.write(start)
    force_of_an_edge = float((gradient() * doubt).abs().mean(1).sum()) / max(1, len(own))
    return Task(start, doubt, gradient, HOLD * force_of_an_edge)


def sampled_gradient(
    rows: Rows, loss: Loss, samples: list[tuple[Tensor, int]], rng: np.random.Generator
) -> Tensor:
    """The gradient to the new rows of the loss summed over some groups of edges, as [new, columns].

    Each of the `samples` has a group's ids, and how many of them to draw.
    """
    total = torch.zeros_like(rows.new)
    for ids, size in samples:
        for batch in drawn(ids, size, rng).split(_AT_ONCE) if len(ids) else ():
            gradient = rows.gradient(partial(loss, batch), slice(0, len(total)))
            total.add_(gradient, alpha=len(ids) * len(batch) / size)
    return total
