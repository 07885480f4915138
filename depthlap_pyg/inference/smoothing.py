"""The opt-in that also smooths old rows, for classifiers that are refitted afterwards."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..nn.precision import Precision
from ..utils import checks
from .predictor import Predictor
from .shard import ALL_COLUMNS
from .space import stretch_factor

_STRENGTH = 6.0  # eta of the degree-normalised smoother, for `smooth_old=True`.
_FEATURE_SHARE = 0.6  # Of each row, where the features count as a whole neighbour.


def smoothing_strength(predictor: Predictor, smooth_old: bool | float) -> float:
    strength = (
        _STRENGTH * smooth_old if isinstance(smooth_old, bool) else checks.number("smooth_old", smooth_old)
    )
    if strength and (not predictor.recipe.neighbours_alike or len(predictor.space.centers) > 1):
        raise InputError("smooth_old needs neighbours that look alike, and here they do not. Leave it out.")
    return strength


def smoothed(
    predictor: Predictor, rows: Tensor, graph: Graph, features: Features | None, strength: float
) -> Tensor:
    """Every row, mixed with what its features suggest, smoothed over the graph, and at the typical length."""
    conv, space, dtype = predictor.conv, predictor.space, rows.dtype

    def at_typical_length(centered: Tensor) -> Tensor:
        return centered * stretch_factor(space.relative_length(centered, None, ALL_COLUMNS))

    centered = rows - space.center(None).to(dtype)
    if graph.weight is not None and len(graph.col):
        graph = Graph(graph.rowptr, graph.col, graph.weight / graph.weight.median())
    region = Region.whole(graph)
    if features is not None:
        share = _FEATURE_SHARE * min(1.0, predictor.recipe.feature_weight) * features.present(region.nodes)
        guess = at_typical_length(predictor.guess(features, region.nodes, dtype))
        centered = centered.lerp(guess, share[:, None].to(dtype))
    a = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
    proximity = conv._proximity(region, a, dtype, weighs_unknown=True)
    proximity = replace(proximity, eta=a.new_full((1, 1), strength), zeta=a.new_zeros(1, 1))
    precision = Precision.accurate_to(conv.tol, proximity, torch.ones_like(a))
    centered = at_typical_length(precision.solve(centered, conv.tol, conv.max_iter))
    return predictor.placed(centered, torch.ones_like(a), None, ALL_COLUMNS)
