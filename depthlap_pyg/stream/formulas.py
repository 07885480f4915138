"""The model's formulas for one node, as compiled code. Their plain twin is `Predictor.infer`.

A torch operation costs as much as a whole node does here, which is why the formulas stand a second time.
The tests hold the two equal on every variant of the model. A row has d columns, and a state s. A node's
`kind` is its type or side, and its *anchor* is what ties it to the prior and to trusted nodes.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..inference.calibration import KNOTS, SPAN
from ..inference.maps import BOTH, FIRST_ONLY, SECOND_ONLY
from ..inference.space import MAX_STRETCH
from ..kernels.compiler import kernel, leaf
from .constants import Constants
from .orders import Orders
from .store import add_scaled, copy, fill

_TINY = 1e-30  # In place of a length or a mass of 0.
_LEAK = 0.01  # The slope of the network's activation below 0.
_MOST_EXCESS_LENGTH = 10.0  # The cap on the variance's term for a row that is longer than typical.

# The columns of `Constants.length_law`.
_LOG_GAIN = 0
_POWER_OF_EDGES = 1
_POWER_OF_LENGTH = 2
_HALFWAY_EDGES = 3

# The entries of a row of `Constants.factors`.
_CONSTANT = 0
_FIRST_KNOT = 1
_FROM_FEATURES = -2
_EXCESS_LENGTH = -1

# The rows of `Rows.spread`.
VARIANCE = 0
RELATIVE_VARIANCE = 1  # As a share of a typical row's.


class Rows(NamedTuple):
    """The arrays that receive a prediction."""

    x: ndarray  # [nodes, d]
    spread: ndarray  # [2, nodes] The `VARIANCE` and the `RELATIVE_VARIANCE`.
    reached: ndarray  # [nodes] Whether a path leads to a trusted node.


@leaf
def _length(values: ndarray) -> float:
    total = 0.0
    for value in values:
        total += np.float64(value) ** 2
    return np.sqrt(total)


@leaf
def mean(values: ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@leaf
def _add_product(out: ndarray, values: ndarray, matrix: ndarray, scale: float) -> None:
    """Add `scale * values @ matrix` to `out`. A row of `matrix` past the last value is a bias."""
    for j in range(len(matrix)):
        value = values[j] if j < len(values) else 1.0
        add_scaled(out, scale * value, matrix[j])


@leaf
def _add_mapped_mean(mapped: ndarray, share: float, sums: ndarray, mass: ndarray, weight: ndarray) -> None:
    """Add `share * (sums / mass) @ weight` to `mapped`. `mass` is one number, or one for each column."""
    last = len(mass) - 1
    for k in range(len(sums)):
        column_mass = mass[min(k, last)]
        if column_mass > 0:
            add_scaled(mapped, mapped.dtype.type(share * sums[k] / column_mass), weight[k])


@leaf
def _map_means(model: Constants, kind: int, orders: Orders, i: int, mapped: ndarray) -> None:
    """Set `mapped`, which is [s], to what the linear maps make of node i's two means in `orders`."""
    first = orders.first[i]
    first_mass = orders.first_mass[i]
    second = orders.second[i]
    second_mass = orders.second_mass[i]
    has_second = second_mass[0] > 0 and model.zeta[0] > 0
    if first_mass[0] <= 0:
        pattern = SECOND_ONLY
    elif has_second:
        pattern = BOTH
    else:
        pattern = FIRST_ONLY

    first_share = 1.0
    second_share = 1.0
    if len(model.halfway):  # More edges favour the first mean.
        first_share = first_mass[0] / max(first_mass[0] + model.halfway[kind], _TINY)
        second_share = 1 - first_share
        if not has_second:
            second = first
            second_mass = first_mass

    weight = model.map_weight[kind, pattern]
    copy(mapped, model.map_bias[kind, pattern])
    _add_mapped_mean(mapped, first_share, first, first_mass, weight[: len(first)])
    _add_mapped_mean(mapped, second_share, second, second_mass, weight[len(first) :])


@leaf
def set_right_side(
    model: Constants, kind: int, orders: Orders, i: int, scratch: ndarray, rhs: ndarray, anchor: ndarray
) -> None:
    """Set `rhs` and `anchor` for the node in row i of `orders`. Both are [s], and so is `scratch`.

    If nothing ties the node to another unknown one, its centred state is `rhs / anchor`.
    """
    first_mass = orders.first_mass[i]
    second_mass = orders.second_mass[i]
    last = len(first_mass) - 1  # A mass is one number, or one for each column.
    for k in range(len(rhs)):
        anchor[k] = model.eta[k] * first_mass[min(k, last)] + model.zeta[k] * second_mass[min(k, last)]

    first = orders.first[i]
    second = orders.second[i]
    center = model.encoded_centers[kind]
    for k in range(len(rhs)):
        rhs[k] = model.eta[k] * first[k] + model.zeta[k] * second[k] - anchor[k] * center[k]
    if len(model.map_bias):
        _map_means(model, kind, orders, i, scratch)
        for k in range(len(rhs)):
            rhs[k] += model.linear_share * (anchor[k] * scratch[k] - rhs[k])
    if len(model.defaults) and anchor[0] <= 0:
        copy(rhs, model.defaults[kind])
    for k in range(len(rhs)):
        anchor[k] += 1  # The prior's own precision.


@leaf
def add_guess(model: Constants, kind: int, guess: ndarray, rhs: ndarray, anchor: ndarray) -> None:
    """Let `guess`, the centred row [d] that a node's features suggest, pull on its `rhs` and `anchor` [s]."""
    relative_length = max(_length(guess) / model.lengths[kind], 1 / MAX_STRETCH)
    pull = model.feature_pull / relative_length
    if len(model.encoder):
        _add_product(rhs, guess, model.encoder, pull)
    else:
        add_scaled(rhs, pull, guess)
    for k in range(len(anchor)):
        anchor[k] += model.feature_pull


