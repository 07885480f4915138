"""Join one table, or one for each of two sides, with a graph whose nodes go by name."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.embedded_graph import EmbeddedGraph, Key
from ..data.numbered import each_side
from ..errors import InputError
from ..named import matching
from ..named.containers import as_array, to_vectors
from ..named.edge_containers import Hints, to_edges
from ..named.graphs import with_relations
from ..named.mismatch import Ends, columns_fit_better, may_be_transposed
from ..named.records import SIDES, Ids, NamedEdges, SideId, Vectors, counted, examples, find_rows
from ..utils import checks
from . import by_number
from .arguments import Arguments, GivenNodes
from .edge_sets import edges_of
from .graphs import NODE_KEYWORDS, BareGraph, is_of_pyg, read_graph
from .pyg_data import EdgeType

_CPU = torch.device("cpu")


def read(arguments: Arguments, device: torch.device) -> EmbeddedGraph:
    """Read `arguments` whose table has names, is a pair, or is that of `embed`."""
    if arguments.num_nodes is not None or arguments.n_id is not None:
        raise InputError(
            "num_nodes and n_id are for nodes that go by number, and these have names. Drop them."
        )
    table_name, graph_name = ("vectors", "graph") if arguments.goes_by_name else ("x", "edge_index")
    num_sides = 2 if isinstance(arguments.x, tuple) else 1
    given = _tables(arguments.x, table_name, num_sides)
    present = given[0] or given[-1]
    if present is None:
        raise InputError(f"{table_name} holds None. Pass a table for at least one side.")

    holds_facts = arguments.holds_facts if arguments.edge_type is None else False
    hints = Hints(graph_name, num_sides == 2, arguments.weight, holds_facts, matching.known_ids(given))
    edges, of_graph = named_edges(arguments, hints)
    old_edges = None
    if arguments.old_graph is not None:
        of_old_graph = arguments._replace(graph=arguments.old_graph)
        old_edges, _ = named_edges(of_old_graph, hints._replace(origin="old_graph"))
    tables = [table or _no_table(present, edges, side) for side, table in enumerate(given)]
    for table, ends in zip(tables, Ends.by_side(edges, num_sides), strict=True):
        _check_orientation(table, ends)
    features = _tables(arguments.features, "features", num_sides)
    return joined(tables, edges, old_edges, features, arguments, device, of_graph)


def _tables(tables: Any, argument: str, num_sides: int) -> list[Vectors | None]:
    """Read the table of each side from the value of `argument`. A side may have None."""
    origins = [argument] if num_sides == 1 else [f"{argument}[0]", f"{argument}[1]"]
    given = zip(each_side(argument, tables, num_sides), origins, strict=True)
    return [None if table is None else to_vectors(table, origin) for table, origin in given]


def _check_orientation(table: Vectors, ends: Ends) -> None:
    """Note in a table whose ids are its rows' numbers if it seems to have a column for each node."""
    if not may_be_transposed(table.x, ends) or list(table.row_ids) != list(range(len(table.x))):
        return
    if columns_fit_better(table, range(table.x.shape[1]), ends):
        table.mismatches.append(
            f"the columns of {table.origin} fit {ends.origin} better than its rows. Transpose it."
        )


def _no_table(other: Vectors, edges: NamedEdges, side: int) -> Vectors:
    """Stand in for the table of a `side`. It goes by number if the `other` does, and has few gaps."""
    nodes = edges.names_on(side)
    numbers = range(len(nodes) + edges.index.shape[1])
    are_numbers = all(isinstance(node, Integral) and int(node) in numbers for node in nodes)
    return matching.no_table(other, is_numbered=other.ids is None and are_numbers)


def named_edges(arguments: Arguments, hints: Hints) -> tuple[NamedEdges, list[GivenNodes]]:
    """Read the `graph` of the `arguments` with their `edge_weight` and `edge_type`.

    Also returns what a data object says of the nodes on each side, whose `n_id` are then their names.
    """
    if is_of_pyg(arguments.graph):
        without_names: dict[str, Any] = dict.fromkeys(NODE_KEYWORDS)
        return _from_data(read_graph(arguments._replace(**without_names), _CPU), hints)
    edges = arguments.graph if isinstance(arguments.graph, NamedEdges) else to_edges(arguments.graph, hints)
    if arguments.edge_weight is not None:
        weighted = edges_of(edges, edges.index, _CPU).weighted(checks.moved(arguments.edge_weight, _CPU))
        edges = replace(edges, weight=as_array(weighted.weight))
    if arguments.edge_type is not None:
        relations = as_list(arguments.edge_type, "edge_type")
        if edges.relation is not None or len(relations) != edges.index.shape[1]:
            raise InputError("edge_type must name a relation for each edge, and the edges must carry none.")
        edges = with_relations(edges, relations)
    return edges, []


