"""A whole solve in one launch, for small graphs. `solver.conjugate_gradients` is the plain twin.

Each column is one program. A product is a running sum over the entries, in float64, and a row's sum is the
difference between its two ends. So a hub costs what its entries cost.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, blocks_for
from .stepwise import larger
from .system import System

CHUNK = 4096  # Entries or nodes that a program takes at a time.
WARPS = 32
_MOST_WORK = 60_000  # Entries and nodes that one processor goes through in a product.
_PROCESSORS = 128  # About as many columns run side by side.
# A running sum errs by 1e-16 of all that went before, and one heavy row must not drown the light ones.
_MOST_TOTAL_DEGREE = 1e8


def suits(system: System, columns: int, largest_degree: float) -> bool:
    """Whether one launch is quicker than a few for each step, and as accurate."""
    height = len(system.degree)
    work = (len(system.back.col) + height) * blocks_for(columns, _PROCESSORS)
    return work <= _MOST_WORK and largest_degree * height <= _MOST_TOTAL_DEGREE


def iterate(system: System, rhs: Tensor, tol: float, max_iter: int) -> tuple[Tensor, float, int]:
    """Solve for `rhs`, [unknown, columns]. Returns the solution, its largest residual and the steps."""
    height, width = rhs.shape
    num_relays = len(system.relay)
    num_entries = len(system.back.col)
    out = torch.empty_like(rhs)
    vectors = rhs.new_empty(width, 5 * height + num_relays)
    running_sums = rhs.new_empty(width, num_entries + 1, dtype=torch.float64)
    outcome = rhs.new_empty(2, width)
    matrix = (*system.forth, *system.back, *system[2:])
    sizes = (height, width, num_relays, num_entries)
    room = (out, vectors, running_sums, outcome)
    Launch(_solve, (width, 1), rhs, *matrix, *sizes, *room, tol, max_iter, CHUNK, warps=WARPS)()
    residuals, steps = outcome.tolist()
    return out, max(residuals), int(max(steps))


@triton.jit
def _run_through(col, weight, num_entries, v, running_sums, CHUNK: tl.constexpr):
    """Set `running_sums[e + 1]` to the sum of `weight * v[col]` over the entries up to e."""
    tl.debug_barrier()  # Other threads wrote v.
    carried = tl.zeros([1], tl.float64)
    for first in range(0, num_entries, CHUNK):
        entry = first + tl.arange(0, CHUNK)
        exists = entry < num_entries
        terms = tl.load(v + tl.load(col + entry, exists, 0), exists, 0)
        if weight is not None:
            terms *= tl.load(weight + entry, exists, 0)
        exact_terms = terms.to(tl.float64)
        tl.store(running_sums + entry + 1, carried + tl.cumsum(exact_terms, 0), exists)
        carried += tl.sum(exact_terms)
    tl.debug_barrier()


@triton.jit
def _row_sums(rowptr, running_sums, row, exists):
    before = tl.load(running_sums + tl.load(rowptr + row, exists, 0))
    after = tl.load(running_sums + tl.load(rowptr + row + 1, exists, 0))
    return (after - before).to(tl.float32)


@triton.jit(do_not_specialize=["height", "width", "num_relays", "num_entries", "max_iter"])
def _solve(
    rhs, forth_rowptr, forth_col, forth_weight, back_rowptr, back_col, back_weight,
    own, relay, eta, degree, diagonal, anchor, height, width, num_relays, num_entries,
    out, vectors, running_sums, outcome, tol, max_iter, CHUNK: tl.constexpr,
):  # fmt: skip
    """Each column gets its solution in `out`, and its residual and steps in the two rows of `outcome`."""
    column = tl.program_id(0).to(tl.int64)
    z = vectors + column * (5 * height + num_relays)
    r = z + height
    direction = r + height
    image = direction + height
    sent = image + height  # own * direction
    relayed = sent + height
    running_sums += column * (num_entries + 1)
    tl.store(running_sums, 0.0)

    energies = tl.zeros([CHUNK], tl.float32)
    largest = tl.zeros([CHUNK], tl.float32)
    for first in range(0, height, CHUNK):
        row = first + tl.arange(0, CHUNK)
        exists = row < height
        left = tl.load(rhs + row * width + column, exists, 0)
        tl.store(z + row, 0.0, exists)
        tl.store(direction + row, 0.0, exists)
        tl.store(r + row, left, exists)
        energies += left * left / tl.load(diagonal + row, exists, 1)
        largest = larger(largest, tl.abs(left) / tl.load(anchor + row, exists, 1))
    energy = tl.sum(energies)
    residual = tl.max(largest)
    turn = 0.0
    steps = 0

    while (residual > tol) & (steps < max_iter):
        tl.debug_barrier()
        for first in range(0, height, CHUNK):
            row = first + tl.arange(0, CHUNK)
            exists = row < height
            rough = tl.load(r + row, exists, 0) / tl.load(diagonal + row, exists, 1)
            turned = rough + turn * tl.load(direction + row, exists, 0)
            tl.store(direction + row, turned, exists)
            tl.store(sent + row, tl.load(own + row, exists, 0) * turned, exists)

        _run_through(forth_col, forth_weight, num_entries, sent, running_sums, CHUNK)
        for first in range(0, num_relays, CHUNK):
            row = first + tl.arange(0, CHUNK)
            exists = row < num_relays
            passed_on = tl.load(relay + row, exists, 0) * _row_sums(forth_rowptr, running_sums, row, exists)
            tl.store(relayed + row, passed_on + tl.load(eta) * tl.load(sent + row, row < height, 0), exists)

        _run_through(back_col, back_weight, num_entries, relayed, running_sums, CHUNK)
        curvatures = tl.zeros([CHUNK], tl.float32)
        for first in range(0, height, CHUNK):
            row = first + tl.arange(0, CHUNK)
            exists = row < height
            turned = tl.load(direction + row, exists, 0)
            pulled = tl.load(own + row, exists, 0) * _row_sums(back_rowptr, running_sums, row, exists)
            turned_image = tl.load(degree + row, exists, 0) * turned - pulled
            tl.store(image + row, turned_image, exists)
            curvatures += turned * turned_image
        curvature = tl.sum(curvatures)
        length = tl.where(curvature > 0, energy / curvature, 0)

        tl.debug_barrier()
        energies = tl.zeros([CHUNK], tl.float32)
        largest = tl.zeros([CHUNK], tl.float32)
        for first in range(0, height, CHUNK):
            row = first + tl.arange(0, CHUNK)
            exists = row < height
            left = tl.load(r + row, exists, 0) - length * tl.load(image + row, exists, 0)
            moved = tl.load(z + row, exists, 0) + length * tl.load(direction + row, exists, 0)
            tl.store(r + row, left, exists)
            tl.store(z + row, moved, exists)
            energies += left * left / tl.load(diagonal + row, exists, 1)
            largest = larger(largest, tl.abs(left) / tl.load(anchor + row, exists, 1))
        last_energy = energy
        energy = tl.sum(energies)
        turn = energy / last_energy
        residual = tl.max(largest)
        steps += 1

    tl.debug_barrier()
    for first in range(0, height, CHUNK):
        row = first + tl.arange(0, CHUNK)
        tl.store(out + row * width + column, tl.load(z + row, row < height), row < height)
    tl.store(outcome + column, residual)
    tl.store(outcome + width + column, steps)
