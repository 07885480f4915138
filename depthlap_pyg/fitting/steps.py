"""The steps of `fit`, from checked inputs to a predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs
from ..errors import BlindFitWarning, InputError, warn
from ..inference.fitted_rows import OldRows, with_default
from ..inference.messages import kind_for
from ..inference.predictor import Predictor
from ..kernels.choice import count_work
from ..utils.progress import progress_bar
from . import start
from .features import fit_features
from .holdout import Holdout
from .losses import MARGIN, RowLoss, tells_apart
from .ratings import are_ratings
from .selection import choose
from .settings import Settings
from .sides import find_sides, loose_edges, with_stand_ins
from .training import train
from .trust import survey

# A generator for each, so that overriding one choice leaves the others' samples as they were.
_STAGES = ("encoder", "linear", "full", "features", "variance", "sides", "edges")
_PREDICTIONS_PER_FIT = 50
_STEPS, _QUIET_SECONDS = 5, 2  # Of the progress bar, which a quick fit does not show.


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    choices: dict[str, Any]
    scores: dict[str, float]


def fit(inputs: Inputs, settings: Settings) -> Fitted:
    inputs = inputs.meaning(are_ratings(inputs, settings))
    _check(inputs, settings)
    count_work(inputs.x.device.type, inputs.edges.index.size(1), _PREDICTIONS_PER_FIT)
    with progress_bar("fit", _STEPS, settings.progress, _QUIET_SECONDS) as bar:
        return _fit(inputs, settings, bar.update)


def _fit(inputs: Inputs, settings: Settings, step_done: Callable[[], object]) -> Fitted:
    rng, graph = np.random.default_rng(settings.seed), Graph.of(inputs.edges.detached(), inputs.num_nodes)
    inputs, stand_ins = with_stand_ins(inputs, graph, settings)
    if len(stand_ins) and settings.linear_map is None and settings.may_fold_in:
        settings = replace(settings, linear_map="fold_in")
    x, old = inputs.x.detach(), ~inputs.new
    graph, old = (graph if bool(old.all()) else graph.among(old)).first(len(x)), old[: len(x)]
    step_done()
    nodes, table, trust_isolated = survey(x, graph, old, inputs.trusted, settings, rng)
    nodes.signature[stand_ins] = torch.nan
    graph = graph if torch.equal(table.known, old) else graph.among(table.known)
    table = replace(table, node_type=inputs.node_type)
    if kind_for(inputs.edges).is_exact and (sides := find_sides(graph, table, settings, rng)):
        table, nodes.side, nodes.side_rule = (
            replace(table, side=sides[0]),
            with_default(sides[0], 0),
            sides[1],
        )
    plain = start.plain_predictor(nodes, table, graph, loose_edges(inputs), settings, rng)
    holdout = Holdout.draw(graph, table.known, rng)
    step_done()
    fitted = _improved(plain, table, holdout, inputs.features, settings, rng, step_done)
    step_done()
    return replace(fitted, choices=fitted.choices | {"trust_isolated": trust_isolated})


def _check(inputs: Inputs, settings: Settings) -> None:
    if settings.center_shift and inputs.features is not None and settings.feature_weight != 0:
        raise InputError("center_shift cannot go with features, which set the prior themselves. Drop one.")
    if inputs.node_type is not None and not (settings.may_map or inputs.edges.are_ratings):
        raise InputError("node_type needs the linear map. Drop variant='plain' or linear_share=0.")
    if inputs.edges.relation is not None and (name := settings.against_relations):
        raise InputError(f"{name}={getattr(settings, name)!r} cannot go with edge_type. Drop one.")


def _improved(
    plain: Predictor, table: OldRows, holdout: Holdout, features: Features | None, settings: Settings,
    seeded: np.random.Generator, step_done: Callable[[], object],
) -> Fitted:  # fmt: skip
    graph, rng = holdout.graph, dict(zip(_STAGES, seeded.spawn(len(_STAGES)), strict=True))
    if settings.latent_dim not in (None, plain.space.width):
        plain = start.with_encoder(plain, table, settings, rng["encoder"])
    sides = find_sides(graph, table, settings, rng["sides"]) if plain.messages.averages else None
    sided = table if sides is None else replace(table, side=sides[0])
    choice = choose(plain, sided, holdout, settings, rng)
    step_done()
    best, scores, ridge = choice.held_out, choice.scores, None
    if sides is not None and best.maps is not None:
        table, best.nodes.side, best.nodes.side_rule = sided, with_default(sides[0], 0), sides[1]
    # Reported before training moves them, so that the same keywords give the same fit.
    eta, zeta = float(best.conv.eta_start[0]), float(best.conv.zeta_start[0])
    if settings.variant == "full":
        best, scores["steps"] = train(best, table, holdout, settings, rng["full"])
        if holdout.decides:
            scores["full"] = 1 - float(RowLoss(holdout, table, best)(best).mean())
    is_blind = not _calibrate(best, table, holdout, None, rng["variance"])
    step_done()
    if features is not None:
        found = fit_features(best, features, RowLoss(holdout, table, best), settings, rng["features"])
        best, ridge, scores = found.held_out, found.ridge, scores | found.scores
        if found.prior is not None:
            is_blind &= not _calibrate(best, table, holdout, features, rng["variance"])
            best.prior = found.prior
    if is_blind:
        warn(
            "On held-out old nodes, no candidate beats a blind guess: the graph says nothing about the "
            "rows. Check that row i belongs to node i, and run evaluate before you use the new rows.",
            BlindFitWarning,
        )
    if choice.refitted is not None and settings.variant != "full":
        best = best.changed(maps=choice.refitted.maps, space=choice.refitted.space)
    choices = {
        "variant": "full" if best.latent else "linear" if best.maps else "plain",
        "ratings": best.ratings is not None,
        "eta": eta,
        "zeta": zeta,
        "degree_power": start.degree_power(graph, settings, plain.messages.averages),
        "center_shift": settings.center_shift or 0.0,
        **choice.candidate._asdict(),
        "neighbours_alike": best.recipe.neighbours_alike,
        "bipartite": best.nodes.side is not None,
        "unit_length": best.recipe.unit_length,
        "feature_weight": best.recipe.feature_weight,
        "feature_ridge": ridge,
    }
    return Fitted(best, choices, scores)


def _calibrate(
    predictor: Predictor,
    table: OldRows,
    holdout: Holdout,
    features: Features | None,
    rng: np.random.Generator,
) -> bool:
    """Fit the variance to the held-out errors. False if they show that the rows are no better than chance."""
    if not holdout.decides:
        return True
    count, signals, errors, found = len(holdout.ids), [], [], []
    for hidden in (holdout, holdout.deepened(rng)):
        rows, uncertainty = predictor.infer(hidden.evidence(predictor, table, features))
        error = (rows - table.rows(hidden.hidden)).double().square().mean(1) / uncertainty.scale
        signals.append(uncertainty.signals()[:count])
        errors.append(error[:count])
        found.append(rows[:count][holdout.reached])
    predictor.calibration.fit(features is not None, torch.cat(signals), torch.cat(errors))
    ids = holdout.ids[holdout.reached]
    is_close = float(errors[0][holdout.reached].mean()) < 1 - MARGIN
    return is_close or tells_apart(found[0], table.rows(ids), table.kind(ids))
