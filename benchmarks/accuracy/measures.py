"""For each new node, a score from 0 to 1 of the row that a method gave it, or NaN where none applies."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from depthlap_pyg.evaluation.link_predictor import LinkPredictor
from depthlap_pyg.evaluation.measures import auc, cosine

from ..common.cases import Case
from ..common.splits import absent_pairs, adjacency


def frozen(case: Case, x: Tensor) -> np.ndarray:
    return _correct(case, _frozen_classifier(case), x)


def refitted(case: Case, x: Tensor) -> np.ndarray:
    return _correct(case, _classifier(case, x), x)


def _correct(case: Case, classifier: Pipeline, x: Tensor) -> np.ndarray:
    new = case.split.new_mask.numpy()
    return classifier.predict(x.numpy()[new]) == case.split.labels[new].argmax(1)


@lru_cache(maxsize=1)
def _frozen_classifier(case: Case) -> Pipeline:
    return _classifier(case, case.x)


def _classifier(case: Case, x: Tensor) -> Pipeline:
    """Logistic regression on the old nodes that have a row in `x`. Centring only speeds it up."""
    rows = (~case.split.new_mask & x.any(1)).numpy()
    steps = make_pipeline(StandardScaler(with_std=False), LogisticRegression(max_iter=500))
    return steps.fit(x.numpy()[rows], case.split.labels[rows].argmax(1))


def frozen_links(case: Case, x: Tensor) -> np.ndarray:
    return _link_auc(case, x, _link_predictor(case))


def cosine_links(case: Case, x: Tensor) -> np.ndarray:
    return _link_auc(case, x, cosine)


def _link_auc(case: Case, x: Tensor, score: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """How often a node's hidden edges outscore the absent ones of all nodes. Old rows stay as they were."""
    split, rows = case.split, _centered(case, case.x.where(case.known[:, None], x))
    wins = auc(*(score(*rows[pairs.numpy()]) for pairs in (split.hidden_pairs, split.absent_pairs))) / 100
    total, count = (np.bincount(split.hidden_pairs[0], weights, len(x)) for weights in (wins, None))
    return (total / np.where(count > 0, count, np.nan))[split.new_mask.numpy()]


@lru_cache(maxsize=1)
def _link_predictor(case: Case) -> LinkPredictor:
    true, rows = case.split.old_edges, _centered(case, case.x)
    false = absent_pairs(adjacency(true, len(rows)), true, np.random.default_rng(0))
    return LinkPredictor(*(list(rows[pairs.numpy()]) for pairs in (true, false[:, case.known[false[1]]])))


def _centered(case: Case, x: Tensor) -> np.ndarray:
    """A row that is zero, or the mean but for rounding, has no direction."""
    rows = x - case.x[case.known].mean(0)
    has_direction = x.any(1) & (rows.norm(dim=1) > 1e-4 * case.x[case.known].norm(dim=1).mean())
    return (rows * has_direction[:, None]).numpy()


OF_CLASSES = {"frozen": frozen, "refitted": refitted}
OF_LINKS = {"links": frozen_links, "cosine": cosine_links}  # The methods see the graph without hidden edges.
