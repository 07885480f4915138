"""What a report is made of: methods and measures, by their keys in JSON, and means with intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

OURS = "depthlap"
MEAN = "neighbour_mean"
HARMONIC = "harmonic"
FOLD_IN = "fold_in"
LEAST_SQUARES = "least_squares"
MEAN_ROW = "mean_row"
TRUE_ROWS = "true_rows"
CHANCE = "chance"
BEFORE = "before"  # No new rows at all.
ERROR_COLUMN = "error_column"  # DepthLap's rows, each with its expected error in a last column.

# Each of these maps a key to its title. RIVALS words a method for a sentence, and METHODS for a table.
METHODS = {
    OURS: "DepthLap",
    MEAN: "neighbour mean",
    HARMONIC: "harmonic",
    FOLD_IN: "fold-in",
    LEAST_SQUARES: "least squares",
    MEAN_ROW: "mean row",
}
RIVALS = {
    MEAN: "the neighbour mean",
    HARMONIC: "harmonic propagation",
    FOLD_IN: "fold-in",
    LEAST_SQUARES: "least squares",
    MEAN_ROW: "the mean row",
}
REFERENCES = {BEFORE: "before", TRUE_ROWS: "true rows", ERROR_COLUMN: "error column", CHANCE: "chance"}
MEASURES = {
    "cosine": "cosine to the true row",
    "length": "length of the row",
    "retrieval": "neighbour retrieval",
    "link_auc": "link AUC",
    "frozen_link_auc": "frozen link predictor",
    "stand_in_auc": "stand-in link AUC",
    "ndcg": "NDCG of hidden nodes",
    "catalogue_ndcg": "NDCG of the catalogue",
    "stand_in_ndcg": "stand-in NDCG",
    "fact_mrr": "MRR from both ends",
    "old_mrr": "MRR of old queries",
    "rmse": "RMSE of ratings",
    "accuracy": "frozen classifier",
}

LEAD = "lead"  # By how much DepthLap is better than the best of the rivals, node by node.
ALL = "all"  # The group of all degrees.
_FEWEST_NODES = 5


class Estimate(NamedTuple):
    """A mean over `nodes` nodes, and its 95 % interval."""

    mean: float
    low: float
    high: float
    nodes: int


def estimate(scores: np.ndarray) -> Estimate | None:
    """Return the mean of the `scores` that are not NaN, with Student's interval. None if they are too few."""
    scores = scores[~np.isnan(scores)].astype(np.float64)
    if len(scores) < _FEWEST_NODES:
        return None
    mean = float(scores.mean())
    half_width = float(stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / len(scores) ** 0.5)
    return Estimate(mean, mean - half_width, mean + half_width, len(scores))


Row = dict[str, Estimate]  # By method.
ByMethod = dict[str, np.ndarray]  # Each method's rows, or its scores.


class Scored(NamedTuple):
    """How some nodes fared under one measure."""

    nodes: np.ndarray  # Their ids.
    by_method: ByMethod  # A score for each of the nodes, or NaN.
