import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from depthlap_pyg import InputError, NotFittedError
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.models.depthlap import DepthLap
from depthlap_pyg.models.node2vec_plus import Node2VecPlusPlus, _Encoder

OLD, ALL = 120, 150
GROUP = torch.arange(ALL) % 3
PAIRS = torch.combinations(torch.arange(ALL)).T
INSIDE = GROUP[PAIRS[0]] == GROUP[PAIRS[1]]
DRAW = torch.rand(PAIRS.size(1), generator=torch.Generator().manual_seed(0))
GROWN = PAIRS[:, torch.where(INSIDE, 0.2, 0.005) > DRAW]
EDGES = GROWN[:, GROWN[1] < OLD]


def small(**options):
    return Node2VecPlusPlus(**{"dim": 8, "steps": 5, "walk_length": 10} | options)


def share_in_own_group(x, nodes):
    unit = normalize(x - x[:OLD].mean(0))
    nearest = (unit @ unit[:OLD].T).fill_diagonal_(-1).argmax(1)
    return (GROUP[nearest] == GROUP[: len(x)])[nodes].float().mean()


@pytest.fixture(scope="module")
def trained():
    return small(steps=40).fit(EDGES)


def test_old_and_new_nodes_land_in_their_communities(trained):
    result = trained.predict(GROWN)
    assert torch.equal(result.x[:OLD], trained.x)
    assert not trained.x.requires_grad
    assert share_in_own_group(result.x, slice(OLD)) > 0.95
    assert share_in_own_group(result.x, slice(OLD, None)) > 0.95
    assert (result.variance[OLD:] > 0).all()


def test_the_loss_reaches_every_part(trained):
    predictor, early = trained.model.predictor, small(steps=1).fit(EDGES).model.predictor
    for name in ("conv.eta_start", "conv.zeta_start", "latent.damping", "latent.shift", "network.inner"):
        assert not torch.allclose(predictor.state_dict()[name], early.state_dict()[name]), name


def test_the_exported_model_predicts_what_was_trained():
    encoder = _Encoder(Graph.from_edges(EDGES), 8, np.random.default_rng(0))
    encoder.conv.tol, hidden = 1e-6, torch.arange(OLD) % 5 == 0
    with torch.no_grad():
        for parameter in encoder.parameters():
            parameter.normal_(std=0.5, generator=torch.Generator().manual_seed(parameter.numel()))
        x, model = encoder.exported(seed=0)
        expected = encoder(torch.arange(OLD), hidden)
    assert torch.allclose(model.predict(x, EDGES, new_mask=hidden).x, expected, atol=1e-3)


def test_the_model_can_be_saved(trained, tmp_path):
    trained.model.save(tmp_path / "model.safetensors")
    loaded = DepthLap.load(tmp_path / "model.safetensors")
    assert torch.equal(loaded.predict(trained.x, GROWN).x, trained.predict(GROWN).x)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_weights_alone_can_carry_the_communities(scale):
    old = PAIRS[1] < OLD
    weight = (scale * torch.where(INSIDE[old], 1.0, 0.01)).requires_grad_()
    assert share_in_own_group(small(steps=30).fit(PAIRS[:, old], weight).x, slice(None)) > 0.95
    assert weight.grad is None


def test_the_seed_alone_fixes_the_result():
    state, x = torch.get_rng_state(), small().fit(EDGES).x
    assert torch.equal(torch.get_rng_state(), state)
    with torch.inference_mode():
        assert torch.allclose(small().fit(EDGES.flip(0, 1)).x, x, atol=1e-4)
    for other in ({"seed": 1}, {"p": 4}, {"q": 4}, {"window": 1}):
        assert not torch.allclose(small(**other).fit(EDGES).x, x, atol=1e-4)


def test_a_node_without_edges_gets_a_zero_row():
    assert small().fit(torch.tensor([[0], [2]]), num_nodes=4).x.any(1).tolist() == [True, False, True, False]


@pytest.mark.parametrize("name", ["dim", "walk_length", "window", "p", "q", "steps", "learning_rate", "seed"])
def test_a_bad_setting_is_named(name):
    with pytest.raises(InputError, match=f"^{name} must be"):
        Node2VecPlusPlus(**{name: -1})


def test_a_failed_fit_says_why_and_leaves_no_model():
    model = small()
    with pytest.raises(InputError, match="no edge"):
        model.fit(torch.tensor([[1], [1]]))
    with pytest.raises(NotFittedError):
        model.predict(GROWN)


def test_the_largest_rate_allowed_stays_finite():
    assert small(learning_rate=1, steps=30).fit(EDGES).predict(GROWN).x.isfinite().all()
    with pytest.raises(InputError, match="at most 1"):
        small(learning_rate=30)
