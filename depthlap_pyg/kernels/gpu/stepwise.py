"""Conjugate gradients in six launches a step. `solver.conjugate_gradients` is the plain twin.

It takes Chronopoulos and Gear's form, which needs both of a step's dot products at one time. So one kernel
takes those, and a second does all the rest. Partial sums are added in a fixed order, and so a result repeats
bit for bit.

With the residual r, u = r / diagonal and its *image* M u, a column's *energy* is r . u and its *curvature*
u . M u. A *block* is the rows that one program takes.
"""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, blocks_for, power_of_two, run
from .products import WIDEST_TILE, product
from .system import System

MOST_BLOCKS = 264  # Programs that share the rows: two for each of an H100's processors.
TILE_NUMBERS = 2048
_ALIGNED = 4  # Rows of a multiple of so many numbers are read 16 bytes at a time.


def iterate(system: System, rhs: Tensor, tol: float, max_iter: int) -> tuple[Tensor, float, int]:
    """Solve for a contiguous `rhs`, [unknown, columns]. Returns the solution, its residual and the steps."""
    height, columns = rhs.shape
    width = blocks_for(columns, _ALIGNED) * _ALIGNED
    tile_columns = min(power_of_two(width), WIDEST_TILE)
    tile = (TILE_NUMBERS // tile_columns, tile_columns)
    blocks = min(blocks_for(height, tile[0]), MOST_BLOCKS)
    across = blocks_for(width, tile_columns)
    grid = (blocks, across)

    z = rhs.new_empty(height, width)
    r, sent, image, direction, direction_image = rhs.new_empty(5, height, width)
    partial_sums = rhs.new_empty(3, blocks, width)
    size = rhs.new_empty(columns)
    scales = system.scales
    by_row = (system.diagonal, system.anchor, partial_sums, height)
    tables = (z, direction, direction_image, sent, scales.sent)
    measure = Launch(_dot_products, grid, rhs, rhs, *by_row, columns, *tile)
    start = Launch(_start, grid, r, rhs, size, partial_sums, height, width, columns, *tile, *tables)
    run([measure, start])  # The device is busy while the host prepares the steps.

    # These take r / diagonal to its image under M.
    relayed = rhs.new_empty(len(system.relay), width)
    launches = product(system.forth, sent, relayed, scale=system.relay, base=sent, base_scale=scales.direct)
    launches += product(system.back, relayed, image, scale=scales.pulled, base=r, base_scale=scales.kept)
    shared = (r, image, *by_row, width, *tile)
    launches.append(Launch(_dot_products, grid, *shared))
    # A step reads the last one's energy and length while it writes its own, so two places take turns.
    even, odd = rhs.new_zeros(2, 2, width)
    residuals = rhs.new_empty(2, blocks * across)
    turns = [
        [*launches, Launch(_update, grid, *shared, *tables, before, after, own_residuals, tol)]
        for before, after, own_residuals in zip((even, odd), (odd, even), residuals, strict=True)
    ]

    residual = 1.0
    steps = 0
    while residual > tol and steps < max_iter:
        run(turns[steps % 2])
        steps += 1
        # A wait costs less than a step too many, but solves with one system take about as many steps.
        if steps >= min(system.last_steps, max_iter):
            by_turn = residuals.tolist()
            residual = max(by_turn[(steps - 1) % 2])
            if steps > 1 and max(by_turn[steps % 2]) <= tol:  # The last step has moved nothing.
                steps -= 1
    system.last_steps = steps
    solution = z.mul_(size) if width == columns else z[:, :columns] * size
    return solution, residual, steps


@triton.jit
def larger(largest, values):
    """The larger of each pair. A NaN among the values never counts, so it keeps no solve running."""
    return tl.where(values > largest, values, largest)


@triton.jit(do_not_specialize=["height"])
def _dot_products(
    r, image, diagonal, anchor, partial_sums, height,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write each block's energy, curvature and largest residual to `partial_sums`, [3, blocks, WIDTH]."""
    block = tl.program_id(0)
    num_blocks = tl.num_programs(0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    energy = tl.zeros([ROWS, COLUMNS], tl.float32)
    curvature = tl.zeros([ROWS, COLUMNS], tl.float32)
    largest = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(block * ROWS, height, num_blocks * ROWS):
        row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        cell = row * WIDTH + column
        exists = (row < height) & (column < WIDTH)
        residual = tl.load(r + cell, exists, 0)
        rough = residual / tl.load(diagonal + row, row < height, 1)
        energy += rough * residual
        curvature += rough * tl.load(image + cell, exists, 0)
        largest = larger(largest, tl.abs(residual) / tl.load(anchor + row, row < height, 1))
    own_sums = partial_sums + block * WIDTH + column
    tl.store(own_sums, tl.sum(energy, 0), column < WIDTH)
    tl.store(own_sums + num_blocks * WIDTH, tl.sum(curvature, 0), column < WIDTH)
    tl.store(own_sums + 2 * num_blocks * WIDTH, tl.max(largest, 0), column < WIDTH)


@triton.jit
def _totals(partial_sums, column, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each column's energy, curvature and largest relative residual, from the blocks' shares."""
    num_blocks = tl.num_programs(0)
    energy = tl.zeros([ROWS, COLUMNS], tl.float32)
    curvature = tl.zeros([ROWS, COLUMNS], tl.float32)
    largest = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, num_blocks, ROWS):
        block = first + tl.arange(0, ROWS)[:, None]
        exists = (block < num_blocks) & (column < WIDTH)
        sums = partial_sums + block * WIDTH + column
        energy += tl.load(sums, exists, 0)
        curvature += tl.load(sums + num_blocks * WIDTH, exists, 0)
        largest = larger(largest, tl.load(sums + 2 * num_blocks * WIDTH, exists, 0))
    return tl.sum(energy, 0), tl.sum(curvature, 0), tl.max(largest, 0)


@triton.jit(do_not_specialize=["height"])
def _start(
    r, rhs, sizes, partial_sums, height,
    WIDTH: tl.constexpr, GIVEN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    z, direction, direction_image, sent, sent_scale,
):  # fmt: skip
    """Fill the tables for the first step, with the columns of `rhs`, [height, GIVEN], scaled to size 1.

    `partial_sums` has the dot products of `rhs` with itself. `sizes` gets each column's size, or NaN.
    """
    block = tl.program_id(0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    energy, _, size = _totals(partial_sums, column, GIVEN, ROWS, COLUMNS)
    size = tl.where(energy >= 0, size, energy)  # The energy is NaN if any entry is.
    if block == 0:
        tl.store(sizes + column, size, column < GIVEN)
    for first in range(block * ROWS, height, tl.num_programs(0) * ROWS):
        row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        cell = row * WIDTH + column
        exists = (row < height) & (column < WIDTH)
        given = tl.load(rhs + row * GIVEN + column, (row < height) & (column < GIVEN), 0)
        residual = given / tl.where(size < 1e-37, 1e-37, size)
        tl.store(r + cell, residual, exists)
        tl.store(sent + cell, residual * tl.load(sent_scale + row, row < height, 0), exists)
        tl.store(z + cell, 0.0, exists)
        tl.store(direction + cell, 0.0, exists)
        tl.store(direction_image + cell, 0.0, exists)


@triton.jit(do_not_specialize=["height"])
def _update(
    r, image, diagonal, anchor, partial_sums, height,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    z, direction, direction_image, sent, sent_scale, before, after, residuals, tol,
):  # fmt: skip
    """Take one step: turn the direction, and move z and r along it. A column within `tol` stands still.

    `before` has the last step's energy and length, [2, WIDTH], and `after` gets this one's. `residuals` gets
    each program's largest, and `sent` the table that the next product starts from.
    """
    block = tl.program_id(0)
    num_blocks = tl.num_programs(0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    energy, curvature, residual_before = _totals(partial_sums, column, WIDTH, ROWS, COLUMNS)
    last_energy = tl.load(before + column, column < WIDTH, 0)
    last_length = tl.load(before + WIDTH + column, column < WIDTH, 0)
    goes_on = last_length > 0  # Otherwise the column starts afresh, as at the first step.
    turn = tl.where(goes_on, energy / tl.where(goes_on, last_energy, 1), 0)
    curvature -= turn * energy / tl.where(goes_on, last_length, 1)
    moves = (residual_before > tol) & (curvature > 0)
    length = tl.where(moves, energy / tl.where(moves, curvature, 1), 0)

    largest = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(block * ROWS, height, num_blocks * ROWS):
        row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        cell = row * WIDTH + column
        exists = (row < height) & (column < WIDTH)
        residual = tl.load(r + cell, exists, 0)
        rough = residual / tl.load(diagonal + row, row < height, 1)
        turned = rough + turn * tl.load(direction + cell, exists, 0)
        turned_image = tl.load(image + cell, exists, 0) + turn * tl.load(direction_image + cell, exists, 0)
        residual -= length * turned_image
        tl.store(z + cell, tl.load(z + cell, exists, 0) + length * turned, exists)
        tl.store(r + cell, residual, exists)
        tl.store(sent + cell, residual * tl.load(sent_scale + row, row < height, 0), exists)
        tl.store(direction + cell, turned, exists)
        tl.store(direction_image + cell, turned_image, exists)
        largest = larger(largest, tl.abs(residual) / tl.load(anchor + row, row < height, 1))
    tl.store(residuals + tl.program_id(1) * num_blocks + block, tl.max(largest))
    if block == 0:
        tl.store(after + column, energy, column < WIDTH)
        tl.store(after + WIDTH + column, length, column < WIDTH)
