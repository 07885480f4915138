"""Time the layer's backends and `predict` beside PyG's FeaturePropagation on one device."""

import argparse
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation
from torch_geometric.utils import remove_self_loops, to_undirected

from depthlap_pyg import BlindFitWarning, DepthLap, DepthLapConv, UnreachedWarning

from .common import output
from .common.measure import seconds
from .common.tables import header, row


def generated(nodes: int, degree: int, columns: int, device: torch.device) -> Data:
    """Degrees are skewed, and a tenth of the nodes are new."""
    torch.manual_seed(0)
    source, target = torch.rand(2, nodes * degree // 2, dtype=torch.float64)
    pairs = (torch.stack([source, target**3]) * nodes).long()
    edge_index = to_undirected(remove_self_loops(pairs)[0], num_nodes=nodes)
    return Data(torch.randn(nodes, columns), edge_index, new_mask=torch.rand(nodes) < 0.1).to(device)


def milliseconds(call: Callable[[], Tensor], device: torch.device, repeats: int) -> float:
    """The median time, after one call that compiles kernels and fills caches."""

    def finished() -> None:
        call()
        torch.get_device_module(device).synchronize(device)

    return 1000 * statistics.median(seconds(finished, repeats + 1)[1:])


def measured(data: Data, repeats: int) -> dict[str, dict[str, float]]:
    device = data.x.device

    def layer(backend: str, tol: float) -> Callable[[], Tensor]:
        conv = DepthLapConv(data.x.size(1), eta=10.0, tol=tol, backend=backend).to(device)
        return partial(conv, data.x, data.edge_index, new_mask=data.new_mask)

    propagation = FeaturePropagation(data.new_mask[:, None].expand_as(data.x).contiguous())
    results = {"FeaturePropagation": {"ms": milliseconds(lambda: propagation(data).x, device, repeats)}}
    exact = layer("csr", 1e-6)()
    for backend in ["scatter", "csr"] + ["fused"] * (device.type == "cpu"):
        call = layer(backend, 1e-3)
        error = float((call() - exact).abs().max())
        results[backend] = {"ms": milliseconds(call, device, repeats), "largest_error": error}
    model = DepthLap(variant="plain", progress=False).fit(data.x, data.edge_index, new_mask=data.new_mask)
    predict = partial(model.predict, data.x, data.edge_index, new_mask=data.new_mask)
    return results | {"predict": {"ms": milliseconds(lambda: predict().x, device, repeats)}}


def device_name(device: torch.device) -> str:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device. Install a CUDA build of torch, or pass --device cpu.")
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


@torch.no_grad()
def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    parser.add_argument("--nodes", type=int, nargs="+", default=[20_000])
    parser.add_argument("--degree", type=int, default=10)
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    output.add_write_flag(parser)
    args = parser.parse_args(arguments)
    name, sizes = device_name(args.device), {}
    warnings.simplefilter("ignore", UnreachedWarning)
    warnings.simplefilter("ignore", BlindFitWarning)  # The rows are random.
    with output.published("pyg", args.device.type, args.write):
        header("Nodes", "Method", f"ms on {name}", "Times faster", "Largest error")
        for nodes in args.nodes:
            sizes[nodes] = results = measured(
                generated(nodes, args.degree, args.columns, args.device), args.repeats
            )
            for method, result in results.items():
                gain, error = results["FeaturePropagation"]["ms"] / result["ms"], result.get("largest_error")
                row(
                    f"{nodes:,}",
                    method,
                    f"{result['ms']:.1f}",
                    f"{gain:.1f}",
                    "" if error is None else f"{error:.0e}",
                )
    if args.out:
        figures = {"device": name, "degree": args.degree, "columns": args.columns, "nodes": sizes}
        output.save(figures, args.out, ("torch", "torch_geometric"))


if __name__ == "__main__":
    main()
