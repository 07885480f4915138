"""The report's methods and measures: their keys in JSON, and their titles."""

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
