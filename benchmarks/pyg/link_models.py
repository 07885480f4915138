"""Embeddings that are trained to predict links, and the split on which they are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import APPNP
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import scatter, to_torch_csr_tensor, to_undirected

from benchmarks.common.splits import absent_pairs, adjacency
from depthlap_pyg import DepthLapEmbedding

COLUMNS, BATCH = 32, 4096
OURS = "DepthLapEmbedding"


@dataclass(frozen=True)
class Links:
    """A tenth of the nodes come after training, and have the last ids."""

    old: int
    nodes: int
    first: Tensor  # The edges to train on.
    grown: Tensor  # Those, and the later nodes' edges that are not held out.
    pairs: dict[str, Tensor]  # Held-out edges, and then as many pairs without one.

    @classmethod
    def of(cls, data: Data, seed: int) -> "Links":
        rng, nodes = np.random.default_rng(seed), data.num_nodes
        edges, old = torch.from_numpy(rng.permutation(nodes))[data.edge_index], nodes * 9 // 10
        pairs = edges[:, edges[0] > edges[1]]
        draw, later = torch.from_numpy(rng.random(pairs.size(1))), pairs[0] >= old
        test, validation, whole = draw < 0.1 + 0.1 * later, (draw > 0.95) & ~later, adjacency(edges, nodes)
        held = {"val": validation, "old": test & ~later, "later": test & later}
        among = {part: whole if part == "later" else whole[:old, :old] for part in held}
        given = ~test & ~validation
        return cls(
            old,
            nodes,
            *(to_undirected(pairs[:, mask]) for mask in (given & ~later, given)),
            {
                k: torch.cat([pairs[:, m], absent_pairs(among[k], pairs[:, m], rng)], 1)
                for k, m in held.items()
            },
        )

    def loss(self, z: Tensor) -> Tensor:
        source, target = self.first[:, torch.randint(self.first.size(1), (BATCH,))]
        ids = torch.stack([source, target, torch.randint(self.old, (BATCH,))])
        node, linked, other = F.embedding(ids, z)
        return (F.softplus(-(node * linked).sum(1)) + F.softplus((node * other).sum(1))).mean()

    def auc(self, z: Tensor, part: str) -> float:
        scores = z[self.pairs[part]].prod(0).sum(1)
        return 100 * roc_auc_score(np.arange(len(scores)) < len(scores) / 2, scores)


class Table(nn.Module):
    """A row for each old node, or the sum of two hashed ones, and perhaps APPNP.

    A later node starts from the mean of its old neighbours, or without any from the mean of all old nodes.
    """

    def __init__(self, old: int, rows: int, smooths: bool) -> None:
        super().__init__()
        self.rows = nn.Parameter(0.01 * torch.randn(rows, COLUMNS))
        self.hashes = torch.randint(rows, (2, old)) if rows < old else None
        self.conv = APPNP(10, 0.1, normalize=False) if smooths else None
        self.adjacency = lru_cache(2)(_normalised)

    def forward(self, edge_index: Tensor, num_nodes: int) -> Tensor:
        x = self.rows if self.hashes is None else F.embedding(self.hashes, self.rows).sum(0)
        if later := num_nodes - len(x):
            source, target = edge_index[:, (edge_index[0] < len(x)) & (edge_index[1] >= len(x))]
            mean = x.mean(0)
            x = torch.cat([x, mean + scatter(x[source] - mean, target - len(x), 0, later, "mean")])
        if self.conv is None:
            return x
        return _Symmetric.apply(partial(self.conv, edge_index=self.adjacency(edge_index, num_nodes)), x)


class _Symmetric(torch.autograd.Function):
    """A symmetric linear map is its own gradient, which saves APPNP most of its time."""

    @staticmethod
    def forward(ctx: Any, linear_map: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        ctx.linear_map = linear_map
        return linear_map(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.linear_map(grad)


def _normalised(edge_index: Tensor, num_nodes: int) -> Tensor:
    """As a sparse matrix, with which APPNP is several times faster and leaner on a CPU."""
    return to_torch_csr_tensor(*gcn_norm(edge_index, num_nodes=num_nodes), size=num_nodes)


def model(method: str, links: Links, per_cent: int) -> nn.Module:
    if method == OURS:
        return DepthLapEmbedding(links.first, COLUMNS, num_nodes=links.old, learned=per_cent / 100)
    return Table(links.old, min(links.old, 1 + round(links.old * per_cent / 100)), "APPNP" in method)
