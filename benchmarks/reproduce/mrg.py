"""MRG, the paper's manifold-regularised baseline, rebuilt from its short description."""

import numpy as np
import torch
from torch import Tensor, nn

from ..common.splits import adjacency, transition

_BATCH, _HIDDEN = 512, 64


def mrg(
    x: Tensor,
    edges: Tensor,
    known: Tensor,
    *,
    seed: int,
    smoothness: float = 0.3,
    rate: float = 0.003,
    steps: int = 100,
) -> Tensor:
    """Train a network from L1-normalised adjacency rows to vectors, and return its output for every node.

    The first layer starts at `x`, and the rest at the identity. The loss is the squared error on known rows,
    plus `smoothness` times the squared distance across edges of the grown graph.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    rows = transition(adjacency(edges, len(x)))
    center = x[known].mean(0)
    scale = (x[known] - center).std()
    target = (x - center) * known[:, None] / scale
    first = target.clone()
    rest = nn.Sequential(nn.Linear(x.size(1), _HIDDEN), nn.LeakyReLU(), nn.Linear(_HIDDEN, x.size(1)))
    for parameter in rest[-1].parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.Adam(
        [{"params": [first], "lr": 10 * rate}, {"params": rest.parameters()}], rate, fused=True
    )

    old, at_new = known.nonzero().ravel().numpy(), edges[:, ~known[edges[0]]].numpy()
    for _ in range(steps):
        # Half of the edges touch unknown nodes, which a uniform draw would seldom reach.
        pairs = np.hstack([rng.choice(pool, _BATCH // 2, axis=1) for pool in (edges.numpy(), at_new)])
        nodes = rng.choice(old, _BATCH)
        batch = rows[np.r_[nodes, pairs[0], pairs[1]]]
        hidden = torch.from_numpy(batch @ first.numpy()).requires_grad_()
        fitted, left, right = (hidden + rest(hidden)).split(_BATCH)
        loss = (fitted - target[nodes]).square().mean() + smoothness * (left - right).square().mean()
        optimizer.zero_grad()
        loss.backward()
        first.grad = torch.from_numpy(batch.T @ hidden.grad.numpy())
        optimizer.step()
    with torch.no_grad():
        hidden = torch.from_numpy(rows @ first.numpy())
        return (hidden + rest(hidden)) * scale + center
