"""How well the hidden nodes' rows give their withheld ratings."""

import numpy as np
import scipy.sparse as sp

from ..models.depthlap import predictor_of
from .links import LinkTask
from .terms import CHANCE, LEAST_SQUARES, MEAN_ROW, OURS, TRUE_ROWS, Scored
from .trial import Trial

_PENALTIES = np.logspace(-2, 1, 7)  # As shares of the mean eigenvalue of a node's Gram matrix.


def squared_errors(trial: Trial, task: LinkTask, ours: np.ndarray) -> Scored:
    """Each node's mean. Least squares gets the penalty that is best on the scored ratings themselves."""
    problem, table, learned = trial.problem, trial.table, predictor_of(trial.model).ratings
    assert learned is not None and problem.facts is not None and problem.facts.weight is not None
    offset = float(learned.offset)
    unit = 1.0 if learned.unit is None else float(learned.unit)
    ends, values = np.sort(problem.facts.index.cpu().numpy(), axis=0), problem.facts.weight.cpu().numpy()
    pairs, last = np.unique((ends[0] * len(table) + ends[1])[::-1], return_index=True)

    def rated(edges: sp.csr_array, at: int) -> tuple[np.ndarray, np.ndarray]:
        """The other ends' rows, and the latest rating of each."""
        node, others = task.nodes[at], edges.indices[edges.indptr[at] : edges.indptr[at + 1]].astype(np.int64)
        keys = np.minimum(node, others) * len(table) + np.maximum(node, others)
        return unit * table[others].astype(float), values[::-1][last[pairs.searchsorted(keys)]]

    side = np.zeros(len(table), bool) if problem.side is None else problem.side
    means = {own: table[trial.visible & (side == own)].mean(0) for own in set(side[trial.visible])}
    old_ratings = values[trial.visible[ends].all(0)]
    mean_rating, low, high = old_ratings.mean(), old_ratings.min(), old_ratings.max()
    errors = np.full((len(task.nodes), 4 + len(_PENALTIES)), np.nan)
    for at in np.flatnonzero(np.diff(task.withheld.indptr)).tolist():
        node, (shown, given), (asked, truth) = task.nodes[at], rated(task.shown, at), rated(task.withheld, at)
        rows = [ours[at], table[node], means.get(side[node], trial.center), *_ridge(shown, given - offset)]
        guesses = np.vstack([np.full(len(truth), mean_rating), np.array(rows) @ asked.T + offset])
        errors[at] = np.square(guesses.clip(low, high) - truth).mean(1)
    best = np.zeros(len(errors))
    for members in (side[task.nodes], ~side[task.nodes]):
        best[members] = errors[members, 4 + np.nansum(errors[members, 4:], axis=0).argmin()]
    by_method = dict(zip((CHANCE, OURS, TRUE_ROWS, MEAN_ROW), errors.T, strict=False))
    return Scored(task.nodes, by_method | {LEAST_SQUARES: best})


def _ridge(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The solution for each penalty."""
    left, sizes, right = np.linalg.svd(rows, full_matrices=False)
    penalties = _PENALTIES[:, None] * (sizes @ sizes or 1) / rows.shape[1]
    return (values @ left) * sizes / (sizes**2 + penalties) @ right
