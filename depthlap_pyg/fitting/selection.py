"""Trying the candidates on held-out old nodes, and taking the simplest that none beats."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..errors import ConvergenceError, InputError
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..utils.sampling import REGRESSION_ROWS, sample
from .candidates import (
    BY_EDGES,
    BY_ROWS,
    CORRECTIONS,
    PLAIN,
    Candidate,
    CandidateFitter,
    allowed,
    has_own_constants,
)
from .examples import Examples
from .holdout import Holdout
from .links import LinkTest, share_that_keeps_links
from .losses import EdgeLoss, RowLoss, beats, margin, simplest
from .settings import Settings
from .sides import are_two_sides
from .training import train

_EXPLAINED = 1 / 3  # Below this loss on rows, neither another loss nor training is tried.
# Training may gain nothing in its first steps, and must then gain the whole margin within so many more.
_STEPS_OF_GRACE = 10
_STEPS_TO_WIN = 100


@dataclass(frozen=True)
class Choice:
    """The candidate that was chosen, and its predictors."""

    candidate: Candidate
    held_out: Predictor  # Fitted without the held-out nodes, so that they can still measure it.
    refitted: Predictor | None = None  # Fitted on them too, if that makes a difference.
    scores: dict[str, float] = field(default_factory=dict)  # 1 less each candidate's mean loss.


def choose(
    plain: Predictor,
    table: OldRows,
    holdout: Holdout,
    settings: Settings,
    rng: dict[str, np.random.Generator],
) -> Choice:
    """Fit the candidates that `settings` allows on top of `plain`, and choose one on the held-out nodes.

    `rng` has a generator for each stage of the fit.
    """
    graph = holdout.graph
    averages = plain.messages.averages
    kind = table.kind(torch.arange(graph.num_nodes, device=graph.device))
    two_sided = settings.may_map and averages and are_two_sides(graph, kind)
    if settings.linear_map == "fold_in" and not two_sided:
        raise InputError("linear_map='fold_in' needs two sides, with every edge across. Leave it out.")

    if averages:
        candidates = BY_EDGES if settings.linear_map == "fold_in" else BY_ROWS
        # Each type may lie in a basis of its own, so averaging across types is not safe.
        whole_map = settings.may_map and table.node_type is not None
    else:
        candidates = CORRECTIONS
        whole_map = settings.may_map and holdout.decides
    if plain.messages.is_exact or list(allowed(candidates, settings, whole_map).values()) == [PLAIN]:
        return Choice(PLAIN, plain)

    ids = sample(table.known & (graph.rowptr.diff() > 0), REGRESSION_ROWS, rng["linear"])
    examples = Examples.of(plain, table, graph, ids)
    on_all_nodes = CandidateFitter(plain, table, graph, settings, examples)
    if two_sided and has_own_constants(examples):
        whole_map = True
    if not holdout.decides:
        first = next(iter(allowed(candidates, settings, whole_map).values()))
        return Choice(first, on_all_nodes.fitted(first))

    row_loss = RowLoss(holdout, table, plain)
    loss: Callable[[Predictor], Tensor] = row_loss
    if two_sided and float(row_loss(plain).mean()) > _EXPLAINED:
        edge_loss = EdgeLoss(holdout, table, plain, rng["edges"])
        if edge_loss.applies():
            candidates = BY_EDGES
            loss = edge_loss

    candidates = allowed(candidates, settings, whole_map)
    without_holdout = replace(on_all_nodes, examples=examples.where(~torch.isin(ids, holdout.ids)))
    predictors = {name: without_holdout.fitted(candidate) for name, candidate in candidates.items()}
    losses = {name: loss(predictor) for name, predictor in predictors.items()}
    scores = {name: 1 - float(values.mean()) for name, values in losses.items()}

    least_loss = min(losses.values(), key=lambda values: float(values.mean()))
    trainable = {name: values for name, values in losses.items() if not candidates[name].length_law}
    may_train = settings.variant == "auto" and loss is row_loss and averages
    if may_train and trainable and float(least_loss.mean()) > _EXPLAINED:
        name = simplest(trainable)
        is_hopeless = _is_behind_pace(row_loss, least_loss)
        with suppress(ConvergenceError):  # Training may drift to where a solve is too hard. It then loses.
            trained, steps = train(predictors[name], table, holdout, settings, rng["full"], is_hopeless)
            trained_loss = row_loss(trained)
            scores["full"] = 1 - float(trained_loss.mean())
            scores["steps"] = steps
            if beats(trained_loss, least_loss):
                return Choice(candidates[name], trained, None, scores)

    name = simplest(losses)
    candidate = candidates[name]
    held_out = predictors[name]
    share_is_open = settings.variant == "auto" and not settings.must_map
    if candidate.linear_map == "mean" and share_is_open and averages and kind is None:
        share = _share_for_links(candidate, without_holdout, holdout, rng["edges"])
        if share != candidate.linear_share:
            candidate = candidate._replace(linear_share=share)
            held_out = without_holdout.fitted(candidate)
            if settings.stretch is None and held_out.recipe.stretch and not candidate.length_law:
                # A blend of two directions is shorter than either, and that is no sign of doubt.
                held_out = held_out.changed(replace(held_out.recipe, stretch=1.0))
    return Choice(candidate, held_out, on_all_nodes.fitted(candidate), scores)


def _share_for_links(
    candidate: Candidate, fitter: CandidateFitter, holdout: Holdout, rng: np.random.Generator
) -> float:
    """Return the share of the candidate's map, lowered if it would cost the held-out nodes their links."""

    def with_share(share: float) -> Predictor:
        # Lengths do not matter to a cosine, so no length law is fitted.
        return fitter.fitted(Candidate(candidate.linear_map, share))

    test = LinkTest(holdout, fitter.table, fitter.plain, rng)
    return share_that_keeps_links(test, fitter.plain, with_share, candidate.linear_share)


def _is_behind_pace(loss: RowLoss, loss_to_beat: Tensor) -> Callable[[Predictor, int], bool]:
    """Return a test of whether a predictor, after so many steps of training, is too far from a win.

    Where the loss to beat is that of a blind guess, training gets all its time.
    """

    def is_behind(predictor: Predictor, step: int) -> bool:
        if float(loss_to_beat.mean()) >= 1:
            return False
        needed = margin(loss_to_beat) * min(1, (step - _STEPS_OF_GRACE) / _STEPS_TO_WIN)
        return float((loss_to_beat - loss(predictor)).mean()) < needed

    return is_behind
