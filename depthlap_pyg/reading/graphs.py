"""A graph in any form as checked edges between numbered nodes, before any table has been looked at."""

from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from ..data.edges import Edges, is_matrix
from ..data.embedded_graph import Key
from ..errors import InputError, reworded
from ..named.edge_containers import Hints
from ..named.records import shown
from ..utils import checks
from . import pyg_data
from .arguments import WEIGHTS, Arguments, GivenEdges, GivenNodes
from .edge_sets import EdgeSets, read_edges, with_mirrored_numbers
from .pyg_data import AnyData, EdgeType

NODE_KEYWORDS = ("new_mask", "features", "trusted", "num_nodes", "n_id", "node_type")

Store = Mapping[str, Any]  # The attributes of one node or edge type.


@dataclass
class BareGraph:
    """A graph without its tables. Each node type counts from 0. Without types, the one key is None."""

    nodes: dict[Key, GivenNodes]  # In the order of the types' names.
    edges: EdgeSets
    old_edges: EdgeSets = field(default_factory=dict)
    is_order_assumed: bool = False  # Whether only the order of two tables says which is the sources'.

    def ends(self, key: Key) -> Edges:
        """Return edges that mention just the ids of one node type that the graph does, to count those."""
        if key is None:
            return self.edges[None]
        ends = []
        for edge_type, edges in [*self.edges.items(), *self.old_edges.items()]:
            assert edge_type is not None
            ends += [edges.one_end(end) for end, own in enumerate(edge_type.ends) if own == key]
        if not ends:
            return Edges(next(iter(self.edges.values())).index[:, :0], None, None, 0)
        return Edges.joined(sorted(ends, key=lambda one: one.end))  # An error names the last.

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

    def as_sides(self, num_sides: int) -> tuple[Edges, list[GivenNodes]]:
        """Return the edges, and what is said of each side's nodes, for one table or for a pair of them.

        For a pair, one edge type must lead from the first to the second. Its reverse may be there too.
        """
        if num_sides == 1:
            graph = self.with_one_type()
            return graph.edges[None], [graph.nodes[None]]
        forward = next(key and key.forward(self.edges) for key in self.edges)
        edges = self.edges[forward]
        if forward is None:
            return edges, [GivenNodes(), GivenNodes()]
        others = [(key.ends, own.index.shape) for key, own in self.edges.items() if key and key != forward]
        reverse = (forward.target, forward.source), edges.index.shape
        if others not in ([], [reverse]):
            raise InputError(
                f"Two sides go with one relation, but the graph has {len(self.edges)} edge types. Pass only "
                "one, or a dict of tables by node type."
            )
        sides = [replace(self.nodes[end]) for end in forward.ends]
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
    if isinstance(key, EdgeType):
        key = tuple(key)
    return reworded({}, "" if key is None else f"For {key!r}: ")


def read_graph(arguments: Arguments, device: torch.device, table_keys: Sequence[str] = ()) -> BareGraph:
    """Read the `graph` of the `arguments` onto `device`, with the keywords that overrule its attributes.

    `table_keys` are the node types that have tables, if those came by type. The edges of a graph without
    types then lead from the first of those to the last.
    """
    node_stores, edge_stores = _stores(arguments.graph)
    is_typed = None not in edge_stores
    if table_keys and not is_typed:
        if len(table_keys) > 2:
            raise InputError(
                f"The graph is {checks.describe(arguments.graph)}, but there are tables for "
                f"{list(table_keys)}. Pass a HeteroData, or a dict by edge type."
            )
        edge_stores = {EdgeType(str(table_keys[0]), "to", str(table_keys[-1])): edge_stores[None]}
        node_stores = {table_keys[0]: node_stores[None]} if len(table_keys) == 1 else {}

    keys = sorted({*node_stores, *(end for key in edge_stores if key for end in key.ends)})
    for key in table_keys:
        if key not in keys:
            raise InputError(f"The graph has no node type {key!r}, only {keys}. Rename its table.")
    nodes = {key: pyg_data.nodes_in(node_stores.get(key, {}), arguments.attributes) for key in keys}
    for name in NODE_KEYWORDS:
        for key, value in _by_type(name, getattr(arguments, name), keys).items():
            setattr(nodes[key], name, value)
    edges, old_edges = _edge_sets(edge_stores, arguments, device, is_typed)
    for edge_type, own in edges.items():
        if edge_type is not None and own.shape is not None:  # A matrix has rows for nodes without edges too.
            for key, count in zip(edge_type.ends, own.shape, strict=True):
                nodes[key].counted = max(nodes[key].counted, count)
    return BareGraph(nodes, edges, old_edges, is_order_assumed=len(keys) == 2 and not is_typed)


