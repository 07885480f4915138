"""From a batch, or ids to refresh, to rows. Nothing here changes the stream."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.features import Features
from ..errors import InputError, warn
from ..inference import grown_table
from ..inference.evidence import Evidence
from ..nn import covariance
from . import direct, indirect
from .arrivals import CPU, NO_IDS, NO_WEIGHTS, Arrivals
from .lock import SharedLock
from .state import State
from .surroundings import NAMES_REMOVED

Guesses = tuple[ndarray, ndarray]  # What nodes' features suggest, and which nodes have any. Or both empty.

_NO_PAIRS = np.empty((0, 2), np.int64), NO_WEIGHTS
_DIRECT_PER_COLUMN = 16  # Unknown nodes, where each column has a system of its own.


class Answer(NamedTuple):
    x: Tensor
    reached: ndarray
    spread: Callable[[], ndarray]  # [2, nodes]: variances, and the same relative to a typical row's.
    pairs: tuple[ndarray, ...] = _NO_PAIRS  # The batch's edges as a `Change` has them, if it is committed.

    def settled(self) -> "Answer":
        """With the variance computed, once."""
        spread = self.spread()
        return Answer(self.x, self.reached, lambda: spread, self.pairs)

    def take(self, places: ndarray) -> "Answer":
        return Answer(
            self.x[torch.from_numpy(places)], self.reached[places], lambda: self.spread()[:, places]
        )


class Inference:
    def __init__(self, state: State, lock: SharedLock) -> None:
        self.state, self.lock, predictor = state, lock, state.predictor
        self.uses_sums = direct.applies(predictor)
        self._constants = direct.Constants.of(predictor, state.dtype) if self.uses_sums else None
        self._infer: Callable[..., Any] | None = None
        # Up to `PROBES` the iterative path's variance is exact too, so the two paths agree.
        self.direct_limit = _DIRECT_PER_COLUMN if predictor.per_column else covariance.PROBES
        self.no_guesses = np.empty((0, state.layout.width), state.number), np.empty(0, bool)
        self._prior, prior = None, predictor.prior
        if prior is not None:
            mean = NO_WEIGHTS if prior.column_mean is None else prior.column_mean.double().numpy()
            self._prior = (
                prior.column_scale.double().numpy(),
                mean,
                state.array(prior.weight),
                state.array(prior.bias),
            )

    def guesses(self, batch: Arrivals) -> Guesses:
        features, state = batch.features, self.state
        if features is None:
            if self._prior is not None and batch.num_new and state.with_features:
                warn("The stream uses features and this batch has none, so its nodes get the graph alone.")
            return self.no_guesses
        if self._prior is not None and (rows := _dense(features, len(self._prior[0]))) is not None:
            found = np.empty((len(rows), state.layout.width), state.number), np.empty(len(rows), bool)
            if direct.guess(rows, *self._prior, *found):
                return found
        usable = grown_table.usable_features(state.predictor, Features(features, CPU))
        if usable is None or not batch.num_new:
            return self.no_guesses
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return state.guesses(usable, torch.arange(batch.num_new, device=CPU))

    def run(self, batch: Arrivals, guesses: Guesses, commits: bool, chosen: ndarray = NO_IDS) -> Answer:
        """Infer a batch's nodes, or with an empty batch the `chosen` ones."""
        state = self.state
        found, unreached, with_features, pairs = (
            self._read(batch, guesses, commits, chosen)  # Nothing changes during the writer's own turn.
            if commits
            else self.lock.shared(self._read, batch, guesses, commits, chosen)
        )
        if unreached == direct.TOO_MANY:
            x, reached, spread = found()
            unreached = int((~reached).sum()) if _is_finite(x) else direct.NOT_FINITE
        else:
            x, reached, spread = found
        if x.dtype is not state.table_dtype:
            x = x.to(state.table_dtype)
            unreached = unreached if _is_finite(x) else direct.NOT_FINITE
        if unreached == direct.NOT_FINITE:
            raise InputError(
                f"The new rows are not finite in {x.dtype}: edge_weight or the table's numbers are too "
                "large. Scale them down."
            )
        if unreached and self.uses_sums:  # `predict` warns by itself.
            grown_table.warn_unreached(unreached, len(x), with_features)
        return Answer(x, reached, spread, pairs)

    def _read(
        self, batch: Arrivals, guesses: Guesses, commits: bool, chosen: ndarray
    ) -> tuple[Any, int, bool, tuple[ndarray, ...]]:
        """All that needs the store. It finds the rows, or for `TOO_MANY` a function that will."""
        state, count = self.state, batch.num_new + len(chosen)
        pairs: tuple[ndarray, ...] = _NO_PAIRS
        if commits or not self.uses_sums:
            pairs = np.empty((batch.edges.shape[1], 2), np.int64), np.empty(batch.edges.shape[1])
        task = (chosen, batch.num_new, batch.edges, batch.weight, batch.first_id, *pairs)
        with_features, unreached = len(guesses[0]) > 0 or state.with_features, direct.TOO_MANY
        if count <= self.direct_limit and self.uses_sums:
            rows, reached = np.empty((count, state.layout.width), state.number), np.empty(count, bool)
            spread = np.empty((2, count), state.number)
            given: Any = state.store, self._constants, self.direct_limit, *task, batch.types, *guesses
            unreached, num_pairs = (self._infer or self._bind)(*given, rows, spread, reached)
        if unreached == direct.TOO_MANY:
            found, num_pairs, unsummed = indirect.survey(state.store, *task)
        if num_pairs == NAMES_REMOVED:
            state.check_present(np.unique(batch.edges[batch.edges < batch.first_id]), "edge_index")
        if state.typed:
            pairs = batch.facts(state.num_nodes)
        elif pairs is not _NO_PAIRS:
            pairs = pairs[0][:num_pairs], pairs[1][:num_pairs]
        if unreached != direct.TOO_MANY:
            return (torch.from_numpy(rows), reached, lambda: spread), unreached, with_features, pairs
        if self.uses_sums:
            given = len(chosen) > 0, batch.types, guesses, with_features
            solve = partial(self._iterate, *indirect.evidence(state, found, unsummed, *given), count)
        else:
            given = pairs, batch.types, guesses if with_features else None
            solve = partial(indirect.predict, state, indirect.inputs(state, found, count, *given))
        return solve, unreached, with_features, pairs

    def _bind(self, *arguments: Any) -> Any:
        """Pick the kernel's machine code once. Numba would do so on each call, in the time that a node takes.

        So the types must never differ: each array is contiguous, and has the dtype of its empty stand-in.
        """
        self._infer = infer = direct.infer.compile(tuple(map(numba.typeof, arguments)))
        return infer(*arguments)

    def _iterate(
        self, evidence: Evidence, places: ndarray, count: int
    ) -> tuple[Tensor, ndarray, Callable[[], ndarray]]:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            rows, uncertainty = self.state.predictor.infer(evidence)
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
