"""A link predictor that is fitted on visible rows and then frozen."""

import numpy as np
import scipy.optimize
import scipy.sparse as sp
from scipy.special import expit

from .links import LinkTask
from .measures import auc
from .study import Links, has_edge
from .terms import ByMethod
from .trial import Trial

_FEWEST_PAIRS = 10
_MOST_ENTRIES = 1 << 19  # Of the rows of one kind's pairs, so that a wide table costs no more.


def frozen_auc(trial: Trial, task: LinkTask, inferred: ByMethod, rng: np.random.Generator) -> ByMethod:
    """For each method, return how often a node's withheld edges score above false ones of any hidden node.

    `inferred` has each method's rows for the nodes of `task`. The scores, [nodes], are in percent, and NaN
    for a node without a withheld edge. One threshold serves all nodes, as in a deployed predictor, so a row's
    length counts. Each of the commonest kinds of edge has a predictor of its own.
    """
    adjacency = trial.study.adjacency
    most_pairs = max(_MOST_ENTRIES // trial.table.shape[1], 1000)
    teachers = rng.permutation(np.flatnonzero(trial.visible))
    training_links = trial.old_links(teachers)
    test_links = trial.study.links(task.nodes, task.withheld)

    def true_rows(ids: np.ndarray) -> np.ndarray:
        return trial.centered(trial.table[ids])

    totals = {name: np.zeros(len(task.nodes)) for name in inferred}
    counts = np.zeros(len(task.nodes))
    for kind in test_links.commonest_kinds():
        taught_true = _sample_of_kind(training_links, kind, most_pairs, rng)
        taught_false = _false_links(taught_true, teachers, adjacency, rng)
        asked_true = _sample_of_kind(test_links, kind, most_pairs, rng)
        asked_false = _false_links(asked_true, task.nodes, adjacency, rng)
        if min(len(taught_false.own), len(asked_false.own)) < _FEWEST_PAIRS:
            continue
        predictor = LinkPredictor(
            true=[true_rows(teachers[taught_true.own]), true_rows(taught_true.other)],
            false=[true_rows(teachers[taught_false.own]), true_rows(taught_false.other)],
        )
        true_ends = true_rows(asked_true.other)
        false_ends = true_rows(asked_false.other)
        counts += np.bincount(asked_true.own, minlength=len(counts))
        for name, rows in inferred.items():
            true_scores = predictor(trial.centered(rows[asked_true.own]), true_ends)
            false_scores = predictor(trial.centered(rows[asked_false.own]), false_ends)
            totals[name] += np.bincount(asked_true.own, auc(true_scores, false_scores), len(counts))
    return {name: total / np.where(counts > 0, counts, np.nan) for name, total in totals.items()}


def _sample_of_kind(links: Links, kind: int, size: int, rng: np.random.Generator) -> Links:
    """Draw up to `size` links of one kind. Their nodes take turns, so that hubs do not crowd out others."""
    shuffled = rng.permutation(np.flatnonzero(links.kind == kind))
    owners = links.own[shuffled]
    place_when_sorted = np.argsort(owners, kind="stable").argsort()
    turn = place_when_sorted - np.sort(owners).searchsorted(owners)  # 0 for each node's first link.
    return links.take(shuffled[turn.argsort(kind="stable")[:size]])


def _false_links(true: Links, nodes: np.ndarray, adjacency: sp.csr_array, rng: np.random.Generator) -> Links:
    """Shuffle the far ends of the `true` links of `nodes`, and return the pairs that are no edge or loop.

    The ends are then as popular as the true ones, so that popularity alone gains nothing.
    """
    shuffled = true._replace(other=rng.permutation(true.other))
    own = nodes[shuffled.own]
    return shuffled.take(~has_edge(adjacency, own, shuffled.other) & (own != shuffled.other))


class LinkPredictor:
    """A logistic regression on u * v, u and v, for the rows u and v of a pair's two nodes.

    `true` and `false` each hold the two ends' rows, [pairs, d], of pairs with an edge and without. It needs
    no scikit-learn, which is optional.
    """

    def __init__(self, true: list[np.ndarray], false: list[np.ndarray]) -> None:
        typical_entry = np.sqrt(np.square(np.vstack(true)).mean())
        self.scale = 1 / (typical_entry or 1)
        # With the false pairs' features negated, a good predictor makes every margin positive.
        signed = np.vstack([self._features(*true), -self._features(*false)])
        penalty = signed.shape[1] ** 0.5

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margin = signed @ weights.astype(signed.dtype)
            loss = np.logaddexp(0, -margin).sum(dtype=float) + penalty * weights @ weights / 2
            return loss, penalty * weights - expit(-margin) @ signed

        result = scipy.optimize.minimize(
            loss_and_gradient,
            np.zeros(signed.shape[1]),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 100, "ftol": 1e-5},
        )
        self.weights = result.x

    def _features(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return u * v, u, v and a constant side by side, [pairs, 3 d + 1], for rows of a typical size 1."""
        u = self.scale * u
        v = self.scale * v
        return np.hstack([u * v, u, v, np.ones_like(u[:, :1])])

    def __call__(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return a score, [pairs], for the two ends' rows, [pairs, d]. An edge should score higher."""
        return (self._features(u, v) * self.weights).sum(1)
