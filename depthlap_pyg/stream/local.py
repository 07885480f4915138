"""The path that any model can take: `predict` on the part of the graph within two steps of the unknowns.

It reads no stored sums, so unless edges are facts, a call costs those of the unknown nodes' neighbours too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..data.features import Features
from ..data.inputs import Inputs
from ..inference import grown_table
from .state import State
from .store import NO_FIT_ROW
from .surroundings import Surroundings


class _StoredGuess(nn.Module):
    """In place of the model's prior, since a stream keeps each node's guess and not its features."""

    def forward(self, features: Features, ids: Tensor, *_: Any) -> Tensor:
        return features.dense(ids)[:, :-1]


def inputs(
    state: State, found: Surroundings, count: int, arriving: tuple[ndarray, ...], types: ndarray,
    guesses: tuple[ndarray, ndarray] | None,
) -> Inputs:  # fmt: skip
    """The arguments of `predict`. The first `count` nodes found are the new ones.

    Local nodes keep the order of their ids. A last one, without edges, ensures that there is a row.
    """
    layout, wanted = state.layout, found.ids[:count]
    near = found.ids[found.hidden] if state.typed else found.ids  # Facts have no second order.
    old = state.edges_once(near[near < state.num_nodes])
    pairs, weights, *relations = map(np.concatenate, zip(old, arriving, strict=False))
    if not state.typed:  # Weights add up only in one direction.
        pairs.sort(axis=1)
    ids, places = np.unique(np.concatenate([near, pairs.ravel()]), return_inverse=True)
    stored = ids[ids < state.num_nodes]
    nodes, size = state.nodes(stored), len(ids) + 1

    def padded(values: ndarray) -> ndarray:
        return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])

    x = padded(state.numbers(stored, layout.row_start, layout.row_start + layout.width))
    new, n_id = np.zeros(size, bool), NO_FIT_ROW + np.arange(size)
    new[ids.searchsorted(wanted)] = True
    n_id[: len(stored)] = np.where(nodes["fit_row"] < NO_FIT_ROW, nodes["fit_row"], n_id[: len(stored)])
    features = None
    if guesses is not None:
        guess = np.concatenate([state.numbers(stored, layout.total - layout.width, layout.total), guesses[0]])
        has_guess = np.concatenate([nodes["has_guess"] > 0, guesses[1]])[:, None]
        features = padded(np.hstack([guess * has_guess, has_guess]))
    node_type = padded(state.types(ids, types)) if state.num_types else None
    index = places[len(near) :].reshape(-1, 2).T
    trusted = padded(nodes["known"] > 0)
    given = new, features, trusted, node_type, size, n_id, *relations
    return Inputs.read(x, index, weights.astype(state.number), *given)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def predict(state: State, inputs: Inputs) -> tuple[Tensor, ndarray, Callable[[], ndarray]]:
    """The new nodes' rows, whether they are reached, and `Answer.spread`."""
    predictor, features = state.predictor, inputs.features
    predictor = predictor.changed(
        replace(predictor.recipe, num_features=None if features is None else features.width),
        nodes=state.lenient_rows(),
        prior=None if features is None else _StoredGuess(),
    )
    result = grown_table.extend(predictor, inputs, only_new=True)
    kind = None if inputs.node_type is None else inputs.node_type[inputs.new]
    typical = predictor.space.length(kind)[:, 0].square() / predictor.width
    return (
        result.x,
        result.reached.numpy(),
        lambda: torch.stack([result.variance, result.variance / typical]).numpy(),
    )
