import multiprocessing
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from depthlap_pyg import DepthLap, DepthLapError, InputError, distributed
from tests.support.model_cases import MODELS, communities, fitted, two_towers

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def commands():
    case, towers = communities(), two_towers()
    found = {kind: (fitted(kind, True), case.x, case, case.features) for kind in MODELS}
    unit = torch.nn.functional.normalize(case.x)
    unit[int((~case.new).nonzero()[0])] = 0
    unit[int((~case.new).nonzero()[1])] = torch.eye(11)[-1]  # Zero on one rank only: still evidence.
    found["unit"] = DepthLap().fit(unit, case.edges, new_mask=case.new), unit, case, None
    found["types"] = towers.fit(DepthLap(), node_type=towers.labels % 2), towers.x, towers, None
    return found | {"sides": (towers.fit(DepthLap()), towers.x, towers, None)}


def run_rank(rank, folder, work):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=200))
    columns, out = distributed.own_columns(11), {}
    distributed._HASHED_AT_ONCE = 64

    def attempt(name, model, table, case, features, **changed):
        arguments = {"x": table[:, columns], "edge_index": case.edges, "new_mask": case.new} | changed
        try:
            out[name] = distributed.predict(model, features=features, **arguments)
        except DepthLapError as error:
            out[name] = str(error)

    for name, job in work.items():
        attempt(name, *job, **{"node_type": job[2].labels % 2} if name == "types" else {})
    plain = work["plain"]
    attempt("other graph", *plain, edge_index=plain[2].edges[:, 10 * rank :])
    edges = plain[2].edges
    attempt("other order", *plain, edge_index=edges.flip(1) if rank else edges)
    attempt("other edge_weight", *plain, edge_weight=torch.where((edges == 230).any(0), 2.0 + rank, 1.0))
    words, typed = work["full"], work["types"]
    attempt("other features", *words[:3], words[3].roll(rank, 1))
    attempt("other n_id", *plain, n_id=torch.arange(240).roll(rank))
    attempt("other node_type", *typed, node_type=(typed[2].labels + rank) % 2)
    with torch.autocast("cpu"):
        attempt("autocast", *work["linear"])
    attempt("bad width", *plain, **{"x": plain[1]} if rank else {})
    if rank == 0:
        attempt("dead", *plain)
    torch.save(out, folder / f"{rank}.pt")
    os._exit(0)  # Rank 1 dies without a goodbye.


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder, work = tmp_path_factory.mktemp("ranks"), commands()
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=run_rank, args=(rank, folder, work), daemon=True) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(600)
        process.kill()
    return work, [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


@pytest.mark.parametrize("name", [*MODELS, "unit", "sides"])
def test_two_ranks_equal_one_process(two_ranks, name):
    work, results = two_ranks
    model, x, case, features = work[name]
    expected = model.predict(x, case.edges, new_mask=case.new, features=features)
    assert_close(torch.cat([out[name].x for out in results], 1), expected.x, atol=1e-4, rtol=0)
    for out in results:
        assert_close(out[name].variance, expected.variance, atol=1e-6, rtol=1e-3)
        assert torch.equal(out[name].reached, expected.reached)


def test_faults_end_every_rank_with_an_error(two_ranks):
    first, second = two_ranks[1]
    assert "disagree on edge_index" in first["other graph"] and first["other graph"] == second["other graph"]
    for name in ("edge_weight", "features", "n_id", "node_type"):
        assert f"disagree on {name}" in first[f"other {name}"]
    assert_close(second["other order"].x, second["plain"].x, atol=1e-4, rtol=0)
    assert torch.equal(first["autocast"].x, first["linear"].x)
    assert "Rank 1 refused" in first["bad width"] and "x must have 6 columns" in second["bad width"]
    assert "lost another rank" in first["dead"] and "Timed out" not in first["dead"]


def test_without_a_process_group():
    with pytest.raises(InputError, match="torchrun"):
        distributed.own_columns(8)


def test_the_example_under_torchrun(tmp_path):
    case = communities()
    x, edges = case.truth[:200], case.edges
    model = DepthLap().fit(x, edges)
    model.save(tmp_path / "model")
    np.save(tmp_path / "x.npy", x.numpy())
    np.save(tmp_path / "edges.npy", edges.numpy())
    script = Path(__file__).parents[1] / "examples" / "predict_distributed.py"
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        script,
        "model",
        "x.npy",
        "edges.npy",
        "out",
    ]
    subprocess.run(command, cwd=tmp_path, env=os.environ | LOOPBACK, check=True, timeout=600)
    rows = np.hstack([np.load(path) for path in sorted((tmp_path / "out").iterdir())])
    assert_close(torch.from_numpy(rows), model.predict(x, edges).x[200:], atol=1e-4, rtol=0)


def test_nccl_gets_its_device_and_no_cpu_tensors(monkeypatch):
    group = mock.Mock(**{"get_backend.return_value": "nccl", "get_world_size.return_value": 1})
    monkeypatch.setattr(distributed, "dist", group)
    monkeypatch.setattr(torch.cuda, "device", current := mock.MagicMock())
    distributed._Ranks(None, torch.device("cuda", 1)).total(torch.ones(1))
    current.assert_called_once_with(torch.device("cuda", 1))
    with pytest.raises(InputError, match="NCCL exchanges CUDA tensors"):
        distributed.predict(DepthLap(), torch.ones(2, 2), torch.tensor([[0], [1]]))
