"""Predict a few unknown nodes in one kernel, with an exact solve. The plain twin is `Predictor.infer`.

A row has d columns, and a state s. A node's *kind* is its type or side, and its *anchor* is what ties it to
the prior and to trusted nodes. `unknown` lists the places of the unknowns among the nodes that were found.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy import ndarray

from ..inference.predictor import Predictor
from ..inference.space import POOLED
from ..kernels.compiler import helper, kernel, leaf
from ..nn.covariance import PROBES
from .constants import Constants, Regression, kernels_know
from .elimination import solve
from .formulas import Rows, add_guess, decode, mean, put, relative_variance, set_right_side
from .orders import Orders, add_known, add_unknown, corrections_for, read_guess, read_traits
from .store import Store, add_scaled, copy, locate, node_of
from .surroundings import Surroundings, Task, explore

# What a kernel returns in place of the number of unreached nodes. Its rows must then be thrown away.
NOT_FINITE = -1
DECLINED = -2  # The task is not for this kernel: it has too many unknowns, or edges of another kind.

_MOST_PER_COLUMN = 16  # Unknown nodes, where each column has a system of its own.


class Kernels:
    """The kernels of this module, bound to the dtypes of one model, and that model's arrays."""

    def __init__(self, predictor: Predictor, dtype: torch.dtype) -> None:
        self.know_the_model = kernels_know(predictor)
        self.constants = Constants.of(predictor, dtype)
        self.regression = None if predictor.prior is None else Regression.of(predictor.prior, dtype)
        # Up to `PROBES` the iterative solver's variance is exact too, so the two paths agree.
        self.most_unknowns = _MOST_PER_COLUMN if predictor.per_column else PROBES
        self.infer = _bound(infer)
        self.read_senders = _bound(read_senders)
        self.infer_from_messages = _bound(infer_from_messages)


def _bound(dispatcher: Any) -> Callable[..., Any]:
    """Return a kernel whose machine code is picked on its first call, and not anew on each.

    Picking takes Numba as long as predicting a node. So the arguments' types must never change: each array is
    contiguous, and has the dtype of its empty stand-in.
    """
    machine_code = None

    def call(*arguments: object) -> Any:
        nonlocal machine_code
        if machine_code is None:
            machine_code = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return machine_code(*arguments)

    return call


@leaf
def _spread_sides(found: Surroundings, unknown: ndarray, side: ndarray, votes: ndarray) -> None:
    """In rounds, put each unknown whose `side` is 0 opposite most of its neighbours. `votes` is scratch."""
    has_changed = True
    while has_changed:
        for i, place in enumerate(unknown):
            votes[i] = 0
            for entry in range(found.rowptr[place], found.rowptr[place + 1]):
                votes[i] -= found.weight[entry] * side[found.col[entry]]
        has_changed = False
        for i, place in enumerate(unknown):
            if side[place] == 0 and votes[i] != 0:
                side[place] = np.sign(votes[i])
                has_changed = True


@leaf
def _spread_reach(found: Surroundings, unknown: ndarray, reached: ndarray) -> None:
    """Mark in `reached` each unknown from which a path leads to a node that is marked already."""
    has_changed = True
    while has_changed:
        has_changed = False
        for place in unknown:
            for entry in range(found.rowptr[place], found.rowptr[place + 1]):
                if reached[found.col[entry]] and not reached[place]:
                    reached[place] = True
                    has_changed = True


@leaf
def _kind_of_side(side: float) -> int:
    """Return the kind of a node whose side has this sign: 0 or 1, or `POOLED` if that is undecided."""
    if side == 0:
        return POOLED
    return 1 if side > 0 else 0


@leaf
def _type_of(store: Store, task: Task, v: int) -> int:
    """Return the type of node v, which is stored or is one of the task's new nodes."""
    in_batch = v - store.totals[0].nodes
    return task.types[in_batch] if in_batch >= 0 else node_of(store, v).type


