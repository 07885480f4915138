"""Replay graphs in the order of time: accuracy as they grow, and whether drift follows the loss.

It reads `graphs/NAME.npz` under the data folder, with `edge_index` (each edge once), `edge_time` and `y`.
DBLP arrives a year at a time, and patents a day at a time. Cora has no times, so its nodes arrive one at a
time in a random order.

The first table is DeepWalk's, on about 40 % of the nodes, and a logistic regression learns on half of it.
Each figure is that classifier's accuracy on half of all arrivals so far. "Retrained" embeds the graph again,
and fits a new classifier, which also has the labels of the other half.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.common import output
from benchmarks.common.averages import harmonic, neighbour_mean
from benchmarks.common.cache import Cache, source_digest
from benchmarks.common.datasets import cache_dir, citation_graph, timed_graph
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, NodeStream, UnreachedWarning, node2vec

GRAPHS = {"dblp_temporal": "DBLP", "patent_temporal": "Patents", "cora": "Cora"}
SHARES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # Of the nodes, at the start and at the end of each period.
DEEPWALK = {"dim": 64, "walks_per_node": 10, "walk_length": 20, "window": 5}

AVERAGING = "Averaging on arrival"
STREAM = "Stream"
HARMONIC = "Harmonic propagation, each period"
REFRESHED = "Stream, refreshed each period"
RETRAINED = "Retrained"
LINE_STYLES = {AVERAGING: "C1.-", STREAM: "C0.-", HARMONIC: "C6.-", REFRESHED: "C2.-", RETRAINED: "k.:"}

Figures = dict[str, np.ndarray]  # By name, a value for the end of each period.


@dataclass(frozen=True)
class History:
    """Edges in the order of their times, and nodes numbered in the order of their first edges."""

    name: str
    edges: Tensor  # [2, E]
    y: np.ndarray  # Each node's class.
    edge_counts: list[int]  # After each step, which is one distinct time.
    node_counts: list[int]

    @classmethod
    def load(cls, name: str, data_dir: str) -> "History":
        edges, times, y = read_graph(name, data_dir)
        order = times.argsort(kind="stable")
        ends = edges[:, order].T.ravel()
        ids, first_mention, place_of_end = np.unique(ends, return_index=True, return_inverse=True)
        by_arrival = first_mention.argsort()
        renumbered = by_arrival.argsort()[place_of_end].reshape(-1, 2).T.copy()
        _, edges_per_step = np.unique(times, return_counts=True)
        edge_counts = edges_per_step.cumsum()
        node_counts = np.maximum.accumulate(renumbered.max(0))[edge_counts - 1] + 1
        labels = y[ids[by_arrival]]
        return cls(name, torch.from_numpy(renumbered), labels, edge_counts.tolist(), node_counts.tolist())

    def graph(self, step: int) -> Tensor:
        """Return all edges up to and including a step."""
        return self.edges[:, : self.edge_counts[step]]

    def arrivals(self, step: int) -> Tensor:
        """Return the edges of one step."""
        return self.edges[:, self.edge_counts[step - 1] : self.edge_counts[step]]

    def period_ends(self) -> list[int]:
        """Return the steps at which the graph comes closest to each of the `SHARES` of its nodes."""
        counts = np.array(self.node_counts)
        return sorted({int(np.abs(counts - share * counts[-1]).argmin()) for share in SHARES})

    def embedding(self, step: int, seed: int) -> Tensor:
        """Return DeepWalk's table for the graph at a step."""

        def train() -> dict[str, Tensor]:
            return {"x": node2vec(self.graph(step), **DEEPWALK, seed=seed)}

        return torch.from_numpy(cache().get(self.name, [self.graph(step), DEEPWALK, seed], train)["x"])


