"""The two sides of a bipartite graph."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph
from ..data.graph import Graph, two_sides
from ..errors import InputError
from ..inference.fitted_rows import OldRows, project
from ..inference.messages import kind_for
from ..linalg.regression import ridge
from ..utils.sampling import REGRESSION_ROWS, sample
from ..utils.waits import marked
from .maps import inverse_power
from .settings import Settings
from .start import layer


def find_sides(
    graph: Graph, table: OldRows, settings: Settings, rng: np.random.Generator
) -> tuple[Tensor, Tensor] | None:
    """Each known node's side (1 or -1) and a linear rule that guesses it from a row, if bipartite."""
    if (
        settings.bipartite is False
        or not (settings.may_map or settings.ratings)
        or table.node_type is not None
    ):
        return None
    found = two_sides(graph) if len(graph.col) else None
    if found is None:
        if settings.bipartite:
            raise InputError(
                "bipartite=True, but the old graph has no edges or an odd cycle. Pass node_type to name "
                "each node's side, or leave bipartite out."
            )
        return None
    side, part = found
    largest = part == torch.bincount(part).argmax()
    # Edges do not say which way round another component lies. The largest one's rows do.
    rule = _linear_rule(table, side, sample(largest, REGRESSION_ROWS, rng))
    guess = (project(table.x, rule[:-1]) + rule[-1]).masked_fill(~table.known, 0)
    agreement = torch.zeros_like(guess).index_add_(0, part, guess * side)
    side = torch.where((agreement[part] < 0) & ~largest, -side, side) * table.known
    return side, _linear_rule(table, side, sample(table.known, REGRESSION_ROWS, rng))


def are_two_sides(graph: Graph, kind: Tensor | None) -> bool:
    """Whether there are two kinds of node, and every edge joins one of each."""
    if kind is None or not len(graph.col) or int(kind.max()) != 1:
        return False
    return bool((kind[graph.row] != kind[graph.col]).all())


def with_stand_ins(inputs: EmbeddedGraph, graph: Graph, settings: Settings) -> tuple[EmbeddedGraph, Tensor]:
    """If one of two sides has no table, least-squares rows to fit on in its place. Also returns their ids."""
    x, old, node_type = inputs.x.detach(), ~inputs.new, inputs.node_type
    unchanged = inputs, graph.col[:0]
    if node_type is None or not kind_for(inputs.edges).averages:
        return unchanged
    ids = marked(~torch.isin(node_type, node_type[old]) & (graph.rowptr.diff() > 0))
    if not (len(ids) and are_two_sides(graph, node_type)):
        return unchanged
    edges, neighbours = graph.take(ids, keep=old).compacted()
    rows = x[neighbours].to(torch.promote_types(x.dtype, torch.float32))
    if not len(rows) or not bool(rows.isfinite().all()):
        return unchanged
    backend = layer(settings, 1, 1, 0, x).backend_on(x.device)
    more, trusted = len(old) - len(x), inputs.trusted
    x = pad(x.to(rows), (0, 0, 0, more)).index_copy(
        0, ids, backend.product(edges, rows) @ inverse_power(rows, 1)
    )
    trusted = None if trusted is None else pad(trusted, (0, more)).index_fill(0, ids, True)
    return replace(inputs, x=x, new_mask=inputs.new.index_fill(0, ids, False), trusted=trusted), ids


def loose_edges(inputs: EmbeddedGraph) -> Edges:
    """Those with an end whose type has no table."""
    edges, node_type = inputs.edges.detached(), inputs.node_type
    if node_type is None:
        return edges.where(edges.index[0, :0])
    return edges.where(~torch.isin(node_type, node_type[~inputs.new])[edges.index].all(0))


def _linear_rule(table: OldRows, side: Tensor, ids: Tensor) -> Tensor:
    """Fisher's discriminant, with its threshold halfway between the two sides."""
    rows, positive = table.rows(ids).double(), side[ids] > 0
    means = [rows[group].mean(0).nan_to_num() for group in (positive, ~positive)]
    direction = ridge(rows, 2 * positive[:, None].to(rows) - 1).weight[:, 0]
    return torch.cat([direction, -(direction @ (means[0] + means[1]) / 2)[None]]).to(table.dtype)
