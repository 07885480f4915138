"""Where the stored sums do not serve, the model's own code runs on the few rows that a batch touches."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..data.arcs import Arcs
from ..data.features import Features
from ..data.inputs import Inputs
from ..inference import agreement, grown_table
from ..inference.fitted_rows import UNSEEN, OldRows
from ..inference.messages import Reader
from ..utils.sampling import FEWEST
from . import direct
from .arrivals import NO_IDS, NO_WEIGHTS, Arrivals
from .state import State
from .store import NO_FIT_ROW
from .surroundings import SAMPLED, Task

NO_PAIRS = np.empty((0, 2), np.int64), NO_WEIGHTS
_FEW_EDGES = 64  # More are worth sorting by their channel, so that they share its matrix.


def task_of(state: State, batch: Arrivals, chosen: ndarray, guesses: Any, pairs: Any) -> Task:
    weight = NO_WEIGHTS if state.rated else batch.weight  # Any rating is an edge.
    return Task(chosen, batch.num_new, batch.edges, weight, batch.first_id, batch.types, *guesses, *pairs)


def alone(state: State, batch: Arrivals, task: Task, out: direct.Rows) -> int:
    """As `direct.infer`, if each edge joins a new node to a trusted one. Otherwise it says `TOO_MANY`."""
    kernels, (heads, tails) = state.kernels, batch.edges
    rows = np.empty((len(heads), 1, state.layout.width), state.number)
    receiver, weight, kind = kernels.read_senders(state.store, kernels.constants, task, rows)
    # Features move the prior of ratings, which the kernel does not know.
    if len(task.chosen) or not len(kind) or (state.rated and len(task.guesses)):
        return direct.TOO_MANY
    channel = 2 * batch.relations + (tails > heads) if state.typed else np.zeros_like(receiver)
    is_quick = len(rows) <= _FEW_EDGES and not torch.is_autocast_enabled("cpu")
    if sent := is_quick and state.messages.sent(torch.from_numpy(channel), torch.from_numpy(rows)):
        told = receiver, weight * sent[1].numpy(), sent[0].numpy()[:, 0].astype(float), NO_WEIGHTS
    else:
        senders, weight = np.minimum(heads, tails), batch.weight if state.rated else weight
        if state.rated and len(np.unique(receiver << 32 | senders)) < len(senders):  # A changed mind.
            return direct.TOO_MANY
        order = np.lexsort([receiver, channel])
        arcs = receiver[order], order, channel[order], weight[order].astype(state.number)
        told = _heard(state, senders, Arcs(*map(torch.from_numpy, arcs)), torch.from_numpy(kind))
    return kernels.finish(kernels.constants, task, state.uses_features(task.guesses), kind, *told, out)


@torch.no_grad()
def _heard(state: State, senders: ndarray, arcs: Arcs, kind: Tensor) -> Any:
    """Each node's evidence as one centred message. The arcs' weights hold their senders' a already."""
    x = torch.from_numpy(state.numbers(senders, state.layout.row_start, state.layout.width))
    types = torch.from_numpy(state.types(senders, NO_IDS)) if state.num_types else None
    table = OldRows(x, arcs.sender >= 0, torch.full_like(arcs.sender, UNSEEN), None, types)
    reader, ids = Reader(state.predictor, None, table), np.arange(len(kind))  # type: ignore[arg-type]
    with torch.autocast("cpu", enabled=False):
        found = state.messages.heard(reader, arcs, torch.from_numpy(ids), kind)
    mass = found.first_mass.double().numpy()
    explained = NO_WEIGHTS if found.explained is None else found.explained[:, 0].double().numpy()
    messages = found.first.numpy() / mass - state.kernels.constants.centers[kind.numpy()]
    return ids, mass[:, 0], messages, explained


class _StoredGuess(nn.Module):
    """In place of the model's prior, since a stream keeps each node's guess and not its features."""

    def forward(self, features: Features, ids: Tensor, *_: Any) -> Tensor:
        return features.dense(ids)[:, :-1]


