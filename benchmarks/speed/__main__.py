"""`predict` beside its rivals, by backend, thread and rank; its growth; and memory bandwidth."""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

from benchmarks.common import datasets
from benchmarks.common.measure import extra_peak_bytes, seconds, status_bytes
from benchmarks.common.synthetic import power_law_graph
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, NodeStream, distributed, node2vec
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.evaluation import baselines
from depthlap_pyg.linalg.fused import FusedBackend


def smooth_rows(edges: Tensor, num_nodes: int, columns: int) -> Tensor:
    """Noise averaged over neighbours, which stands in for a trained table."""
    graph = Graph.from_edges(edges, num_nodes=num_nodes)
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((num_nodes, columns), np.float32))
    half = torch.tensor([[0.5]])
    for _ in range(2):
        x = FusedBackend().product(graph, x, half / graph.row_sums(x.dtype).clamp_min(1)[:, None], x, half)
    return x


def dense_inverse(x: Tensor, edges: Tensor, new: Tensor, eta: float, zeta: float) -> Tensor:
    """Algorithm 1 as written, in its cheapest case: one matrix for all columns."""
    adjacency = torch.zeros(len(x), len(x)).index_put_(tuple(edges), torch.tensor(1.0))
    w = eta * adjacency[new] + zeta * adjacency[new] @ adjacency
    return torch.linalg.inv(torch.diag(1 + w.sum(1)) - w[:, new]) @ (w[:, ~new] @ x[~new])


def rivals(name: str, edges: Tensor, num_nodes: int, retrain: bool) -> None:
    new = torch.randperm(num_nodes, generator=torch.Generator().manual_seed(0)) < num_nodes // 10
    header(f"{name}, a tenth new", "Runs", "Median (ms)", "99th percentile (ms)", "Times `predict`")
    tables: list[Tensor] = []
    threads = torch.get_num_threads()
    retraining = (
        seconds(lambda: tables.append(node2vec(edges, num_nodes=num_nodes, workers=threads)))
        if retrain
        else None
    )
    x = (tables[0] if tables else smooth_rows(edges, num_nodes, 128)).masked_fill(new[:, None], 0)
    fit = partial(DepthLap(progress=False).fit, x, edges, new_mask=new)
    model = fit()
    predict = partial(model.predict, x, edges, new_mask=new)
    predict()
    ours = seconds(predict, 100 if num_nodes < 100_000 else 5)

    def show(label: str, times: np.ndarray) -> None:
        tail = f"{1000 * np.percentile(times, 99):,.2f}" if len(times) >= 100 else ""
        median = float(np.median(times))
        row(label, len(times), f"{1000 * median:,.2f}", tail, f"{median / np.median(ours):.4g}")

    def timed(call: Callable[[], object], repeats: int = 3) -> np.ndarray:
        first = seconds(call)
        return first if first[0] > 3 else seconds(call, repeats)

    show(f"`predict`, fused, {threads} threads", ours)
    torch.set_num_threads(1)
    show("`predict`, fused, 1 thread", timed(predict, 9))
    torch.set_num_threads(threads)
    show("`predict` and `variance`", timed(lambda: predict().variance))
    for backend in ("csr", "scatter"):
        other = DepthLap(**model.choices, backend=backend, progress=False).fit(x, edges, new_mask=new)
        show(f"`predict`, {backend}", timed(partial(other.predict, x, edges, new_mask=new)))
    stream = NodeStream(model, predict().x, edges)
    arrival = torch.stack([torch.full((8,), num_nodes), model.trusted_rows(x, new).nonzero()[:8, 0]])
    show("`NodeStream.query`, 1 node", seconds(lambda: stream.query(arrival).x, 300)[100:])
    show("Neighbour mean, SciPy", timed(partial(baselines.neighbour_mean, x, edges, None, ~new)))
    show("Harmonic propagation, SciPy", timed(partial(baselines.harmonic, x, edges, None, ~new)))
    missing = new[:, None].expand_as(x).contiguous()
    formats = {
        "edge list": Data(x=x, edge_index=edges),
        "COO": Data(x=x, adj_t=to_torch_coo_tensor(edges, size=num_nodes)),
        "CSR": Data(x=x, adj_t=to_torch_csr_tensor(edges, size=num_nodes)),
    }
    short = FeaturePropagation(missing, num_iterations=4)
    fastest = min(formats, key=lambda form: seconds(partial(short, formats[form]))[0])
    show(f"`FeaturePropagation`, {fastest}", timed(partial(FeaturePropagation(missing), formats[fastest])))
    if num_nodes < 10_000:
        eta, zeta = model.choices["eta"], model.choices["zeta"]
        show("The paper's dense inverse", timed(partial(dense_inverse, x, edges, new, eta, zeta)))
    show(f"`fit` (it chose {model.choices['variant']})", timed(fit))
    if retraining is not None:
        show("Retraining, DeepWalk", retraining)
    print(f"\nPeak extra memory of `predict`: {extra_peak_bytes(predict) / x.nbytes:.2f} tables")


