"""Fitting a predictor's variance to its errors on held-out nodes."""

import numpy as np
import torch

from ..data.features import Features
from ..errors import ConvergenceError
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from .holdout import Holdout
from .losses import MARGIN, tells_apart


def calibrate(
    predictor: Predictor,
    table: OldRows,
    holdout: Holdout,
    features: Features | None,
    rng: np.random.Generator,
) -> bool:
    """Fit the variance curve of `predictor`, in place: the one for calls with `features`, or without.

    Returns False if the held-out nodes show that the inferred rows are no better than a blind guess.
    """
    if not holdout.decides:
        return True
    count = len(holdout.ids)
    inferred = []
    signals = []
    errors = []
    # The second round has less evidence, so that the curve also covers a graph that has grown a lot.
    for hiding in (holdout, holdout.deepened(rng)):
        try:
            rows, uncertainty = predictor.infer(hiding.evidence(predictor, table, features))
            signals.append(uncertainty.signals()[:count])
        except ConvergenceError:  # Hiding so many nodes may be far harder than what the user will ask.
            break
        squared_error = (rows - table.rows(hiding.hidden)).double().square().mean(1)
        inferred.append(rows[:count])
        errors.append((squared_error / uncertainty.scale)[:count])
    if not errors:
        return True
    predictor.calibration.fit(features is not None, torch.cat(signals), torch.cat(errors))

    reached = holdout.reached
    if float(errors[0][reached].mean()) < 1 - MARGIN:  # The mean row has an error of 1.
        return True
    ids = holdout.ids[reached]
    return tells_apart(
        holdout.balanced(inferred[0][reached]), holdout.balanced(table.rows(ids)), table.kind(ids)
    )
