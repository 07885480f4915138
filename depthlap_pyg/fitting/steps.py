"""The steps of `fit`, from checked inputs to a predictor."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.embedded_graph import EmbeddedGraph
from ..data.features import Features
from ..data.graph import Graph
from ..errors import ConvergenceError, InputError
from ..inference.calibration import ANY_WEIGHT
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.messages import kind_for
from ..inference.predictor import Predictor
from ..inference.space import POOLED, STRETCH_POWER
from ..kernels.choice import count_work
from ..utils.progress import progress_bar
from ..utils.sampling import FEWEST
from . import start
from .crowding import step_back
from .features import fit_features
from .holdout import Holdout
from .judgement import judge
from .losses import RowLoss
from .ratings import are_ratings
from .selection import choose
from .settings import Keyword, Settings
from .sides import find_sides, loose_edges, with_stand_ins
from .training import train
from .trust import survey
from .variance import calibrate
from .wild import balancing_scale, refuse_sentinels_in_columns

# A generator for each, so that overriding one choice leaves the others' samples as they were.
_STAGES = ("encoder", "linear", "full", "features", "variance", "sides", "edges", "crowding")
_PREDICTIONS_PER_FIT = 50  # About as much work as a fit is, which counts towards compiling the kernels.
_STEPS = 5  # Of the progress bar.
_QUIET_SECONDS = 2  # A quicker fit shows no bar.
# With these, the linear map of a graph that says nothing gives the mean row.
_OF_A_BLIND_FIT = {"variant": "linear", "linear_map": "mean", "length_law": False, "stretch": 0.0}

Sides = tuple[Tensor, Tensor]  # Each node's side, and a linear rule that guesses one from a row.


@dataclass(frozen=True)
class Fitted:
    """The outcome of `fit`."""

    predictor: Predictor
    held_out: Predictor  # The same with maps that have not seen the held-out nodes.
    choices: dict[str, Keyword]  # What was chosen, under the keywords of `DepthLap` that would set it.
    scores: dict[str, float]  # How each candidate did on held-out nodes.
    beats_guessing: bool  # False if the held-out nodes came back no better than by chance.
    is_blind: bool = False  # Whether the whole graph shows that it says nothing about the rows.
    likeness: float | None = None  # Of the rows of nodes with a shared neighbour, if it is beyond chance.


def fit(inputs: EmbeddedGraph, settings: Settings) -> Fitted:
    """Learn a predictor from the old rows of `inputs` and the edges among them."""
    inputs = inputs.meaning(are_ratings(inputs, settings))
    _check_keywords(inputs, settings)
    count_work(inputs.x.device.type, inputs.edges.index.size(1), _PREDICTIONS_PER_FIT)
    with progress_bar("fit", _STEPS, settings.progress, _QUIET_SECONDS) as bar:
        return _fit(inputs, settings, bar.update)


def _check_keywords(inputs: EmbeddedGraph, settings: Settings) -> None:
    """Refuse keywords that cannot go with the features, node types or relations of `inputs`."""
    if settings.center_shift and inputs.features is not None and settings.feature_weight != 0:
        raise InputError("center_shift cannot go with features, which set the prior themselves. Drop one.")
    if inputs.node_type is not None and not (settings.may_map or inputs.edges.are_ratings):
        raise InputError("node_type needs the linear map. Drop variant='plain' or linear_share=0.")
    keyword = settings.against_relations
    if inputs.edges.relation is not None and keyword is not None:
        raise InputError(f"{keyword}={getattr(settings, keyword)!r} cannot go with edge_type. Drop one.")


def _fit(inputs: EmbeddedGraph, settings: Settings, step_done: Callable[[], object]) -> Fitted:
    """Find the rows that are evidence, build the plain posterior on them, and then improve on it."""
    rng = np.random.default_rng(settings.seed)
    whole_graph = Graph.of(inputs.edges.detached(), inputs.num_nodes)
    inputs, stand_ins = with_stand_ins(inputs, whole_graph, settings)
    if len(stand_ins) and settings.linear_map is None and settings.may_fold_in:
        settings = replace(settings, linear_map="fold_in")
    is_old = ~inputs.new
    graph = whole_graph if bool(is_old.all()) else whole_graph.among(is_old)
    graph = graph.first(len(inputs.x))
    step_done()

    nodes, table, trust_isolated = survey(inputs, graph, stand_ins, settings, rng)
    if not torch.equal(table.known, is_old[: len(inputs.x)]):
        graph = graph.among(table.known)
    is_rated = kind_for(inputs.edges).is_exact
    if is_rated:  # Ratings need each side's own prior from the start.
        sides = find_sides(graph, table, settings, rng)
        if sides is not None:
            table = _with_sides(table, nodes, *sides)

    # Each edge is listed at both of its ends. Too few among the old nodes do not show the weights' unit.
    weighed = graph if len(graph.col) >= 2 * FEWEST else whole_graph
    plain = start.plain_predictor(
        nodes, table, graph, loose_edges(inputs), _typical_weight(weighed), settings, rng
    )
    _set_accepted_ranges(plain, weighed, settings)
    holdout = Holdout.draw(graph, table.known, rng)
    step_done()

    stage_rng = dict(zip(_STAGES, rng.spawn(len(_STAGES)), strict=True))
    sides = find_sides(graph, table, settings, stage_rng["sides"]) if plain.messages.averages else None
    if not is_rated:
        holdout.column_scale = _column_scale(_on_sides(table, sides), settings)
    if holdout.column_scale is not None and settings.stretch is None:
        # All columns share a row's stretch, which those few would decide.
        plain = plain.changed(replace(plain.recipe, stretch=0.0))

    fitted = _improved(plain, table, sides, holdout, inputs.features, settings, stage_rng, step_done)
    is_blind, likeness = judge(
        fitted.held_out, table, holdout, fitted.beats_guessing, stand_ins, settings.strict
    )
    is_open = plain.messages.averages and settings.leaves_the_candidate_open
    if is_blind and not fitted.beats_guessing and is_open:
        # Whichever candidate won did so by chance, and its rows would be noise that looks like knowledge.
        settings = replace(settings, feature_weight=0.0, **_OF_A_BLIND_FIT)  # type: ignore[arg-type]
        plain = plain.changed(replace(plain.recipe, stretch=0.0))
        mean_row = _improved(plain, table, sides, holdout, inputs.features, settings, stage_rng, lambda: None)
        fitted = replace(mean_row, scores=fitted.scores)
    step_done()
    # Teachers need both sides' rows, and fold-in is chosen where those rank each other.
    refines = settings.refine and fitted.choices["linear_map"] == "fold_in" and not len(stand_ins)
    choices = fitted.choices | {"trust_isolated": trust_isolated, "refine": refines}
    return replace(fitted, choices=choices, is_blind=is_blind, likeness=likeness)


def _column_scale(table: OldRows, settings: Settings) -> Tensor | None:
    """Return factors, [d], that bring any wild columns of `table` into scale. Refuse one of sentinels."""
    column_scale = balancing_scale(table)
    if column_scale is not None and settings.strict:
        refuse_sentinels_in_columns(table, column_scale)
    return column_scale


def _typical_weight(graph: Graph) -> float:
    """Return the median weight of the edges of `graph`, or 1 if it has no weights."""
    if graph.weight is None or not len(graph.col):
        return 1.0
    return float(graph.weight.median())


def _set_accepted_ranges(predictor: Predictor, graph: Graph, settings: Settings) -> None:
    """Tell `predictor` which weights, or ratings, a later call may bring without being in another unit."""
    if not settings.strict:
        predictor.calibration.weight_range = ANY_WEIGHT
        if predictor.ratings is not None:
            predictor.ratings.accept_any_scale()
    elif graph.weight is not None and len(graph.col):
        lightest, heaviest = torch.stack(graph.weight.aminmax()).tolist()
        predictor.calibration.weight_range = lightest, heaviest
    else:
        predictor.calibration.weight_range = 1.0, 1.0


def _on_sides(table: OldRows, sides: Sides | None) -> OldRows:
    """Return `table` with each node's side, if any `sides` were found."""
    if sides is None:
        return table
    side, _ = sides
    return replace(table, side=side)


