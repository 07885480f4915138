"""From each round's scores, node by node, to a report's means and intervals."""

from itertools import pairwise

import numpy as np

from .terms import ALL, LEAD, MEASURES, OURS, RIVALS, ByMethod, Row, Scored, estimate

_MOST_GROUPS = 4
_FEWEST_IN_GROUP = 20


def summarise(rounds: list[dict[str, Scored]], degree: np.ndarray) -> dict[str, dict[str, Row]]:
    """Pool the rounds' scores into estimates, as `result[measure][range of degrees][method]`.

    `degree` has each node's number of neighbours. A group with too few scores is left out.
    """
    scores: dict[str, dict[str, Row]] = {}
    for measure in MEASURES:
        parts = [of_round[measure] for of_round in rounds if measure in of_round]
        if not parts:
            continue
        nodes = np.concatenate([part.nodes for part in parts])
        by_method = {}
        for name in parts[0].by_method:
            by_method[name] = np.concatenate([part.by_method[name] for part in parts])

        groups = {ALL: np.ones(len(nodes), bool)} | degree_groups(degree[nodes])
        for group, members in groups.items():
            if estimate(by_method[OURS][members]) is None:
                continue
            of_group = {name: values[members] for name, values in by_method.items()}
            scores.setdefault(measure, {})[group] = estimates(of_group, are_squared_errors=measure == "rmse")
    _remove_the_leak(scores)
    return scores


def _remove_the_leak(scores: dict[str, dict[str, Row]]) -> None:
    """Replace the link AUC on the user's own table by that on the stand-in, unless it is the lower one.

    The table was probably trained on the withheld edges, so its own AUC only bounds what new nodes get.
    """
    own = scores.get("link_auc")
    stand_in = scores.get("stand_in_auc")
    if own and stand_in and stand_in[ALL][OURS].mean < own[ALL][OURS].mean:
        # The true rows exist only on the user's table, so their score stays.
        scores["link_auc"] = {group: own.get(group, {}) | row for group, row in stand_in.items()}


def estimates(by_method: ByMethod, are_squared_errors: bool) -> Row:
    """Turn each method's scores, [nodes], into a mean with its interval, and add DepthLap's lead.

    The lead is over the best rival, node by node. Squared errors become an RMSE, of which less is better.
    """
    sign = 1
    if are_squared_errors:
        sign = -1
        by_method = {name: _towards_the_root(values) for name, values in by_method.items()}
    rivals = [name for name in RIVALS if name in by_method]
    best_rival = max(rivals, key=lambda name: sign * np.nanmean(by_method[name]))
    lead = sign * (by_method[OURS] - by_method[best_rival])

    row = {}
    for name, values in (by_method | {LEAD: lead}).items():
        found = estimate(values)
        if found is not None:
            row[name] = found
    return row


def _towards_the_root(squared_errors: np.ndarray) -> np.ndarray:
    """Turn each node's squared error into a value such that the values' mean is the RMSE.

    They lie on the square root's tangent at the mean squared error, so their interval is the RMSE's too.
    """
    root = np.nanmean(squared_errors) ** 0.5 or 1e-30
    return (squared_errors / root + root) / 2


def degree_groups(degree: np.ndarray) -> dict[str, np.ndarray]:
    """Split nodes by their `degree` into masks of about equal size, named by their range, such as "3-5".

    Nodes without an edge are a group apart. Returns no groups if there would be only one.
    """
    connected = degree[degree > 0]
    upper_bounds = []
    if len(connected):
        count = np.clip(len(connected) // _FEWEST_IN_GROUP, 1, _MOST_GROUPS)
        upper_bounds = np.unique(
            np.quantile(connected, np.arange(1, count + 1) / count, method="lower")
        ).tolist()

    groups = {}
    for below, most in pairwise([-1, 0, *upper_bounds]):
        members = (degree > below) & (degree <= most)
        if members.any():
            least = degree[members].min()
            name = f"{least}" if least == most else f"{least}-{most}"
            groups[name] = members
    return groups if len(groups) > 1 else {}
