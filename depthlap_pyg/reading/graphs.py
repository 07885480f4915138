"""A graph in any form as checked edges between numbered nodes, before any table has been looked at."""

from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import lexsort

from ..data.edges import Edges, is_matrix
from ..data.embedded_graph import Key
from ..errors import InputError, reworded
from ..named.containers import as_int
from ..named.edge_containers import Hints, is_edge_index, to_edges
from ..named.records import NamedEdges, SideId, shown
from ..utils import checks
from . import pyg_data
from .arguments import Arguments
from .pyg_data import AnyData, EdgeType

NODE_KEYWORDS = ("new_mask", "features", "trusted", "num_nodes", "n_id", "node_type")
_EDGE_KEYWORDS = ("edge_weight", "edge_type")

Said = dict[
    str, Any
]  # What a store and the keywords say of one node or edge type, by keyword. See `pyg_data`.
EdgeSets = dict[EdgeType | None, Edges]


@dataclass
class BareGraph:
    """A graph without its tables. Each node type counts from 0. Without types, the one key is None."""

    nodes: dict[Key, Said]  # Unchecked, and in the order of the types' names.
    edges: EdgeSets
    old_edges: EdgeSets = field(default_factory=dict)

    def ends(self, key: Key) -> Edges:
        """Return edges that mention just the ids of one node type that the graph does, to count those."""
        if key is None:
            return self.edges[None]
        ends = [
            edges.one_end(end)
            for edge_type, edges in [*self.edges.items(), *self.old_edges.items()]
            for end in (0, 1)
            if edge_type is not None and edge_type[2 * end] == key
        ]
        if not ends:
            return Edges(next(iter(self.edges.values())).index[:, :0], None, None, 0)
        return Edges.joined(sorted(ends, key=lambda one: one.end))

    def with_one_type(self) -> "BareGraph":
        """Return the graph without node types, if it has only one. Several edge types stay relations."""
        if None in self.nodes:
            return self
        if len(self.nodes) > 1:
            raise InputError(
                f"The graph has the node types {list(self.nodes)}, but there is one table. Pass a dict of "
                "tables by type."
            )
        [nodes] = self.nodes.values()
        return BareGraph({None: nodes}, _as_one_set(self.edges), _as_one_set(self.old_edges))

    def as_sides(self, num_sides: int) -> tuple[Edges, list[Said]]:
        """Return the edges, and what is said of each side's nodes, for one table or for a pair of them.

        For a pair, one edge type must lead from the first to the second. Its reverse may be there too.
        """
        if num_sides == 1:
            graph = self.with_one_type()
            return graph.edges[None], [graph.nodes[None]]
        forward = next(key and key.forward(self.edges) for key in self.edges)
        edges = self.edges[forward]
        if forward is None:
            return edges, [{}, {}]
        others = [(key[::2], own.index.shape) for key, own in self.edges.items() if key and key != forward]
        if others not in ([], [((forward.target, forward.source), edges.index.shape)]):
            raise InputError(
                f"Two sides go with one relation, but the graph has {len(self.edges)} edge types. Pass only "
                "one, or a dict of tables by node type."
            )
        sides = [dict(self.nodes[forward.source]), dict(self.nodes[forward.target])]
        return _as_one_set({forward: edges})[None], sides


def _as_one_set(edge_sets: EdgeSets) -> EdgeSets:
    """Return the edges of all types under the key None. If there is one type, it is no relation."""
    if not edge_sets:
        return {}
    edges = Edges.joined(list(edge_sets.values()))
    has_one_type = list(edges.relation_names or ()) == [next(iter(edge_sets))]
    return {None: edges.merged() if has_one_type else edges}


def has_node_types(graph: object) -> bool:
    """Whether `graph` is a `HeteroData`, or a dict by edge type."""
    # SciPy's DOK matrix and NetworkX's view of the edges are mappings too.
    is_dict = isinstance(graph, Mapping) and not isinstance(graph, Set | Data) and not is_matrix(graph)
    return is_dict or isinstance(graph, HeteroData)


def is_of_pyg(graph: object) -> bool:
    """Whether `graph` is a `Data`, a `HeteroData`, or a dict by edge type."""
    return isinstance(graph, Data) or has_node_types(graph)


