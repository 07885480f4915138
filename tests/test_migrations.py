"""Modules that were saved whole open in every later release."""

import io
import pickle
import pickletools
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from depthlap_pyg import DepthLap, StorageError
from tests.support.model_cases import communities
from tests.support.problems import assert_near

SAMPLES = Path(__file__).parent / "models"


def test_a_pickled_layer_model_and_transform_give_their_results():
    saved = torch.load(SAMPLES / "pickled_0.1.0.pt", weights_only=False)
    x, edges, new = saved["inputs"]
    assert (saved["layer"].tol, saved["layer"].max_iter) == (1e-6, 77)
    torch.testing.assert_close(saved["layer"](x, edges), saved["smoothed"])
    rows = saved["transform"](Data(x, edges, new_mask=new)).x
    torch.testing.assert_close(rows, saved["rows"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_pickled_model_embedding_and_smoother_give_their_results(release):
    saved = torch.load(SAMPLES / f"pickled_{release}.pt", weights_only=False)
    x, edges = saved["inputs"]
    assert_near(saved["model"].predict(x[:50], edges).x, saved["rows"], 1e-3)
    assert_near(saved["embedding"](edges), saved["vectors"], 1e-4)
    assert_near(saved["smoother"](x, edges), saved["smoothed"], 1e-4)
    assert saved["model"].choices["variant"] == "full" and not list(saved["embedding"].buffers(recurse=False))
    assert saved["optimizer"].param_groups[0]["params"][0] is next(saved["model"].parameters())


def test_a_model_pickles_no_class_but_its_own():
    model = communities().fit(DepthLap(variant="linear"))
    names = {text for _, text, _ in pickletools.genops(pickle.dumps(model)) if isinstance(text, str)}
    assert {name for name in names if name.startswith("depthlap_pyg")} == {"depthlap_pyg.models.depthlap"}


def test_a_pickle_keeps_what_is_frozen_and_a_model_that_is_not_fitted():
    models = [communities().fit(DepthLap()).requires_grad_(False).eval(), DepthLap(seed=3)]
    torch.save(models, file := io.BytesIO())
    frozen, unfitted = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert not any(part.requires_grad for part in frozen.parameters())
    assert not any(module.training for module in frozen.modules())
    assert repr(unfitted) == "DepthLap(seed=3)" and not unfitted.is_fitted


def test_a_pickle_from_a_later_release_is_refused():
    state = DepthLap().__getstate__()
    state["stored"]["description"]["format_version"] += 1
    with pytest.raises(StorageError, match="Upgrade"):
        DepthLap.__new__(DepthLap).__setstate__(state)
