"""From a list of edges to symmetric CSR: recognise it, bucket it on a CPU, or sort it anywhere.

Repeats in one direction add up, a pair's weight is the mean over the directions listed, and self-loops are
dropped. So are pairs of weight 0, unless they need a gradient.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels.canonical import Csr, dealt, signed_hash
from ..kernels.compiler import kernel, leaf, uses_kernels
from ..kernels.threads import over_rows
from ..utils.waits import ids_of
from .csr import pointers

_FEWEST_TO_DEAL = 50_000  # Fewer edges would not repay compiling its kernels.
_STRIDE = 1024  # Edges that stay in the cache between passes.
_LOOP = (2**31 - 1) << 32  # The sort key of a self-loop, after all others. `pad` needs it exact as a float.


def canonical(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Csr, bool]:
    """The matrix, and whether each row's columns are in order."""
    if not uses_kernels(row.device.type) or (weight is not None and weight.requires_grad):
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
    if len(row) >= _FEWEST_TO_DEAL and values.all() and (csr := dealt(row, col, weight, values, num_nodes)):
        return csr, False
    rowptr, merged, values = bucket(row.numpy(), col.numpy(), values, np.ones(num_nodes, bool), 0)
    dtype = torch.float32 if weight is None else weight.dtype
    weight = None if weight is None and (values == 1).all() else torch.from_numpy(values).to(dtype)
    return (torch.from_numpy(rowptr), torch.from_numpy(merged), weight), False


def by_sorting(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> Csr:
    """On any device, and with gradients to the weights."""
    # Each edge goes to both of its rows. The key's last bit tells the mirrored copy from the listed one.
    key = torch.cat([row << 32 | col << 1, col << 32 | row << 1 | 1])
    key, order = key.masked_fill_((row == col).repeat(2), _LOOP).sort()
    following = pad(key[1:], (0, min(1, len(key))), value=_LOOP)
    last, repeated = ids_of((key ^ following) > 1, (key == following) & (key != _LOOP))
    pair = key[last] >> 1
    if weight is not None or len(repeated):
        first = pad(last + 1, (1, 0))[:-1]
        directions = 1 + key[last] - key[first]
        if weight is None:
            weight = (1 + last - first).float() / directions
        else:
            slot = torch.searchsorted(
                last, torch.arange(len(key), device=key.device)
            )  # Loops go past the end.
            total = weight.new_zeros(len(pair) + 1, dtype=torch.float64)
            weight = (total.index_add(0, slot, weight.repeat(2)[order].double())[:-1] / directions).to(weight)
            if not weight.requires_grad:
                (positive,) = ids_of(weight > 0)
                pair, weight = pair[positive], weight[positive]
    return pointers(pair >> 31, num_nodes), pair & (2**31 - 1), weight


@kernel
def _scan(
    row: np.ndarray, col: np.ndarray, bits: np.ndarray, row_ends: np.ndarray, first: int, last: int
) -> tuple[bool, bool, np.uint64]:
    """For the rows that start in a share: whether they come in order without loops or repeats, whether their
    columns do too, and a digest in which an edge and its mirror image cancel.

    An asymmetric list cancels with a chance of 2^-64. An exact test would cost a cache miss per edge.
    """
    first, last = _row_start(row, first), _row_start(row, last)
    digest, falls, unordered, loops = np.uint64(0), 0, 0, 0
    for start in range(first, last, _STRIDE):  # Each loop is simple enough to run without branches.
        end = min(start + _STRIDE, last)
        for e in range(np.uint64(max(start, 1)), np.uint64(end)):
            before = e - np.uint64(1)
            falls += row[e] < row[before]
            unordered += (row[e] << 32 | col[e]) <= (row[before] << 32 | col[before])
        for e in range(np.uint64(start), np.uint64(end)):
            loops += row[e] == col[e]
            digest += signed_hash(row[e], col[e], bits, e)
        if falls or loops:
            return False, False, digest
        for e in range(np.uint64(start), np.uint64(end)):
            row_ends[np.uint64(row[e] + 1)] = e + np.uint64(1)
    if unordered:
        seen_in = np.zeros(len(row_ends), np.int32)
        for e in range(np.uint64(first), np.uint64(last)):
            if seen_in[col[e]] == row[e] + 1:
                return False, False, digest
            seen_in[col[e]] = row[e] + 1
    return True, not unordered, digest


@leaf
def _row_start(row: np.ndarray, entry: int) -> int:
    """The first entry from this one on that begins a row."""
    while 0 < entry < len(row) and row[entry] == row[entry - 1]:
        entry += 1
    return entry


@kernel
def bucket(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, wants_all: np.ndarray, skipped: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort by row, then a merge within each row. An empty `weight` stands for ones.

    A node that `wants_all` does not mark gets no entries for the first `skipped` nodes.
    """
    size, u = len(wants_all), np.uint64  # An unsigned index needs no check for counting from the end.
    rowptr = np.zeros(size + 2, np.int64)
    counts, cursor = rowptr[2:], rowptr[1:]
    for e in range(len(row)):
        for i, j in ((row[e], col[e]), (col[e], row[e])):
            if (j >= skipped) | wants_all[u(i)]:
                counts[u(i)] += 1
    for i in range(size):
        counts[i] += cursor[i]
    tagged = np.empty(rowptr[-1], np.uint32)  # A column, and a last bit that marks the mirrored copy.
    out_col, out = np.empty(len(tagged), np.int64), np.empty(len(tagged))
    for e in range(len(row)):
        for i, j, mirrored in ((row[e], col[e], 0), (col[e], row[e], 1)):
            if (j >= skipped) | wants_all[u(i)]:
                slot = u(cursor[u(i)])
                tagged[slot], cursor[u(i)] = 2 * j + mirrored, slot + u(1)
                if len(weight):
                    out[slot] = weight[e]
    total, directions, kept, start = np.zeros(size), np.zeros(size, np.uint8), u(0), u(0)
    for i in range(size):
        end = u(cursor[i])
        for entry in range(start, end):
            total[u(tagged[entry] >> 1)] += out[entry] if len(weight) else 1.0
            directions[u(tagged[entry] >> 1)] |= 1 << (tagged[entry] & 1)
        for entry in range(start, end):
            other = u(tagged[entry] >> 1)
            out_col[kept], out[kept] = other, total[other] * (0.5 if directions[other] == 3 else 1.0)
            kept += u((other != u(i)) & (total[other] > 0))
            total[other], directions[other] = 0, 0
        start, cursor[i] = end, kept
    return rowptr[:-1], out_col[:kept], out[:kept]
