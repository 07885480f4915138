"""A small graph takes a path that needs no compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from depthlap_pyg import DepthLap

FIRST_STEPS = """
from depthlap_pyg import DepthLap, DepthLapConv, embed, evaluate
from tests.support.facts import FACTS, NAMES, TABLE
from tests.support.shop import ITEMS, LIKED, USERS
import torch

embed((USERS, ITEMS), LIKED), embed((None, ITEMS), LIKED), embed(dict(zip(NAMES, TABLE)), FACTS)
ring = torch.stack([torch.arange(120), torch.arange(1, 121) % 120])
embed(TABLE[:110], ring, features=TABLE)
evaluate(torch.from_numpy(TABLE), ring)
x, edges = torch.randn(3000, 400, requires_grad=True), torch.randint(3000, (2, 10_000))
DepthLap().fit(x[:2700], edges).predict(x[:2700], edges, num_nodes=3000).variance
DepthLapConv(8)(x[:, :8], edges).sum().backward()
DepthLapConv(8)(x[:, :8], edges, new_mask=torch.arange(3000) > 999).sum().backward()
"""


def test_the_first_steps_compile_nothing(tmp_path, as_users_run_it):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FIRST_STEPS], cwd=Path(__file__).parents[1], env=env, check=True)
    assert [path.name for path in tmp_path.rglob("*.nbi")] == []


@pytest.mark.parametrize("options", [{}, {"variant": "linear"}, {"variant": "full", "max_steps": 3}])
def test_it_gives_the_kernels_rows(monkeypatch, options):
    x, edges, weight = torch.randn(80, 16), torch.randint(100, (2, 600)), torch.rand(600)
    chain = torch.stack(
        [torch.arange(99, 199), torch.arange(100, 200)]
    )  # Hard for plain conjugate gradients.
    graph = torch.cat([edges, chain], 1), torch.cat([weight, torch.ones(100)])
    model = DepthLap(tol=1e-4, **options).fit(x, *graph)
    expected = model.predict(x, *graph)
    monkeypatch.setenv("DEPTHLAP_KERNELS", "never")
    found = model.predict(x, *graph)
    assert torch.allclose(found.x, expected.x, atol=0.01) and not torch.equal(found.x, expected.x)
    assert torch.allclose(found.variance, expected.variance, rtol=0.01)
    assert torch.equal(model(x, *graph), found.x)
