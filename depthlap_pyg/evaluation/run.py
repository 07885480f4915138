"""The entry point: check the arguments, and hide nodes round by round."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from ..data.inputs import Inputs
from ..errors import InputError
from ..models.depthlap import DepthLap
from ..utils import checks
from ..utils.progress import progress_bar
from .problem import Problem, degrees
from .report import Report
from .scoring import SEARCHED_NODES, STEPS, score_round
from .summary import summarise
from .two_tables import joined, refuse_beside_tables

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
    """Hide some old nodes, infer them again, and compare DepthLap with averaging, or with fold-in too.

    Each round hides other nodes and fits a fresh model that sees neither their rows nor their edges. Rounds
    go on until 2,000 nodes are scored, five times at most.

    Args:
        x: The embedding, [nodes, columns]. For two sides, `(users, items)` or `(None, items)`, in any
            form that `embed` takes.
        edge_index: The graph that was embedded, as for `DepthLap.fit`. For a pair of tables, their
            interactions, as for `embed`.
        edge_weight: Its weights.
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
    if isinstance(x, tuple):
        by_node = {"new_mask": new_mask, "labels": labels, "trusted": trusted, "node_type": node_type}
        refuse_beside_tables(edge_weight=edge_weight, edge_type=edge_type, **by_node)
        graph, keywords = joined(x, edge_index, features)
        return evaluate(*graph, **keywords, model=model, share=share, seed=seed, progress=progress)
    inputs = Inputs.read(
        x, edge_index, edge_weight, new_mask, features=features, trusted=trusted, node_type=node_type,
        edge_type=edge_type,
    ).meaning(ratings=False)  # fmt: skip
    with inputs.computing():
        return _report(Problem.of(inputs, features, labels, model), share, seed, progress)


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
    setup |= {"two_sided": problem.side is not None, "relations": problem.facts is not None}
    return summarise(found, degrees(problem.adjacency), setup)
