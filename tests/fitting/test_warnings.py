"""What `fit` and `predict` say when they know nothing, and that ordinary tables hear none of it."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.common import datasets
from benchmarks.recommenders import trainers
from depthlap_pyg import BlindFitWarning, DepthLap, DepthLapWarning, UnreachedWarning
from tests.support.model_cases import allow_unreached, communities, fitted, two_towers
from tests.support.stars import stars
from tests.support.trained_tables import rotations

pytestmark = pytest.mark.filterwarnings("error::depthlap_pyg.errors.BlindFitWarning")


@allow_unreached
@pytest.mark.parametrize("count", [1, 3])
def test_a_wild_row_is_named_and_spoils_nothing(count):
    case = communities(nodes=480)
    wild = (~case.new).nonzero()[5 : 5 + count, 0]
    spoiled = replace(case, truth=case.truth.index_put((wild, torch.tensor(2)), -9999.0 + wild))
    with pytest.warns(DepthLapWarning, match=rf"{count} in all; first: row {wild[0]}, which holds -99"):
        model = spoiled.fit(DepthLap())
    rows = spoiled.predict(model).x
    assert torch.equal(rows[wild], spoiled.truth[wild])
    assert case.errors(rows).mean() < 1.05 * case.errors(case.predict(case.fit(DepthLap())).x).mean()


def test_a_hub_may_have_a_long_row():
    edges = torch.stack([torch.zeros(400, dtype=torch.long), torch.arange(1, 401)])
    x = torch.ones(401, 3).index_fill(0, edges[0, :1], 20)
    with pytest.warns(BlindFitWarning):
        assert DepthLap(variant="plain").fit(x, edges).trusted_rows(x).all()


def test_a_column_on_a_larger_scale_is_named():
    case = communities()
    with pytest.warns(DepthLapWarning, match="Column 4 of the old rows varies"):
        replace(case, truth=case.truth * (1 + 999 * torch.eye(11)[4])).fit(DepthLap(variant="plain"))


def test_a_blind_fit_says_so_unless_features_help():
    case = communities()
    blind = replace(case, edges=torch.randint(240, (2, 900)))
    with pytest.warns(BlindFitWarning, match="run evaluate"):
        blind.fit(DepthLap(max_steps=10))
    assert blind.fit(DepthLap(max_steps=10), features=case.truth).choices["feature_weight"]


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("only_arrivals", [False, True])
def test_weights_in_another_unit(unit, only_arrivals):
    case = communities(new_share=0.15)
    weight = torch.where(case.new[case.edges].any(0) | (not only_arrivals), unit, 1)
    with pytest.warns(DepthLapWarning, match="same unit"):
        case.predict(case.fit(DepthLap(variant="plain")), edge_weight=weight)
    model = case.fit(DepthLap(variant="plain"), edge_weight=torch.full_like(weight, unit))
    with pytest.warns(DepthLapWarning, match="weighs 1 here"):
        case.predict(model)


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
