"""Trying the candidates on held-out old nodes, and taking the simplest that none beats."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..utils.sampling import REGRESSION_ROWS, sample
from .candidates import BY_EDGES, BY_ROWS, CORRECTIONS, Candidate, Workshop, allowed, has_own_constants
from .examples import Examples
from .holdout import Holdout
from .losses import EdgeLoss, RowLoss, beats, margin, simplest
from .settings import Settings
from .sides import are_two_sides
from .training import train

_EXPLAINED = 1 / 3  # Below this loss on rows, nothing of another kind is tried.


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    held_out: Predictor  # Fitted without the held-out nodes, so that they can still measure it.
    refitted: Predictor | None = None
    scores: dict[str, float] = field(default_factory=dict)


def choose(
    plain: Predictor,
    table: OldRows,
    holdout: Holdout,
    settings: Settings,
    rng: dict[str, np.random.Generator],
) -> Choice:
    graph, averages = holdout.graph, plain.messages.averages
    kind = table.kind(torch.arange(graph.num_nodes, device=graph.device))
    two_sided = settings.may_map and averages and are_two_sides(graph, kind)
    if settings.linear_map == "fold_in" and not two_sided:
        raise InputError("linear_map='fold_in' needs two sides, with every edge across. Leave it out.")
    whole_map = settings.may_map and (table.node_type is not None if averages else holdout.decides)
    listed = CORRECTIONS if not averages else BY_EDGES if settings.linear_map == "fold_in" else BY_ROWS
    if plain.messages.is_exact or list(allowed(listed, settings, whole_map).values()) == [Candidate()]:
        return Choice(Candidate(), plain)

    ids = sample(table.known & (graph.rowptr.diff() > 0), REGRESSION_ROWS, rng["linear"])
    everyone = Workshop(plain, table, graph, settings, Examples.of(plain, table, graph, ids))
    others = replace(everyone, examples=everyone.examples.where(~torch.isin(ids, holdout.ids)))
    whole_map |= two_sided and has_own_constants(everyone.examples)
    if not holdout.decides:
        candidate = next(iter(allowed(listed, settings, whole_map).values()))
        return Choice(candidate, everyone.fitted(candidate))

    by_rows = RowLoss(holdout, table, plain)
    loss: Callable[[Predictor], Tensor] = by_rows
    if two_sided and float(by_rows(plain).mean()) > _EXPLAINED:
        by_edges = EdgeLoss(holdout, table, plain, rng["edges"])
        listed, loss = (BY_EDGES, by_edges) if by_edges.applies() else (listed, loss)
    listed = allowed(listed, settings, whole_map)
    tried = {candidate: others.fitted(candidate) for candidate in listed.values()}
    losses = {name: loss(tried[candidate]) for name, candidate in listed.items()}
    scores = {name: 1 - float(values.mean()) for name, values in losses.items()}

    rival = min(losses.values(), key=lambda values: float(values.mean()))
    starts = {name: values for name, values in losses.items() if not listed[name].length_law}
    may_train = settings.variant == "auto" and loss is by_rows and averages
    if may_train and starts and float(rival.mean()) > _EXPLAINED:
        start = listed[simplest(starts)]
        hopeless = _pace(by_rows, rival)
        full, steps = train(tried[start], table, holdout, settings, rng["full"], hopeless)
        values = by_rows(full)
        scores |= {"full": 1 - float(values.mean()), "steps": steps}
        if beats(values, rival):
            return Choice(start, full, None, scores)
    candidate = listed[simplest(losses)]
    return Choice(candidate, tried[candidate], everyone.fitted(candidate), scores)


def _pace(loss: RowLoss, rival: Tensor) -> Callable[[Predictor, int], bool]:
    """Whether training has fallen behind the pace for a win. Against a blind guess it gets all its time."""

    def hopeless(predictor: Predictor, step: int) -> bool:
        needed = margin(rival) * min(1, (step - 10) / 100)
        return float(rival.mean()) < 1 and float((rival - loss(predictor)).mean()) < needed

    return hopeless
