"""Scores of the new nodes' rows, in percent."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import normalize
from torch import Tensor

from ..common.cases import Case
from ..common.links import centered, link_predictor
from ..common.splits import Split


def classifier_for(case: Case[Split], x: Tensor) -> np.ndarray:
    return case.cache.get(
        f"classifiers/{case.name}",
        [x, case.split.new_mask, case.split.labels],
        lambda: {"weights": fit_classifier(x.numpy(), case.split)},
    )["weights"]


def fit_classifier(x: np.ndarray, split: Split) -> np.ndarray:
    """One-against-all logistic regression on the trained old rows: [d + 1, labels], the intercepts last."""
    rows = ~split.new_mask.numpy() & x.any(1)
    x, center = x[rows], x[rows].mean(0)
    x = x - center  # The intercept is not penalised, so this changes only how soon L-BFGS gets there.
    columns = []
    for truth in split.labels[rows].T:
        fitted = LogisticRegression(max_iter=500).fit(x, truth)
        columns.append(np.r_[fitted.coef_[0], fitted.intercept_ - fitted.coef_[0] @ center])
    return np.stack(columns, axis=1)


def classification(x: np.ndarray, classifier: np.ndarray, split: Split) -> dict[str, float]:
    """F1 when each new node is given its k likeliest labels, k being the number that it has."""
    new = split.new_mask.numpy()
    truth = split.labels[new]
    rank = np.argsort(-(_filled(x, split)[new] @ classifier[:-1] + classifier[-1])).argsort()
    given = rank < truth.sum(1, keepdims=True)
    return {
        f"{average}_f1": 100 * f1_score(truth, given, average=average, zero_division=0)
        for average in ("micro", "macro")
    }


def link_prediction(case: Case[Split], x: Tensor, table: Tensor) -> dict[str, float]:
    """AUC of hidden edges against absent ones, by a predictor frozen on `table` and by two fixed scores."""
    split, rows = case.split, centered(case, x, table)
    pairs = np.hstack([split.hidden_pairs, split.absent_pairs])
    truth = np.arange(pairs.shape[1]) < split.hidden_pairs.shape[1]
    # Two new nodes at the mean have a cosine of 1, as any equal rows do.
    directions = np.c_[normalize(rows), ~rows.any(1) & split.new_mask.numpy()]
    scores = {
        "auc": link_predictor(case, table)(*rows[pairs]),
        "auc_cosine": directions[pairs].prod(0).sum(1),
        "auc_inner": _filled(x.numpy(), split)[pairs].prod(0).sum(1),
    }
    return {name: 100 * roc_auc_score(truth, score) for name, score in scores.items()}


def _filled(x: np.ndarray, split: Split) -> np.ndarray:
    """Put the mean old row where a method has no answer, so that none is judged on a zero."""
    trained = x.any(1)
    center = x[trained & ~split.new_mask.numpy()].mean(0, dtype=np.float64).astype(x.dtype)
    return np.where(trained[:, None], x, center)
