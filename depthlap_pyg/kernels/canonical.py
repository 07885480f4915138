"""From edges to symmetric CSR, by recognising it or by a counting sort. The twin is `sorting.by_sorting`."""

import numpy as np
import torch
from torch import Tensor

from .compiler import helper, inlined, kernel, leaf
from .prefetch import prefetch
from .threads import over_rows

Csr = tuple[Tensor, Tensor, Tensor | None]
_LOOK_AHEAD = 16
_STRIDE = 1024  # Edges that stay in the cache between passes.


def canonical(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Csr, bool]:
    """The matrix, and whether each row's columns are in order."""
    row, col = row.contiguous(), col.contiguous()
    values = np.empty(0) if weight is None else weight.double().contiguous().numpy()
    if len(row) % 2 == 0 and values.all():
        rowptr = np.zeros(num_nodes + 1, np.int64)
        arrays = row.numpy(), col.numpy(), values.view(np.uint64), rowptr
        shares = over_rows(_scan, *arrays, rows=len(row), work=4 * len(row))
        valid, ordered, digests = zip(*shares, strict=True)
        if all(valid) and sum(map(int, digests)) % 2**64 == 0:
            return (torch.from_numpy(np.maximum.accumulate(rowptr, out=rowptr)), col, weight), all(ordered)
    rowptr, others, values = _dealt(row.numpy(), col.numpy(), values, num_nodes)
    dtype = torch.float32 if weight is None else weight.dtype
    weight = None if weight is None and (values == 1).all() else torch.from_numpy(values).to(dtype)
    return (torch.from_numpy(rowptr), torch.from_numpy(others), weight), False


def _dealt(row: np.ndarray, col: np.ndarray, values: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
    work = 4 * len(row)
    shares = over_rows(_tally, row, col, values.view(np.uint64), num_nodes, rows=len(row), work=work)
    firsts, tallies, digests = zip(*shares, strict=True)
    mirrored = sum(map(int, digests)) % 2**64 != 0  # If not, the list has both directions already.
    cursors = np.stack([tally[0] + tally[1] if mirrored else tally[0] for tally in tallies]).astype(np.int64)
    rowptr = _cursors(cursors)
    tagged, out = np.empty(rowptr[-1], np.uint32), np.empty(rowptr[-1] if len(values) else 0)

    def deal(first: int, last: int) -> None:
        _deal(row, col, values, mirrored, cursors[firsts.index(first)], tagged, out, first, last)

    over_rows(deal, rows=len(row), work=work)
    wide = np.empty(len(tagged), np.int64)
    distinct = over_rows(_widen_distinct, rowptr, tagged, wide, rows=num_nodes, work=work, rowptr=rowptr)
    return (rowptr, wide, out) if all(distinct) and values.all() else _merged(rowptr, tagged, out, wide)


@inlined
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def _signed_hash(i: int, j: int, bits: np.ndarray, entry: int) -> np.uint64:
    """An edge's and its mirror image's add up to 0."""
    mixed = _mix(np.uint64(min(i, j) << 32 | max(i, j)))
    if len(bits):
        mixed = _mix(mixed ^ bits[entry])
    return mixed * np.uint64((i < j) - (j < i))


@kernel
def _tally(
    row: np.ndarray, col: np.ndarray, bits: np.ndarray, num_nodes: int, first: int, last: int
) -> tuple[int, np.ndarray, np.uint64]:
    """Of some edges: their start, each node's count at either end, and the sum of their hashes."""
    tally, digest = np.zeros((2, num_nodes), np.uint32), np.uint64(0)
    for e in range(np.uint64(first), np.uint64(last)):
        tally[0, np.uint64(row[e])] += 1
        tally[1, np.uint64(col[e])] += 1
        digest += _signed_hash(row[e], col[e], bits, e)
    return first, tally, digest


@kernel
def _cursors(counts: np.ndarray) -> np.ndarray:
    """Turn each share's count for each row into where it writes that row. Returns the rows' pointers."""
    rowptr = np.zeros(counts.shape[1] + 1, np.int64)
    for i in range(counts.shape[1]):
        end = rowptr[i]
        for share in range(len(counts)):
            counts[share, i], end = end, end + counts[share, i]
        rowptr[i + 1] = end
    return rowptr


@kernel
def _deal(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, mirrored: bool, cursor: np.ndarray,
    out_col: np.ndarray, out: np.ndarray, first: int, last: int,
) -> None:  # fmt: skip
    """`out_col` gets tagged columns: twice the column, plus 1 for a mirrored copy."""
    for turn in range(1 + mirrored):
        own, other = (col, row) if turn else (row, col)
        for e in range(first, last):
            prefetch(cursor, own[min(e + 2 * _LOOK_AHEAD, last - 1)])
            prefetch(out_col, cursor[np.uint64(own[min(e + _LOOK_AHEAD, last - 1)])])
            slot = np.uint64(cursor[np.uint64(own[e])])
            cursor[np.uint64(own[e])], out_col[slot] = slot + np.uint64(1), 2 * other[e] + turn
            if len(weight):
                out[slot] = weight[e]


@kernel
def _widen_distinct(rowptr: np.ndarray, tagged: np.ndarray, wide: np.ndarray, first: int, last: int) -> bool:
    """Copy some rows' columns, and say whether they hold no repeat and no loop."""
    seen_in, distinct = np.zeros(len(rowptr), np.int32), True
    for i in range(first, last):
        for entry in range(np.uint64(rowptr[i]), np.uint64(rowptr[i + 1])):
            j = wide[entry] = np.uint32(tagged[entry] >> 1)
            distinct &= (seen_in[j] != i + 1) & (j != i)
            seen_in[j] = i + 1
    return distinct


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
            digest += _signed_hash(row[e], col[e], bits, e)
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


@helper
def bucket(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, wants_all: np.ndarray, skipped: int
) -> tuple[np.ndarray, ...]:
    """`_dealt` for a kernel to call. An empty `weight` stands for ones.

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
    tagged = np.empty(rowptr[-1], np.uint32)
    out = np.empty(len(tagged) if len(weight) else 0)
    for e in range(len(row)):
        for i, j, mirrored in ((row[e], col[e], 0), (col[e], row[e], 1)):
            if (j >= skipped) | wants_all[u(i)]:
                slot = u(cursor[u(i)])
                tagged[slot], cursor[u(i)] = 2 * j + mirrored, slot + u(1)
                if len(weight):
                    out[slot] = weight[e]
    return _merged(rowptr[:-1], tagged, out, tagged)


@kernel
def _merged(
    rowptr: np.ndarray, tagged: np.ndarray, weight: np.ndarray, out_col: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Add up each row's repeats, average both directions, and drop loops and zeros. It can work in place."""
    size, u, cursor = len(rowptr) - 1, np.uint64, rowptr[1:]
    out = weight if len(weight) else np.empty(len(tagged))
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
    return rowptr, out_col[:kept], out[:kept]
