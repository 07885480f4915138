"""A small recommender, in which users and items are both numbered from 0."""

import numpy as np
import scipy.sparse

OLD = (130, 70)
_rng = np.random.default_rng(0)
TASTE, GENRE = _rng.integers(3, size=150), _rng.integers(3, size=80)
LIKED = scipy.sparse.csr_array(1.0 * (_rng.random((150, 80)) < np.where(TASTE[:, None] == GENRE, 0.5, 0.02)))
_left, _sizes, _right = np.linalg.svd(LIKED[: OLD[0], : OLD[1]].toarray(), full_matrices=False)
USERS, ITEMS = np.float32(_left[:, :4] * _sizes[:4]), np.float32(_right[:4].T)


def share_in_taste(users, items):
    """How often a new user's best item, and a new item's best user, has the right genre."""
    scores = np.asarray(users) @ np.asarray(items).T
    right = (
        (GENRE[scores.argmax(1)] == TASTE)[OLD[0] :],
        (TASTE[scores.argmax(0)] == GENRE[: len(items)])[OLD[1] :],
    )
    return np.concatenate(right).mean()
