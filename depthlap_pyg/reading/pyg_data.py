"""What the stores of PyG's `Data` and `HeteroData` say, under the names of the keywords that say the same."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from ..data.embedded_graph import Key
from ..errors import InputError
from ..utils import checks
from .arguments import WEIGHTS, Arguments

AnyData: TypeAlias = Data | HeteroData

_MAY_HOLD_RATINGS = ("edge_label", "edge_attr", "rating")


class EdgeType(NamedTuple):
    """PyG's name for the edges of one relation. A model keeps it as text."""

    source: str
    relation: str
    target: str

    def __str__(self) -> str:
        return "__".join(self)

    def forward(self, among: Any) -> "EdgeType":
        """Return the type `among` others of which `ToUndirected` made this the reverse, or else this one."""
        original = EdgeType(self.target, self.relation.removeprefix("rev_"), self.source)
        return original if self.relation.startswith("rev_") and original in among else self


def node_store(data: AnyData, key: Key) -> Any:
    """Return the attributes of one node type, or for None those of a `Data`."""
    return data.node_stores[0] if key is None else data[key]


def of_nodes(store: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    """Return what a store says of its nodes. "counted" is how many its attributes have rows for."""
    names = arguments.attributes
    per_node = [value for name, value in store.items() if name in N_KEYS or name == "node_id"]
    return {
        "num_nodes": store.get("num_nodes"),
        "new_mask": store.get(names.mask_attr or ""),
        "features": store.get(names.features_attr or ""),
        "n_id": store.get("n_id"),
        "x": store.get("x"),
        "counted": max((value.shape[0] for value in per_node if len(getattr(value, "shape", ()))), default=0),
    }


def of_edges(store: Mapping[str, Any], arguments: Arguments, has_weights: bool) -> dict[str, Any]:
    """Return what a store says of its edges. If a keyword `has_weights` for them, no others are sought."""
    names = arguments.attributes
    said = {name: store.get(name) for name in ("edge_index", "adj_t", "e_id")}
    said["edge_weight"] = store.get(names.weight_attr or "")
    said["edge_type"] = store.get(names.relation_attr or "")
    if names.weight_attr == WEIGHTS and said["edge_weight"] is None and not has_weights:
        said |= _possible_ratings(store, arguments)
    if "adj_t" in store and not has_weights and said.get("found_in", names.weight_attr) == "edge_label":
        raise InputError(
            "edge_label cannot go with adj_t, since ToSparseTensor sorts the edges and not their labels. "
            "Store ratings or weights as edge_weight ahead of it, or delete edge_label."
        )
    return said


def of_old_edges(store: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    """Return the same of the edges to fit on. `old_edge_index` has `old_edge_attr`, or `old_edge_weight`."""
    names = arguments.attributes
    name = names.old_edges_attr or ""
    beside = {other: value for other, value in store.items() if other != name}
    said = {"edge_index": store.get(name)}
    if names.weight_attr is not None:
        by_own_name = beside.get(name.replace("edge_index", names.weight_attr))
        said["edge_weight"] = (
            beside.get(name.replace("index", "weight")) if by_own_name is None else by_own_name
        )
    if names.relation_attr is not None:
        said["edge_type"] = beside.get(name.replace("edge_index", names.relation_attr))
    return said


def _possible_ratings(store: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    """Return the one number for each edge that a store keeps where PyG's data sets keep ratings, if any.

    They may as well be weights, lengths or classes, so they come with a "refusal" unless they prove ratings.
    """
    found = {
        name: checks.tensor(name, store[name]).flatten()
        for name in _MAY_HOLD_RATINGS
        if _is_vector(store.get(name))
    }
    said = {}
    if "edge_label" in found and not _labels_the_graph(store):
        labels = found.pop("edge_label")
        if arguments.predictor is None and len(labels.unique()) > 2:
            said["refusal"] = (
                "edge_label may hold ratings, but is of the edges in edge_label_index, and those in "
                "edge_index have none. Store theirs as edge_weight, or delete edge_label if it holds none."
            )
    if arguments.predictor is None or arguments.predictor.ratings is None:  # Equal numbers change nothing.
        found = {name: values for name, values in found.items() if bool((values != values[:1]).any())}
    if not found:
        return said

    name, values = next(iter(found.items()))
    keyword = arguments.weight_keyword
    remedy = f"If those are the weights, pass {keyword}={name!r}. If not, pass {keyword}=None."
    if keyword is None:
        remedy = f"If those are the weights, pass or store them as edge_weight. If not, delete {name}."
    if any(not torch.equal(other.double(), values.double()) for other in found.values()):
        raise InputError(f"{' and '.join(found)} each hold one number for each edge. Take {name}: {remedy}")
    refusal = f"{name} holds one number for each edge, which is no rating that the rows' inner products give."
    return {"edge_weight": values, "found_in": name, "refusal": f"{refusal} {remedy}"}


def _is_vector(value: object) -> bool:
    """Whether `value` is an array or a tensor of numbers with the shape [n] or [n, 1]."""
    is_numeric = isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    return is_numeric and value.ndim > 0 and value.shape[1:] in ((), (1,))  # type: ignore[attr-defined]


def _labels_the_graph(store: Mapping[str, Any]) -> bool:
    """Whether `edge_label` is of the graph's own edges. After a split, it is of `edge_label_index`."""
    labelled = store.get("edge_label_index")
    if labelled is None:
        return True
    edges = store.get("edge_index")
    return isinstance(edges, Tensor) and isinstance(labelled, Tensor) and torch.equal(labelled, edges)
