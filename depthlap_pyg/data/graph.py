"""The canonical undirected graph, and searches of it that run on any device.

Repeats in one direction add up, a pair's weight is the mean over the directions listed, and self-loops are
dropped. So are pairs of weight 0, unless they need a gradient.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from ..kernels import searches
from ..kernels.canonical import canonical
from ..kernels.choice import uses_kernels
from ..utils import checks
from ..utils.waits import marked
from .csr import CsrMatrix
from .edges import Edges
from .sorting import by_sorting


class Graph(CsrMatrix):
    """A symmetric adjacency matrix without self-loops or repeats. Canonical input is not copied."""

    facts: Edges | None = None  # The edges as they were listed, if they have relations or are ratings.

    def __init__(self, rowptr: Tensor, col: Tensor, weight: Tensor | None) -> None:
        super().__init__(rowptr, col, weight, len(rowptr) - 1)
        self.num_nodes = self.num_rows

    @classmethod
    def from_edges(
        cls, edge_index: Adj, edge_weight: Tensor | None = None, num_nodes: int | None = None
    ) -> "Graph":
        """The graph of edges that have not been checked yet."""
        edges = Edges.read(edge_index, edge_weight)
        return cls.of(edges, edges.count_nodes(0, num_nodes))

    @classmethod
    def of(cls, edges: Edges, num_nodes: int, sort: bool = True) -> "Graph":
        """The graph of checked edges. Without `sort`, a row's columns may come in any order."""
        checks.count("The number of nodes (num_nodes)", num_nodes, 0, checks.MAX_NODES)
        edges.check_fit(num_nodes)
        row, col = edges.index
        weight = None if edges.are_ratings else edges.weight
        needs_gradient = weight is not None and weight.requires_grad
        if uses_kernels(row.device.type) and not needs_gradient:
            arrays, is_sorted = canonical(row, col, weight, num_nodes)
        else:
            arrays = by_sorting(row, col, weight, num_nodes)
            is_sorted = True
        matrix = CsrMatrix(*arrays, num_nodes)
        if sort and not is_sorted:
            matrix = matrix.transposed()  # It is symmetric, and transposing sorts.
        if edges.are_ratings:  # The matrix only says who has rated what.
            return cls(matrix.rowptr, matrix.col, None).with_facts(edges)
        return cls(matrix.rowptr, matrix.col, matrix.weight).with_facts(
            None if edges.relation is None else edges
        )

    def with_facts(self, facts: Edges | None) -> "Graph":
        self.facts = facts
        return self

    def transposed(self) -> "Graph":
        return self

    def among(self, nodes: Tensor) -> "Graph":
        """The graph with only the edges between the nodes of a mask. Ids stay."""
        if uses_kernels(self.device.type):
            kept = self.take(keep=nodes).transposed().take(keep=nodes)
        else:
            kept = self.with_entries(marked(nodes[self.row] & nodes[self.col]))
        facts = None if self.facts is None else self.facts.where(nodes[self.facts.index].all(0))
        return Graph(kept.rowptr, kept.col, kept.weight).with_facts(facts)

    def first(self, count: int) -> "Graph":
        """The graph of the first nodes, where the others have no edges."""
        return Graph(self.rowptr[: count + 1], self.col, self.weight).with_facts(self.facts)

    def owned(self) -> "Graph":
        """A copy that later changes to the caller's tensors cannot reach."""
        return Graph(self.rowptr, self.col.clone(), None if self.weight is None else self.weight.clone())


def components(row: Tensor, col: Tensor, num_nodes: int) -> Tensor:
    """For each node, the smallest id in its connected component. One direction of an edge will do."""
    label = torch.arange(num_nodes, device=row.device)
    while len(row):
        label.scatter_reduce_(0, torch.maximum(row, col), torch.minimum(row, col), "amin")
        while not torch.equal(shortcut := label[label], label):
            label = shortcut
        row = label[row]
        col = label[col]
        apart = marked(row != col)
        row = row[apart]
        col = col[apart]
    return label


class TwoSides(NamedTuple):
    side: Tensor  # [nodes]: 1 or -1, as int8. The first node of each component has 1.
    component: Tensor  # [nodes]: the id of that first node.


def two_sides(graph: Graph) -> TwoSides | None:
    """Sides such that every edge joins the two, or None if the graph has an odd cycle."""
    if uses_kernels(graph.device.type):
        is_bipartite, *arrays = searches.two_colour(graph.rowptr.numpy(), graph.col.numpy())
        return TwoSides(*map(torch.from_numpy, arrays)) if is_bipartite else None
    # Each node gets an even and an odd copy, and each edge joins an even copy to an odd one. A path between
    # a node's own two copies is then an odd cycle.
    labels = components(2 * graph.row, 2 * graph.col + 1, 2 * graph.num_nodes)
    of_even, of_odd = labels.view(-1, 2).unbind(1)
    if bool((of_even == of_odd).any()):
        return None
    return TwoSides(torch.where(of_even < of_odd, 1, -1).to(torch.int8), of_even // 2)
