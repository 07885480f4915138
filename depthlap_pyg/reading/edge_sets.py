"""The edges of one type, from any form to `Edges` by number."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import lexsort

from ..data.edges import Edges, is_matrix
from ..errors import InputError
from ..named.containers import as_int
from ..named.edge_containers import Hints, is_edge_index, to_edges
from ..named.records import NamedEdges, SideId, shown
from ..utils import checks
from .arguments import GivenEdges
from .pyg_data import EdgeType

EdgeSets = dict[EdgeType | None, Edges]  # By edge type. The one key of a graph without types is None.


def read_edges(given: GivenEdges, hints: Hints, device: torch.device, is_typed: bool) -> Edges:
    """Check the `given` edges and put them on `device`. If they came under an edge type, they are typed."""
    weight = checks.moved(given.edge_weight, device)
    relation = checks.moved(given.edge_type, device)
    if is_matrix(given.graph) or is_edge_index(given.graph, pairs_first=False):
        # Under an edge type, any matrix stands for PyG's `adj_t`.
        edges = Edges.between_kinds(
            checks.moved(given.graph, device), None, device, given.is_adj_t or is_typed
        )
    elif relation is not None or is_typed:
        edges = _by_number(given.graph, hints._replace(holds_facts=False), device)
    else:
        edges = _by_number(given.graph, hints, device)

    if given.is_adj_t and (weight is not None or relation is not None):
        edges = _as_attributes_are_sorted(edges, relation if weight is None else weight)
    if weight is not None:
        edges = replace(edges, weight=None).weighted(weight) if given.is_adj_t else edges.weighted(weight)
    if relation is not None:
        edges = edges.typed(relation)
    if given.refusal:
        edges = replace(edges, refusal=given.refusal)
    return _sampled_once(edges, given.e_id, is_in_order=not given.is_adj_t)


def _as_attributes_are_sorted(of_adj_t: Edges, values: Any) -> Edges:
    """Return the edges of an `adj_t` in the order in which `ToSparseTensor` leaves their `values`."""
    num_values = checks.tensor("edge_weight or edge_type", values).numel()
    if num_values != of_adj_t.index.size(1):
        raise InputError(
            f"adj_t has {of_adj_t.index.size(1):,} entries for {num_values:,} relations or numbers, since it "
            "merges those of a pair. Use ToSparseTensor(remove_edge_index=False)."
        )
    return replace(of_adj_t.where(lexsort(list(of_adj_t.index))), shape=None)


def _by_number(graph: Any, hints: Hints, device: torch.device) -> Edges:
    """Read a form that could have names, such as pairs, a frame or a NetworkX graph, and has numbers."""
    has_two_rows = isinstance(graph, list | tuple) and len(graph) == 2
    if has_two_rows and not any(isinstance(row, tuple) for row in graph):
        raise InputError(
            "edge_index has two rows, which may be two edges, or the sources and the targets. Pass a tensor "
            "of shape [2, E], or each edge as a tuple."
        )
    named = to_edges(graph, hints)
    ids = [as_int(node.name if isinstance(node, SideId) else node) for node in named.ids]
    for node in ids:
        if not isinstance(node, Integral) or not 0 <= int(node) < checks.MAX_NODES:
            raise InputError(
                f"edge_index has the node {shown(node)}, but the table's rows have no names. Number "
                "nodes from 0 as the rows are, or pass the table as a dict or a frame."
            )
    numbers = np.array(ids, np.int64)
    edges = edges_of(named, numbers[named.index], device)
    relations = [as_int(name) for name in named.relation_names]
    if named.relation is not None and all(isinstance(name, Integral) for name in relations):
        edges = edges.merged().typed(checks.moved(np.array(relations, np.int64)[named.relation], device))
    return replace(edges, end=int(numbers.max(initial=-1)) + 1)  # The last nodes may have no edge.


def edges_of(named: NamedEdges, index: np.ndarray, device: torch.device) -> Edges:
    """Return `named` edges as tensors on `device`, given the numbers of their ends, [2, E]."""
    return Edges(
        index=checks.moved(np.ascontiguousarray(index), device),
        weight=checks.moved(named.weight, device),
        shape=None,
        end=int(index.max(initial=-1)) + 1,
        relation=checks.moved(named.relation, device),
        relation_names=None if named.relation is None else named.relation_names,
        origin=named.origin,
        refusal=named.refusal,
    )


def _sampled_once(edges: Edges, e_id: object, is_in_order: bool) -> Edges:
    """Drop the repeats of a loader that samples with replacement, which would add up. They share an `e_id`.

    The edges are not in the order of `e_id` if they came in a matrix.
    """
    if not isinstance(e_id, Tensor) or e_id.shape != edges.index.shape[1:] or not len(e_id):
        return edges
    keys = [edges.index[0] << 32 | edges.index[1]]
    if is_in_order:
        keys.append(e_id.to(edges.index.device))
    order = lexsort(keys)
    differs = torch.stack([key[order].diff() != 0 for key in keys]).any(0)
    return edges.where(torch.cat([order[:1], order[1:][differs]]).sort().values)


def with_mirrored_numbers(edge_sets: EdgeSets) -> EdgeSets:
    """Give each edge type that has no weights or ratings those of the type that it mirrors, if any.

    PyG's examples keep ratings on the forward relation alone. Counted as 1, its reverse would halve them.
    """
    result = dict(edge_sets)
    typed = {key: edges for key, edges in edge_sets.items() if key is not None}
    for key, edges in typed.items():
        for other_key, other in typed.items():
            are_opposite = key.ends == other_key.ends[::-1]
            if edges.weight is not None or other.weight is None or not are_opposite:
                continue
            is_reverse = key.forward(typed) == other_key.forward(typed)
            may_mirror = key.source != key.target and edges.index.shape == other.index.shape
            places = _places_among(edges.index.flip(0), other.index) if is_reverse or may_mirror else None
            if places is not None:
                result[key] = replace(edges, weight=other.weight[places], refusal=other.refusal)
            elif is_reverse:
                raise InputError(
                    f"{other.origin} has weights or ratings, and its reverse has other edges and none. Keep "
                    "the numbers on both relations, ahead of any loader or split."
                )
    return result


def _places_among(wanted: Tensor, listed: Tensor) -> Tensor | slice | None:
    """Return where each of the `wanted` edges, [2, n], is last `listed`, [2, E], or None unless all are."""
    if torch.equal(wanted, listed):
        return slice(None)
    wanted_keys = wanted[0] << 32 | wanted[1]
    keys, order = (listed[0] << 32 | listed[1]).sort(stable=True)
    if not bool(torch.isin(wanted_keys, keys).all()):
        return None
    return order[torch.searchsorted(keys, wanted_keys, right=True) - 1]
