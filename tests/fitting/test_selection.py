from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.common.averages import neighbour_mean
from depthlap_pyg import DepthLap, InputError
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.fitting import episodes
from tests.support.model_cases import allow_unreached, communities, linked_classes, stars, two_towers
from tests.support.trained_tables import factorised, rotations

pytestmark = allow_unreached


def test_alike_neighbours_keep_the_plain_posterior():
    model = communities().fit(DepthLap())
    assert model.choices["variant"] == "plain" and model.choices["neighbours_alike"]


def test_hubs_are_damped_on_dense_graphs_only():
    powers = [communities(degree=d).fit(DepthLap()).choices["degree_power"] for d in (3, 30)]
    assert powers == [0, 0.25]


@pytest.mark.parametrize("shift", [None, 0.5, 1])
def test_where_hubs_lie_apart_a_node_without_edges_gets_the_mean_of_neighbour_averages(shift):
    case = stars(hubs=401, apart=0.8)
    old = int((~case.new).sum())
    x, edges = case.truth[:old], case.edges[:, :old]
    weight = 1 + (edges[0] % 3).float()
    adjacency = torch.zeros(old, old).index_put_(tuple(edges), weight)
    adjacency = adjacency + adjacency.T
    averages = adjacency @ x / adjacency.sum(1, keepdim=True)
    model = DepthLap(variant="plain", center_shift=shift).fit(x, edges, weight)
    assert model.choices["center_shift"] == (shift or 0)
    expected = x.mean(0).lerp(averages.mean(0), model.choices["center_shift"])
    assert_close(model.predict(x, edges, weight, num_nodes=old + 1).x[old], expected)


def test_the_center_moves_only_in_the_plain_model_without_features():
    case = stars(hubs=401, apart=0.8)
    with pytest.raises(InputError, match="center_shift cannot go with features"):
        case.fit(DepthLap(variant="plain", center_shift=1), features=case.features)
    with pytest.raises(InputError, match="variant='plain'"):
        DepthLap(center_shift=1)


def test_the_map_is_left_out_unless_it_wins_by_the_margin():
    model = communities(nodes=2400, degree=2, mixing=0.25).fit(DepthLap())
    assert model.scores["linear"] > model.scores["plain"] and model.choices["variant"] == "plain"


@pytest.mark.parametrize("seed", range(5))
def test_two_towers_get_a_map_for_each_side(seed):
    case = two_towers(seed)
    model = case.fit(DepthLap())
    assert model.choices["variant"] == "linear" and model.choices["bipartite"]
    assert model.choices["linear_share"] == 1
    assert case.accuracy(case.predict(model).x) > 0.97
    assert case.accuracy(neighbour_mean(case.x, case.edges, None, ~case.new)) < 0.1


def test_a_row_that_fit_never_saw_gets_its_side_from_its_values():
    case = two_towers()
    model = case.fit(DepthLap())
    anchors = case.new.nonzero()[:20, 0]
    edges = torch.stack([640 + torch.arange(20), anchors])
    rows = model.predict(case.predict(model).x, edges).x[640:]
    means = torch.stack([case.truth[case.labels == c].mean(0) for c in range(8)])
    assert torch.equal(torch.cdist(rows, means).argmin(1), case.labels[anchors] ^ 1)


def test_node_types_name_the_sides():
    case = two_towers()
    model = case.fit(DepthLap(), node_type=case.labels % 2)
    assert model.nodes_per_type == [320, 320]
    assert case.accuracy(case.predict(model, node_type=case.labels % 2).x) > 0.97


def test_a_relation_that_no_linear_map_fits_gets_the_network():
    """Classes lie on a circle, and link to the class at three times their angle."""
    case = linked_classes(0, 1200, 2, 8, lambda label, _: 3 * label % 8, 3, 0.1, 0.0)
    angle = case.labels * torch.pi / 4
    case = replace(case, truth=torch.stack([angle.cos(), angle.sin()], 1))
    model = case.fit(DepthLap(zeta=0, bipartite=False, max_steps=200))
    simpler = case.fit(DepthLap(zeta=0, bipartite=False, variant="linear"))
    assert model.choices["variant"] == "full"
    assert case.errors(case.predict(model).x).mean() < 0.5 * case.errors(case.predict(simpler).x).mean()


@pytest.mark.parametrize(
    ("case", "keywords"),
    [
        (communities(), {}),
        (communities(), {"length_law": True}),
        (communities(), {"variant": "linear"}),
        (communities(), {"variant": "full", "max_steps": 5}),
        (communities(mixing=1.0), {}),
        (two_towers(), {}),
        (replace(stars(), features=None), {}),
        (factorised(), {}),
        (factorised(typed=True), {}),
        (rotations(), {}),
    ],
)
def test_choices_given_back_as_keywords_make_the_same_model(case, keywords):
    given = {"features": getattr(case, "features", None)}
    model = case.fit(DepthLap(**keywords), **given)
    again = case.fit(DepthLap(**keywords | model.choices), **given)
    assert again.choices == model.choices and "stretch" in model.choices
    assert_close(*(case.predict(m, **given).x for m in (model, again)), atol=1e-4, rtol=0)


