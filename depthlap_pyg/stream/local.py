"""Where the stored sums do not serve, the model's own code runs on the few rows that a batch touches.

That is so for relations and ratings, and for a model with a part that the stream's kernels do not know.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..data.arcs import Arcs
from ..data.embedded_graph import EmbeddedGraph
from ..data.features import Features
from ..inference import grown_table
from ..inference.fitted_rows import UNSEEN, OldRows
from ..inference.messages import Reader
from .adjacency import NO_EDGES, NO_IDS, NO_WEIGHTS, EdgeList
from .arrivals import Arrivals
from .direct import DECLINED, Heard
from .formulas import Rows
from .state import Guesses, State
from .store import NO_FIT_ROW
from .surroundings import Task

_FEW_EDGES = 64  # More are worth sorting by their relation, so that they share its matrix.

# Rows [n, d], which of their nodes are reached, and a function that gives their `Rows.spread`.
Solved = tuple[Tensor, ndarray, Callable[[], ndarray]]


def task_of(
    state: State, batch: Arrivals, chosen: ndarray, guesses: Guesses, out: EdgeList = NO_EDGES
) -> Task:
    """Return the task of inferring the `chosen` nodes and a batch's, whose edges are to go to `out`."""
    weight = NO_WEIGHTS if state.rated else batch.weight  # Any rating is an edge.
    return Task(
        chosen,
        batch.num_new,
        batch.edges,
        weight,
        batch.first_id,
        batch.types,
        guesses.rows,
        guesses.has_any,
        out.pairs,
        out.weights,
    )


def infer_apart(state: State, batch: Arrivals, task: Task, out: Rows) -> int:
    """Write to `out` the rows of a batch of facts or ratings that each join a new node to a trusted one.

    Return 0 for the number of unreached nodes, or `NOT_FINITE`, or `DECLINED` for any other batch.
    """
    kernels = state.kernels
    heads, tails = batch.edges
    rows = np.empty((len(heads), 1, state.layout.width), state.number)
    receiver, weight, kinds = kernels.read_senders(state.store, kernels.constants, task, rows)
    if len(task.chosen) or not len(kinds):
        return DECLINED
    if state.rated and len(task.guesses):  # Features move the prior of ratings, unknown to the kernel.
        return DECLINED

    # A channel is a relation in one direction.
    channel = 2 * batch.relations + (tails > heads) if state.typed else np.zeros_like(receiver)
    sent = None
    if len(rows) <= _FEW_EDGES and not torch.is_autocast_enabled("cpu"):
        sent = state.messages.sent(torch.from_numpy(channel), torch.from_numpy(rows))
    if sent is not None:
        messages, worth = sent
        heard = Heard(receiver, weight * worth.numpy(), messages.numpy()[:, 0].astype(float), NO_WEIGHTS)
    else:
        senders = np.minimum(heads, tails)
        if state.rated:
            weight = batch.weight
            rates_twice = len(np.unique(receiver << 32 | senders)) < len(senders)
            if rates_twice:
                return DECLINED
        order = np.lexsort([receiver, channel])
        arcs = Arcs(
            receiver=torch.from_numpy(receiver[order]),
            sender=torch.from_numpy(order),
            channel=torch.from_numpy(channel[order]),
            weight=torch.from_numpy(weight[order].astype(state.number)),
        )
        heard = _one_message_each(state, senders, arcs, kinds)
    with_features = state.uses_features(task.guesses)
    return kernels.infer_from_messages(kernels.constants, task, with_features, kinds, heard, out)


@torch.no_grad()
def _one_message_each(state: State, senders: ndarray, arcs: Arcs, kinds: ndarray) -> Heard:
    """Sum up what the arcs tell each new node, whose type or side is in `kinds`, as one centred message.

    An arc's sender is a place among the ids in `senders`, and its weight includes that node's own weight.
    """
    table = OldRows(
        x=torch.from_numpy(state.row_array(senders)),
        known=torch.ones_like(arcs.sender, dtype=torch.bool),
        fit_id=torch.full_like(arcs.sender, UNSEEN),
        node_type=torch.from_numpy(state.types(senders, NO_IDS)) if state.num_types else None,
    )
    reader = Reader(state.predictor, None, table)  # type: ignore[arg-type]  # The arcs replace the graph.
    receivers = np.arange(len(kinds))
    with torch.autocast("cpu", enabled=False):
        evidence = state.messages.heard(reader, arcs, torch.from_numpy(receivers), torch.from_numpy(kinds))
    mass = evidence.first_mass.double().numpy()
    messages = evidence.first.numpy() / mass - state.kernels.constants.centers[kinds]
    explained = NO_WEIGHTS if evidence.explained is None else evidence.explained[:, 0].double().numpy()
    return Heard(receivers, mass[:, 0], messages, explained)


