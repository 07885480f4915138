"""The sparse product, with the scaling around it. Its plain twin is `Backend.weighted_product`.

A program sums a few rows. So that a hub holds up no program, the entries are cut into pieces of equal size,
and a first launch sums each piece that lies wholly inside one row. That needs no plan, and so no wait for the
device. There are no atomics, and so a result repeats bit for bit.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, blocks_for, power_of_two, run

LONGEST_SUM = 64  # The most terms that are added up one after another in float32.
WIDEST_TILE = 128  # In columns.
TILE_NUMBERS = 128  # A program's rows times its columns,
MOST_TILE_ROWS = 16  # but no more rows than this, since all wait for the longest.
_WARPS = 1  # More would have to wait for each other.
_AT_ONCE = 4  # Entries of each row that are loaded together.
_PROBES = 16  # Rows that a search for a piece's row looks at together.

# The entries in a piece. A small matrix takes as long as its longest sum, so its pieces are short. For a
# large one, room for their sums counts more. A tiny one is not cut, which saves a launch.
_MOST_UNCUT = 2**14
_MOST_FOR_SHORT_PIECES = 2**22
_SHORT_PIECE = 32
_LONG_PIECE = 128


class Csr(NamedTuple):
    """A sparse matrix as contiguous tensors. Without `weight`, every entry is 1."""

    rowptr: Tensor
    col: Tensor
    weight: Tensor | None


def product(
    matrix: Csr,
    x: Tensor,
    out: Tensor,
    *,
    rows: Tensor | None = None,
    factor: Tensor | None = None,
    scale: Tensor | None = None,
    base: Tensor | None = None,
    base_scale: Tensor | None = None,
) -> list[Launch]:
    """The launches that set `out` to `scale * (matrix[rows] @ (factor * x)) + base_scale * base`.

    `x`, `base` and `out` are contiguous tables of one width, and `base` may have fewer rows than `out`. The
    others are contiguous vectors. A row of `x` whose factor is 0 is not read, and need not exist.
    """
    height, width = out.shape
    num_entries = matrix.col.numel()
    piece = _piece_for(num_entries)
    num_pieces = num_entries // piece
    piece_sums = out.new_empty(num_pieces, width) if num_pieces else None
    tile_rows, tile_columns = _tile(width)
    across = blocks_for(width, tile_columns)
    shared = (*matrix, factor, x, piece_sums, width, piece, tile_rows, tile_columns, _AT_ONCE)

    launches = []
    if num_pieces:
        grid = blocks_for(num_pieces, tile_rows), across
        launches.append(
            Launch(_sum_pieces, grid, *shared, matrix.rowptr.numel() - 1, num_pieces, _PROBES, warps=_WARPS)
        )
    if height:
        grid = blocks_for(height, tile_rows), across
        base_height = 0 if base is None else len(base)
        for_rows = (rows, scale, base, base_scale, out, height, base_height)
        launches.append(Launch(_sum_rows, grid, *shared, *for_rows, warps=_WARPS))
    return launches


def entry_dots(row: Tensor, col: Tensor, left: Tensor, right: Tensor, out: Tensor) -> None:
    """Set `out[e]` to `left[row[e]] . right[col[e]]`. Its plain twin is `Backend.entry_dots`."""
    width = left.size(1)
    tile_columns = min(power_of_two(width), WIDEST_TILE)
    tile_entries = 16 * TILE_NUMBERS // tile_columns
    grid = blocks_for(len(col), tile_entries), 1
    run([Launch(_entry_dots, grid, row, col, left, right, out, len(col), width, tile_entries, tile_columns)])


def _piece_for(num_entries: int) -> int:
    """The entries in one piece of a matrix with so many. For a tiny one it is more than all: it has none."""
    if num_entries <= _MOST_UNCUT:
        return 2 * _MOST_UNCUT
    return _SHORT_PIECE if num_entries <= _MOST_FOR_SHORT_PIECES else _LONG_PIECE


def _tile(width: int) -> tuple[int, int]:
    """How many rows and columns one program sums, of a table of this `width`."""
    columns = min(power_of_two(width), WIDEST_TILE)
    return min(TILE_NUMBERS // columns, MOST_TILE_ROWS), columns


@triton.jit
def _entry_rows(col, weight, factor, x, entry, is_real, column, WIDTH: tl.constexpr):
    """The weighted rows of x that a [rows, entries] tile names, as [rows, entries, columns]."""
    node = tl.load(col + entry, is_real, 0).to(tl.int64)
    if factor is not None:
        node_factor = tl.load(factor + node, is_real, 0)
        is_real = is_real & (node_factor != 0)
    is_read = is_real[:, :, None] & (column < WIDTH)
    values = tl.load(x + node[:, :, None] * WIDTH + column, is_read, 0)
    if factor is not None:
        values *= node_factor[:, :, None]
    if weight is not None:
        values *= tl.load(weight + entry, is_real, 0)[:, :, None]
    return values


@triton.jit(do_not_specialize=["num_rows", "num_pieces"])
def _sum_pieces(
    rowptr, col, weight, factor, x, piece_sums,
    WIDTH: tl.constexpr, PIECE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr, num_rows, num_pieces, PROBES: tl.constexpr,
):  # fmt: skip
    """Sum each piece that lies inside one row. The others' sums are not written."""
    piece = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start = piece * PIECE

    # Search for the row that holds the piece's first entry. It is one of `span` rows from `row` on.
    row = tl.zeros([ROWS], tl.int64)
    span = num_rows
    while span > 1:
        span = tl.cdiv(span, PROBES)
        probe = row[:, None] + span * tl.arange(0, PROBES)
        is_passed = (probe < num_rows) & (tl.load(rowptr + probe, probe < num_rows, 0) <= start[:, None])
        row = tl.max(tl.where(is_passed, probe, 0), 1)
    is_inside = (piece < num_pieces) & (tl.load(rowptr + row + 1) >= start + PIECE)

    total = tl.zeros([ROWS, AT_ONCE, COLUMNS], tl.float32)
    for done in range(0, tl.max(tl.where(is_inside, PIECE, 0)), AT_ONCE):
        entry = start[:, None] + done + tl.arange(0, AT_ONCE)
        is_real = tl.broadcast_to(is_inside[:, None], entry.shape)
        total += _entry_rows(col, weight, factor, x, entry, is_real, column, WIDTH)
    is_written = is_inside[:, None] & (column < WIDTH)
    tl.store(piece_sums + piece[:, None] * WIDTH + column, tl.sum(total, 1), is_written)


