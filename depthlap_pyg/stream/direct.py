"""`Predictor.infer` for a few unknown nodes, in one kernel and with a direct solve.

A torch operation costs as much as a whole node does here, which is why the formulas stand a second time.
The tests hold the two equal on every variant of the model.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..inference.calibration import KNOTS, SPAN
from ..inference.maps import BOTH, FIRST_ONLY, SECOND_ONLY
from ..inference.predictor import Predictor
from ..inference.space import MAX_STRETCH, POOLED
from ..kernels.compiler import helper, kernel, leaf
from ..nn.covariance import PROBES
from .store import Store, add_scaled, copy, fill, locate, node_of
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

NOT_FINITE, TOO_MANY = -1, -2
_MOST_PER_COLUMN = 16  # Unknown nodes, where each column has a system of its own.
# All that this kernel either computes with or can do without.
_KNOWN_TENSORS = {
    "conv": "eta_start zeta_start eta_log_gain zeta_log_gain",
    "space": "centers lengths length_law defaults",
    "nodes": "probe tolerance signature trusted weight side side_rule",
    "calibration": "factors",
    "maps": "weight bias halfway",
    "latent": "slot shift damping encoder unit",
    "network": "decoder inner inner_bias outer outer_bias unit",
    "prior": "column_scale column_mean weight bias",
}
_KNOWN_FIELDS = {
    "stretch", "unit_length", "trust_zero_rows", "neighbour", "neighbours_alike", "linear_share",
    "feature_weight", "num_features", "num_types", "edge_weight",
}  # fmt: skip


def applies(predictor: Predictor) -> bool:
    """Whether it knows all of a model but its messages. A field counts once it leaves its default."""
    recipe = predictor.recipe
    used = {field.name for field in fields(recipe) if getattr(recipe, field.name) != field.default}
    return used <= _KNOWN_FIELDS and all(
        name in _KNOWN_TENSORS and {*part.state_dict()} <= {*_KNOWN_TENSORS[name].split()}
        for name, part in predictor.named_children()
        if part is not predictor.messages
    )


class Constants(NamedTuple):
    """A predictor's tensors as arrays. Those of a part that it lacks are empty."""

    eta: ndarray  # [s]
    zeta: ndarray
    centers: ndarray
    encoded_centers: ndarray
    defaults: ndarray
    lengths: ndarray
    length_law: ndarray
    factors: ndarray
    map_weight: ndarray
    map_bias: ndarray
    halfway: ndarray
    encoder: ndarray
    decoder: ndarray
    inner: ndarray  # With the bias as a last row, and for inputs and outputs in the table's units.
    outer: ndarray
    neighbour: float
    linear_share: float
    feature_pull: float
    per_column: bool
    has_types: bool
    has_sides: bool
    neighbours_alike: bool
    edge_weight: float
    unit_length: bool

    @classmethod
    def of(cls, predictor: Predictor, dtype: torch.dtype) -> "Constants":
        def array(values: Tensor | None, dims: int = 2) -> ndarray:
            values = torch.empty([0] * dims, device="cpu") if values is None else values
            return values.detach().to(dtype).contiguous().numpy()

        def with_bias(weight: Tensor, bias: Tensor | None) -> Tensor:
            return torch.cat([weight, weight.new_zeros(1, weight.size(1)) if bias is None else bias[None]])

        conv, recipe, space = predictor.conv, predictor.recipe, predictor.space
        maps, network, inner, outer = predictor.maps, predictor.network, None, None
        if network is not None and network.inner is not None and network.outer is not None:
            inner = with_bias(network.inner / network.unit, network.inner_bias)
            outer = with_bias(network.outer, network.outer_bias) * network.unit
        return cls(
            array(conv.eta.expand(conv.channels)),
            array(conv.zeta.expand(conv.channels)),
            array(space.centers),
            array(predictor.encoded(space.centers.to(dtype))),
            array(None if space.defaults is None else predictor.encoded(space.defaults.to(dtype))),
            array(space.lengths),
            array(predictor.length_law),
            array(predictor.calibration.factors),
            array(None if maps is None else maps.weight, 4),
            array(None if maps is None else maps.bias, 3),
            array(None if maps is None else maps.halfway, 1),
            array(None if predictor.latent is None else predictor.latent.encoder),
            array(None if network is None else network.decoder),
            array(inner),
            array(outer),
            float(recipe.neighbour),
            float(recipe.linear_share),
            float(recipe.feature_weight * recipe.neighbour),
            predictor.per_column,
            recipe.num_types is not None,
            predictor.nodes.side is not None,
            bool(recipe.neighbours_alike),
            float(recipe.edge_weight),
            bool(recipe.unit_length),
        )


