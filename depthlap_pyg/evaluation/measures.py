"""Scores that need no labels: one for each node, in percent."""

import numpy as np
import scipy.sparse as sp
import torch

NEIGHBOURS = 10  # The nearest rows that are compared.
TOP = 20  # The places of a ranking that count.
_BLOCK_ENTRIES = 1 << 22  # Of the scores that are held at once.


def unit(x: np.ndarray) -> np.ndarray:
    """Return the rows of `x`, [n, d], at length 1. A zero row stays zero."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)


def cosine(inferred: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return the cosine, in percent, between each pair of rows of two [n, d] arrays."""
    return 100 * (unit(inferred) * unit(true)).sum(1)


def length(inferred: np.ndarray, true: np.ndarray) -> np.ndarray:
    """For each pair of rows of two [n, d] arrays, return the shorter's length in percent of the longer's."""
    shorter, longer = np.sort([np.linalg.norm(rows, axis=1) for rows in (inferred, true)], axis=0)
    return 100 * np.divide(shorter, longer, out=np.ones_like(longer), where=longer > 0)


def nearest(queries: np.ndarray, unit_rows: np.ndarray) -> np.ndarray:
    """Return the ids, [queries, up to 10], of the `unit_rows` that are closest to each query by cosine.

    A zero query has none, and its ids are -1.
    """
    count = min(NEIGHBOURS, (len(unit_rows) + 1) // 2)
    found = best_targets(queries, unit_rows, count)
    return np.where(queries.any(1, keepdims=True), found, -1)


def overlap(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For two arrays of ids, [n, k], return the percentage of each row of `wanted` that `found` has too."""
    return 100 * (found[:, :, None] == wanted[:, None]).any(1).mean(1)


def auc(true: np.ndarray, false: np.ndarray) -> np.ndarray:
    """For each of the `true` scores, return the percentage of `false` ones below it. A tie counts as half."""
    false = np.sort(false)
    return 50 * (false.searchsorted(true, "left") + false.searchsorted(true, "right")) / len(false)


def best_targets(
    queries: np.ndarray, targets: np.ndarray, count: int, excluded: sp.csr_array | None = None
) -> np.ndarray:
    """Return the ids, [queries, count], of the `targets` with the largest inner products, best first.

    The entries of `excluded`, [queries, targets], are not ranked.
    """
    step = max(_BLOCK_ENTRIES // len(targets), 64)
    found = [np.empty((0, count), np.int64)]
    for start in range(0, len(queries), step):
        some = slice(start, start + step)
        scores = torch.from_numpy(queries[some]) @ torch.from_numpy(targets).T
        if excluded is not None:
            scores.numpy()[excluded[some].nonzero()] = -np.inf
        found.append(scores.topk(count).indices.numpy())
    return np.concatenate(found)


def ndcg(queries: np.ndarray, targets: np.ndarray, shown: sp.csr_array, withheld: sp.csr_array) -> np.ndarray:
    """Return each query's NDCG@20 in percent, when it ranks the `targets` by inner product.

    `shown` and `withheld` are [queries, targets]. The shown targets are not ranked, and the withheld ones are
    the hits. A query without any gets NaN.
    """
    num_wanted = (withheld != 0).sum(1)
    scores = np.full(len(queries), np.nan)
    asked = np.flatnonzero(num_wanted)
    if len(asked) == 0:
        return scores
    top = best_targets(queries[asked], targets, min(TOP, len(targets)), shown[asked])
    is_hit = withheld[asked[:, None], top].toarray() != 0
    worth_of_place = 1 / np.log2(np.arange(top.shape[1]) + 2)
    most_hits = np.minimum(num_wanted[asked], len(worth_of_place))
    scores[asked] = 100 * (is_hit @ worth_of_place) / worth_of_place.cumsum()[most_hits - 1]
    return scores


def reciprocal_ranks(
    queries: np.ndarray, targets: np.ndarray, bias: np.ndarray, answer: np.ndarray, excluded: sp.csr_array
) -> np.ndarray:
    """Return 100 over the rank of each query's `answer` among the `targets`, or 0 if it is past the top 20.

    A target scores its inner product with the query, plus its `bias`. The entries of `excluded`,
    [queries, targets], are not ranked, unless they are the answer.
    """
    is_answer = sp.eye_array(len(targets), format="csr")[answer]
    excluded = excluded - excluded * is_answer
    queries = np.pad(queries, [(0, 0), (0, 1)], constant_values=1)  # The last column picks up the bias.
    top = best_targets(queries, np.column_stack([targets, bias]), min(TOP, len(targets)), excluded)
    return (top == answer[:, None]) @ (100 / (1 + np.arange(top.shape[1])))
