"""What node features are worth as a prior."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..inference.predictor import Predictor
from ..inference.prior import FeaturePrior
from ..utils.sampling import FEWEST, REGRESSION_ROWS, sample
from .holdout import cosine
from .losses import RowLoss, beats, simplest
from .settings import Settings

_RIDGES = (3.0, 30.0, 0.3)  # A light one wins small gains by learning rare words by heart, so it comes last.
_WEIGHTS = tuple(4.0**power for power in range(6))  # The leak favours the graph, so none is below 1.


@dataclass(frozen=True)
class FeatureFit:
    held_out: Predictor  # Its prior has not seen the held-out nodes.
    prior: FeaturePrior | None  # This one has.
    ridge: float | None
    scores: dict[str, float]


def fit_features(
    predictor: Predictor, features: Features, loss: RowLoss, settings: Settings, rng: np.random.Generator
) -> FeatureFit:
    table, holdout, weight, ridge = loss.table, loss.holdout, settings.feature_weight, settings.feature_ridge
    predictor = predictor.changed(replace(predictor.recipe, num_features=features.width))
    ids = sample(table.known, REGRESSION_ROWS, rng)
    ids, held = ids[features.present(ids)], holdout.ids[features.present(holdout.ids)]
    others, measures = ids[~torch.isin(ids, held)], len(held) >= FEWEST
    scores: dict[str, float] = {}
    if weight == 0 or len(others) == 0 or (weight is None and not measures):
        return FeatureFit(predictor, None, ridge, scores)

    def centered(ids: Tensor) -> Tensor:
        return predictor.centered(table, ids)

    def regression(ids: Tensor, ridge: float) -> FeaturePrior:
        return FeaturePrior.fit(features, ids, centered(ids), ridge, predictor.backend)

    def weighted(weight: float) -> Predictor:
        return predictor.changed(replace(predictor.recipe, feature_weight=weight), prior=priors[best])

    priors = {
        one: regression(others, one) for one in ([ridge] if ridge else _RIDGES[: None if measures else 1])
    }
    best = next(iter(priors))
    if measures:
        # Only a guess's direction is used. Without centring all rows share one, which must not count.
        base, losses = centered(others).mean(0), {}
        for one, prior in priors.items():
            guess = prior(features, held, table.dtype, predictor.backend)
            losses[one] = 1 - cosine(guess - base, centered(held) - base)
        best = simplest(losses)
        scores["features"] = 1 - float(losses[best].mean())
        if weight is None and not beats(losses[best], torch.ones_like(losses[best])):
            return FeatureFit(predictor, None, best, scores)
    if weight is None:
        weight = (
            simplest({one: loss(weighted(one), features) for one in _WEIGHTS}) if holdout.decides else 1.0
        )
    return FeatureFit(weighted(weight), regression(ids, best), best, scores)