@helper
def _solve_states(
    found: Surroundings,
    unknown: ndarray,
    a: ndarray,
    eta: ndarray,
    zeta: ndarray,
    neighbours_alike: bool,
    per_column: bool,
    anchor: ndarray,
    solved: ndarray,
) -> None:
    """Overwrite right-hand sides with centred states, and an identity matrix with the posterior covariance.

    `solved` is [unknowns, s + unknowns], and holds the two side by side. `anchor` is [unknowns, s], and `a`
    has the weights of all nodes found. `eta` and `zeta`, each [s], weigh an edge and a shared neighbour, and
    an edge between two unknowns counts only if `neighbours_alike`. With a system `per_column`, the covariance
    is that of their mean.
    """
    size, channels = anchor.shape
    edge_share = 1.0 if neighbours_alike else 0.0
    column_a = np.empty(len(a))
    column_anchor = np.empty(size)

    columns = np.empty((channels if per_column else 0, size, 1))
    for k in range(len(columns)):
        for i in range(size):
            column_anchor[i] = anchor[i, k]
            columns[k, i, 0] = solved[i, k]
        if size == 1:
            columns[k, 0, 0] /= column_anchor[0]
            continue
        for place in range(len(a)):
            column_a[place] = a[place, min(k, a.shape[1] - 1)]
        solve(found, unknown, column_a, edge_share * eta[k], np.float64(zeta[k]), column_anchor, columns[k])

    for place in range(len(a)):
        column_a[place] = mean(a[place])
    for i in range(size):
        column_anchor[i] = mean(anchor[i])
    solve(found, unknown, column_a, edge_share * mean(eta), mean(zeta), column_anchor, solved)
    for k in range(len(columns)):
        for i in range(size):
            solved[i, k] = columns[k, i, 0]


@kernel
def infer(store: Store, model: Constants, most_unknowns: int, task: Task, out: Rows) -> tuple[int, int]:
    """Write the rows of a task's nodes to `out`, for a model that averages its neighbours.

    Return two numbers. The first is how many of those nodes are unreached, or else `NOT_FINITE`, or
    `DECLINED` beyond `most_unknowns`. The second is how many edges went to `task.pairs`, or `NAMES_REMOVED`.
    """
    found, num_pairs = explore(store, task)
    num_found = len(found.ids)
    unknown = np.empty(num_found, np.int64)
    reached = np.empty(num_found, np.bool_)
    size = 0
    for place, is_unknown in enumerate(found.hidden):
        reached[place] = not is_unknown
        if is_unknown:
            unknown[size] = place
            size += 1
    if size > most_unknowns:
        return DECLINED, 0
    unknown = unknown[:size]

    # Sum what the trusted nodes say.
    channels = store.channels
    sums = np.empty((2 * size, channels))
    mass = np.empty((2 * size, store.scales))
    orders = Orders(first=sums[:size], first_mass=mass[:size], second=sums[size:], second_mass=mass[size:])
    total = np.empty((2, channels + store.scales))
    subtotal = np.empty((2, channels + store.scales), out.x.dtype)
    afresh = len(task.chosen) > 0
    add_known(store, found, afresh, corrections_for(store, found), unknown, orders, subtotal, total, 0, size)
    add_unknown(found, unknown, np.empty(num_found, np.int64), orders, total[0], 0, size)
    a = np.empty((num_found, store.scales))
    side = np.empty(num_found if model.has_sides else 0)
    read_traits(store, found, a, side, 0, num_found)
    _spread_reach(found, unknown, reached)
    if model.has_sides:
        _spread_sides(found, unknown, side, np.empty(size))

    # Set up the system. Beside the states, an identity matrix turns into the posterior covariance.
    solved = np.zeros((size, channels + size), np.float64)
    anchor = np.empty((size, channels))
    kinds = np.empty(size, np.int64)
    feature_pull = np.zeros(size)
    row = np.empty(out.x.shape[1])
    with_features = len(task.guesses) > 0 or store.totals[0].with_features > 0
    for i in range(size):
        v = found.ids[unknown[i]]
        if model.has_types:
            kinds[i] = _type_of(store, task, v)
        elif model.has_sides:
            kinds[i] = _kind_of_side(side[unknown[i]])
        else:
            kinds[i] = POOLED
        solved[i, channels + i] = 1
        rhs = solved[i, :channels]
        set_right_side(model, kinds[i], orders, i, subtotal[0, :channels], rhs, anchor[i])
        if with_features and read_guess(store, v, task, row):
            add_guess(model, kinds[i], row, rhs, anchor[i])
            feature_pull[i] = model.feature_pull

    # Handing over all of `model` would count a reference to each of its arrays, which takes time.
    _solve_states(
        found, unknown, a, model.eta, model.zeta, model.neighbours_alike, model.per_column, anchor, solved
    )

    # The task's own nodes are the first unknowns.
    hidden = np.empty(model.inner.shape[1])
    num_unreached = 0
    for i in range(len(out.x)):
        length = decode(model, kinds[i], mean(orders.first_mass[i]), solved[i, :channels], hidden, row)
        error = relative_variance(model, with_features, solved[i, channels + i], length, feature_pull[i])
        if not put(model, kinds[i], row, error, out, i):
            return NOT_FINITE, 0
        out.reached[i] = reached[i]
        if not reached[i]:
            num_unreached += 1
    return num_unreached, num_pairs


