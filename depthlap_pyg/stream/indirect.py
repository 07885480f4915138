"""The `Evidence` of a batch that is too large for a direct solve."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..inference.evidence import Evidence
from ..inference.messages.base import opposite_sides
from ..kernels.compiler import kernel
from ..kernels.threads import over_rows
from .state import State
from .store import Store
from .surroundings import (
    Orders,
    Surroundings,
    Task,
    add_known,
    add_unknown,
    corrections,
    explore,
    read_guess,
    read_traits,
)


@kernel
def survey(store: Store, task: Task) -> tuple[Surroundings, int, tuple[ndarray, ndarray]]:
    found, num_pairs = explore(store, task)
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
    task: Task, guesses: ndarray, has_guess: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    total = np.empty(store.channels + store.scales, np.float64)
    add_unknown(found, unknown, np.empty(len(found.ids), np.int64), out, total, first, last)
    read_traits(store, found, a, side, len(a) * first // len(unknown), len(a) * last // len(unknown))
    for i in range(first, min(last, len(guesses))):
        has_guess[i] = read_guess(store, found.ids[unknown[i]], task, guesses[i])


def evidence(state: State, task: Task, found: Surroundings, unsummed: Any) -> tuple[Evidence, ndarray]:
    """Also returns each found unknown node's place in the evidence."""
    layout, predictor, number = state.layout, state.predictor, state.number
    unknown, with_features = np.flatnonzero(found.hidden), state.uses_features(task.guesses)
    order = found.ids[unknown].argsort(kind="stable")  # The variance of a large group depends on the order.
    unknown, size = unknown[order], len(order)
    weight = None if (found.weight == 1).all() else torch.from_numpy(found.weight).to(state.dtype)
    rows = CsrMatrix(torch.from_numpy(found.rowptr), torch.from_numpy(found.col), weight, len(found.ids))
    region = Region.around(torch.from_numpy(unknown), rows.take(torch.from_numpy(unknown)))

    out = Orders(*(np.empty((size, width), number) for width in 2 * (layout.channels, layout.scales)))
    lengths = np.concatenate([[0], np.diff(found.rowptr)[unknown].cumsum()])
    store, work, afresh = state.store, 2 * len(found.col) * layout.channels, len(task.chosen) > 0
    over_rows(_sum_known, store, found, afresh, unsummed, unknown, out, rows=size, work=work, rowptr=lengths)
    a = np.empty((len(found.ids), layout.scales), number)
    side = np.empty(0 if predictor.nodes.side is None else len(found.ids))
    guesses = np.zeros((size if with_features else 0, layout.width), number)
    has_guess = np.empty(len(guesses), bool)
    over_rows(_complete, store, found, unknown, out, a, side, task, guesses, has_guess, rows=size, work=work)

    nodes, (first, first_mass, second, second_mass) = region.nodes.numpy(), map(torch.from_numpy, out)
    kind = None
    if state.num_types:
        kind = torch.from_numpy(state.types(found.ids[unknown], task.types))
    elif len(side):
        kind = opposite_sides(predictor.backend, region, torch.from_numpy(side[nodes]))
    relays = torch.from_numpy(a[nodes[: region.to_relays.num_cols]])
    answer = Evidence(region, relays, first, second, first_mass, second_mass, kind)
    if with_features:
        answer = replace(answer, guess=torch.from_numpy(guesses), has_guess=torch.from_numpy(has_guess))
    places = np.empty_like(order)
    places[order] = np.arange(size)
    return answer, places
