"""The samples that fitting works on."""

import numpy as np
import torch
from torch import Tensor

REGRESSION_ROWS = 20_000
FEWEST = 8  # Fewer examples decide nothing.


def sample(mask: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """Up to `size` of the marked ids, in order."""
    ids = mask.nonzero().view(-1)
    if len(ids) <= size:
        return ids
    return ids[torch.from_numpy(np.sort(rng.choice(len(ids), size, replace=False))).to(ids.device)]


def thinned(node: Tensor, rng: np.random.Generator) -> Tensor:
    """Marks from one to all but one of each node's entries, as new nodes often have few edges."""
    degree = node.bincount()
    chance, shuffle = (torch.from_numpy(rng.random(n)).to(node.device) for n in (len(degree), len(node)))
    place = (node + shuffle).argsort().argsort() - (degree.cumsum(0) - degree)[node]
    return place < (degree**chance).floor()[node]
