"""The entry point: check the arguments, hide nodes round by round, and sum their scores up."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.inputs import Inputs
from ..errors import BlindFitWarning, InputError, rows_named_by, silenced
from ..models.depthlap import DepthLap, finds_ratings, is_strict
from ..named.embedding import match_given
from ..named.model_calls import fit_arguments
from ..utils import checks
from ..utils.progress import progress_bar
from .links import SEARCHED_NODES
from .problem import Problem, degrees
from .report import Report
from .scoring import STEPS, score_round
from .terms import ALL, LEAD, MEASURES, OURS, RIVALS, ByMethod, Row, Scored, estimate
from .verdict import verdict

_MOST_ROUNDS = 5
_GROUPS, _FEWEST_IN_GROUP = 4, 20


def evaluate(
    x: Tensor | tuple[Any, Any],
    edge_index: Any,
    edge_weight: Tensor | None = None,
    new_mask: Tensor | None = None,
    *,
    features: Any = None,
    labels: Tensor | None = None,
    trusted: Tensor | str | None = None,
    node_type: Tensor | None = None,
    edge_type: Tensor | None = None,
    model: DepthLap | None = None,
    share: float = 0.2,
    seed: int = 0,
    progress: bool | None = None,
) -> Report:
    """Hide some old nodes, infer them again, and compare DepthLap with simpler methods.

    Each round hides other nodes and fits a fresh model that sees neither their rows nor their edges. Rounds
    go on until 2,000 nodes are scored, five times at most.

    Args:
        x: The embedding, [nodes, columns]. For two sides, `(users, items)` or `(None, items)`, in any
            form that `embed` takes.
        edge_index: The graph that was embedded, as for `DepthLap.fit`. For a pair of tables, their
            interactions, as for `embed`.
        edge_weight: Its weights, or its ratings, which are then scored by the RMSE.
        new_mask: Nodes without a vector. They take no part, like those past the last row of `x`.
        features: Node features, which DepthLap gets and the baselines cannot use.
        labels: A class per node, negative for none, or a [nodes, labels] matrix of 0 and 1. They add the
            score of a frozen classifier, which then decides the verdict. Needs the "report" extra.
        trusted: Which rows are evidence, as for `DepthLap.fit`. Only these are hidden and scored.
        node_type: Each node's type, as for `DepthLap.fit`. Two types, with every edge between them, are
            scored as users and items.
        edge_type: Each edge's relation, as for `DepthLap.fit`.
        model: A model whose settings to score. It is not changed, and what it has learned is not used.
        share: The share of the trusted nodes that a round hides. Match it to the growth that you expect.
        seed: Fixes which nodes are hidden, and the default model.
        progress: Show a bar. None shows it on a terminal only.

    Returns:
        A report: print it, or call its `to_json` or `plot`.
    """
    seed = checks.count("seed", seed, 0, 2**63 - 1)
    if checks.number("share", share, positive=True) > 0.9:
        raise InputError(f"share must be at most 0.9, but is {share!r}. For a fifth of the nodes, pass 0.2.")
    if model is not None and not isinstance(model, DepthLap):
        raise InputError(f"model must be a DepthLap, but is {checks.describe(model)}. Or leave it out.")
    model = DepthLap(seed=seed) if model is None else model
    given: dict[str, Any] = {"edge_weight": edge_weight, "edge_type": edge_type, "node_type": node_type}
    given |= {"new_mask": new_mask, "trusted": trusted}
    if isinstance(x, tuple):
        if beside := [name for name, value in (given | {"labels": labels}).items() if value is not None]:
            raise InputError(
                f"{beside[0]} cannot go with a pair of tables, whose interactions carry their own weights. "
                "Stack the tables into one, add the number of users to the items' ids, and pass node_type."
            )
        device = next((table.device for table in x if isinstance(table, Tensor)), torch.device("cpu"))
        given = fit_arguments(model, matched := match_given(x, edge_index, None, features, "weight"), device)
        with rows_named_by(matched.row_name):
            return evaluate(**given, model=model, share=share, seed=seed, progress=progress)
    inputs = Inputs.read(x, edge_index, features=features, **given)
    with inputs.computing(), silenced(BlindFitWarning):  # That one points to this report.
        # Where a fit would refuse a table as useless, the report is to show how useless it is.
        lenient = model.unfitted(strict=False)
        rated = finds_ratings(lenient, inputs)  # Once, so that every round is scored alike.
        lenient = lenient.unfitted(ratings=rated)
        problem = Problem.of(inputs.meaning(rated), features, labels, lenient, is_strict(model))
        return _report(problem, share, seed, progress)


def _report(problem: Problem, share: float, seed: int, progress: bool | None) -> Report:
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.flatnonzero(problem.hideable))
    size = max(int(share * len(order)), 1)
    rounds = min(math.ceil(SEARCHED_NODES / size), len(order) // size, _MOST_ROUNDS)
    with progress_bar("evaluate", rounds * STEPS, progress) as bar:
        found = [
            score_round(problem, nodes, rng, bar.update) for nodes in np.split(order[: rounds * size], rounds)
        ]
    setup = {"nodes": len(order), "hidden": rounds * size, "rounds": rounds, "seed": seed}
    setup |= {"features": problem.features is not None, "labels": problem.labels is not None}
    setup |= {"two_sided": problem.side is not None, "relations": problem.has_relations}
    setup["ratings"] = problem.has_ratings
    return _summary(found, degrees(problem.adjacency), setup)


def _summary(rounds: list[dict[str, Scored]], degree: np.ndarray, setup: dict[str, Any]) -> Report:
    table: dict[str, dict[str, Row]] = {}
    for measure in MEASURES:
        if not (parts := [found[measure] for found in rounds if measure in found]):
            continue
        nodes = np.concatenate([part.nodes for part in parts])
        columns = {
            name: np.concatenate([part.by_method[name] for part in parts]) for name in parts[0].by_method
        }
        for group, members in ({ALL: np.ones(len(nodes), bool)} | degree_groups(degree[nodes])).items():
            if estimate(columns[OURS][members]):
                row = _row({name: values[members] for name, values in columns.items()}, measure == "rmse")
                table.setdefault(measure, {})[group] = row
    _remove_the_leak(table)
    overall = {measure: by_group[ALL] for measure, by_group in table.items()}
    return Report(setup, table, *verdict(overall, setup["features"]))


def _remove_the_leak(scores: dict[str, dict[str, Row]]) -> None:
    """Replace the link AUC on the user's own table by that on the stand-in, unless it is the lower one.

    The table was probably trained on the withheld edges, so its own AUC only bounds what new nodes get.
    """
    own = scores.get("link_auc")
    stand_in = scores.get("stand_in_auc")
    if own and stand_in and stand_in[ALL][OURS].mean < own[ALL][OURS].mean:
        # The true rows exist only on the user's table, so their score stays.
        scores["link_auc"] = {group: own.get(group, {}) | row for group, row in stand_in.items()}


def _row(columns: ByMethod, are_squared_errors: bool) -> Row:
    sign = -1 if are_squared_errors else 1
    if are_squared_errors:  # The root's tangent at the mean, whose own mean is the RMSE.
        roots = {name: np.nanmean(values) ** 0.5 or 1e-30 for name, values in columns.items()}
        columns = {name: (values / roots[name] + roots[name]) / 2 for name, values in columns.items()}
    rival = max(
        (name for name in RIVALS if name in columns), key=lambda name: sign * np.nanmean(columns[name])
    )
    paired = columns | {LEAD: sign * (columns[OURS] - columns[rival])}
    return {name: found for name, values in paired.items() if (found := estimate(values))}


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