def _with_sides(table: OldRows, nodes: FittedRows, side: Tensor, side_rule: Tensor) -> OldRows:
    """Store each node's `side`, and the rule that guesses one, in `nodes`. Return `table` with the sides."""
    nodes.side = with_default(side, 0)
    nodes.side_rule = side_rule
    return replace(table, side=side)


def _improved(
    plain: Predictor,
    table: OldRows,
    sides: Sides | None,
    holdout: Holdout,
    features: Features | None,
    settings: Settings,
    rng: dict[str, np.random.Generator],
    step_done: Callable[[], object],
) -> Fitted:
    """Choose a candidate on top of `plain`, train it if that is asked for, and add variance and features.

    `rng` has a generator for each of `_STAGES`.
    """
    graph = holdout.graph
    if settings.latent_dim not in (None, plain.space.width):
        plain = start.with_encoder(plain, table, settings, rng["encoder"])

    choice = choose(plain, _on_sides(table, sides), holdout, settings, rng)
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
    held_out = best
    if choice.refitted is not None and settings.variant != "full":
        best = best.changed(maps=choice.refitted.maps, space=choice.refitted.space)
    # Several node types each have their own distances, and their relations are mostly mere edge types.
    has_one_type = table.node_type is None or not bool(table.node_type.any())
    if best.relations is not None and settings.stand_back and has_one_type and holdout.decides:
        with suppress(ConvergenceError):  # As in `calibrate`, hiding nodes may be harder than what is asked.
            best = best.changed(step_back=step_back(held_out, table, holdout, rng["crowding"]))

    choices: dict[str, Keyword] = {
        "variant": _variant_of(best),
        "ratings": best.ratings is not None,
        "eta": eta,
        "zeta": zeta,
        "degree_power": start.degree_power(graph, settings, plain.messages.averages),
        "center_shift": settings.center_shift or 0.0,
        **choice.candidate._asdict(),
        "stretch": _stretch_of(best, settings),
        "neighbours_alike": best.recipe.neighbours_alike,
        "bipartite": best.nodes.side is not None,
        "unit_length": best.recipe.unit_length,
        "stand_back": best.step_back is not None,
        "feature_weight": best.recipe.feature_weight,
        "feature_ridge": feature_ridge,
    }
    return Fitted(best, held_out, choices, scores, beats_guessing)


def _stretch_of(predictor: Predictor, settings: Settings) -> float | None:
    """Return the keyword `stretch` that gives this predictor. None if each kind of node has its own."""
    law = predictor.space.length_law
    if law is None or settings.stretch is not None:
        return predictor.recipe.stretch
    return float(law[POOLED, STRETCH_POWER]) if len(law) == 1 else None


def _variant_of(predictor: Predictor) -> str:
    """Return the value of the keyword `variant` that names a predictor with these parts."""
    if predictor.latent is not None:
        return "full"
    return "plain" if predictor.maps is None else "linear"
