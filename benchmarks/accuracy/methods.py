"""The methods. Each takes a case and a setting, fits what it needs, and returns its prediction step."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation

import depthlap_pyg
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.evaluation import baselines
from depthlap_pyg.models.node2vec import node2vec

from ..common.cases import Case
from . import sage

Predict = Callable[[], Tensor]


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[..., Predict]
    settings: tuple[dict[str, Any], ...] = ({},)
    protocols: tuple[str, ...] = ("frozen", "refitted")
    features: bool = False


def simple(method: Callable[..., Tensor], case: Case) -> Predict:
    return lambda: method(case.x, case.split.grown_edges, None, case.known)


def feature_propagation(case: Case, rounds: int) -> Predict:
    transform = FeaturePropagation(~case.known[:, None].expand_as(case.x), rounds)
    return lambda: transform(Data(x=case.x, edge_index=case.split.grown_edges)).x


def in2v(x: Tensor, edge_index: Tensor, known: Tensor, keep: float, delay: int) -> Tensor:
    """The post-hoc part of iN2V (Lell and Scherp, 2025), whose lambda is `keep`.

    In a round, a node without a row takes the mean of its neighbours that have one, and a node with a row
    moves towards that mean. It goes on for `delay` rounds after the last node is reached.
    """
    adjacency = Graph.from_edges(edge_index, num_nodes=len(x)).to_scipy()
    center, has_row = x[known].mean(0), known
    x = x * known[:, None]
    while True:
        count = torch.from_numpy(adjacency @ has_row.float().numpy())
        if not (count[~has_row] > 0).any() and (delay := delay - 1) < 0:
            return torch.where(has_row[:, None], x, center)
        mean = torch.from_numpy(adjacency @ x.numpy()) / count.clamp_min(1)[:, None]
        x = x.lerp(mean, ((count > 0) * (1 - keep * has_row))[:, None])
        has_row = has_row | (count > 0)


def post_hoc(case: Case, keep: float, delay: int) -> Predict:
    return lambda: in2v(case.x, case.split.grown_edges, case.known, keep, delay)


def graph_sage(case: Case, root: bool, rate: float, epochs: int, stretch: float) -> Predict:
    net, old = sage.train(case, root, rate, epochs), case.x[case.known]
    center = old.mean(0)
    length = stretch * (old - center).norm(dim=1).mean()
    return lambda: (
        center + length * F.normalize(net(*net.inputs(case.split.features, case.split.grown_edges)))
    )


def retraining(case: Case) -> Predict:
    return lambda: case.embed(case.split.grown_edges)[0]


def retraining_uncached(case: Case) -> Predict:
    threads = torch.get_num_threads()
    return lambda: node2vec(case.split.grown_edges, num_nodes=case.split.num_nodes, workers=threads)


@lru_cache(maxsize=2)
def fitted_model(case: Case, features: bool) -> "depthlap_pyg.DepthLap":
    model = depthlap_pyg.DepthLap(seed=0, progress=False)
    return model.fit(
        case.x,
        case.split.old_edges,
        new_mask=case.split.new_mask,
        features=case.split.features if features else None,
    )


def prediction(case: Case, features: bool, **options: Any) -> "depthlap_pyg.Prediction":
    """The default model's result. Like every other method, it fills the old rows that were never trained."""
    model, given = fitted_model(case, features), case.split.features if features else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", depthlap_pyg.UnreachedWarning)
        return model.predict(case.x, case.split.grown_edges, new_mask=~case.known, features=given, **options)


def depthlap(case: Case, features: bool, **options: Any) -> Predict:
    fitted_model(case, features)
    return lambda: prediction(case, features, **options).x


_IN2V_GRID = [{"keep": 1.0, "delay": 0}] + [
    {"keep": keep, "delay": delay} for keep, delay in product((0.0, 0.2, 0.4, 0.6, 0.8), (0, 1, 3, 5))
]
_SAGE_GRID = [
    {"root": root, "rate": rate, "epochs": epochs, "stretch": stretch}
    for root, rate, epochs in [(False, 0.001, 60), (False, 0.003, 60), (False, 0.003, 150), (True, 0.003, 60)]
    for stretch in (1.0, 2.0)
]
_REFITTED = ("refitted",)

BASELINES = {
    "mean": Method("Neighbour mean", partial(simple, baselines.neighbour_mean)),
    "harmonic": Method("Harmonic propagation", partial(simple, baselines.harmonic)),
    "propagation": Method(
        "PyG's `FeaturePropagation`", feature_propagation, tuple({"rounds": n} for n in (10, 20, 40, 60))
    ),
    "in2v": Method("iN2V, post-hoc", post_hoc, tuple(_IN2V_GRID)),
    "retraining": Method("Retraining", retraining, protocols=_REFITTED),
    "sage": Method("GraphSAGE regressor", graph_sage, tuple(_SAGE_GRID), features=True),
}
OURS = {
    "depthlap": Method("DepthLap", partial(depthlap, features=False)),
    "depthlap-smooth": Method(
        "DepthLap, `smooth_old=True`", partial(depthlap, features=False, smooth_old=True), protocols=_REFITTED
    ),
    "depthlap-features": Method("DepthLap", partial(depthlap, features=True), features=True),
    "depthlap-features-smooth": Method(
        "DepthLap, `smooth_old=True`",
        partial(depthlap, features=True, smooth_old=True),
        protocols=_REFITTED,
        features=True,
    ),
}
METHODS = BASELINES | OURS
