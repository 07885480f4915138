"""A whole solve in one launch, for graphs of Cora's size. `solver.conjugate_gradients` is the plain twin.

Each column is one program, which keeps its vectors in registers. A product is a running sum over the entries
that starts again at each row, so a hub costs what its entries cost.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, blocks_for, run
from .stepwise import larger
from .system import System

MOST_NODES = 4096  # The length of a program's vectors.
CHUNK = 4096  # The entries that it takes at a time.
WARPS = 16
_MOST_ENTRIES = 60_000  # That one processor goes through in a product.
_PROCESSORS = 128  # About as many columns run side by side.


def suits(system: System, columns: int) -> bool:
    """Whether the system fits, and one launch is quicker than a few for each step."""
    entries = len(system.back.col) * blocks_for(columns, _PROCESSORS)
    return len(system.relay) <= MOST_NODES and entries <= _MOST_ENTRIES


def iterate(system: System, rhs: Tensor, tol: float, max_iter: int) -> tuple[Tensor, Tensor]:
    """Solve for `rhs`, [unknown, columns]. Also return the residuals and steps, [2, columns]."""
    height, width = rhs.shape
    num_entries = len(system.back.col)
    out = torch.empty_like(rhs)
    packed = rhs.new_empty(width, 2, blocks_for(num_entries, CHUNK) * CHUNK, dtype=torch.int32)
    outcome = rhs.new_empty(2, width)
    vectors = (system.own, system.relay, system.eta, system.degree, system.diagonal, system.anchor)
    sizes = (height, width, len(system.relay), num_entries)
    room = (out, packed, outcome)
    arguments = (rhs, *system.forth, *system.back, *vectors, *sizes, *room, tol, max_iter, MOST_NODES, CHUNK)
    run([Launch(_solve, (width, 1), *arguments, warps=WARPS)])
    return out, outcome


@triton.jit
def _pack(rowptr, col, num_rows, num_entries, packed, NODES: tl.constexpr, CHUNK: tl.constexpr):
    """Write to `packed` twice the column of each entry of a matrix, plus 1 if it is the first of its row."""
    for first in range(0, num_entries, CHUNK):
        entry = first + tl.arange(0, CHUNK)
        tl.store(packed + entry, 2 * tl.load(col + entry, entry < num_entries, 0).to(tl.int32))
    tl.debug_barrier()  # The program's threads overwrite and read what other ones have stored.
    row = tl.arange(0, NODES)
    start = tl.load(rowptr + row, row < num_rows, 0)
    has_entries = start < tl.load(rowptr + row + 1, row < num_rows, 0)
    tl.store(packed + start, 2 * tl.load(col + start, has_entries, 0).to(tl.int32) + 1, has_entries)
    tl.debug_barrier()


@triton.jit
def _add_within_row(left, left_starts, right, right_starts):
    """Join two runs of entries: each has its last row's sum, and whether a row starts within it."""
    return tl.where(right_starts != 0, right, left + right), left_starts | right_starts


@triton.jit
def _product(rowptr, packed, weight, num_rows, num_entries, v, NODES: tl.constexpr, CHUNK: tl.constexpr):
    """A matrix, whose columns `_pack` has written, times the vector `v`. Both vectors are NODES long."""
    row = tl.arange(0, NODES)
    start = tl.load(rowptr + row, row < num_rows, 0).to(tl.int32)
    end = tl.load(rowptr + row + 1, row < num_rows, 0).to(tl.int32)
    sums = tl.zeros([NODES], tl.float32)
    for first in range(0, num_entries, CHUNK):
        entry = first + tl.arange(0, CHUNK)
        code = tl.load(packed + entry)
        terms = tl.gather(v, code >> 1, 0)
        if weight is not None:
            terms *= tl.load(weight + entry, entry < num_entries, 0)
        running, _ = tl.associative_scan((terms, code & 1), 0, _add_within_row)
        # A row's share of this chunk is the running sum at its last entry here.
        last = tl.minimum(end - first, CHUNK) - 1
        is_here = last >= tl.maximum(start - first, 0)
        sums += tl.where(is_here, tl.gather(running, tl.maximum(last, 0), 0), 0)
    return sums


@triton.jit(do_not_specialize=["height", "width", "num_relays", "num_entries", "max_iter"])
def _solve(
    rhs, forth_rowptr, forth_col, forth_weight, back_rowptr, back_col, back_weight,
    own, relay, eta, degree, diagonal, anchor, height, width, num_relays, num_entries,
    out, packed, outcome, tol, max_iter, NODES: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Solve for one column of `rhs` by conjugate gradients. The arguments after `rhs` are those of `System`.

    The solution goes to `out`, and the residual and the steps to the two rows of `outcome`. `packed` is room
    for the program's own copy of both matrices' columns.
    """
    column = tl.program_id(0)
    room = tl.cdiv(num_entries, CHUNK) * CHUNK
    forth = packed + 2 * column * room
    back = forth + room
    _pack(forth_rowptr, forth_col, num_relays, num_entries, forth, NODES, CHUNK)
    _pack(back_rowptr, back_col, height, num_entries, back, NODES, CHUNK)

    node = tl.arange(0, NODES)
    is_unknown = node < height
    by_diagonal = 1 / tl.load(diagonal + node, is_unknown, 1)
    by_anchor = 1 / tl.load(anchor + node, is_unknown, 1)
    own_factor = 1.0 if own is None else tl.load(own + node, is_unknown, 0)
    # The column is scaled to size 1, so that tiny numbers do not vanish when squared. The sum below is 0, or
    # NaN if the column is not finite.
    r = tl.load(rhs + node * width + column, is_unknown, 0)
    size = tl.max(larger(0.0, tl.abs(r) * by_anchor)) + tl.sum(r - r)
    r /= tl.maximum(size, 1e-37)

    z = tl.zeros([NODES], tl.float32)
    direction = r * by_diagonal
    energy = tl.sum(r * direction)
    residual = tl.max(larger(0.0, tl.abs(r) * by_anchor))
    steps = 0
    while (residual > tol) & (steps < max_iter):
        sent = own_factor * direction
        at_relays = _product(forth_rowptr, forth, forth_weight, num_relays, num_entries, sent, NODES, CHUNK)
        relayed = tl.load(relay + node, node < num_relays, 0) * at_relays + tl.load(eta) * sent
        pulled = _product(back_rowptr, back, back_weight, height, num_entries, relayed, NODES, CHUNK)
        image = tl.load(degree + node, is_unknown, 0) * direction - own_factor * pulled

        curvature = tl.sum(direction * image)
        length = tl.where(curvature > 0, energy / curvature, 0)
        z += length * direction
        r -= length * image
        last_energy = energy
        energy = tl.sum(r * r * by_diagonal)
        direction = r * by_diagonal + energy / last_energy * direction
        residual = tl.max(larger(0.0, tl.abs(r) * by_anchor))
        steps += 1

    tl.store(out + node * width + column, z * size, is_unknown)
    tl.store(outcome + column, residual)
    tl.store(outcome + width + column, steps)
