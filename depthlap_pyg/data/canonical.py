"""Three ways from a list of edges to symmetric CSR: recognise it, bucket it on a CPU, or sort it anywhere.

Repeats in one direction add up, a pair's weight is the mean over the directions listed, and self-loops are
dropped. So are pairs of weight 0, unless they need a gradient.
"""

import numpy as np
import torch
from torch import Tensor

from ..utils.compiler import kernel
from ..utils.threads import over_rows
from .csr import pointers

Csr = tuple[Tensor, Tensor, Tensor | None]


def canonical(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Csr, bool]:
    """The matrix, and whether each row's columns are in order."""
    if row.device.type != "cpu" or (weight is not None and weight.requires_grad):
        return by_sorting(row, col, weight, num_nodes), True
    row, col = row.contiguous(), col.contiguous()
    values = np.empty(0) if weight is None else weight.double().contiguous().numpy()
    if len(row) % 2 == 0 and values.all():
        rowptr = np.zeros(num_nodes + 1, np.int64)
        arrays = row.numpy(), col.numpy(), values.view(np.uint64), rowptr
        valid, ordered, digests = zip(
            *over_rows(_scan, *arrays, rows=len(row), work=4 * len(row)), strict=True
        )
        if all(valid) and sum(map(int, digests)) % 2**64 == 0:
            return (torch.from_numpy(np.maximum.accumulate(rowptr, out=rowptr)), col, weight), all(ordered)
    rowptr, merged, values, all_ones = _bucket(row.numpy(), col.numpy(), values, num_nodes)
    dtype = torch.float32 if weight is None else weight.dtype
    weight = None if all_ones and weight is None else torch.from_numpy(values).to(dtype)
    return (torch.from_numpy(rowptr), torch.from_numpy(merged), weight), False


def by_sorting(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> Csr:
    """On any device, and with gradients to the weights."""
    proper = (row != col).nonzero().view(-1)
    row, col = row[proper], col[proper]
    # Each edge goes to both of its rows. The key's last bit tells the mirrored copy from the listed one.
    key, order = torch.cat([row << 32 | col << 1, col << 32 | row << 1 | 1]).sort()
    pair, repeats = torch.unique_consecutive(key >> 1, return_counts=True)
    ends = repeats.cumsum(0)
    directions = 1 + key[ends - 1] - key[ends - repeats]
    if weight is not None:
        total = weight.new_zeros(len(pair), dtype=torch.float64)
        slot = torch.repeat_interleave(repeats, output_size=len(key))
        weight = (total.index_add(0, slot, weight[proper].repeat(2)[order].double()) / directions).to(weight)
        if not weight.requires_grad:
            pair, weight = pair[weight > 0], weight[weight > 0]
    elif not torch.equal(repeats, directions):
        weight = repeats.float() / directions
    return pointers(pair >> 31, num_nodes), pair & (2**31 - 1), weight


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _scan(
    row: np.ndarray, col: np.ndarray, bits: np.ndarray, row_ends: np.ndarray, first: int, last: int
) -> tuple[bool, bool, np.uint64]:
    """For the rows that start in a share: whether they come in order without loops or repeats, whether their
    columns do too, and a digest in which an edge and its mirror image cancel.

    An asymmetric list cancels with a chance of 2^-64. An exact test would cost a cache miss per edge.
    """
    digest, ordered, start = np.uint64(0), True, first
    seen_in = np.zeros(len(row_ends), np.int32)
    while 0 < start < last and row[start] == row[start - 1]:
        start += 1
    while start < last:
        i, end, previous, ascending, loops = row[start], start, -1, True, False
        while end < len(row) and row[end] == i:
            j = col[end]
            ascending, loops, previous = ascending & (j > previous), loops | (j == i), j
            mixed = _mix(np.uint64(min(i, j) << 32 | max(i, j)))
            if len(bits):
                mixed = _mix(mixed ^ bits[end])
            digest += mixed if i < j else np.uint64(0) - mixed
            end += 1
        if loops or (end < len(row) and row[end] < i):
            return False, False, digest
        if not ascending:
            ordered = False
            for entry in range(start, end):
                if seen_in[col[entry]] == i + 1:
                    return False, False, digest
                seen_in[col[entry]] = i + 1
        row_ends[i + 1], start = end, end
    return True, ordered, digest


@kernel
def pair_weight(total: float, directions: int) -> float:
    """The mean over the directions that a pair was listed in, each of which is a bit."""
    return total / 2 if directions == 3 else total


@kernel
def _bucket(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, num_nodes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """A counting sort by row, then a merge within each row. An empty `weight` stands for ones."""
    starts = np.zeros(num_nodes + 2, np.int64)
    for e in range(len(row)):
        starts[row[e] + 2] += row[e] != col[e]
        starts[col[e] + 2] += row[e] != col[e]
    for i in range(num_nodes):
        starts[i + 2] += starts[i + 1]
    tagged = np.empty(starts[-1], np.uint32)  # A column, and a last bit that marks the mirrored copy.
    listed = np.empty(starts[-1] if len(weight) else 0)
    for e in range(len(row)):
        i, j = row[e], col[e]
        if i != j:
            tagged[starts[i + 1]], tagged[starts[j + 1]] = 2 * j, 2 * i + 1
            if len(weight):
                listed[starts[i + 1]] = listed[starts[j + 1]] = weight[e]
            starts[i + 1] += 1
            starts[j + 1] += 1
    rowptr, out_col, out = (
        np.zeros(num_nodes + 1, np.int64),
        np.empty(len(tagged), np.int64),
        np.empty(len(tagged)),
    )
    total, directions = np.zeros(num_nodes), np.zeros(num_nodes, np.uint8)
    size, all_ones = 0, True
    for i in range(num_nodes):
        for entry in range(starts[i], starts[i + 1]):
            j = tagged[entry] >> 1
            total[j] += listed[entry] if len(weight) else 1.0
            directions[j] |= 1 << (tagged[entry] & 1)
        for entry in range(starts[i], starts[i + 1]):
            j = tagged[entry] >> 1
            if total[j] > 0:
                out_col[size], out[size] = j, pair_weight(total[j], directions[j])
                all_ones &= out[size] == 1
                size += 1
            total[j], directions[j] = 0, 0
        rowptr[i + 1] = size
    return rowptr, out_col[:size], out[:size], all_ones
