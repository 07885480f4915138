"""The part of a graph on which a few nodes get the same vectors as on all of it."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from ..data.edges import Edges
from ..data.embedded_graph import Block, EmbeddedGraph
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError, reworded
from ..models.depthlap import DepthLap, checked_model
from ..models.numbering import ids_in_fit
from ..reading.arguments import Attributes
from ..reading.pyg_data import node_store
from ..utils import checks
from ..utils.waits import marked
from .data_objects import read_data, terms_of
from .embed_new_nodes import AnyData


def exact_subgraph(
    data: AnyData,
    targets: Tensor | tuple[str, Tensor],
    model: DepthLap | None,
    *,
    attr: str = "x",
    mask_attr: str | None = "new_mask",
) -> tuple[AnyData, Tensor]:
    """The subgraph on which `targets` get the same vectors as on the whole graph, and their rows in it.

    No fixed number of hops is enough. The subgraph holds every unknown node that is chained to a target by
    steps of at most two hops, and two hops around those. Its nodes keep their order, and `n_id` names them.

    Args:
        data: The grown graph. An `adj_t` comes back as `edge_index` and `edge_weight`.
        targets: Rows of `data`; for a `HeteroData`, a node type and rows of that type.
        model: The fitted model that will predict, since the old rows that it does not trust are unknown too.
            None is for a plain `DepthLapConv` without `normalize`, where only the new nodes are unknown.
        attr: The embedding.
        mask_attr: The mask of new nodes. With None, they are the nodes past the embedding's last row.
    """
    if isinstance(data, Batch):
        raise InputError("data must be one graph, but is a Batch. Take the graph that holds the targets.")
    names = Attributes(attr, mask_attr, weight_attr=None, relation_attr=None)
    graph = read_data(data, names, checked_model(model))
    rows, targets = _target_rows(targets, graph.blocks, graph.x.device)
    with reworded(terms_of(names)):
        unknown = _unknown(graph, model)
    kept = _needed(Graph.of(graph.edges, graph.num_nodes), unknown, targets + rows.start)
    subgraph = _cut(data, graph.blocks, kept, [attr, mask_attr])
    return subgraph, kept[rows].cumsum(0)[targets] - 1


def _target_rows(targets: Any, blocks: Sequence[Block], device: torch.device) -> tuple[slice, Tensor]:
    """Return the rows that the node type of the argument `targets` has, and the targets' ids among those."""
    rows_of = {block.key: block.rows for block in blocks}
    key, ids = targets if isinstance(targets, tuple) and len(targets) == 2 else (None, targets)
    if not isinstance(key, str | None) or key not in rows_of:
        wanted = (
            "a tensor of rows" if None in rows_of else f"a pair of a type in {list(rows_of)} and its rows"
        )
        raise InputError(f"targets must be {wanted}, but is {checks.describe(targets)}.")
    rows = rows_of[key]
    return rows, checks.ids("targets", ids, device, rows.stop - rows.start)


def _unknown(graph: EmbeddedGraph, model: DepthLap | None) -> Tensor:
    """Return the mask, [N], of the nodes that are new, or whose rows the `model` does not trust."""
    if model is None:
        return graph.new
    return ~model.trusted_rows(graph.x, graph.new, ids_in_fit(graph, model.names, model.nodes_per_type))


def _needed(graph: Graph, unknown: Tensor, targets: Tensor) -> Tensor:
    """Return the mask of the nodes on which the ids `targets` depend, given the mask `unknown`."""
    unknown_ids = marked(unknown)
    is_target = torch.zeros_like(unknown).index_fill_(0, targets, True)
    group = Region.of(graph, unknown_ids).groups()
    is_chained = torch.isin(group, group[is_target[unknown_ids]])
    kept = torch.zeros_like(unknown).index_fill_(0, unknown_ids[is_chained], True)
    for _ in range(2):
        kept.index_fill_(0, graph.take(marked(kept)).col, True)
    kept |= is_target
    if not (kept & ~unknown).any():
        kept[marked(~unknown)[:1]] = True  # It touches no target, but a graph needs an old node.
    return kept


def _cut(data: AnyData, blocks: Sequence[Block], kept: Tensor, short: list[str | None]) -> AnyData:
    """Return the part of `data` that the mask `kept` marks over all `blocks`.

    PyG's `subgraph` by itself would miss `adj_t`, and the attributes that may be `short` of rows.
    """
    whole = copy.copy(data)
    for block in blocks:
        store = node_store(whole, block.key)
        store.num_nodes = block.rows.stop - block.rows.start
        if "n_id" not in store:
            store.n_id = torch.arange(store.num_nodes, device=kept.device)
    for store in whole.edge_stores:
        if "edge_index" not in store and "adj_t" in store:
            edges = Edges.between_kinds(store.adj_t, None, kept.device)
            store.edge_index = edges.index
            store.edge_weight = edges.weight
        store.adj_t = None
    subsets = {block.key: marked(kept[block.rows]) for block in blocks}
    subgraph = whole.subgraph(subsets if isinstance(data, HeteroData) else subsets[None])
    for key, subset in subsets.items():
        for name, value in node_store(data, key).items():
            if name in short:
                node_store(subgraph, key)[name] = value[subset[subset < len(value)]]
    return subgraph
