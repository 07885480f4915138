"""Two sides: a small shop."""

import functools

import numpy as np

USERS, ITEMS, OLD_USERS, OLD_ITEMS = 150, 60, 120, 51


@functools.cache
def shop():
    """Users buy within one of three genres. The tables factorise the old purchases."""
    rng = np.random.default_rng(0)
    bought = (np.arange(USERS)[:, None] % 3 == np.arange(ITEMS) % 3) & (rng.random((USERS, ITEMS)) < 0.4)
    left, values, right = np.linalg.svd(bought[:OLD_USERS, :OLD_ITEMS].astype("f4"))
    pairs = np.argwhere(bought).tolist()
    old = [pair for pair in pairs if pair[0] < OLD_USERS and pair[1] < OLD_ITEMS]
    tables = left[:, :5] * values[:5] ** 0.5, right[:5].T * values[:5] ** 0.5
    return tables, old, [pair for pair in pairs if pair not in old]
