"""What `fit` and `predict` say when they know nothing, and that ordinary tables hear none of it."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.common import datasets
from benchmarks.recommenders import trainers
from depthlap_pyg import BlindFitWarning, DepthLap, UnreachedWarning
from tests.support.model_cases import allow_unreached, communities, fitted, two_towers
from tests.support.stars import stars
from tests.support.trained_tables import rotations

pytestmark = pytest.mark.filterwarnings("error::depthlap_pyg.errors.BlindFitWarning")


def test_a_blind_fit_says_so_unless_features_help():
    case = communities()
    blind = replace(case, edges=torch.randint(240, (2, 900)))
    with pytest.warns(BlindFitWarning, match="run evaluate"):
        blind.fit(DepthLap(max_steps=10))
    assert blind.fit(DepthLap(max_steps=10), features=case.truth).choices["feature_weight"]


@allow_unreached
def test_a_blind_fit_gives_the_mean_row_with_its_full_variance():
    case = replace(communities(nodes=800), edges=torch.randint(800, (2, 3000)))
    with pytest.warns(BlindFitWarning):
        model = case.fit(DepthLap(max_steps=10))
    result = case.predict(model)
    variance, mean = torch.var_mean(case.truth[~case.new], 0)
    assert model.is_blind and model.likeness is None
    assert (result.x[case.new] - mean).square().mean() < 0.03 * variance.mean()
    assert result.variance[case.new].mean() == pytest.approx(float(variance.mean()), rel=0.15)


def test_a_table_is_not_blind_for_one_direction_of_noise():
    case = communities()
    noisy = replace(case, truth=case.truth + 30 * torch.randn(240, 1))
    with pytest.warns(BlindFitWarning):
        assert not noisy.fit(DepthLap(max_steps=10)).is_blind


def test_features_without_edges_are_no_failure():
    case = communities()
    lone, bare = case.new.nonzero()[:2, 0]
    case = replace(case, edges=case.edges[:, ((case.edges != lone) & (case.edges != bare)).all(0)])
    with pytest.warns(UnreachedWarning) as caught:
        case.predict(fitted("plain", True), features=case.features.index_fill(0, bare, 0))
    placed, lost = (str(one.message) for one in caught)
    assert placed.startswith("1 of") and "placed by their features" in placed
    assert lost.startswith("1 of") and "prior mean" in lost


def rewired(edges, new):
    """The other ends of the new nodes' edges, shuffled among those with the same end new."""
    edges = edges.clone()
    for end in (0, 1):
        own = (new[edges[end]] & ~new[edges[1 - end]]).nonzero()[:, 0]
        edges[1 - end, own] = edges[1 - end, own[torch.randperm(len(own))]]
    return edges


@allow_unreached
@pytest.mark.parametrize("make", [communities, two_towers, rotations])
def test_a_broken_feed_shows_in_the_disagreement(make):
    case = make()
    model = case.fit(DepthLap())
    sound = case.predict(model)
    broken = replace(case, edges=rewired(case.edges, case.new)).predict(model)
    assert sound.disagreement < 0.5 and 0.75 < broken.disagreement < 1.25
    assert pickle.loads(pickle.dumps(sound)).disagreement == sound.disagreement


def test_ratings_disagree_too():
    case = stars(share=0.4)
    model = DepthLap().fit(**case.given)
    shuffled = case.given | {"edge_weight": case.ratings[torch.randperm(len(case.ratings))]}
    assert model.predict(**case.given).disagreement < 0.3 and model.predict(**shuffled).disagreement > 0.75


@allow_unreached
def test_a_few_nodes_have_no_disagreement():
    case = communities()
    assert math.isnan(replace(case, edges=case.edges[:, :9]).predict(fitted("plain")).disagreement)


@allow_unreached
@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed", "ppi", "lastfm", "filmtrust"])
def test_the_benchmarks_graphs_get_no_warning(name, data_dir):
    given = {}
    if name in ("lastfm", "filmtrust"):
        user, item, *stars = getattr(datasets, name)(data_dir)
        users = int(user.max()) + 1
        edges = torch.stack([user, users + item])
        x = trainers.als(edges, int(edges.max()) + 1, users, 0)
        given = {"edge_weight": stars[0]} if stars else {}  # On a table of who rated what, they are weights.
    else:
        path = data_dir / "embeddings" / f"{name}_0_0.npy"
        if not path.exists():
            pytest.skip("The data folder has no tables.")
        graph = datasets.ppi(data_dir) if name == "ppi" else datasets.citation_graph(name, data_dir)
        x, edges = torch.from_numpy(np.load(path)).float(), graph.edge_index
    given["new_mask"] = torch.rand(len(x)) < 0.2
    model = DepthLap(max_steps=10).fit(x, edges, **given)
    assert not model.choices["ratings"] and model.predict(x, edges, **given).disagreement < 0.6
