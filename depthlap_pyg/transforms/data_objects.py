"""What the transforms ask of a data object beyond what the reader does: named attributes, and batches."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph, Key
from ..errors import InputError, NotFittedError, reworded
from ..models.depthlap import DepthLap
from ..reading.arguments import RELATIONS, WEIGHTS, Arguments, Attributes
from ..reading.pyg_data import node_store
from ..reading.reader import read
from ..utils import checks

OPTIONAL = {"weight_attr": WEIGHTS, "relation_attr": RELATIONS}  # PyG's own names may be missing.


def read_data(data: Any, names: Attributes, model: DepthLap | None) -> EmbeddedGraph:
    """Read `data`, which must have the attributes with these `names`, for a fitted `model` or for none."""
    if not isinstance(data, Data | HeteroData):
        raise InputError(
            f"data must be a Data, HeteroData or Batch, but is {checks.describe(data)}. "
            "Wrap the tensors in a Data."
        )
    if model is not None and not model.is_fitted:
        raise NotFittedError(
            "The model is not fitted. Call EmbedNewNodes(model).fit(data) or model.fit first."
        )
    _check_attributes(data, names)
    if isinstance(data, Batch):
        data = _with_ids_in_each_graph(data, names)
    predictor = None if model is None else model.predictor
    with reworded(terms_of(names)):
        return read(Arguments(data, predictor=predictor, attributes=names, weight_keyword="weight_attr"))


def terms_of(names: Attributes) -> dict[str, str]:
    """Return the attribute that stands for each argument of `predict`, to reword errors with."""
    terms = {
        "x": names.attr,
        "new_mask": names.mask_attr,
        WEIGHTS: names.weight_attr,
        RELATIONS: names.relation_attr,
    }
    return {argument: name for argument, name in terms.items() if name not in (None, argument) and name}


def _check_attributes(data: Data | HeteroData, names: Attributes) -> None:
    """Refuse `data` unless some store has each attribute that an argument `names`."""
    for argument, name in vars(names).items():
        stores = data.edge_stores if argument in ("old_edges_attr", *OPTIONAL) else data.node_stores
        if name in (None, OPTIONAL.get(argument)) or any(name in store for store in stores):
            continue
        contents = ", ".join(sorted(data.keys()))
        if isinstance(data, HeteroData):
            stores = data.node_items() + data.edge_items()
            contents = "; ".join(f"{key}: {', '.join(sorted(store))}" for key, store in stores)
        remedy = "Set that attribute, or name another."
        if argument == "mask_attr":
            remedy += " With mask_attr=None, the new nodes are those past the embedding's last row."
        raise InputError(
            f"{argument}={name!r} is not in the data, which has {contents or 'nothing'}. {remedy}"
        )


def _with_ids_in_each_graph(batch: Any, names: Attributes) -> Any:
    """Refuse a `batch` that PyG cannot have offset rightly. Return a copy with ids within each graph."""
    if "index" not in (names.old_edges_attr or "index"):
        raise InputError(
            f"old_edges_attr must have 'index' in its name, or PyG does not batch it as edges, but is "
            f"{names.old_edges_attr!r}. Call it old_edge_index, say."
        )
    batch = copy.copy(batch)
    for store in batch.node_stores:
        graph_of_node = store.get("batch")
        lengths = {len(store[name]) for name in (names.attr, names.mask_attr) if name in store}
        if graph_of_node is None or lengths - {len(graph_of_node)}:
            raise InputError(
                f"In a Batch, {names.attr} must have a row for every node. Pad each graph's embedding before "
                "batching, or transform the graphs first."
            )
        if isinstance(batch, HeteroData) and "n_id" not in store:
            ids = torch.arange(len(graph_of_node), device=graph_of_node.device)
            store.n_id = ids - store.ptr[graph_of_node]
    return batch


def graphs_of(batch: Any, whole: EmbeddedGraph) -> Iterator[tuple[Tensor, EmbeddedGraph]]:
    """Yield the ids in `whole` of each graph of a `batch`, with that graph.

    PyG's `to_data_list` would miss what changed after batching.
    """
    graph_of_node = torch.cat([node_store(batch, block.key).batch for block in whole.blocks])
    members = _grouped(graph_of_node, 0)
    place = torch.empty_like(graph_of_node)
    for ids in members:
        place[ids] = torch.arange(len(ids), device=ids.device)

    def split(edges: Edges) -> Iterator[Edges]:
        """Yield each graph's share of `edges`, with its nodes counted from 0."""
        of_source, of_target = graph_of_node[edges.index]
        if len(whole.x) != len(graph_of_node) or not torch.equal(of_source, of_target):
            raise InputError(
                "An edge joins two graphs of the Batch. Give each graph's embedding a row for every "
                "node before batching, so that PyG offsets the ids by the right amount."
            )
        for own in _grouped(of_source, len(members)):
            yield replace(edges.where(own), index=place[edges.index[:, own]])

    old_parts = [None] * len(members) if whole.old_edges is None else split(whole.old_edges)
    for ids, edges, old_edges in zip(members, split(whole.edges), old_parts, strict=True):
        yield ids, whole.subgraph(ids, edges, old_edges)


def _grouped(labels: Tensor, least: int) -> Sequence[Tensor]:
    """Return the places of each label from 0 on, for at `least` so many labels."""
    return labels.argsort(stable=True).split(torch.bincount(labels, minlength=least).tolist())


def split_like(batch: Any, key: Key, name: str, like: str) -> None:
    """Let `to_data_list` cut the attribute `name` of the node type `key` as it cuts `like`."""
    for plan_name in ("_slice_dict", "_inc_dict"):
        if not hasattr(batch, plan_name):
            return
        plan = copy.copy(getattr(batch, plan_name))  # The input batch shares the original.
        entries = plan
        if key is not None:
            entries = dict(plan.get(key, {}))
            plan[key] = entries
        if like in entries:
            entries[name] = entries[like]
        elif key is not None:  # The type had no table.
            entries[name] = batch[key].ptr if plan_name == "_slice_dict" else None
        setattr(batch, plan_name, plan)
