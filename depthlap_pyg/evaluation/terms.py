"""The report's methods and measures: their keys in JSON, and their titles."""

OURS, MEAN, HARMONIC = "depthlap", "neighbour_mean", "harmonic"
TRUE_ROWS, CHANCE = "true_rows", "chance"

METHODS = {OURS: "DepthLap", MEAN: "neighbour mean", HARMONIC: "harmonic"}
REFERENCES = {TRUE_ROWS: "true rows", CHANCE: "chance"}
MEASURES = {
    "cosine": "cosine to the true row",
    "retrieval": "neighbour retrieval",
    "link_auc": "link AUC",
    "stand_in_auc": "stand-in link AUC",
    "accuracy": "frozen classifier",
}

LEAD = "lead"  # DepthLap less the better of the two baselines, node by node.
ALL = "all"  # The group of all degrees.
