"""Which nodes `evaluate` may hide, and its graph in a form that edges can be taken from."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph
from ..data.graph import Graph
from ..errors import InputError
from ..fitting.trust import without_wild_rows
from ..models.depthlap import DepthLap
from ..utils import checks
from .labels import label_matrix

_FEWEST_NODES = 10
_MOST_KINDS = 16


class Links(NamedTuple):
    """Edges as seen from one end. The kind tells relations, directions and types of node apart."""

    own: np.ndarray
    other: np.ndarray
    kind: np.ndarray

    def take(self, chosen: np.ndarray) -> "Links":
        return Links(*(part[chosen] for part in self))

    def commonest_kinds(self) -> np.ndarray:
        """Return up to 16 kinds, from the one with the most links on."""
        kinds, sizes = np.unique(self.kind, return_counts=True)
        return kinds[np.argsort(-sizes, kind="stable")[:_MOST_KINDS]]


@dataclass(frozen=True)
class Study:
    """What `evaluate` works out once about a graph of N nodes, for all its rounds."""

    graph: EmbeddedGraph  # With a row for every node, zero for a new one.
    adjacency: sp.csr_array  # The edges that take part, undirected and with all relations merged.
    trusted: np.ndarray  # [N]: the nodes whose rows are evidence.
    hideable: np.ndarray  # [N]: those that a round may hide.
    side: np.ndarray | None  # [N]: for a graph with two sides, true on the second.
    facts: Edges | None  # The edges as they were listed, if they have relations or are ratings.
    labels: np.ndarray | None
    model: DepthLap

    @classmethod
    def of(cls, inputs: EmbeddedGraph, labels: Any, model: DepthLap, drops_wild_rows: bool) -> "Study":
        """Work out which nodes of `inputs` can be hidden, to score the settings of `model` on.

        With `drops_wild_rows`, those are neither trusted nor hidden.
        """
        x = _table(inputs)
        new = inputs.new.cpu().numpy()
        graph = Graph.of(inputs.edges.detached(), inputs.num_nodes)
        adjacency = graph.to_scipy()
        side = _sides(adjacency, inputs.node_type) if inputs.edges.relation is None else None
        has_row = x.any(1).cpu().numpy()
        sides = [] if side is None else [side, ~side]
        rowless = next((members for members in sides if not has_row[members].any()), None)
        if rowless is None:
            adjacency = without(adjacency, new)
        else:
            new = new | rowless

        if inputs.trusted is not None:
            trusted = F.pad(inputs.trusted, (0, len(x) - len(inputs.x))).cpu().numpy() & ~new
        elif rowless is None and (has_row & (degrees(adjacency) == 0)).any():
            # Whether rows without an edge were trained must be judged before hiding makes more of them.
            edges = edges_in(adjacency, graph.facts if inputs.edges.are_ratings else None, x.device)
            judge = model.unfitted().fit(EmbeddedGraph(x, edges, len(x), inputs.new))
            trusted = judge.trusted_rows(x).cpu().numpy() & ~new
        else:
            trusted = has_row
        if drops_wild_rows and inputs.trusted is None:
            mask = torch.from_numpy(trusted).to(x.device)
            trusted = without_wild_rows(x, mask, graph, inputs.node_type).cpu().numpy()

        hideable = trusted if rowless is None else rowless & (degrees(adjacency) > 0)
        count = min(trusted.sum(), hideable.sum())
        if count < _FEWEST_NODES:
            on_the_other_side = "" if rowless is None else " and as many on the side without rows"
            raise InputError(
                f"evaluate needs at least {_FEWEST_NODES} nodes with a trusted row{on_the_other_side}, but "
                f"has {count}. Pass the whole embedding, and the graph that it was made from."
            )
        if rowless is not None and labels is not None:
            raise InputError(
                "labels cannot be scored where one side has no rows. Pass both tables, or no labels."
            )
        matrix = None if labels is None else label_matrix(labels, len(inputs.x), trusted)
        new_mask = torch.from_numpy(new).to(x.device)
        padded = EmbeddedGraph(
            x, inputs.edges, len(x), new_mask, features=inputs.features, node_type=inputs.node_type
        )
        return cls(padded, adjacency, trusted, hideable, side, graph.facts, matrix, model)

    @property
    def x(self) -> Tensor:
        return self.graph.x

    @property
    def has_true_rows(self) -> bool:
        """False where only one side has a table, since the other side's nodes are then the ones hidden."""
        return bool(self.trusted[self.hideable].all())

    @property
    def has_relations(self) -> bool:
        return self.facts is not None and not self.facts.are_ratings

    @property
    def has_ratings(self) -> bool:
        return self.facts is not None and self.facts.are_ratings

    def links(self, nodes: np.ndarray, edges: sp.csr_array) -> Links:
        """Return the entries of `edges`, which has a row for each of `nodes`. `own` is a place in those."""
        if self.facts is None or self.facts.relation is None:
            own, other = edges.nonzero()
            node_type = self.graph.node_type
            types = np.zeros(len(self.x), int) if node_type is None else node_type.cpu().numpy()
            return Links(own, other, types[nodes[own]] * (types.max() + 1) + types[other])
        place = np.full(len(self.x), -1)
        place[nodes] = np.arange(len(nodes))
        head, tail = self.facts.index.cpu().numpy()
        relation = self.facts.relation.cpu().numpy()
        both = Links(place[np.r_[head, tail]], np.r_[tail, head], np.r_[2 * relation, 2 * relation + 1])
        both = both.take(both.own >= 0)
        return both.take(has_edge(edges, both.own, both.other))


