import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.utils import to_undirected

from benchmarks.common.datasets import citation_graph
from depthlap_pyg import DepthLap, InputError, StorageError, node2vec
from depthlap_pyg.evaluation import evaluate, scoring

N, CLASSES = 300, 6


@pytest.fixture(scope="module")
def planted():
    """Rows, edges and classes of a graph whose edges stay within a class."""
    generator, y = torch.Generator().manual_seed(0), torch.arange(N) % CLASSES
    first = torch.arange(N).repeat(3)
    second = (first + CLASSES * torch.randint(1, N // CLASSES, first.shape, generator=generator)) % N
    x = 3 + torch.eye(16)[y] + 0.1 * torch.randn(N, 16, generator=generator)
    return x, to_undirected(torch.stack([first, second])), y


@pytest.fixture(scope="module")
def report(planted):
    x, edge_index, y = planted
    return evaluate(x, edge_index, labels=y)


def quick(*arguments, **keywords):
    return evaluate(*arguments, **{"model": DepthLap(variant="plain"), "share": 0.6} | keywords)


def mean(report, measure, method="depthlap"):
    return report.scores[measure]["all"][method].mean


def test_averaging_is_as_good_where_it_is_right_already(report, planted):
    assert report.outcome == "as_good" and report.verdict.startswith("Averaging is as good")
    assert mean(report, "accuracy", "harmonic") > 99 and mean(report, "accuracy", "chance") < 20
    assert quick(*planted[:2], share=0.2).outcome == "as_good" and "even the true rows" not in str(report)


def test_degree_groups_add_up(report):
    assert report.setup["hidden"] == N and len(report.scores) == 8
    for by_group in report.scores.values():
        total, *parts = (row["harmonic"] for row in by_group.values())
        assert len(parts) > 1 and sum(part.nodes for part in parts) == total.nodes
        assert sum(part.nodes * part.mean for part in parts) == pytest.approx(total.nodes * total.mean)


def test_text_and_json_agree(report):
    stored, lines = json.loads(report.to_json()), str(report).splitlines()
    cosine = stored["scores"]["cosine"]["all"]["depthlap"]
    assert stored["format_version"] == 1 and lines[-1] == stored["verdict"] == report.verdict
    assert cosine["low"] < cosine["mean"] < cosine["high"]
    assert next(line for line in lines if line.startswith("  all")).split()[2] == f"{cosine['mean']:.1f}"


def test_plot(report, tmp_path):
    report.plot(tmp_path / "report.PNG")
    assert (tmp_path / "report.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="must end in"):
        report.plot(tmp_path / "report")
    with pytest.raises(StorageError, match="Cannot write"):
        report.plot(tmp_path / "absent" / "report.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["report.PNG"]


def test_the_scored_model_never_sees_a_hidden_node(planted):
    x, edge_index, _ = planted
    hidden_sets = []

    class Spy(DepthLap):
        def fit(self, graph):
            new_mask = graph.new
            assert not self.is_fitted and graph.x[new_mask].isnan().all()
            assert not new_mask[graph.edges.index].any()
            self.hidden = new_mask
            hidden_sets.append(frozenset(new_mask.nonzero().view(-1).tolist()))
            return super().fit(graph)

        def predict(self, graph, **keywords):
            assert torch.equal(graph.x.isnan().all(1), self.hidden)
            return super().predict(graph, **keywords)

    given = Spy(variant="plain")
    DepthLap.fit(given, x, edge_index)
    before, copy = given.predictor, x.clone()
    evaluate(x, edge_index, model=given, share=0.5)
    assert sorted(node for nodes in set(hidden_sets) for node in nodes) == list(range(N))
    assert given.predictor is before and torch.equal(x, copy)


def test_nothing_works_on_rows_that_ignore_the_graph(planted):
    _, edge_index, y = planted
    noise = torch.randn(N, 16, generator=torch.Generator().manual_seed(1))
    assert quick(noise, edge_index).outcome == "nothing_works"
    found = quick(noise + 4 * torch.eye(16)[y // 2], edge_index[:, :0], labels=y // 2)
    assert found.outcome == "nothing_works" and "true rows" not in found.verdict


def test_a_random_graph_scores_well_only_through_the_leak():
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(400, (2, 1200), generator=generator)
    x = node2vec(edge_index, dim=32, walks_per_node=20, walk_length=20, window=3)
    found = quick(x, edge_index, share=0.2)
    assert mean(found, "frozen_link_auc") > 70
    assert abs(mean(found, "link_auc") - 50) < 5 and abs(mean(found, "stand_in_auc") - 50) < 5
    assert found.outcome == "doubtful"


def test_depthlap_is_better_where_neighbours_differ(planted):
    x, edge_index, y = planted
    first, second = edge_index[:, (edge_index[0] < N // 2) & (edge_index[1] >= N // 2)]
    x = torch.cat([x[: N // 2], x[N // 2 :].roll(8, 1)])
    for labels in (None, y.where(torch.arange(N) < N // 2, -1)):
        found = evaluate(x, torch.stack([first, second]), labels=labels, share=0.51)
        assert found.outcome == "better" and "even the true rows" in str(found)


def test_a_row_of_the_wrong_length_shows_although_its_cosine_is_right():
    ids = torch.arange(400).view(20, 20)
    edge_index = torch.cat(
        [torch.stack([grid[1:].flatten(), grid[:-1].flatten()]) for grid in (ids, ids.T)], 1
    )
    x = 1.0 + torch.stack([ids.flatten() // 20, ids.flatten() % 20], 1)
    found = quick(x, edge_index, model=DepthLap(variant="plain", stretch=1.0), share=0.51)
    assert mean(found, "cosine") > 98 and mean(found, "length") < 80 < 90 < mean(found, "length", "harmonic")


def test_the_frozen_link_predictor_finds_links_that_cosine_cannot(planted):
    x, edge_index, _ = planted
    across = edge_index[:, (edge_index[0] < N // 2) & (edge_index[1] >= N // 2)]
    found = quick(torch.cat([x[: N // 2] - 3, 3 - x[N // 2 :]]), across, share=0.51)
    assert mean(found, "link_auc", "true_rows") < 20 and mean(found, "frozen_link_auc", "true_rows") > 85


def test_progress_is_shown_on_request(planted, capsys):
    quick(*planted[:2])
    assert not capsys.readouterr().err
    quick(*planted[:2], progress=True)
    assert "evaluate" in capsys.readouterr().err


def test_a_large_round_is_inferred_once(planted, monkeypatch):
    monkeypatch.setattr(scoring, "SEARCHED_NODES", 15)
    found = quick(*planted[:2], labels=planted[2], share=0.51)
    assert found.scores["cosine"]["all"]["depthlap"].nodes == 153 - 15 and mean(found, "accuracy") > 85


def test_several_labels_and_unlabelled_nodes(planted):
    x, edge_index, y = planted
    labels = torch.eye(CLASSES)[y] + torch.eye(CLASSES)[(y + 1) % CLASSES] * (y < 3)[:, None]
    labels[:100] = 0
    found = quick(x, edge_index, labels=labels, share=0.5)
    assert found.scores["accuracy"]["all"]["depthlap"].nodes == N - 100
    assert mean(found, "accuracy") > 90 and mean(found, "accuracy", "chance") < 40


def test_two_classes_with_any_numbers(planted):
    x, edge_index, y = planted
    found = quick(x, edge_index, labels=torch.tensor([7, 7, 10**9, 10**9, -1, -1])[y], share=0.5)
    assert found.scores["accuracy"]["all"]["depthlap"].nodes == 200 and mean(found, "accuracy") > 95


def test_the_form_of_the_input_does_not_matter(planted):
    x, edge_index, y = planted
    expected = quick(x, edge_index, labels=y)
    one_way = edge_index[:, edge_index[0] < edge_index[1]].flip(1)
    grown = torch.cat([edge_index, torch.tensor([[0, N], [N, N + 1]])], 1)
    padded = torch.cat([x, torch.full((2, 16), torch.nan)])
    forms = [
        (x.numpy(), sp.coo_array((np.ones(one_way.size(1), np.float32), one_way.numpy()), shape=(N, N))),
        (x, grown),
        (padded, grown, None, torch.arange(N + 2) >= N),
        (1e-4 * x.double(), edge_index),
    ]
    for form in forms:
        found = quick(*form, labels=torch.cat([y, y[: len(form[0]) - N]]))
        for measure in ("cosine", "retrieval", "frozen_link_auc", "accuracy"):
            assert mean(found, measure) == pytest.approx(mean(expected, measure), abs=0.2)
    assert quick(x, edge_index, labels=y) == expected != quick(x, edge_index, labels=y, seed=1)


def test_edge_weights_count(planted):
    x, edge_index, _ = planted
    stray = torch.randint(N, (2, 3000), generator=torch.Generator().manual_seed(0))
    edges, weight = torch.cat([edge_index, stray], 1), torch.ones(edge_index.size(1) + 3000)
    weight[-3000:] = 1e-3
    weighted, plain = quick(x, edges, weight), quick(x, edges)
    for method in ("depthlap", "neighbour_mean", "harmonic"):
        assert mean(weighted, "cosine", method) > mean(plain, "cosine", method) + 10


def test_untrained_rows_are_not_scored(planted):
    x, edge_index, _ = planted
    noise = 1e-3 * torch.randn(40, 16, generator=torch.Generator().manual_seed(0))
    padded = torch.cat([x - 3, noise, torch.zeros(10, 16)])
    assert quick(padded, edge_index).setup["nodes"] == N
    assert quick(padded, edge_index, trusted="all").setup["nodes"] == N + 50


def test_a_wild_row_is_left_out_as_fit_leaves_it_out(planted):
    x = planted[0].index_fill(0, torch.tensor([7]), -9999)
    with pytest.warns(UserWarning, match="row 7"):
        found = quick(x, planted[1])
    assert found.setup["nodes"] == N - 1 and mean(found, "cosine") > 80


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
def test_a_tiny_graph_gets_no_verdict(share, planted, tmp_path):
    found = quick(planted[0][:12], torch.stack([torch.arange(11), torch.arange(1, 12)]), share=share)
    found.plot(tmp_path / "tiny.svg")
    assert json.loads(found.to_json())["outcome"] == "inconclusive" and str(found).endswith(found.verdict)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"share": 20}, "share must be at most"),
        ({"share": 0}, "share must be"),
        ({"seed": -1}, "seed must be"),
        ({"model": "model.safetensors"}, "model must be a DepthLap"),
        ({"labels": torch.zeros(N - 1)}, "labels must cover 300"),
        ({"labels": torch.zeros(N)}, "at least 2 classes"),
        ({"labels": torch.arange(N)}, "too many to learn"),
        ({"labels": torch.linspace(0, 1, N)}, "whole numbers"),
        ({"labels": torch.full((N, 3), 0.5)}, "0 or 1"),
        ({"labels": ["a"] * N}, "labels must be a tensor"),
        ({"features": torch.ones(N - 1, 4)}, "features"),
        ({"trusted": torch.arange(N) < 5}, "at least 10 nodes"),
        ({"x": torch.full((N, 2), torch.nan)}, "NaN"),
    ],
)
def test_bad_input(keywords, message, planted):
    with pytest.raises(InputError, match=message):
        evaluate(**{"x": planted[0], "edge_index": planted[1]} | keywords)


def small_embedding(data):
    return node2vec(
        data.edge_index, num_nodes=data.num_nodes, dim=32, walks_per_node=6, walk_length=15, window=3
    )


def test_on_cora_the_features_win_although_the_cosine_says_otherwise(data_dir):
    cora = citation_graph("Cora", data_dir)
    found = evaluate(small_embedding(cora), cora.edge_index, features=cora.x, share=0.4)
    assert found.outcome == "better" and mean(found, "cosine", "lead") < 0


def test_on_the_actor_graph_nothing_works(data_dir):
    if not (data_dir / "graphs" / "actor.npz").exists():
        pytest.skip("graphs/actor.npz is not in DEPTHLAP_DATA")
    actor = citation_graph("actor", data_dir)
    x = small_embedding(actor)
    found = quick(x, actor.edge_index, labels=actor.y, share=0.3)
    assert found.outcome == "nothing_works" and "true rows do not predict" in found.verdict
    assert evaluate(x, actor.edge_index, share=0.3).verdict.endswith("check with labels.")
