"""What a stream asks of its first table and graph beyond what the reader does."""

import torch

from ..data.embedded_graph import EmbeddedGraph
from ..errors import InputError
from ..models.depthlap import DepthLap, as_in_fit
from ..named.records import counted, shown
from ..reading.arguments import Arguments
from ..reading.pyg_data import AnyData
from ..reading.reader import read
from .names import Names, check_writable, text_of


def read_first_graph(model: DepthLap, arguments: Arguments) -> tuple[EmbeddedGraph, Names | None]:
    """Read the `arguments` of `NodeStream` onto the CPU, numbered as the fitted `model` has it.

    Also returns the names of the nodes and relations, or None if nodes go by id.
    """
    holds_facts = model.predictor is not None and model.predictor.relations is not None
    graph = read(
        arguments._replace(predictor=model.predictor, holds_facts=holds_facts, device=torch.device("cpu"))
    )
    says_which_are_new = (
        graph.new_mask is not None
        or (graph.node_type is not None and graph.names is None)
        or isinstance(arguments.x, EmbeddedGraph | AnyData)
    )
    if graph.num_nodes > len(graph.x) and not says_which_are_new:
        lacking = counted(graph.num_nodes - len(graph.x), "node")
        first = len(graph.x) if graph.names is None else graph.names[len(graph.x)]
        raise InputError(
            f"x has {len(graph.x):,} rows, and the graph has {lacking} without a vector, such as "
            f"{shown(first)}. Start the stream with the nodes of x, and add the others."
        )
    graph = as_in_fit(model, graph)
    if graph.names is None:
        return graph, None

    texts = [text_of(node) for node in graph.names]
    check_writable(texts)
    relations = graph.edges.relation_names or model.relation_names
    names = Names(
        [*texts],
        relations=None if relations is None else [text_of(name) for name in relations],
        sides=[block.num_features for block in graph.blocks] if graph.type_keys else None,
    )
    check_writable(names.relations or [])
    if len(set(texts)) < len(texts):
        twice = next(text for node, text in enumerate(texts) if names.find(text, len(texts)) != node)
        raise InputError(
            f"x has two names that both read {shown(twice)}. Rename one: names are matched as text."
        )
    return graph, names
