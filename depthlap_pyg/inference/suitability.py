"""Whether the arguments of a prediction suit the fitted model, and what the caller is told of its result."""

from collections.abc import Iterable

import torch

from ..data.csr import CsrMatrix
from ..data.embedded_graph import EmbeddedGraph
from ..data.features import Features
from ..errors import DepthLapWarning, InputError, UnreachedWarning, warn
from ..utils import checks
from ..utils.sampling import FEWEST
from .calibration import ANY_WEIGHT
from .predictor import Predictor

_MOST_UNIT = 10  # One edge counts this many times the prior, so weights that much smaller drown in it.
_ASSUMED_RANGE = 100  # Either way from the typical weight, for a model that has not recorded its range.
_MOST_OUTSIDE = 0.1  # The share of weights in one unit that may lie beyond the range of `fit`.
_SAMPLED_WEIGHTS = 1000


class GraphAloneWarning(DepthLapWarning):
    """A model that uses features was called without any."""


def check_against(predictor: Predictor, inputs: EmbeddedGraph) -> EmbeddedGraph:
    """Refuse `inputs` that do not suit `predictor`, and return them with their weights or ratings checked.

    These are the checks that need neither a pass over the table nor another process.
    """
    x = inputs.x
    num_types = predictor.recipe.num_types
    if (inputs.node_type is None) != (num_types is None):
        raise InputError(
            "The model was fitted on other node types than the graph has. Tables by type or node_type "
            "must be given to both fit and predict, or to neither."
        )
    checks.table("x", x, predictor.space.width)
    checks.tensor("The model", predictor.space.centers, x.device)
    if num_types is not None:
        checks.ids("node_type", inputs.node_type, x.device, num_types)

    edges = inputs.edges
    if predictor.relations is None:
        if edges.relation is not None:
            raise InputError("edge_type must be given to both fit and predict, or to neither.")
    elif edges.relation is None:
        raise InputError(
            f"The model was fitted with relations, and {edges.origin} has none. Pass edge_type, or facts as "
            "(head, relation, tail)."
        )
    else:
        names = [str(name) for name in edges.relation_names or ()]
        predictor.relations.warn_of_unseen(edges.relation, names)

    inputs = inputs.meaning(ratings=predictor.ratings is not None)
    if inputs.edges.weight is not None and predictor.ratings is not None:
        predictor.ratings.check_scale(inputs.edges.weight)
    return inputs


def usable_features(predictor: Predictor, features: Features | None) -> Features | None:
    """Check `features` against those of `fit`. Return them, or None if the model does not use any."""
    width = predictor.recipe.num_features
    if features is None and predictor.prior is not None:
        warn(
            "The model was fitted with features and called without them, so it uses the graph alone.",
            GraphAloneWarning,
        )
    if features is not None and width is None:
        raise InputError("features were given, but the model was fitted without. Pass them to fit as well.")
    if features is not None and features.width != width:
        raise InputError(
            f"features must have the {width:,} columns that they had in fit, but have {features.width:,}. "
            "Encode old and new nodes with the same vocabulary."
        )
    return None if predictor.prior is None else features


def warn_unreached(count: int, total: int, with_features: int) -> None:
    """Warn that `count` of `total` new nodes reach no trusted row. `with_features` of them have features."""
    if with_features:
        warn(
            f"{with_features:,} of {total:,} new nodes were placed by their features alone, since they have "
            "no path to a trusted row. Their variance allows for that, and `reached` is False for them.",
            UnreachedWarning,
        )
    if count > with_features:
        warn(
            f"{count - with_features:,} of {total:,} new nodes have no path to a trusted row, so they get "
            "the prior mean, which is a mean of the old rows. `reached` is False for them.",
            UnreachedWarning,
        )


def check_units(predictor: Predictor, matrices: Iterable[CsrMatrix]) -> None:
    """Refuse edges whose weights are in another unit than those of `fit`, which the prior is set against.

    Each matrix holds the edges of some nodes, a row for each. A few edges may well be unusual, and so may a
    few nodes, if their weights are within the range that `fit` saw.
    """
    lightest, heaviest = _weight_range(predictor)
    if (lightest, heaviest) == ANY_WEIGHT:
        return
    for edges in matrices:
        if min(edges.num_rows, len(edges.col)) < FEWEST:
            continue
        if edges.weight is None:
            check_unit(predictor, 1.0)
            continue
        weights = edges.weight[:: len(edges.col) // _SAMPLED_WEIGHTS + 1]
        is_outside = (weights < lightest) | (weights > heaviest)
        num_linked = (edges.rowptr.diff() > 0).sum()
        figures = [weights.median().double(), is_outside.double().mean(), num_linked.double()]
        typical, share_outside, linked_nodes = torch.stack(figures).tolist()
        is_most_of_the_graph = 2 * linked_nodes > len(predictor.nodes.trusted)
        if share_outside > _MOST_OUTSIDE or is_most_of_the_graph:
            _refuse_if_far_off(predictor, typical)


def check_unit(predictor: Predictor, typical: float) -> None:
    """Refuse some edges whose `typical` weight is far from that of `fit`, and beyond all that `fit` saw."""
    lightest, heaviest = _weight_range(predictor)
    if not lightest <= typical <= heaviest:
        _refuse_if_far_off(predictor, typical)


def _weight_range(predictor: Predictor) -> tuple[float, float]:
    """Return the lightest and the heaviest weight that `predictor` accepts without question."""
    typical = predictor.recipe.edge_weight
    return predictor.calibration.weight_range or (typical / _ASSUMED_RANGE, typical * _ASSUMED_RANGE)


def _refuse_if_far_off(predictor: Predictor, typical: float) -> None:
    """Refuse a `typical` weight that is over ten times that of `fit`, or under a tenth of it."""
    fitted = predictor.recipe.edge_weight
    if not fitted / _MOST_UNIT <= typical <= fitted * _MOST_UNIT:
        raise InputError(
            f"A typical edge weighs {typical:.3g} here, and {fitted:.3g} in fit. Give the weights in the "
            "same unit, or fit again. If the edges really differ that much, fit with strict=False."
        )