def blaming(key: object) -> AbstractContextManager[None]:
    """Let an error in the block say which node or edge type it is about, unless that `key` is None."""
    return reworded({}, "" if key is None else f"For {tuple(key) if isinstance(key, tuple) else key!r}: ")


def read_graph(arguments: Arguments, device: torch.device, table_keys: Sequence[str] = ()) -> BareGraph:
    """Read the `graph` of the `arguments`, with the keywords that overrule its attributes.

    `table_keys` are the node types that have tables, if those came by type.
    """
    graph = arguments.graph
    node_stores: dict[Any, Any] = {}
    if isinstance(graph, AnyData):
        node_stores = {store._key: store for store in graph.node_stores}
        edge_stores = {store._key: store for store in graph.edge_stores}
    elif has_node_types(graph):
        edge_stores = {key: {"edge_index": edges} for key, edges in graph.items()}
    else:
        edge_stores = {None: {"edge_index": graph}}
    edge_stores = {
        _edge_type(key): store
        for key, store in edge_stores.items()
        if "edge_index" in store or "adj_t" in store
    }
    if not edge_stores:
        raise InputError("edge_index is not in the graph. Set edge_index or adj_t, or add an edge type.")
    if len(edge_stores) > 1 and arguments.edge_type is not None:
        raise InputError(
            "edge_type cannot go with several edge types, which are the relations. Leave it out."
        )
    is_flat = None in edge_stores
    if is_flat and table_keys:
        edge_stores = {_between_tables(graph, table_keys): edge_stores[None]}
        node_stores = dict.fromkeys(table_keys, node_stores.get(None, {})) if len(table_keys) == 1 else {}

    keys = {*node_stores, *(end for key in edge_stores for end in (key or [None])[::2])}
    for key in set(table_keys) - keys:
        raise InputError(f"The graph has no node type {key!r}, only {sorted(keys)}. Rename its table.")
    nodes = {
        key: pyg_data.of_nodes(node_stores.get(key, {}), arguments) | own
        for key, own in _by_type(arguments, NODE_KEYWORDS, sorted(keys)).items()
    }
    bare = BareGraph(nodes, {})
    for key, own in _by_type(arguments, _EDGE_KEYWORDS, list(edge_stores)).items():
        with blaming(None if is_flat else key):
            said = pyg_data.of_edges(edge_stores[key], arguments, "edge_weight" in own) | own
            if len(edge_stores) > 1:
                said["edge_type"] = None
            bare.edges[key] = _edges(key, said, arguments, device, is_flat)
            said = pyg_data.of_old_edges(edge_stores[key], arguments)
            if said["edge_index"] is not None:
                bare.old_edges[key] = _edges(key, said, arguments, device, is_flat)
    bare.edges = _with_mirrored_numbers(bare.edges)
    bare.old_edges = _with_mirrored_numbers(bare.old_edges)
    return bare


def _edge_type(key: Any) -> EdgeType | None:
    if key is not None and not (isinstance(key, tuple) and [type(part) for part in key] == [str] * 3):
        raise InputError(
            f"A dict of edges needs keys such as ('user', 'buys', 'item'), but has {shown(key)}."
        )
    return None if key is None else EdgeType(*key)


def _between_tables(graph: object, table_keys: Sequence[str]) -> EdgeType:
    """Return the type of the edges of a graph without types: from the first table's nodes to the last's."""
    if len(table_keys) > 2:
        raise InputError(
            f"The graph is {checks.describe(graph)}, but there are tables for {list(table_keys)}. Pass a "
            "HeteroData, or a dict by edge type."
        )
    return EdgeType(table_keys[0], "to", table_keys[-1])


def _by_type(arguments: Arguments, keywords: Sequence[str], keys: list[Any]) -> dict[Any, Said]:
    """Return, for each of the node or edge types `keys`, what the `keywords` that were given say of it."""
    said: dict[Any, Said] = {key: {} for key in keys}
    for name in keywords:
        value = getattr(arguments, name)
        if value is None:
            continue
        if isinstance(value, str) or (len(keys) == 1 and (keys == [None] or not isinstance(value, Mapping))):
            value = dict.fromkeys(keys, value)
        if not isinstance(value, Mapping):
            raise InputError(f"{name} must be a dict by type, since the graph has several.")
        for key, own in value.items():
            if key not in said:
                raise InputError(f"{name} has the key {key!r}, which is no type of the graph. Rename it.")
            if own is not None:
                said[key][name] = own
    return said


