"""Fitting the regression from node features to rows, and measuring what its guess is worth."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..errors import ConvergenceError
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..inference.prior import FeaturePrior
from ..utils.sampling import FEWEST, REGRESSION_ROWS, sample
from .holdout import cosine
from .losses import RowLoss, beats, simplest
from .settings import Settings

_USUAL_RIDGE = 3.0
_OTHER_RIDGES = (30.0, 0.3)  # A light one wins small gains by learning rare words by heart, so it comes last.
_WEIGHTS = tuple(4.0**power for power in range(6))  # The leak favours the graph, so none is below 1.


@dataclass(frozen=True)
class FeatureFit:
    """The outcome of `fit_features`."""

    held_out: Predictor  # Its prior, if it has one, has not seen the held-out nodes.
    prior: FeaturePrior | None  # The same regression on all nodes. None if the features are of no use.
    ridge: float | None
    scores: dict[str, float] = field(default_factory=dict)


def fit_features(
    predictor: Predictor, features: Features, loss: RowLoss, settings: Settings, rng: np.random.Generator
) -> FeatureFit:
    """Give `predictor` a prior from `features`, if they predict the rows of the nodes that `loss` holds out.

    Those nodes also choose the regression's penalty and the prior's weight, unless `settings` has them.
    """
    table = loss.table
    weight = settings.feature_weight
    predictor = predictor.changed(replace(predictor.recipe, num_features=features.width))

    ids = sample(table.known, REGRESSION_ROWS, rng)
    ids = ids[features.present(ids)]
    held_out = loss.holdout.ids[features.present(loss.holdout.ids)]
    training = ids[~torch.isin(ids, held_out)]
    can_measure = len(held_out) >= FEWEST
    if weight == 0 or len(training) == 0 or (weight is None and not can_measure):
        return FeatureFit(predictor, None, settings.feature_ridge)

    ridge = settings.feature_ridge or _USUAL_RIDGE
    priors = {ridge: _regression(predictor, table, features, training, ridge)}
    scores = {}
    if can_measure:
        if settings.feature_ridge is None:
            for other in _OTHER_RIDGES:
                with suppress(ConvergenceError):  # It is only a candidate.
                    priors[other] = _regression(predictor, table, features, training, other)
        losses = _direction_losses(priors, predictor, table, features, training, held_out)
        ridge = simplest(losses)
        scores["features"] = 1 - float(losses[ridge].mean())
        blind_guess = torch.ones_like(losses[ridge])
        if weight is None and not beats(losses[ridge], blind_guess):
            return FeatureFit(predictor, None, ridge, scores)

    def with_prior(weight: float) -> Predictor:
        return predictor.changed(replace(predictor.recipe, feature_weight=weight), prior=priors[ridge])

    if weight is None and loss.holdout.decides:
        weight = simplest({one: loss(with_prior(one), features) for one in _WEIGHTS})
    elif weight is None:
        weight = 1.0
    return FeatureFit(with_prior(weight), _regression(predictor, table, features, ids, ridge), ridge, scores)


def _regression(
    predictor: Predictor, table: OldRows, features: Features, ids: Tensor, ridge: float
) -> FeaturePrior:
    """Regress the centred rows of the nodes `ids` on their features, with the penalty `ridge`."""
    return FeaturePrior.fit(features, ids, predictor.centered(table, ids), ridge, predictor.backend)


def _direction_losses(
    priors: dict[float, FeaturePrior],
    predictor: Predictor,
    table: OldRows,
    features: Features,
    training: Tensor,
    held_out: Tensor,
) -> dict[float, Tensor]:
    """For each prior, return 1 less the cosine between its guess and the true row of each `held_out` node.

    Only a guess's direction is used later. The direction that all `training` rows share must not count.
    """
    shared = predictor.centered(table, training).mean(0)
    truth = predictor.centered(table, held_out) - shared
    losses = {}
    for ridge, prior in priors.items():
        guess = prior(features, held_out, table.dtype, predictor.backend)
        losses[ridge] = 1 - cosine(guess - shared, truth)
    return losses