class Heard(NamedTuple):
    """Centred messages to new nodes, whose weighted mean stands for a node's neighbours."""

    receiver: ndarray  # [messages] The place of each one's node among the new nodes.
    weight: ndarray  # [messages]
    messages: ndarray  # [messages, d]
    explained: ndarray  # [new nodes] The share of a row's variance that its messages remove. Or empty.


@kernel
def read_senders(
    store: Store, model: Constants, task: Task, rows: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """For a task whose every edge joins a new node to a trusted sender, fill `rows` with the centred senders.

    `rows` is [E, 1, d]. Return each edge's new node as a place among those, each edge's weight times its
    sender's a, and each new node's kind. The kinds are empty if the task has another edge or a node without.
    """
    receiver = np.empty(len(rows), np.int64)
    weight = np.empty(len(rows))
    kinds = np.empty(task.num_new, np.int64)
    no_kinds = kinds[:0]
    mass = np.zeros(task.num_new)
    vote = np.zeros(task.num_new)
    a_column = store.channels + store.scales
    for edge in range(len(rows)):
        sender = min(task.edges[0, edge], task.edges[1, edge])
        i = max(task.edges[0, edge], task.edges[1, edge]) - task.first_id
        if i < 0 or sender >= task.first_id:
            return receiver, weight, no_kinds
        part, row = locate(store, sender)
        node = store.nodes[part][row]
        numbers = store.numbers[part][row]
        if node.removed or not node.known:
            return receiver, weight, no_kinds
        receiver[edge] = i
        weight[edge] = numbers[a_column] * (task.weight[edge] if len(task.weight) else 1.0)
        mass[i] += weight[edge]
        vote[i] -= node.side
        copy(rows[edge, 0], numbers[a_column + 1 :])  # In such a model a is one number, and h is the row.
        add_scaled(rows[edge, 0], -1.0, model.centers[node.type if model.has_types else POOLED])
    for i in range(len(kinds)):
        kinds[i] = task.types[i] if model.has_types else _kind_of_side(vote[i])
    return receiver, weight, kinds if mass.all() else no_kinds


@kernel
def infer_from_messages(
    model: Constants, task: Task, with_features: bool, kinds: ndarray, heard: Heard, out: Rows
) -> int:
    """Write to `out` the rows of new nodes of these `kinds`, which nothing ties to each other.

    Return `NOT_FINITE`, or else 0 for the number of unreached nodes.
    """
    size = len(kinds)
    width = heard.messages.shape[1]
    sums = np.zeros((2 * size, width))
    mass = np.zeros((2 * size, 1))
    orders = Orders(first=sums[:size], first_mass=mass[:size], second=sums[size:], second_mass=mass[size:])
    for message, i in enumerate(heard.receiver):
        weight = heard.weight[message]
        add_scaled(orders.first[i], weight, heard.messages[message])
        add_scaled(orders.first[i], weight, model.centers[kinds[i]])
        orders.first_mass[i, 0] += weight

    state = np.empty(width)
    anchor = np.empty(width)
    row = np.empty(width)
    hidden = np.empty(model.inner.shape[1])
    for i, kind in enumerate(kinds):
        set_right_side(model, kind, orders, i, row, state, anchor)
        feature_pull = 0.0
        if len(task.guesses) and task.has_guess[i]:
            copy(row, task.guesses[i])
            add_guess(model, kind, row, state, anchor)
            feature_pull = model.feature_pull
        for k in range(width):
            state[k] /= anchor[k]
        length = decode(model, kind, orders.first_mass[i, 0], state, hidden, row)
        if len(heard.explained):
            length = heard.explained[i]
        error = relative_variance(model, with_features, 1 / anchor[0], length, feature_pull)
        if not put(model, kind, row, error, out, i):
            return NOT_FINITE
        out.reached[i] = True
    return 0
