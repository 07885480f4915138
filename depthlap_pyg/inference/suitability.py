"""Whether the arguments of a prediction suit the fitted model, and what the caller is told of its result."""

from collections.abc import Iterable

from ..data.csr import CsrMatrix
from ..data.features import Features
from ..data.inputs import Inputs
from ..errors import InputError, UnreachedWarning, warn
from ..utils import checks
from ..utils.sampling import FEWEST
from .predictor import Predictor

_MOST_UNIT = 10  # One edge counts this many times the prior, so weights that much smaller drown in it.


def check_against(predictor: Predictor, inputs: Inputs) -> Inputs:
    """The checks that need neither a pass over the table nor another process."""
    space, recipe, x = predictor.space, predictor.recipe, inputs.x
    checks.table("x", x, space.width)
    checks.tensor("The model", space.centers, x.device)
    if (inputs.node_type is None) != (recipe.num_types is None):
        raise InputError("node_type must be given to both fit and predict, or to neither.")
    if inputs.node_type is not None and recipe.num_types is not None:
        checks.ids("node_type", inputs.node_type, x.device, recipe.num_types)
    if (inputs.edges.relation is None) != (predictor.relations is None):
        raise InputError("edge_type must be given to both fit and predict, or to neither.")
    if inputs.edges.relation is not None and predictor.relations is not None:
        predictor.relations.warn_of_unseen(inputs.edges.relation)
    inputs = inputs.meaning(predictor.ratings is not None)
    if inputs.edges.weight is not None and predictor.ratings is not None:
        predictor.ratings.warn_of_another_scale(inputs.edges.weight)
    return inputs


def usable_features(predictor: Predictor, features: Features | None) -> Features | None:
    """`features`, checked against those of `fit`; None if the model does not use any."""
    width = predictor.recipe.num_features
    if features is None and predictor.prior is not None:
        warn("The model was fitted with features and called without them, so it uses the graph alone.")
    if features is not None and width is None:
        raise InputError("features were given, but the model was fitted without. Pass them to fit as well.")
    if features is not None and features.width != width:
        raise InputError(
            f"features must have the {width:,} columns that they had in fit, but have {features.width:,}. "
            "Encode old and new nodes with the same vocabulary."
        )
    return None if predictor.prior is None else features


def warn_unreached(count: int, total: int, with_features: int) -> None:
    """`with_features` of the `count` have any."""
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
    """The weights are set against the prior, so their unit matters. A few edges may well be unusual."""
    for edges in (one for one in matrices if min(one.num_rows, len(one.col)) >= FEWEST):
        typical = 1.0 if edges.weight is None else float(edges.weight[:: len(edges.col) // 1000 + 1].median())
        if check_unit(predictor, typical):
            return


def check_unit(predictor: Predictor, typical: float) -> bool:
    fitted = predictor.recipe.edge_weight
    if differs := not fitted / _MOST_UNIT <= typical <= fitted * _MOST_UNIT:
        warn(
            f"A typical edge weighs {typical:.3g} here, and {fitted:.3g} in fit. Give the weights in the "
            "same unit, or fit again."
        )
    return differs