def _table(inputs: EmbeddedGraph) -> Tensor:
    """Return a finite row for every node, [N, d], in float32 or better, with zeros for the new ones."""
    x = inputs.x.detach().to(torch.promote_types(inputs.x.dtype, torch.float32))
    if bool(inputs.new.any()):
        x = F.pad(x, (0, 0, 0, inputs.num_nodes - len(x))).masked_fill(inputs.new[:, None], 0)
    checks.finite_old_rows(x.isfinite().all(1))
    return x


def _sides(adjacency: sp.csr_array, node_type: Tensor | None) -> np.ndarray | None:
    """Return the mask of the second of two node types, if every edge joins the two, or else None."""
    if node_type is None or len(node_type.unique()) != 2 or not adjacency.nnz:
        return None
    side = (node_type == node_type.max()).cpu().numpy()
    return side if (np.repeat(side, degrees(adjacency)) != side[adjacency.indices]).all() else None


def degrees(adjacency: sp.csr_array) -> np.ndarray:
    return np.diff(adjacency.indptr)


def has_edge(adjacency: sp.csr_array, row: np.ndarray, col: np.ndarray) -> np.ndarray:
    """Return whether `adjacency` joins each pair of the ids `row` and `col`."""
    # SciPy cannot index with an array that shares a tensor's memory.
    return adjacency[row.copy(), col.copy()] > 0 if len(row) else np.zeros(0, bool)


def without(adjacency: sp.csr_array, nodes: np.ndarray) -> sp.csr_array:
    """Return `adjacency` without the edges of the mask `nodes`."""
    if not nodes.any():
        return adjacency
    kept = adjacency.copy()
    kept.data[np.repeat(nodes, degrees(adjacency)) | nodes[adjacency.indices]] = 0
    kept.eliminate_zeros()
    return kept


def edges_in(adjacency: sp.csr_array, facts: Edges | None, device: torch.device) -> Edges:
    """Return the edges of `adjacency`, or if there are `facts`, those between nodes that it joins."""
    if facts is not None:
        is_kept = has_edge(adjacency, *facts.index.cpu().numpy())
        return replace(facts.where(torch.from_numpy(is_kept).to(device)), are_ratings=False, refusal="")
    adjacency.sort_indices()
    num_nodes = adjacency.shape[0]
    index = np.stack([np.repeat(np.arange(num_nodes), degrees(adjacency)), adjacency.indices])
    weight = None if (adjacency.data == 1).all() else torch.from_numpy(adjacency.data).to(device)
    return Edges(torch.from_numpy(index).to(device), weight, None, num_nodes)