def _stores(graph: Any) -> tuple[dict[Any, Store], dict[EdgeType | None, Store]]:
    """Return a graph's attributes by node type and by edge type, as if it were a data object."""
    node_stores: dict[Any, Store] = {}
    if isinstance(graph, AnyData):
        node_stores = {store._key: store for store in graph.node_stores}
        given = {store._key: store for store in graph.edge_stores}
    elif has_node_types(graph):
        given = {key: {"edge_index": edges} for key, edges in graph.items()}
    else:
        return {None: {}}, {None: {"edge_index": graph}}

    edge_stores: dict[EdgeType | None, Store] = {}
    for key, store in given.items():
        is_edge_type = isinstance(key, tuple) and [type(part) for part in key] == [str, str, str]
        if not is_edge_type and not isinstance(graph, Data):
            raise InputError(
                f"A dict of edges needs keys such as ('user', 'buys', 'item'), but has {shown(key)}."
            )
        if "edge_index" in store or "adj_t" in store:
            edge_stores[EdgeType(*key) if is_edge_type else None] = store
    if not edge_stores:
        raise InputError("The graph has no 'edge_index' or 'adj_t'. Set one, or add an edge type.")
    return node_stores, edge_stores


def _edge_sets(
    stores: dict[EdgeType | None, Store], arguments: Arguments, device: torch.device, is_typed: bool
) -> tuple[EdgeSets, EdgeSets]:
    """Return the edges in each of the `stores`, and the old edges in those that have any.

    If the graph `is_typed`, an edge's type is its relation. Only a single type may have relations of its own.
    """
    names = arguments.attributes
    if len(stores) > 1 and arguments.edge_type is not None:
        raise InputError("edge_type cannot go with several edge types, which are the relations. Drop it.")
    lacks_weights = not any(names.weight_attr in store for store in stores.values())
    if isinstance(arguments.graph, AnyData) and names.weight_attr not in (None, WEIGHTS) and lacks_weights:
        raise InputError(
            f"{arguments.weight_keyword} names an attribute, but no edge has {names.weight_attr!r}."
        )
    weights = _by_type("edge_weight", arguments.edge_weight, list(stores))
    relations = _by_type("edge_type", arguments.edge_type, list(stores))
    model_has_relations = arguments.predictor is not None and arguments.predictor.relations is not None

    def read(key: EdgeType | None, given: GivenEdges) -> Edges:
        """Check the `given` edges of the type `key`."""
        if len(stores) > 1:
            given.edge_type = None
        two_sided = key is not None and key.source != key.target
        hints = Hints("edge_index", two_sided, arguments.weight, model_has_relations or arguments.holds_facts)
        edges = read_edges(given, hints, device, is_typed)
        if names.weight_attr is None:
            edges = replace(edges, weight=None)
        if key is not None and is_typed:
            edges = replace(edges, origin=f"edge_index of {tuple(key)}")
            if edges.relation is None and names.relation_attr is not None:
                edges = replace(edges, relation=torch.zeros_like(edges.index[0]), relation_names=[key])
        return edges

    edges = {}
    old_edges = {}
    for key, store in stores.items():
        with blaming(key if is_typed else None):
            given = pyg_data.edges_in(store, arguments, weights.get(key))
            given.edge_type = relations.get(key, given.edge_type)
            edges[key] = read(key, given)
            old = pyg_data.old_edges_in(store, names)
            if old is not None:
                old_edges[key] = read(key, old)
    return with_mirrored_numbers(edges), with_mirrored_numbers(old_edges)


def _by_type(name: str, value: Any, keys: list[Any]) -> dict[Any, Any]:
    """Return the `value` of the keyword `name` by node or edge type. `keys` are the graph's types."""
    if value is None:
        return {}
    is_for_the_only_type = keys == [None] or (len(keys) == 1 and not isinstance(value, Mapping))
    if is_for_the_only_type or isinstance(value, str):
        return dict.fromkeys(keys, value)
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict by type, since the graph has several.")
    for key in value:
        if key not in keys:
            raise InputError(f"{name} has the key {key!r}, which is no type of the graph. Rename it.")
    return {key: own for key, own in value.items() if own is not None}
