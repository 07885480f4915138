"""Groups of unequal size as a few batches of equal size, so that one operation serves many groups."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..utils.pieces import rows_per_piece


class Batch(NamedTuple):
    """n groups, each padded to k members with copies of its first."""

    groups: Tensor  # [n]: their labels.
    members: Tensor  # [n, k]: the places of their members.
    is_real: Tensor  # [n, k]: which members are no padding.


def padded(group: Tensor, width: int, extra_rows: int = 0) -> Iterator[Batch]:
    """Yield batches of groups of about equal size, given the label of each member's `group`, [members].

    A batch is small enough to give each member a row of `width` numbers, and each group some `extra_rows`.
    """
    sorted_group, members = group.sort(stable=True)
    labels, sizes = sorted_group.unique_consecutive(return_counts=True)
    starts = sizes.cumsum(0) - sizes
    rounded_sizes, by_size = _rounded_up(sizes).sort(stable=True)
    padded_sizes, group_counts = torch.stack(rounded_sizes.unique_consecutive(return_counts=True)).tolist()
    for padded_size, of_this_size in zip(padded_sizes, by_size.split(group_counts), strict=True):
        rank = torch.arange(padded_size, device=group.device)
        groups_per_batch = max(1, rows_per_piece(width, group.device) // (padded_size + extra_rows))
        for chosen in of_this_size.split(groups_per_batch):
            is_real = rank < sizes[chosen, None]
            places = starts[chosen, None] + rank * is_real
            yield Batch(labels[chosen], members[places], is_real)


def _rounded_up(sizes: Tensor) -> Tensor:
    """Round `sizes` up to powers of the root of 2, which leaves few distinct ones and little padding."""
    half_steps = (2 * sizes.double().log2()).ceil()
    return (2 ** (half_steps / 2)).round().long()
