"""The exact solve for a few unknown nodes. It takes no steps, so it cannot end unfinished."""

import numpy as np
from numpy import ndarray

from ..kernels.compiler import helper, leaf
from .store import add_scaled, copy, fill
from .surroundings import Surroundings

_NONE = -1


@helper
def solve(
    found: Surroundings, unknown: ndarray, a: ndarray, eta: float, zeta: float, anchor: ndarray, rhs: ndarray
) -> None:
    """Overwrite `rhs`, which is [unknowns, any], with inverse(M) @ rhs, for the unknowns' precision M.

    `unknown` lists their places in `found`, `a` has a weight for each node there, and `anchor` holds the row
    sums of M. Off the diagonal, M is minus `eta` times the weight of the edge between two unknowns, and minus
    `zeta` times a**2 and both edges' weights for each neighbour that they share.
    """
    size = len(unknown)
    coupling = np.zeros((size, size), np.float64)  # Minus M, above the diagonal.

    # The entries that name one node form a chain, from the latest backwards.
    latest_entry = np.empty(len(a), np.int64)
    earlier_entry = np.empty(len(found.col), np.int64)
    row_of_entry = np.empty(len(found.col), np.int64)
    fill(latest_entry, np.float64(_NONE))
    for i, place in enumerate(unknown):
        for entry in range(found.rowptr[place], found.rowptr[place + 1]):
            shared = found.col[entry]
            other = latest_entry[shared]
            earlier_entry[entry] = other
            row_of_entry[entry] = i
            latest_entry[shared] = entry
            while other != _NONE:
                tie = zeta * a[shared] ** 2 * found.weight[entry] * found.weight[other]
                coupling[row_of_entry[other], i] += tie
                other = earlier_entry[other]
    for j, place in enumerate(unknown):
        entry = latest_entry[place]
        while entry != _NONE:
            coupling[row_of_entry[entry], j] += eta * found.weight[entry]
            entry = earlier_entry[entry]

    row_sums = np.empty(size)
    copy(row_sums, anchor)
    _eliminate(coupling, row_sums, rhs)


@leaf
def _eliminate(coupling: ndarray, row_sums: ndarray, rhs: ndarray) -> None:
    """Overwrite `rhs` with the solution of a symmetric system. The other two arrays are used up.

    The matrix has minus `coupling` above its diagonal, and these `row_sums`. Gaussian elimination that tracks
    the row sums in place of the diagonal (Grassmann, Taksar and Heyman 1985) subtracts nothing from the
    matrix, so weights of any range lose no digits.
    """
    size = len(row_sums)
    pivots = row_sums  # A row's sum is not needed once its pivot is known.
    for i in range(size):
        pivot = row_sums[i]
        for j in range(i + 1, size):
            pivot += coupling[i, j]
        for j in range(i + 1, size):
            if coupling[i, j]:
                share = coupling[i, j] / pivot
                row_sums[j] += share * row_sums[i]
                add_scaled(coupling[j, j:], share, coupling[i, j:])
                add_scaled(rhs[j], share, rhs[i])
        pivots[i] = pivot
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            if coupling[i, j]:
                add_scaled(rhs[i], coupling[i, j], rhs[j])
        for k in range(rhs.shape[1]):
            rhs[i, k] /= pivots[i]
