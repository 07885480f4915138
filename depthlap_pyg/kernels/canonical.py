"""From an edge list to the canonical symmetric CSR matrix. The plain twin is `sorting.by_sorting`.

In that matrix, repeats in one direction add up, a pair's weight is the mean over the directions listed, and
there are no loops and no zeros. A list that is canonical already is recognised, and any other goes through a
counting sort.

An empty array of weights stands for ones. Indices are cast to `uint64`, since Numba checks a signed one for
counting from the end. A *share* is the range of edges, `first` to `last`, that one thread takes.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from .compiler import helper, inlined, kernel, leaf
from .prefetch import prefetch
from .threads import over_rows

Csr = tuple[Tensor, Tensor, Tensor | None]  # Row pointers, columns, and weights unless all are 1.
_CsrArrays = tuple[ndarray, ndarray, ndarray]

_LOOK_AHEAD = 16  # Edges between asking for memory and needing it.
_STRIDE = 1024  # Edges that stay in the cache between passes.
_WORK_PER_EDGE = 4  # In the units of `over_rows`.

# While edges are sorted, a column is *tagged*: doubled, plus 1 if the entry mirrors an edge that was listed.
_BOTH_DIRECTIONS = 0b11  # A bit for each of the two tags.


def canonical(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Csr, bool]:
    """Return the canonical matrix of the edges from `row` to `col`, and whether each row's columns rise.

    `row`, `col` and `weight` are [edges]. If they are canonical already, the matrix shares their memory.
    """
    col = col.contiguous()
    sources = row.contiguous().numpy()
    targets = col.numpy()
    values = np.empty(0) if weight is None else weight.double().contiguous().numpy()
    recognised = _recognise(sources, targets, values, num_nodes)
    if recognised is not None:
        return (torch.from_numpy(recognised.rowptr), col, weight), recognised.columns_rise

    rowptr, sorted_col, values = _counting_sort(sources, targets, values, num_nodes)
    if weight is not None:
        weight = torch.from_numpy(values).to(weight.dtype)
    elif not (values == 1).all():  # Some edges were repeated.
        weight = torch.from_numpy(values).float()
    return (torch.from_numpy(rowptr), torch.from_numpy(sorted_col), weight), False


class _Recognised(NamedTuple):
    rowptr: ndarray
    columns_rise: bool  # Within each row.


def _recognise(row: ndarray, col: ndarray, weight: ndarray, num_nodes: int) -> _Recognised | None:
    """Return the row pointers of edges that are a canonical matrix as they stand, and None for any others."""
    if len(row) % 2 or not weight.all():
        return None
    row_ends = np.zeros(num_nodes + 1, np.int64)
    work = _WORK_PER_EDGE * len(row)
    shares = over_rows(_scan, row, col, weight.view(uint64), row_ends, rows=len(row), work=work)
    are_valid, columns_rise, digests = zip(*shares, strict=True)
    if not all(are_valid) or not _cancel(digests):
        return None
    rowptr = np.maximum.accumulate(row_ends, out=row_ends)  # An empty row ends where the one before it does.
    return _Recognised(rowptr, all(columns_rise))


def _cancel(digests: tuple[uint64, ...]) -> bool:
    """Whether sums of `_signed_hash` add up to 0, which shows that every edge's mirror image is listed.

    An asymmetric list cancels with a chance of 2^-64. An exact test would cost a cache miss per edge.
    """
    return sum(map(int, digests)) % 2**64 == 0


@inlined
def _mix(value: uint64) -> uint64:
    """Scatter the bits of a number, by the finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    value = (value ^ (value >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> uint64(27))) * uint64(0x94D049BB133111EB)
    return value ^ (value >> uint64(31))


@inlined
def _signed_hash(i: int, j: int, weight_bits: ndarray, edge: int) -> uint64:
    """Hash the edge from i to j and its weight, so that its mirror image has the negative hash."""
    mixed = _mix(uint64(min(i, j) << 32 | max(i, j)))
    if len(weight_bits):
        mixed = _mix(mixed ^ weight_bits[edge])
    sign = (i < j) - (j < i)
    return mixed * uint64(sign)


