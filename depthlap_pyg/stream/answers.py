"""From a batch, or ids to refresh, to rows. Nothing here changes the stream."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.features import Features
from ..errors import InputError, warn
from ..inference import suitability
from ..inference.evidence import Evidence
from ..inference.space import POOLED
from ..nn import covariance
from . import direct, indirect, local
from .arrivals import CPU, NO_IDS, Arrivals
from .local import NO_PAIRS
from .state import State
from .store import ALL
from .surroundings import NAMES_REMOVED, SAMPLED, Task

Guesses = tuple[ndarray, ndarray]  # What nodes' features suggest, and which nodes have any. Or both empty.


class Answer(NamedTuple):
    x: Tensor
    reached: ndarray
    spread: Callable[[], ndarray]  # As in `direct.Rows`.
    pairs: tuple[ndarray, ...] = NO_PAIRS  # The batch's edges as a `Change` has them, if it is committed.

    def settled(self) -> "Answer":
        """With the variance computed, once."""
        spread = self.spread()
        return Answer(self.x, self.reached, lambda: spread, self.pairs)

    def take(self, places: ndarray) -> "Answer":
        x = self.x[torch.from_numpy(places)]
        return Answer(x, self.reached[places], lambda: self.spread()[:, places])


def stored(state: State, ids: ndarray) -> Answer:
    """The rows that these nodes have now."""
    nodes = state.nodes(ids)
    kind = nodes["type"] if state.num_types else np.where(nodes["side"], nodes["side"] > 0, POOLED)
    variance = nodes["error"] * state.typical_variance(torch.from_numpy(kind.astype(np.int64))).numpy()
    return Answer(state.rows(ids), nodes["known"] > 0, lambda: np.stack([variance, nodes["error"]]))


def guessed(state: State, batch: Arrivals) -> Guesses:
    features, prior = batch.features, state.kernels.prior
    if features is None:
        if prior is not None and batch.num_new and state.uses_features():
            warn("The stream uses features and this batch has none, so its nodes get the graph alone.")
        return state.no_guesses
    if prior is not None and (rows := _dense(features, len(prior[0]))) is not None:
        found = np.empty((len(rows), state.layout.width), state.number), np.empty(len(rows), bool)
        if direct.guess(rows, *prior, *found):
            return found
    usable = suitability.usable_features(state.predictor, Features(features, CPU))
    if usable is None or not batch.num_new:
        return state.no_guesses
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return state.guesses(usable, torch.arange(batch.num_new, device=CPU))


def infer(state: State, batch: Arrivals, guesses: Guesses, commits: bool, chosen: ndarray = NO_IDS) -> Answer:
    """The rows of the `chosen` old nodes, which are sorted and distinct, and then those of the new ones."""
    pairs, uses_sums = NO_PAIRS, state.averages and state.kernels.apply
    if state.averages and (commits or not uses_sums):
        pairs = np.empty((batch.edges.shape[1], 2), np.int64), np.empty(batch.edges.shape[1])
    task = local.task_of(state, batch, chosen, guesses, pairs)
    if commits:  # Nothing changes during the writer's own turn.
        found, unreached, listed = _read(state, batch, task, commits)
    else:
        found, unreached, listed = state.lock.shared(_read, state, batch, task, commits)
    if unreached == direct.TOO_MANY:
        x, reached, spread = found()
        unreached = int((~reached).sum()) if _is_finite(x) else direct.NOT_FINITE
    else:
        x, reached, spread = torch.from_numpy(found.x), found.reached, lambda: found.spread
    if x.dtype is not state.table_dtype:
        x = x.to(state.table_dtype)
        unreached = unreached if _is_finite(x) else direct.NOT_FINITE
    if unreached == direct.NOT_FINITE:
        raise InputError(
            f"The new rows are not finite in {x.dtype}: edge_weight or the table's numbers are too large. "
            "Scale them down."
        )
    if unreached and uses_sums:  # `predict` warns by itself.
        has_guess = np.append(state.lock.shared(state.nodes, chosen)["has_guess"] > 0, task.has_guess)
        suitability.warn_unreached(unreached, len(x), int((has_guess & ~reached[: len(has_guess)]).sum()))
    return Answer(x, reached, spread, listed)


def _read(state: State, batch: Arrivals, task: Task, commits: bool) -> tuple[Any, int, tuple[ndarray, ...]]:
    """All that needs the store. It finds the rows, or for `TOO_MANY` a function that will."""
    count, kernels, unreached, num_pairs = len(task.chosen) + task.num_new, state.kernels, direct.TOO_MANY, 0
    if count <= kernels.limit and kernels.apply:
        x, spread = np.empty((count, state.layout.width), state.number), np.empty((2, count), state.number)
        rows = direct.Rows(x, spread, np.empty(count, bool))
        if state.averages:
            unreached, num_pairs = kernels.infer(state.store, kernels.constants, kernels.limit, task, rows)
        else:
            unreached = local.alone(state, batch, task, rows)
    if unreached == direct.TOO_MANY:
        found, num_pairs, unsummed = indirect.survey(state.store, task)
    if num_pairs == NAMES_REMOVED:
        state.check_present(np.unique(batch.edges[batch.edges < batch.first_id]), "edge_index")
    pairs: tuple[ndarray, ...] = (
        (task.pairs[:num_pairs], task.pair_weights[:num_pairs]) if num_pairs else NO_PAIRS
    )
    if not state.averages and (commits or unreached == direct.TOO_MANY):
        pairs = batch.listed(state.num_nodes, state.rated)
    if unreached != direct.TOO_MANY:
        return rows, unreached, pairs
    if state.averages and kernels.apply:
        solve = partial(_iterate, state, *indirect.evidence(state, task, found, unsummed), count)
    else:
        near = found.ids if state.averages else found.ids[found.hidden]  # Only averages have a second order.
        most = ALL if state.averages or len(task.chosen) else SAMPLED
        solve = partial(local.predict, state, local.inputs(state, task, near, pairs, most))
    return solve, unreached, pairs


def _iterate(state: State, evidence: Evidence, places: ndarray, count: int) -> tuple[Tensor, ndarray, Any]:
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        rows, uncertainty = state.predictor.infer(evidence)
    places = places[:count]

    def spread() -> ndarray:
        variance = uncertainty.variance()
        return torch.stack([variance, variance / uncertainty.scale]).numpy().take(places, axis=1)

    # New nodes have the largest ids, so their rows are the last, and need no copy unless they are few.
    last = 2 * count > len(rows) and np.array_equal(places, np.arange(len(rows) - count, len(rows)))
    x = rows[len(rows) - count :] if last else rows[torch.from_numpy(places)]
    return x, evidence.region.reached().numpy()[places], spread


def _is_finite(rows: Tensor) -> bool:
    return not len(rows) or all(extreme.isfinite() for extreme in rows.aminmax())


def _dense(features: Any, width: int) -> ndarray | None:
    """A few dense rows of the right width as an array; None for what is better left to `Features`."""
    if type(features) is Tensor and features.is_cpu and features.layout is torch.strided:
        features = None if features.dtype is torch.bfloat16 else features.numpy(force=True)
    if type(features) is not ndarray or features.shape[1:] != (width,) or features.dtype.kind not in "biuf":
        return None
    return np.array(features, np.float64, order="C") if len(features) <= covariance.PROBES else None
