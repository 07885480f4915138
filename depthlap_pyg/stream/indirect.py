"""The `Evidence` of a batch that is too large for a direct solve."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from ..data.csr import CsrMatrix
from ..data.features import Features
from ..data.inputs import Inputs
from ..data.region import Region
from ..inference import grown_table
from ..inference.evidence import Evidence
from ..inference.messages.base import opposite_sides
from ..kernels.compiler import kernel
from ..kernels.threads import over_rows
from .state import State
from .store import NO_FIT_ROW, Store
from .surroundings import (
    Orders,
    Surroundings,
    add_known,
    add_unknown,
    corrections,
    explore,
    read_guess,
    read_traits,
)


@kernel
def survey(
    store: Store, chosen: ndarray, num_new: int, index: ndarray, weight: ndarray, first_id: int,
    pairs: ndarray, pair_weights: ndarray,
) -> tuple[Surroundings, int, tuple[ndarray, ndarray]]:  # fmt: skip
    found, num_pairs = explore(store, chosen, num_new, index, weight, first_id, pairs, pair_weights)
    return found, num_pairs, corrections(store, found)


@kernel
def _sum_known(
    store: Store, found: Surroundings, afresh: bool, unsummed: Any, unknown: ndarray, out: Orders, first: int,
    last: int,
) -> None:  # fmt: skip
    shape = (2, store.channels + store.scales)
    partial, total = np.empty(shape, out.first.dtype), np.empty(shape, np.float64)
    add_known(store, found, afresh, unsummed, unknown, out, partial, total, first, last)


@kernel
def _complete(
    store: Store, found: Surroundings, unknown: ndarray, out: Orders, a: ndarray, side: ndarray,
    given: tuple[ndarray, ndarray], guesses: ndarray, has_guess: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    total = np.empty(store.channels + store.scales, np.float64)
    add_unknown(found, unknown, np.empty(len(found.ids), np.int64), out, total, first, last)
    read_traits(store, found, a, side, len(a) * first // len(unknown), len(a) * last // len(unknown))
    for i in range(first, min(last, len(guesses))):
        has_guess[i] = read_guess(store, found.ids[unknown[i]], given[0], given[1], guesses[i])


def evidence(
    state: State,
    found: Surroundings,
    unsummed: Any,
    afresh: bool,
    types: ndarray,
    given: tuple[ndarray, ndarray],
    with_features: bool,
) -> tuple[Evidence, ndarray]:
    """Also returns each found unknown node's place in the evidence."""
    layout, predictor, number = state.layout, state.predictor, state.number
    unknown = np.flatnonzero(found.hidden)
    order = found.ids[unknown].argsort(kind="stable")  # The variance of a large group depends on the order.
    unknown, size = unknown[order], len(order)
    weight = None if (found.weight == 1).all() else torch.from_numpy(found.weight).to(state.dtype)
    rows = CsrMatrix(torch.from_numpy(found.rowptr), torch.from_numpy(found.col), weight, len(found.ids))
    region = Region.around(torch.from_numpy(unknown), rows.take(torch.from_numpy(unknown)))

    out = Orders(*(np.empty((size, width), number) for width in 2 * (layout.channels, layout.scales)))
    lengths = np.concatenate([[0], np.diff(found.rowptr)[unknown].cumsum()])
    work = 2 * len(found.col) * layout.channels
    over_rows(
        _sum_known, state.store, found, afresh, unsummed, unknown, out, rows=size, work=work, rowptr=lengths
    )
    a = np.empty((len(found.ids), layout.scales), number)
    side = np.empty(0 if predictor.nodes.side is None else len(found.ids))
    guesses = np.zeros((size if with_features else 0, layout.width), number)
    has_guess = np.empty(len(guesses), bool)
    parts = out, a, side, given, guesses, has_guess
    over_rows(_complete, state.store, found, unknown, *parts, rows=size, work=work)

    nodes, (first, first_mass, second, second_mass) = region.nodes.numpy(), map(torch.from_numpy, out)
    kind = None
    if state.num_types:
        kind = torch.from_numpy(state.types(found.ids[unknown], types))
    elif len(side):
        kind = opposite_sides(predictor.backend, region, torch.from_numpy(side[nodes]))
    answer = Evidence(
        region,
        torch.from_numpy(a[nodes[: region.to_relays.num_cols]]),
        first,
        second,
        first_mass,
        second_mass,
        kind,
        torch.from_numpy(guesses) if with_features else None,
        torch.from_numpy(has_guess) if with_features else None,
    )
    places = np.empty_like(order)
    places[order] = np.arange(size)
    return answer, places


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