def test_the_stretch_is_read_back():
    assert communities().fit(DepthLap()).choices["stretch"] == 0.6
    assert communities().fit(DepthLap(stretch=0.2)).choices["stretch"] == 0.2
    assert rotations().fit(DepthLap()).choices["stretch"] == 0


def test_unit_length_rows_stay_so():
    case = replace(communities(), truth=torch.nn.functional.normalize(communities().truth))
    model = case.fit(DepthLap())
    assert_close(case.predict(model).x.norm(dim=1), torch.ones(240))
    assert not case.fit(DepthLap(unit_length=False)).choices["unit_length"]


@pytest.mark.parametrize(
    ("fill", "trusted"),
    [(torch.zeros_like, False), (torch.randn_like, False), (torch.ones_like, False),
     (lambda rows: torch.rand_like(rows) / 64 - 1 / 128, False), (torch.clone, True)],
)  # fmt: skip
def test_rows_without_an_edge_are_evidence_only_if_they_look_trained(fill, trusted):
    torch.manual_seed(0)
    case = communities(width=64, degree=1, new_share=0.5)
    old_edges = case.edges[:, ~case.new[case.edges].any(0) & (case.edges[0] != case.edges[1])]
    alone = ~case.new & ~torch.isin(torch.arange(240), old_edges)
    x = torch.where(alone[:, None], fill(case.truth), case.x)
    model = DepthLap().fit(x, case.edges, new_mask=case.new)
    assert torch.equal(model.trusted_rows(x, case.new), ~case.new & (trusted | ~alone))
    result = model.predict(x, case.edges, new_mask=case.new)
    assert torch.equal(result.x[alone], x[alone])
    as_new = model.predict(x, case.edges, new_mask=case.new | alone).x
    assert torch.allclose(result.x[case.new], as_new[case.new], atol=1e-2) != trusted
    everything = model.predict(x, case.edges, new_mask=case.new, trusted="all").x
    assert torch.equal(everything, result.x) == trusted


def test_variance_is_calibrated_and_ranks_errors():
    case = communities(nodes=2400, degree=2, new_share=0.3, mixing=0.25)
    result = case.predict(case.fit(DepthLap()))
    variance, errors = result.variance[case.new], case.errors(result.x)
    quarters = variance.argsort().chunk(4)
    for quarter in quarters:
        assert 0.7 < variance[quarter].mean() / errors[quarter].mean() < 1.4
    assert errors[quarters[-1]].mean() > 2 * errors[quarters[0]].mean()


def test_training_learns_and_stops_early(capsys):
    case = two_towers()
    untrained = case.fit(DepthLap.published(max_steps=0))
    model = case.fit(DepthLap.published(max_steps=60, learning_rate=0.03, progress=True))
    assert "DepthLap" in capsys.readouterr().err
    assert case.errors(case.predict(model).x).mean() < 0.5 * case.errors(case.predict(untrained).x).mean()
    noise = replace(case, truth=torch.randn(640, 11))
    assert noise.fit(DepthLap(variant="full", max_steps=10**6, patience=10)).scores["steps"] < 100
    assert capsys.readouterr().err == ""


def test_episodes_have_the_papers_sizes_and_training_stores_only_what_they_touch():
    star = torch.stack([torch.zeros(3000, dtype=torch.long), torch.arange(1, 3001)])
    graph = Graph.from_edges(torch.cat([star, torch.stack([star[1], star[1] + 3000])], 1))
    usable = torch.arange(6001) != 7
    sampler = episodes.Sampler(graph, usable, np.random.default_rng(0))
    drawn = [sampler.draw(1) for _ in range(40)]
    assert all(
        1 <= len(e.hidden) <= 4 and len(e.ids.unique()) == len(e.ids) and 7 not in e.ids for e in drawn
    )
    assert 512 + 255 < max(len(e.ids) for e in drawn) <= 4 + 512 + 255
    case = communities(nodes=8000)
    model = case.fit(DepthLap.hlgp(max_steps=1, episodes_per_step=2, patience=None))
    assert 2 < len(model.predictor.latent.shift) < 600


@pytest.mark.parametrize(("progress", "quiet_seconds"), [(True, 0), (False, 0), (True, 600)])
def test_only_a_long_fit_shows_its_progress(progress, quiet_seconds, monkeypatch, capsys):
    monkeypatch.setattr("depthlap_pyg.fitting.steps._QUIET_SECONDS", quiet_seconds)
    communities().fit(DepthLap(variant="plain", progress=progress))
    assert ("fit:" in capsys.readouterr().err) == (progress and not quiet_seconds)
