from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from click.testing import CliRunner
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from benchmarks.common import output
from benchmarks.common.cache import Cache
from benchmarks.common.cases import Case
from benchmarks.common.splits import adjacency, transition
from benchmarks.reproduce import __main__ as command
from benchmarks.reproduce import measures, plan, results, run, splits, tables
from benchmarks.reproduce.grarep import grarep, log_ratios
from benchmarks.reproduce.line import line
from benchmarks.reproduce.mrg import mrg
from depthlap_pyg import DepthLapError
from tests.support.pages import assert_shown


@pytest.fixture(scope="module")
def communities():
    group, pairs = torch.arange(300) // 100, torch.combinations(torch.arange(299)).T  # The last has no edge.
    draw = torch.rand(pairs.size(1), generator=torch.Generator().manual_seed(0))
    edges = pairs[:, draw < torch.where(group[pairs[0]] == group[pairs[1]], 0.12, 0.003)]
    return Data(edge_index=to_undirected(edges), y=group, num_nodes=300)


@pytest.fixture(scope="module")
def split(communities):
    return splits.draw_split("communities", communities, seed=0)


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def test_hidden_edges_are_half_of_the_new_ones_and_cannot_be_seen(split):
    grown, hidden = as_set(split.grown_edges), as_set(split.hidden_pairs)
    new_edges = grown - as_set(split.old_edges)
    assert not split.new_mask[split.old_edges].any()
    assert hidden <= new_edges
    assert len(hidden) == len(new_edges) // 4
    assert as_set(split.visible_edges) == grown - hidden - as_set(split.hidden_pairs.flip(0))
    assert split.new_mask[split.hidden_pairs[0]].all()
    assert split.absent_pairs[0].equal(split.hidden_pairs[0])
    assert not as_set(split.absent_pairs) & grown


def test_ppi_loses_256_nodes_of_low_degree(data_dir):
    data = splits.load_graph("PPI", data_dir)
    first, second = (splits.draw_split("PPI", data, seed).new_mask for seed in (0, 1))
    assert first.sum() == 256
    assert data.edge_index[0].bincount(minlength=data.num_nodes)[first].max() == 15
    assert not first.equal(second)


def test_each_node_gets_as_many_labels_as_it_has(split):
    labels = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1]], bool)
    small = replace(split, labels=labels, new_mask=torch.tensor([False, True, True]))
    x = np.array([[1.0, 0, 0], [3, 1, 2], [1, 2, 3]])
    scores = measures.classification(x, np.eye(4, 3), small)
    assert scores == pytest.approx({"micro_f1": 100 * 2 / 3, "macro_f1": 100 * (1 + 0 + 2 / 3) / 3})


def link_scores(split, x, table):
    return measures.link_prediction(Case(split, grarep, {}, None), x, table)


def test_rounding_gives_a_row_at_the_mean_no_direction(split):
    x = grarep(split.old_edges, num_nodes=300, dim=16)
    new, mean = split.new_mask[:, None], x[x.any(1)].mean(0)
    scores = [link_scores(split, torch.where(new, mean + 1e-6 * error, x), x) for error in (0, x[0], -x[0])]
    assert len({(score["auc"], score["auc_cosine"]) for score in scores}) == 1


def test_the_frozen_predictor_learns_from_old_rows_alone_and_sees_a_moved_space(split):
    x = grarep(split.grown_edges, num_nodes=300, dim=16)
    old = x * ~split.new_mask[:, None]
    assert link_scores(split, x, x) == link_scores(split, x, old)
    assert link_scores(split, torch.where(split.new_mask[:, None], -x, x), old)["auc"] < 50


@pytest.mark.parametrize(
    ("embed", "settings"), [(line, {"samples": 300_000}), (grarep, {}), (grarep, {"floor": 1e-3})]
)
def test_embedders_find_communities(split, embed, settings):
    table = embed(split.grown_edges, num_nodes=300, dim=16, **settings)
    x, links = table.numpy(), link_scores(split, table, table)
    assert x.any(1).tolist() == [True] * 299 + [False]
    assert measures.classification(x, measures.fit_classifier(x, split), split)["micro_f1"] > 90
    assert min(links["auc"], links["auc_cosine"]) > 75


@pytest.mark.parametrize("floor", [0, 1e-12])
def test_grarep_factorises_the_published_matrices(split, floor):
    walk = transition(adjacency(split.grown_edges, 299))
    for step, matrix in enumerate(log_ratios(walk, 3, floor), start=1):
        power = np.linalg.matrix_power(walk.toarray().astype(float), step)
        expected = np.log(np.maximum(power / power.sum(0) * 299, 1))
        assert np.abs(sp.csr_array(matrix).toarray() - expected).max() < 1e-4


def test_mrg_learns_what_the_neighbour_mean_cannot(split):
    known = ~split.new_mask
    x = grarep(split.old_edges, num_nodes=300, dim=16)
    before, after = (mrg(x, split.grown_edges, known, seed=0, steps=steps) for steps in (0, 100))
    assert (after - x)[known].square().mean() < 0.5 * (before - x)[known].square().mean()


def test_a_second_run_computes_only_what_it_is_told_to_redo(communities, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "load_graph", lambda *_: communities)
    row = plan.Row("communities", "GraRep", {"dim": 16}, 2, 80, {"LocalAvg": 2, "LabelProp": 1})
    first = run.measure(row, None, Cache(tmp_path))
    assert [len(first.values(method, "auc")) for method in ("LocalAvg", "LabelProp")] == [2, 1]
    longer = replace(row, seeds=3, methods={"LocalAvg": 3, "LabelProp": 3, "MRG": 3})
    assert run.measure(longer, None, Cache(tmp_path), cached_only=True) == first
    monkeypatch.setitem(run.METHODS, "LocalAvg", lambda case: {"micro_f1": case.split.seed})
    assert run.measure(row, None, Cache(tmp_path)) == first
    again = run.measure(row, None, Cache(tmp_path), redo={"LocalAvg"})
    assert again.methods == first.methods | {"LocalAvg": {"micro_f1": [0, 1]}}
    with pytest.raises(DepthLapError, match="not properly trained"):
        run.measure(replace(row, least_rerun=101), None, Cache(tmp_path))


@pytest.mark.parametrize(
    ("default", "short"), [([68, 70], True), ([69.7, 69.8], True), ([69, 70.6], False), ([70, 70], False)]
)
def test_a_shortfall_is_over_half_a_point_or_over_the_spread(default, short):
    methods = {"LocalAvg": [60, 60], "MRG": [70, 70], "LabelProp": [65, 65], "default": default}
    result = results.Result("", "", {}, {m: dict.fromkeys(results.MEASURES, v) for m, v in methods.items()})
    assert bool(results.shortfalls([result])) == short


def test_no_margin_is_claimed_before_every_baseline_has_run():
    result = results.Result("", "", {}, {"LocalAvg": {"auc": [60]}, "default": {"auc": [70]}})
    assert len(result.margin("default", "auc")) == 0


def test_the_page_shows_the_committed_results():
    measured = [results.Result(**result) for result in output.load(output.RESULTS / command.RESULTS)]
    assert [(r.graph, r.embedder, r.settings) for r in measured] == [
        (row.graph, row.embedder, row.settings) for row in plan.FULL
    ]
    assert_shown("reproduce", tables.tables(measured))


def test_the_command_names_an_unknown_method():
    outcome = CliRunner().invoke(command.main, ["--redo", "nothing"])
    assert outcome.exit_code == 2
    assert "LabelProp" in outcome.output
