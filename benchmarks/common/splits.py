"""A graph before and after it grew, and the edges that link prediction hides."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected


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


def split_at(graph: str, data: Data, seed: int, new_mask: Tensor, rng: np.random.Generator) -> Split:
    edges = data.edge_index
    old_edges = data.get("old_edge_index", edges[:, ~new_mask[edges].any(0)])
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
        absent_pairs=absent_pairs(adjacency(edges, data.num_nodes), hidden, rng),
    )


def adjacency(edges: Tensor, num_nodes: int) -> sp.csr_array:
    row, col = edges.numpy().astype(np.int32)
    return sp.csr_array((np.ones(len(row), np.float32), (row, col)), shape=(num_nodes, num_nodes))


def transition(adj: sp.csr_array) -> sp.csr_array:
    """The adjacency matrix with rows that sum to 1."""
    return (sp.diags_array(1 / np.maximum(adj.sum(1), 1)) @ adj).tocsr()


def absent_pairs(adj: sp.csr_array, pairs: Tensor, rng: np.random.Generator) -> Tensor:
    """Replace each pair's second node by one that the first has no edge to."""
    sources, targets = pairs.numpy().copy()
    while (redraw := (targets == sources) | (adj[sources, targets] > 0)).any():
        targets[redraw] = rng.integers(adj.shape[0], size=redraw.sum())
    return torch.from_numpy(np.stack([sources, targets]))