def inputs(state: State, task: Task, near: ndarray, arriving: tuple[ndarray, ...], most: int) -> Inputs:
    """Those of `predict`, with the edges of the `near` nodes, and the batch's as a `Change` has them.

    Local nodes keep the order of their ids. A last one, without edges, ensures that there is a row.
    """
    layout, wanted = state.layout, np.concatenate([task.chosen, state.num_nodes + np.arange(task.num_new)])
    old = state.edges_once(near[near < state.num_nodes], most)
    pairs, weights, *relations = map(np.concatenate, zip(old, arriving, strict=False))
    if state.averages:  # Weights add up only in one direction.
        pairs.sort(axis=1)
    ids, places = np.unique(np.concatenate([near, pairs.ravel()]), return_inverse=True)
    stored = ids[ids < state.num_nodes]
    nodes, size = state.nodes(stored), len(ids) + 1

    def padded(values: ndarray) -> ndarray:
        return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])

    x = padded(state.numbers(stored, layout.row_start, layout.width))
    new, n_id = np.zeros(size, bool), NO_FIT_ROW + np.arange(size)
    new[ids.searchsorted(wanted)] = True
    n_id[: len(stored)] = np.where(nodes["fit_row"] < NO_FIT_ROW, nodes["fit_row"], n_id[: len(stored)])
    features = None
    if state.uses_features(task.guesses):
        guess = np.concatenate([state.numbers(stored, layout.total - layout.width), task.guesses])
        has_guess = np.concatenate([nodes["has_guess"] > 0, task.has_guess])[:, None]
        features = padded(np.hstack([guess * has_guess, has_guess]))
    index = places[len(near) :].reshape(-1, 2).T
    node_type = padded(state.types(ids, task.types)) if state.num_types else None
    return Inputs.read(
        x, index, weights.astype(state.number), new, features=features, trusted=padded(nodes["known"] > 0),
        num_nodes=size, n_id=n_id, node_type=node_type, edge_type=relations[0] if state.typed else None,
    ).meaning(state.rated)  # fmt: skip


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def predict(state: State, inputs: Inputs) -> tuple[Tensor, ndarray, Callable[[], ndarray]]:
    """The new nodes' rows, whether they are reached, and `Answer.spread`."""
    predictor, features = state.predictor, inputs.features
    predictor = predictor.changed(
        replace(predictor.recipe, num_features=None if features is None else features.width),
        nodes=state.lenient_rows,
        prior=None if features is None else _StoredGuess(),
    )
    result = grown_table.extend(predictor, inputs, only_new=True)
    typical = state.typical_variance(None if inputs.node_type is None else inputs.node_type[inputs.new])
    return result.x, result.reached.numpy(), lambda: np.stack([result.variance, result.variance / typical])


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def disagreement(state: State, batch: Arrivals, chosen: ndarray = NO_IDS) -> float:
    """`Prediction.disagreement` of the chosen and the new nodes, by the rows that there are now."""
    near = np.concatenate([chosen, state.num_nodes + np.arange(batch.num_new)])
    if len(near) < FEWEST:
        return math.nan
    task = task_of(state, batch, chosen, state.no_guesses, NO_PAIRS)
    given = inputs(state, task, near, batch.listed(state.num_nodes, state.rated), SAMPLED)
    predictor = state.predictor.changed(nodes=state.lenient_rows)
    table = grown_table.read_table(predictor, replace(given, new=torch.zeros_like(given.new)))
    return agreement.disagreement(predictor, table, given.edges, given.new)


def discord(state: State) -> float:
    """What a broken feed adds to `drift`. Arrivals always agree somewhat less than trained nodes do."""
    if state.discord[0] != state.version:
        inferred, nothing, share = state.having("inferred"), Arrivals.none(state.num_nodes), 0.0
        if not math.isnan(latest := disagreement(state, nothing, inferred[-agreement.MOST_NODES :])):
            trained = np.flatnonzero((state.column("inferred") | state.column("removed")) == 0)
            step = len(trained) // agreement.MOST_NODES + 1
            usual = np.nan_to_num(disagreement(state, nothing, trained[::step]))
            share = max(2 * latest - 1 - usual, 0.0) * len(inferred) / (len(inferred) + len(trained))
        state.discord = state.version, float(share)
    return state.discord[1]
