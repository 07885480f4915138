"""A citation graph that has grown by a random share of its nodes, and the embedding from before."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch_geometric.data import Data

import depthlap_pyg
from depthlap_pyg.models.node2vec import node2vec

from ..common import datasets
from ..common.cache import Cache

GRAPHS, PERCENTS, SEEDS = ("Cora", "CiteSeer"), (10, 50), 5

_planetoid = cache(datasets.planetoid)


@dataclass(frozen=True, eq=False)
class Case:
    graph: str
    percent: int
    seed: int
    data: Data  # The grown graph, with its word features and classes.
    new_mask: Tensor
    old_edges: Tensor
    x: Tensor  # Zero for a new node, and for an old one that had no edge.

    @cached_property
    def known(self) -> Tensor:
        """The rows that the embedding trained."""
        return self.x.any(1)

    @cached_property
    def classifier(self) -> Pipeline:
        return self.fit_classifier(self.x)

    def fit_classifier(self, x: Tensor) -> Pipeline:
        """Logistic regression on the old nodes that have a row in `x`. Centring only speeds it up."""
        rows = ~self.new_mask & x.any(1)
        steps = make_pipeline(StandardScaler(with_std=False), LogisticRegression(max_iter=500))
        return steps.fit(x[rows].numpy(), self.data.y[rows].numpy())

    def correct(self, x: Tensor, *, refit: bool = False) -> np.ndarray:
        """For each new node, whether its row in `x` is given the right class."""
        classifier = self.fit_classifier(x) if refit else self.classifier
        return classifier.predict(x[self.new_mask].numpy()) == self.data.y[self.new_mask].numpy()


def draw_case(graph: str, percent: int, seed: int, data_dir: datasets.Folder) -> Case:
    data = _planetoid(graph, data_dir)
    new_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
    order = np.random.default_rng([seed, percent]).permutation(data.num_nodes)
    new_mask[order[: data.num_nodes * percent // 100]] = True
    old_edges = data.edge_index[:, ~new_mask[data.edge_index].any(0)]
    return Case(graph, percent, seed, data, new_mask, old_edges, embedding(old_edges, data.num_nodes, seed))


def embedding(edges: Tensor, num_nodes: int, seed: int) -> Tensor:
    def embed() -> dict[str, np.ndarray]:
        return {"x": node2vec(edges, num_nodes=num_nodes, seed=seed).numpy()}

    return torch.from_numpy(store().get("node2vec", [edges, num_nodes, seed], embed)["x"])


def store() -> Cache:
    return Cache(datasets.cache_dir() / "citation")


@cache
def source_digest() -> str:
    """Part of the key of DepthLap's results, so that a change to the package recomputes those alone."""
    files = sorted(Path(depthlap_pyg.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
