"""The simple methods that DepthLap is measured against, in SciPy."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

_RESIDUAL_TOL = 1e-4
_ERROR_TOL = 1e-3
_MAX_STEPS = 10_000
_BLOCK_ENTRIES = 1 << 21  # Of the rows that are solved for at once.


class Averages:
    """Two kinds of average of their neighbours' rows, for the nodes that are not known.

    Args:
        x: The table, [nodes, d]. Rows that are not known are not read.
        adjacency: The undirected graph, [nodes, nodes].
        known: A mask of the rows that are evidence, [nodes].
        center: The row for a node that gets no answer, [d].

    Attributes:
        ids: The nodes that are not known, in the order of the rows that both methods return.
    """

    def __init__(self, x: np.ndarray, adjacency: sp.csr_array, known: np.ndarray, center: np.ndarray) -> None:
        self.ids = np.flatnonzero(~known)
        self.center = center
        edges = adjacency[self.ids]
        self.among_unknown = edges[:, self.ids].astype(np.float64)
        edges.data *= known[edges.indices]
        edges.eliminate_zeros()
        self.known_weight = edges.sum(1, dtype=np.float64)
        # Centred, so that a row which gets no answer is 0 and the tolerance does not depend on an offset.
        self.sums = edges.astype(x.dtype) @ x - self.known_weight.astype(x.dtype)[:, None] * center

    def mean(self) -> np.ndarray:
        """Return each node's weighted mean of its known neighbours' rows, [ids, d]."""
        divisor = np.where(self.known_weight > 0, self.known_weight, 1).astype(self.sums.dtype)
        return self.sums / divisor[:, None] + self.center

    def harmonic(self) -> np.ndarray:
        """Return rows, [ids, d], of which each is the weighted mean of all its neighbours, known or not.

        That is the harmonic function of Zhu, Ghahramani and Lafferty (2003).
        """
        rows = self.mean()
        _, group = connected_components(self.among_unknown, directed=False)
        # A node with only known neighbours has its answer already, and an unreached group has none.
        is_reached = (np.bincount(group, self.known_weight) > 0)[group]
        coupled = np.flatnonzero(is_reached & (np.diff(self.among_unknown.indptr) > 0))
        if len(coupled) == 0:
            return rows
        among_coupled = self.among_unknown[coupled][:, coupled]
        step = max(_BLOCK_ENTRIES // len(coupled), 16)
        for start in range(0, len(self.center), step):
            columns = slice(start, start + step)
            centered = _solve(among_coupled, self.known_weight[coupled], self.sums[coupled, columns])
            rows[coupled, columns] = centered + self.center[columns]
        return rows


def _solve(among_unknown: sp.csr_array, known_weight: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the harmonic rows, [n, d], of n unknown nodes, by conjugate gradients on all columns at once.

    `among_unknown`, [n, n], has their edges to each other. `known_weight`, [n], is the weight of their edges
    to known nodes, and `sums`, [n, d], the weighted sum of those nodes' rows.
    """
    # The Laplacian is scaled to a unit diagonal.
    scale = (known_weight + among_unknown.sum(1)) ** -0.5
    scaled_edges = sp.diags_array(scale) @ among_unknown @ sp.diags_array(scale)
    matrix = (sp.eye_array(len(scale)) - scaled_edges).tocsr()
    # A small residual can hide a large error, so a last column propagates a constant, whose answer is 1.
    residual = np.column_stack([sums, known_weight]) * scale[:, None]
    solution = np.zeros_like(residual)
    direction = residual.copy()
    squares = np.einsum("ij,ij->j", residual, residual)
    goal = _RESIDUAL_TOL**2 * squares
    tiny = np.finfo(float).tiny
    for _ in range(_MAX_STEPS):
        product = matrix @ direction
        step = squares / (np.einsum("ij,ij->j", direction, product) + tiny)
        residual -= np.multiply(product, step, out=product)
        solution += np.multiply(direction, step, out=product)
        previous_squares = squares
        squares = np.einsum("ij,ij->j", residual, residual)
        error_of_constant = np.abs(solution[:, -1] * scale - 1).max()
        if error_of_constant <= _ERROR_TOL and (squares <= goal).all():
            return solution[:, :-1] * scale[:, None]
        direction *= squares / (previous_squares + tiny)
        direction += residual
    # A very long chain, or extreme weights. The rival must not be scored on unfinished rows.
    return splu(matrix.tocsc()).solve(sums * scale[:, None]) * scale[:, None]


class FoldIn:
    """The least-squares step of implicit ALS (Hu, Koren and Volinsky, 2008), with the targets frozen.

    Args:
        targets: The rows of the other side, [targets, d].
        confidence: How much more an edge of weight 1 counts than a missing one.
        ridge: The penalty, as a share of the mean eigenvalue of the targets' Gram matrix.
    """

    def __init__(self, targets: np.ndarray, confidence: float, ridge: float) -> None:
        self.targets = targets
        self.confidence = confidence
        gram = (targets.T @ targets).astype(np.float64)
        penalty = ridge * (np.trace(gram) or 1) / len(gram)
        self.inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))

    def rows(self, edges: sp.csr_array) -> np.ndarray:
        """Return a row, [nodes, d], for each node of `edges`, [nodes, targets]. Without edges it is 0."""
        width = len(self.inverse)
        rows = np.zeros((edges.shape[0], width), self.targets.dtype)
        for node in np.flatnonzero(np.diff(edges.indptr)):
            entries = slice(edges.indptr[node], edges.indptr[node + 1])
            neighbours = self.targets[edges.indices[entries]]
            extra_weight = self.confidence * edges.data[entries]
            solved = self.inverse @ neighbours.T
            weighted = extra_weight[:, None] * neighbours
            wanted = 1 + extra_weight
            if len(neighbours) < width:  # The same solution, from the smaller system.
                rows[node] = solved @ np.linalg.solve(np.eye(len(neighbours)) + weighted @ solved, wanted)
            else:
                rows[node] = np.linalg.solve(np.eye(width) + solved @ weighted, solved @ wanted)
        return rows
