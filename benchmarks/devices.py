"""Time and memory on one device, beside PyG's APPNP, FeaturePropagation and LightGCN.

The generated graphs have the sizes of Cora, DBLP, ogbn-arxiv and ogbn-products. The last takes 15 GB.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, LightGCN
from torch_geometric.transforms import FeaturePropagation
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor, to_undirected

from depthlap_pyg import DepthLap, DepthLapConv, DepthLapEmbedding, UnreachedWarning

from .common import hardware, output, tables

TABLE_COLUMNS = 128
EMBEDDING_COLUMNS = 64
_MOST_FOR_MESSAGES = 1_000_000  # On more nodes, a rival is given a CSR matrix alone: messages would not fit.
_PACKAGES = ("torch", "torch_geometric")


class Size(NamedTuple):
    nodes: int
    degree: int
    classes: int


SIZES = [Size(2708, 4, 7), Size(64_000, 7, 10), Size(170_000, 14, 40), Size(2_400_000, 50, 47)]


class Contest(NamedTuple):
    """One call of ours, and each way to call its rival, of which the quickest counts."""

    task: str
    ours: Callable[[], object]
    rival: str
    rival_calls: list[Callable[[], object]]


def generated_edges(size: Size, device: torch.device) -> Tensor:
    """Sorted and given both ways. Degrees are skewed, and most edges stay within a community."""
    torch.manual_seed(0)
    source, target = torch.rand(2, size.nodes * size.degree // 2, dtype=torch.float64, device=device)
    source = (source * size.nodes).long()
    target = (target**3 * size.nodes).long()
    communities = max(4, size.nodes // 2000)
    in_own_community = (target + (source - target) % communities).clamp_max(size.nodes - 1)
    stays = torch.rand(len(source), device=device) < 0.8
    pairs = torch.stack([source, torch.where(stays, in_own_community, target)])
    edges, _ = remove_self_loops(torch.randperm(size.nodes, device=device)[pairs])
    return to_undirected(edges, num_nodes=size.nodes)


def with_backward(forward: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], None]:
    return lambda: forward(*inputs).square().sum().backward()


def contests(size: Size, device: torch.device) -> Iterator[Contest]:
    edges = generated_edges(size, device)
    matrix = to_torch_csr_tensor(edges, size=(size.nodes, size.nodes))
    forms = [matrix, edges] if size.nodes < _MOST_FOR_MESSAGES else [matrix]

    logits = torch.randn(size.nodes, size.classes, device=device, requires_grad=True)
    smoother = DepthLapConv.smoother(size.classes, cached=True).to(device)
    appnp = [with_backward(APPNP(10, 0.1, cached=True), logits, form) for form in forms]
    yield Contest("Smoother", with_backward(smoother, logits, edges), "APPNP", appnp)

    embedding = DepthLapEmbedding(edges, EMBEDDING_COLUMNS, num_nodes=size.nodes)
    light_gcn = LightGCN(size.nodes, EMBEDDING_COLUMNS, num_layers=3).to(device)
    steps = [with_backward(light_gcn.get_embedding, form) for form in forms]
    yield Contest("Embedding", with_backward(embedding, edges), "LightGCN", steps)
    del embedding, light_gcn, steps, appnp

    old = size.nodes * 9 // 10
    noise = torch.randn(size.nodes, TABLE_COLUMNS, device=device)
    x = DepthLapConv.smoother(TABLE_COLUMNS).to(device)(noise, edges)
    missing = (torch.arange(size.nodes, device=device) >= old)[:, None].expand_as(x)
    propagation = [partial(FeaturePropagation(missing), Data(x, edges))]
    fit = partial(DepthLap(progress=False).fit, x[:old], edges[:, (edges < old).all(0)])
    predict = partial(fit().predict, x[:old], edges, num_nodes=size.nodes)
    yield Contest("`predict`", predict, "FeaturePropagation", propagation)
    yield Contest("`fit` and `predict`", lambda: (fit(), predict()), "FeaturePropagation", propagation)


def print_table(sizes: list[Size], device: torch.device, repeats: int) -> None:
    name = hardware.device_name(device)
    tables.header("Nodes", "Ours", "Rival", f"ms on {name}", "Rival's ms", "Ratio", "GB", "Rival's GB")
    for size in sizes:
        for contest in contests(size, device):
            ours = hardware.milliseconds(contest.ours, device, repeats)
            times = {call: hardware.milliseconds(call, device, repeats) for call in contest.rival_calls}
            quickest = min(times, key=times.__getitem__)
            memory = [hardware.peak_gigabytes(call, device) for call in (contest.ours, quickest)]
            tables.row(
                f"{size.nodes:,}",
                contest.task,
                contest.rival,
                f"{ours:,.1f}",
                f"{times[quickest]:,.1f}",
                f"{ours / times[quickest]:#.2g}".rstrip("."),
                *("" if gigabytes is None else f"{gigabytes:.3f}" for gigabytes in memory),
            )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    hardware.add_device_flag(parser)
    parser.add_argument("--most-nodes", type=int, help="default: all sizes on a GPU, and two on a CPU")
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--out", type=Path, help="a JSON file for the table")
    output.add_write_flag(parser)
    args = parser.parse_args(arguments)
    most_nodes = args.most_nodes or (64_000 if args.device.type == "cpu" else SIZES[-1].nodes)
    warnings.simplefilter("ignore", UnreachedWarning)
    with output.published("speed", args.device.type, args.write, _PACKAGES):
        print_table([size for size in SIZES if size.nodes <= most_nodes], args.device, args.repeats)
    if args.out:
        output.save(tables.PRINTED[-1:], args.out, _PACKAGES)


if __name__ == "__main__":
    main()
