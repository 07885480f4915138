"""From each node's scores to a report."""

from itertools import pairwise
from typing import Any

import numpy as np

from .estimate import Estimate, estimate
from .report import Report
from .terms import ALL, HARMONIC, LEAD, MEAN, MEASURES, METHODS, OURS, REFERENCES
from .trial import Scores
from .verdict import verdict

_GROUPS, _FEWEST_IN_GROUP = 4, 20


def summarise(scores: Scores, degree: np.ndarray, setup: dict[str, Any]) -> Report:
    groups = {ALL: np.ones(len(degree), bool)} | degree_groups(degree)
    table: dict[str, dict[str, dict[str, Estimate]]] = {}
    for measure in MEASURES:
        columns = {name: scores[measure, name] for name in METHODS | REFERENCES if (measure, name) in scores}
        for group, members in groups.items():
            if not columns or estimate(columns[OURS][members]) is None:
                continue
            rival = max(MEAN, HARMONIC, key=lambda name: np.nanmean(columns[name][members]))
            paired = columns | {LEAD: columns[OURS] - columns[rival]}
            table.setdefault(measure, {})[group] = {
                name: found for name, values in paired.items() if (found := estimate(values[members]))
            }
    overall = {measure: by_group[ALL] for measure, by_group in table.items()}
    return Report(setup, table, *verdict(overall, setup["features"]))


def degree_groups(degree: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of about equal size, by range of degree. Nodes without an edge are a group apart."""
    connected = degree[degree > 0]
    parts = min(max(len(connected) // _FEWEST_IN_GROUP, 1), _GROUPS)
    cuts = np.quantile(connected, np.arange(1, parts + 1) / parts, method="lower") if len(connected) else []
    groups = {}
    for below, most in pairwise([-1, 0, *np.unique(cuts)]):
        if (members := (degree > below) & (degree <= most)).any():
            least = degree[members].min()
            groups[f"{least}" if least == most else f"{least}-{most}"] = members
    return groups if len(groups) > 1 else {}
