"""M_UU as `block_solver.py` stores it, and its product with a block of columns.

The product's plain twin is `Precision.__call__`. A block is an array of `lanes.as_rows`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel
from .lanes import lanes, load, load_for, store
from .prefetch import ahead, prefetch
from .products import LONGEST_SUM, weighted

STRIP = 256  # Rows of a dot product that are added up before the sum goes on in float64.
LOOK_AHEAD = 16  # Entries between asking for a row and needing it.
_DROPPED = 2**32 - 1  # The new number of a relay that was merged into its twin.

Csr = tuple[ndarray, ...]  # Row pointers, columns and weights. Empty weights stand for ones.


class Laplacian(NamedTuple):
    """diag(anchor + W 1) - W, with W = back (diag(relay) forth + diag(direct))."""

    forth: Csr  # [relays, unknown]
    back: Csr  # [unknown, relays]
    anchor: ndarray  # [unknown]
    relay: ndarray  # [relays], of which the first are the unknown nodes.
    direct: ndarray  # [unknown], or one number for all until it is `in_order`.


def in_order(matrix: Laplacian, own: ndarray, order: ndarray) -> Laplacian:
    """The matrix with its unknown nodes in this order, and with `own` multiplied into their edges' weights.

    An empty `own` stands for ones.
    """
    size = len(order)
    ones = own[:0]
    relay = _merged_twins(matrix.forth, matrix.relay, size)
    relays = np.concatenate([order, size + np.flatnonzero(relay[size:])])
    number = np.full(len(relay), _DROPPED, np.uint32)
    number[relays] = np.arange(len(relays))
    forth = _renumbered(matrix.forth, relays, number, by_row=ones, by_column=own)
    is_symmetric = matrix.back is matrix.forth and not len(own)
    back = forth if is_symmetric else _renumbered(matrix.back, order, number, by_row=own, by_column=ones)
    direct = matrix.direct * own if len(own) else matrix.direct.repeat(size)
    return Laplacian(
        forth, back, matrix.anchor[order], relay[relays].astype(matrix.relay.dtype), direct[order]
    )


@kernel
def _merged_twins(forth: Csr, relay: ndarray, num_unknown: int) -> ndarray:
    """`relay`, with that of a known node moved to an earlier one that has the same edges.

    A clique or a web site is full of such twins, and they enter W only through the sum.
    """
    rowptr, col, weight = forth
    merged = relay.astype(np.float64)
    latest = np.full(2 * num_unknown, -1)  # A hash table of relays, by the sum of their neighbours' numbers.
    for node in range(num_unknown, len(relay)):
        start = rowptr[node]
        count = rowptr[node + 1] - start
        digest = 0
        for neighbour in col[start : start + count]:
            digest += neighbour
        twin = latest[digest % len(latest)]
        same = twin >= 0 and rowptr[twin + 1] - rowptr[twin] == count
        for nth in range(count if same else 0):
            entry = start + nth
            twin_entry = rowptr[twin] + nth
            same &= col[entry] == col[twin_entry] and (
                len(weight) == 0 or weight[entry] == weight[twin_entry]
            )
        if same:
            merged[twin] += merged[node]
            merged[node] = 0
        else:
            latest[digest % len(latest)] = node
    return merged


def padded_columns(entries: int) -> ndarray:
    """Room for column ids, with some to spare at the end, so that looking ahead needs no check."""
    return np.zeros(entries + LOOK_AHEAD, np.uint32)


def _renumbered(edges: Csr, rows: ndarray, number: ndarray, by_row: ndarray, by_column: ndarray) -> Csr:
    """These rows of a matrix, with each column's new `number`, and with weights times both factors."""
    _, col, weight = edges
    out = np.empty(len(rows) + 1, np.int64), padded_columns(len(col)), np.empty(len(col), weight.dtype)
    _renumber(edges, rows, number, by_row, by_column, out)
    return out


