"""Replay graphs in the order of time: accuracy as they grow, and whether drift follows the loss.

It reads `graphs/NAME.npz` under the data folder, with `edge_index` (each edge once), `edge_time` and `y`.
"""

import argparse
import os
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.common.datasets import cache_dir
from depthlap_pyg import DepthLap, NodeStream, UnreachedWarning, node2vec
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.evaluation.baselines import neighbour_mean

GRAPHS = {"patent_temporal": "deepwalk", "dblp_temporal": "projection"}
SHARES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # Of the nodes, at the start and at the end of each period.
METHODS = ("Averaging", "Stream", "Stream, retrained each period", "Retrained afterwards")


@dataclass(frozen=True)
class History:
    """Edges in the order of their times, and nodes numbered in the order of their first edges."""

    name: str
    edges: Tensor
    y: np.ndarray
    edge_counts: list[int]  # After each distinct time.
    node_counts: list[int]

    @classmethod
    def load(cls, name: str, data_dir: str) -> "History":
        with np.load(Path(data_dir, "graphs", f"{name}.npz")) as arrays:
            order = arrays["edge_time"].argsort(kind="stable")
            edges, times, y = arrays["edge_index"][:, order], arrays["edge_time"][order], arrays["y"]
        ids, first, inverse = np.unique(edges.T.ravel(), return_index=True, return_inverse=True)
        edges = first.argsort().argsort()[inverse].reshape(-1, 2).T.copy()
        counts = np.unique(times, return_counts=True)[1].cumsum()
        nodes = np.maximum.accumulate(edges.max(0))[counts - 1] + 1
        return cls(name, torch.from_numpy(edges), y[ids[first.argsort()]], counts.tolist(), nodes.tolist())

    def graph(self, step: int) -> Tensor:
        return self.edges[:, : self.edge_counts[step]]

    def arrivals(self, step: int) -> Tensor:
        return self.edges[:, self.edge_counts[step - 1] : self.edge_counts[step]]

    def embedding(self, step: int, seed: int, embedder: str) -> Tensor:
        path = cache_dir() / f"replay_{self.name}_{step}_{embedder}_{seed}.npy"
        if not path.exists():
            np.save(path, EMBEDDERS[embedder](self.graph(step), seed).numpy())
        return torch.from_numpy(np.load(path))


def deepwalk(edges: Tensor, seed: int) -> Tensor:
    return node2vec(edges, dim=64, walks_per_node=10, walk_length=20, window=5, seed=seed)


def projection(edges: Tensor, seed: int) -> Tensor:
    """A random projection of where walks of 2 to 5 steps end. It is far cheaper than DeepWalk."""
    adjacency = Graph.from_edges(edges).to_scipy()
    degree = adjacency.sum(1)[:, None]
    x = np.random.default_rng(seed).standard_normal((len(degree), 128), np.float32)
    powers = [x := adjacency @ x / degree for _ in range(5)]
    return normalize(sum(normalize(torch.from_numpy(power)) for power in powers[1:]))


EMBEDDERS = {"deepwalk": deepwalk, "projection": projection}


