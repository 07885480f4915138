"""A whole training run of the smoother beside APPNP, on the public splits. It needs no gensim."""

import statistics

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import NormalizeFeatures

from ..common import hardware, tables
from ..common.datasets import Folder, planetoid
from ..pyg import propagation
from .cases import GRAPHS

_SHARED = {"weight_decay": 5e-4, "dropout": 0.5}
SETTINGS = {"APPNP": _SHARED | {"alpha": 0.1}, "DepthLapConv.smoother": _SHARED}


def accuracy_and_seconds(data: Data, method: str, seed: int, epochs: int) -> tuple[float, float]:
    """The test accuracy at the best epoch on validation nodes, and the time of all epochs."""
    scores = {}

    def train() -> None:
        scores.update(propagation.run(data, method, seed, epochs, patience=epochs, **SETTINGS[method]))

    seconds = hardware.wall_seconds(train, data.x.device)
    return scores["test"], seconds


def print_table(data_dir: Folder, device: torch.device, seeds: int, epochs: int = propagation.EPOCHS) -> None:
    tables.header(
        "Graph", "Method", "Accuracy", f"Seconds for {epochs} epochs on {hardware.device_name(device)}"
    )
    for graph in GRAPHS:
        data = NormalizeFeatures()(planetoid(graph, data_dir)).to(device)
        for method in SETTINGS:
            accuracy_and_seconds(data, method, seed=0, epochs=1)  # It compiles kernels.
            runs = [accuracy_and_seconds(data, method, seed, epochs) for seed in range(seeds)]
            accuracies, seconds = zip(*runs, strict=True)
            tables.row(graph, method, tables.mean_and_spread(accuracies), f"{statistics.median(seconds):.2f}")
