"""A first script in a new installation, where no kernel has been compiled."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.common.measure import seconds
from benchmarks.common.synthetic import smooth_rows
from benchmarks.common.tables import header, row

SCRIPT = """
import torch
from depthlap_pyg import DepthLap, DepthLapConv

x, edges = torch.load("graph.pt")
old = x[: len(x) * 9 // 10]
DepthLap().fit(old, edges).predict(old, edges).variance
DepthLapConv(128)(x.requires_grad_(), edges).sum().backward()
"""


def start(name: str, edges: Tensor, num_nodes: int) -> None:
    header(f"{name}: `fit`, `predict` and the layer", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        torch.save((smooth_rows(edges, num_nodes, 128), edges), Path(folder, "graph.pt"))

        def show(label: str, code: str, kernels: str = "auto") -> None:
            env = os.environ | {"NUMBA_CACHE_DIR": folder, "DEPTHLAP_KERNELS": kernels}
            line = [sys.executable, "-W", "ignore", "-c", code]
            row(label, f"{seconds(lambda: subprocess.run(line, cwd=folder, env=env, check=True))[0]:.1f}")

        show("Importing PyG alone", "import torch_geometric")
        show("The first run", SCRIPT)
        show("The first run with `DEPTHLAP_KERNELS=always`", SCRIPT, "always")
        show("Any run after that", SCRIPT)