class Rows(NamedTuple):
    x: ndarray
    spread: ndarray  # [2, nodes]: variances, and the same relative to a typical row's.
    reached: ndarray


def _bound(function: Any) -> Callable[..., Any]:
    """A kernel whose machine code is picked once. Numba would pick on each call, in the time of a node.

    So the types must never differ: each array is contiguous, and has the dtype of its empty stand-in.
    """
    code: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal code
        code = code or function.compile(tuple(map(numba.typeof, arguments)))
        return code(*arguments)

    return call


class Kernels:
    """Those of a small batch, for one model."""

    def __init__(self, predictor: Predictor, dtype: torch.dtype) -> None:
        self.apply, self.constants = applies(predictor), Constants.of(predictor, dtype)
        self.infer, self.read_senders, self.finish = map(_bound, (infer, read_senders, finish))
        # Up to `PROBES` the iterative path's variance is exact too, so the two paths agree.
        self.limit = _MOST_PER_COLUMN if predictor.per_column else PROBES
        self.prior, prior = None, predictor.prior
        if prior is not None:
            mean = prior.column_scale[:0] if prior.column_mean is None else prior.column_mean
            parts = prior.column_scale.double(), mean.double(), prior.weight.to(dtype), prior.bias.to(dtype)
            self.prior = [part.contiguous().numpy() for part in parts]


@leaf
def _length(values: ndarray) -> float:
    total = 0.0
    for value in values:
        total += np.float64(value) ** 2
    return np.sqrt(total)


@leaf
def _add_product(out: ndarray, values: ndarray, matrix: ndarray, scale: float) -> None:
    """Add `scale * values @ matrix`. A row of `matrix` past the last value is a bias."""
    for j in range(len(matrix)):
        add_scaled(out, scale * (values[j] if j < len(values) else 1.0), matrix[j])


@leaf
def _spread(
    rowptr: ndarray, col: ndarray, weight: ndarray, unknown: ndarray, label: ndarray, votes: ndarray
) -> None:
    """`opposite_sides`: in rounds, each unknown node labelled 0 takes the opposite of its neighbours."""
    changed = True
    while changed:
        for i, place in enumerate(unknown):
            votes[i] = 0
            for entry in range(rowptr[place], rowptr[place + 1]):
                votes[i] -= weight[entry] * label[col[entry]]
        changed = False
        for i, place in enumerate(unknown):
            if label[place] == 0 and votes[i] != 0:
                label[place], changed = np.sign(votes[i]), True


@leaf
def _reach(rowptr: ndarray, col: ndarray, unknown: ndarray, reached: ndarray) -> None:
    changed = True
    while changed:
        changed = False
        for place in unknown:
            for entry in range(rowptr[place], rowptr[place + 1]):
                if reached[col[entry]] and not reached[place]:
                    reached[place] = changed = True


@leaf
def _right_side(
    model: Constants, kind: int, orders: Orders, i: int, mapped: ndarray, rhs: ndarray, anchor: ndarray
) -> None:
    s, center = len(rhs), model.encoded_centers[kind]
    first, first_mass, second, second_mass = orders[0][i], orders[1][i], orders[2][i], orders[3][i]
    last = len(first_mass) - 1
    for k in range(s):
        anchor[k] = model.eta[k] * first_mass[min(k, last)] + model.zeta[k] * second_mass[min(k, last)]
    for k in range(s):
        rhs[k] = model.eta[k] * first[k] + model.zeta[k] * second[k] - anchor[k] * center[k]
    if len(model.map_bias):
        both = second_mass[0] > 0 and model.zeta[0] > 0
        pattern = SECOND_ONLY if first_mass[0] <= 0 else BOTH if both else FIRST_ONLY
        weight = model.map_weight[kind, pattern]
        copy(mapped, model.map_bias[kind, pattern])
        near = far = 1.0
        if len(model.halfway):
            near = first_mass[0] / max(first_mass[0] + model.halfway[kind], 1e-30)
            far, second, second_mass = (
                1 - near,
                second if both else first,
                second_mass if both else first_mass,
            )
        for start, share, sums, mass in ((0, near, first, first_mass), (s, far, second, second_mass)):
            for k in range(s):
                if mass[min(k, last)] > 0:
                    mean = share * sums[k] / mass[min(k, last)]
                    add_scaled(mapped, mapped.dtype.type(mean), weight[start + k])
        for k in range(s):
            rhs[k] += model.linear_share * (anchor[k] * mapped[k] - rhs[k])
    if len(model.defaults) and anchor[0] <= 0:
        copy(rhs, model.defaults[kind])
    for k in range(s):
        anchor[k] += 1