def _edges(
    key: EdgeType | None, said: Said, arguments: Arguments, device: torch.device, is_flat: bool
) -> Edges:
    """Check the edges of one type. That is their relation, unless they have some or the graph `is_flat`."""
    weight = checks.moved(said.get("edge_weight"), device)
    relation = checks.moved(said.get("edge_type"), device)
    graph = said["edge_index"]
    if graph is None:
        edges = _of_adj_t(checks.moved(said["adj_t"], device), weight, relation, device)
    elif is_matrix(graph) or is_edge_index(graph, pairs_first=False):
        # Under an edge type, a matrix stands for PyG's `adj_t`.
        edges = Edges.between_kinds(checks.moved(graph, device), None, device, is_transposed=not is_flat)
    else:
        has_relations = relation is not None or not is_flat
        edges = _of_listed(graph, key, arguments, device, has_relations)

    if weight is not None:
        edges = edges.weighted(weight)
    if relation is not None:
        edges = edges.typed(relation)
    if arguments.attributes.weight_attr is None:
        edges = replace(edges, weight=None)
    edges = replace(edges, refusal=said.get("refusal", edges.refusal))
    if key is not None and not is_flat:
        edges = replace(edges, origin=f"edge_index of {tuple(key)}")
        if arguments.attributes.relation_attr is not None and edges.relation is None:
            edges = replace(edges, relation=torch.zeros_like(edges.index[0]), relation_names=[key])
    return _sampled_once(edges, said.get("e_id"), is_in_order=graph is not None)


def _of_adj_t(adj_t: Any, weight: Any, relation: Any, device: torch.device) -> Edges:
    """Return the edges of `adj_t`, in the order that `ToSparseTensor` gives a `weight` or `relation`."""
    edges = Edges.between_kinds(adj_t, None, device)
    beside = relation if weight is None else weight
    if beside is None:
        return edges
    if len(beside) != edges.index.size(1):
        raise InputError(
            f"adj_t has {edges.index.size(1):,} entries for {len(beside):,} relations or numbers, since it "
            "merges those of a pair. Use ToSparseTensor(remove_edge_index=False)."
        )
    edges = edges.where(lexsort(list(edges.index)))
    return replace(edges, weight=edges.weight if weight is None else None, shape=None)


def _of_listed(
    graph: Any, key: EdgeType | None, arguments: Arguments, device: torch.device, has_relations: bool
) -> Edges:
    """Read a form that could have names, such as pairs, a frame or a NetworkX graph, by number."""
    has_two_rows = isinstance(graph, list | tuple) and len(graph) == 2
    if has_two_rows and not any(isinstance(row, tuple) for row in graph):
        raise InputError(
            "edge_index has two rows, which may be two edges, or the sources and the targets. Pass a tensor "
            "of shape [2, E], or each edge as a tuple."
        )
    two_sided = key is not None and key.source != key.target
    holds_facts = arguments.holds_facts
    if arguments.predictor is not None and arguments.predictor.relations is not None:
        holds_facts = True
    named = to_edges(
        graph, Hints("edge_index", two_sided, arguments.weight, False if has_relations else holds_facts)
    )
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
    return (
        edges if two_sided else replace(edges, end=int(numbers.max(initial=-1)) + 1)
    )  # Some may have no edge.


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


def _with_mirrored_numbers(edge_sets: EdgeSets) -> EdgeSets:
    """Give each edge type that has no weights or ratings those of the type that it mirrors, if any.

    PyG's examples keep ratings on the forward relation alone. Counted as 1, its reverse would halve them.
    """
    result = dict(edge_sets)
    typed = {key: edges for key, edges in edge_sets.items() if key is not None}
    for key, edges in typed.items():
        for other_key, other in typed.items():
            are_opposite = (key.source, key.target) == (other_key.target, other_key.source)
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
