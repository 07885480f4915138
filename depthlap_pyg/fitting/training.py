"""Algorithm 2 of the paper: learn h, a, eta, zeta and g by hiding old nodes and predicting them."""

import copy
from collections.abc import Callable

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
    hopeless: Callable[[Predictor, int], bool] = lambda predictor, step: False,
) -> tuple[Predictor, int]:
    """The full model, trained from `start`, at the step with the least held-out error; and that step."""
    predictor = _trainable(start, table, settings, rng)
    validates = holdout.decides and settings.patience is not None
    sampler = Sampler(holdout.graph, table.hiding(holdout.ids).known, rng)
    trainer = _Trainer(predictor, table, settings.learning_rate)

    def held_out_error() -> float:
        evidence = holdout.evidence(predictor, table)
        return float(_squared_errors(predictor, evidence, table.rows(holdout.ids))[holdout.reached].mean())

    least = held_out_error() if validates else 0.0
    best, best_step = trainer.snapshot(), 0
    max_steps = settings.max_steps if sampler and _may_train(settings) else 0
    with progress_bar("DepthLap", settings.max_steps, settings.progress) as bar:
        for step in range(1, max_steps + 1):
            trainer.step(sampler, settings.episodes_per_step)
            bar.update()
            if step % _STEPS_PER_CHECK and step < settings.max_steps:
                continue
            if not validates:
                best_step = step
                continue
            error = held_out_error()
            bar.set_postfix(held_out_error=f"{error:.4f}", refresh=False)
            if error < least * (1 - _LEAST_PROGRESS):
                least, best, best_step = error, trainer.snapshot(), step
            if step - best_step >= (settings.patience or 0) or hopeless(predictor, step):
                break
    trainer.finish(best if validates else trainer.snapshot())
    return predictor, best_step


def _may_train(settings: Settings) -> bool:
    """Where an accelerator exists, torch forbids autograd in a process forked after its parent used it."""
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
    """Before the stretch, which raises it on purpose, and relative to the rows' own spread."""
    error = (predictor.infer(evidence, stretch=False)[0] - truth) / predictor.space.entry_size
    return error.square().mean(1)


class _Trainer:
    """Adam, with sparse updates of the per-node parameters. A node gets its row when first touched."""

    def __init__(self, predictor: Predictor, table: OldRows, rate: float) -> None:
        assert predictor.latent is not None
        self.predictor, self.latent, self.table, self.used = predictor, predictor.latent, table, 1
        self.per_node = list(self.latent.parameters())
        network = [] if predictor.network is None else list(predictor.network.parameters())
        self.shared = [*predictor.conv.parameters(), *network]
        # eta and zeta move in logarithms and may have far to go; a network's weights are small numbers.
        groups = [{"params": self.shared[:2], "lr": 5 * rate}, {"params": network, "lr": rate / 3}]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(groups)]
        if self.per_node:
            self.optimizers.append(torch.optim.SparseAdam(self.per_node, lr=rate))
        for values in self.per_node:
            moments = {
                name: _lazy_zeros(len(values), values.size(1), values) for name in ("exp_avg", "exp_avg_sq")
            }
            self.optimizers[-1].state[values] = {"step": 0, **moments}
        self.latent.sparse_gradients = True
        self.tol, predictor.conv.tol = predictor.conv.tol, max(predictor.conv.tol, _TRAINING_TOL)

    def step(self, sampler: Sampler, count: int) -> None:
        graph, ids, hidden = sampler.draw(count)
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
        ids = ids.unique()
        fresh = ids[self.latent.slot[ids] == 0]
        self.latent.slot[fresh] = torch.arange(self.used, self.used + len(fresh), device=ids.device)
        self.used += len(fresh)
        return self.latent.slot[ids]

    def snapshot(self) -> tuple[int, list[Tensor]]:
        values = [*self.shared, *(values[: self.used] for values in self.per_node)]
        return self.used, [value.detach().clone() for value in values]

    def finish(self, snapshot: tuple[int, list[Tensor]]) -> None:
        used, values = snapshot
        for parameter, value in zip([*self.shared, *self.per_node], values, strict=True):
            parameter.data = value
        self.latent.slot.masked_fill_(self.latent.slot >= used, 0)
        self.latent.sparse_gradients, self.predictor.conv.tol = False, self.tol


def _trainable(start: Predictor, table: OldRows, settings: Settings, rng: np.random.Generator) -> Predictor:
    """`start` with h, a and g added at values that change nothing."""
    like, unit = start.space.centers, start.space.entry_size
    s, d, hidden, rows = start.conv.channels, start.space.width, settings.hidden_units, len(table.x) + 1
    encoder, scales = None if start.latent is None else start.latent.encoder, s if settings.per_column else 1
    latent = Latent(
        slot=torch.zeros(rows, dtype=torch.long, device=like.device),
        shift=_lazy_zeros(rows, s, like=like) if settings.learn_latent else None,
        damping=_lazy_zeros(rows, scales, like) if settings.learn_node_weights else None,
        encoder=encoder,
        unit=unit.clone(),
    )
    weights = {} if start.network is None else {"decoder": start.network.decoder}
    if hidden:
        inner = torch.from_numpy(rng.standard_normal((s, hidden)) / s**0.5).to(like)
        weights |= {"inner": inner, "outer": like.new_zeros(hidden, d)}
    if hidden and not settings.center:  # On centred rows g(0) must stay 0: no evidence means the centre.
        weights |= {"inner_bias": like.new_zeros(hidden), "outer_bias": like.new_zeros(d)}
    network = Network(unit=unit.clone(), **weights) if weights else None
    return start.changed(conv=copy.deepcopy(start.conv), latent=latent, network=network)


def _lazy_zeros(rows: int, columns: int, like: Tensor) -> Tensor:
    """On a CPU, zeros that take memory only where they are written."""
    if like.device.type != "cpu":
        return like.new_zeros(rows, columns)
    return torch.from_numpy(np.zeros((rows, columns), like.numpy(force=True).dtype))