@leaf
def _add_prior(model: Constants, kind: int, guess: ndarray, rhs: ndarray, anchor: ndarray) -> None:
    pull = model.feature_pull / max(_length(guess) / model.lengths[kind], 1 / MAX_STRETCH)
    if len(model.encoder):
        _add_product(rhs, guess, model.encoder, pull)
    else:
        add_scaled(rhs, pull, guess)
    for k in range(len(anchor)):
        anchor[k] += model.feature_pull


@helper
def _solve(
    found: Surroundings, unknown: ndarray, a: ndarray, eta: float, zeta: float, anchor: ndarray, z: ndarray
) -> None:
    """Turn right-hand sides `z` into inverse(M_UU) z.

    Elimination keeps each row's sum in place of its diagonal (Grassmann, Taksar and Heyman 1985). Nothing
    is then subtracted from M, so weights of any range lose no digits.
    """
    rowptr, col, weight, size = found.rowptr, found.col, found.weight, len(unknown)
    coupling, excess = np.zeros((size, size), np.float64), np.empty(size)
    copy(excess, anchor)
    latest, earlier = np.empty(len(a), np.int64), np.empty((len(col), 2), np.int64)
    fill(latest, -1.0)
    for i, place in enumerate(unknown):
        for entry in range(rowptr[place], rowptr[place + 1]):
            relay, other = col[entry], latest[col[entry]]
            earlier[entry, 0], earlier[entry, 1], latest[relay] = other, i, entry
            while other >= 0:
                coupling[earlier[other, 1], i] += zeta * a[relay] ** 2 * weight[entry] * weight[other]
                other = earlier[other, 0]
    for j, place in enumerate(unknown):
        entry = latest[place]
        while entry >= 0:
            coupling[earlier[entry, 1], j] += eta * weight[entry]  # Only the upper triangle is read.
            entry = earlier[entry, 0]
    for i in range(size):
        pivot = excess[i]
        for j in range(i + 1, size):
            pivot += coupling[i, j]
        for j in range(i + 1, size):
            if coupling[i, j]:
                share = coupling[i, j] / pivot
                excess[j] += share * excess[i]
                add_scaled(coupling[j, j:], share, coupling[i, j:])
                add_scaled(z[j], share, z[i])
        excess[i] = pivot
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            if coupling[i, j]:
                add_scaled(z[i], coupling[i, j], z[j])
        for k in range(z.shape[1]):
            z[i, k] /= excess[i]


@leaf
def _place(model: Constants, kind: int, mass: float, z: ndarray, inner: ndarray, row: ndarray) -> float:
    """Make `row` of the state `z`, and return its relative length before the stretch."""
    for k in range(len(row)):
        row[k] = 0 if len(model.decoder) else z[k]
    _add_product(row, z, model.decoder, 1.0)
    fill(inner, 0.0)
    _add_product(inner, z, model.inner, 1.0)
    for k in range(len(inner)):
        inner[k] = max(inner[k], 0.01 * inner[k])
    _add_product(row, inner, model.outer, 1.0)
    relative, center = _length(row) / model.lengths[kind], model.centers[kind]
    law, edges = model.length_law[kind], max(mass / model.edge_weight, 1.0)
    factor = min(max(relative, 1e-30) ** -law[2], MAX_STRETCH)
    factor *= np.exp(law[0]) * edges ** law[1] * edges / (edges + law[3])
    for k in range(len(row)):
        row[k] = center[k] + factor * row[k]
    if model.unit_length:
        factor = 1 / max(_length(row), 1e-30)
        for k in range(len(row)):
            row[k] *= factor
    return relative


