"""What a recommender is judged by, and the rival that it has built in. Rows are not centred here."""

import numpy as np
import scipy.sparse as sp
import torch

TOP = 20
_BLOCK_ENTRIES = 1 << 22


def best_targets(
    queries: np.ndarray, targets: np.ndarray, count: int, excluded: sp.csr_array | None = None
) -> np.ndarray:
    """For each query, the `count` targets with the largest inner product, best first."""
    step, found = max(_BLOCK_ENTRIES // len(targets), 64), [np.empty((0, count), np.int64)]
    for start in range(0, len(queries), step):
        scores = torch.from_numpy(queries[start : start + step]) @ torch.from_numpy(targets).T
        if excluded is not None:
            scores.numpy()[excluded[start : start + step].nonzero()] = -np.inf
        found.append(scores.topk(count).indices.numpy())
    return np.concatenate(found)


def ndcg(queries: np.ndarray, targets: np.ndarray, shown: sp.csr_array, withheld: sp.csr_array) -> np.ndarray:
    """Each query's NDCG in percent, or NaN if none of its targets is withheld. Shown ones are not ranked."""
    wanted = (withheld != 0).sum(1)
    scores, asked = np.full(len(queries), np.nan), np.flatnonzero(wanted)
    if len(asked):
        top = best_targets(queries[asked], targets, min(TOP, len(targets)), shown[asked])
        hits = withheld[asked[:, None], top].toarray() != 0
        worth = 1 / np.log2(np.arange(top.shape[1]) + 2)
        scores[asked] = 100 * (hits @ worth) / worth.cumsum()[np.minimum(wanted[asked], len(worth)) - 1]
    return scores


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
