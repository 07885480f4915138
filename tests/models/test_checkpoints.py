"""A network that holds a model can be stored, restored and trained as torch users expect."""

import copy
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from depthlap_pyg import DepthLap, DepthLapConv, NotFittedError, StorageError
from depthlap_pyg.models import storage
from tests.support.model_cases import MODELS, allow_unreached, communities, fitted, on_every_model
from tests.support.simulated_device import SimulatedDevice
from tests.support.trained_tables import factorised, rotations

pytestmark = allow_unreached
SAMPLES = Path(__file__).parent / "checkpoints"


def network(model):
    return nn.ModuleDict({"head": nn.Linear(2, 2), "ours": model})


def through_torch(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def assert_restores(model, predict):
    expected, state = predict(model), network(model).state_dict()
    for stored in (through_torch(state), safetensors.torch.load(safetensors.torch.save(state))):
        for other in (DepthLap(seed=3), communities().fit(DepthLap(variant="plain", stretch=0.1, tol=0.1))):
            network(other).load_state_dict(stored)
            found = predict(other)
            assert torch.equal(found.x, expected.x) and torch.equal(found.variance, expected.variance)
            assert (repr(other), other.choices, other.names) == (repr(model), model.choices, model.names)


@on_every_model
def test_a_checkpoint_restores_any_model_into_any_other(kind):
    case, model = communities(), copy.deepcopy(fitted(kind, True))
    model.names = ["né", "=1"]
    assert_restores(model, lambda model: case.predict(model, features=case.features))


@pytest.mark.parametrize("make", [factorised, rotations])
def test_sides_and_relations_too(make):
    case = make()
    assert_restores(case.fit(DepthLap()), case.predict)


def test_an_optimiser_keeps_its_parameters_and_the_checkpoint_its_tensors():
    state, model = fitted("full").state_dict(), copy.deepcopy(fitted("full"))
    before = list(model.parameters())
    model.load_state_dict(state)
    assert all(one is other for one, other in zip(before, model.parameters(), strict=True))
    (fresh := DepthLap()).load_state_dict(state)
    fresh.predictor.space.centers.zero_()
    assert state["predictor.space.centers"].any()


def test_a_model_that_was_not_fitted_comes_back_so():
    model = copy.deepcopy(fitted("plain"))
    model.load_state_dict(DepthLap(eta=2.0).state_dict())
    assert not model.is_fitted and repr(model) == "DepthLap(seed=0, eta=2.0)"


def test_it_loads_onto_the_networks_device():
    state = fitted("plain").state_dict()
    with SimulatedDevice():
        (model := DepthLap().to("cuda")).load_state_dict(state)
        assert model.predictor.space.centers.is_cuda


def test_a_part_of_a_checkpoint_or_a_newer_one_is_refused(monkeypatch):
    state = {key: value for key, value in fitted("linear").state_dict().items() if "maps" not in key}
    with pytest.raises(StorageError, match=r"lacks its tensor maps\."):
        DepthLap().load_state_dict(state, strict=False)
    monkeypatch.setattr(storage, "FORMAT_VERSION", 0)
    with pytest.raises(StorageError, match="Upgrade"):
        DepthLap().load_state_dict(state)


def test_a_state_dict_of_an_earlier_release_needs_a_model_that_was_fitted_alike():
    case, state = communities(), safetensors.torch.load_file(SAMPLES / "0.2.0.safetensors")
    rows, alike = state.pop("rows"), case.fit(MODELS["full"]())
    alike.load_state_dict(state)
    torch.testing.assert_close(case.predict(alike).x, rows, atol=0.01, rtol=0)
    for other in (DepthLap(), case.fit(MODELS["linear"]()), communities(seed=1).fit(MODELS["full"]())):
        with pytest.raises(NotFittedError, match="fitted alike"):
            other.load_state_dict(state, strict=False)


def test_a_stored_checkpoint_gives_what_it_gave():
    state = safetensors.torch.load_file(SAMPLES / "0.3.0.safetensors")
    rows, model = state.pop("rows"), DepthLap()
    model.load_state_dict(state)
    torch.testing.assert_close(communities().predict(model).x, rows, atol=0.01, rtol=0)


def test_a_pickle_with_relations_from_release_0_2_0():
    model, rows = torch.load(SAMPLES / "0.2.0.pt", weights_only=False)
    torch.testing.assert_close(rotations().predict(model).x[-20:], rows, atol=0.01, rtol=0)


def test_a_batch_without_new_nodes_gives_every_parameter_a_gradient():
    case, conv, model = communities(), DepthLapConv(11), copy.deepcopy(fitted("full"))
    weight, none = torch.ones(case.edges.size(1), requires_grad=True), torch.zeros_like(case.new)
    x = case.truth.masked_fill(case.new[:, None], -0.0)
    for module in (conv, model):
        out = module(x, case.edges, weight, none)
        assert torch.equal(out.view(torch.int32), x.view(torch.int32))
        assert not any(part.any() for part in torch.autograd.grad(out.sum(), [weight, *module.parameters()]))
