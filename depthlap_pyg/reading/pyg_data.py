"""What the stores of PyG's `Data` and `HeteroData` say, under the names of the keywords that say the same."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from ..data.embedded_graph import Key
from ..errors import InputError
from ..utils import checks
from .arguments import WEIGHTS, Arguments, Attributes, GivenEdges, GivenNodes

AnyData: TypeAlias = Data | HeteroData

_MAY_HOLD_RATINGS = ("edge_label", "edge_attr", "rating")


class EdgeType(NamedTuple):
    """PyG's name for the edges of one relation. A model keeps it as text."""

    source: str
    relation: str
    target: str

    def __str__(self) -> str:
        return "__".join(self)

    @property
    def ends(self) -> tuple[str, str]:
        return self.source, self.target

    def forward(self, among: Container[object]) -> "EdgeType":
        """Return the type `among` others of which `ToUndirected` made this the reverse, or else this one."""
        original = EdgeType(self.target, self.relation.removeprefix("rev_"), self.source)
        return original if self.relation.startswith("rev_") and original in among else self


def node_store(data: AnyData, key: Key) -> Any:
    """Return the attributes of one node type, or for None those of a `Data`."""
    return data.node_stores[0] if key is None else data[key]


def nodes_in(store: Mapping[str, Any], names: Attributes) -> GivenNodes:
    """Return what a store with attributes of these `names` says of its nodes."""
    per_node = [value for name, value in store.items() if name in N_KEYS or name == "node_id"]
    return GivenNodes(
        new_mask=store.get(names.mask_attr or ""),
        features=store.get(names.features_attr or ""),
        num_nodes=store.get("num_nodes"),
        n_id=store.get("n_id"),
        x=store.get("x"),
        counted=max((value.shape[0] for value in per_node if getattr(value, "ndim", 0)), default=0),
    )


def edges_in(store: Mapping[str, Any], arguments: Arguments, edge_weight: Any) -> GivenEdges:
    """Return what a store says of its edges. The caller's `edge_weight` for them overrules it."""
    names = arguments.attributes
    given = GivenEdges(
        graph=store.get("edge_index", store.get("adj_t")),
        edge_weight=edge_weight,
        edge_type=store.get(names.relation_attr or ""),
        is_adj_t="edge_index" not in store,
        e_id=store.get("e_id"),
    )
    if edge_weight is not None or names.weight_attr is None:
        return given
    name: str | None = names.weight_attr
    if name == WEIGHTS and WEIGHTS not in store:
        name, given.refusal = _where_ratings_may_be(store, arguments)
    if name == "edge_label" and "adj_t" in store:
        raise InputError(
            "edge_label cannot go with adj_t, since ToSparseTensor sorts the edges and not their labels. "
            "Store ratings or weights as edge_weight ahead of it, or delete edge_label."
        )
    given.edge_weight = store.get(name or "")
    return given


def old_edges_in(store: Mapping[str, Any], names: Attributes) -> GivenEdges | None:
    """Return the edges to fit on, if a store has any. `old_edge_index` has `old_edge_weight`, and so on."""
    name = names.old_edges_attr
    if name is None or name not in store:
        return None
    beside = {other: value for other, value in store.items() if other != name}
    given = GivenEdges(store[name])
    if names.weight_attr is not None:
        usual = beside.get(name.replace("index", "weight"))
        given.edge_weight = beside.get(name.replace("edge_index", names.weight_attr), usual)
    if names.relation_attr is not None:
        given.edge_type = beside.get(name.replace("edge_index", names.relation_attr))
    return given


def _where_ratings_may_be(store: Mapping[str, Any], arguments: Arguments) -> tuple[str | None, str]:
    """Return the attribute that has one number for each edge where PyG's data sets keep ratings, or None.

    Those may as well be weights, lengths or classes, so this also returns the error to raise unless the edges
    turn out to have ratings.
    """
    names = [name for name in _MAY_HOLD_RATINGS if _is_vector(store.get(name))]
    found = {name: checks.tensor(name, store[name]).flatten() for name in names}
    refusal = ""
    if "edge_label" in found and not _labels_the_graph(store):
        labels = found.pop("edge_label")
        if arguments.predictor is None and len(labels.unique()) > 2:
            refusal = (
                "edge_label may hold ratings, but is of the edges in edge_label_index, and those in "
                "edge_index have none. Store theirs as edge_weight, or delete edge_label if it holds none."
            )
    if arguments.predictor is None or arguments.predictor.ratings is None:  # Equal numbers change nothing.
        found = {name: values for name, values in found.items() if bool((values != values[:1]).any())}
    if not found:
        return None, refusal

    name = next(iter(found))
    keyword = arguments.weight_keyword
    remedy = f"If {name} has the weights, pass {keyword}={name!r}. If not, pass {keyword}=None."
    if keyword is None:
        remedy = f"If {name} has the weights, pass or store them as edge_weight. If not, delete it."
    if not all(torch.equal(values.double(), found[name].double()) for values in found.values()):
        raise InputError(f"{' and '.join(found)} each hold one number for each edge. {remedy}")
    return (
        name,
        f"{name} holds one number for each edge, and the table does not show it to be a rating. {remedy}",
    )


def _is_vector(value: object) -> bool:
    """Whether `value` is an array or a tensor of numbers with the shape [n] or [n, 1]."""
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return value.ndim > 0 and value.shape[1:] in ((), (1,))
    return False


def _labels_the_graph(store: Mapping[str, Any]) -> bool:
    """Whether `edge_label` is of the graph's own edges. After a split, it is of `edge_label_index`."""
    labelled = store.get("edge_label_index")
    if labelled is None:
        return True
    edges = store.get("edge_index")
    return isinstance(edges, Tensor) and isinstance(labelled, Tensor) and torch.equal(labelled, edges)
