"""A GCN on Cora and CiteSeer when most nodes lack features, filled by DepthLapConv, by PyG, or by zeros."""

from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

from benchmarks.common.datasets import planetoid
from benchmarks.common.tables import markdown, mean_and_spread
from benchmarks.pyg import tuning
from depthlap_pyg import DepthLapConv

HIDDEN, EPOCHS, PATIENCE = 64, 500, 40
PER_CENT_MISSING = (50, 90, 99)
_SHARED = {"weight_decay": [5e-4, 5e-5, 5e-3]}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "zeros": _SHARED,
    "FeaturePropagation": {"num_iterations": [40, 10, 100]} | _SHARED,
    "DepthLapConv": {
        "stretch": [1.0, 100.0],
        "eta": [10.0, 100.0, 1.0],
        "zeta": [0.1, 3.0, 30.0],
        **_SHARED,
    },
}


def missing_nodes(num_nodes: int, per_cent: int, seed: int) -> Tensor:
    order = torch.randperm(num_nodes, generator=torch.Generator().manual_seed(seed))
    return order < num_nodes * per_cent // 100


def fill(data: Data, missing: Tensor, method: str, stretch: float = 1.0, **settings: Any) -> Tensor:
    """Features for every node. Filled rows grow, by at most `stretch` times, to the known rows' length."""
    known = data.x[~missing]
    if method == "zeros":
        return data.x.masked_fill(missing[:, None], 0)
    shares = _shares(data.edge_index, tuple(missing.tolist()), method, **settings)
    rows = (known.t().to_sparse_csr() @ shares.t().contiguous()).t()
    rows *= (known.norm(dim=1).mean() / rows.norm(dim=1, keepdim=True)).clamp(1, stretch)
    return data.x.index_put((missing,), rows)


@lru_cache(maxsize=4 * tuning.TUNING_SEEDS)
def _shares(edge_index: Tensor, is_missing: tuple[bool, ...], method: str, **settings: Any) -> Tensor:
    """What each missing row takes of each known one. Both fills are linear, and known rows are few."""
    missing, count = torch.tensor(is_missing), is_missing.count(False)
    if method == "FeaturePropagation":
        return _propagated(edge_index, missing, **settings)
    basis = torch.zeros(len(missing), count).index_put((~missing,), torch.eye(count))
    with torch.no_grad():
        return DepthLapConv(count, tol=1e-3, **settings)(basis, edge_index, new_mask=missing)[missing]


def _propagated(edge_index: Tensor, missing: Tensor, num_iterations: int) -> Tensor:
    """PyG's FeaturePropagation, which a test holds it to, without the cost of resetting known rows."""
    edges = gcn_norm(edge_index, num_nodes=len(missing), add_self_loops=False)
    rows = to_torch_coo_tensor(*edges, len(missing)).index_select(0, missing.nonzero()[:, 0])
    among = rows.index_select(1, missing.nonzero()[:, 0]).to_sparse_csr()
    shares = direct = rows.index_select(1, (~missing).nonzero()[:, 0]).to_dense()
    for _ in range(num_iterations - 1):
        shares = torch.addmm(direct, among, shares)
    return shares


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
    data: Data, method: str, per_cent: int, seed: int, weight_decay: float, **settings: Any
) -> tuning.Scores:
    x = fill(data, missing_nodes(data.num_nodes, per_cent, seed), method, **settings)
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
    rows = (
        [*f"{case} %".split("-"), *(mean_and_spread(one["test"]) for one in found.values())]
        for case, found in results.items()
    )
    return markdown(["Graph", "Nodes without features", *GRIDS], rows)


def main() -> None:
    args = tuning.parser(__doc__).parse_args()
    torch.set_flush_denormal(True)  # Far from known nodes, filled values are tiny, and would be slow.
    results = {}
    for name in args.datasets:
        data = planetoid(name, args.data_dir)
        for per_cent in PER_CENT_MISSING:
            case = f"{name}-{per_cent}"
            results[case] = {
                method: tuning.tuned(
                    f"missing-{case}-{method}", partial(run, data, method, per_cent), grid, args.seeds
                )
                for method, grid in GRIDS.items()
            }
    tuning.report("missing_features", results, table(results), args)


if __name__ == "__main__":
    main()
