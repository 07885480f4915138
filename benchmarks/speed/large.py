"""`predict` on large generated graphs: its growth, under a budget, and on ranks."""

import os
import tempfile
import warnings
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from benchmarks.common.measure import extra_peak_bytes, seconds, status_bytes
from benchmarks.common.synthetic import power_law_graph
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, distributed

from .floor import new_means


def grown_power_law(num_nodes: int, columns: int = 64) -> tuple[DepthLap, Tensor, Tensor]:
    """The last tenth is new; ids are shuffled, so it is a random tenth."""
    edges = power_law_graph(num_nodes)
    x = torch.from_numpy(np.random.default_rng(0).random((num_nodes * 9 // 10, columns), np.float32))
    return DepthLap(variant="plain", progress=False).fit(x, edges), x, edges


def scaling(largest: int) -> None:
    header("Nodes", "Edges", "`predict` (s)", "Growth", "SciPy's mean (s)", "Growth", "Memory (MB)", "Growth")
    previous = None
    for num_nodes in (10**power for power in range(4, largest + 1)):
        model, x, edges = grown_power_law(num_nodes)
        predict = partial(model.predict, x, edges, num_nodes=num_nodes, only_new=True)
        calls = predict, partial(new_means, x, edges, num_nodes)
        predict()
        memory = extra_peak_bytes(predict) / 1e6
        now = np.array([*(np.median(seconds(call, 3 if num_nodes > 10**6 else 7)) for call in calls), memory])
        figures = [f"{now[0]:.3f}", f"{now[1]:.3f}", f"{memory:,.0f}"]
        growth = [""] * 3 if previous is None else [f"{ratio:.1f}" for ratio in now / previous]
        row(f"{num_nodes:,}", f"{edges.size(1) // 2:,}", *chain(*zip(figures, growth, strict=True)))
        previous = now
        del model, x, edges, predict, calls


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
    header("`memory_budget`", "Time, over that without", "Extra memory, over that without")
    figures = []
    for size in (None, 2**26):
        predict = partial(model.predict, x, edges, num_nodes=num_nodes, only_new=True, memory_budget=size)
        predict()
        figures.append([np.median(seconds(predict, 5)), max(extra_peak_bytes(predict), 1)])
    row("64 MiB", *(f"{ratio:.2f}" for ratio in np.divide(figures[1], figures[0])))
