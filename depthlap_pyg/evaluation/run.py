"""The entry point: check the arguments, and hide nodes round by round."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.graph import Graph
from ..data.inputs import Inputs
from ..errors import InputError
from ..models.depthlap import DepthLap
from ..utils import checks
from .labels import label_matrix
from .report import Report
from .summary import summarise
from .trial import SEARCHED_NODES, Problem, edge_list, run_trial, without

_MOST_ROUNDS, _FEWEST_NODES = 5, 10


def evaluate(
    x: Tensor,
    edge_index: Any,
    edge_weight: Tensor | None = None,
    new_mask: Tensor | None = None,
    *,
    features: Any = None,
    labels: Tensor | None = None,
    trusted: Tensor | str | None = None,
    node_type: Tensor | None = None,
    model: DepthLap | None = None,
    share: float = 0.2,
    seed: int = 0,
) -> Report:
    """Hide some old nodes, infer them again, and compare DepthLap with two kinds of averaging.

    Each round hides other nodes and fits a fresh model that sees neither their rows nor their edges. Rounds
    go on until 2,000 nodes are scored, five times at most.

    Args:
        x: The embedding, [nodes, columns].
        edge_index: The graph that was embedded, as for `DepthLap.fit`.
        edge_weight: Its weights.
        new_mask: Nodes without a vector. They take no part, like those past the last row of `x`.
        features: Node features, which DepthLap gets and the baselines cannot use.
        labels: A class per node, negative for none, or a [nodes, labels] matrix of 0 and 1. They add the
            score of a frozen classifier, which then decides the verdict. Needs the "report" extra.
        trusted: Which rows are evidence, as for `DepthLap.fit`. Only these are hidden and scored.
        node_type: Each node's type, as for `DepthLap.fit`.
        model: A model whose settings to score. It is not changed, and what it has learned is not used.
        share: The share of the trusted nodes that a round hides. Match it to the growth that you expect.
        seed: Fixes which nodes are hidden, and the default model.

    Returns:
        A report: print it, or call its `to_json` or `plot`.
    """
    seed = checks.count("seed", seed, 0, 2**63 - 1)
    if checks.number("share", share, positive=True) > 0.9:
        raise InputError(f"share must be at most 0.9, but is {share!r}. For a fifth of the nodes, pass 0.2.")
    if model is not None and not isinstance(model, DepthLap):
        raise InputError(f"model must be a DepthLap, but is {checks.describe(model)}. Or leave it out.")
    model = DepthLap(seed=seed) if model is None else model
    inputs = Inputs.read(x, edge_index, edge_weight, new_mask, features, trusted, node_type)
    problem = _problem(inputs, features, labels, model)

    rng = np.random.default_rng(seed)
    order = rng.permutation(np.flatnonzero(problem.trusted))
    size = max(int(share * len(order)), 1)
    rounds = min(math.ceil(SEARCHED_NODES / size), len(order) // size, _MOST_ROUNDS)
    hidden = order[: rounds * size]
    trials = [run_trial(problem, nodes, rng) for nodes in np.split(hidden, rounds)]
    scores = {
        key: np.concatenate([trial.get(key, np.full(size, np.nan)) for trial in trials])
        for key in dict.fromkeys(key for trial in trials for key in trial)
    }
    setup = {"nodes": len(order), "hidden": len(hidden), "rounds": rounds, "seed": seed}
    setup |= {"features": features is not None, "labels": labels is not None}
    return summarise(scores, np.diff(problem.adjacency.indptr)[hidden], setup)


def _problem(inputs: Inputs, features: Any, labels: Any, model: DepthLap) -> Problem:
    new, missing = inputs.new, inputs.num_nodes - len(inputs.x)
    x = inputs.x.detach().to(torch.promote_types(inputs.x.dtype, torch.float32))
    x = F.pad(x, (0, 0, 0, missing)).masked_fill(new[:, None], 0)
    checks.finite_old_rows(x.isfinite().all(1))
    adjacency = without(Graph.of(inputs.edges, inputs.num_nodes).to_scipy(), new.cpu().numpy())
    if inputs.trusted is not None:
        trusted = F.pad(inputs.trusted, (0, missing))
    elif (x.any(1).cpu().numpy() & (np.diff(adjacency.indptr) == 0)).any():
        # Whether rows without an edge were trained must be judged before hiding makes more of them.
        judge = model.unfitted().to(x.device).fit(x, *edge_list(adjacency, x.device), new_mask=new)
        trusted = judge.trusted_rows(x)
    else:
        trusted = x.any(1)
    usable = (trusted & ~new).cpu().numpy()
    if usable.sum() < _FEWEST_NODES:
        raise InputError(
            f"evaluate needs at least {_FEWEST_NODES} nodes with a trusted row, but x has {usable.sum()}. "
            "Pass the whole embedding, and the graph that it was made from."
        )
    matrix = None if labels is None else label_matrix(labels, len(inputs.x), usable)
    return Problem(x, adjacency, new.cpu().numpy(), usable, features, matrix, inputs.node_type, model)
