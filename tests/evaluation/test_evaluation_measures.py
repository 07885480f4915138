import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
from sklearn.metrics import roc_auc_score

from depthlap_pyg.evaluation import measures
from depthlap_pyg.evaluation.links import LinkTask
from depthlap_pyg.evaluation.summary import degree_groups
from depthlap_pyg.evaluation.terms import Estimate, estimate
from depthlap_pyg.evaluation.verdict import verdict


@pytest.fixture
def links():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.uniform(1, 2, (60, 60)) * (rng.random((60, 60)) < 0.15), 1)
    adjacency = sp.csr_array(upper + upper.T)
    return adjacency, LinkTask.draw(adjacency, np.arange(10)[::-1], np.arange(60) >= 10, rng)


def test_half_of_the_visible_edges_are_withheld_both_ways(links):
    adjacency, task = links
    before, after = adjacency.toarray(), task.remaining(adjacency).toarray()
    assert np.array_equal(after, after.T) and np.array_equal(after[after > 0], before[after > 0])
    assert np.array_equal((before != after)[:10].sum(1), (before[:10, 10:] > 0).sum(1) // 2)
    assert not after[task.nodes][task.withheld.toarray() > 0].any()


def test_link_auc_matches_scikit_learn(links):
    adjacency, task = links
    table = np.random.default_rng(1).normal(size=(60, 3))
    table[::2] = table[0]
    for i, found in enumerate(task.auc({"true": table[task.nodes]}, table.__getitem__)["true"]):
        node, near = task.nodes[i], task.withheld[[i]].indices
        far = [other for other in task.strangers if not adjacency[node, other]]
        cosines = [table[node] @ table[other] / np.linalg.norm(table[other]) for other in [*near, *far]]
        assert found == pytest.approx(100 * roc_auc_score([1] * len(near) + [0] * len(far), cosines))
    assert (task.auc({"zero": np.zeros((10, 3))}, table.__getitem__)["zero"] == 50).all()


def test_retrieval_on_a_circle():
    angles = np.radians([*range(0, 360, 5), 92, 107])
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    found = measures.nearest(np.vstack([3 * points[-2:], [0, 0]]), points[:-2])
    assert measures.overlap(found, found[[0, 0, 0]]).tolist() == [100, 70, 0]


def test_a_reciprocal_rank_passes_over_other_true_answers():
    targets, bias = np.arange(30.0)[:, None], -100.0 * (np.arange(30) == 29)
    excluded = sp.csr_array(np.tile(np.isin(np.arange(30), [25, 27]), (3, 1)), dtype=float)
    found = measures.reciprocal_ranks(np.ones((3, 1)), targets, bias, np.array([28, 25, 0]), excluded)
    assert found == pytest.approx([100, 100 / 3, 0])


def test_interval_matches_scipy():
    values = np.random.default_rng(0).normal(size=12)
    interval = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(np.r_[values, np.nan]) == pytest.approx((values.mean(), *interval, 12))
    assert estimate(values[:3]) is None


def test_degree_groups():
    groups = degree_groups(np.repeat([0, 1, 2, 3, 90], [3, 60, 10, 10, 20]))
    assert {name: members.sum() for name, members in groups.items()} == {"0": 3, "1": 60, "2-3": 20, "90": 20}
    assert degree_groups(np.zeros(50, int)) == {}


def row(ours, rival, half=0.5, nodes=1000):
    means = {"depthlap": ours, "harmonic": rival, "neighbour_mean": rival - 1, "lead": ours - rival}
    means |= {"chance": 25, "true_rows": 90}
    return {name: Estimate(mean, mean - half, mean + half, nodes) for name, mean in means.items()}


@pytest.mark.parametrize(
    ("rows", "features", "outcome"),
    [
        ({"accuracy": row(83, 80), "cosine": row(70, 95)}, False, "better"),
        ({"accuracy": row(80, 83)}, False, "worse"),
        ({"accuracy": row(80.8, 80)}, False, "as_good"),
        ({"accuracy": row(82, 80, half=2.5)}, False, "as_good"),
        ({"accuracy": row(82, 80, half=9)}, False, "inconclusive"),
        ({"accuracy": row(26, 25), "cosine": row(95, 95)}, False, "nothing_works"),
        ({"accuracy": row(35, 30, half=15, nodes=30)}, False, "inconclusive"),
        ({"cosine": row(4, 2), "stand_in_auc": row(95, 90)}, False, "nothing_works"),
        ({"cosine": row(90, 0), "stand_in_auc": row(60, 60)}, False, "better"),
        ({"cosine": row(65, 95), "stand_in_auc": row(93, 90)}, True, "better"),
        ({"cosine": row(88, 95), "stand_in_auc": row(90, 90)}, False, "as_good"),
        ({"cosine": row(65, 95), "stand_in_auc": row(93, 90)}, False, "worse"),
        ({"cosine": row(95, 95), "stand_in_auc": row(70, 70)}, False, "doubtful"),
        ({"cosine": row(95, 95)}, False, "inconclusive"),
        ({"accuracy": row(83, 80), "length": row(70, 95)}, False, "mixed"),
        ({"accuracy": row(83, 80), "frozen_link_auc": row(90, 92)}, False, "mixed"),
        ({"accuracy": row(83, 80), "frozen_link_auc": row(91.5, 92, half=0.1)}, False, "better"),
        ({"stand_in_ndcg": row(33, 30), "catalogue_ndcg": row(30, 35)}, False, "mixed"),
        ({"stand_in_ndcg": row(33, 30), "ndcg": row(40, 45)}, False, "mixed"),
        ({"stand_in_ndcg": row(30, 30), "ndcg": row(40, 45)}, False, "as_good"),
        ({"stand_in_ndcg": row(30, 33), "cosine": row(95, 60)}, False, "worse"),
        ({"stand_in_ndcg": row(20, 21), "cosine": row(95, 60)}, False, "nothing_works"),
    ],
)
def test_verdict(rows, features, outcome):
    found, sentence = verdict(rows, features)
    assert found == outcome and sentence.endswith(".") and ". " not in sentence


@pytest.mark.parametrize(("ours", "outcome"), [(0.7, "better"), (0.83, "inconclusive"), (0.9, "worse")])
def test_a_lower_rmse_is_better(ours, outcome):
    means = {"depthlap": ours, "least_squares": 0.8, "mean_row": 0.95, "chance": 1, "lead": 0.8 - ours}
    errors = {name: Estimate(mean, mean - 0.01, mean + 0.01, 1000) for name, mean in means.items()}
    assert verdict({"rmse": errors}, False)[0] == outcome


def test_a_rival_that_ruins_the_catalogue_is_not_simply_as_good():
    outcome, sentence = verdict({"stand_in_ndcg": row(30, 30), "catalogue_ndcg": row(58, 8)}, False)
    assert outcome == "as_good" and "leads by 50.0 where old and new items" in sentence
