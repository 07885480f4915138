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
from ..inference.calibration import ANY_WEIGHT
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.messages import kind_for
from ..inference.predictor import Predictor
from ..inference.space import POOLED, STRETCH_POWER
from ..kernels.choice import count_work
from ..utils.progress import progress_bar
from ..utils.sampling import FEWEST
from . import start
from .features import fit_features
from .holdout import Holdout
from .likeness import likeness, shows_any_likeness
from .losses import RowLoss
from .ratings import are_ratings
from .selection import choose
from .settings import Keyword, Settings
from .sides import find_sides, loose_edges, with_stand_ins
from .training import train
from .trust import survey
from .variance import calibrate
from .wild import balancing_scale, refuse_scattered_cells, wild_column_error

# A generator for each, so that overriding one choice leaves the others' samples as they were.
_STAGES = ("encoder", "linear", "full", "features", "variance", "sides", "edges")
_PREDICTIONS_PER_FIT = 50  # About as much work as a fit is, which counts towards compiling the kernels.
_STEPS = 5  # Of the progress bar.
_QUIET_SECONDS = 2  # A quicker fit shows no bar.
_LEAST_SCORE = 0.15  # A fit that scores less has learned next to nothing.
# With these, the linear map of a graph that says nothing gives the mean row.
_OF_A_BLIND_FIT = {"variant": "linear", "linear_map": "mean", "length_law": False, "stretch": 0.0}


@dataclass(frozen=True)
class Fitted:
    """The outcome of `fit`."""

    predictor: Predictor
    choices: dict[str, Keyword]  # What was chosen, under the keywords of `DepthLap` that would set it.
    scores: dict[str, float]  # How each candidate did on held-out nodes.
    beats_guessing: bool  # False if the held-out nodes came back no better than by chance.
    is_blind: bool = False  # Whether the rest of the graph confirms that.
    likeness: float | None = None  # Of the rows of nodes with a shared neighbour, if it is beyond chance.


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
    column_scale = None if is_rated else balancing_scale(table)
    if column_scale is not None and settings.stretch is None:
        # All columns share a row's stretch, which those few would decide.
        plain = plain.changed(replace(plain.recipe, stretch=0.0))
    holdout = Holdout.draw(graph, table.known, column_scale, rng)
    step_done()

    fitted = _improved(plain, table, holdout, inputs.features, settings, rng, step_done)
    fitted = _judged(fitted, table, holdout, settings)
    if fitted.is_blind and plain.messages.averages and settings.leaves_the_candidate_open:
        # Whichever candidate won did so by chance, and its rows would be noise that looks like knowledge.
        settings = replace(settings, feature_weight=0.0, **_OF_A_BLIND_FIT)  # type: ignore[arg-type]
        plain = plain.changed(replace(plain.recipe, stretch=0.0))
        mean_row = _improved(plain, table, holdout, inputs.features, settings, rng, lambda: None)
        fitted = replace(fitted, predictor=mean_row.predictor, choices=mean_row.choices)
    step_done()
    return replace(fitted, choices=fitted.choices | {"trust_isolated": trust_isolated})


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


def _judged(fitted: Fitted, table: OldRows, holdout: Holdout, settings: Settings) -> Fitted:
    """Add to `fitted` what the graph says about the table. Refuse a table whose scale has spoiled the fit."""
    found = likeness(holdout.graph, table, holdout.column_scale)
    graph_says_something = found is not None and found.is_real
    if settings.strict and not fitted.beats_guessing:
        refuse_scattered_cells(table, holdout.column_scale)
    if settings.strict and graph_says_something:
        _refuse_if_a_column_spoiled(fitted.predictor, table, holdout)

    if not fitted.beats_guessing:
        warn(
            "On held-out old nodes, no candidate beats a blind guess: the graph says nothing about the "
            "rows. Check that row i belongs to node i, and run evaluate before you use the new rows.",
            BlindFitWarning,
        )
    if found is None:
        return fitted
    if found.is_real:
        return replace(fitted, likeness=found.mean)
    if fitted.beats_guessing or fitted.predictor.ratings is not None:  # Ratings need no likeness.
        return fitted
    return replace(fitted, is_blind=not shows_any_likeness(holdout.graph, table))


def _refuse_if_a_column_spoiled(predictor: Predictor, table: OldRows, holdout: Holdout) -> None:
    """Refuse a table with a column far out of scale, if its maps have learned nothing of the other columns.

    Plain averaging keeps the columns apart, so it is never spoiled.
    """
    if holdout.column_scale is None or predictor.maps is None or not holdout.decides:
        return
    if predictor.nodes.side is not None:
        table = replace(table, side=predictor.nodes.side[:-1])  # The last is for nodes that fit never saw.
    loss = RowLoss(holdout, table, predictor)
    if float(loss(predictor).mean()) > 1 - _LEAST_SCORE:
        raise wild_column_error(holdout.column_scale)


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
        "stretch": _stretch_of(best, settings),
        "neighbours_alike": best.recipe.neighbours_alike,
        "bipartite": best.nodes.side is not None,
        "unit_length": best.recipe.unit_length,
        "feature_weight": best.recipe.feature_weight,
        "feature_ridge": feature_ridge,
    }
    return Fitted(best, choices, scores, beats_guessing)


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
