"""GraRep (Cao, Lu and Xu, 2015): one truncated SVD for each power of the transition matrix."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from ..common.splits import adjacency, transition


def grarep(
    edges: Tensor, *, num_nodes: int, steps: int = 4, floor: float = 0.0, dim: int = 128, seed: int = 0
) -> Tensor:
    """Embed the nodes that have edges; each step's block of columns is scaled to length 1.

    With `floor` = 0 the powers are dense and exact. Otherwise they are sparse: a probability below `floor`
    is dropped, and so takes no part in the next power.
    """
    connected = edges[0].unique().numpy()
    walk = transition(adjacency(edges, num_nodes)[connected][:, connected])
    blocks = []
    for matrix in log_ratios(walk, steps, floor):
        left, values, _ = randomized_svd(matrix, dim // steps, n_iter=4, random_state=seed)
        blocks.append(normalize(left * np.sqrt(values)))
    x = np.zeros((num_nodes, dim), np.float32)
    x[connected] = np.hstack(blocks)
    return torch.from_numpy(x)


def log_ratios(walk: sp.csr_array, steps: int, floor: float) -> Iterator[np.ndarray | sp.csr_array]:
    """For each power of `walk`, the positive part of log(entry / the mean of its column)."""
    column_mean = np.full(walk.shape[0], 1 / walk.shape[0], np.float32)
    power = walk.copy() if floor else walk.toarray()
    for step in range(steps):
        column_mean = column_mean @ walk
        if step:
            power = walk @ power
        if floor:
            power.data[power.data < floor] = 0
            power.eliminate_zeros()
            matrix = power.copy()
            matrix.data = values = matrix.data / column_mean[matrix.indices]
        else:
            matrix = values = power / column_mean
        np.log(np.maximum(values, 1, out=values), out=values)
        yield matrix
