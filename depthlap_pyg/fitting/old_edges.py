"""Notice a graph that holds only the edges that have arrived, and so cannot teach how rows follow edges."""

import torch

from ..data.embedded_graph import EmbeddedGraph
from ..errors import InputError

_ENOUGH_NODES = 60  # Of one type with old edges. With 40, new users' recommendations were half wrong.
_ENOUGH_SHARE = 0.25  # Of a small table's nodes.
_FEWEST_ROWS = 20  # A smaller table teaches nothing in any case.


def check_has_old_edges(graph: EmbeddedGraph, insist: str) -> None:
    """Refuse `graph` if a node type has new nodes, and hardly an old one with an edge that a fit learns from.

    The error names `insist` as the way to go on.
    """
    index = (graph.old_edges or graph.edges).index
    old_edges = index[:, graph.fitted_nodes()[index].all(0)]
    is_linked = torch.zeros_like(graph.new).index_fill_(0, old_edges.flatten(), True)
    node_type = torch.zeros_like(graph.new, dtype=torch.long) if graph.node_type is None else graph.node_type
    for one in node_type[graph.new].unique().tolist():
        is_old = (node_type == one) & ~graph.new
        num_old = int(is_old.sum())
        num_linked = int((is_old & is_linked).sum())
        if num_old >= _FEWEST_ROWS and num_linked < min(_ENOUGH_SHARE * num_old, _ENOUGH_NODES):
            of_type = f" of {graph.type_keys[one]!r}" if graph.type_keys else ""
            raise InputError(
                f"Only {num_linked:,} of the {num_old:,} old nodes{of_type} have an edge to an old node, so "
                "nothing shows how rows follow edges. Pass the whole graph, with the edges that the rows "
                f"were trained on. To go on without those, {insist}."
            )
