import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from implicit.cpu.als import AlternatingLeastSquares
from sklearn.metrics import ndcg_score

from depthlap_pyg import DepthLap, InputError, evaluate
from depthlap_pyg.evaluation.baselines import FoldIn
from depthlap_pyg.evaluation.measures import ndcg

USERS, ITEMS = 240, 160


@pytest.fixture(scope="module")
def shop():
    """Users buy within their genre, and the tables are a factorisation of what they bought."""
    same = np.arange(USERS)[:, None] % 8 == np.arange(ITEMS) % 8
    bought = (np.random.default_rng(0).random(same.shape) < np.where(same, 0.5, 0.005)).astype(np.float32)
    left, scale, right = np.linalg.svd(bought)
    return left[:, :8] * scale[:8] ** 0.5, right[:8].T * scale[:8] ** 0.5, sp.csr_array(bought)


@pytest.fixture(scope="module")
def report(shop):
    return evaluate(shop[:2], shop[2], share=0.51)


def means(report, measure):
    return {method: found.mean for method, found in report.scores[measure]["all"].items()}


def test_two_tables_are_judged_by_ndcg_beside_fold_in(report, tmp_path):
    found = means(report, "ndcg")
    assert min(found["depthlap"], found["fold_in"], found["neighbour_mean"]) > 60 > 20 > found["chance"]
    assert "points of stand-in NDCG" in report.verdict and "fold-in" in str(report)
    assert json.loads(report.to_json())["setup"]["two_sided"]
    report.plot(tmp_path / "report.svg")


def test_a_matrix_a_frame_and_one_typed_table_agree(shop, report):
    users, items, bought = shop
    pairs = torch.from_numpy(np.stack(bought.nonzero())).long()
    frame = pd.DataFrame([*pairs.T.tolist(), (10**9, 2), (3, ITEMS + 5)], columns=["user", "item"])
    forms = [
        evaluate((pd.DataFrame(users), dict(enumerate(items))), frame, share=0.51),
        evaluate(
            np.vstack([users, items]),
            pairs + torch.tensor([[0], [USERS]]),
            node_type=(torch.arange(USERS + ITEMS) >= USERS).long(),
            share=0.51,
        ),
    ]
    for found in forms:
        assert means(found, "ndcg") == pytest.approx(means(report, "ndcg"), abs=0.5)


def test_only_the_catalogue_notices_rows_that_are_too_long(shop, report):
    class TooLong(DepthLap):
        def predict(self, *arguments, **keywords):
            result = super().predict(*arguments, **keywords)
            result.x.mul_(64)
            return result

    found = evaluate(shop[:2], shop[2], share=0.51, model=TooLong())
    assert means(found, "ndcg") == means(report, "ndcg") and found.outcome != "better"
    assert means(found, "catalogue_ndcg")["depthlap"] < means(report, "catalogue_ndcg")["depthlap"] - 10
    assert "by inner product" in found.verdict and "error_column" not in found.verdict
    assert "crowd" not in report.verdict


def test_the_stand_in_forgets_most_edges_that_the_tables_only_memorised():
    bought = (np.random.default_rng(0).random((300, 300)) < 0.03).astype(np.float32)
    left, scale, right = np.linalg.svd(bought)
    found = evaluate((left[:, :16] * scale[:16], right[:16].T), sp.csr_array(bought), share=0.2)
    leaking, clean = (means(found, measure) for measure in ("ndcg", "stand_in_ndcg"))
    assert leaking["fold_in"] > 2 * clean["fold_in"]


def test_with_the_items_alone_users_are_hidden(shop):
    found = evaluate((None, shop[1]), shop[2], share=0.5)
    assert list(found.scores) == ["ndcg", "stand_in_ndcg"] and found.setup["hidden"] == USERS
    assert min(means(found, "ndcg")["depthlap"], means(found, "stand_in_ndcg")["depthlap"]) > 60


def test_bad_pairs_of_tables(shop):
    users, items, bought = shop
    for tables, edges, keywords, message in [
        ((users, items[:, :4]), bought, {}, "two tables of one embedding"),
        ((None, None), bought, {}, "at least one side"),
        ((users, items), bought, {"labels": torch.zeros(USERS)}, "labels cannot go with a pair"),
        (items, bought, {}, "square"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(tables, edges, **keywords)


def test_ndcg_matches_scikit_learn():
    rng = np.random.default_rng(0)
    queries, targets, state = rng.normal(size=(6, 3)), rng.normal(size=(90, 3)), rng.integers(4, size=(6, 90))
    state[5] = 0
    found = ndcg(queries, targets, sp.csr_array(state == 1), sp.csr_array(2.5 * (state == 2)))
    for score, query, row in zip(found[:5], queries, state, strict=False):
        assert score == pytest.approx(
            100 * ndcg_score([row[row != 1] == 2], [targets[row != 1] @ query], k=20)
        )
    assert np.isnan(found[5])


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_fold_in_matches_implicit(shop):
    _, items, bought = shop
    edges = sp.csr_matrix(bought[:40])
    edges.data *= np.linspace(1, 3, edges.nnz, dtype=np.float32)
    assert edges.getnnz(1).min() < items.shape[1] < edges.getnnz(1).max()
    model = AlternatingLeastSquares(8, regularization=0.3 * float(np.square(items).sum()) / 8)
    model.item_factors, confidence = np.ascontiguousarray(items), edges.copy()
    confidence.data = 1 + 4 * edges.data
    expected = model.recalculate_user(np.arange(40), confidence)
    assert FoldIn(items, 4, 0.3).rows(edges) == pytest.approx(expected, abs=1e-4)
