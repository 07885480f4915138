"""From each node's scores to a report."""

from itertools import pairwise
from typing import Any

import numpy as np

from .estimate import Estimate, estimate
from .report import Report
from .scoring import Scored
from .terms import ALL, LEAD, MEASURES, OURS, RIVALS
from .verdict import verdict

_GROUPS, _FEWEST_IN_GROUP = 4, 20


def summarise(rounds: list[dict[str, Scored]], degree: np.ndarray, setup: dict[str, Any]) -> Report:
    table: dict[str, dict[str, dict[str, Estimate]]] = {}
    for measure in MEASURES:
        if not (parts := [found[measure] for found in rounds if measure in found]):
            continue
        nodes = np.concatenate([part.nodes for part in parts])
        columns = {
            name: np.concatenate([part.by_method[name] for part in parts]) for name in parts[0].by_method
        }
        for group, members in ({ALL: np.ones(len(nodes), bool)} | degree_groups(degree[nodes])).items():
            if estimate(columns[OURS][members]) is None:
                continue
            means = {name: np.nanmean(columns[name][members]) for name in RIVALS if name in columns}
            paired = columns | {LEAD: columns[OURS] - columns[max(means, key=means.__getitem__)]}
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
