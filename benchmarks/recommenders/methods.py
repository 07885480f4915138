"""The ways to give new users and items a row."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg import DepthLap

from ..common.averages import neighbour_mean
from ..common.cases import Case
from ..common.contest import Method, Predict, retraining
from .trainers import als_model, interactions


def mean(case: Case) -> Predict:
    return lambda edges: neighbour_mean(case.x, edges, None, case.known)


def fold_in(case: Case, regularization: float, alpha: float) -> Predict:
    """`implicit`'s own step for a new user or item. It is exact for its ALS, and runs on any table."""
    users, model, known = case.settings["users"], als_model(regularization, alpha), case.known.numpy()
    model.user_factors, model.item_factors = np.split(case.x.numpy(), [users])

    def predict(edges: Tensor) -> Tensor:
        matrix = interactions(edges[:, case.known[edges].any(0)], len(known), users)
        new_users, new_items = np.flatnonzero(~known[:users]), np.flatnonzero(~known[users:])
        rows = [
            model.recalculate_user(new_users, matrix[new_users]),
            model.recalculate_item(new_items, matrix.T.tocsr()[new_items]),
        ]
        return case.x.index_put((~case.known,), torch.from_numpy(np.vstack(rows)))

    return predict


def depthlap(case: Case, items_alone: bool = False) -> Predict:
    is_item = torch.arange(len(case.x)) >= case.settings["users"]
    given = {"new_mask": ~(case.known & is_item if items_alone else case.known), "node_type": is_item.long()}
    model = DepthLap(seed=0, progress=False).fit(case.x, case.split.old_edges, **given)
    return lambda edges: model.predict(case.x, edges, **given).x


_FOLD_IN_GRID = [{"regularization": r, "alpha": a} for r in (2.0, 20.0, 200.0, 2000.0) for a in (5.0, 40.0)]
METHODS = {
    "Neighbour mean": Method(mean),
    "Fold-in": Method(fold_in, tuple(_FOLD_IN_GRID)),
    "DepthLap": Method(depthlap, ours=True),
    "DepthLap, items alone": Method(partial(depthlap, items_alone=True), ours=True),
    "Retraining": Method(retraining),
}
