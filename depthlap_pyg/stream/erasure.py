"""Taking removed nodes out of a model, which keeps a few numbers and a name for each row of its table."""

import copy
from collections.abc import Collection

import numpy as np
import torch
from numpy import ndarray

from ..inference.fitted_rows import UNSEEN
from ..models.depthlap import DepthLap, predictor_of
from ..named.matching import as_text


@torch.no_grad()
def without(model: DepthLap, fit_rows: ndarray, names: Collection[str]) -> DepthLap:
    """A copy to which these rows of its table, and those of these names, are rows that it never saw."""
    model = copy.deepcopy(model)
    fitted, latent = predictor_of(model).nodes, predictor_of(model).latent
    named = [row for row, name in enumerate(model.names or ()) if as_text(name) in names]
    rows = np.union1d(fit_rows[fit_rows < len(fitted.signature) - 1], named).astype(np.int64)
    if model.names is not None:
        for row in rows[rows < len(model.names)].tolist():
            model.names[row] = ""
    vectors = [fitted.signature, fitted.trusted, fitted.weight, fitted.side]
    if latent is not None:
        vectors.append(latent.slot)
        for learned in (latent.shift, latent.damping):
            if learned is not None:
                learned[latent.slot[rows]] = 0
    for vector in vectors:
        if vector is not None:
            vector[rows] = vector[UNSEEN].clone()
    return model
