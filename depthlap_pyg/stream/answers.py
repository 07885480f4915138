"""From a batch, or from ids to refresh, to rows. Nothing here changes the stream.

A task takes the first of three paths that suits it. One kernel solves for a few unknown nodes exactly
(`direct`). Many are summed up by kernels and go to the model's solver (`indirect`). Where the stored sums do
not serve, the model predicts on a subgraph (`local`). A solver that does not finish raises an error.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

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
from . import indirect, local
from .adjacency import NO_EDGES, NO_IDS, EdgeList
from .arrivals import CPU, Arrivals
from .direct import DECLINED, NOT_FINITE
from .formulas import VARIANCE, Rows, regress
from .state import Guesses, State
from .store import ALL
from .surroundings import NAMES_REMOVED, SAMPLED, Task


class Answer(NamedTuple):
    """The rows of some nodes."""

    x: Tensor  # [nodes, d] Real, in the dtype of the caller's table.
    reached: ndarray  # [nodes] Whether a path leads to a trusted node.
    spread: Callable[[], ndarray]  # Gives [2, nodes]: the variances, and their shares of a typical row's.
    edges: EdgeList = NO_EDGES  # The batch's, as they are to be stored, if it is being added.

    def take(self, places: ndarray) -> "Answer":
        """Return the answer for the nodes at these places."""
        x = self.x[torch.from_numpy(places)]
        return Answer(x, self.reached[places], lambda: self.spread()[:, places])

    def to_bytes(self, number: np.dtype) -> ndarray:
        """Return a row of bytes for each node: its row, variance and whether it is reached, as `number`s."""
        columns = [self.x.double().numpy(), self.spread()[VARIANCE], self.reached]
        return np.column_stack(columns).astype(number).view(np.uint8)

    @classmethod
    def from_bytes(cls, state: State, data: ndarray) -> "Answer":
        """Undo `to_bytes`. The `spread` of the result has only the variances."""
        width = state.layout.width
        values = data.view(state.number).reshape(-1, width + 2)
        x = torch.from_numpy(values[:, :width].copy()).to(state.table_dtype)
        variance, reached = values[:, width:].T
        return cls(x, reached > 0, lambda: variance[None].copy())


# The rows, or a function that will solve for them without the store; how many of them are unreached, or
# `NOT_FINITE`; and the batch's edges.
_Reading = tuple[Rows | Callable[[], local.Solved], int, EdgeList]


def stored(state: State, ids: ndarray) -> Answer:
    """Return the rows that these nodes have now."""
    nodes = state.nodes(ids)
    kind_of_side = np.where(nodes["side"] == 0, POOLED, nodes["side"] > 0)
    kind = nodes["type"] if state.num_types else kind_of_side
    typical = state.typical_variance(torch.from_numpy(kind.astype(np.int64))).numpy()
    spread = np.stack([nodes["error"] * typical, nodes["error"]])
    return Answer(state.rows(ids), nodes["known"] > 0, lambda: spread)


def guessed(state: State, batch: Arrivals) -> Guesses:
    """Check the features of a batch, and return the rows that they suggest for its new nodes."""
    regression = state.kernels.regression
    if batch.features is None:
        if regression is not None and batch.num_new and state.uses_features():
            warn("The stream uses features and this batch has none, so its nodes get the graph alone.")
        return state.no_guesses
    if regression is not None:
        dense = _few_dense_rows(batch.features, len(regression.scale))
        if dense is not None:
            rows = np.empty((len(dense), state.layout.width), state.number)
            has_any = np.empty(len(dense), bool)
            is_finite = regress(dense, *regression, rows, has_any)
            if is_finite:
                return Guesses(rows, has_any)
    features = suitability.usable_features(state.predictor, Features.read(batch.features, CPU))
    if features is None or not batch.num_new:
        return state.no_guesses
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return state.guesses(features, torch.arange(batch.num_new, device=CPU))


def infer(state: State, batch: Arrivals, guesses: Guesses, commits: bool, chosen: ndarray = NO_IDS) -> Answer:
    """Return the rows of the `chosen` old nodes, which are sorted and distinct, and then of the new ones.

    If the batch `commits`, the caller must be the one thread that changes the stream.
    """
    uses_sums = state.averages and state.kernels.know_the_model
    room_for_edges = NO_EDGES
    if state.averages and (commits or not uses_sums):
        num_edges = batch.edges.shape[1]
        room_for_edges = EdgeList(np.empty((num_edges, 2), np.int64), np.empty(num_edges))
    task = local.task_of(state, batch, chosen, guesses, room_for_edges)
    if commits:
        rows, num_unreached, edges = _read(state, batch, task, commits)
    else:
        rows, num_unreached, edges = state.lock.shared(_read, state, batch, task, commits)

    spread: Callable[[], ndarray]
    if isinstance(rows, Rows):
        x = torch.from_numpy(rows.x)
        reached = rows.reached
        spread = rows.spread.view  # It is known already.
    else:
        x, reached, spread = rows()  # The slow part, which holds no change back.
        num_unreached = int((~reached).sum()) if _is_finite(x) else NOT_FINITE
    if x.dtype is not state.table_dtype:
        x = x.to(state.table_dtype)
        if not _is_finite(x):
            num_unreached = NOT_FINITE
    if num_unreached == NOT_FINITE:
        raise InputError(
            f"The new rows are not finite in {x.dtype}: edge_weight or the table's numbers are too large. "
            "Scale them down."
        )
    if num_unreached and uses_sums:  # On the other path, the model's own code has warned.
        _warn_unreached(state, task, reached)
    return Answer(x, reached, spread, edges)


def _read(state: State, batch: Arrivals, task: Task, commits: bool) -> _Reading:
    """Do all of a task that needs the store. A few rows are finished here, and others are left to solve."""
    kernels = state.kernels
    count = len(task.chosen) + task.num_new
    if count <= kernels.most_unknowns and kernels.know_the_model:
        x = np.empty((count, state.layout.width), state.number)
        rows = Rows(x, np.empty((2, count), state.number), np.empty(count, bool))
        if state.averages:
            outcome, num_pairs = kernels.infer(
                state.store, kernels.constants, kernels.most_unknowns, task, rows
            )
            if outcome != DECLINED:
                return rows, outcome, _edges_listed(state, batch, task, num_pairs) if num_pairs else NO_EDGES
        else:
            outcome = local.infer_apart(state, batch, task, rows)
            if outcome != DECLINED:
                return rows, outcome, batch.listed(state.num_nodes, state.rated) if commits else NO_EDGES

    found, num_pairs, corrections = indirect.survey(state.store, task)
    edges = _edges_listed(state, batch, task, num_pairs)
    if state.averages and kernels.know_the_model:
        evidence, row_of_unknown = indirect.evidence(state, task, found, corrections)
        return partial(_solve, state, evidence, row_of_unknown[:count]), 0, edges
    if state.averages:  # The second order needs the edges of the unknowns' neighbours too.
        inputs = local.subgraph(state, task, found.ids, edges, ALL)
    else:
        edges = batch.listed(state.num_nodes, state.rated)
        most_trusted = ALL if len(task.chosen) else SAMPLED
        inputs = local.subgraph(state, task, found.ids[found.hidden], edges, most_trusted)
    return partial(local.predict, state, inputs), 0, edges


def _edges_listed(state: State, batch: Arrivals, task: Task, num_pairs: int) -> EdgeList:
    """Return the edges that a kernel wrote to the task. If it met a removed node, raise `InputError`."""
    if num_pairs == NAMES_REMOVED:
        state.check_present(np.unique(batch.edges[batch.edges < batch.first_id]), "edge_index")
    return EdgeList(task.pairs[:num_pairs], task.pair_weights[:num_pairs])


def _solve(state: State, evidence: Evidence, wanted: ndarray) -> local.Solved:
    """Run the model's solver on the evidence, and return the `wanted` rows of its result."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        rows, uncertainty = state.predictor.infer(evidence)

    def spread() -> ndarray:
        variance = uncertainty.variance()
        return torch.stack([variance, variance / uncertainty.scale]).numpy().take(wanted, axis=1)

    # New nodes have the largest ids, so their rows are the last. A view of a few would keep all rows alive.
    start = len(rows) - len(wanted)
    if start < len(wanted) and np.array_equal(wanted, np.arange(start, len(rows))):
        x = rows[start:]
    else:
        x = rows[torch.from_numpy(wanted)]
    return x, evidence.region.reached().numpy()[wanted], spread


def _warn_unreached(state: State, task: Task, reached: ndarray) -> None:
    """Warn of the task's nodes that are not `reached`, and say how many of those their features placed."""
    chosen_has_guess = state.lock.shared(state.nodes, task.chosen)["has_guess"] > 0
    has_guess = np.append(chosen_has_guess, task.has_guess)  # It lacks the new nodes if none has features.
    by_features = has_guess & ~reached[: len(has_guess)]
    suitability.warn_unreached(int((~reached).sum()), len(reached), int(by_features.sum()))


def _is_finite(rows: Tensor) -> bool:
    # NaN and infinity both reach the extremes, which need no second table in memory.
    return not len(rows) or all(extreme.isfinite() for extreme in rows.aminmax())


def _few_dense_rows(features: object, width: int) -> ndarray | None:
    """Return features as a float64 array if they are a few dense rows of this width, and otherwise None."""
    if type(features) is Tensor:
        if not features.is_cpu or features.layout is not torch.strided or features.dtype is torch.bfloat16:
            return None
        features = features.numpy(force=True)
    if type(features) is not ndarray or features.shape[1:] != (width,) or features.dtype.kind not in "biuf":
        return None
    return np.array(features, np.float64, order="C") if len(features) <= covariance.PROBES else None
