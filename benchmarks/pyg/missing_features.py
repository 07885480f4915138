"""Missing features on Cora and CiteSeer: the error of each fill, and a GCN's accuracy after it."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.transforms import FeaturePropagation
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.common.cache import source_digest
from benchmarks.common.datasets import planetoid
from benchmarks.common.tables import markdown, mean_and_spread
from benchmarks.pyg import tuning
from depthlap_pyg.kernels.choice import change_over
from depthlap_pyg.transforms import FillMissingFeatures

HIDDEN = 64
EPOCHS = 500
PATIENCE = 40
CASES = [*product(["rows"], (50, 90, 99, 99.5)), *product(["cells"], (50, 99.5))]
_SHARED = {"weight_decay": [5e-4, 5e-5]}
OURS = {"FillMissingFeatures": _SHARED, "With the random field": _SHARED}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "Zeros": _SHARED,
    "Neighbours' mean": _SHARED,
    "FeaturePropagation": {"num_iterations": [40, 10, 100]} | _SHARED,
    **OURS,
}


def missing_cells(x: Tensor, kind: str, per_cent: float, seed: int) -> Tensor:
    """A mask in the shape of `x` that marks this share of its "rows" or of its "cells"."""
    shape = (len(x), 1) if kind == "rows" else x.shape
    chance = torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return (chance < per_cent / 100).expand_as(x).contiguous()


def fill(data: Data, missing: Tensor, method: str, seed: int = 0, **settings: Any) -> Tensor:
    """The features after a method has filled the missing cells, which it does not get to see."""
    given = Data(data.x.masked_fill(missing, 0), data.edge_index)
    if method == "Zeros":
        return given.x
    if method == "Neighbours' mean":
        adjacency = to_torch_csr_tensor(given.edge_index, size=len(missing))
        mean = (adjacency @ given.x) / (adjacency @ (~missing).float()).clamp_min(1)
        return torch.where(missing, mean, given.x)
    if method == "FeaturePropagation":
        return FeaturePropagation(missing, **settings)(given).x
    random_field = method == "With the random field"
    return FillMissingFeatures(missing, random_field=random_field, seed=seed, **settings)(given).x


def error(data: Data, kind: str, per_cent: float, method: str, seed: int, **settings: Any) -> float:
    """The root mean square error of the filled cells, over that of zeros."""
    missing = missing_cells(data.x, kind, per_cent, seed)
    filled = fill(data, missing, method, seed, **settings)
    return round(float((filled - data.x).norm() / (data.x * missing).norm()), 4)


class GCN(torch.nn.Module):
    """Two GCN layers with dropout between them, computed only where one part of the split needs them."""

    def __init__(self, data: Data, x: Tensor) -> None:
        super().__init__()
        edge_index, weight = gcn_norm(data.edge_index, num_nodes=len(x))
        x = to_torch_csr_tensor(edge_index, weight, len(x)) @ x[:, x.any(0)].contiguous()
        self.parts = {}
        for part in ("train", "val", "test"):
            edges = data[f"{part}_mask"][edge_index[1]]
            (sources, col), (_, row) = (ids.unique(return_inverse=True) for ids in edge_index[:, edges])
            matrix = torch.sparse_coo_tensor(torch.stack([row, col]), weight[edges], check_invariants=True)
            self.parts[part] = x[sources], matrix.coalesce()
        self.first = torch.nn.Linear(x.size(1), HIDDEN)
        self.second = torch.nn.Linear(HIDDEN, int(data.y.max()) + 1)
        for layer in (self.first, self.second):
            torch.nn.init.xavier_uniform_(layer.weight)
            torch.nn.init.zeros_(layer.bias)

    def forward(self, part: str) -> Tensor:
        x, matrix = self.parts[part]
        hidden = F.dropout(self.first(x).relu(), 0.5, self.training)
        return matrix @ F.linear(hidden, self.second.weight) + self.second.bias


def run(
    data: Data, kind: str, per_cent: float, method: str, seed: int, weight_decay: float, **settings: Any
) -> tuning.Scores:
    x = fill(data, missing_cells(data.x, kind, per_cent, seed), method, seed, **settings)
    torch.manual_seed(seed)
    model = GCN(data, x)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=weight_decay, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model("train"), data.y[data.train_mask]).backward()
        optimizer.step()

    def score(part: str) -> float:
        return tuning.accuracy(model(part), data.y[data[f"{part}_mask"]])

    return tuning.train(model, step, score, EPOCHS, PATIENCE)


def table(results: dict[str, Any]) -> str:
    def cell(result: dict[str, Any]) -> str:
        return f"{mean_and_spread(result['test'])} ({np.mean(result['error']):.2f})"

    rows = ([case, *map(cell, by_method.values())] for case, by_method in results.items())
    return markdown(["Missing", *GRIDS], rows)


def measured(data: Data, case: str, kind: str, per_cent: float, method: str, seeds: int) -> dict[str, Any]:
    given = data, kind, per_cent, method
    name = f"missing-{case}-{method}" + (source_digest() if method in OURS else "")
    result = tuning.tuned(name, partial(run, *given), GRIDS[method], seeds)
    of_fill = {name: value for name, value in result["settings"].items() if name not in _SHARED}
    return result | {"error": [error(*given, seed, **of_fill) for seed in range(seeds)]}


def main() -> None:
    args = tuning.parser(__doc__).parse_args()
    change_over()
    torch.set_flush_denormal(True)  # Far from known nodes, filled values are tiny, and would be slow.
    results = {}
    for name in args.datasets:
        data = planetoid(name, args.data_dir)
        for kind, per_cent in CASES:
            case = f"{name}, {per_cent:g} % of {kind}"
            results[case] = {
                method: measured(data, case, kind, per_cent, method, args.seeds) for method in GRIDS
            }
    tuning.report("missing_features", results, table(results), args)


if __name__ == "__main__":
    main()
