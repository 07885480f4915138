"""What a report is made of: methods and measures, by their keys in JSON, and means with intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

OURS, MEAN, HARMONIC, FOLD_IN = "depthlap", "neighbour_mean", "harmonic", "fold_in"
TRUE_ROWS, CHANCE = "true_rows", "chance"

METHODS = {OURS: "DepthLap", MEAN: "neighbour mean", HARMONIC: "harmonic", FOLD_IN: "fold-in"}
RIVALS = {MEAN: "the neighbour mean", HARMONIC: "harmonic propagation", FOLD_IN: "fold-in"}
REFERENCES = {TRUE_ROWS: "true rows", CHANCE: "chance"}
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
    "accuracy": "frozen classifier",
}

LEAD = "lead"  # DepthLap less the best of the rivals, node by node.
ALL = "all"  # The group of all degrees.
_FEWEST_NODES = 5


class Estimate(NamedTuple):
    """A mean over `nodes` nodes, and its 95 % interval."""

    mean: float
    low: float
    high: float
    nodes: int


def estimate(scores: np.ndarray) -> Estimate | None:
    """Student's interval for the scores that are not NaN, or None if there are too few."""
    scores = scores[~np.isnan(scores)].astype(np.float64)
    if len(scores) < _FEWEST_NODES:
        return None
    mean = float(scores.mean())
    half = float(stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / len(scores) ** 0.5)
    return Estimate(mean, mean - half, mean + half, len(scores))


Row = dict[str, Estimate]  # By method.
