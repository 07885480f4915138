"""The opt-in that also smooths old rows, for classifiers that are refitted afterwards."""

from dataclasses import replace

from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..utils import checks
from .predictor import Predictor

_STRENGTH = 6.0  # eta of the degree-normalised smoother, for `smooth_old=True`.
_FEATURE_SHARE = 0.6  # Of each row, where the features count as a whole neighbour.


def smoothing_strength(predictor: Predictor, smooth_old: bool | float) -> float:
    """Return the eta that the caller's `smooth_old` asks for, which is 0 for no smoothing.

    Refuses a model whose neighbours are unlike each other, since smoothing would blur its rows.
    """
    if isinstance(smooth_old, bool):
        strength = _STRENGTH if smooth_old else 0.0
    else:
        strength = checks.number("smooth_old", smooth_old)
    if not strength:
        return 0.0
    has_several_kinds = len(predictor.space.centers) > 1
    if has_several_kinds or not predictor.recipe.neighbours_alike or not predictor.messages.averages:
        raise InputError("smooth_old needs neighbours that look alike, and here they do not. Leave it out.")
    return strength


def smoothed(
    predictor: Predictor, rows: Tensor, graph: Graph, features: Features | None, strength: float
) -> Tensor:
    """Return all `rows`, [N, d], smoothed over `graph` with an eta of `strength`, at the typical length.

    If there are `features`, each row is first mixed with the one that its features suggest.
    """
    conv = predictor.conv
    dtype = rows.dtype
    if graph.weight is not None and len(graph.col):
        graph = Graph(graph.rowptr, graph.col, graph.weight / graph.weight.median())
    region = Region.whole(graph)

    center = predictor.space.center(None).to(rows)
    centered = rows - center
    if features is not None:
        share = _FEATURE_SHARE * min(1.0, predictor.recipe.feature_weight) * features.present(region.nodes)
        guess = predictor.at_typical_length(predictor.guess(features, region.nodes, dtype), None)
        centered = centered.lerp(guess, share[:, None].to(dtype))

    by_degree = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
    first_order_only = replace(
        conv.proximity(region, by_degree, dtype),
        eta=rows.new_full((1, 1), strength),
        zeta=rows.new_zeros(1, 1),
    )
    centered = conv.precision(first_order_only).solve(centered)
    return predictor.normalised(center + predictor.at_typical_length(centered, None))
