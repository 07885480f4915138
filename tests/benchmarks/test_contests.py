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
from benchmarks.common.datasets import GrowingFacts
from benchmarks.common.tables import PRINTED
from benchmarks.knowledge_graphs import __main__ as knowledge_graphs
from benchmarks.knowledge_graphs import runs, scale, snapshots, trainers
from benchmarks.knowledge_graphs.exam import Exam, filtered_ranks, true_answers
from benchmarks.knowledge_graphs.methods import METHODS
from benchmarks.recommenders import __main__ as recommenders
from benchmarks.recommenders import models, ranking
from benchmarks.recommenders.trainers import als
from tests.support.pages import assert_shown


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


def test_snapshots_are_grown_one_by_one_and_no_method_sees_a_test_fact(facts, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trainers, "train", partial(trainers.train, steps=60))
    monkeypatch.setattr(snapshots, "COMPARED", ("Zeros", "Relation-aware mean"))
    snapshot = (facts[:2].amax(0) // 20 - 5).clamp_min(0)
    part = 2 * (torch.arange(facts.size(1)) % 5 == 0)
    history = snapshots.History(GrowingFacts(facts, snapshot, part), Cache(tmp_path))
    split = history.split(2, 3)
    assert split.new_mask.tolist() == [False] * 160 + [True] * 20
    assert not set(map(tuple, split.held.T.tolist())) & set(map(tuple, split.given.T.tolist()))
    snapshots.print_table(history, 2, ["RotatE, softmax"])
    _, zeros, mean, retraining = ([cell or "nan" for cell in row[2:]] for row in PRINTED[-1][1:])
    assert float(zeros[2]) + 5 < min(float(mean[2]), float(retraining[2]))
    assert "All, at 180 | All, at 200 | New" in capsys.readouterr().out


def test_late_authors_are_new_and_are_asked_for_their_last_edges():
    # Authors 0 to 7 write together at first. Author 8 then meets four of them in turn, and 0 meets 7 late.
    early = [(author, (author + 1) % 8, 0) for author in range(7)]
    late = [(8, author, 5 + author) for author in (3, 0, 2, 1)] + [(9, 8, 5), (0, 7, 9)]
    *ends, times = np.array(early + late).T
    shop = ranking.by_arrival(np.stack(ends), times, seed=0)
    assert shop.new["user"].tolist() == [False] * 8 + [True] * 2 and not shop.new["item"].any()
    assert shop.pairs(shop.split.held).tolist() == [[8], [3]]
    assert shop.pairs(shop.split.given)[:, 14:].tolist() == [[8, 8, 8], [0, 1, 2]]


@pytest.mark.parametrize("name", ["BPR", "Logistic"])
def test_each_way_to_grow_a_users_own_model_beats_the_mean_row_and_keeps_old_rows(name, tmp_path):
    same = np.arange(200)[:, None] % 8 == np.arange(160) % 8
    user, item = np.nonzero(same & (np.random.default_rng(0).random(same.shape) < 0.7))
    shop = ranking.Shop(
        Arrivals.draw("lastfm", torch.from_numpy(np.stack([user, 200 + item])), 0.2, 0), 200, 0
    )
    model = ranking.trained(name, shop, Cache(tmp_path))
    found = {}
    for method, run in models.METHODS.items():
        *_, grown = run(model, shop.pairs(shop.split.given), shop.new)
        is_old = ~shop.new["user"]
        assert method == "Retraining" or grown.user.weight[is_old].equal(model.user.weight[is_old])
        measures = ranking.measures(grown, shop, shop.split.given)
        found[method] = min(measures["users"], measures["items"])
    assert found.pop("The mean row") + 30 < min(found.values())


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
    assert_shown(page, tables(output.load(output.RESULTS / f"{stored}.json")))
