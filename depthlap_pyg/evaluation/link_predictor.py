"""A link predictor that is fitted on visible rows and then frozen."""

import numpy as np
import scipy.optimize
from scipy.special import expit

from .links import LinkTask
from .measures import auc
from .problem import Links, has_edge
from .terms import ByMethod
from .trial import Trial

_FEWEST_PAIRS = 10
_MOST_ENTRIES = 1 << 19  # Of the rows of one kind's pairs, so that a wide table costs no more.


def frozen_auc(trial: Trial, task: LinkTask, inferred: ByMethod, rng: np.random.Generator) -> ByMethod:
    """How often a node's withheld edge scores above a false one of any hidden node; NaN for one with none.

    One threshold serves all nodes, as in a deployed predictor, so a row's length counts. Each of the
    commonest kinds of edge has a predictor of its own.
    """
    problem, most = trial.problem, max(_MOST_ENTRIES // trial.table.shape[1], 1000)
    teachers, tests = rng.permutation(np.flatnonzero(trial.visible)), problem.links(task.nodes, task.withheld)
    training = trial.old_links(teachers)

    def with_false(links: Links, kind: int, nodes: np.ndarray) -> tuple[Links, Links]:
        """Pairs of a kind, and those with their far ends shuffled, so that popularity gains nothing."""
        order = rng.permutation(np.flatnonzero(links.kind == kind))
        owners = links.own[order]
        turn = np.argsort(owners, kind="stable").argsort() - np.sort(owners).searchsorted(owners)
        true = links.take(order[turn.argsort(kind="stable")[:most]])  # Hubs do not crowd out the others.
        false = true._replace(other=rng.permutation(true.other))
        own = nodes[false.own]
        return true, false.take(~has_edge(problem.adjacency, own, false.other) & (own != false.other))

    totals, counts = {name: np.zeros(len(task.nodes)) for name in inferred}, np.zeros(len(task.nodes))
    for kind in tests.commonest_kinds():
        lessons, asked = with_false(training, kind, teachers), with_false(tests, kind, task.nodes)
        if min(len(lessons[1].own), len(asked[1].own)) < _FEWEST_PAIRS:
            continue
        pairs = [[trial.centered(trial.table[ids]) for ids in (teachers[p.own], p.other)] for p in lessons]
        predictor, others = LinkPredictor(*pairs), [trial.centered(trial.table[p.other]) for p in asked]
        counts += np.bincount(asked[0].own, minlength=len(counts))
        for name, rows in inferred.items():
            scores = [predictor(trial.centered(rows[p.own]), v) for p, v in zip(asked, others, strict=True)]
            totals[name] += np.bincount(asked[0].own, auc(*scores), len(counts))
    return {name: total / np.where(counts > 0, counts, np.nan) for name, total in totals.items()}


class LinkPredictor:
    """Logistic regression on u * v, u and v. It needs no scikit-learn, which is optional."""

    def __init__(self, true: list[np.ndarray], false: list[np.ndarray]) -> None:
        self.scale = 1 / (np.sqrt(np.square(np.vstack(true)).mean()) or 1)
        sign = np.repeat([1, -1], [len(true[0]), len(false[0])]).astype(true[0].dtype)
        signed = sign[:, None] * np.vstack([self._features(*true), self._features(*false)])
        penalty = signed.shape[1] ** 0.5

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margin = signed @ weights.astype(signed.dtype)
            value = np.logaddexp(0, -margin).sum(dtype=float) + penalty * weights @ weights / 2
            return value, penalty * weights - expit(-margin) @ signed

        start, limits = np.zeros(signed.shape[1]), {"maxiter": 100, "ftol": 1e-5}
        self.weights = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits).x

    def _features(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        u, v = self.scale * u, self.scale * v
        return np.hstack([u * v, u, v, np.ones_like(u[:, :1])])

    def __call__(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (self._features(u, v) * self.weights).sum(1)
