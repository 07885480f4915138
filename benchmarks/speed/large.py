"""`predict` on large generated graphs: its growth, under a budget, on ranks, and its memory traffic."""

import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from benchmarks.common.measure import extra_peak_bytes, seconds, status_bytes
from benchmarks.common.synthetic import power_law_graph
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, distributed
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.data.region import Region


def grown_power_law(num_nodes: int, columns: int = 64) -> tuple[DepthLap, Tensor, Tensor]:
    """The last tenth is new; ids are shuffled, so it is a random tenth."""
    edges = power_law_graph(num_nodes)
    x = torch.from_numpy(np.random.default_rng(0).random((num_nodes * 9 // 10, columns), np.float32))
    return DepthLap(variant="plain", progress=False).fit(x, edges), x, edges


def scaling(largest: int) -> None:
    header("Nodes", "Edges", "`predict` (s)", "Growth", "Extra memory (MB)", "Growth")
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


def one_rank(rank: int, size: int, folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / f"store{size}"), size), rank=rank, world_size=size
    )
    before = status_bytes("VmRSS")
    x = np.load(folder / "x.npy", mmap_mode="r")
    x = x[:, distributed.own_columns(x.shape[1])].copy()
    model, edges = DepthLap.load(folder / "model"), np.load(folder / "edges.npy")
    predict = partial(distributed.predict, model, x, edges, only_new=True)
    predict()
    extra, held = extra_peak_bytes(predict), status_bytes("VmHWM") - before
    taken = np.median(seconds(predict, 3))
    if rank == 0:
        np.save(folder / f"figures{size}.npy", [taken, x.nbytes, extra, held])
    dist.destroy_process_group()


def ranks(num_nodes: int, columns: int = 256) -> None:
    model, x, edges = grown_power_law(num_nodes, columns)
    header("Ranks", "Seconds", "Speed", "Table per rank (MB)", "Extra per rank (MB)", "Peak per rank (MB)")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model.save(folder / "model")
        np.save(folder / "x.npy", x.numpy())
        np.save(folder / "edges.npy", edges.numpy())
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        for size in (1, 2):
            torch.multiprocessing.spawn(one_rank, (size, folder), size)
        figures = {size: np.load(folder / f"figures{size}.npy") for size in (1, 2)}
    for size, (taken, *held) in figures.items():
        row(size, f"{taken:.2f}", f"{figures[1][0] / taken:.2f}", *(f"{value / 1e6:,.0f}" for value in held))


def budget(num_nodes: int) -> None:
    model, x, edges = grown_power_law(num_nodes)
    header(f"{num_nodes:,} nodes: `memory_budget`", "Seconds", "Extra memory (MB)")
    for size in (None, 2**26):
        predict = partial(model.predict, x, edges, only_new=True, memory_budget=size)
        predict()
        memory, taken = extra_peak_bytes(predict) / 1e6, np.median(seconds(predict, 3))
        row(f"{size / 2**20:.0f} MiB" if size else "None", f"{taken:.2f}", f"{memory:,.0f}")


def bandwidth(num_nodes: int) -> None:
    header("Bandwidth", "GB/s", "Share of the triad")
    a, b, c = (torch.from_numpy(np.ones(2**26, np.float32)) for _ in range(3))
    triad = 3 * a.nbytes / seconds(partial(torch.add, a, b, alpha=2, out=c), 5).min()
    row("Triad, c = a + 2 b", f"{triad / 1e9:.1f}", "")
    for columns in (64, 128):
        model, x, edges = grown_power_law(num_nodes, columns)
        graph = Graph.from_edges(edges, num_nodes=num_nodes)
        region = Region.of(graph, torch.arange(len(x), num_nodes))
        summed = len(graph.take(region.nodes, torch.arange(num_nodes) < len(x)).col) + len(region.rows.col)
        moved = edges.nbytes + (len(x) + num_nodes + summed) * x[0].nbytes
        rate = moved / seconds(partial(model.predict, x, edges, num_nodes=num_nodes), 4).min()
        row(f"`predict`, {columns} columns", f"{rate / 1e9:.1f}", f"{rate / triad:.0%}")
