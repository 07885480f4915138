"""Groups of unequal size as a few batches of equal size, so that one operation serves many groups."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..utils.pieces import rows_per_piece


def padded(group: Tensor, width: int, extra_rows: int = 0) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Batches of groups, [n], with their members' places, [n, k], and a mask of those that are no padding.

    Sizes are rounded up to a power of the root of 2. A batch is small enough to give each member a row of
    that width, and each group some `extra_rows`.
    """
    group, order = group.sort(stable=True)
    ids, sizes = group.unique_consecutive(return_counts=True)
    starts = sizes.cumsum(0) - sizes
    rounded, by_size = (2 ** ((2 * sizes.double().log2()).ceil() / 2)).round().long().sort(stable=True)
    lengths, counts = torch.stack(rounded.unique_consecutive(return_counts=True)).tolist()
    for length, chosen in zip(lengths, by_size.split(counts), strict=True):
        rank = torch.arange(length, device=group.device)
        for some in chosen.split(max(1, rows_per_piece(width, group.device) // (length + extra_rows))):
            real = rank < sizes[some, None]
            yield ids[some], order[starts[some, None] + rank * real], real
