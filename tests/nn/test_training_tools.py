"""The layers under the tools that training runs use: moving averages, casts, and a start on `meta`."""

import copy

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from depthlap_pyg import DepthLapConv, DepthLapEmbedding, InputError
from tests.support.problems import assert_near, path

EDGES = path(500)


def test_moving_averages_leave_the_ids_alone():
    model = DepthLapEmbedding(EDGES, 4, learned=0.5)
    by_buffers = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    by_state = copy.deepcopy(model)
    for _ in range(20):
        by_buffers.update_parameters(model)
        for average, current in zip(by_state.state_dict().values(), model.state_dict().values(), strict=True):
            average.copy_(0.9 * average + 0.1 * current)
    for average in (by_buffers.module, by_state):
        assert torch.equal(average.ids, model.ids)
        assert_near(average(EDGES), model(EDGES), 1e-5)


def test_the_mean_of_checkpoints_loads():
    model = DepthLapEmbedding(EDGES, 4, learned=0.5)
    mean = {
        name: sum(value * share for share in (0.1, 0.2, 0.7)) for name, value in model.state_dict().items()
    }
    other = DepthLapEmbedding(EDGES, 4, learned=3)
    other.load_state_dict(mean)
    assert_near(other(EDGES), model(EDGES), 1e-5)


BUILDERS = {
    "layer": (lambda: DepthLapConv(4, eta=7.0, zeta=0.3), (torch.randn(500, 4), EDGES)),
    "smoother": (lambda: DepthLapConv.smoother(4, cached=True), (torch.randn(500, 4), EDGES)),
    "embedding": (lambda: DepthLapEmbedding(EDGES, 4), (EDGES,)),
}


@pytest.mark.parametrize("way", ["reset", "load", "assign"])
@pytest.mark.parametrize(("build", "inputs"), BUILDERS.values(), ids=BUILDERS)
def test_a_module_that_was_built_on_meta_gives_the_same(build, inputs, way):
    usual = build()
    with torch.device("meta"):
        late = build()
    if way != "assign":
        late.to_empty(device="cpu")
        for tensor in (*late.parameters(), *late.buffers()):
            tensor.data.fill_(123)
    if way == "reset":
        late.reset_parameters()
        for own, trained in zip(late.parameters(), usual.parameters(), strict=True):
            own.data.copy_(trained)
    else:
        late.load_state_dict(usual.state_dict(), assign=way == "assign")
    assert torch.equal(late(*inputs), usual(*inputs))


def test_a_reset_keeps_the_starts_of_a_checkpoint():
    conv = DepthLapConv(4)
    conv.load_state_dict(DepthLapConv(4, eta=7.0).state_dict())
    conv.reset_parameters()
    assert conv.eta.item() == 7


def test_a_cached_smoother_follows_its_parameters_and_settings():
    x = torch.randn(500, 4)
    cached = DepthLapConv.smoother(4, cached=True)
    for change in (lambda conv: conv.eta_log_gain.data.fill_(-1), lambda conv: setattr(conv, "tol", 1e-4)):
        before = cached(x, EDGES)
        change(cached)
        fresh = copy.deepcopy(cached)
        fresh.cached = False
        assert torch.equal(cached(x, EDGES), fresh(x, EDGES)) and not torch.equal(before, fresh(x, EDGES))
    with torch.inference_mode():
        cached.tol = 0.01
        cached(x, EDGES)
    cached(x.requires_grad_(), EDGES).sum().backward()
    assert_near(x.grad, torch.ones(500, 4), 0.02)


def test_a_second_width_is_not_taken_for_eta():
    with pytest.raises(InputError, match=r"two widths.*Linear\(1433, 16\).*eta=16"):
        DepthLapConv(1433, 16)
    assert DepthLapConv(4, eta=16).eta.item() == DepthLapConv(4, 16.0).eta.item() == 16