class _StoredGuess(nn.Module):
    """Stands in for the model's regression, since a stream keeps each node's guess and not its features.

    Its "features" are the guess, and a last column that is 1 if there is one.
    """

    def forward(self, features: Features, ids: Tensor, *_: object) -> Tensor:
        return features.dense(ids)[:, :-1]


def subgraph(state: State, task: Task, near: ndarray, arriving: EdgeList, most_trusted: int) -> EmbeddedGraph:
    """Return the arguments of a `predict` for the task, on the `arriving` edges and those of the `near` ids.

    `most_trusted` cuts a hub's edges short. The subgraph's nodes keep the order of their ids. It has one more
    node at the end, without edges, so that there is always an old row.
    """
    stored_edges = state.edges_once(near[near < state.num_nodes], most_trusted)
    pairs = np.concatenate([stored_edges.pairs, arriving.pairs])
    weights = np.concatenate([stored_edges.weights, arriving.weights])
    relations = np.concatenate([stored_edges.relations, arriving.relations])
    if state.averages:  # The weights of a repeated edge add up only if it has the same direction.
        pairs.sort(axis=1)

    ids, places = np.unique(np.concatenate([near, pairs.ravel()]), return_inverse=True)
    edge_index = places[len(near) :].reshape(-1, 2).T
    size = len(ids) + 1
    stored = ids[ids < state.num_nodes]
    nodes = state.nodes(stored)

    def padded(values: ndarray) -> ndarray:
        zeros = np.zeros((size - len(values), *values.shape[1:]), values.dtype)
        return np.concatenate([values, zeros])

    wanted = np.concatenate([task.chosen, state.num_nodes + np.arange(task.num_new)])
    new_mask = np.zeros(size, bool)
    new_mask[ids.searchsorted(wanted)] = True

    # A node that `fit` never saw gets an id of its own, past every fitted row.
    n_id = NO_FIT_ROW + np.arange(size)
    was_fitted = np.flatnonzero(nodes["fit_row"] < NO_FIT_ROW)
    n_id[was_fitted] = nodes["fit_row"][was_fitted]

    features = None
    if state.uses_features(task.guesses):
        guesses = np.concatenate([state.numbers(stored, state.layout.guess_start), task.guesses])
        has_guess = np.concatenate([nodes["has_guess"] > 0, task.has_guess])[:, None]
        features = padded(np.hstack([guesses * has_guess, has_guess]))
    inputs = EmbeddedGraph.by_number(
        padded(state.row_array(stored)),
        edge_index,
        weights.astype(state.number),
        new_mask,
        features=features,
        trusted=padded(nodes["known"] > 0),
        num_nodes=size,
        n_id=n_id,
        node_type=padded(state.types(ids, task.types)) if state.num_types else None,
        edge_type=relations if state.typed else None,
    )
    return inputs.meaning(state.rated)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def predict(state: State, inputs: EmbeddedGraph) -> Solved:
    """Infer the new nodes of a `subgraph` with the model's own code, which warns of unreached ones."""
    features = inputs.features
    recipe = replace(state.predictor.recipe, num_features=None if features is None else features.width)
    prior = None if features is None else _StoredGuess()
    predictor = state.predictor.changed(recipe, nodes=state.lenient_rows, prior=prior)
    result = grown_table.extend(predictor, inputs, only_new=True)
    typical = state.typical_variance(None if inputs.node_type is None else inputs.node_type[inputs.new])

    def spread() -> ndarray:
        return np.stack([result.variance, result.variance / typical])

    return result.x, result.reached.numpy(), spread