@kernel
def _scan(
    row: ndarray, col: ndarray, weight_bits: ndarray, row_ends: ndarray, first: int, last: int
) -> tuple[bool, bool, uint64]:
    """Check the rows that start in a share, and write where each ends to `row_ends`, [nodes + 1].

    Returns whether those rows come in order and have no loop or repeat, whether their columns rise too, and
    the sum of their edges' hashes.
    """
    first = _row_start(row, first)
    last = _row_start(row, last)
    digest = uint64(0)
    falling_rows = 0
    unordered = 0
    loops = 0
    for start in range(first, last, _STRIDE):  # Each loop inside is simple enough to run without branches.
        end = min(start + _STRIDE, last)
        for edge in range(uint64(max(start, 1)), uint64(end)):
            before = edge - uint64(1)
            falling_rows += row[edge] < row[before]
            unordered += (row[edge] << 32 | col[edge]) <= (row[before] << 32 | col[before])
        for edge in range(uint64(start), uint64(end)):
            loops += row[edge] == col[edge]
            digest += _signed_hash(row[edge], col[edge], weight_bits, edge)
        if falling_rows or loops:
            return False, False, digest
        for edge in range(uint64(start), uint64(end)):  # A row's last edge writes last.
            row_ends[uint64(row[edge] + 1)] = edge + uint64(1)
    if unordered:  # Then a row may repeat a column.
        seen_in = np.zeros(len(row_ends), np.int32)  # For each column, 1 + the last row that had it.
        for edge in range(uint64(first), uint64(last)):
            if seen_in[col[edge]] == row[edge] + 1:
                return False, False, digest
            seen_in[col[edge]] = row[edge] + 1
    return True, not unordered, digest


@leaf
def _row_start(row: ndarray, edge: int) -> int:
    """Return the first place, from `edge` on, at which the value of `row` changes, or else its end."""
    while 0 < edge < len(row) and row[edge] == row[edge - 1]:
        edge += 1
    return edge


def _counting_sort(row: ndarray, col: ndarray, weight: ndarray, num_nodes: int) -> _CsrArrays:
    """Return the canonical matrix of any edges, with each row's columns in no particular order."""
    num_edges = len(row)
    work = _WORK_PER_EDGE * num_edges
    shares = over_rows(_tally, row, col, weight.view(uint64), num_nodes, rows=num_edges, work=work)
    share_starts, tallies, digests = zip(*shares, strict=True)
    adds_mirrors = not _cancel(digests)  # If they cancel, the list has both directions already.
    counts = [as_source + as_target if adds_mirrors else as_source for as_source, as_target in tallies]
    cursors = np.stack(counts).astype(np.int64)
    rowptr = _counts_to_cursors(cursors)

    num_entries = rowptr[-1]
    tagged = np.empty(num_entries, np.uint32)  # Scattered writes are quicker in half the memory.
    sorted_weight = np.empty(num_entries if len(weight) else 0)

    def deal(first: int, last: int) -> None:
        cursor = cursors[share_starts.index(first)]
        _deal(row, col, weight, adds_mirrors, cursor, tagged, sorted_weight, first, last)

    over_rows(deal, rows=num_edges, work=work)
    sorted_col = np.empty(num_entries, np.int64)
    are_distinct = over_rows(_untag, rowptr, tagged, sorted_col, rows=num_nodes, work=work, rowptr=rowptr)
    if all(are_distinct) and weight.all():
        return rowptr, sorted_col, sorted_weight
    return _merged(rowptr, tagged, sorted_weight, sorted_col)


@kernel
def _tally(
    row: ndarray, col: ndarray, weight_bits: ndarray, num_nodes: int, first: int, last: int
) -> tuple[int, ndarray, uint64]:
    """Return a share's start, how often each node is a source and a target in it, and the sum of its hashes.

    The counts are [2, nodes].
    """
    tally = np.zeros((2, num_nodes), np.uint32)
    digest = uint64(0)
    for edge in range(uint64(first), uint64(last)):
        tally[0, uint64(row[edge])] += 1
        tally[1, uint64(col[edge])] += 1
        digest += _signed_hash(row[edge], col[edge], weight_bits, edge)
    return first, tally, digest


@kernel
def _counts_to_cursors(counts: ndarray) -> ndarray:
    """Replace each share's count of entries in each row, [shares, nodes], by the place of its first one.

    Returns the row pointers, [nodes + 1].
    """
    num_nodes = counts.shape[1]
    rowptr = np.zeros(num_nodes + 1, np.int64)
    for node in range(num_nodes):
        place = rowptr[node]
        for share in range(len(counts)):
            count = counts[share, node]
            counts[share, node] = place
            place += count
        rowptr[node + 1] = place
    return rowptr


