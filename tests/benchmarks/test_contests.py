"""The recommender and knowledge-graph benchmarks: their splits, their measures, and their rivals."""

import copy
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.common import contest, output
from benchmarks.common.arrivals import Arrivals
from benchmarks.common.cache import Cache
from benchmarks.common.cases import Case
from benchmarks.common.tables import fill
from benchmarks.knowledge_graphs import __main__ as knowledge_graphs
from benchmarks.knowledge_graphs import cost, runs, scale, trainers
from benchmarks.knowledge_graphs.exam import Exam, filtered_ranks, true_answers
from benchmarks.knowledge_graphs.methods import METHODS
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
    true = trainers.questions(torch.tensor([[0, 0, 0, 4], [1, 2, 3, 0], [0, 0, 1, 0]]))
    scores = torch.tensor([[0.0, 5, 9, 8, 5]])  # Of the others, 2 is a true tail too; 3 and 4 are not.
    assert filtered_ranks(scores, true[1, :1], true_answers(true[:, :1], true, 5)).tolist() == [2.5]


@pytest.mark.parametrize("name", trainers.MODELS)
def test_both_ends_rank_as_the_models_own_forward_does(name):
    torch.manual_seed(0)
    model, every, one = trainers.MODELS[name](9, 2).double(), torch.arange(9), torch.ones(9, dtype=torch.long)
    expected = trainers.carried(model, one[:2], one[:2], torch.tensor([1, -1]))
    own = torch.stack([model(one, one, every), model(every, one, one)])
    assert torch.equal(trainers.scores(model, expected, trainers.rows(model)).argsort(), own.argsort())


def test_methods_that_know_the_relations_beat_the_plain_mean_and_keep_old_rows(facts, tmp_path, monkeypatch):
    monkeypatch.setattr(trainers, "train", partial(trainers.train, steps=150))
    split, found = Arrivals.draw("planted", facts, 0.1, seed=0), {}
    case = runs.Case("RotatE, softmax", split, Exam(split), 0, Cache(tmp_path))
    shorter = {"`grow`": {"refine_steps": 10}}
    for name, method in METHODS.items():
        model = copy.deepcopy(case.model)
        column = method.run(model, split.given, split.new_mask, **method.settings[0] | shorter.get(name, {}))
        assert name == "Retraining" or trainers.rows(model)[~split.new_mask].equal(trainers.rows(case.model))
        found[name] = case.exam.mrr(model, column)["new"]
    assert max(found.pop("Zeros"), found.pop("Plain mean")) + 5 < min(found.values())
    results = runs.contest([case], {"Zeros": METHODS["Zeros"]})
    assert results["Before growing"]["old"] >= results["Zeros"]["old"] and results["Zeros"]["seconds"][0] >= 0


def test_woven_copies_have_the_same_facts_and_degrees(facts):
    split = Arrivals.draw("planted", facts, 0.1, seed=0)
    large = cost.woven(split, copies=5, with_new=2, seed=0)
    assert (large.given % 200).equal(split.given.repeat(1, 5)) and large.new_mask.sum() == 40
    assert large.given[:2].flatten().bincount().equal(split.given[:2].flatten().bincount().repeat(5))
    assert (large.given[0] // 200 != large.given[1] // 200).float().mean() > 0.7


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
        ("growing", "growth_cost", lambda results: {"cost": cost.table(results)}),
        ("knowledge_graphs", "knowledge_graph_scale", lambda results: {"scale": scale.table(results)}),
    ],
)
def test_the_page_shows_the_stored_results(page, stored, tables):
    text = (output.DOCS / f"{page}.md").read_text(encoding="utf-8")
    assert fill(text, tables(output.load(output.RESULTS / f"{stored}.json"))) == text
