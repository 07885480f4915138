"""A whole solve for each block of 32 or 8 columns. `Solver.solve` is its plain twin.

A block's vectors are contiguous and mostly stay in the cache. Threads take a block each, or share the rows of
a lone one. Neither their number nor a block's width changes a bit of the result.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from . import block_matrix, block_steps
from .block_matrix import STRIP, Laplacian
from .cholesky import Factor
from .compiler import is_cached
from .lanes import FEW_LANES, LANES, aligned, as_rows
from .threads import over_rows, threads_for

_FEWEST_FOR_THREADS = 1024  # With fewer rows, they wait longer for the GIL between steps than they save.
_MOST_PADDED_ROWS = 800_000


def is_compiled() -> bool:
    """Whether the disk holds this solver's machine code. It takes by far the longest to compile."""
    return is_cached(block_steps.advance)


def suits(rows: int, columns: int) -> bool:
    """A block that is mostly padding is still quick, but on many rows it wastes too much memory."""
    return rows <= _MOST_PADDED_ROWS or columns >= FEW_LANES // 2


class _Block(NamedTuple):
    """One vector of the iteration for a block of columns, in two views of the same memory."""

    rows: ndarray  # From `as_rows`.
    numbers: ndarray  # [rows, lanes]


class _Room:
    """What one thread needs to solve for a block of this width."""

    def __init__(self, size: int, relay_rows: int, measured_rows: int, width: int, dtype: np.dtype) -> None:
        space = aligned(4 * size + relay_rows + measured_rows, width, dtype)
        rows = as_rows(space, width)

        def block(start: int, count: int) -> _Block:
            return _Block(rows[start : start + count], space[start : start + count])

        self.z = block(0, size)
        self.r = block(size, size)
        self.direction = block(2 * size, size)
        self.image = block(3 * size, size)
        self.relayed = block(4 * size, relay_rows)
        self.measures = block(4 * size + relay_rows, measured_rows)  # See `block_steps`.
        self._image_and_relayed = space[3 * size :]
        # For each column: its size at the start, one over that, and its relative residual.
        self.size, self.by_size, self.left = np.empty((3, width), dtype)
        self.curvatures = np.empty(-(-size // STRIP) * width, dtype)

    def relayed_in_float64(self, relays: int) -> ndarray:
        width = len(self.size)
        return as_rows(self._image_and_relayed.view(np.float64).ravel()[: relays * width], width)


class BlockSolver:
    """Solves with a `Laplacian` whose `forth` and `back` are also weighed by `own` at the unknown node's end.

    `factor` is the preconditioner. Nodes are renumbered in its order, so that its sweeps run along the
    memory. An empty `own` stands for ones.
    """

    def __init__(self, matrix: Laplacian, own: ndarray, factor: Factor) -> None:
        later = block_matrix.padded_columns(len(factor.later))
        later[: len(factor.later)] = factor.later
        self._triangle = factor.starts, later, factor.multiplier
        self._by_pivot = factor.by_pivot
        self._order = factor.order
        self._matrix = block_matrix.in_order(matrix, own, factor.order)
        self._exact_degree = block_matrix.exact_degree(self._matrix)
        self._degree = self._exact_degree.astype(matrix.anchor.dtype)

    def __call__(
        self, rhs: ndarray, tol: float, max_iter: int, doubtful: ndarray | None, unknown: ndarray | None
    ) -> tuple[ndarray, float]:
        """The solution for `rhs`, [rows, columns], and its largest relative residual.

        The residual of the rows that the mask `doubtful` marks is taken again in float64, and what rounding
        has left of it is solved for. A table `unknown` of ones and zeros keeps each column to its ones.
        """
        order = self._order
        size, columns = rhs.shape
        relays = len(self._matrix.relay)
        out = aligned(size, columns, rhs.dtype)
        residuals = np.zeros(columns)
        checked = order[:0] if doubtful is None else np.flatnonzero(doubtful[order])
        needed = self._relays_next_to(checked)
        relay_rows = max(relays, 2 * relays - size) if len(checked) else relays
        work = LANES * size * max(columns, 2 * FEW_LANES) if size >= _FEWEST_FOR_THREADS else 0
        width = FEW_LANES if columns <= FEW_LANES * threads_for(work) else LANES

        def some_blocks(first: int, last: int) -> None:
            room = _Room(size, relay_rows, 0 if unknown is None else size, width, rhs.dtype)
            multiply = self._product(room, shares_rows=columns <= width)
            for low in range(first * width, last * width, width):
                if unknown is not None:
                    self._measure_cells(room, multiply, unknown, low)
                block_steps.read(rhs, order, low, *room.r)
                block_steps.normalise(
                    room.r.rows, self._matrix.anchor, room.measures.rows, room.size, room.by_size
                )
                steps = self._iterate(room, multiply, tol, max_iter)
                block_steps.write(*room.z, room.size, out, order, low, False)
                if len(checked) and steps < max_iter:
                    block_steps.read(rhs, order[checked], low, *room.direction)
                    self._take_true_residual(room, checked, needed)
                    if self._iterate(room, multiply, tol, max_iter - steps):
                        block_steps.write(*room.z, room.size, out, order, low, True)
                residuals[low : low + width] = room.left[: columns - low]

        over_rows(some_blocks, rows=-(-columns // width), work=work)
        return out, residuals.max()

    def _iterate(self, room: _Room, multiply: Callable[[], None], tol: float, most: int) -> int:
        """Conjugate gradients from z = 0, for the right side in `room.r`. Returns the steps taken."""
        energy = np.zeros(len(room.left))
        preconditioner = self._matrix.anchor, room.measures.rows, self._triangle, self._by_pivot
        vectors = room.z.rows, room.r.rows, room.direction.rows, room.image.rows
        state = *preconditioner, *vectors, room.curvatures, energy, room.left, tol
        steps = 0
        while block_steps.advance(*state, steps, most):
            multiply()
            steps += 1
        return steps

    def _product(self, room: _Room, shares_rows: bool) -> Callable[[], None]:
        """The function that sets the room's image and curvatures from its direction.

        Threads can share the rows of its two steps, though not those of the factor's sweeps.
        """
        matrix = self._matrix
        direction = room.direction.rows
        relayed = room.relayed.rows
        first_step = partial(block_matrix.first_step, matrix, direction, relayed)
        second_step = partial(
            block_matrix.second_step,
            matrix,
            self._degree,
            direction,
            relayed,
            room.image.rows,
            room.curvatures,
        )
        relay_starts, _, _ = matrix.forth
        node_starts, _, _ = matrix.back
        # The work before each strip, in which a row counts as two entries.
        strip_starts = np.append(node_starts[:-1:STRIP], node_starts[-1])
        strip_starts += 2 * STRIP * np.arange(len(strip_starts))
        work = 2 * FEW_LANES * int(node_starts[-1]) if shares_rows else 0

        def multiply() -> None:
            over_rows(first_step, rows=len(relay_starts) - 1, work=work, rowptr=relay_starts)
            over_rows(second_step, rows=len(strip_starts) - 1, work=work, rowptr=strip_starts)

        return multiply

    def _measure_cells(self, room: _Room, multiply: Callable[[], None], unknown: ndarray, low: int) -> None:
        """Set the room's `measures` for the columns from `low` on. A cell's anchor is its row sum of M_UU."""
        block_steps.read(unknown, self._order, low, *room.direction)
        multiply()
        anchor = np.maximum(room.image.numbers, 1, out=room.image.numbers)
        np.divide(room.direction.numbers, anchor, out=room.measures.numbers)

    def _relays_next_to(self, nodes: ndarray) -> ndarray:
        """The mask of the relays that have an edge to one of these unknown nodes."""
        needed = np.zeros(len(self._matrix.relay), bool)
        if len(nodes):
            rowptr, col, _ = self._matrix.back
            is_chosen = np.zeros(len(self._order), bool)
            is_chosen[nodes] = True
            needed[col[: rowptr[-1]][is_chosen.repeat(np.diff(rowptr))]] = True
        return needed

    def _take_true_residual(self, room: _Room, nodes: ndarray, needed: ndarray) -> None:
        """Set the rows `nodes` of `room.r` in float64, from their right sides in `room.direction`."""
        block_matrix.true_residual(
            self._matrix,
            self._exact_degree,
            nodes,
            needed,
            room.z.rows,
            room.by_size,
            room.direction.rows,
            room.r.rows,
            room.relayed_in_float64(len(needed)),
        )
