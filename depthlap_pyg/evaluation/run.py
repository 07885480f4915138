"""The entry point: check the arguments, hide nodes round by round, and sum their scores up."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.inputs import Inputs
from ..errors import BlindFitWarning, DepthLapWarning, InputError, rows_named_by, silenced
from ..models.depthlap import DepthLap, finds_ratings, is_strict
from ..named.embedding import match_given
from ..named.model_calls import fit_arguments
from ..utils import checks
from ..utils.progress import progress_bar
from .links import SEARCHED_NODES
from .problem import Problem, degrees
from .report import Report
from .scoring import STEPS, ByMeasure, score_round
from .summary import summarise
from .terms import ALL
from .verdict import verdict

_MOST_ROUNDS = 5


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
    if model is None:
        model = DepthLap(seed=seed)
    given: dict[str, Any] = {
        "edge_weight": edge_weight,
        "edge_type": edge_type,
        "node_type": node_type,
        "new_mask": new_mask,
        "trusted": trusted,
    }
    if isinstance(x, tuple):
        _refuse_beside_a_pair(given | {"labels": labels})
        devices = [table.device for table in x if isinstance(table, Tensor)]
        matched = match_given(x, edge_index, None, features, "weight")
        as_one_table = fit_arguments(model, matched, devices[0] if devices else torch.device("cpu"))
        with rows_named_by(matched.row_name):
            return evaluate(**as_one_table, model=model, share=share, seed=seed, progress=progress)

    inputs = Inputs.read(x, edge_index, features=features, **given)
    with inputs.computing(), silenced(BlindFitWarning):  # That one points to this report.
        # Where a fit would refuse a table as useless, the report is to show how useless it is.
        lenient = model.unfitted(strict=False)
        rated = finds_ratings(lenient, inputs)  # Once, so that every round is scored alike.
        lenient = lenient.unfitted(ratings=rated)
        problem = Problem.of(inputs.meaning(rated), features, labels, lenient, is_strict(model))
        return _report(problem, share, seed, progress)


def _refuse_beside_a_pair(arguments: dict[str, object]) -> None:
    """Refuse any of these named `arguments` that was given, since they cannot go with a pair of tables."""
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"{name} cannot go with a pair of tables, whose interactions carry their own weights. "
                "Stack the tables into one, add the number of users to the items' ids, and pass node_type."
            )


def _report(problem: Problem, share: float, seed: int, progress: bool | None) -> Report:
    """Hide a `share` of the problem's nodes in each of a few rounds, and sum their scores up."""
    rng = np.random.default_rng(seed)
    hideable = rng.permutation(np.flatnonzero(problem.hideable))
    per_round = max(int(share * len(hideable)), 1)
    num_rounds = min(math.ceil(SEARCHED_NODES / per_round), len(hideable) // per_round, _MOST_ROUNDS)
    num_hidden = num_rounds * per_round

    rounds: list[ByMeasure] = []
    with progress_bar("evaluate", num_rounds * STEPS, progress) as bar:
        for hidden in np.split(hideable[:num_hidden], num_rounds):
            # What a later round would warn of, the first has said.
            with silenced(DepthLapWarning) if rounds else nullcontext():
                rounds.append(score_round(problem, hidden, rng, bar.update))

    setup = {
        "nodes": len(hideable),
        "hidden": num_hidden,
        "rounds": num_rounds,
        "seed": seed,
        "features": problem.features is not None,
        "labels": problem.labels is not None,
        "two_sided": problem.side is not None,
        "relations": problem.has_relations,
        "ratings": problem.has_ratings,
    }
    scores = summarise(rounds, degrees(problem.adjacency))
    overall = {measure: by_group[ALL] for measure, by_group in scores.items()}
    outcome, sentence = verdict(overall, problem.features is not None)
    return Report(setup, scores, outcome, sentence)
