"""A cast, or a start on meta, changes no row."""

import copy

import pytest
import torch
from torch import nn

from depthlap_pyg import DepthLap, StorageError
from tests.support.model_cases import allow_unreached, communities, fitted

pytestmark = allow_unreached
CASE = communities()


@pytest.mark.parametrize(("scale", "weight"), [(1, 1e9), (1e4, 1), (1e-4, 1e-9)])
@pytest.mark.parametrize(
    "cast",
    [nn.Module.half, nn.Module.bfloat16, lambda m: m.to(torch.float16), lambda m: m.type(torch.float16)],
)
def test_a_cast_to_half_precision_changes_no_row(cast, scale, weight):
    given = (scale * CASE.x).half(), CASE.edges, torch.full(CASE.edges.shape[1:], float(weight)), CASE.new
    network = nn.Sequential(nn.Linear(1, 1), DepthLap(variant="linear").fit(*given))
    before = network[1].predict(*given)
    after = cast(network)[1].predict(*given)
    assert network[0].weight.itemsize == 2 and before.x.isfinite().all()
    assert torch.equal(after.x, before.x) and torch.equal(after.variance, before.variance)


def test_a_cast_to_double_and_back_is_followed():
    model = copy.deepcopy(fitted("full"))
    assert {value.dtype for value in model.double().parameters()} == {torch.float64}
    assert torch.equal(CASE.predict(model.float()).x, CASE.predict(fitted("full")).x)


def halved(model):
    return {k: v.half() if v.is_floating_point() else v for k, v in model.state_dict().items()}


@pytest.mark.parametrize("assign", [False, True])
def test_a_checkpoint_in_half_precision_loads_unless_that_has_ruined_it(assign):
    model = DepthLap()
    model.load_state_dict(halved(fitted("linear")), assign=assign)
    assert model.predictor.space.centers.dtype == torch.float32
    torch.testing.assert_close(CASE.predict(model).x, CASE.predict(fitted("linear")).x, atol=0.02, rtol=0)
    heavy = CASE.fit(DepthLap(), edge_weight=torch.full(CASE.edges.shape[1:], 1e9))
    for ruined in (heavy, DepthLap().fit(1e5 * CASE.truth, CASE.edges)):
        with pytest.raises(StorageError, match="cannot hold it"):
            DepthLap().load_state_dict(halved(ruined), assign=assign)


@pytest.mark.parametrize("kind", ["plain", "full"])
@pytest.mark.parametrize("start", ["assigned", "emptied", "moved"])
def test_a_fit_loads_into_a_model_on_meta(kind, start):
    with torch.device("meta"):
        model = DepthLap()
    if start == "emptied":
        model.to_empty(device="cpu")
    if start == "moved":
        model = copy.deepcopy(fitted(kind)).to("meta")
    model.load_state_dict(fitted(kind).state_dict(), assign=start != "emptied")
    assert torch.equal(CASE.predict(model).x, CASE.predict(fitted(kind)).x)
