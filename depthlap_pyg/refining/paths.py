"""The strongest entries of a product of two sparse matrices, in bounded time and memory for each row."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.csr import CsrMatrix, pointers
from ..utils.pieces import rows_per_piece

_NUMBERS_PER_PATH = 4  # Sorting the paths takes several copies of them.


class Strongest(NamedTuple):
    """For each row, some columns and their weights, both [rows, count]. A weight of 0 is padding."""

    ids: Tensor
    weight: Tensor


def strongest(
    first: CsrMatrix, second: CsrMatrix, count: int, budget: int, barred: CsrMatrix | None = None
) -> Strongest:
    """The `count` largest entries in each row of `first @ second`, largest first. All weights are positive.

    A row follows at most about `budget` paths: it reads only so many of the first entries of each row of
    `second`. Entries of `barred`, which has the product's shape, are left out.
    """
    share = (budget // first.rowptr.diff().clamp_min(1)).clamp_min(1)
    taken = second.rowptr.diff()[first.col].minimum(share[first.row])
    paths_before = torch.nn.functional.pad(taken.cumsum(0), (1, 0))[first.rowptr]
    ids = first.col.new_zeros(first.num_rows, count)
    weight = torch.zeros(first.num_rows, count, dtype=torch.float32, device=first.device)
    first_weight = first.weights(torch.float32)
    second_weight = second.weights(torch.float32)

    for some in even_pieces(paths_before, rows_per_piece(_NUMBERS_PER_PATH, first.device)):
        entries = slice(*first.rowptr[[some.start, some.stop]].tolist())
        step, path = ranges(second.rowptr[first.col[entries]], taken[entries])
        step += entries.start
        keys = first.row[step] * second.num_cols + second.col[path]
        products = first_weight[step] * second_weight[path]
        if barred is not None:
            banned = slice(*barred.rowptr[[some.start, some.stop]].tolist())
            keys = torch.cat([keys, barred.row[banned] * second.num_cols + barred.col[banned]])
            products = torch.cat([products, products.new_full((banned.stop - banned.start,), -torch.inf)])
        keys, sums = _summed(keys, products)
        row = keys // second.num_cols

        # The bits of positive floats sort as their values do, so one sort orders by row and by weight.
        order = ((row << 32) - sums.view(torch.int32)).argsort(stable=True)
        starts = pointers(row - some.start, some.stop - some.start)
        owner, kept = ranges(starts[:-1], starts.diff().clamp_max(count))
        rank = kept - starts[owner]
        ids[some][owner, rank] = keys[order[kept]] % second.num_cols
        weight[some][owner, rank] = sums[order[kept]]
    return Strongest(ids, weight)


def _summed(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct `keys` in order, and the sum of each one's `values`, or 0 where that is negative."""
    keys, order = keys.sort(stable=True)
    distinct, group = keys.unique_consecutive(return_inverse=True)
    return distinct, values.new_zeros(len(distinct)).index_add_(0, group, values[order]).clamp_min_(0)


def ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Lay ranges of integers end to end. Return which range each element is of, and the element itself."""
    owner = torch.repeat_interleave(lengths)
    offset = starts - (lengths.cumsum(0) - lengths)
    return owner, torch.arange(len(owner), device=owner.device) + offset[owner]


def even_pieces(work_before: Tensor, most: int) -> Iterator[slice]:
    """Cut n rows into runs of about `most` work. `work_before`, [n + 1], sums it over the earlier rows."""
    _, lengths = (work_before[:-1] // most).unique_consecutive(return_counts=True)
    start = 0
    for length in lengths.tolist():
        yield slice(start, start + length)
        start += length