def grown_power_law(num_nodes: int) -> tuple[DepthLap, Tensor, Tensor]:
    """The last tenth is new; ids are shuffled, so it is a random tenth."""
    edges = power_law_graph(num_nodes)
    x = torch.from_numpy(np.random.default_rng(0).random((num_nodes * 9 // 10, 64), np.float32))
    return DepthLap(variant="plain").fit(x, edges), x, edges


def scaling(largest: int) -> None:
    header("FittedRows", "Edges", "`predict` (s)", "Growth", "Extra memory (MB)", "Growth")
    previous = None
    for num_nodes in (10**power for power in range(4, largest + 1)):
        model, x, edges = grown_power_law(num_nodes)
        predict = partial(model.predict, x, edges, num_nodes=num_nodes, only_new=True)
        memory = extra_peak_bytes(predict) / 1e6
        now = np.array([np.median(seconds(predict, 2 if num_nodes > 10**6 else 7)), memory])
        growth = ["", ""] if previous is None else [f"{ratio:.1f}" for ratio in now / previous]
        row(
            f"{num_nodes:,}",
            f"{edges.size(1) // 2:,}",
            f"{now[0]:.3f}",
            growth[0],
            f"{memory:,.0f}",
            growth[1],
        )
        previous = now
        del model, x, edges, predict


def one_rank(rank: int, size: int, threads: int, folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / f"store{size}"), size), rank=rank, world_size=size
    )
    before = status_bytes("VmRSS")
    x = np.ascontiguousarray(np.load(folder / "x.npy", mmap_mode="r")[:, distributed.own_columns(64)])
    model, edges = DepthLap.load(folder / "model"), np.load(folder / "edges.npy")
    predict = partial(distributed.predict, model, x, edges, only_new=True)
    predict()
    extra, held = extra_peak_bytes(predict), status_bytes("VmHWM") - before
    taken = np.median(seconds(predict, 3))
    if rank == 0:
        row(size, threads, f"{taken:.2f}", *(f"{value / 1e6:,.0f}" for value in (x.nbytes, extra, held)))
    dist.destroy_process_group()


def on_one_graph(num_nodes: int) -> None:
    model, x, edges = grown_power_law(num_nodes)
    header(f"{num_nodes:,} nodes: `memory_budget`", "Seconds", "Extra memory (MB)")
    for budget in (None, 2**26):
        predict = partial(model.predict, x, edges, only_new=True, memory_budget=budget)
        memory = extra_peak_bytes(predict) / 1e6
        row(budget and f"{budget / 1e6:.0f} MB", f"{seconds(predict)[0]:.2f}", f"{memory:,.0f}")

    header("Bandwidth", "GB/s", "Share of the triad")
    a, b, c = (torch.from_numpy(np.ones(2**26, np.float32)) for _ in range(3))
    triad = 3 * a.nbytes / seconds(partial(torch.add, a, b, alpha=2, out=c), 5).min()
    row("Triad, c = a + 2 b", f"{triad / 1e9:.1f}", "")
    graph = Graph.from_edges(edges, num_nodes=num_nodes)
    for columns in (64, 128):
        v = torch.from_numpy(np.ones((num_nodes, columns), np.float32))
        product = partial(FusedBackend().product, graph, v, spare=v.clone())
        moved = len(graph.col) * (4 * columns + 8) + v.nbytes
        rate = moved / seconds(product, 4).min()
        row(f"Fused product, {columns} columns", f"{rate / 1e9:.1f}", f"{rate / triad:.0%}")

    header(
        "Ranks", "Threads each", "Seconds", "Table per rank (MB)", "Extra per rank (MB)", "Peak per rank (MB)"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model.save(folder / "model")
        np.save(folder / "x.npy", x.numpy())
        np.save(folder / "edges.npy", edges.numpy())
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        for size in (1, 2):
            torch.multiprocessing.spawn(one_rank, (size, 1, folder), size)


def main() -> None:
    parts = ["cora", "dblp", "ranks", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default=os.environ.get("DEPTHLAP_DATA"))
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--largest", type=int, default=7, help="of 10 to this power; 7 needs 14 GB")
    parser.add_argument(
        "--graph", type=Path, help="also time this .npz with an edge_index, without retraining"
    )
    parser.add_argument("--retrain-dblp", action="store_true", help="this takes several minutes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    node2vec(torch.tensor([[0], [1]]))  # So that retraining is not charged for imports.
    for name, load in {"Cora": partial(datasets.planetoid, "Cora"), "DBLP": datasets.dblp}.items():
        if name.lower() in args.only:
            data = load(args.data_dir)
            rivals(name, data.edge_index, data.num_nodes, retrain=name == "Cora" or args.retrain_dblp)
    if args.graph:
        graph = Graph.from_edges(np.load(args.graph)["edge_index"])
        rivals(args.graph.stem, torch.stack([graph.row, graph.col]), graph.num_nodes, retrain=False)
    if "ranks" in args.only:
        on_one_graph(10 ** min(args.largest, 6))
    if "scaling" in args.only:
        scaling(args.largest)


if __name__ == "__main__":
    main()
