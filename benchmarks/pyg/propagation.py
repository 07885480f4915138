"""An MLP followed by the smoother, beside GCN and APPNP, on the public splits of Cora and CiteSeer."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GCNConv
from torch_geometric.transforms import NormalizeFeatures

from benchmarks.common.datasets import planetoid
from benchmarks.common.measure import timed
from benchmarks.common.tables import markdown, mean_and_spread
from benchmarks.pyg import tuning
from depthlap_pyg import DepthLapConv
from depthlap_pyg.kernels.choice import change_over

HIDDEN, EPOCHS, PATIENCE = 64, 200, 50
_SHARED = {"weight_decay": [5e-4, 1.5e-3]}
GRIDS: dict[str, dict[str, list[Any]]] = {
    "GCN": _SHARED | {"dropout": [0.5, 0.8]},
    "APPNP": _SHARED | {"alpha": [0.1, 0.2, 0.05], "dropout": [0.5, 0.8]},
    "DepthLapConv.smoother": _SHARED | {"dropout": [0.5, 0.8]},
}


class SparseLinear(torch.nn.Module):
    """Dropout and a linear map of fixed sparse features. Every method gets it: it is several times faster."""

    def __init__(self, x: Tensor, dropout: float) -> None:
        super().__init__()
        self.x, self.transposed, self.dropout = x.to_sparse_csr(), x.t().to_sparse_csr(), dropout
        self.by_column = self.x.col_indices().argsort(stable=True)
        self.weight = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(x.size(1), HIDDEN)))

    def forward(self) -> Tensor:
        values = _dropout(self.x.values(), self.dropout * self.training)
        transposed = _with_values(self.transposed, values[self.by_column])
        return _SparseProduct.apply(_with_values(self.x, values), transposed, self.weight)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, transposed: Tensor, weight: Tensor) -> Tensor:
        ctx.transposed = transposed
        return x @ weight

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.transposed @ grad


def _with_values(x: Tensor, values: Tensor) -> Tensor:
    pattern = x.crow_indices(), x.col_indices()
    return torch.sparse_csr_tensor(*pattern, values, x.shape, device=x.device, check_invariants=False)


def _dropout(x: Tensor, p: float) -> Tensor:
    return x * torch.rand_like(x).ge_(p).div_(1 - p) if p else x  # On a CPU, F.dropout takes thrice as long.


class Classifier(torch.nn.Module):
    def __init__(self, data: Data, method: str, dropout: float, **settings: float) -> None:
        super().__init__()
        classes = int(data.y.max()) + 1
        self.edge_index, self.dropout = data.edge_index, dropout
        self.first, self.inner = SparseLinear(data.x, dropout), None
        if method == "GCN":
            self.inner, self.second = GCNConv(HIDDEN, HIDDEN, cached=True), torch.nn.Identity()
            self.inner.lin = torch.nn.Identity()  # `first` is this layer's linear map.
            self.last = GCNConv(HIDDEN, classes, cached=True)
            return
        self.second = torch.nn.Linear(HIDDEN, classes)
        if method == "APPNP":
            self.last = APPNP(K=10, cached=True, **settings)
        else:
            self.last = DepthLapConv.smoother(classes, cached=True)

    def forward(self) -> Tensor:
        x = self.first() if self.inner is None else self.inner(self.first(), self.edge_index)
        return self.last(self.second(_dropout(x.relu(), self.dropout * self.training)), self.edge_index)


def _start(
    data: Data, method: str, weight_decay: float, **settings: float
) -> tuple[Classifier, Callable[[], None]]:
    model = Classifier(data, method, **settings).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=weight_decay, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model()[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

    return model, step


def run(
    data: Data, method: str, seed: int, epochs: int = EPOCHS, patience: int = PATIENCE, **settings: float
) -> tuning.Scores:
    torch.manual_seed(seed)
    model, step = _start(data, method, **settings)

    def score(part: str) -> float:
        return tuning.accuracy(model()[data[f"{part}_mask"]], data.y[data[f"{part}_mask"]])

    return tuning.train(model, step, score, epochs, patience)


def milliseconds_per_epoch(data: Data, settings: dict[str, dict[str, float]]) -> dict[str, float]:
    """The median training step of a whole run. Methods take turns, so that they meet the same machine."""
    torch.manual_seed(0)
    steps = {method: _start(data, method, **chosen)[1] for method, chosen in settings.items()}
    times: dict[str, list[float]] = {method: [] for method in steps}
    for _ in range(EPOCHS):
        for method, step in steps.items():
            times[method].append(1000 * timed(step)[1])
    return {method: round(statistics.median(values), 2) for method, values in times.items()}


def table(results: dict[str, Any]) -> str:
    rows = (
        [
            name,
            method,
            mean_and_spread(one["test"]),
            f"{one['ms_per_epoch']:.1f}" if one["ms_per_epoch"] else "",
        ]
        for name, found in results.items()
        for method, one in found.items()
    )
    return markdown(["Graph", "Method", "Accuracy", "ms per epoch"], rows)


def main() -> None:
    parser = tuning.parser(__doc__)
    parser.add_argument("--no-timing", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    change_over()
    torch.set_flush_denormal(True)  # Weight decay makes unused weights tiny, which would be slow.
    results = {}
    for name in args.datasets:
        data = NormalizeFeatures()(planetoid(name, args.data_dir))
        found = results[name] = {
            method: tuning.tuned(f"propagation-{name}-{method}", partial(run, data, method), grid, args.seeds)
            for method, grid in GRIDS.items()
        }
        settings = {method: one["settings"] for method, one in found.items()}
        times = {} if args.no_timing else milliseconds_per_epoch(data, settings)
        for method, one in found.items():
            one |= {"ms_per_epoch": times.get(method), "threads": torch.get_num_threads()}
    tuning.report("propagation", results, table(results), args)


if __name__ == "__main__":
    main()
