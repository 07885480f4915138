"""The graph that the layer works on, and what the layer keeps from one call to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..errors import InputError
from ..linalg.backend import times
from ..utils import checks
from .operator import Operator
from .propagation import SparseProducts


class _KeptPrecision(NamedTuple):
    key: tuple[object, ...]  # All that it was made from.
    precision: Operator


class CachingLayer(SparseProducts):
    """A layer that, if it is `cached`, keeps its first graph and the last precision matrix made from that."""

    def __init__(self, backend: str, message_budget: int | None, cached: bool) -> None:
        super().__init__(backend, message_budget)
        checks.choice("cached", cached, (False, True))
        self.cached = cached
        self._cached_graph: Graph | None = None
        self._kept_precision: _KeptPrecision | None = None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cached_graph = None
        self._kept_precision = None

    def graph(self, edges: Edges, num_nodes: int) -> Graph:
        """Return the graph to work on: that of `edges`, under any explainer's mask, or the cached one."""
        if self.explain:
            return Graph.of(self._masked(edges), num_nodes, sort=False)
        if not self.cached:
            return Graph.of(edges, num_nodes, sort=False)
        if edges.weight is not None and edges.weight.requires_grad:
            raise InputError("edge_weight requires gradients, which a cached graph loses. Use cached=False.")
        graph = self._cached_graph
        if graph is None or graph.device != edges.index.device:
            with torch.inference_mode(False):  # A graph first seen in evaluation must serve training too.
                graph = Graph.of(edges, num_nodes, sort=False).owned()
            self._cached_graph = graph
        if graph.num_nodes != num_nodes:
            raise InputError(
                f"x has {num_nodes:,} rows, but the cached graph has {graph.num_nodes:,} nodes. "
                "Use cached=False when the graph changes."
            )
        return graph

    def _masked(self, edges: Edges) -> Edges:
        """Return `edges` with the explainer's mask as a factor on their weights.

        So the mask is symmetrised as weights are, and acts on paths of two edges too.
        """
        mask = self._edge_mask
        if mask is None or len(mask) != edges.index.size(1):
            raise InputError(
                f"The explainer's edge mask must cover the layer's {edges.index.size(1):,} edges, but is "
                f"{checks.describe(mask)}. Give the layer the explained edges, or set its explain to False."
            )
        if self._apply_sigmoid:
            mask = mask.sigmoid()
        return replace(edges, weight=times(edges.weight, mask))

    def _graph_without_reading(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Graph | None:
        """Return the cached graph if it serves a pass over the table `x`, and None if the edges must be read.

        They must where they could need a gradient, which reading them refuses.
        """
        graph = self._cached_graph
        if graph is None or not self.cached or self.explain:
            return None
        if graph.device != x.device or graph.num_nodes != len(x):
            return None
        given = [edge_index] if edge_weight is None else [edge_index, edge_weight]
        are_fixed = all(isinstance(part, Tensor) and not part.requires_grad for part in given)
        return graph if are_fixed else None

    def _kept(self, key: tuple[object, ...], build: Callable[[], Operator]) -> Operator:
        """Return the precision matrix that `build` makes, or the last one if that had an equal `key`."""
        kept = self._kept_precision
        if kept is None or kept.key != key:
            kept = _KeptPrecision(key, build())
            self._kept_precision = kept
        return kept.precision

    def __getstate__(self) -> dict[str, Any]:
        # The matrix holds a backend and compiled solvers, and the next call makes it again.
        return super().__getstate__() | {"_kept_precision": None}
