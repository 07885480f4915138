import numpy as np
import torch
from torch.nn.functional import normalize

from benchmarks.common import datasets
from depthlap_pyg import DepthLap
from depthlap_pyg.evaluation.measures import auc
from tests.support.model_cases import allow_unreached


def grarep(adjacency, steps=2, width=32):
    walk = normalize(adjacency, p=1)
    blocks = []
    for step in range(1, steps + 1):
        power = walk.matrix_power(step)
        left, size, _ = torch.svd_lowrank((power / power.mean(0).clamp_min(1e-12)).clamp_min(1).log(), width)
        blocks.append(normalize(left * size.sqrt()))
    return torch.cat(blocks, 1)


@allow_unreached
def test_a_linear_map_does_not_cost_new_nodes_their_links(data_dir):
    nodes, old = 2400, 2100
    whole = datasets.blogcatalog(data_dir).edge_index
    edges = torch.randperm(int(whole.max()) + 1)[whole]
    edges = edges[:, (edges < nodes).all(0)].sort(0).values
    upper = torch.zeros(nodes, nodes, dtype=torch.bool).index_put_(tuple(edges), torch.tensor(True))
    x = grarep((upper | upper.T)[:old, :old].float())
    edges = upper.nonzero().T
    withheld = (edges[0] < old) & (edges[1] >= old) & (torch.rand(edges.size(1)) < 0.5)
    neighbour, node = edges[:, withheld]

    def link_auc(model):
        rows = model.fit(x, edges[:, ~withheld]).predict(x, edges[:, ~withheld], num_nodes=nodes).x
        rows = normalize(rows - x.mean(0))
        scores = rows[node] @ rows[:old].T
        return np.mean(auc(scores[torch.arange(len(node)), neighbour].numpy(), scores.flatten().numpy()))

    model = DepthLap(max_steps=10)
    default = link_auc(model)
    assert 0 < model.choices["linear_share"] < 1
    assert default > link_auc(DepthLap(variant="plain")) - 3
    assert default > link_auc(DepthLap(variant="linear", linear_map="mean")) + 3
    assert link_auc(DepthLap(**model.choices)) == default
