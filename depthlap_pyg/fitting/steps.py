"""The steps of `fit`, from checked inputs to a predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs
from ..errors import BlindFitWarning, InputError, warn
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.messages import kind_for
from ..inference.predictor import Predictor
from ..kernels.choice import count_work
from ..utils.progress import progress_bar
from . import start
from .features import fit_features
from .holdout import Holdout
from .losses import RowLoss
from .ratings import are_ratings
from .selection import choose
from .settings import Keyword, Settings
from .sides import find_sides, loose_edges, with_stand_ins
from .training import train
from .trust import survey
from .variance import calibrate

# A generator for each, so that overriding one choice leaves the others' samples as they were.
_STAGES = ("encoder", "linear", "full", "features", "variance", "sides", "edges")
_PREDICTIONS_PER_FIT = 50  # About as much work as a fit is, which counts towards compiling the kernels.
_STEPS = 5  # Of the progress bar.
_QUIET_SECONDS = 2  # A quicker fit shows no bar.


@dataclass(frozen=True)
class Fitted:
    """The outcome of `fit`."""

    predictor: Predictor
    choices: dict[str, Keyword]  # What was chosen, under the keywords of `DepthLap` that would set it.
    scores: dict[str, float]  # How each candidate did on held-out nodes.


def fit(inputs: Inputs, settings: Settings) -> Fitted:
    """Learn a predictor from the old rows of `inputs` and the edges among them."""
    inputs = inputs.meaning(are_ratings(inputs, settings))
    _check_keywords(inputs, settings)
    count_work(inputs.x.device.type, inputs.edges.index.size(1), _PREDICTIONS_PER_FIT)
    with progress_bar("fit", _STEPS, settings.progress, _QUIET_SECONDS) as bar:
        return _fit(inputs, settings, bar.update)


def _check_keywords(inputs: Inputs, settings: Settings) -> None:
    """Refuse keywords that cannot go with the features, node types or relations of `inputs`."""
    if settings.center_shift and inputs.features is not None and settings.feature_weight != 0:
        raise InputError("center_shift cannot go with features, which set the prior themselves. Drop one.")
    if inputs.node_type is not None and not (settings.may_map or inputs.edges.are_ratings):
        raise InputError("node_type needs the linear map. Drop variant='plain' or linear_share=0.")
    keyword = settings.against_relations
    if inputs.edges.relation is not None and keyword is not None:
        raise InputError(f"{keyword}={getattr(settings, keyword)!r} cannot go with edge_type. Drop one.")


def _fit(inputs: Inputs, settings: Settings, step_done: Callable[[], object]) -> Fitted:
    """Find the rows that are evidence, build the plain posterior on them, and then improve on it."""
    rng = np.random.default_rng(settings.seed)
    graph = Graph.of(inputs.edges.detached(), inputs.num_nodes)
    inputs, stand_ins = with_stand_ins(inputs, graph, settings)
    if len(stand_ins) and settings.linear_map is None and settings.may_fold_in:
        settings = replace(settings, linear_map="fold_in")
    x = inputs.x.detach()
    is_old = ~inputs.new
    if not bool(is_old.all()):
        graph = graph.among(is_old)
    graph = graph.first(len(x))
    is_old = is_old[: len(x)]
    step_done()

    nodes, table, trust_isolated = survey(x, graph, is_old, inputs.trusted, settings, rng)
    nodes.signature[stand_ins] = torch.nan  # They are no rows of the caller's table.
    if not torch.equal(table.known, is_old):
        graph = graph.among(table.known)
    table = replace(table, node_type=inputs.node_type)
    if kind_for(inputs.edges).is_exact:  # Ratings need each side's own prior from the start.
        sides = find_sides(graph, table, settings, rng)
        if sides is not None:
            table = _with_sides(table, nodes, *sides)
    plain = start.plain_predictor(nodes, table, graph, loose_edges(inputs), settings, rng)
    holdout = Holdout.draw(graph, table.known, rng)
    step_done()

    fitted = _improved(plain, table, holdout, inputs.features, settings, rng, step_done)
    step_done()
    return replace(fitted, choices=fitted.choices | {"trust_isolated": trust_isolated})


def _with_sides(table: OldRows, nodes: FittedRows, side: Tensor, side_rule: Tensor) -> OldRows:
    """Store each node's `side`, and the rule that guesses one, in `nodes`. Return `table` with the sides."""
    nodes.side = with_default(side, 0)
    nodes.side_rule = side_rule
    return replace(table, side=side)


def _improved(
    plain: Predictor,
    table: OldRows,
    holdout: Holdout,
    features: Features | None,
    settings: Settings,
    parent_rng: np.random.Generator,
    step_done: Callable[[], object],
) -> Fitted:
    """Choose a candidate on top of `plain`, train it if that is asked for, and add variance and features."""
    graph = holdout.graph
    rng = dict(zip(_STAGES, parent_rng.spawn(len(_STAGES)), strict=True))
    if settings.latent_dim not in (None, plain.space.width):
        plain = start.with_encoder(plain, table, settings, rng["encoder"])

    sides = find_sides(graph, table, settings, rng["sides"]) if plain.messages.averages else None
    table_to_try = table
    if sides is not None:
        side, _ = sides
        table_to_try = replace(table, side=side)
    choice = choose(plain, table_to_try, holdout, settings, rng)
    best = choice.held_out
    scores = dict(choice.scores)
    if sides is not None and best.maps is not None:  # Only a map tells the sides apart.
        table = _with_sides(table, best.nodes, *sides)
    step_done()

    # These are reported as they were before training, so that the same keywords give the same fit.
    eta = float(best.conv.eta_start[0])
    zeta = float(best.conv.zeta_start[0])
    if settings.variant == "full":
        best, steps = train(best, table, holdout, settings, rng["full"])
        scores["steps"] = steps
        if holdout.decides:
            loss = RowLoss(holdout, table, best)
            scores["full"] = 1 - float(loss(best).mean())
    beats_guessing = calibrate(best, table, holdout, None, rng["variance"])
    step_done()

    feature_ridge = None
    if features is not None:
        found = fit_features(best, features, RowLoss(holdout, table, best), settings, rng["features"])
        best = found.held_out
        feature_ridge = found.ridge
        scores |= found.scores
        if found.prior is not None:
            beats_guessing |= calibrate(best, table, holdout, features, rng["variance"])
            best.prior = found.prior
    if not beats_guessing:
        warn(
            "On held-out old nodes, no candidate beats a blind guess: the graph says nothing about the "
            "rows. Check that row i belongs to node i, and run evaluate before you use the new rows.",
            BlindFitWarning,
        )
    if choice.refitted is not None and settings.variant != "full":
        best = best.changed(maps=choice.refitted.maps, space=choice.refitted.space)

    choices: dict[str, Keyword] = {
        "variant": _variant_of(best),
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
        "feature_ridge": feature_ridge,
    }
    return Fitted(best, choices, scores)


def _variant_of(predictor: Predictor) -> str:
    """Return the value of the keyword `variant` that names a predictor with these parts."""
    if predictor.latent is not None:
        return "full"
    return "plain" if predictor.maps is None else "linear"
