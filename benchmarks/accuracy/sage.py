"""A GraphSAGE (Hamilton, Ying and Leskovec, 2017) that learns to predict the old rows from the words."""

import warnings
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import add_self_loops, to_torch_csr_tensor

from ..common.cases import Case

HIDDEN, DROPOUT, WEIGHT_DECAY = 128, 0.5, 3e-5

warnings.filterwarnings("ignore", "Sparse (CS[RC] tensor support|invariant checks)")


class Regressor(nn.Module):
    """Two layers of means over a projection of the words. Without `root`, a node is its own neighbour."""

    def __init__(self, words: int, columns: int, root: bool) -> None:
        super().__init__()
        self.root = root
        self.words = nn.EmbeddingBag(words, HIDDEN, mode="sum")
        nn.init.normal_(self.words.weight, std=0.01)
        self.first = SAGEConv(HIDDEN, HIDDEN, root_weight=root)
        self.second = SAGEConv(HIDDEN, columns, root_weight=root)

    def inputs(self, features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        if not self.root:
            edges, _ = add_self_loops(edges, num_nodes=len(features))
        return F.normalize(features).to_sparse_csr(), to_torch_csr_tensor(edges, size=len(features))

    def forward(self, features: Tensor, adjacency: Tensor) -> Tensor:
        weights = F.dropout(features.values(), DROPOUT, self.training)
        projected = self.words(features.col_indices(), features.crow_indices()[:-1], weights)
        return self.second(F.elu(self.first(projected, adjacency)), adjacency)


@lru_cache(maxsize=1)  # Settings that differ only in what is done with the output share one training.
def train(case: Case, root: bool, rate: float, epochs: int) -> Regressor:
    """Fit on the old graph. The loss is the cosine to the centred row."""
    torch.manual_seed(case.split.seed)
    target = case.x[case.known] - case.x[case.known].mean(0)
    net = Regressor(case.split.features.size(1), target.size(1), root)
    inputs = net.inputs(case.split.features[case.known], (case.known.cumsum(0) - 1)[case.split.old_edges])
    optimiser = torch.optim.Adam(net.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs, pct_start=0.1)
    for _ in range(epochs):
        optimiser.zero_grad()
        F.cosine_similarity(net(*inputs), target).mean().neg().backward()
        optimiser.step()
        schedule.step()
    return net.eval().requires_grad_(False)