def read_graph(name: str, data_dir: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a graph's [2, E] edges, each edge's time, and each node's class."""
    if name != "cora":
        return timed_graph(name, data_dir)
    data = citation_graph(name, data_dir)
    edges = np.unique(np.sort(data.edge_index.numpy(), 0), axis=1)
    arrival_of_node = np.random.default_rng(0).permutation(len(data.y))
    return edges, arrival_of_node[edges].max(0), data.y.numpy()


def cache() -> Cache:
    return Cache(cache_dir() / "replay")


def replay(history: History, seed: int) -> dict[str, list[float]]:
    """Return each method's accuracy, the number of nodes and the drift, at the end of each period."""
    start, *ends = history.period_ends()
    x = history.embedding(start, seed)
    old_edges = history.graph(start)
    is_taught = np.random.default_rng(seed).random(len(history.y)) < 0.5

    def classifier(table: Tensor) -> LogisticRegression:
        taught = np.flatnonzero(is_taught[: len(table)])
        return LogisticRegression(max_iter=300).fit(table[taught].numpy(), history.y[taught])

    def accuracy(table: Tensor, trained: LogisticRegression) -> float:
        tested = len(x) + np.flatnonzero(~is_taught[len(x) : len(table)])
        return 100 * trained.score(table[tested].numpy(), history.y[tested])

    frozen = classifier(x)
    model = DepthLap(seed=seed).fit(x, old_edges)
    stream = NodeStream(model, x, old_edges)
    refreshed = NodeStream(model, x, old_edges)
    averaged = x
    is_averaged = torch.ones(len(x), dtype=torch.bool)
    periods = []
    for begin, end in pairwise([start, *ends]):
        for step in range(begin + 1, end + 1):
            edges = history.arrivals(step)
            num_new = history.node_counts[step] - len(averaged)
            averaged, is_averaged = average(averaged, is_averaged, edges, num_new)
            stream.add(edges, num_new=num_new)
            refreshed.add(edges, num_new=num_new)
        refreshed.refresh()
        is_trained = torch.arange(len(averaged)) < len(x)
        retrained = history.embedding(end, seed)
        periods.append(
            {
                "Nodes": len(averaged),
                AVERAGING: accuracy(averaged, frozen),
                STREAM: accuracy(stream.export().x, frozen),
                HARMONIC: accuracy(harmonic(averaged, history.graph(end), None, is_trained), frozen),
                REFRESHED: accuracy(refreshed.export().x, frozen),
                RETRAINED: accuracy(retrained, classifier(retrained)),
                "Drift": stream.drift,
                "Drift, refreshed": refreshed.drift,
            }
        )
    return {name: [period[name] for period in periods] for name in periods[0]}


def average(x: Tensor, known: Tensor, edges: Tensor, num_new: int) -> tuple[Tensor, Tensor]:
    """Append the mean of each new node's known neighbours to `x`, and to `known` whether it has any."""
    num_old = len(x)
    x = torch.cat([x, x.new_zeros(num_new, x.size(1))])
    known = torch.cat([known, known.new_zeros(num_new)])
    x[num_old:] = neighbour_mean(x, edges, None, known)[num_old:]
    first, second = edges
    beside_known = torch.cat([first[known[second]], second[known[first]]])
    return x, known.index_fill(0, beside_known[beside_known >= num_old], True)


def draw(results: dict[str, Figures], path: Path) -> None:
    """Plot each graph's accuracies over time, and then the lead of retraining against drift."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.4), layout="constrained")
    *panels, last = figure.subplots(1, len(results) + 1)
    for panel, (name, figures), marker in zip(panels, results.items(), ("C3o-", "C4s-", "C5^-"), strict=True):
        for method, style in LINE_STYLES.items():
            panel.plot(figures["Nodes"], figures[method], style, label=method)
        panel.set(title=name, xlabel="Nodes so far", ylabel="Accuracy on all arrivals (%)")
        panel.locator_params("x", nbins=4)
        last.plot(figures["Drift"], figures[RETRAINED] - figures[STREAM], marker, label=name)
    last.set(title="Never refreshed", xlabel="Drift", ylabel="Lead of retraining (points)")
    last.set_xlim(left=0)
    last.legend(frameon=False)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=100)


def print_the_end(results: dict[str, Figures]) -> None:
    """Print a table of the figures after the last period, with a column for each graph."""
    header("After the last arrival", *results)
    formats = {"Nodes": ",.0f", "Drift": ".2f", "Drift, refreshed": ".2f"}
    for name in ("Nodes", *LINE_STYLES, "Drift", "Drift, refreshed"):
        row(name, *(format(figures[name][-1], formats.get(name, ".1f")) for figures in results.values()))


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    output.add_write_flag(parser)
    args = parser.parse_args()
    if args.data_dir is None:
        parser.error("pass --data-dir, or set DEPTHLAP_DATA")
    warnings.simplefilter("ignore", UnreachedWarning)
    code = [source_digest(), Path(__file__).read_text()]
    results = {}
    for name, title in GRAPHS.items():
        history = History.load(name, args.data_dir)
        runs = [
            cache().get(f"{name}-scores", [*code, seed], partial(replay, history, seed))
            for seed in range(args.seeds)
        ]
        results[title] = {figure: np.mean([run[figure] for run in runs], axis=0) for figure in runs[0]}
    with output.published("streams", "replay", args.write):
        print_the_end(results)
    if args.write:
        draw(results, output.FIGURES / "stream_replay.png")


if __name__ == "__main__":
    main()
