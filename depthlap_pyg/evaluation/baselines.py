"""The simple methods that DepthLap is measured against, in SciPy."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

_RESIDUAL_TOL, _ERROR_TOL, _MAX_STEPS = 1e-4, 1e-3, 10_000
_BLOCK_ENTRIES = 1 << 21


class Averages:
    """Two kinds of average for `ids`, the nodes that are not known. Their rows in `x` are not read."""

    def __init__(self, x: np.ndarray, adjacency: sp.csr_array, known: np.ndarray, center: np.ndarray) -> None:
        self.ids, self.center = np.flatnonzero(~known), center
        rows = adjacency[self.ids]
        self.inner = rows[:, self.ids].astype(np.float64)
        rows.data *= known[rows.indices]
        rows.eliminate_zeros()
        self.known_weight = rows.sum(1, dtype=np.float64)
        # Centred, so that a row which gets no answer is 0 and the tolerance does not depend on an offset.
        self.sums = rows.astype(x.dtype) @ x - self.known_weight.astype(x.dtype)[:, None] * center

    def mean(self) -> np.ndarray:
        divisor = np.where(self.known_weight > 0, self.known_weight, 1).astype(self.sums.dtype)
        return self.sums / divisor[:, None] + self.center

    def harmonic(self) -> np.ndarray:
        """Each row is the weighted mean of all its neighbours (Zhu, Ghahramani and Lafferty, 2003)."""
        result, group = self.mean(), connected_components(self.inner, directed=False)[1]
        # A node with only known neighbours has its answer already, and an unreached group has none.
        reached = (np.bincount(group, self.known_weight) > 0)[group]
        if len(coupled := np.flatnonzero(reached & (np.diff(self.inner.indptr) > 0))):
            system = self.inner[coupled][:, coupled], self.known_weight[coupled]
            step = max(_BLOCK_ENTRIES // len(coupled), 16)
            for start in range(0, len(self.center), step):
                block = slice(start, start + step)
                result[coupled, block] = _solve(*system, self.sums[coupled, block]) + self.center[block]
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
        # A very long chain, or extreme weights. The rival must not be scored on unfinished rows.
        return splu(matrix.tocsc()).solve(sums * scale[:, None]) * scale[:, None]
    return solution[:, :-1] * scale[:, None]


class FoldIn:
    """The least-squares step of implicit ALS (Hu, Koren and Volinsky, 2008), with the targets frozen.

    Args:
        targets: The rows of the other side.
        confidence: How much more an edge of weight 1 counts than a missing one.
        ridge: The penalty, as a share of the mean eigenvalue of the targets' Gram matrix.
    """

    def __init__(self, targets: np.ndarray, confidence: float, ridge: float) -> None:
        gram = (targets.T @ targets).astype(np.float64)
        penalty = ridge * (np.trace(gram) or 1) / len(gram)
        self.inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
        self.targets, self.confidence = targets, confidence

    def rows(self, edges: sp.csr_array) -> np.ndarray:
        """One row for each row of `edges`, whose columns are the targets."""
        out = np.zeros((edges.shape[0], len(self.inverse)), self.targets.dtype)
        for i in np.flatnonzero(np.diff(edges.indptr)):
            entries = slice(edges.indptr[i], edges.indptr[i + 1])
            near, extra = self.targets[edges.indices[entries]], self.confidence * edges.data[entries, None]
            solved, weighted, wanted = self.inverse @ near.T, extra * near, 1 + extra[:, 0]
            if len(near) < len(solved):  # The same solution from the smaller system.
                out[i] = solved @ np.linalg.solve(np.eye(len(near)) + weighted @ solved, wanted)
            else:
                out[i] = np.linalg.solve(np.eye(len(solved)) + solved @ weighted, solved @ wanted)
        return out