@kernel
def _renumber(
    edges: Csr, rows: ndarray, number: ndarray, by_row: ndarray, by_column: ndarray, out: Csr
) -> None:
    rowptr, col, weight = edges
    out_rowptr, out_col, out_weight = out
    slot = 0
    for place, row in enumerate(rows):
        prefetch(rowptr, ahead(rows, place + LOOK_AHEAD))
        prefetch(col, rowptr[ahead(rows, place + LOOK_AHEAD // 2)])
        out_rowptr[place] = slot
        for entry in range(rowptr[row], rowptr[row + 1]):
            out_col[slot] = number[col[entry]]
            scaled = weighted(weighted(1.0, weight, entry), by_row, row)
            out_weight[slot] = weighted(scaled, by_column, col[entry])
            slot += number[col[entry]] != _DROPPED
    out_rowptr[-1] = slot


@kernel
def exact_degree(matrix: Laplacian) -> ndarray:
    """anchor + W 1, in float64."""
    relayed = np.empty(len(matrix.relay))
    degree = np.empty(len(matrix.anchor))
    rowptr, col, weight = matrix.forth
    for relay in range(len(relayed)):
        relayed[relay] = matrix.direct[relay] if relay < len(degree) else 0
        for entry in range(rowptr[relay], rowptr[relay + 1]):
            relayed[relay] += np.float64(matrix.relay[relay]) * weight[entry]
    rowptr, col, weight = matrix.back
    for node in range(len(degree)):
        degree[node] = matrix.anchor[node]
        for entry in range(rowptr[node], rowptr[node + 1]):
            degree[node] += weight[entry] * relayed[col[entry]]
    return degree


@inlined
def ask_ahead(block: ndarray, col: ndarray, entry: np.uint64) -> None:
    """Start loading the row of a block that a later entry will need."""
    prefetch(block, np.int64(col[entry + np.uint64(LOOK_AHEAD)]))


@inlined
def _row_sum(edges: Csr, row: int, block: ndarray, one: Any) -> Any:
    """A row of `edges @ block`, in the precision of `one`. The tail of a hub is added up in float64."""
    rowptr, col, weight = edges
    start = rowptr[row]
    end = rowptr[row + 1]
    total = lanes(lanes(0.0, block), one)
    for entry in range(np.uint64(start), np.uint64(min(end, start + LONGEST_SUM))):
        ask_ahead(block, col, entry)
        total = total + one * weight[entry] * load(block, col[entry])
    if end - start <= LONGEST_SUM:
        return total
    carried = lanes(total, 1.0)
    for entry in range(np.uint64(start + LONGEST_SUM), np.uint64(end)):
        ask_ahead(block, col, entry)
        carried = carried + 1.0 * weight[entry] * load(block, col[entry])
    return lanes(carried, one)


@inlined
def _handed_back(matrix: Laplacian, relay: int, block: ndarray, one: Any) -> Any:
    """What a relay hands back, in the precision of `one`. `back` times all of these is W times the block."""
    total = matrix.relay[relay] * _row_sum(matrix.forth, relay, block, one)
    return total + one * matrix.direct[relay] * load(block, relay) if relay < len(block) else total


@kernel
def first_step(matrix: Laplacian, block: ndarray, relayed: ndarray, first: int, last: int) -> None:
    """Set the rows `first` to `last` of `relayed` to what those relays hand back."""
    for relay in range(first, last):
        store(relayed, relay, _handed_back(matrix, relay, block, matrix.anchor.dtype.type(1)))


@kernel
def second_step(
    matrix: Laplacian, degree: ndarray, block: ndarray, relayed: ndarray, image: ndarray, curvatures: ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
    """Set the strips `first` to `last` of `image` to M block, and `curvatures` to their block . M block."""
    width = block.itemsize // degree.itemsize
    for strip in range(first, last):
        total = lanes(0.0, block)
        for node in range(strip * STRIP, min((strip + 1) * STRIP, len(block))):
            row = degree[node] * load(block, node) - _row_sum(
                matrix.back, node, relayed, degree.dtype.type(1)
            )
            store(image, node, row)
            total = total + row * load(block, node)
        store(curvatures, strip * width, total)


@kernel
def true_residual(
    matrix: Laplacian, degree: ndarray, nodes: ndarray, needed: ndarray, z: ndarray, by_size: ndarray,
    rhs: ndarray, r: ndarray, relayed: ndarray,
) -> None:  # fmt: skip
    """Set the rows `nodes` of r to `by_size` rhs - M z, worked out in float64.

    `rhs` holds those rows alone, and `needed` marks the relays next to them.
    """
    for relay in range(len(needed)):
        if needed[relay]:
            store(relayed, relay, _handed_back(matrix, relay, z, 1.0))
    for place, node in enumerate(nodes):
        image = degree[node] * load(z, node) - _row_sum(matrix.back, node, relayed, 1.0)
        store(r, node, load_for(by_size, 0, r) * load(rhs, place) - image)
