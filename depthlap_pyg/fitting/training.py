"""Algorithm 2 of the paper: learn h, a, eta, zeta and g by hiding old nodes and predicting them.

h is a node's state and a its weight, eta and zeta weigh one step and two, and g turns a state into a row.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.region import Region
from ..errors import InputError, warn
from ..inference.evidence import Evidence
from ..inference.fitted_rows import OldRows
from ..inference.latent import Latent, Network
from ..inference.messages import Reader
from ..inference.predictor import Predictor
from ..utils.progress import progress_bar
from .episodes import Sampler
from .holdout import Holdout
from .settings import Settings

_STEPS_PER_CHECK = 10
_LEAST_PROGRESS = 0.002  # A smaller relative fall of the held-out error counts as none.
_TRAINING_TOL = 3e-3  # Sampling makes a step's gradient far noisier than this.
_MOST_DAMPING = 0.999  # At a = 0 the gradient vanishes, and the node could never return.


def train(
    start: Predictor,
    table: OldRows,
    holdout: Holdout,
    settings: Settings,
    rng: np.random.Generator,
    is_hopeless: Callable[[Predictor, int], bool] = lambda predictor, step: False,
) -> tuple[Predictor, int]:
    """Train the full model from `start`, on the known rows of `table` that are not held out.

    Returns the model as it was at the step with the least held-out error, and that step. Training ends early
    when patience runs out, or when `is_hopeless` says so of the model and the step.
    """
    predictor = _trainable(start, table, settings, rng)
    validates = holdout.decides and settings.patience is not None
    sampler = Sampler(holdout.graph, table.hiding(holdout.ids).known, rng)
    trainer = _Trainer(predictor, table, settings.learning_rate)

    def held_out_error() -> float:
        errors = _squared_errors(predictor, holdout.evidence(predictor, table), table.rows(holdout.ids))
        return float(errors[holdout.reached].mean())

    least_error = held_out_error() if validates else 0.0
    best = trainer.snapshot()
    best_step = 0
    max_steps = settings.max_steps if sampler and _may_train(settings) else 0
    with progress_bar("DepthLap", settings.max_steps, settings.progress) as bar:
        for step in range(1, max_steps + 1):
            trainer.step(sampler, settings.episodes_per_step)
            bar.update()
            if not validates:
                best_step = step
                continue
            if step % _STEPS_PER_CHECK and step < max_steps:
                continue
            error = held_out_error()
            bar.set_postfix(held_out_error=f"{error:.4f}", refresh=False)
            if error < least_error * (1 - _LEAST_PROGRESS):
                least_error = error
                best = trainer.snapshot()
                best_step = step
            if step - best_step >= (settings.patience or 0) or is_hopeless(predictor, step):
                break
    trainer.finish(best if validates else trainer.snapshot())
    return predictor, best_step


def _may_train(settings: Settings) -> bool:
    """Whether this process can take gradients. If not, warn, or refuse where training was asked for.

    Where an accelerator exists, torch forbids them in a process that was forked after its parent took any.
    """
    try:
        with torch.enable_grad():
            torch.zeros((), device="cpu", requires_grad=True).backward()
    except RuntimeError as error:
        cause = "torch forbids gradients in this forked worker"
        remedy = "Fit in the main process, or give the loader multiprocessing_context='spawn'."
        if settings.variant == "full":
            raise InputError(f"variant='full' must be trained, but {cause}. {remedy}") from error
        warn(f"The trained variant was not tried, since {cause}. {remedy}")
        return False
    return True


def _squared_errors(predictor: Predictor, evidence: Evidence, truth: Tensor) -> Tensor:
    """Return the mean squared error of each row inferred from `evidence`, against `truth` of [nodes, d].

    It is relative to the rows' own spread, and is taken before the stretch, which raises it on purpose.
    """
    rows, _ = predictor.infer(evidence, stretch=False)
    error = (rows - truth) / predictor.space.entry_size
    return error.square().mean(1)


class _Snapshot(NamedTuple):
    """The state of training after some step."""

    num_slots: int  # The rows of the per-node parameters that were in use.
    values: list[Tensor]  # Copies of the shared parameters, and then of those rows of the per-node ones.


class _Trainer:
    """Adam on a predictor, with sparse updates of its per-node parameters.

    A node gets a slot, which is a row of those parameters, when an episode first touches it.
    """

    def __init__(self, predictor: Predictor, table: OldRows, rate: float) -> None:
        assert predictor.latent is not None
        self.predictor = predictor
        self.latent = predictor.latent
        self.table = table
        self.num_slots = 1  # Slot 0 stands for all untouched nodes.

        layer = list(predictor.conv.parameters())
        network = [] if predictor.network is None else list(predictor.network.parameters())
        self.shared = [*layer, *network]
        self.per_node = list(self.latent.parameters())
        # eta and zeta move in logarithms and may have far to go; a network's weights are small numbers.
        groups = [{"params": layer, "lr": 5 * rate}, {"params": network, "lr": rate / 3}]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(groups)]
        if self.per_node:
            sparse_adam = torch.optim.SparseAdam(self.per_node, lr=rate)
            for values in self.per_node:  # Its own moments would take memory for every node at once.
                sparse_adam.state[values] = {
                    "step": 0,
                    "exp_avg": _lazy_zeros(len(values), values.size(1), like=values),
                    "exp_avg_sq": _lazy_zeros(len(values), values.size(1), like=values),
                }
            self.optimizers.append(sparse_adam)

        self.latent.sparse_gradients = True
        self.final_tol = predictor.conv.tol
        predictor.conv.tol = max(predictor.conv.tol, _TRAINING_TOL)

    def step(self, sampler: Sampler, num_episodes: int) -> None:
        """Draw so many neighbourhoods, and take one step on the error of their hidden nodes' rows."""
        graph, ids, hidden = sampler.draw(num_episodes)
        slots = self._assign_slots(ids)
        table = self.table.take(ids)
        reader = Reader(self.predictor, graph, table.hiding(hidden))
        with torch.enable_grad():
            evidence = self.predictor.evidence(reader, Region.of(graph, hidden))
            _squared_errors(self.predictor, evidence, table.rows(hidden)).mean().backward()
        with torch.device("cpu"):  # Adam counts its steps in a tensor on the default device.
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        if self.latent.damping is not None:
            self.latent.damping[slots] = self.latent.damping[slots].clamp(0, _MOST_DAMPING)

    def _assign_slots(self, ids: Tensor) -> Tensor:
        """Give a slot to each of the nodes `ids` that has none, and return the slots of the distinct ones."""
        ids = ids.unique()
        untouched = ids[self.latent.slot[ids] == 0]
        end = self.num_slots + len(untouched)
        self.latent.slot[untouched] = torch.arange(self.num_slots, end, device=ids.device)
        self.num_slots = end
        return self.latent.slot[ids]

    def snapshot(self) -> _Snapshot:
        in_use = [values[: self.num_slots] for values in self.per_node]
        return _Snapshot(self.num_slots, [value.detach().clone() for value in self.shared + in_use])

    def finish(self, snapshot: _Snapshot) -> None:
        """Put the predictor back to `snapshot`, without the unused slots, and make it ready to predict."""
        for parameter, value in zip(self.shared + self.per_node, snapshot.values, strict=True):
            parameter.data = value
        self.latent.slot.masked_fill_(self.latent.slot >= snapshot.num_slots, 0)
        self.latent.sparse_gradients = False
        self.predictor.conv.tol = self.final_tol