@leaf
def _dot(left: ndarray, right: ndarray) -> float:
    total = 0.0
    for k in range(len(left)):
        total += np.float64(left[k]) * right[k]
    return total


@leaf
def _normalise(model: Constants, row: ndarray) -> None:
    """Scale `row` to length 1, if the model's rows have that length."""
    if model.unit_length:
        factor = 1 / max(_length(row), _TINY)
        for k in range(len(row)):
            row[k] *= factor


@leaf
def _stand_back(model: Constants, row: ndarray) -> None:
    """Move `row` [d] as `StepBack` does. The directions are orthonormal, so they can be taken one by one."""
    directions = model.step_directions
    if len(model.step_center):
        for j in range(len(directions)):
            offset = _dot(row, directions[j]) - _dot(model.step_center, directions[j])
            add_scaled(row, -model.step_size * offset, directions[j])
        return

    square_outside = _dot(row, row)
    for j in range(len(directions)):
        square_outside -= _dot(row, directions[j]) ** 2
    length_outside = max(np.sqrt(max(square_outside, 0.0)), _TINY)
    planes = len(model.step_angles)
    step = model.step_size / np.sqrt(planes)
    for j in range(planes):
        angle = _dot(row, model.step_angles[j]) / length_outside
        add_scaled(row, step * np.cos(angle), directions[j])
        add_scaled(row, step * np.sin(angle), directions[planes + j])


@leaf
def decode(model: Constants, kind: int, mass: float, state: ndarray, hidden: ndarray, row: ndarray) -> float:
    """Set `row` [d] from a centred `state` [s], and return its relative length before it was stretched.

    `mass` is the weight of the node's edges to trusted nodes. `hidden` is scratch for the network's units.
    """
    for k in range(len(row)):
        row[k] = 0 if len(model.decoder) else state[k]
    _add_product(row, state, model.decoder, 1.0)
    fill(hidden, 0.0)
    _add_product(hidden, state, model.inner, 1.0)
    for k in range(len(hidden)):
        hidden[k] = max(hidden[k], _LEAK * hidden[k])
    _add_product(row, hidden, model.outer, 1.0)

    relative_length = _length(row) / model.lengths[kind]
    law = model.length_law[kind]
    edges = max(mass / model.edge_weight, 1.0)
    factor = min(max(relative_length, _TINY) ** -law[_POWER_OF_LENGTH], MAX_STRETCH)
    factor *= np.exp(law[_LOG_GAIN]) * edges ** law[_POWER_OF_EDGES] * edges / (edges + law[_HALFWAY_EDGES])
    center = model.centers[kind]
    for k in range(len(row)):
        row[k] = center[k] + factor * row[k]
    _normalise(model, row)
    if len(model.step_directions):
        _stand_back(model, row)
        _normalise(model, row)
    return relative_length


@leaf
def relative_variance(
    model: Constants, with_features: bool, posterior: float, relative_length: float, feature_pull: float
) -> float:
    """Return a row's expected squared error as a share of a typical row's, by the fitted variance curve.

    `posterior` is the node's posterior variance, and `feature_pull` what features added to its precision.
    """
    factors = model.factors[np.int64(with_features)]
    doubt = posterior * model.neighbour
    score = doubt / (1 + doubt) + max(1 - relative_length, 0.0)
    from_features = (posterior * feature_pull) ** 2
    excess = min(max(relative_length - 1, 0.0), _MOST_EXCESS_LENGTH)
    error = factors[_CONSTANT] + factors[_FROM_FEATURES] * from_features + factors[_EXCESS_LENGTH] * excess
    for k, knot in enumerate(KNOTS):
        error += factors[_FIRST_KNOT + k] * min(max(score - knot, 0.0), SPAN)
    return error


@leaf
def put(model: Constants, kind: int, row: ndarray, error: float, out: Rows, i: int) -> bool:
    """Write a row and its relative variance `error` as node i of `out`. Return whether both are finite."""
    copy(out.x[i], row)
    out.spread[VARIANCE, i] = error * model.lengths[kind] ** 2 / len(row)
    out.spread[RELATIVE_VARIANCE, i] = error
    return np.isfinite(_length(out.x[i]) + out.spread[RELATIVE_VARIANCE, i])


@kernel
def regress(
    features: ndarray,
    scale: ndarray,
    offset: ndarray,
    weight: ndarray,
    bias: ndarray,
    guesses: ndarray,
    has_guess: ndarray,
) -> bool:
    """Set `guesses` [n, d] from dense `features` [n, F], and mark in `has_guess` the rows that are not zero.

    A guess is `((features - offset) * scale) @ weight + bias`. An empty `offset` stands for counts, whose
    scaled rows are brought to length 1 instead. Return False if a feature is not finite. The plain twin is
    `FeaturePrior.forward`.
    """
    is_centred = len(offset) > 0
    total = np.empty(len(bias))
    for i in range(len(features)):
        fill(total, 0.0)
        squares = 0.0
        has_guess[i] = False
        for j in range(len(scale)):
            if features[i, j] != 0:
                has_guess[i] = True
            elif not is_centred:
                continue
            centred = features[i, j] - offset[j] if is_centred else features[i, j]
            value = centred * scale[j]
            squares += value**2
            add_scaled(total, value, weight[j])
        if not np.isfinite(squares):
            return False
        length = 1.0 if is_centred else np.sqrt(max(squares, 1e-200))
        for k in range(len(total)):
            guesses[i, k] = total[k] / length + bias[k]
    return True
