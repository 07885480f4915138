"""The canonical undirected graph, and its connected components."""

from typing import Any

import torch
from torch import Tensor

from ..utils import checks
from .canonical import canonical
from .csr import CsrMatrix
from .edges import Edges


class Graph(CsrMatrix):
    """A symmetric adjacency matrix without self-loops or repeats. Canonical input is not copied."""

    facts: Edges | None = None  # The edges as they were listed, if they have relations.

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
        csr, ordered = canonical(edges.index[0], edges.index[1], edges.weight, num_nodes)
        if sort and not ordered:
            same = CsrMatrix(*csr, num_nodes).transposed()  # Transposing sorts.
            csr = same.rowptr, same.col, same.weight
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
