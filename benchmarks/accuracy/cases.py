"""A citation graph that has grown by a random share of its nodes, and a classifier of its topics."""

from functools import cache, lru_cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from depthlap_pyg.models.node2vec import node2vec

from ..common import datasets
from ..common.cache import Cache
from ..common.cases import Case
from ..common.splits import Split, split_at

GRAPHS, PERCENTS, SEEDS = ("Cora", "CiteSeer"), (10, 50), 5

_planetoid = cache(datasets.planetoid)


def draw_case(graph: str, percent: int, seed: int, data_dir: datasets.Folder) -> Case[Split]:
    data, rng = _planetoid(graph, data_dir), np.random.default_rng([seed, percent])
    new_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
    new_mask[rng.permutation(data.num_nodes)[: data.num_nodes * percent // 100]] = True
    split = split_at(graph, data, seed, new_mask, rng)
    return Case(split, node2vec, {"seed": seed}, Cache(datasets.cache_dir() / "citation"))


def correct(case: Case[Split], x: Tensor, *, refit: bool = False) -> np.ndarray:
    """For each new node, whether its row in `x` is given the right class."""
    classifier = _classifier(case.split, x) if refit else _frozen_classifier(case)
    new = case.split.new_mask.numpy()
    return classifier.predict(x.numpy()[new]) == case.split.labels[new].argmax(1)


@lru_cache(maxsize=1)
def _frozen_classifier(case: Case[Split]) -> Pipeline:
    return _classifier(case.split, case.x)


def _classifier(split: Split, x: Tensor) -> Pipeline:
    """Logistic regression on the old nodes that have a row in `x`. Centring only speeds it up."""
    rows = (~split.new_mask & x.any(1)).numpy()
    steps = make_pipeline(StandardScaler(with_std=False), LogisticRegression(max_iter=500))
    return steps.fit(x.numpy()[rows], split.labels[rows].argmax(1))
