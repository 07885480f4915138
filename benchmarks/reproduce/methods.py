"""The methods that are compared. Each takes a case and returns its scores and CPU seconds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from depthlap_pyg.models.depthlap import DepthLap
from depthlap_pyg.models.node2vec_plus import Node2VecPlusPlus

from ..common.averages import harmonic, neighbour_mean
from ..common.cases import Case
from ..common.measure import timed
from ..common.splits import adjacency, transition
from .measures import classification, classifier_for, link_prediction
from .mrg import mrg

Scores = dict[str, float]
Method = Callable[[Case], Scores]
Infer = Callable[[Tensor], Tensor]  # From a grown graph's edges to a table with the new nodes' rows.


def score(case: Case, infer: Infer, x: Tensor | None = None) -> Scores:
    """Score inferred rows among the old rows `x`, which no method may move."""
    split, new = case.split, case.split.new_mask[:, None]
    x = case.x if x is None else x
    grown, seconds = timed(infer, split.grown_edges)
    return {
        **classification(torch.where(new, grown, x).numpy(), classifier_for(case, x), split),
        **link_prediction(case, torch.where(new, infer(split.visible_edges), x), x),
        "seconds": seconds,
    }


def averaging(fill: Callable[..., Tensor], case: Case) -> Scores:
    return score(case, lambda edges: fill(case.x, edges, None, case.known))


def manifold_network(case: Case) -> Scores:
    return score(case, lambda edges: mrg(case.x, edges, case.known, seed=case.split.seed))


def depthlap(
    make: Callable[..., DepthLap], case: Case, *, with_features: bool = False, **keywords: Any
) -> Scores:
    split = case.split
    given = {"new_mask": split.new_mask, "features": split.features if with_features else None}
    model, seconds = timed(
        make(seed=split.seed, **case.model_settings | keywords).fit, case.x, split.old_edges, **given
    )
    return score(case, lambda edges: model.predict(case.x, edges, **given).x) | {"fit_seconds": seconds}


def rerun(case: Case) -> Scores:
    """Embed the grown graph afresh and refit the classifier."""
    split = case.split
    x, seconds = case.embed(split.grown_edges)
    return classification(x.numpy(), classifier_for(case, x), split) | {"seconds": seconds}


def rerun_links(case: Case) -> Scores:
    """Apart from `rerun`, since each seed's hidden edges cost one more embedding."""
    x = case.embed(case.split.visible_edges)[0]
    return link_prediction(case, x, x)


def zero_filled_mean(x: Tensor, edges: Tensor, *_: Any) -> Tensor:
    """Not a baseline: the mean over all neighbours, new ones counting as zero, to see what that costs."""
    return torch.from_numpy(transition(adjacency(edges, len(x))) @ x.numpy())


def end_to_end(case: Case) -> Scores:
    """node2vec++ makes its own old embedding, and the classifier is fitted on that."""
    split = case.split
    walks = {name: value for name, value in case.settings.items() if name != "walks_per_node"}
    # A step visits each node once, so this is as much as node2vec sees.
    steps = case.settings.get("walks_per_node", 10) * case.settings.get("walk_length", 40)
    untrained = Node2VecPlusPlus(seed=split.seed, steps=steps, **walks)
    model, seconds = timed(untrained.fit, split.old_edges, num_nodes=split.num_nodes)
    scores = score(case, lambda edges: model.predict(edges, new_mask=split.new_mask).x, model.x)
    return scores | {"fit_seconds": seconds}


def _variants(
    name: str, make: Callable[..., DepthLap], changes: dict[str, dict[str, Any]]
) -> dict[str, Method]:
    return {f"{name}, {change}": partial(depthlap, make, **keywords) for change, keywords in changes.items()}


# Without g, DepthLGP is hLGP.
PUBLISHED_ABLATION = _variants(
    "DepthLGP",
    DepthLap.published,
    {
        "no second order": {"zeta": 0.0},
        "no node weights": {"learn_node_weights": False},
        "no latent h": {"learn_latent": False},
        "parameters shared by columns": {"per_column": False},
        "no training": {"max_steps": 0},
    },
)
DEFAULT_ABLATION = _variants(
    "default",
    DepthLap,
    {
        "no second order": {"zeta": 0.0},
        "no centring": {"center": False},
        "no stretch": {"stretch": 0.0},
        "no scaling to unit length": {"unit_length": False},
        "no damping of hubs": {"degree_power": 0.0},
        "the length law": {"length_law": True},
        "untrained rows trusted": {"trust_zero_rows": True, "trust_isolated": True},
        "half the linear map": {"linear_share": 0.5},
        "the whole linear map": {"variant": "linear"},
    },
)
METHODS: dict[str, Method] = {
    "LocalAvg": partial(averaging, neighbour_mean),
    "MRG": manifold_network,
    "LabelProp": partial(averaging, harmonic),
    "hLGP": partial(depthlap, DepthLap.hlgp),
    "DepthLGP": partial(depthlap, DepthLap.published),
    "default": partial(depthlap, DepthLap),
    "default, with features": partial(depthlap, DepthLap, with_features=True),
    "rerun": rerun,
    "rerun, links": rerun_links,
    "node2vec++": end_to_end,
    "zero-filled mean": partial(averaging, zero_filled_mean),
    **PUBLISHED_ABLATION,
    **DEFAULT_ABLATION,
}
