"""Which relations of a data object a model gets, and under which numbers."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.typing import EdgeType

from ..data.edges import Edges
from ..errors import InputError
from ..models.depthlap import DepthLap, predictor_of, takes_relations
from .flat_graph import FlatGraph

_REVERSE = "rev_"  # What `ToUndirected` puts before a relation's name.


def for_fit(flat: FlatGraph, model: DepthLap) -> tuple[Edges, list[str] | None]:
    """The edges to fit on, with relations where those say something, and a `HeteroData`'s names for them."""
    edges, keys = flat.old_edges or flat.edges, flat.relation_keys
    if flat.edges.relation is not None and edges.relation is None and takes_relations(model):
        raise InputError(
            "The edges have relations, and the old edges have none. Set old_edge_type beside them, or pass "
            "relation_attr=None to merge all relations."
        )
    if edges.relation is None or not takes_relations(model):
        return replace(edges, relation=None), None
    if keys is None:
        return edges, None
    # Without relations, a side that has no table would get rows made to score against the other.
    if not flat.has_bare_types and _is_one_undirected_graph(edges, keys):
        return replace(edges, relation=None), None
    names = sorted({_name(_forward(key, keys)) for key in keys})
    return _facts(edges, keys, names), names


def for_prediction(flat: FlatGraph, model: DepthLap) -> Edges:
    if predictor_of(model).relations is None:
        return replace(flat.edges, relation=None)
    if flat.relation_keys is None or flat.edges.relation is None:
        return flat.edges
    if model.relation_names is None:
        raise InputError(
            "The model's relations have numbers, and a HeteroData's have names. "
            "Fit it on data of the same kind, with EmbedNewNodes().fit(data)."
        )
    return _facts(flat.edges, flat.relation_keys, model.relation_names)


def _name(key: EdgeType) -> str:
    return "__".join(key)


def _forward(key: EdgeType, keys: list[EdgeType]) -> EdgeType:
    original = key[2], key[1].removeprefix(_REVERSE), key[0]
    return original if key[1].startswith(_REVERSE) and original in keys else key


def _pairs(index: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct pairs of nodes, whichever comes first, and each edge's place among them."""
    return (index.amin(0) << 32 | index.amax(0)).unique(return_inverse=True)


def _is_one_undirected_graph(edges: Edges, keys: list[EdgeType]) -> bool:
    """Whether every relation has all the pairs, and no direction beyond that from one type to another."""
    assert edges.relation is not None
    pairs, pair = _pairs(edges.index)
    ways = (edges.relation * len(pairs) + pair) * 2 + (edges.index[0] > edges.index[1])
    loops = int((pairs >> 32 == pairs & 0xFFFFFFFF).sum())
    listed = (ways.unique() // max(2 * len(pairs), 1)).bincount(minlength=len(keys)).tolist()
    whole = [2 * len(pairs) - loops if key[0] == key[2] else len(pairs) for key in keys]
    return all(count in (0, most) for count, most in zip(listed, whole, strict=True))


def _facts(edges: Edges, keys: list[EdgeType], names: list[str]) -> Edges:
    """Each fact once. A loader may have sampled it from its relation, from the reverse one, or from both."""
    assert edges.relation is not None
    number = {name: place for place, name in enumerate(names)}
    forward = [_forward(key, keys) for key in keys]
    relation = edges.index.new_tensor([number.setdefault(_name(key), len(number)) for key in forward])
    reverse = edges.index.new_tensor([one != key for one, key in zip(forward, keys, strict=True)])
    relation, reverse = relation[edges.relation], reverse[edges.relation].bool()
    index = torch.where(reverse, edges.index.flip(0), edges.index)
    fact = (_pairs(index)[1] * len(number) + relation) * 2 + (index[0] > index[1])
    # `ToUndirected` lists a relation within one type both ways, and each way then counts half.
    share = 1 - torch.isin(fact ^ 1, fact) / 2
    weight = share if edges.weight is None else edges.weight * share
    repeated = reverse & torch.isin(fact, fact[~reverse])
    return replace(edges, index=index, weight=weight, relation=relation).where(~repeated)
