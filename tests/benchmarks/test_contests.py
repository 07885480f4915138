"""The recommender and knowledge-graph benchmarks: their splits, their measures, and their rivals."""

import numpy as np
import pytest
import torch

from benchmarks.common import contest, output
from benchmarks.common.arrivals import Arrivals
from benchmarks.common.cache import Cache
from benchmarks.common.cases import Case
from benchmarks.common.tables import fill
from benchmarks.knowledge_graphs import __main__ as knowledge_graphs
from benchmarks.knowledge_graphs import scale
from benchmarks.knowledge_graphs.trainers import SCORERS, questions, train
from benchmarks.recommenders import __main__ as recommenders
from benchmarks.recommenders.trainers import als


@pytest.fixture(scope="module")
def facts():
    """Entities in 20 groups of 10. Relation r leads r + 1 groups on."""
    head, kind, member = torch.rand(3, 3000, generator=torch.Generator().manual_seed(0))
    head, kind = (200 * head).long(), (3 * kind).long()
    return torch.stack([head, (head + kind + 1) % 20 + 20 * (10 * member).long(), kind]).unique(dim=1)


def pairs(edges):
    return set(map(frozenset, edges[:2].T.tolist()))


def rivals_scores(case, benchmark, measure):
    found = {}
    for name, method in benchmark.METHODS.items():
        if not method.ours:
            table = method.fit(case, **method.settings[2 % len(method.settings)])(case.split.given)
            assert name == "Retraining" or table[case.known].equal(case.x[case.known])
            found[name] = benchmark.score(case, case.split.given, table)[measure]
    return found


def test_no_method_sees_a_held_pair_or_more_edges_than_it_may(facts):
    split = Arrivals.draw("planted", torch.cat([facts, facts[[1, 0, 2]]], 1), 0.1, seed=0)
    assert split.new_mask.sum() == 20 and not pairs(split.held) & pairs(split.given)
    assert not split.new_mask[split.old_edges[:2]].any()
    few = split.shown(3)
    assert pairs(split.old_edges) < pairs(few) < pairs(split.given)
    assert few[:2].flatten().bincount()[split.new_mask].tolist() == [3] * 20


def test_ranks_are_filtered_and_ties_count_half():
    true = questions(torch.tensor([[0, 0, 0, 4], [1, 2, 3, 0], [0, 0, 1, 0]]))
    scores = torch.tensor([[0.0, 5, 9, 8, 5]])  # Of the others, 2 is a true tail too; 3 and 4 are not.
    assert knowledge_graphs.filtered_ranks(scores, true[:, :1], true).tolist() == [2.5]


@pytest.mark.parametrize("name", SCORERS)
def test_a_fact_scores_the_same_from_both_ends(name):
    scorer, (head, relation, tail) = SCORERS[name], torch.randn(3, 1, 8)

    def score(own, other, sign):
        expected = scorer.carry(own, relation, torch.tensor([[sign]]))
        return scorer.scores(expected, other) - scorer.offset(expected)

    assert score(head, tail, 1).item() == pytest.approx(score(tail, head, -1).item(), abs=1e-4)


def test_rivals_that_know_the_relations_beat_the_plain_mean(facts, tmp_path):
    settings = {"model": "RotatE", "relations": 3, "seed": 0, "steps": 80}
    case = Case(Arrivals.draw("planted", facts, 0.1, seed=0), train, settings, Cache(tmp_path))
    found = rivals_scores(case, knowledge_graphs, "hits")
    assert found.pop("Plain mean") + 20 < min(found.values())


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_every_rival_recommends_within_the_genre(tmp_path):
    same = np.arange(300)[:, None] % 8 == np.arange(200) % 8
    user, item = np.nonzero(same & (np.random.default_rng(0).random(same.shape) < 0.7))
    split = Arrivals.draw("planted", torch.from_numpy(np.stack([user, 300 + item])), 0.2, seed=0)
    case = Case(split, als, {"users": 300, "seed": 0}, Cache(tmp_path))
    assert min(rivals_scores(case, recommenders, "users").values()) > 60


def test_each_measure_gets_its_best_setting():
    runs = [[{"a": 1, "b": 5, "seconds": 9}] * 2, [{"a": 2, "b": 3, "seconds": 7}] * 2]
    assert contest.at_best_settings(runs) == {"a": [2, 2], "b": [5, 5], "seconds": [7, 7]}


@pytest.mark.parametrize(
    ("page", "stored", "tables"),
    [
        ("recommenders", "recommenders", recommenders.tables),
        ("knowledge_graphs", "knowledge_graphs", knowledge_graphs.tables),
        ("knowledge_graphs", "knowledge_graph_scale", lambda results: {"scale": scale.table(results)}),
    ],
)
def test_the_page_shows_the_stored_results(page, stored, tables):
    text = (output.DOCS / f"{page}.md").read_text(encoding="utf-8")
    assert fill(text, tables(output.load(output.RESULTS / f"{stored}.json"))) == text
