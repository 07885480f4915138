import numpy as np
import pandas as pd
import pytest

from depthlap_pyg import DepthLap, InputError, embed
from tests.support.rated import ITEMS, MATRIX, OLD, RATED, USERS, miss


@pytest.fixture(scope="module")
def model():
    embed((USERS, ITEMS), RATED, model=(fitted := DepthLap()))
    return fitted


@pytest.mark.parametrize("graph", [RATED, MATRIX, pd.DataFrame(RATED, columns=["user", "item", "rating"])])
def test_ratings_of_any_sign_are_found(graph):
    assert miss(*embed((USERS, ITEMS), graph)) < 0.35


def test_a_stored_zero_is_a_rating(model):
    users, _ = embed((USERS, ITEMS), MATRIX, model=model)
    assert (MATRIX.data == 0).any() and np.allclose(users, embed((USERS, ITEMS), RATED, model=model)[0])


def test_the_last_rating_of_a_pair_counts_even_if_all_are_1(model):
    def row(*ratings):
        return embed((USERS, ITEMS), [(OLD, 3, r) for r in ratings], model=model, only_new=True)[0]

    assert np.allclose(row(-2, 1), row(1)) and not np.allclose(row(1, -2), row(1), atol=0.1)


def test_numbers_that_do_not_suit_the_model(model):
    with pytest.raises(InputError, match=r"graph, edge source .* is negative .*ratings=True"):
        embed((USERS, ITEMS), RATED, model=DepthLap(ratings=False))
    with pytest.raises(InputError, match="reads ratings, and graph has none"):
        embed((USERS, ITEMS), [(OLD, 3)], old_graph=RATED, model=model)
