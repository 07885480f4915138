"""Replay graphs in the order of time: accuracy as they grow, and whether drift follows the loss.

It reads `graphs/NAME.npz` under the data folder, with `edge_index` (each edge once), `edge_time` and `y`.
Cora has no times, so its nodes arrive one at a time in a random order.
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
from benchmarks.common.averages import neighbour_mean
from benchmarks.common.cache import Cache, source_digest
from benchmarks.common.datasets import cache_dir, citation_graph
from benchmarks.common.tables import markdown
from depthlap_pyg import DepthLap, NodeStream, UnreachedWarning, node2vec

GRAPHS = ("dblp_temporal", "patent_temporal", "cora")
SHARES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # Of the nodes, at the start and at the end of each period.
DEEPWALK = {"dim": 64, "walks_per_node": 10, "walk_length": 20, "window": 5}
REFRESHED, PREDICT = "Stream, refreshed each period", "`predict`"
DRAWN = {"Averaging": "C1.-", "Stream": "C0.-", REFRESHED: "C2.-", "Retrained": "k.:"}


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
        if name == "cora":
            data = citation_graph(name, data_dir)
            edges, y = np.unique(np.sort(data.edge_index.numpy(), 0), axis=1), data.y.numpy()
            times = np.random.default_rng(0).permutation(len(y))[edges].max(0)
        else:
            with np.load(Path(data_dir, "graphs", f"{name}.npz")) as arrays:
                edges, times, y = arrays["edge_index"], arrays["edge_time"], arrays["y"]
        order = times.argsort(kind="stable")
        edges, times = edges[:, order], times[order]
        ids, first, inverse = np.unique(edges.T.ravel(), return_index=True, return_inverse=True)
        edges = first.argsort().argsort()[inverse].reshape(-1, 2).T.copy()
        counts = np.unique(times, return_counts=True)[1].cumsum()
        nodes = np.maximum.accumulate(edges.max(0))[counts - 1] + 1
        return cls(name, torch.from_numpy(edges), y[ids[first.argsort()]], counts.tolist(), nodes.tolist())

    def graph(self, step: int) -> Tensor:
        return self.edges[:, : self.edge_counts[step]]

    def arrivals(self, step: int) -> Tensor:
        return self.edges[:, self.edge_counts[step - 1] : self.edge_counts[step]]

    def period_ends(self) -> list[int]:
        counts = np.array(self.node_counts)
        return sorted({int(np.abs(counts - share * counts[-1]).argmin()) for share in SHARES})

    def embedding(self, step: int, seed: int) -> Tensor:
        def train() -> dict[str, Tensor]:
            return {"x": node2vec(self.graph(step), **DEEPWALK, seed=seed)}

        return torch.from_numpy(cache().get(self.name, [self.graph(step), DEEPWALK, seed], train)["x"])


def cache() -> Cache:
    return Cache(cache_dir() / "replay")


def replay(history: History, seed: int) -> dict[str, list[float]]:
    """Each figure at the end of each period. Classifiers learn on half of the trained nodes."""
    (start, *ends), y = history.period_ends(), history.y
    x, old_edges = history.embedding(start, seed), history.graph(start)
    train = np.random.default_rng(seed).random(len(y)) < 0.5

    def classifier(table: Tensor) -> LogisticRegression:
        taught = np.flatnonzero(train[: len(table)])
        return LogisticRegression(max_iter=300).fit(table[taught].numpy(), y[taught])

    def accuracy(table: Tensor, trained: LogisticRegression) -> float:
        tested = len(x) + np.flatnonzero(~train[len(x) : len(table)])
        return 100 * trained.score(table[tested].numpy(), y[tested])

    model, frozen = DepthLap(seed=seed).fit(x, old_edges), classifier(x)
    streams = {name: NodeStream(model, x, old_edges) for name in ("Stream", REFRESHED)}
    averaged, known, rows = x, torch.ones(len(x), dtype=torch.bool), []
    for begin, end in pairwise([start, *ends]):
        for step in range(begin + 1, end + 1):
            edges, num_new = history.arrivals(step), history.node_counts[step] - len(averaged)
            averaged, known = average(averaged, known, edges, num_new)
            for stream in streams.values():
                stream.add(edges, num_new=num_new)
        streams[REFRESHED].refresh()
        tables = {"Averaging": averaged} | {name: stream.export().x for name, stream in streams.items()}
        tables[PREDICT], retrained = model.predict(x, history.graph(end)).x, history.embedding(end, seed)
        rows.append(
            {"Nodes": len(averaged)}
            | {name: accuracy(table, frozen) for name, table in tables.items()}
            | {"Retrained": accuracy(retrained, classifier(retrained))}
            | {"Drift": streams["Stream"].drift, "Drift, refreshed": streams[REFRESHED].drift}
        )
    return {name: [row[name] for row in rows] for name in rows[0]}


def average(x: Tensor, known: Tensor, edges: Tensor, num_new: int) -> tuple[Tensor, Tensor]:
    """Append the mean of each new node's neighbours. One without any is left out of later means."""
    old = len(x)
    x, known = torch.cat([x, x.new_zeros(num_new, x.size(1))]), torch.cat([known, known.new_zeros(num_new)])
    x[old:] = neighbour_mean(x, edges, None, known)[old:]
    linked = torch.cat([edges[0][known[edges[1]]], edges[1][known[edges[0]]]])
    return x, known.index_fill(0, linked[linked >= old], True)


def draw(results: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.4), layout="constrained")
    *panels, last = figure.subplots(1, len(results) + 1)
    for panel, (name, table), marker in zip(panels, results.items(), ("C3o-", "C4s-", "C5^-"), strict=True):
        for method, style in DRAWN.items():
            panel.plot(table["Nodes"], table[method], style, label=method)
        panel.set(title=name, xlabel="Nodes so far", ylabel="Accuracy on all arrivals (%)")
        panel.locator_params("x", nbins=4)
        last.plot(table["Drift"], table["Retrained"] - table["Stream"], marker, label=name)
    last.set(title="Never refreshed", xlabel="Drift", ylabel="Lead of retraining (points)")
    last.set_xlim(left=0)
    last.legend(frameon=False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def as_markdown(table: dict[str, np.ndarray]) -> str:
    (_, nodes), *figures = table.items()
    rows = [[name, *(f"{v:.{2 if 'Drift' in name else 1}f}" for v in values)] for name, values in figures]
    return markdown(["Nodes so far", *(f"{count:,.0f}" for count in nodes)], rows)


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--update-docs", action="store_true", help="rewrite the tables and the figure")
    args = parser.parse_args()
    if args.data_dir is None:
        parser.error("pass --data-dir, or set DEPTHLAP_DATA")
    warnings.simplefilter("ignore", UnreachedWarning)
    results = {}
    for name in GRAPHS:
        history, key = History.load(name, args.data_dir), [source_digest(), Path(__file__).read_text()]
        runs = [
            cache().get(f"{name}-scores", [*key, seed], partial(replay, history, seed))
            for seed in range(args.seeds)
        ]
        results[name] = {figure: np.mean([run[figure] for run in runs], axis=0) for figure in runs[0]}
        print(f"\n{name}\n\n{as_markdown(results[name])}", flush=True)
    if args.update_docs:
        output.update_page("streams.md", {name: as_markdown(table) for name, table in results.items()})
        draw(results, output.FIGURES / "stream_replay.png")


if __name__ == "__main__":
    main()
