"""The methods. Each takes a case and a setting, fits what it needs, and returns its prediction step."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import orthogonal_procrustes
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation

import depthlap_pyg
from depthlap_pyg.data.graph import Graph

from ..common import averages, contest
from ..common.cases import Case
from ..common.contest import Predict
from . import deepwalk, sage

PROTOCOLS = ("frozen", "refitted", "links", "cosine")
our_device = torch.device("cpu")


@dataclass(frozen=True)
class Method(contest.Method):
    title: str = ""
    protocols: tuple[str, ...] = PROTOCOLS
    features: bool = False


def simple(method: Callable[..., Tensor], case: Case) -> Predict:
    return lambda edges: method(case.x, edges, None, case.known)


def feature_propagation(case: Case, rounds: int) -> Predict:
    transform = FeaturePropagation(~case.known[:, None].expand_as(case.x), rounds)
    return lambda edges: transform(Data(x=case.x, edge_index=edges)).x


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
    return lambda edges: in2v(case.x, edges, case.known, keep, delay)


def graph_sage(case: Case, root: bool, rate: float, epochs: int, stretch: float) -> Predict:
    net, old = sage.train(case, root, rate, epochs), case.x[case.known]
    center = old.mean(0)
    length = stretch * (old - center).norm(dim=1).mean()
    return lambda edges: center + length * F.normalize(net(*net.inputs(case.split.features, edges)))


def gensim_update(case: Case) -> Predict:
    model = deepwalk.trained(case.split.old_edges, case.split.num_nodes, case.split.seed)
    return lambda edges: _filled(case, deepwalk.updated(model, edges, case.known))


def retraining(case: Case, same_labels: bool = False) -> Predict:
    """A zero row keeps an old node that had no old edge out of the refitted classifier."""
    kept = case.known | case.split.new_mask | (not same_labels)
    return lambda edges: case.embed(edges)[0] * kept[:, None]


def rotated_retraining(case: Case) -> Predict:
    def predict(edges: Tensor) -> Tensor:
        x = case.embed(edges)[0]
        turned = torch.from_numpy(aligned(x.numpy(), case.x.numpy(), case.known.numpy()))
        return _filled(case, case.x.where(case.known[:, None], turned * x.any(1, keepdim=True)))

    return predict


def aligned(source: np.ndarray, target: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`source`, turned and scaled onto `target` over the given rows."""
    source, center = source - source[rows].mean(0), target[rows].mean(0)
    turn, _ = orthogonal_procrustes(source[rows], target[rows] - center)
    return center + source @ turn * (np.linalg.norm(target[rows] - center) / np.linalg.norm(source[rows]))


def _filled(case: Case, x: Tensor) -> Tensor:
    return x.where(x.any(1, keepdim=True), case.x[case.known].mean(0))


def run_ours_on(device: torch.device) -> None:
    """Choose the device for DepthLap in this process. Its times then include the copies there and back."""
    global our_device
    our_device = device


def _features(case: Case, wanted: bool) -> Tensor | None:
    return case.split.features.to(our_device) if wanted else None


@lru_cache(maxsize=2)
def fitted_model(case: Case, features: bool) -> "depthlap_pyg.DepthLap":
    x, edges, new = (part.to(our_device) for part in (case.x, case.split.old_edges, case.split.new_mask))
    model = depthlap_pyg.DepthLap(seed=0, progress=False)
    return model.fit(x, edges, new_mask=new, features=_features(case, features))


def prediction(case: Case, edges: Tensor, features: bool, **options: Any) -> "depthlap_pyg.Prediction":
    """The default model's result. Like every other method, it fills the old rows that were never trained."""
    model = fitted_model(case, features)
    x, edges, new = (part.to(our_device) for part in (case.x, edges, ~case.known))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", depthlap_pyg.UnreachedWarning)
        return model.predict(x, edges, new_mask=new, features=_features(case, features), **options)


def depthlap(case: Case, features: bool, **options: Any) -> Predict:
    fitted_model(case, features)
    return lambda edges: prediction(case, edges, features, **options).x.cpu()


_IN2V_GRID = [{"keep": 1.0, "delay": 0}] + [
    {"keep": keep, "delay": delay} for keep, delay in product((0.0, 0.2, 0.4, 0.6, 0.8), (0, 1, 3, 5))
]
_SAGE_GRID = [
    {"root": root, "rate": rate, "epochs": epochs, "stretch": stretch}
    for root, rate, epochs in [(False, 0.001, 60), (False, 0.003, 60), (False, 0.003, 150), (True, 0.003, 60)]
    for stretch in (1.0, 2.0)
]
_REFITTED, _FROZEN = ("refitted",), ("frozen", "links", "cosine")

BASELINES = {
    "mean": Method(partial(simple, averages.neighbour_mean), title="Neighbour mean"),
    "harmonic": Method(partial(simple, averages.harmonic), title="Harmonic propagation"),
    "propagation": Method(
        feature_propagation,
        tuple({"rounds": n} for n in (10, 20, 40, 60)),
        title="PyG's `FeaturePropagation`",
    ),
    "in2v": Method(post_hoc, tuple(_IN2V_GRID), title="iN2V, post-hoc"),
    "gensim": Method(gensim_update, title="gensim's update, old rows locked", protocols=_FROZEN),
    "sage": Method(graph_sage, tuple(_SAGE_GRID), title="GraphSAGE regressor", features=True),
}
RETRAINED = {
    "rotated": Method(rotated_retraining, title="Retraining, rotated onto the old table", protocols=_FROZEN),
    "same-labels": Method(
        partial(retraining, same_labels=True), title="Retraining, same labelled nodes", protocols=_REFITTED
    ),
    "retraining": Method(retraining, title="Retraining", protocols=_REFITTED),
}


def _ours(features: bool, smooth_old: bool) -> Method:
    title, protocols = ("DepthLap, `smooth_old=True`", _REFITTED) if smooth_old else ("DepthLap", PROTOCOLS)
    fit = partial(depthlap, features=features, smooth_old=smooth_old)
    return Method(fit, ours=True, title=title, protocols=protocols, features=features)


OURS = {
    "depthlap": _ours(features=False, smooth_old=False),
    "depthlap-smooth": _ours(features=False, smooth_old=True),
    "depthlap-features": _ours(features=True, smooth_old=False),
    "depthlap-features-smooth": _ours(features=True, smooth_old=True),
}
METHODS = BASELINES | RETRAINED | OURS