@triton.jit
def _sums_of_pieces(
    piece_sums, first_piece, num_pieces, column,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, AT_ONCE: tl.constexpr,
):  # fmt: skip
    """For each of some rows, the sum of so many pieces from its first on, as [rows, columns]."""
    total = tl.zeros([ROWS, COLUMNS], tl.float64)  # A hub may have so many that float32 would lose the last.
    for done in range(0, tl.max(num_pieces).to(tl.int32), AT_ONCE):
        nth = done + tl.arange(0, AT_ONCE)[None, :]
        is_read = (nth < num_pieces[:, None])[:, :, None] & (column < WIDTH)
        piece = (first_piece[:, None] + nth)[:, :, None]
        total += tl.sum(tl.load(piece_sums + piece * WIDTH + column, is_read, 0), 1)
    return total.to(tl.float32)


@triton.jit(do_not_specialize=["height", "base_height"])
def _sum_rows(
    rowptr, col, weight, factor, x, piece_sums,
    WIDTH: tl.constexpr, PIECE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr, rows, scale, base, base_scale, out, height, base_height,
):  # fmt: skip
    """Set a tile of `out`, [height, WIDTH], to `scale * (matrix[rows] @ (factor * x)) + base_scale * base`.

    The matrix is `rowptr`, `col` and `weight`. A row's sum comes from its whole pieces, whose sums are in
    `piece_sums`, and from the loose entries before and after them.
    """
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    exists = place < height
    row = place if rows is None else tl.load(rows + place, exists, 0)
    start = tl.load(rowptr + row, exists, 0)
    end = tl.load(rowptr + row + 1, exists, 0)
    first_piece = (start + PIECE - 1) // PIECE
    num_pieces = tl.maximum(end // PIECE - first_piece, 0)
    num_loose = (end - start - num_pieces * PIECE).to(tl.int32)
    num_before = (first_piece * PIECE - start).to(tl.int32)

    # Without pieces a row may be of any length, and too long for float32.
    total = tl.zeros([ROWS, AT_ONCE, COLUMNS], tl.float64 if piece_sums is None else tl.float32)
    for done in range(0, tl.max(num_loose), AT_ONCE):
        loose = done + tl.arange(0, AT_ONCE)[None, :]
        skipped = tl.where(loose < num_before[:, None], 0, num_pieces[:, None] * PIECE)
        entry = start[:, None] + loose + skipped
        total += _entry_rows(col, weight, factor, x, entry, loose < num_loose[:, None], column, WIDTH)
    sums = tl.sum(total, 1).to(tl.float32)
    if piece_sums is not None:
        sums += _sums_of_pieces(piece_sums, first_piece, num_pieces, column, WIDTH, ROWS, COLUMNS, AT_ONCE)

    cell = place[:, None] * WIDTH + column
    if scale is not None:
        sums *= tl.load(scale + place, exists, 0)[:, None]
    if base is not None:
        has_base = place < base_height
        base_rows = tl.load(base + cell, has_base[:, None] & (column < WIDTH), 0)
        sums += tl.load(base_scale + place, has_base, 0)[:, None] * base_rows
    tl.store(out + cell, sums, exists[:, None] & (column < WIDTH))


@triton.jit(do_not_specialize=["num_entries"])
def _entry_dots(
    row, col, left, right, out, num_entries, WIDTH: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr
):
    """Set `out[e]` to the dot product of `left[row[e]]` and `right[col[e]]`, for a tile of entries e."""
    entry = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    exists = entry < num_entries
    left_start = tl.load(row + entry, exists, 0)[:, None] * WIDTH
    right_start = tl.load(col + entry, exists, 0)[:, None] * WIDTH
    total = tl.zeros([ENTRIES, COLUMNS], tl.float32)
    for done in range(0, WIDTH, COLUMNS):
        column = done + tl.arange(0, COLUMNS)
        is_read = exists[:, None] & (column < WIDTH)
        total += tl.load(left + left_start + column, is_read, 0) * tl.load(
            right + right_start + column, is_read, 0
        )
    tl.store(out + entry, tl.sum(total, 1), exists)
