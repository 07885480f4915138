"""Time and memory of `evaluate` on a generated graph of 300,000 nodes, with 128 columns."""

import torch

from depthlap_pyg import evaluate

from ..common.averages import neighbour_mean
from ..common.measure import extra_peak_bytes, timed
from ..common.synthetic import power_law_graph
from ..common.tables import duration, header, row


def measure(num_nodes: int) -> None:
    edges, x = power_law_graph(num_nodes), torch.randn(num_nodes, 128)
    x += neighbour_mean(x, edges, None, torch.arange(num_nodes) % 2 == 0)  # Makes neighbours alike.
    seconds = []
    memory = extra_peak_bytes(lambda: seconds.append(timed(evaluate, x, edges)[1]))
    row(f"{num_nodes:,}", f"{edges.size(1) // 2:,}", duration(seconds[0]), f"{memory / 1e6:,.0f} MB")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    header("Nodes", "Edges", "CPU time", "Memory added")
    for size in (3_000, 300_000):  # The first row includes loading the compiled kernels.
        measure(size)