@leaf
def _put(
    model: Constants, kind: int, with_features: bool, row: ndarray, posterior: float, relative: float,
    pull: float, out: Rows, i: int,
) -> bool:  # fmt: skip
    """Write a row, and `calibration.signals` times their factors. Returns whether all is finite."""
    factors, doubt = model.factors[np.int64(with_features)], posterior * model.neighbour
    score = doubt / (1 + doubt) + max(1 - relative, 0.0)
    error = (
        factors[0] + factors[-2] * (posterior * pull) ** 2 + factors[-1] * min(max(relative - 1, 0.0), 10.0)
    )
    for k, knot in enumerate(KNOTS):
        error += factors[k + 1] * min(max(score - knot, 0.0), SPAN)
    copy(out.x[i], row)
    out.spread[0, i], out.spread[1, i] = error * model.lengths[kind] ** 2 / len(row), error
    return np.isfinite(_length(out.x[i]) + out.spread[1, i])


@leaf
def _mean(values: ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@kernel
def infer(store: Store, model: Constants, limit: int, task: Task, out: Rows) -> tuple[int, int]:
    """Returns how many nodes are unreached, or else `NOT_FINITE` or `TOO_MANY`, and what `explore` counts."""
    found, num_pairs = explore(store, task)
    ids, s, c, d = found.ids, store.channels, store.scales, out.x.shape[1]
    unknown, linked, size = np.empty(len(ids), np.int64), np.empty(len(ids), np.bool_), 0
    for place, hidden in enumerate(found.hidden):
        unknown[size], linked[place] = place, not hidden
        size += hidden
    if size > limit:
        return TOO_MANY, 0
    unknown = unknown[:size]
    sums, mass, total = np.empty((2 * size, s)), np.empty((2 * size, c)), np.empty((2, s + c))
    orders = Orders(sums[:size], mass[:size], sums[size:], mass[size:])
    partial, afresh = np.empty((2, s + c), out.x.dtype), len(task.chosen) > 0
    add_known(store, found, afresh, corrections(store, found), unknown, orders, partial, total, 0, size)
    add_unknown(found, unknown, np.empty(len(ids), np.int64), orders, total[0], 0, size)
    a, side = np.empty((len(ids), c)), np.empty(len(ids) if model.has_sides else 0)
    read_traits(store, found, a, side, 0, len(ids))
    _reach(found.rowptr, found.col, unknown, linked)
    if model.has_sides:
        _spread(found.rowptr, found.col, found.weight, unknown, side, np.empty(size))

    # Beside the states, an identity matrix turns into the posterior covariance.
    z, anchor, kinds = np.zeros((size, s + size), np.float64), np.empty((size, s)), np.empty(size, np.int64)
    row, with_features = np.empty(d), len(task.guesses) > 0 or store.totals[0].with_features > 0
    pull = np.zeros(size)
    for i in range(size):
        place = unknown[i]
        kinds[i], z[i, s + i] = np.int64(side[place] > 0) if len(side) and side[place] else POOLED, 1
        if model.has_types:
            new = ids[place] - store.totals[0].nodes
            kinds[i] = task.types[new] if new >= 0 else node_of(store, ids[place]).type
        _right_side(model, kinds[i], orders, i, partial[0, :s], z[i, :s], anchor[i])
        if with_features and read_guess(store, ids[place], task, row):
            _add_prior(model, kinds[i], row, z[i, :s], anchor[i])
            pull[i] = model.feature_pull

    # One system per column if they differ, and a last with their mean, which the variance takes.
    alike, own_a, own_anchor = 1.0 if model.neighbours_alike else 0.0, np.empty(len(ids)), np.empty(size)
    columns = np.empty((s if model.per_column else 0, size, 1))
    for k in range(len(columns)):
        for i in range(size):
            own_anchor[i], columns[k, i, 0] = anchor[i, k], z[i, k]
        if size == 1:
            columns[k, 0, 0] /= own_anchor[0]
            continue
        for place in range(len(ids)):
            own_a[place] = a[place, min(k, c - 1)]
        _solve(found, unknown, own_a, alike * model.eta[k], np.float64(model.zeta[k]), own_anchor, columns[k])
    for place in range(len(ids)):
        own_a[place] = _mean(a[place])
    for i in range(size):
        own_anchor[i] = _mean(anchor[i])
    _solve(found, unknown, own_a, alike * _mean(model.eta), _mean(model.zeta), own_anchor, z)

    inner, unreached = np.empty(model.inner.shape[1]), 0
    for i in range(len(out.x)):
        for k in range(len(columns)):
            z[i, k] = columns[k, i, 0]
        relative = _place(model, kinds[i], _mean(orders.first_mass[i]), z[i, :s], inner, row)
        out.reached[i], unreached = linked[i], unreached + (not linked[i])
        if not _put(model, kinds[i], with_features, row, z[i, s + i], relative, pull[i], out, i):
            return NOT_FINITE, 0
    return unreached, num_pairs


@kernel
def read_senders(
    store: Store, model: Constants, task: Task, rows: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """If each edge joins a new node to a trusted one: its centred row, receiver and w a, and the kinds.

    Otherwise, or if a new node has no edge, there are no kinds.
    """
    receiver, weight = np.empty(len(rows), np.int64), np.empty(len(rows))
    kinds, mass, vote = np.empty(task.num_new, np.int64), np.zeros(task.num_new), np.zeros(task.num_new)
    for edge in range(len(rows)):
        ends = task.edges[0, edge], task.edges[1, edge]
        receiver[edge] = i = max(ends) - task.first_id
        if i < 0 or min(ends) >= task.first_id:
            return receiver, weight, kinds[:0]
        part, row = locate(store, min(ends))
        node, own = store.nodes[part][row], store.numbers[part][row][store.channels + store.scales :]
        if node.removed or not node.known:
            return receiver, weight, kinds[:0]
        weight[edge] = own[0] * (task.weight[edge] if len(task.weight) else 1.0)
        mass[i], vote[i] = mass[i] + weight[edge], vote[i] - node.side
        copy(rows[edge, 0], own[1:])
        add_scaled(rows[edge, 0], -1.0, model.centers[node.type if model.has_types else POOLED])
    for i in range(len(kinds)):
        kinds[i] = task.types[i] if model.has_types else np.int64(vote[i] > 0) if vote[i] else POOLED
    return receiver, weight, kinds if mass.all() else kinds[:0]


@kernel
def finish(
    model: Constants, task: Task, with_features: bool, kinds: ndarray, receiver: ndarray, weight: ndarray,
    messages: ndarray, explained: ndarray, out: Rows,
) -> int:  # fmt: skip
    """`infer` for new nodes that nothing ties together, from centred messages. Returns 0 or `NOT_FINITE`."""
    sums, mass = np.zeros((2, len(kinds), messages.shape[1])), np.zeros((2, len(kinds), 1))
    orders = Orders(sums[0], mass[0], sums[1], mass[1])
    for edge, i in enumerate(receiver):
        add_scaled(orders.first[i], weight[edge], messages[edge])
        add_scaled(orders.first[i], weight[edge], model.centers[kinds[i]])
        orders.first_mass[i, 0] += weight[edge]
    work, inner = np.empty((4, messages.shape[1])), np.empty(model.inner.shape[1])
    z, anchor, row, mapped = work[0], work[1], work[2], work[3]
    for i, kind in enumerate(kinds):
        _right_side(model, kind, orders, i, mapped, z, anchor)
        pull = 0.0
        if len(task.guesses) and task.has_guess[i]:
            copy(row, task.guesses[i])
            _add_prior(model, kind, row, z, anchor)
            pull = model.feature_pull
        for k in range(len(z)):
            z[k] /= anchor[k]
        relative = _place(model, kind, mass[0, i, 0], z, inner, row)
        relative, out.reached[i] = explained[i] if len(explained) else relative, True
        if not _put(model, kind, with_features, row, 1 / anchor[0], relative, pull, out, i):
            return NOT_FINITE
    return 0


@kernel
def guess(
    features: ndarray, scale: ndarray, mean: ndarray, weight: ndarray, bias: ndarray, out: ndarray,
    has: ndarray,
) -> bool:  # fmt: skip
    """`FeaturePrior.forward` on dense rows; `mean` is empty for counts. Returns whether all are finite."""
    total = np.empty(len(bias))
    for i in range(len(features)):
        fill(total, 0.0)
        squares, has[i] = 0.0, False
        for j in range(len(scale)):
            if features[i, j] != 0 or len(mean):
                value = (features[i, j] - (mean[j] if len(mean) else 0.0)) * scale[j]
                squares, has[i] = squares + value**2, has[i] or features[i, j] != 0
                add_scaled(total, value, weight[j])
        if not np.isfinite(squares):
            return False
        length = 1.0 if len(mean) else np.sqrt(max(squares, 1e-200))
        for k in range(len(total)):
            out[i, k] = total[k] / length + bias[k]
    return True
