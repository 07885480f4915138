"""Which nodes are new, and which of their edges link prediction hides."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from depthlap_pyg.models.walks import random_walks

from ..common import datasets

LOADERS = {
    "DBLP": datasets.dblp,
    "PPI": datasets.ppi,
    "BlogCatalog": datasets.blogcatalog,
    **{name: partial(datasets.citation_graph, name) for name in ("Cora", "CiteSeer", "PubMed")},
}
WALKED_GRAPHS, WALKED_NODES, DEGREE_LIMIT = ("PPI", "BlogCatalog"), 256, 16
RANDOM_SHARE = 0.1


@dataclass(frozen=True)
class Split:
    """A graph before and after it grew. Nodes keep their ids, and edges are listed in both directions."""

    graph: str
    seed: int
    labels: np.ndarray  # [N, labels], boolean
    features: Tensor | None
    new_mask: Tensor
    old_edges: Tensor
    grown_edges: Tensor
    visible_edges: Tensor  # The grown graph without `hidden_pairs`.
    hidden_pairs: Tensor  # Half of the edges at new nodes, the new node first.
    absent_pairs: Tensor  # For each of those, the same new node and a random node that it has no edge to.

    @property
    def num_nodes(self) -> int:
        return len(self.new_mask)


@cache
def load_graph(graph: str, data_dir: datasets.Folder) -> Data:
    return LOADERS[graph](data_dir)


def draw_split(graph: str, data: Data, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    edges, adj = data.edge_index, adjacency(data.edge_index, data.num_nodes)
    if "new_mask" in data:
        new_mask, old_edges = data.new_mask, data.old_edge_index
    else:
        new_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
        if graph in WALKED_GRAPHS:
            new_mask[_along_a_walk(adj, rng)] = True
        else:
            new_mask[rng.permutation(data.num_nodes)[: int(RANDOM_SHARE * data.num_nodes)]] = True
        old_edges = edges[:, ~new_mask[edges].any(0)]

    pairs = edges[:, edges[0] < edges[1]]
    at_new = new_mask[pairs].any(0).nonzero().ravel()
    hide = torch.zeros(pairs.shape[1], dtype=torch.bool)
    hide[at_new[rng.permutation(len(at_new))[: len(at_new) // 2]]] = True
    hidden = torch.where(new_mask[pairs[0, hide]], pairs[:, hide], pairs[:, hide].flip(0))
    labels = data.y if data.y.dim() == 2 else torch.nn.functional.one_hot(data.y)
    return Split(
        graph=graph,
        seed=seed,
        labels=labels.bool().numpy(),
        features=data.x,
        new_mask=new_mask,
        old_edges=old_edges,
        grown_edges=edges,
        visible_edges=to_undirected(pairs[:, ~hide], num_nodes=data.num_nodes),
        hidden_pairs=hidden,
        absent_pairs=_absent_pairs(adj, hidden, rng),
    )


def adjacency(edges: Tensor, num_nodes: int) -> sp.csr_array:
    row, col = edges.numpy().astype(np.int32)
    return sp.csr_array((np.ones(len(row), np.float32), (row, col)), shape=(num_nodes, num_nodes))


def transition(adj: sp.csr_array) -> sp.csr_array:
    """The adjacency matrix with rows that sum to 1."""
    return (sp.diags_array(1 / np.maximum(adj.sum(1), 1)) @ adj).tocsr()


def _along_a_walk(adj: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """The first nodes of low degree that one walk in the largest component meets."""
    component = connected_components(adj)[1]
    start = rng.choice(np.flatnonzero(component == np.bincount(component).argmax()), 1)
    walk = random_walks(adj.indptr, adj.indices, None, start, 1_000_000, seed=int(rng.integers(2**63)))[0]
    low = walk[np.diff(adj.indptr)[walk] < DEGREE_LIMIT]
    return low[np.sort(np.unique(low, return_index=True)[1])][:WALKED_NODES]


def _absent_pairs(adj: sp.csr_array, pairs: Tensor, rng: np.random.Generator) -> Tensor:
    """Replace each pair's second node by one that the first has no edge to."""
    sources, targets = pairs.numpy().copy()
    while (redraw := (targets == sources) | (adj[sources, targets] > 0)).any():
        targets[redraw] = rng.integers(adj.shape[0], size=redraw.sum())
    return torch.from_numpy(np.stack([sources, targets]))
