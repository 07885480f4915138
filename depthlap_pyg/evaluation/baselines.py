"""The two simple methods that DepthLap is measured against, in SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..data.graph import Graph
from ..errors import ConvergenceWarning, InputError, warn
from ..utils import checks

_RESIDUAL_TOL, _ERROR_TOL, _MAX_STEPS = 1e-4, 1e-3, 10_000


def neighbour_mean(x: Tensor, edge_index: Any, edge_weight: Tensor | None, known: Tensor) -> Tensor:
    """`x` with each row that `known` leaves out replaced by the weighted mean of its known neighbours.

    The input of those rows is ignored, even NaN. One with no known neighbour gets the mean known row.
    """
    return _fill(x, edge_index, edge_weight, known, _mean)


def harmonic(x: Tensor, edge_index: Any, edge_weight: Tensor | None, known: Tensor) -> Tensor:
    """`x` with each row that `known` leaves out equal to the weighted mean of all its neighbours.

    This is the harmonic function of Zhu, Ghahramani and Lafferty (2003), the limit of label propagation. The
    input of those rows is ignored, even NaN. One with no path to a known row gets the mean known row.
    """
    return _fill(x, edge_index, edge_weight, known, _harmonic)


def _fill(x: Any, edge_index: Any, edge_weight: Any, known: Any, method: Callable[..., np.ndarray]) -> Tensor:
    x = checks.table("x", x).detach()
    known = checks.mask("known", known, x.device, [len(x)]).cpu()
    if not bool(known.any()):
        raise InputError("known marks no row of x. Mark the rows that have a vector with True.")
    graph = Graph.from_edges(edge_index, edge_weight, len(x))
    out = x.to("cpu", torch.promote_types(x.dtype, torch.float32), copy=True)
    unknown = (~known).nonzero().view(-1)
    center = out.index_fill_(0, unknown, 0).sum(0) / known.sum()
    if not bool(center.isfinite().all()):
        checks.finite_rows("x", out.isfinite().all(1), "Mend those rows, or leave them out of known.")
    rows = graph.to_scipy()[unknown.numpy()]
    known_weight = rows @ known.double().numpy()
    # Centred, so that a row which gets no answer is 0 and the tolerance does not depend on an offset.
    sums = rows @ out.numpy() - known_weight[:, None] * center.numpy()
    out[unknown] = (torch.from_numpy(method(sums, known_weight, rows, unknown.numpy())) + center).to(out)
    return out.to(x)


def _mean(sums: np.ndarray, known_weight: np.ndarray, *_: Any) -> np.ndarray:
    return sums / np.where(known_weight > 0, known_weight, 1)[:, None]


def _harmonic(sums: np.ndarray, known_weight: np.ndarray, rows: sp.csr_array, ids: np.ndarray) -> np.ndarray:
    result, inner = _mean(sums, known_weight), rows[:, ids].astype(np.float64)
    group = connected_components(inner, directed=False)[1]
    # A node with only known neighbours has its answer already, and an unreached group has none.
    coupled = np.flatnonzero((np.bincount(group, known_weight) > 0)[group] & (np.diff(inner.indptr) > 0))
    if len(coupled):
        result[coupled] = _solve(inner[coupled][:, coupled], known_weight[coupled], sums[coupled])
    return result


def _solve(inner: sp.csr_array, known_weight: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Conjugate gradients for all columns at once, on the Laplacian scaled to a unit diagonal.

    A small residual can hide a large error, so one more column propagates a constant, whose answer is known.
    """
    scale = (known_weight + inner.sum(1)) ** -0.5
    matrix = (sp.eye_array(len(scale)) - sp.diags_array(scale) @ inner @ sp.diags_array(scale)).tocsr()
    residual = np.column_stack([sums, known_weight]) * scale[:, None]
    solution, direction = np.zeros_like(residual), residual.copy()
    squares, tiny = np.einsum("ij,ij->j", residual, residual), np.finfo(float).tiny
    goal = _RESIDUAL_TOL**2 * squares
    for _ in range(_MAX_STEPS):
        product = matrix @ direction
        step = squares / (np.einsum("ij,ij->j", direction, product) + tiny)
        residual -= np.multiply(product, step, out=product)
        solution += np.multiply(direction, step, out=product)
        previous, squares = squares, np.einsum("ij,ij->j", residual, residual)
        error = np.abs(solution[:, -1] * scale - 1).max()
        if error <= _ERROR_TOL and (squares <= goal).all():
            break
        direction *= squares / (previous + tiny)
        direction += residual
    else:
        warn(
            f"Harmonic propagation did not converge in {_MAX_STEPS:,} steps (relative error {error:.1e}). "
            "Very long chains of unknown nodes and extreme edge weights cause this.",
            ConvergenceWarning,
        )
    return solution[:, :-1] * scale[:, None]