def replay(history: History, seed: int, embedder: str) -> list[dict[str, float]]:
    """One row per period. Classifiers learn on half of the trained nodes, and are scored on others."""
    counts, y = np.array(history.node_counts), history.y
    ends = sorted({int(np.abs(counts - share * counts[-1]).argmin()) for share in SHARES})
    train = np.random.default_rng(seed).random(len(y)) < 0.5
    tables = {step: history.embedding(step, seed, embedder) for step in ends}
    classifiers = {
        step: LogisticRegression(max_iter=300).fit(x[train[: len(x)]].numpy(), y[: len(x)][train[: len(x)]])
        for step, x in tables.items()
    }

    def start(step: int) -> NodeStream:
        x, edges = tables[step], history.graph(step)
        return NodeStream(DepthLap(seed=seed).fit(x, edges), x, edges)

    def accuracy(x: Tensor, trained_at: int, first: int) -> float:
        tested = first + np.flatnonzero(~train[first : len(x)])
        return 100 * classifiers[trained_at].score(x[tested].numpy(), y[tested])

    stream, averaged, known, rows = (
        start(ends[0]),
        tables[ends[0]],
        torch.ones(counts[ends[0]], dtype=bool),
        [],
    )
    for begin, end in pairwise(ends):
        renewed, reached = start(begin), []
        for step in range(begin + 1, end + 1):
            edges, num_new = history.arrivals(step), history.node_counts[step] - stream.num_nodes
            reached.append(stream.add(edges, num_new=num_new).reached)
            renewed.add(edges, num_new=num_new)
            averaged, known = average(averaged, known, edges, num_new)
        first, everyone = counts[begin], range(counts[end])
        table = stream.vectors(everyone)
        scored = [
            (averaged, ends[0]),
            (table, ends[0]),
            (renewed.vectors(everyone), begin),
            (tables[end], end),
        ]
        rows.append(
            {"FittedRows": counts[end], "Reached": 100 * torch.cat(reached).float().mean().item()}
            | {name: accuracy(*pair, first) for name, pair in zip(METHODS, scored, strict=True)}
            | {"Drift": stream.drift, "Loss": accuracy(tables[end], end, 0) - accuracy(table, ends[0], 0)}
        )
    return rows


def average(x: Tensor, known: Tensor, edges: Tensor, num_new: int) -> tuple[Tensor, Tensor]:
    """Append the mean of each new node's neighbours. One without any is left out of later means."""
    old = len(x)
    x, known = torch.cat([x, x.new_zeros(num_new, x.size(1))]), torch.cat([known, known.new_zeros(num_new)])
    x[old:] = neighbour_mean(x, edges, None, known)[old:]
    linked = torch.cat([edges[0][known[edges[1]]], edges[1][known[edges[0]]]])
    return x, known.index_fill(0, linked[linked >= old], True)


def draw(results: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    *panels, last = figure.subplots(1, len(results) + 1)
    for panel, (name, table), marker in zip(panels, results.items(), ("C3o-", "C4s-"), strict=False):
        for method, style in zip(METHODS, ("C1.-", "C0.-", "C2.-", "k.:"), strict=True):
            panel.plot(table["FittedRows"], table[method], style, label=method)
        panel.set(title=name, xlabel="Nodes so far", ylabel="Accuracy on arrivals (%)")
        panel.locator_params("x", nbins=4)
        last.plot(table["Drift"], table["Loss"], marker, label=name)
    last.set(title="Never retrained", xlabel="Drift", ylabel="Loss over all nodes (points)")
    last.set_xlim(left=0)
    last.legend(frameon=False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default=os.environ.get("DEPTHLAP_DATA"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--embedder", choices=EMBEDDERS, help="one for both graphs")
    parser.add_argument("--figure", type=Path, help="where to draw the result")
    args = parser.parse_args()
    if args.data_dir is None:
        parser.error("pass --data-dir, or set DEPTHLAP_DATA")
    warnings.simplefilter("ignore", UnreachedWarning)
    results = {}
    for name, embedder in GRAPHS.items():
        history = History.load(name, args.data_dir)
        runs = [replay(history, seed, args.embedder or embedder) for seed in range(args.seeds)]
        table = {key: np.mean([[row[key] for row in run] for run in runs], axis=0) for key in runs[0][0]}
        formats = dict.fromkeys(table, ".1f") | {"FittedRows": ",.0f", "Reached": ".0f", "Drift": ".3f"}
        print(f"\n{name}\n\n| {' | '.join(table)} |\n" + "| --- " * len(table) + "|")
        for period in range(len(runs[0])):
            print(f"| {' | '.join(format(table[key][period], formats[key]) for key in table)} |")
        print(
            f"\nCorrelation of drift and loss: {np.corrcoef(table['Drift'], table['Loss'])[0, 1]:.3f}",
            flush=True,
        )
        results[name] = table
    if args.figure:
        draw(results, args.figure)


if __name__ == "__main__":
    main()
