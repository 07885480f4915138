"""For each new node, a score from 0 to 1 of the row that a method gave it, or NaN where none applies."""

from functools import lru_cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from depthlap_pyg.evaluation.measures import auc, cosine

from ..common.cases import Case
from ..common.links import PairScore, centered, link_predictor


def frozen(case: Case, x: Tensor) -> np.ndarray:
    return _correct(case, _frozen_classifier(case), x)


def confidence(case: Case, x: Tensor) -> np.ndarray:
    """For every node, the frozen classifier's probability of the class that it names."""
    return _frozen_classifier(case).predict_proba(x.numpy()).max(1)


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
    return _link_auc(case, x, link_predictor(case, case.x))


def cosine_links(case: Case, x: Tensor) -> np.ndarray:
    return _link_auc(case, x, cosine)


def _link_auc(case: Case, x: Tensor, score: PairScore) -> np.ndarray:
    """How often a node's hidden edges outscore the absent ones of all nodes. Old rows stay as they were."""
    split, rows = case.split, centered(case, case.x.where(case.known[:, None], x), case.x)
    wins = auc(*(score(*rows[pairs.numpy()]) for pairs in (split.hidden_pairs, split.absent_pairs))) / 100
    total, count = (np.bincount(split.hidden_pairs[0], weights, len(x)) for weights in (wins, None))
    return (total / np.where(count > 0, count, np.nan))[split.new_mask.numpy()]


OF_CLASSES = {"frozen": frozen, "refitted": refitted}
OF_LINKS = {"links": frozen_links, "cosine": cosine_links}  # The methods see the graph without hidden edges.
