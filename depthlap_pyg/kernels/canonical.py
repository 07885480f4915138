"""A threaded counting sort for edges in any order. `canonical.bucket` is its plain and general twin."""

import numpy as np
import torch
from torch import Tensor

from .compiler import inlined, kernel, leaf
from .prefetch import prefetch
from .threads import over_rows

Csr = tuple[Tensor, Tensor, Tensor | None]
_LOOK_AHEAD = 16
_STRIDE = 1024  # Edges that stay in the cache between passes.


def dealt(row: Tensor, col: Tensor, weight: Tensor | None, values: np.ndarray, num_nodes: int) -> Csr | None:
    """None unless each pair is listed once, or each once in both directions: nothing is merged here."""
    ends, work = (row.numpy(), col.numpy()), 4 * len(row)
    shares = over_rows(_tally, *ends, values.view(np.uint64), num_nodes, rows=len(row), work=work)
    firsts, tallies, loops, digests = zip(*shares, strict=True)
    if any(loops):
        return None
    mirrored = sum(map(int, digests)) % 2**64 != 0
    cursors = np.stack([tally[0] + tally[1] if mirrored else tally[0] for tally in tallies]).astype(np.int64)
    rowptr = _cursors(cursors)
    narrow, out = np.empty(rowptr[-1], np.int32), np.empty(rowptr[-1] if len(values) else 0)

    def deal(first: int, last: int) -> None:
        _deal(*ends, values, mirrored, cursors[firsts.index(first)], narrow, out, first, last)

    over_rows(deal, rows=len(row), work=work)
    wide = np.empty(len(narrow), np.int64)
    if not all(over_rows(_widen_distinct, rowptr, narrow, wide, rows=num_nodes, work=work, rowptr=rowptr)):
        return None
    weight = None if weight is None else torch.from_numpy(out).to(weight.dtype)
    return torch.from_numpy(rowptr), torch.from_numpy(wide), weight


@inlined
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def signed_hash(i: int, j: int, bits: np.ndarray, entry: int) -> np.uint64:
    """An edge's and its mirror image's add up to 0."""
    mixed = _mix(np.uint64(min(i, j) << 32 | max(i, j)))
    if len(bits):
        mixed = _mix(mixed ^ bits[entry])
    return mixed * np.uint64(2 * (i < j) - 1)


@kernel
def _tally(
    row: np.ndarray, col: np.ndarray, bits: np.ndarray, num_nodes: int, first: int, last: int
) -> tuple[int, np.ndarray, bool, np.uint64]:
    """Of some edges: its start, each node's count at either end, any loops, the sum of hashes."""
    tally, loops, digest = np.zeros((2, num_nodes), np.uint32), False, np.uint64(0)
    for e in range(np.uint64(first), np.uint64(last)):
        tally[0, np.uint64(row[e])] += 1
        tally[1, np.uint64(col[e])] += 1
        loops |= row[e] == col[e]
        digest += signed_hash(row[e], col[e], bits, e)
    return first, tally, loops, digest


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
    for turn in range(1 + mirrored):
        own, other = (col, row) if turn else (row, col)
        for e in range(first, last):
            prefetch(cursor, own[min(e + 2 * _LOOK_AHEAD, last - 1)])
            prefetch(out_col, cursor[np.uint64(own[min(e + _LOOK_AHEAD, last - 1)])])
            slot = np.uint64(cursor[np.uint64(own[e])])
            cursor[np.uint64(own[e])], out_col[slot] = slot + np.uint64(1), other[e]
            if len(weight):
                out[slot] = weight[e]


@kernel
def _widen_distinct(rowptr: np.ndarray, narrow: np.ndarray, wide: np.ndarray, first: int, last: int) -> bool:
    """Copy some rows' columns, and say whether each row's are distinct."""
    seen_in, distinct = np.zeros(len(rowptr), np.int32), True
    for i in range(first, last):
        for entry in range(np.uint64(rowptr[i]), np.uint64(rowptr[i + 1])):
            j = wide[entry] = np.uint32(narrow[entry])
            distinct &= seen_in[j] != i + 1
            seen_in[j] = i + 1
    return distinct


@kernel
def scan(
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
