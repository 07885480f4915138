"""A citation graph that has grown by a random share of its nodes."""

from functools import cache

import numpy as np
import torch

from ..common import datasets
from ..common.cache import Cache
from ..common.cases import Case
from ..common.splits import Split, split_at
from .deepwalk import deepwalk

GRAPHS, PERCENTS, SEEDS = ("Cora", "CiteSeer"), (10, 50), 5

_planetoid = cache(datasets.planetoid)


def draw_case(graph: str, percent: int, seed: int, data_dir: datasets.Folder) -> Case[Split]:
    data, rng = _planetoid(graph, data_dir), np.random.default_rng([seed, percent])
    new_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
    new_mask[rng.permutation(data.num_nodes)[: data.num_nodes * percent // 100]] = True
    split = split_at(graph, data, seed, new_mask, rng)
    return Case(split, deepwalk, {"seed": seed}, Cache(datasets.cache_dir() / "citation"))
