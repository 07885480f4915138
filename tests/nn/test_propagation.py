"""Hooks and subclasses work as on PyG's own layers, whatever the backend."""

import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapConv
from tests.support.model_cases import communities
from tests.support.problems import assert_near, random_problem

BACKENDS = ("fused", "csr", "scatter")
on_each = pytest.mark.parametrize("backend", BACKENDS)


def layer(backend, kind=DepthLapConv):
    return kind(3, backend=backend, tol=1e-10).double()


@on_each
def test_a_hook_on_the_models_layer_fires_during_predict(backend):
    case, calls = communities(), []
    model = case.fit(DepthLap(variant="plain", backend=backend, tol=1e-5))
    before = case.predict(model).x
    model.predictor.conv.register_propagate_forward_hook(lambda *_: calls.append(1))
    assert_near(case.predict(model).x, before, 1e-4)
    assert calls


@pytest.mark.parametrize("backend", ["fused", "csr"])
def test_a_fused_step_is_the_product_of_its_arguments(backend):
    conv, seen = layer(backend), []
    conv.register_message_and_aggregate_forward_hook(
        lambda _, inputs, out: seen.append((inputs[0].to_dense() @ inputs[1]["x"][0], out.clone()))
    )
    conv(**random_problem(0))
    assert len(seen) > 5
    for expected, out in seen:
        assert_near(out, expected)


class HalfMessage(DepthLapConv):
    def message(self, x_j, edge_weight):
        return super().message(x_j, edge_weight) / 2


class HalfUpdate(DepthLapConv):
    def update(self, inputs):
        return inputs / 2


def hooked(register):
    def make(*arguments, **options):
        conv = DepthLapConv(*arguments, **options)
        getattr(conv, register)(lambda _, inputs, out: out / 2)
        return conv

    return make


@on_each
@pytest.mark.parametrize(
    "kind",
    [
        HalfMessage,
        HalfUpdate,
        *(hooked(f"register_{step}_forward_hook") for step in ("propagate", "aggregate")),
    ],
)
def test_halving_any_step_halves_the_weights(backend, kind):
    problem = random_problem(0)
    halved = problem | {"edge_weight": problem["edge_weight"] / 2}
    with torch.no_grad():
        assert_near(layer(backend, kind)(**problem), layer(backend)(**halved), 1e-7)


def test_a_subclass_counts_whatever_its_module_is_called(monkeypatch):
    monkeypatch.setattr(HalfMessage.message, "__module__", "label_propagate")
    test_halving_any_step_halves_the_weights("fused", HalfMessage)
