"""Scores that need no labels: one for each node, in percent. All take centred rows."""

import numpy as np

from .ranking import best_targets

NEIGHBOURS = 10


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
