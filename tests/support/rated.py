"""Whole ratings around 0, by id, of which the last users' are new."""

import numpy as np
import scipy.sparse

OLD = 130
_rng = np.random.default_rng(0)
_users, ITEMS = np.float32(_rng.normal(size=(150, 3))), np.float32(_rng.normal(size=(80, 3)))
USERS, _truth = _users[:OLD], _users @ ITEMS.T
_pairs = (_rng.random(_truth.shape) < 0.25).nonzero()
MATRIX = scipy.sparse.csr_array((_truth[_pairs].round(), _pairs))
RATED = list(zip(*(part.tolist() for part in (*_pairs, _truth[_pairs].round())), strict=True))


def miss(users, items):
    """The RMSE of all of the new users' inner products."""
    return np.sqrt(np.square(users @ items.T - _truth)[OLD:].mean())
