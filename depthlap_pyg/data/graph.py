"""The canonical undirected graph, and its connected components.

Repeats in one direction add up, a pair's weight is the mean over the directions listed, and self-loops are
dropped. So are pairs of weight 0, unless they need a gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels.canonical import Csr, canonical
from ..kernels.choice import uses_kernels
from ..utils import checks
from ..utils.waits import ids_of
from .csr import CsrMatrix, pointers
from .edges import Edges

_LOOP = (2**31 - 1) << 32  # The sort key of a self-loop, after all others. `pad` needs it exact as a float.


class Graph(CsrMatrix):
    """A symmetric adjacency matrix without self-loops or repeats. Canonical input is not copied."""

    facts: Edges | None = None  # The edges as they were listed, if they have relations or are ratings.

    def __init__(self, rowptr: Tensor, col: Tensor, weight: Tensor | None) -> None:
        super().__init__(rowptr, col, weight, len(rowptr) - 1)
        self.num_nodes = self.num_rows

    @classmethod
    def from_edges(cls, edge_index: Any, edge_weight: Any = None, num_nodes: int | None = None) -> "Graph":
        edges = Edges.read(edge_index, edge_weight)
        return cls.of(edges, edges.count_nodes(0, num_nodes))

    @classmethod
    def of(cls, edges: Edges, num_nodes: int, sort: bool = True) -> "Graph":
        """Without `sort`, a row's columns may come in any order, which a product does not mind."""
        checks.count("The number of nodes (num_nodes)", num_nodes, 0, checks.MAX_NODES)
        edges.check_fit(num_nodes)
        (row, col), weight = edges.index, None if edges.are_ratings else edges.weight
        if uses_kernels(row.device.type) and not (weight is not None and weight.requires_grad):
            csr, ordered = canonical(row, col, weight, num_nodes)
        else:
            csr, ordered = by_sorting(row, col, weight, num_nodes), True
        if sort and not ordered:
            same = CsrMatrix(*csr, num_nodes).transposed()  # Transposing sorts.
            csr = same.rowptr, same.col, same.weight
        if edges.are_ratings:  # The matrix only says who has rated what.
            return cls(csr[0], csr[1], None).with_facts(edges)
        return cls(*csr).with_facts(None if edges.relation is None else edges)

    def with_facts(self, facts: Edges | None) -> "Graph":
        self.facts = facts
        return self

    def transposed(self) -> "Graph":
        return self

    def among(self, nodes: Tensor) -> "Graph":
        """The graph with only the edges between the nodes of a mask. Ids stay."""
        kept = self.take(keep=nodes).transposed().take(keep=nodes)
        facts = self.facts and self.facts.where(nodes[self.facts.index].all(0))
        return Graph(kept.rowptr, kept.col, kept.weight).with_facts(facts)

    def first(self, count: int) -> "Graph":
        """The graph of the first nodes, where the others have no edges."""
        return Graph(self.rowptr[: count + 1], self.col, self.weight).with_facts(self.facts)

    def owned(self) -> "Graph":
        """A copy that later changes to the caller's tensors cannot reach."""
        return Graph(self.rowptr, self.col.clone(), None if self.weight is None else self.weight.clone())


def by_sorting(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> Csr:
    """On any device, and with gradients to the weights."""
    # Each edge goes to both of its rows. The key's last bit tells the mirrored copy from the listed one.
    key = torch.cat([row << 32 | col << 1, col << 32 | row << 1 | 1])
    key, order = key.masked_fill_((row == col).repeat(2), _LOOP).sort()
    following = pad(key[1:], (0, min(1, len(key))), value=_LOOP)
    last, repeated = ids_of((key ^ following) > 1, (key == following) & (key != _LOOP))
    pair = key[last] >> 1
    if weight is not None or len(repeated):
        first = pad(last + 1, (1, 0))[:-1]
        directions = 1 + key[last] - key[first]
        if weight is None:
            weight = (1 + last - first).float() / directions
        else:
            # Loops go past the end.
            slot = torch.searchsorted(last, torch.arange(len(key), device=key.device))
            total = weight.new_zeros(len(pair) + 1, dtype=torch.float64)
            weight = (total.index_add(0, slot, weight.repeat(2)[order].double())[:-1] / directions).to(weight)
            if not weight.requires_grad:
                (positive,) = ids_of(weight > 0)
                pair, weight = pair[positive], weight[positive]
    return pointers(pair >> 31, num_nodes), pair & (2**31 - 1), weight


def components(row: Tensor, col: Tensor, num_nodes: int) -> Tensor:
    """For each node, the smallest id in its connected component."""
    label = torch.arange(num_nodes, device=row.device)
    while len(row):
        label.scatter_reduce_(0, torch.maximum(row, col), torch.minimum(row, col), "amin")
        while not torch.equal(shortcut := label[label], label):
            label = shortcut
        row, col = label[row], label[col]
        apart = (row != col).nonzero().view(-1)
        row, col = row[apart], col[apart]
    return label
