"""From the names, node types and relations of a graph to the numbers under which a model knows them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.arcs import places
from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph
from ..errors import InputError, warn
from ..fitting.settings import Settings
from ..named.graphs import TWO_SIDED_IN_PYTHON
from ..named.records import SIDES, find_rows, shown
from ..reading.pyg_data import EdgeType
from ..utils import checks
from ..utils.waits import marked

_FIT_ALIKE = "Fit it on data of the same kind."


def for_fit(graph: EmbeddedGraph, settings: Settings) -> EmbeddedGraph:
    """Return the graph to fit on with these `settings`: the old edges, with the relations that are used."""
    refuse_mismatches(graph, settings)
    checks.some_old_nodes(int((~graph.new).sum()))
    edges = graph.old_edges or graph.edges
    takes_relations = settings.against_relations is None
    if graph.edges.relation is not None and edges.relation is None and takes_relations:
        raise InputError(
            "The edges have relations, and the old edges have none. Set old_edge_type beside them, or pass "
            "relation_attr=None to merge all relations."
        )
    graph = replace(graph, edges=edges, old_edges=None, n_id=None)
    if graph.names is not None and graph.type_keys:
        graph = _without_new_nodes(graph)
    if not takes_relations and graph.may_merge:
        return replace(graph, edges=_merged(graph.edges, "the model's keywords cannot go with them"))
    return replace(graph, edges=_with_sorted_relations(graph))


def _without_new_nodes(graph: EmbeddedGraph) -> EmbeddedGraph:
    """Return the old nodes of two sides, and then those of a side without a table, which a fit needs."""
    is_fitted = graph.fitted_nodes()
    old_ids = marked(~graph.new)
    ids = torch.cat([old_ids, marked(is_fitted & graph.new)])
    place = places(ids, len(is_fitted))
    edges = graph.edges.where(is_fitted[graph.edges.index].all(0))
    if not edges.index.numel():
        raise InputError(
            "No edge joins two nodes that have a vector. Include the interactions that the tables were "
            "trained on, and spell each side's ids as its table does."
        )
    cut = graph.subgraph(ids, replace(edges, index=place[edges.index]))
    trusted = None if cut.trusted is None else cut.trusted[: len(old_ids)]
    return replace(cut, x=cut.x[: len(old_ids)], trusted=trusted)


def _with_sorted_relations(graph: EmbeddedGraph) -> Edges:
    """Number the relations in the order of their names, so that the order of the facts does not matter."""
    edges = graph.edges
    if edges.relation is None or edges.relation_names is None:
        return edges
    is_fitted = graph.fitted_nodes()
    if _are_edge_types(edges):
        # Without relations, a type that has no table would get rows made to score against the other.
        if torch.equal(is_fitted, ~graph.new) and _is_one_undirected_graph(edges):
            return edges.merged()
        facts = _each_fact_once(edges)
        names = facts.relation_names or ()
    else:
        facts = edges
        among_old = edges.relation[is_fitted[edges.index].all(0)].unique().tolist()
        names = [edges.relation_names[number] for number in among_old]
    texts = sorted(set(map(str, names)))
    return replace(facts, relation=facts.relations_as_in(texts), relation_names=texts)


def refuse_mismatches(graph: EmbeddedGraph, settings: Settings) -> None:
    """Refuse tables whose ids seem not to be the graph's, unless the `settings` take them as they are."""
    mismatches = [sentence for block in graph.blocks for sentence in block.table.mismatches]
    if mismatches and settings.strict:
        raise InputError(
            f"Suspected mismatch: {mismatches[0]} If all is as you mean it, fit with strict=False."
        )


def relations_in_fit(edges: Edges, may_merge: bool, has_relations: bool, fitted: list[str] | None) -> Edges:
    """Return `edges` for a model that `has_relations` or not, and whose names for them are `fitted`.

    The relations that it has not seen count on from its last. See `EmbeddedGraph` for `may_merge`.
    """
    if edges.relation is None or not (may_merge or edges.relation_names):
        return edges
    if not has_relations:
        return _merged(edges, "the model was fitted without") if may_merge else edges
    if edges.relation_names is None:
        if not fitted or not all(map(str.isdecimal, fitted)) or not len(edges.relation):
            return edges
        # The model has taken such numbers for names, as `embed` does.
        edges = replace(edges, relation_names=range(int(edges.relation.max()) + 1))
    elif _are_edge_types(edges):
        edges = _each_fact_once(edges)

    texts = [str(name) for name in edges.relation_names or ()]
    if fitted is not None:
        names = list(dict.fromkeys([*fitted, *texts]))
        return replace(edges, relation=edges.relations_as_in(names), relation_names=names)
    for text in texts:
        if not text.isdecimal():
            raise InputError(f"The model has no names such as {shown(text)} for relations. {_FIT_ALIKE}")
    return edges.merged().typed(edges.index.new_tensor(list(map(int, texts)))[edges.relation])


