"""Read the table and the graph that a stream starts with: by id, by name, or as two sides.

`read_first_graph` is the only place where `NodeStream`'s constructor looks at the caller's containers.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy import ndarray

from ..data.inputs import Inputs
from ..errors import InputError
from ..models.depthlap import DepthLap, predictor_of
from ..named.embedding import match_given
from ..named.matching import Matched, places_in_fit
from ..named.model_calls import as_in_fit
from ..named.records import shown
from .arrivals import on_cpu
from .by_name import as_vectors, feature_rows, has_names, types_of
from .mentions import Mentions
from .names import Names, check_found, check_writable, text_of

_ADD_THE_OTHERS = "Start the stream with the nodes of x, and add the others."


@dataclass(frozen=True)
class Given:
    """The arguments of `NodeStream` after the model, unchecked. The commands pass a `Matched` as `x`."""

    x: Any
    edge_index: Any
    edge_weight: Any
    features: Any
    trusted: Any
    new_mask: Any
    node_type: Any
    edge_type: Any


@dataclass(frozen=True)
class FirstGraph:
    """What a stream is built from."""

    inputs: Inputs  # By id, and on the CPU.
    names: Names | None = None  # None if nodes go by id.
    forms: dict[str, Any] = field(default_factory=dict)  # What was learned of its files, fit for JSON.


def read_first_graph(model: DepthLap, given: Given) -> FirstGraph:
    """Check the arguments of `NodeStream`, and number their nodes and relations as the fitted model does."""
    if isinstance(given.x, tuple):
        others = given.edge_weight, given.trusted, given.new_mask, given.node_type, given.edge_type
        if any(value is not None for value in others):
            raise InputError(
                "With a pair of tables, only features can go with the graph. Let the graph carry its "
                "weights and relations, or pass one table and node_type."
            )
        return _from_matched(
            model, given, match_given(given.x, given.edge_index, None, given.features, "weight")
        )
    if isinstance(given.x, Matched):
        return _from_matched(model, given, given.x)
    if has_names(given.x):
        return _by_name(model, given)
    return _by_id(given)


def _by_id(given: Given) -> FirstGraph:
    inputs = _inputs(given)
    if inputs.num_nodes > len(inputs.x) and given.new_mask is None and given.node_type is None:
        raise InputError(
            f"x has {len(inputs.x):,} rows, but edge_index or features has {inputs.num_nodes:,} nodes. "
            + _ADD_THE_OTHERS
        )
    return FirstGraph(inputs)


def _by_name(model: DepthLap, given: Given) -> FirstGraph:
    """Read one table with names, which must have a row for every node of the graph."""
    table = as_vectors(given.x, "x")
    predictor = predictor_of(model)
    graph = Mentions.read(
        given.edge_index,
        given.edge_weight,
        given.edge_type,
        typed=predictor.relations is not None,
        two_sided=False,
        signed=predictor.ratings is not None,
    )
    nodes = table.row_ids
    names = _names(model, nodes, sides=None)
    ids = names.ids(graph.names, len(nodes))
    check_found(ids, graph.names, "edge_index", _ADD_THE_OTHERS)
    features = None if given.features is None else feature_rows(given.features, nodes, names)
    numbered = replace(
        given,
        x=table.x,
        edge_index=ids[graph.ends],
        edge_weight=graph.weight,
        features=features,
        node_type=types_of(given.node_type, nodes),
        edge_type=_edge_type(names, graph.relation, graph.relations),
    )
    return FirstGraph(_named_inputs(model, numbered, nodes), names)


def _from_matched(model: DepthLap, given: Given, matched: Matched) -> FirstGraph:
    """Take tables and a graph that were matched by name as for `embed`. A node without a vector is new."""
    matched = as_in_fit(model, matched)
    edges = matched.edges
    sides = None if matched.node_type is None else list(matched.feature_widths)
    names = _names(model, matched.ids, sides)
    numbered = replace(
        given,
        x=matched.x,
        edge_index=edges.index,
        edge_weight=edges.weight,
        features=matched.features,
        node_type=matched.node_type,
        edge_type=_edge_type(names, edges.relation, [text_of(name) for name in matched.relation_names]),
    )
    forms = {"edges": edges.reading, "tables": [table.form for table in matched.tables]}
    return FirstGraph(_named_inputs(model, numbered, matched.ids), names, forms)


def _names(model: DepthLap, nodes: Sequence[Hashable], sides: list[int] | None) -> Names:
    """Return the names of these nodes and of the model's relations. `sides` has each side's feature count."""
    texts = [text_of(node) for node in nodes]
    check_writable(texts)
    relations = None if model.relation_names is None else [text_of(name) for name in model.relation_names]
    names = Names([*texts], relations, sides)
    if len(set(texts)) < len(texts):
        twice = next(text for node, text in enumerate(texts) if names.find(text, len(texts)) != node)
        raise InputError(
            f"x has two names that both read {shown(twice)}. Rename one: names are matched as text."
        )
    return names


def _edge_type(names: Names, places: ndarray | None, relations: list[str]) -> ndarray | None:
    """Turn the edges' `places` among `relations` into the stream's numbers, and add new ones to `names`."""
    if places is None:
        return None
    numbers, new = names.relation_numbers(relations)
    if new:
        names.relations = [*(names.relations or ()), *new]
    return numbers[places]


def _named_inputs(model: DepthLap, numbered: Given, nodes: Sequence[Hashable]) -> Inputs:
    """Check arguments that are numbered by the places of `nodes`, whose rows in `fit` the model may know."""
    n_id = None if model.names is None else places_in_fit(nodes, len(numbered.x), model.names)
    return _inputs(numbered, len(nodes), n_id)


def _inputs(given: Given, num_nodes: int | None = None, n_id: ndarray | None = None) -> Inputs:
    return Inputs.read(
        on_cpu(given.x),
        on_cpu(given.edge_index),
        on_cpu(given.edge_weight),
        on_cpu(given.new_mask),
        features=on_cpu(given.features),
        trusted=on_cpu(given.trusted),
        node_type=on_cpu(given.node_type),
        edge_type=on_cpu(given.edge_type),
        num_nodes=num_nodes,
        n_id=n_id,
    )
