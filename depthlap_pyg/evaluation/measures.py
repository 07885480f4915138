"""Scores that need no labels: one for each node, in percent."""

import numpy as np
import scipy.sparse as sp
import torch

NEIGHBOURS, TOP = 10, 20
_BLOCK_ENTRIES = 1 << 22


def unit(x: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(length > 0, length, 1)


def cosine(inferred: np.ndarray, true: np.ndarray) -> np.ndarray:
    return 100 * (unit(inferred) * unit(true)).sum(1)


def length(inferred: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The shorter of the two rows as a share of the longer."""
    shorter, longer = np.sort([np.linalg.norm(rows, axis=1) for rows in (inferred, true)], axis=0)
    return 100 * np.divide(shorter, longer, out=np.ones_like(longer), where=longer > 0)


def nearest(queries: np.ndarray, unit_rows: np.ndarray) -> np.ndarray:
    """The ids of each query's closest rows by cosine. A zero query has none: its ids are -1."""
    found = best_targets(queries, unit_rows, min(NEIGHBOURS, (len(unit_rows) + 1) // 2))
    return np.where(queries.any(1, keepdims=True), found, -1)


def overlap(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return 100 * (found[:, :, None] == wanted[:, None]).any(1).mean(1)


def auc(true: np.ndarray, false: np.ndarray) -> np.ndarray:
    """For each true score, the share of the false ones that are lower. A tie counts as half."""
    false = np.sort(false)
    return 50 * (false.searchsorted(true, "left") + false.searchsorted(true, "right")) / len(false)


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


def reciprocal_ranks(
    queries: np.ndarray, targets: np.ndarray, bias: np.ndarray, answer: np.ndarray, excluded: sp.csr_array
) -> np.ndarray:
    """Of each query's answer, by inner product plus bias, or 0 past the top. An answer is never excluded."""
    others = excluded - excluded * sp.eye_array(len(targets), format="csr")[answer]
    queries = np.pad(queries, [(0, 0), (0, 1)], constant_values=1)
    top = best_targets(queries, np.c_[targets, bias], min(TOP, len(targets)), others)
    return (top == answer[:, None]) @ (100 / (1 + np.arange(top.shape[1])))
