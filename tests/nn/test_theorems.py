"""The paper's two theorems, through the real layer."""

import networkx as nx
import pytest
import torch

from depthlap_pyg import DepthLapConv
from tests.support.problems import path

GAMMA = 0.05


def construction(seed):
    """A random weighted graph, and h and a with one column per edge."""
    torch.manual_seed(seed)
    parts = [nx.connected_watts_strogatz_graph(8, 4, 0.6, seed=seed), nx.path_graph(3), nx.star_graph(3)]
    graph = nx.disjoint_union_all(parts)
    edge_index = torch.tensor(list(graph.edges)).t()
    h = torch.zeros(len(graph), len(graph.edges), dtype=torch.float64)
    a = torch.ones_like(h)
    for k, (x, y) in enumerate(graph.edges):
        h[x, k], h[y, k] = 1, -1
        a[list({*graph[x], *graph[y]} - {x, y}), k] = 0
    return edge_index, torch.empty(h.size(1), dtype=h.dtype).uniform_(0.1, 1), h, a


def each_node_deleted(zeta, edge_index, weight, h, a):
    conv = DepthLapConv(h.size(1), eta=weight * zeta, zeta=zeta, tol=1e-8)
    alone = torch.eye(len(h), dtype=torch.bool)
    return torch.cat([conv(h, edge_index, weight, new, a)[new] for new in alone]).detach()


@pytest.mark.parametrize("seed", range(5))
def test_theorem_1_any_embedding_can_be_recovered(seed):
    edge_index, weight, h, a = construction(seed)
    z = each_node_deleted(1.001 * (1 / GAMMA - 1) / weight**2, edge_index, weight, h, a)
    in_box = torch.cdist(z.abs(), h.abs(), p=torch.inf) < GAMMA
    # Each prediction lies in its own node's box and in no other, so g can map the boxes to any f.
    assert torch.equal(in_box, torch.eye(len(h), dtype=torch.bool))


def test_theorem_1_needs_the_squared_weight_in_its_bound():
    edge_index, weight, h, a = construction(0)
    z = each_node_deleted(1.001 * (1 / GAMMA - 1) / weight, edge_index, weight, h, a)
    assert (z.abs() - h.abs()).abs().max() > 2 * GAMMA


def fit_path(zeta, steps):
    """The lowest squared error in predicting f = (0, 1, 1) on a path, and the gaps between its two ends."""
    f = torch.tensor([[0.0], [1.0], [1.0]], dtype=torch.float64)
    conv, h = DepthLapConv(1, eta=1.0, zeta=zeta).double(), f.clone().requires_grad_()
    logit = torch.full((3,), 2.0, dtype=f.dtype, requires_grad=True)
    optimizer = torch.optim.Adam([h, logit, *conv.parameters()], lr=0.1)
    edge_index = torch.cat([path(3) + 3 * copy for copy in range(3)], 1)
    new = torch.eye(3, dtype=torch.bool).flatten()  # Copy i of the path lacks node i.
    losses, gaps = [], []
    while len(losses) < steps and min(losses, default=1) > 1e-3:
        z = conv(h.repeat(3, 1), edge_index, None, new, logit.sigmoid().repeat(3))[new]
        optimizer.zero_grad()
        (loss := (z - f).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
        gaps.append((z[0] - z[2]).abs().item())
    return min(losses), gaps


def test_theorem_2_first_order_cannot_tell_the_ends_of_a_path_apart():
    loss, gaps = fit_path(zeta=0.0, steps=100)
    assert max(gaps) < 1e-9
    assert 1 / 6 - 1e-9 <= loss < 1 / 6 + 0.01


def test_theorem_2_second_order_learns_the_path():
    assert fit_path(zeta=1.0, steps=300)[0] <= 1e-3
