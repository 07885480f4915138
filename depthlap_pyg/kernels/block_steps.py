"""The passes of `block_solver.py` over a block of columns, which is an array of `lanes.as_rows`.

Where only some cells are unknown, `measures` is a block with 1 / anchor in those and 0 in the others. Where
all are, it is empty.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .block_matrix import LOOK_AHEAD, STRIP, Csr, ask_ahead
from .compiler import inlined, kernel
from .lanes import lanes, load, load_for, peak, store, unless_zero
from .prefetch import ahead, prefetch


@kernel
def read(table: ndarray, order: ndarray, low: int, block: ndarray, numbers: ndarray) -> None:
    """Copy the table's columns from `low` on into a block. `numbers` is the block's memory as a matrix."""
    width = min(numbers.shape[1], table.shape[1] - low)
    for place, node in enumerate(order):
        prefetch(table, ahead(order, place + LOOK_AHEAD) * table.shape[1] + low)
        if width == numbers.shape[1]:
            store(block, place, load_for(table, node * table.shape[1] + low, block))
        else:
            for lane in range(numbers.shape[1]):
                numbers[place, lane] = table[node, low + lane] if lane < width else 0


@kernel
def write(
    block: ndarray, numbers: ndarray, size: ndarray, table: ndarray, order: ndarray, low: int, add: bool
) -> None:
    """The reverse of `read`, with each column times its `size`. It can `add` to what the table holds."""
    width = min(len(size), table.shape[1] - low)
    for place, node in enumerate(order):
        if width == len(size) and not add:
            store(table, node * table.shape[1] + low, load_for(size, 0, block) * load(block, place))
        else:
            for lane in range(width):
                before = table[node, low + lane] if add else 0
                table[node, low + lane] = size[lane] * numbers[place, lane] + before


@inlined
def _measured(anchor: ndarray, measures: ndarray, node: int, row: Any) -> Any:
    """A row of the residual over its anchor."""
    return load(measures, node) * row if len(measures) else anchor.dtype.type(1) / anchor[node] * row


@inlined
def _if_unknown(measures: ndarray, node: int, row: Any) -> Any:
    """A node's row, with 0 in its known cells."""
    return unless_zero(load(measures, node), row) if len(measures) else row


@kernel
def normalise(r: ndarray, anchor: ndarray, measures: ndarray, size: ndarray, by_size: ndarray) -> None:
    """Bring each column to size 1. One that is not finite gets the size NaN, and is not solved for."""
    largest = lanes(0.0, r)
    poison = lanes(0.0, r)
    for node in range(len(r)):
        row = load(r, node)
        largest = peak(largest, _measured(anchor, measures, node, row))
        poison = poison + (row - row)
    store(size, 0, largest + poison)
    for lane in range(len(size)):
        by_size[lane] = 1 / size[lane] if size[lane] >= np.finfo(size.dtype).tiny else 0
    for node in range(len(r)):
        store(r, node, load_for(by_size, 0, r) * load(r, node))


@kernel
def advance(
    anchor: ndarray, measures: ndarray, factor: Csr, by_pivot: ndarray, z: ndarray, r: ndarray,
    direction: ndarray, work: ndarray, curvatures: ndarray, energy: ndarray, left: ndarray, tol: float,
    steps: int, most: int,
) -> bool:  # fmt: skip
    """Step along the direction, whose image is in `work`. If another step is due, turn it and return True.

    At `steps` = 0 it only starts. `left` gets each column's relative residual.
    """
    width = len(left)
    shares = np.empty(width, anchor.dtype)
    zero = lanes(0.0, z)
    for lane in range(width):
        curvature = 0.0
        for strip_place in range(lane, len(curvatures), width):
            curvature += curvatures[strip_place]
        shares[lane] = energy[lane] / curvature if left[lane] > tol and curvature > 0 else 0
    length = load_for(shares, 0, z)
    largest = zero
    for node in range(len(z)):
        row = load(r, node) - length * load(work, node) if steps else load(r, node)
        store(z, node, load(z, node) + length * load(direction, node) if steps else zero)
        store(r, node, row)
        store(work, node, row)
        largest = peak(largest, _measured(anchor, measures, node, row))
    store(left, 0, largest)
    unfinished = 0
    for lane in range(width):
        unfinished += left[lane] > tol
    if not unfinished or steps == most:
        return False

    # The factor's forward sweep gives r's energy, and so the backward sweep can already turn the direction.
    last_energy = energy.copy()
    store(energy, 0, _sweep_forward(measures, factor, by_pivot, work))
    for lane in range(width):
        shares[lane] = energy[lane] / last_energy[lane] if left[lane] > tol else 0
    turn = load_for(shares, 0, z)
    starts, later, multiplier = factor
    for node in range(len(z) - 1, -1, -1):
        row = by_pivot[node] * load(work, node)
        for entry in range(starts[node + 1] - 1, starts[node] - 1, -1):
            prefetch(work, np.int64(later[np.uint64(max(entry - LOOK_AHEAD, 0))]))
            row = row + multiplier[np.uint64(entry)] * load(work, later[np.uint64(entry)])
        row = _if_unknown(measures, node, row)
        store(work, node, row)
        store(direction, node, row + turn * load(direction, node) if steps else row)
    return True


@inlined
def _sweep_forward(measures: ndarray, factor: Csr, by_pivot: ndarray, work: ndarray) -> Any:
    """Solve with the factor's triangle, in place in `work`. Returns each column's energy, in float64."""
    starts, later, multiplier = factor
    zero = lanes(0.0, work)
    energy = lanes(zero, 1.0)
    for strip in range(0, len(work), STRIP):
        of_strip = zero
        for node in range(strip, min(strip + STRIP, len(work))):
            row = _if_unknown(measures, node, load(work, node))
            for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                ask_ahead(work, later, entry)
                store(work, later[entry], load(work, later[entry]) + multiplier[entry] * row)
            of_strip = of_strip + by_pivot[node] * row * row
        energy = energy + of_strip
    return energy
