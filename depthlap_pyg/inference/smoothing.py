"""The opt-in that also smooths old rows, for classifiers that are refitted afterwards."""

from dataclasses import replace
from typing import Any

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
    is_flag = isinstance(smooth_old, bool)
    strength = _STRENGTH * smooth_old if is_flag else checks.number("smooth_old", smooth_old)
    alike = predictor.recipe.neighbours_alike and predictor.messages.averages
    if strength and (not alike or len(predictor.space.centers) > 1):
        raise InputError("smooth_old needs neighbours that look alike, and here they do not. Leave it out.")
    return strength


def smoothed(
    predictor: Predictor, rows: Tensor, graph: Graph, features: Features | None, strength: float
) -> Tensor:
    """Every row, mixed with what its features suggest, smoothed over the graph, and at the typical length."""
    conv, dtype, center = predictor.conv, rows.dtype, predictor.space.center(None).to(rows)
    centered = rows - center
    if graph.weight is not None and len(graph.col):
        graph = Graph(graph.rowptr, graph.col, graph.weight / graph.weight.median())
    region = Region.whole(graph)
    if features is not None:
        share = _FEATURE_SHARE * min(1.0, predictor.recipe.feature_weight) * features.present(region.nodes)
        guess = predictor.at_typical_length(predictor.guess(features, region.nodes, dtype), None)
        centered = centered.lerp(guess, share[:, None].to(dtype))
    a = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
    weights: Any = {"eta": a.new_full((1, 1), strength), "zeta": a.new_zeros(1, 1)}
    centered = conv.precision(replace(conv.proximity(region, a, dtype), **weights)).solve(centered)
    return predictor.normalised(center + predictor.at_typical_length(centered, None))