def _from_data(bare: BareGraph, hints: Hints) -> tuple[NamedEdges, list[GivenNodes]]:
    """Name each node of a data object by its `n_id` or its number, and return what `named_edges` does."""
    edges, sides = bare.as_sides(2 if hints.two_sided else 1)
    ids: list[Hashable] = []
    index = as_array(edges.index).copy()
    for side, nodes in enumerate(sides):
        own = slice(side, side + 1) if hints.two_sided else slice(2)
        if (
            nodes.num_nodes is None and not nodes.at_least
        ):  # As with a bare tensor, only the edges name nodes.
            numbers, places = np.unique(index[own].ravel(), return_inverse=True)
            index[own] = places.reshape(index[own].shape)
            nodes.n_id = numbers.tolist()
        else:
            ends = edges.one_end(side) if hints.two_sided else edges
            count = ends.count_nodes(nodes.at_least, nodes.num_nodes)
            ends.check_fit(count)
            nodes.n_id = as_list(range(count) if nodes.n_id is None else nodes.n_id, "n_id")
            checks.one_per_node("n_id", len(nodes.n_id), [count])
        index[own] += len(ids)
        ids += [SideId(side, name) for name in nodes.n_id] if hints.two_sided else nodes.n_id
    weight = None if edges.weight is None else as_array(edges.weight)
    named = NamedEdges(ids, index, weight, hints.origin, refusal=edges.refusal)
    if edges.relation is not None:
        relations = edges.relation.tolist()
        if edges.relation_names is not None:
            relations = [edges.relation_names[number] for number in relations]
        named = with_relations(named, relations)
    return named, sides


def joined(
    tables: Sequence[Vectors],
    edges: NamedEdges,
    old_edges: NamedEdges | None,
    features: Sequence[Vectors | None],
    arguments: Arguments,
    device: torch.device,
    of_graph: Sequence[GivenNodes] = (),
) -> EmbeddedGraph:
    """Number the nodes of `edges` as the `tables` of one or two sides do, with their `features`.

    `of_graph` is what a data object said of each side's nodes.
    """
    num_sides = len(tables)
    names, index = matching.match(tables, edges, old_edges)
    keys: Sequence[Key] = SIDES if num_sides == 2 else [None]
    edge_type = EdgeType(SIDES[0], "to", SIDES[1]) if num_sides == 2 else None
    bare = BareGraph({}, {edge_type: edges_of(edges, index, device)})
    if old_edges is not None:
        old = edges_of(old_edges, matching.places_of(old_edges, names), device)
        bare.old_edges[edge_type] = old.where((old.index >= 0).all(0))

    masks = each_side("new_mask", arguments.new_mask, num_sides)
    trusted = [arguments.trusted] * num_sides
    if not isinstance(arguments.trusted, str):
        trusted = each_side("trusted", arguments.trusted, num_sides)
    for side, key in enumerate(keys):
        nodes = GivenNodes(new_mask=masks[side], trusted=trusted[side], num_nodes=len(names[side]))
        if of_graph:
            nodes.x = _in_order(of_graph[side].x, of_graph[side].n_id, names[side])
        if of_graph and nodes.new_mask is None:
            nodes.new_mask = _in_order(of_graph[side].new_mask, of_graph[side].n_id, names[side])
        own_features = features[side]
        if own_features is not None:
            nodes.features = matching.features_by_row(own_features, names[side], tables[side])
        if key is None:
            nodes.node_type = matching.types_of(arguments.node_type, names[side])
        bare.nodes[key] = nodes

    graph = by_number.joined(dict(zip(keys, tables, strict=True)), bare, arguments, device)
    if num_sides == 1:
        return replace(graph, names=names[0])
    return replace(graph, names=[SideId(side, name) for side in (0, 1) for name in names[side]])


def _in_order(values: Any, ids: Ids, names: Ids) -> Any:
    """Reorder `values`, whose rows are of the nodes `ids`, for the nodes `names`. Others get zeros."""
    if not getattr(values, "ndim", 0):
        return None
    return matching.take_rows(as_array(values), find_rows(names, ids[: values.shape[0]]))


def refreshed(graph: EmbeddedGraph, lists: Sequence[Any], origins: Sequence[str]) -> Tensor:
    """Return the mask, [N], of the old nodes that `lists` name for each table, in these `origins`."""
    mask = torch.zeros_like(graph.new)
    for block, names, origin in zip(graph.blocks, lists, origins, strict=True):
        names = [] if names is None else as_list(names, origin)
        if not all(isinstance(name, Hashable) and not isinstance(name, bool | np.bool_) for name in names):
            raise InputError(f'{origin} must list ids, as ["ann", "bo"] does, and cannot be a mask.')
        rows = find_rows(names, block.table.row_ids if names else [])
        lacking = [names[at] for at in np.flatnonzero(rows < 0).tolist()]
        if lacking:
            raise InputError(
                f"{origin} names {counted(len(lacking), 'node')} with no vector in {block.table.origin}, "
                f"such as {examples(lacking)}. Name old nodes only: new ones are inferred in any case."
            )
        mask[block.rows.start + checks.moved(rows, mask.device)] = True
    return mask


def as_list(names: Any, argument: str) -> list[Hashable]:
    """Return the names in any collection as a list. A single name is refused, as the value of `argument`."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable) or getattr(names, "ndim", 1) == 0:
        raise InputError(f"{argument} must be a list of names, but is {examples([names])}. Put it in a list.")
    return names.tolist() if hasattr(names, "tolist") else list(names)
