"""The entry point: check the arguments, hide nodes round by round, and sum their scores up."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import BlindFitWarning, DepthLapWarning, InputError, silenced
from ..fitting.ratings import are_ratings
from ..models import numbering
from ..models.depthlap import DepthLap, checked_model, is_strict, settings_of
from ..reading.arguments import Arguments
from ..reading.reader import read
from ..utils import checks
from ..utils.progress import progress_bar
from .links import SEARCHED_NODES
from .report import Report
from .scoring import STEPS, ByMeasure, score_round
from .study import Study, degrees
from .summary import summarise
from .terms import ALL
from .verdict import verdict

_MOST_ROUNDS = 5


def evaluate(
    x: Any,
    edge_index: Any = None,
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
        x: The embedding, in any form that `DepthLap.fit` takes, such as `(users, items)` or `(None, items)`.
        edge_index: The graph that was embedded, likewise.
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
    model = checked_model(model) or DepthLap(seed=seed)
    if labels is not None and isinstance(x, tuple):
        raise InputError(
            "labels cannot go with a pair of tables. Stack the tables into one, add the number of users to "
            "the items' ids, and pass node_type."
        )
    given = read(
        Arguments(
            x, edge_index, edge_weight, new_mask, features, trusted, node_type=node_type, edge_type=edge_type
        )
    )
    graph = numbering.for_fit(given, settings_of(model))
    # Each round is to keep these numbers for the relations.
    graph = replace(graph, edges=replace(graph.edges, relation_names=None))
    with graph.computing(), graph.naming_rows(), silenced(BlindFitWarning):  # That one points to this report.
        # Where a fit would refuse a table as useless, the report is to show how useless it is.
        lenient = model.unfitted(strict=False)
        is_rated = are_ratings(graph, settings_of(lenient))  # Once, so that every round is scored alike.
        lenient = lenient.unfitted(ratings=is_rated)
        study = Study.of(graph.meaning(is_rated), labels, lenient, is_strict(model))
        return _report(study, share, seed, progress)


def _report(study: Study, share: float, seed: int, progress: bool | None) -> Report:
    """Hide a `share` of the study's nodes in each of a few rounds, and sum their scores up."""
    rng = np.random.default_rng(seed)
    hideable = rng.permutation(np.flatnonzero(study.hideable))
    per_round = max(int(share * len(hideable)), 1)
    num_rounds = min(math.ceil(SEARCHED_NODES / per_round), len(hideable) // per_round, _MOST_ROUNDS)
    num_hidden = num_rounds * per_round

    rounds: list[ByMeasure] = []
    with progress_bar("evaluate", num_rounds * STEPS, progress) as bar:
        for hidden in np.split(hideable[:num_hidden], num_rounds):
            # What a later round would warn of, the first has said.
            with silenced(DepthLapWarning) if rounds else nullcontext():
                rounds.append(score_round(study, hidden, rng, bar.update))

    setup = {
        "nodes": len(hideable),
        "hidden": num_hidden,
        "rounds": num_rounds,
        "seed": seed,
        "features": study.graph.features is not None,
        "labels": study.labels is not None,
        "two_sided": study.side is not None,
        "relations": study.has_relations,
        "ratings": study.has_ratings,
    }
    scores = summarise(rounds, degrees(study.adjacency))
    overall = {measure: by_group[ALL] for measure, by_group in scores.items()}
    outcome, sentence = verdict(overall, study.graph.features is not None)
    return Report(setup, scores, outcome, sentence)
