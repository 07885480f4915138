"""What programs and checkpoints of release 0.1.0 name is still there."""

import importlib
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

import depthlap_pyg

HOMES = {
    "DepthLap": "model",
    "DepthLapConv": "conv",
    "EmbedNewNodes": "transform",
    "Node2VecPlusPlus": "node2vec_plus",
    "NodeStream": "stream.node_stream",
    "Prediction": "prediction",
    "Report": "evaluation.report",
    "embed": "named",
    "evaluate": "evaluation.run",
    "exact_subgraph": "subgraph",
    "node2vec": "embedder",
}


@pytest.mark.parametrize(("name", "home"), HOMES.items())
def test_released_module_paths(name, home):
    assert getattr(importlib.import_module(f"depthlap_pyg.{home}"), name) is getattr(depthlap_pyg, name)


def test_a_pickled_layer_model_and_transform_give_their_results():
    saved = torch.load(Path(__file__).parent / "models" / "pickled_0.1.0.pt", weights_only=False)
    x, edges, new = saved["inputs"]
    assert (saved["layer"].tol, saved["layer"].max_iter) == (1e-6, 77)
    torch.testing.assert_close(saved["layer"](x, edges), saved["smoothed"])
    rows = saved["transform"](Data(x, edges, new_mask=new)).x
    torch.testing.assert_close(rows, saved["rows"], atol=1e-3, rtol=0)
