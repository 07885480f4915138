"""The samples that fitting works on."""

import numpy as np
import torch
from torch import Tensor

from .waits import marked

REGRESSION_ROWS = 20_000  # The most examples that a regression is fitted on.
FEWEST = 8  # Fewer examples decide nothing.


def sample(mask: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """Return up to `size` of the places that the vector `mask` marks, drawn at random and in rising order."""
    ids = marked(mask)
    if len(ids) <= size:
        return ids
    chosen = np.sort(rng.choice(len(ids), size, replace=False))
    return ids[torch.from_numpy(chosen).to(ids.device)]


def thinned(node: Tensor, rng: np.random.Generator) -> Tensor:
    """Return a mask, [edges], of a random part of each node's edges, given the `node` of each, [edges].

    A node keeps from one to all but one, and a single edge is kept. Few are likelier than many, as new nodes
    often have few edges.
    """
    degree = node.bincount()
    power = torch.from_numpy(rng.random(len(degree))).to(node.device)
    num_kept = (degree**power).floor()

    chance = torch.from_numpy(rng.random(len(node))).to(node.device)
    shuffled_by_node = (node + chance).argsort()
    first_place = degree.cumsum(0) - degree
    rank_within_node = shuffled_by_node.argsort() - first_place[node]
    return rank_within_node < num_kept[node]


def drawn(ids: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """So many of the `ids`, with replacement."""
    return ids[torch.from_numpy(rng.integers(len(ids), size=size)).to(ids.device)]


def shuffled(ids: Tensor, rng: np.random.Generator) -> Tensor:
    """The `ids` in a random order."""
    return ids[torch.from_numpy(rng.permutation(len(ids))).to(ids.device)]