@kernel
def _deal(
    row: ndarray, col: ndarray, weight: ndarray, adds_mirrors: bool, cursor: ndarray,
    tagged: ndarray, out_weight: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    """Write each edge of a share to its row in `tagged` and `out_weight`, and its mirror image if asked.

    `cursor`, [nodes], has the place for each row's next entry, and moves on.
    """
    for is_mirror in range(1 + adds_mirrors):
        own = col if is_mirror else row
        other = row if is_mirror else col
        for edge in range(first, last):
            # An edge's cursor must have arrived before the place that it names can be asked for.
            prefetch(cursor, own[min(edge + 2 * _LOOK_AHEAD, last - 1)])
            prefetch(tagged, cursor[uint64(own[min(edge + _LOOK_AHEAD, last - 1)])])
            node = uint64(own[edge])
            slot = uint64(cursor[node])
            cursor[node] = slot + uint64(1)
            tagged[slot] = 2 * other[edge] + is_mirror
            if len(weight):
                out_weight[slot] = weight[edge]


@kernel
def _untag(rowptr: ndarray, tagged: ndarray, out_col: ndarray, first: int, last: int) -> bool:
    """Write the plain columns of the rows `first` to `last`. Returns whether they have no repeat or loop."""
    seen_in = np.zeros(len(rowptr), np.int32)  # For each column, 1 + the last row that had it.
    are_distinct = True
    for node in range(first, last):
        for entry in range(uint64(rowptr[node]), uint64(rowptr[node + 1])):
            other = np.uint32(tagged[entry] >> 1)
            out_col[entry] = other
            are_distinct &= (seen_in[other] != node + 1) & (other != node)
            seen_in[other] = node + 1
    return are_distinct


@kernel
def _merged(rowptr: ndarray, tagged: ndarray, weight: ndarray, out_col: ndarray) -> _CsrArrays:
    """Return the canonical matrix of rows with `tagged` columns, which may have repeats, loops and zeros.

    `rowptr` and `weight` are overwritten, and the columns go to `out_col`, which may be `tagged` itself.
    """
    num_nodes = len(rowptr) - 1
    row_ends = rowptr[1:]
    out_weight = weight if len(weight) else np.empty(len(tagged))
    # Of the row at hand, by column. Both are all zero again after each row.
    total = np.zeros(num_nodes)
    directions = np.zeros(num_nodes, np.uint8)
    num_kept = uint64(0)
    start = uint64(0)
    for node in range(num_nodes):
        end = uint64(row_ends[node])
        for entry in range(start, end):
            other = uint64(tagged[entry] >> 1)
            direction = 1 << (tagged[entry] & 1)
            total[other] += out_weight[entry] if len(weight) else 1.0
            directions[other] |= direction
        for entry in range(start, end):
            other = uint64(tagged[entry] >> 1)
            mean = total[other] * (0.5 if directions[other] == _BOTH_DIRECTIONS else 1.0)
            # Writing first and then deciding avoids a hard-to-predict branch.
            out_col[num_kept] = other
            out_weight[num_kept] = mean
            num_kept += uint64((other != uint64(node)) & (total[other] > 0))
            total[other] = 0  # So a repeat is not kept.
            directions[other] = 0
        row_ends[node] = num_kept
        start = end
    return rowptr, out_col[:num_kept], out_weight[:num_kept]


@helper
def bucket(row: ndarray, col: ndarray, weight: ndarray, wants_all: ndarray, skipped: int) -> _CsrArrays:
    """Return the canonical matrix of a few edges, as row pointers, columns and weights, inside a kernel.

    A node that the mask `wants_all`, [nodes], does not mark gets no entries for the first `skipped` nodes.
    """
    num_nodes = len(wants_all)
    # Three views, each one place on from the last. A row's count becomes the next one's cursor, and a cursor
    # that has passed over its row has become the next one's pointer.
    pointers = np.zeros(num_nodes + 2, np.int64)
    rowptr = pointers[:-1]
    cursor = pointers[1:]
    counts = pointers[2:]
    for edge in range(len(row)):
        for node, other in ((row[edge], col[edge]), (col[edge], row[edge])):
            if (other >= skipped) | wants_all[uint64(node)]:
                counts[uint64(node)] += 1
    for node in range(num_nodes):
        counts[node] += cursor[node]

    num_entries = pointers[-1]
    tagged = np.empty(num_entries, np.uint32)
    sorted_weight = np.empty(num_entries if len(weight) else 0)
    for edge in range(len(row)):
        for node, other, is_mirror in ((row[edge], col[edge], 0), (col[edge], row[edge], 1)):
            if (other >= skipped) | wants_all[uint64(node)]:
                slot = uint64(cursor[uint64(node)])
                cursor[uint64(node)] = slot + uint64(1)
                tagged[slot] = 2 * other + is_mirror
                if len(weight):
                    sorted_weight[slot] = weight[edge]
    return _merged(rowptr, tagged, sorted_weight, tagged)
