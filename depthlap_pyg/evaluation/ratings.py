"""How well the hidden nodes' rows give their withheld ratings."""

import numpy as np
import scipy.sparse as sp

from ..models.depthlap import predictor_of
from .links import LinkTask
from .terms import CHANCE, LEAST_SQUARES, MEAN_ROW, OURS, TRUE_ROWS, Scored
from .trial import Trial

_PENALTIES = np.logspace(-2, 1, 7)  # As shares of the mean eigenvalue of a node's Gram matrix.


class _LatestRatings:
    """The last rating that is listed for each pair of nodes, whichever of the two comes first."""

    def __init__(self, ends: np.ndarray, values: np.ndarray, num_nodes: int) -> None:
        self._num_nodes = num_nodes
        self._keys, last = np.unique(self._key(*ends)[::-1], return_index=True)
        self._values = values[::-1][last]

    def between(self, node: int, others: np.ndarray) -> np.ndarray:
        """Return the rating between `node` and each of `others`. Each of those pairs must have one."""
        return self._values[self._keys.searchsorted(self._key(node, others))]

    def _key(self, one: np.ndarray | int, other: np.ndarray) -> np.ndarray:
        return np.minimum(one, other) * self._num_nodes + np.maximum(one, other)


def squared_errors(trial: Trial, task: LinkTask, ours: np.ndarray) -> Scored:
    """Return each method's mean squared error on the withheld ratings of each node of `task`.

    `ours` has DepthLap's rows for those nodes. Least squares gets, on each side, the penalty that is best on
    the scored ratings themselves.
    """
    facts = trial.study.facts
    learned = predictor_of(trial.model).ratings
    assert learned is not None and facts is not None and facts.weight is not None
    offset = float(learned.offset)
    unit = 1.0 if learned.unit is None else float(learned.unit)
    ends = facts.index.cpu().numpy()
    values = facts.weight.cpu().numpy()
    latest = _LatestRatings(ends, values, len(trial.table))
    old_ratings = values[trial.visible[ends].all(0)]
    mean_rating = old_ratings.mean()
    bounds = old_ratings.min(), old_ratings.max()

    side = trial.study.side
    if side is None:
        side = np.zeros(len(trial.table), bool)
    mean_rows = {own: trial.table[trial.visible & (side == own)].mean(0) for own in set(side[trial.visible])}

    def rated(edges: sp.csr_array, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that one node of the task has `edges` to, in the ratings' unit, and its ratings."""
        others = edges.indices[edges.indptr[at] : edges.indptr[at + 1]].astype(np.int64)
        return unit * trial.table[others].astype(float), latest.between(task.nodes[at], others)

    def error(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.square(guesses.clip(*bounds) - truth).mean(-1)

    errors = {name: np.full(len(task.nodes), np.nan) for name in (CHANCE, OURS, TRUE_ROWS, MEAN_ROW)}
    by_penalty = np.full((len(task.nodes), len(_PENALTIES)), np.nan)
    for at in np.flatnonzero(np.diff(task.withheld.indptr)).tolist():
        node = task.nodes[at]
        shown_rows, shown_ratings = rated(task.shown, at)
        asked_rows, truth = rated(task.withheld, at)
        errors[CHANCE][at] = error(np.full(len(truth), mean_rating), truth)
        rows = {
            OURS: ours[at],
            TRUE_ROWS: trial.table[node],
            MEAN_ROW: mean_rows.get(side[node], trial.center),
        }
        for name, row in rows.items():
            errors[name][at] = error(asked_rows @ row + offset, truth)
        by_penalty[at] = error(_ridge(shown_rows, shown_ratings - offset) @ asked_rows.T + offset, truth)

    errors[LEAST_SQUARES] = np.zeros(len(task.nodes))
    for members in (side[task.nodes], ~side[task.nodes]):
        best_penalty = np.nansum(by_penalty[members], axis=0).argmin()
        errors[LEAST_SQUARES][members] = by_penalty[members, best_penalty]
    return Scored(task.nodes, errors)


def _ridge(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Regress `values`, [n], on `rows`, [n, d]. Return the solution for each penalty, [penalties, d]."""
    left, singular_values, right = np.linalg.svd(rows, full_matrices=False)
    trace = singular_values @ singular_values or 1
    penalties = _PENALTIES[:, None] * trace / rows.shape[1]
    return (values @ left) * singular_values / (singular_values**2 + penalties) @ right
