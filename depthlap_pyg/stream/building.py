"""From a model, a table and a graph, all by id and checked, to the state of a stream."""

import copy
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph
from ..data.graph import Graph
from ..inference import grown_table, suitability
from ..kernels.threads import over_rows
from ..models.depthlap import DepthLap
from ..utils.pieces import rows_per_piece
from . import edits, records, updates
from .adjacency import NO_IDS, NO_WEIGHTS, Adjacency
from .arrivals import CPU, Arrivals
from .names import Names
from .state import Arrays, State
from .store import NO_FIT_ROW, NODE


def build(
    model: DepthLap, inputs: EmbeddedGraph, names: Names | None, removed: ndarray | None = None
) -> State:
    """Return a stream that holds copies of the model and the inputs, with inferred rows for the new nodes.

    The nodes in the mask `removed`, which must be new in the inputs, start as erased ones.
    """
    model = copy.deepcopy(model).cpu().requires_grad_(False)
    state = State(model, inputs.x.dtype, inputs.is_complex, names)
    inputs = suitability.check_against(state.predictor, inputs)
    nodes, numbers = _first_nodes(state, inputs)
    if removed is not None:
        nodes["removed"] = removed
        nodes["inferred"][removed] = 0

    edges = _first_edges(state, inputs.edges.detached(), inputs.num_nodes)
    nodes["start"] = edges.rowptr[:-1]
    nodes["degree"] = np.diff(edges.rowptr)
    nodes["basis"] = nodes["degree"]
    arrays = Arrays(
        nodes=nodes,
        numbers=numbers,
        neighbours=edges.others.astype(np.int32),
        weights=edges.weights.astype(state.number),
        relations=edges.relations,
        seals=np.empty(0, np.uint64),
    )
    with_features = inputs.features is not None and state.predictor.prior is not None
    state.adopt(arrays, removed=nodes["removed"].sum(), with_features=with_features)
    state.first_nodes = inputs.num_nodes
    state.num_erased = state.num_removed
    work = len(edges.others) * state.layout.channels
    over_rows(updates.count_all, state.store, rows=inputs.num_nodes, work=work, rowptr=edges.rowptr)

    if nodes["inferred"].any():
        change, _, _ = edits.catching_up(state)
        if len(change.ids):
            state.apply(change)
    return state


def _first_nodes(state: State, inputs: EmbeddedGraph) -> tuple[ndarray, ndarray]:
    """Return a record and a row of numbers for each node, as yet without edges. A new node gets zeros."""
    layout = state.layout
    size = inputs.num_nodes
    table = grown_table.read_table(state.predictor, inputs)
    if inputs.new.any():
        x = torch.nn.functional.pad(table.x, (0, 0, 0, size - len(table.x)))
        table = replace(table, x=x.masked_fill(inputs.new[:, None], 0))
    features = suitability.usable_features(state.predictor, inputs.features)

    nodes = np.zeros(size, NODE)
    numbers = np.zeros((size, layout.total), state.number)
    own = numbers[:, layout.own_start :]
    step = rows_per_piece(layout.total)
    for start in range(0, size, step):
        piece = slice(start, min(start + step, size))
        ids = torch.arange(piece.start, piece.stop, device=CPU)
        records.describe(state, table, ids, nodes[piece], own[piece])
        if features is not None:
            guesses = state.guesses(features, ids)
            own[piece, layout.own_guess] = guesses.rows
            nodes["has_guess"][piece] = guesses.has_any
    nodes["fit_row"] = np.arange(size) if inputs.n_id is None else inputs.n_id.clamp_max(NO_FIT_ROW)
    nodes["inferred"] = inputs.new.numpy()
    nodes["type"] = 0 if inputs.node_type is None else inputs.node_type.numpy()
    return nodes, numbers


def _first_edges(state: State, edges: Edges, size: int) -> Adjacency:
    """Return the edges with a row for each of `size` nodes. The weights may be empty if all are 1."""
    if state.averages:
        graph = Graph.of(edges, size, sort=False)
        suitability.check_units(state.predictor, [graph])
        weights = NO_WEIGHTS if graph.weight is None else state.array(graph.weight)
        return Adjacency(graph.rowptr.numpy(), graph.col.numpy(), weights, np.empty(0, np.int32))

    batch = Arrivals(
        edges=edges.index.numpy(),
        weight=NO_WEIGHTS if edges.weight is None else edges.weight.double().numpy(),
        first_id=size,
        num_new=0,
        features=None,
        relations=NO_IDS if edges.relation is None else edges.relation.numpy(),
    )
    listed = batch.listed(size, state.rated)
    # In reverse, since of a pair's ratings the first in a row stands, and that is to be the latest.
    ids, found = Adjacency.of(listed.pairs[::-1], listed.relations[::-1], listed.weights[::-1], state.rated)
    rowptr = found.rowptr[ids.searchsorted(np.arange(size + 1))]  # With rows for the nodes without edges.
    weights = NO_WEIGHTS if (found.weights == 1).all() else found.weights
    return found._replace(rowptr=rowptr, weights=weights)