def ids_in_fit(
    graph: EmbeddedGraph, names: list[str] | None, nodes_per_type: list[int] | None
) -> Tensor | None:
    """Return the id that each node had, [N], in a model with these attributes, or None if that is its place.

    Nodes that `fit` never saw get ids past those that it did.
    """
    if graph.names is not None and names:
        has_sides = bool(nodes_per_type and names[0].startswith(SIDES))
        if has_sides and not graph.type_keys:
            raise InputError(f"The model was fitted on two kinds of node. {TWO_SIDED_IN_PYTHON}")
        if graph.type_keys and not has_sides:
            raise InputError("The model was fitted on one kind of node. Fit one on both.")
        return _places_among(names, graph.names, graph.new)
    if graph.n_id is None or graph.node_type is None or not graph.type_keys:
        return graph.n_id

    num_types = len(graph.type_keys)
    if nodes_per_type is None or len(nodes_per_type) > num_types:
        raise InputError(f"The model was fitted on other node types than the graph has. {_FIT_ALIKE}")
    sizes = graph.n_id.new_tensor(nodes_per_type + [0] * (num_types - len(nodes_per_type)))
    beyond = graph.n_id - sizes[graph.node_type]
    # Later nodes' ids interleave the types, so that they stay as any type grows.
    later = sizes.sum() + beyond * num_types + graph.node_type
    return torch.where(beyond < 0, sizes.cumsum(0)[graph.node_type] + beyond, later)


def _places_among(fitted: list[str], names: Sequence[Hashable], new: Tensor) -> Tensor | None:
    """Return where `names` are among the `fitted` ones, or None if in order. `new` marks new nodes."""
    place = find_rows(map(str, names), fitted)
    if (place[~new.cpu().numpy()] < 0).all():
        raise InputError(f"The model was fitted on other nodes, such as {shown(fitted[0])}. Fit another.")
    in_order = np.arange(len(place))
    _, first = np.unique(place, return_index=True)
    is_unseen = (place < 0) | ~np.isin(in_order, first)  # 1 and "1" may be two nodes in Python.
    place[is_unseen] = len(fitted) + np.arange(is_unseen.sum())
    return None if np.array_equal(place, in_order) else checks.moved(place, new.device)


def _merged(edges: Edges, cause: str) -> Edges:
    """Return `edges` without relations. If the caller has named those, warn, giving the `cause`."""
    if edges.relation_names and not _are_edge_types(edges):
        warn(f"The graph has relations and {cause}, so they are merged into one undirected graph.")
    return edges.merged()


def _are_edge_types(edges: Edges) -> bool:
    return any(isinstance(name, EdgeType) for name in edges.relation_names or ())


def _is_one_undirected_graph(edges: Edges) -> bool:
    """Whether every edge type has all the pairs: both ways, unless it leads from one node type to another."""
    assert edges.relation is not None
    types: Sequence[EdgeType] = edges.relation_names  # type: ignore[assignment]
    pairs = edges.merged().keys()
    num_pairs = len(pairs.unique())
    num_loops = len(pairs[edges.index[0] == edges.index[1]].unique())
    facts = edges.keys()
    for number, edge_type in enumerate(types):
        of_all_pairs = 2 * num_pairs - num_loops if edge_type.source == edge_type.target else num_pairs
        if len(facts[edges.relation == number].unique()) not in (0, of_all_pairs):
            return False
    return True


def _each_fact_once(edges: Edges) -> Edges:
    """Turn a reverse type's edges into facts of its forward one. A loader may sample either, or both."""
    assert edges.relation is not None
    types: Sequence[EdgeType] = edges.relation_names  # type: ignore[assignment]
    forward = [edge_type.forward(types) for edge_type in types]
    is_reverse_type = edges.index.new_tensor(
        [one != other for one, other in zip(forward, types, strict=True)]
    )
    is_reverse = is_reverse_type[edges.relation].bool()
    index = torch.where(is_reverse, edges.index.flip(0), edges.index)
    names = list(dict.fromkeys(forward))
    relation = replace(edges, relation_names=forward).relations_as_in(names)
    edges = replace(edges, index=index, relation=relation, relation_names=names)

    fact = edges.keys()
    # `ToUndirected` lists a relation within one type both ways, and each way then counts half.
    share = 1 - torch.isin(fact ^ 1, fact) / 2
    is_repeat = is_reverse & torch.isin(fact, fact[~is_reverse])
    return replace(edges, weight=share if edges.weight is None else edges.weight * share).where(~is_repeat)
