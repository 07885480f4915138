"""Three recommenders. Each turns pairs of a user and an item into one table, with the users first."""

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from torch import Tensor

from ..common.splits import adjacency

WIDTH = 32


def interactions(edges: Tensor, num_nodes: int, users: int) -> sp.csr_matrix:
    return sp.csr_matrix(adjacency(edges, num_nodes)[:users, users:])


def als_model(regularization: float = 20.0, alpha: float = 5.0, seed: int = 0) -> AlternatingLeastSquares:
    return AlternatingLeastSquares(WIDTH, regularization, alpha, num_threads=1, random_state=seed)


def als(edges: Tensor, num_nodes: int, users: int, seed: int) -> Tensor:
    return _factors(als_model(seed=seed), edges, num_nodes, users)


def bpr(edges: Tensor, num_nodes: int, users: int, seed: int) -> Tensor:
    """Its last column is the items' bias, and 1 for every user."""
    model = BayesianPersonalizedRanking(WIDTH - 1, 0.03, iterations=150, num_threads=1, random_state=seed)
    return _factors(model, edges, num_nodes, users)


def _factors(model: AlternatingLeastSquares, edges: Tensor, num_nodes: int, users: int) -> Tensor:
    model.fit(interactions(edges, num_nodes, users), show_progress=False)
    return _trained(torch.from_numpy(np.vstack([model.user_factors, model.item_factors])), edges)


def lightgcn(edges: Tensor, num_nodes: int, users: int, seed: int, steps: int = 250) -> Tensor:
    """Two layers, with the BPR loss (He et al., 2020)."""
    torch.manual_seed(seed)
    graph = adjacency(torch.cat([edges, edges.flip(0)], 1), num_nodes)
    scale = sp.diags_array(np.maximum(graph.sum(1), 1) ** -0.5)
    graph, items = (scale @ graph @ scale).tocsr(), edges[1].unique()

    def mean_of_layers(x: Tensor) -> Tensor:
        first = graph @ x.numpy()
        return (x + torch.from_numpy(first + graph @ first)) / 3

    inputs = 0.1 * torch.randn(num_nodes, WIDTH)
    optimizer = torch.optim.Adam([inputs], 0.03, weight_decay=1e-6, fused=True)
    for _ in range(steps):
        x = mean_of_layers(inputs).requires_grad_()
        user, liked = F.embedding(edges[:, torch.randint(edges.size(1), (8192,))], x)
        other = F.embedding(items[torch.randint(len(items), (len(user),))], x)
        F.logsigmoid((user * (liked - other)).sum(1)).mean().neg().backward()
        inputs.grad = mean_of_layers(x.grad)  # The layers are a symmetric matrix.
        optimizer.step()
    return _trained(mean_of_layers(inputs), edges)


def _trained(x: Tensor, edges: Tensor) -> Tensor:
    return x * (edges.flatten().bincount(minlength=len(x)) > 0)[:, None]


TRAINERS = {"ALS": als, "BPR": bpr, "LightGCN": lightgcn}