def _trainable(start: Predictor, table: OldRows, settings: Settings, rng: np.random.Generator) -> Predictor:
    """Return `start` with a layer of its own, and with h, a and g to learn, at values that change nothing."""
    like = start.space.centers
    latent_dim = start.conv.channels
    most_slots = len(table.x) + 1
    weights_per_node = latent_dim if settings.per_column else 1
    latent = Latent(
        slot=torch.zeros(most_slots, dtype=torch.long, device=like.device),
        shift=_lazy_zeros(most_slots, latent_dim, like) if settings.learn_latent else None,
        damping=_lazy_zeros(most_slots, weights_per_node, like) if settings.learn_node_weights else None,
        encoder=None if start.latent is None else start.latent.encoder,
        unit=start.space.entry_size,
    )
    network = _starting_network(start, settings, rng)
    return start.changed(conv=copy.deepcopy(start.conv), latent=latent, network=network)


def _starting_network(start: Predictor, settings: Settings, rng: np.random.Generator) -> Network | None:
    """Return the network from states to rows, with a hidden layer whose output starts at 0.

    It keeps any decoder that `start` has. Returns None if there is neither, so that a state is its row.
    """
    like = start.space.centers
    latent_dim = start.conv.channels
    hidden_units = settings.hidden_units
    weights = {}
    if start.network is not None:
        weights["decoder"] = start.network.decoder
    if hidden_units:
        inner = rng.standard_normal((latent_dim, hidden_units)) / latent_dim**0.5
        weights["inner"] = torch.from_numpy(inner).to(like)
        weights["outer"] = like.new_zeros(hidden_units, start.space.width)
        if not settings.center:  # On centred rows g(0) must stay 0: no evidence means the centre.
            weights["inner_bias"] = like.new_zeros(hidden_units)
            weights["outer_bias"] = like.new_zeros(start.space.width)
    return Network(unit=start.space.entry_size, **weights) if weights else None


def _lazy_zeros(rows: int, columns: int, like: Tensor) -> Tensor:
    """Return zeros with the dtype and device of `like`. On a CPU they take memory only where written."""
    if like.device.type != "cpu":
        return like.new_zeros(rows, columns)
    return torch.from_numpy(np.zeros((rows, columns), like.numpy(force=True).dtype))
