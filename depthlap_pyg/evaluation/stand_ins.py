"""Tables made from the graph without the hidden nodes. The user's own may have been trained with them."""

import numpy as np
import scipy.sparse as sp

from .measures import unit

_STEPS, _ENTRIES, _TEACHERS = 20, 1 << 23, 20_000


def diffused(adjacency: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A quick embedding: noise that has diffused along lazy random walks. A node without edges gets zeros."""
    degree = adjacency.sum(1, dtype=np.float64)
    inverse = 1 / np.where(degree > 0, degree, np.inf)
    step = (sp.diags_array(inverse.astype(np.float32)) @ adjacency).astype(np.float32, copy=False)
    limit = (degree / degree.sum()).astype(np.float32)
    columns = np.clip(_ENTRIES // len(degree), 32, 128)
    table = rng.standard_normal((len(degree), columns), np.float32)
    table *= np.sqrt(inverse * degree.mean())[:, None]
    for _ in range(_STEPS):
        table += step @ table
        table -= limit @ table  # The walk's limit tells no nodes apart.
    return unit(table * (degree > 0)[:, None])


def rebuilt(table: np.ndarray, adjacency: sp.csr_array, visible: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Each visible row as a regression predicts it from its neighbours' mean and their number.

    That keeps the table's layout and lengths, and drops most of what it knows of edges that are not given.
    """
    weight = adjacency.sum(1)[:, None].astype(table.dtype)
    connected, size = weight[:, 0] > 0, np.log1p(np.diff(adjacency.indptr))[:, None].astype(table.dtype)

    def mean(rows: np.ndarray) -> np.ndarray:
        return (adjacency @ rows).astype(table.dtype, copy=False) / np.where(weight > 0, weight, 1)

    table = table * visible[:, None]
    means = mean(np.where(visible[:, None], table, mean(table)))  # A side may have no rows of its own.
    means /= means.std() or 1
    out = np.zeros_like(table)
    for members in (side, ~side):
        if len(ids := np.flatnonzero(members & visible & connected)):
            inputs = np.hstack([means[ids], means[ids] * size[ids], size[ids], np.ones_like(size[ids])])
            some = slice(None, None, len(ids) // _TEACHERS + 1)
            out[ids] = inputs @ np.linalg.lstsq(inputs[some], table[ids[some]], rcond=1e-4)[0]
    return out
