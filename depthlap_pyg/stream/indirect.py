"""Gather the `Evidence` of a task that is too large for a direct solve, for the model's own solver."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..inference.evidence import Evidence
from ..inference.messages.base import opposite_sides
from ..kernels.compiler import kernel
from ..kernels.threads import over_rows
from .orders import Corrections, Orders, add_known, add_unknown, corrections_for, read_guess, read_traits
from .state import State
from .store import Store
from .surroundings import Surroundings, Task, explore


class _Traits(NamedTuple):
    """What the solver needs to know of single nodes."""

    a: ndarray  # [nodes found, scales] Their weights.
    side: ndarray  # [nodes found], or empty if the model knows no sides.
    guesses: ndarray  # [unknowns, d] The rows that their features suggest, or empty without features.
    has_guess: ndarray  # [unknowns], or empty likewise.


@kernel
def survey(store: Store, task: Task) -> tuple[Surroundings, int, Corrections]:
    """Return the two results of `explore`, and what the stored sums of the nodes that it found lack."""
    found, num_pairs = explore(store, task)
    return found, num_pairs, corrections_for(store, found)


@kernel
def _sum_known(
    store: Store,
    found: Surroundings,
    afresh: bool,
    corrections: Corrections,
    unknown: ndarray,
    out: Orders,
    first: int,
    last: int,
) -> None:
    """Run `add_known` on one thread's range of the unknowns, with scratch arrays of its own."""
    shape = (2, store.channels + store.scales)
    subtotal = np.empty(shape, out.first.dtype)
    total = np.empty(shape, np.float64)
    add_known(store, found, afresh, corrections, unknown, out, subtotal, total, first, last)


@kernel
def _complete(
    store: Store,
    found: Surroundings,
    task: Task,
    unknown: ndarray,
    out: Orders,
    traits: _Traits,
    first: int,
    last: int,
) -> None:
    """For one thread's range of the unknowns, finish the second order in `out`, and read their guesses.

    It also reads the weights and sides of the same share of all nodes that were found.
    """
    num_found = len(found.ids)
    total = np.empty(store.channels + store.scales, np.float64)
    add_unknown(found, unknown, np.empty(num_found, np.int64), out, total, first, last)
    first_place = num_found * first // len(unknown)
    last_place = num_found * last // len(unknown)
    read_traits(store, found, traits.a, traits.side, first_place, last_place)
    if len(traits.guesses):
        for i in range(first, last):
            traits.has_guess[i] = read_guess(store, found.ids[unknown[i]], task, traits.guesses[i])


def evidence(
    state: State, task: Task, found: Surroundings, corrections: Corrections
) -> tuple[Evidence, ndarray]:
    """Return the evidence on all unknowns that `survey` found, and the row in it of each, as they were found.

    The rows are in the order of the ids, as those of `predict` are, since a large group's variance is
    estimated in a way that depends on the order.
    """
    places = np.flatnonzero(found.hidden)
    order = found.ids[places].argsort(kind="stable")
    unknown = places[order]
    region = _region(state, found, unknown)
    orders, traits = _sums_and_traits(state, task, found, corrections, unknown)

    region_nodes = region.nodes.numpy()
    kind = None
    if state.num_types:
        kind = torch.from_numpy(state.types(found.ids[unknown], task.types))
    elif len(traits.side):
        kind = opposite_sides(state.predictor.backend, region, torch.from_numpy(traits.side[region_nodes]))
    relays = region_nodes[: region.to_relays.num_cols]  # The nodes that can tie two unknowns together.
    gathered = Evidence(
        region=region,
        a=torch.from_numpy(traits.a[relays]),
        first=torch.from_numpy(orders.first),
        second=torch.from_numpy(orders.second),
        first_mass=torch.from_numpy(orders.first_mass),
        second_mass=torch.from_numpy(orders.second_mass),
        kind=kind,
    )
    if state.uses_features(task.guesses):
        guess = torch.from_numpy(traits.guesses)
        gathered = replace(gathered, guess=guess, has_guess=torch.from_numpy(traits.has_guess))
    row_of_unknown = np.empty_like(order)
    row_of_unknown[order] = np.arange(len(order))
    return gathered, row_of_unknown


def _region(state: State, found: Surroundings, unknown: ndarray) -> Region:
    """Return the unknowns at these places in `found`, with their edges, in the form that the solver takes."""
    weight = None if (found.weight == 1).all() else torch.from_numpy(found.weight).to(state.dtype)
    edges = CsrMatrix(torch.from_numpy(found.rowptr), torch.from_numpy(found.col), weight, len(found.ids))
    places = torch.from_numpy(unknown)
    return Region.around(places, edges.take(places))


def _sums_and_traits(
    state: State, task: Task, found: Surroundings, corrections: Corrections, unknown: ndarray
) -> tuple[Orders, _Traits]:
    """Read from the store, on several threads, all about the unknowns at these places in `found`."""
    layout = state.layout
    size = len(unknown)
    work = 2 * len(found.col) * layout.channels
    orders = Orders(
        first=np.empty((size, layout.channels), state.number),
        first_mass=np.empty((size, layout.scales), state.number),
        second=np.empty((size, layout.channels), state.number),
        second_mass=np.empty((size, layout.scales), state.number),
    )
    degrees = np.diff(found.rowptr)[unknown]
    rowptr = np.concatenate([[0], degrees.cumsum()])
    afresh = len(task.chosen) > 0
    arguments = state.store, found, afresh, corrections, unknown, orders
    over_rows(_sum_known, *arguments, rows=size, work=work, rowptr=rowptr)

    num_guesses = size if state.uses_features(task.guesses) else 0
    traits = _Traits(
        a=np.empty((len(found.ids), layout.scales), state.number),
        side=np.empty(0 if state.predictor.nodes.side is None else len(found.ids)),
        guesses=np.zeros((num_guesses, layout.width), state.number),
        has_guess=np.empty(num_guesses, bool),
    )
    over_rows(_complete, state.store, found, task, unknown, orders, traits, rows=size, work=work)
    return orders, traits
