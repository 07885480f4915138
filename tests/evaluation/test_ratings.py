import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from depthlap_pyg import DepthLap, InputError, evaluate
from depthlap_pyg.evaluation import ratings
from depthlap_pyg.evaluation.summary import estimates
from tests.support.rated import ITEMS, RATED, USERS


def errors(graph, **keywords):
    report = evaluate((USERS, ITEMS), graph, share=0.34, **keywords)
    return report, {method: found.mean for method, found in report.scores["rmse"]["all"].items()}


def test_ratings_are_scored_beside_least_squares_and_the_mean(tmp_path):
    report, found = errors(RATED)
    assert found["true_rows"] == pytest.approx(12**-0.5, abs=0.03)  # The error of rounding.
    assert found["true_rows"] < found["depthlap"] < 0.5 and found["least_squares"] < 0.6
    assert min(found["mean_row"], found["chance"]) > 1.4
    assert found["lead"] == pytest.approx(found["least_squares"] - found["depthlap"])
    assert "RMSE" in report.verdict and "lower is better" in str(report) and "ndcg" not in report.scores
    assert json.loads(report.to_json())["setup"]["ratings"]
    report.plot(tmp_path / "report.svg")


def test_an_offset_and_earlier_ratings_of_a_pair_change_nothing():
    changed = [(user, item, 20 - rating) for user, item, rating in RATED[::50]]
    _, found = errors(changed + [(user, item, 20 + rating) for user, item, rating in RATED])
    assert found == pytest.approx(errors(RATED)[1], abs=0.05)


def test_nothing_works_on_ratings_that_the_tables_do_not_give():
    noise = [(*edge[:2], other[2]) for edge, other in zip(RATED, RATED[::-1], strict=True)]
    assert errors(noise, model=DepthLap(ratings=True))[0].outcome == "nothing_works"
    with pytest.raises(InputError, match="negative"):
        errors(noise)


def test_least_squares_matches_scikit_learn():
    rows, values = np.float64(ITEMS[:5]), np.arange(5.0)
    expected = Ridge(0.1 * np.square(rows).sum() / 3, fit_intercept=False).fit(rows, values).coef_
    assert ratings._ridge(rows, values)[2] == pytest.approx(expected)


def test_the_rmse_is_the_root_of_the_mean():
    row = estimates({"depthlap": np.tile([0.0, 8], 50), "mean_row": np.full(100, 9.0)}, True)
    assert (row["depthlap"].mean, row["lead"].mean) == pytest.approx((2, 1))
    assert row["depthlap"].high == pytest.approx(2.2, abs=0.01)
