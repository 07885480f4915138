"""The part of a graph on which a few nodes get the same vectors as on all of it."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..models.depthlap import DepthLap
from ..utils import checks
from . import pyg_data
from .embed_new_nodes import AnyData
from .flat_graph import Block, FlatGraph
from .model_calls import checked_model, fitted_width, model_ids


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
    names = pyg_data.Attributes(attr, mask_attr, weight_attr=None, relation_attr=None)
    flat, blocks = pyg_data.read(data, names, fitted_width(checked_model(model)))
    rows, targets = _target_rows(targets, blocks, flat.nodes.x.device)
    graph = Graph.of(flat.edges, len(flat.nodes.new_mask))
    kept = _needed(graph, _unknown(flat, len(blocks), model), targets + rows.start)

    subgraph = _cut(data, blocks, kept, [attr, mask_attr])
    return subgraph, kept[rows].cumsum(0)[targets] - 1


def _target_rows(targets: Any, blocks: list[Block], device: torch.device) -> tuple[slice, Tensor]:
    """The rows of the targets' node type, and the targets among them."""
    rows_of = {block.key: block.rows for block in blocks}
    key, ids = targets if isinstance(targets, tuple) and len(targets) == 2 else (None, targets)
    if not isinstance(key, str | None) or key not in rows_of:
        wanted = (
            "a tensor of rows" if None in rows_of else f"a pair of a type in {list(rows_of)} and its rows"
        )
        raise InputError(f"targets must be {wanted}, but is {checks.describe(targets)}.")
    return rows_of[key], checks.ids("targets", ids, device, rows_of[key].stop - rows_of[key].start)


def _unknown(flat: FlatGraph, num_types: int, model: DepthLap | None) -> Tensor:
    nodes = flat.nodes
    if model is None:
        return nodes.new_mask
    return ~model.trusted_rows(nodes.x, nodes.new_mask, model_ids(model, flat, num_types))


def _needed(graph: Graph, unknown: Tensor, targets: Tensor) -> Tensor:
    ids = unknown.nonzero().view(-1)
    kept = torch.zeros_like(unknown).index_fill_(0, targets, True)
    group = Region.of(graph, ids).groups()
    reach = torch.zeros_like(unknown).index_fill_(0, ids[torch.isin(group, group[kept[ids]])], True)
    for _ in range(2):
        reach.index_fill_(0, graph.take(reach.nonzero().view(-1)).col, True)
    kept |= reach
    if not (kept & ~unknown).any():
        kept[(~unknown).nonzero()[:1, 0]] = True  # It touches no target, but a graph needs an old node.
    return kept


def _cut(data: AnyData, blocks: list[Block], kept: Tensor, short: list[str | None]) -> AnyData:
    """PyG's `subgraph`, which by itself would miss `adj_t` and the attributes that may be `short` of rows."""
    whole = copy.copy(data)
    for block in blocks:
        store = pyg_data.node_store(whole, block.key)
        store.num_nodes = block.rows.stop - block.rows.start
        if "n_id" not in store:
            store.n_id = torch.arange(store.num_nodes, device=kept.device)
    for store in whole.edge_stores:
        if "edge_index" not in store and "adj_t" in store:
            edges = Edges.between(store.adj_t, None, kept.device, list(store.size()))
            store.edge_index, store.edge_weight = edges.index, edges.weight
        store.adj_t = None
    subsets = {block.key: kept[block.rows].nonzero().view(-1) for block in blocks}
    subgraph = whole.subgraph(subsets if isinstance(data, HeteroData) else subsets[None])
    for key, subset in subsets.items():
        for name, value in pyg_data.node_store(data, key).items():
            if name in short:
                pyg_data.node_store(subgraph, key)[name] = value[subset[subset < len(value)]]
    return subgraph
