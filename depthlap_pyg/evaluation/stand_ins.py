"""Tables made from the graph without the hidden nodes. The user's own may have been trained with them."""

import numpy as np
import scipy.sparse as sp

from .measures import unit

_DIFFUSION_STEPS = 20
_TABLE_ENTRIES = 1 << 23  # A large graph gets fewer columns.
_MOST_TEACHERS = 20_000


def diffused(adjacency: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return a quick embedding of a graph, [nodes, 32 to 128]: noise that has diffused along lazy walks.

    Its rows have length 1, but a node without edges gets zeros.
    """
    degree = adjacency.sum(1, dtype=np.float64)
    inverse_degree = 1 / np.where(degree > 0, degree, np.inf)
    walk = (sp.diags_array(inverse_degree.astype(np.float32)) @ adjacency).astype(np.float32, copy=False)
    stationary = (degree / degree.sum()).astype(np.float32)

    columns = np.clip(_TABLE_ENTRIES // len(degree), 32, 128)
    table = rng.standard_normal((len(degree), columns), np.float32)
    table *= np.sqrt(inverse_degree * degree.mean())[:, None]
    for _ in range(_DIFFUSION_STEPS):
        table += walk @ table
        table -= stationary @ table  # The walk's limit tells no nodes apart.
    return unit(table * (degree > 0)[:, None])


def rebuilt(table: np.ndarray, adjacency: sp.csr_array, visible: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return a copy of `table` with each row as a regression predicts it from its neighbours' mean and count.

    That keeps the table's layout and lengths, and drops most of what it knows of edges that are not in
    `adjacency`. Each `side` has its own regression. Rows that are not `visible`, or have no edge, are zero.
    """
    strength = adjacency.sum(1)[:, None].astype(table.dtype)
    has_edge = strength[:, 0] > 0
    log_degree = np.log1p(np.diff(adjacency.indptr))[:, None].astype(table.dtype)

    def neighbours_mean(rows: np.ndarray) -> np.ndarray:
        return (adjacency @ rows).astype(table.dtype, copy=False) / np.where(strength > 0, strength, 1)

    table = table * visible[:, None]
    filled = np.where(visible[:, None], table, neighbours_mean(table))  # A side may have no rows of its own.
    means = neighbours_mean(filled)
    means /= means.std() or 1

    result = np.zeros_like(table)
    for members in (side, ~side):
        ids = np.flatnonzero(members & visible & has_edge)
        if len(ids) == 0:
            continue
        size = log_degree[ids]
        inputs = np.hstack([means[ids], means[ids] * size, size, np.ones_like(size)])
        teachers = slice(None, None, len(ids) // _MOST_TEACHERS + 1)
        weights, *_ = np.linalg.lstsq(inputs[teachers], table[ids[teachers]], rcond=1e-4)
        result[ids] = inputs @ weights
    return result
