"""Generated graphs for the speed benchmarks."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor


def power_law_graph(num_nodes: int, seed: int = 0) -> Tensor:
    """A Chung-Lu graph with about 5 edges a node and degree exponent 2.5, sorted and in both directions.

    Ids are shuffled, so neighbours are nowhere near each other in memory.
    """
    rng = np.random.default_rng(seed)
    shuffle = rng.permutation(num_nodes)
    row, col = (shuffle[(num_nodes * rng.random(5 * num_nodes) ** 3).astype(np.int64)] for _ in range(2))
    row, col = row[row != col], col[row != col]
    keys = np.concatenate([row << 32 | col, col << 32 | row])
    del row, col
    keys.sort()
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return torch.from_numpy(np.stack([keys >> 32, keys & (2**32 - 1)]))


def smooth_rows(edges: Tensor, num_nodes: int, columns: int) -> Tensor:
    """Noise averaged over neighbours, which stands in for a trained table."""
    adjacency = sp.csr_array((np.ones(edges.size(1), np.float32), edges.numpy()), (num_nodes, num_nodes))
    x = np.random.default_rng(0).standard_normal((num_nodes, columns), np.float32)
    for _ in range(2):
        x = (x + adjacency @ x / adjacency.sum(1).clip(1)[:, None]) / 2
    return torch.from_numpy(x)
