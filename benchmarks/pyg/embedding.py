"""Link prediction with rows for a share of the nodes, beside full and hashed tables."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch_geometric.data import Data

from benchmarks.common import datasets, output
from benchmarks.common.cache import Cache
from benchmarks.common.measure import extra_peak_bytes, timed
from benchmarks.common.tables import markdown, mean_and_spread, spread
from benchmarks.pyg import link_models, tuning
from benchmarks.pyg.link_models import OURS, Links
from depthlap_pyg.kernels.choice import change_over

GRAPHS, SHARES = ("Cora", "CiteSeer", "PubMed", "PPI"), (1, 3, 10, 30, 100)
METHODS = {
    OURS: SHARES,
    "Table": (100,),
    "Table, APPNP": (100,),
    "Hashed table": (1, 10, 30),
    "Hashed table, APPNP": (1, 10, 30),
}
TABULATED = {method: 10 if 10 in shares else 100 for method, shares in METHODS.items()}
RATES, STEPS, PATIENCE = (0.005, 0.02, 0.08), 300, 40
PARTS = {"old": "Old nodes", "later": "Later nodes"}


def _start(links: Links, method: str, per_cent: int, rate: float) -> tuple[Any, Callable[[], None]]:
    model = link_models.model(method, links, per_cent)
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        links.loss(model(links.first, num_nodes=links.old)).backward()
        optimizer.step()

    return model, step


def run(data: Data, method: str, per_cent: int, seed: int, rate: float, steps: int = STEPS) -> tuning.Scores:
    torch.manual_seed(seed)
    links = Links.of(data, seed)
    model, step = _start(links, method, per_cent, rate)

    def score(part: str) -> float:
        edges, nodes = (links.grown, links.nodes) if part == "later" else (links.first, links.old)
        return links.auc(model(edges, num_nodes=nodes).detach(), "old" if part == "test" else part)

    found = tuning.train(model, step, score, steps, PATIENCE)
    return {"validation": found["validation"], "old": found["test"], "later": score("later")}


def scores(name: str, data: Data, method: str, per_cent: int, seeds: int) -> dict[str, Any]:
    """The first seed's validation edges choose a method's learning rate. Every run is kept on disk."""

    def kept(share: int, seed: int, rate: float) -> dict[str, Any]:
        case = [method, share, seed, rate]
        return Cache(datasets.cache_dir() / "embeddings").get(name, case, partial(run, data, *case))

    rate = max(RATES, key=lambda rate: kept(TABULATED[method], 0, rate)["validation"])
    runs = [kept(per_cent, seed, rate) for seed in range(seeds)]
    result = {key: [round(float(one[key]), 2) for one in runs] for key in runs[0]} | {"rate": rate}
    print(name, method, per_cent, result, flush=True)
    return result


def costs(data: Data, shares: dict[str, int], steps: int = 30) -> dict[str, dict[str, float]]:
    """Methods take turns at their steps, so that they meet the same machine."""
    links = Links.of(data, 0)
    started = {method: _start(links, method, share, RATES[0]) for method, share in shares.items()}
    times = np.median([[timed(step)[1] for _, step in started.values()] for _ in range(steps)], 0)

    def begin(method: str) -> None:
        step = _start(links, method, shares[method], RATES[0])[1]
        for _ in range(3):
            step()

    return {
        method: {
            "parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
            "ms_per_step": round(1000 * seconds, 2),
            "megabytes": round(extra_peak_bytes(partial(begin, method)) / 1e6, 1),
        }
        for (method, (model, _)), seconds in zip(started.items(), times, strict=True)
    }


def table(results: dict[str, Any]) -> str:
    def cells(by_share: dict[str, Any]) -> list[str]:
        one = next(one for one in by_share.values() if "parameters" in one)
        aucs = (mean_and_spread(one[part]) for part in PARTS)
        return [f"{one['parameters']:,}", *aucs, f"{one['ms_per_step']:.0f}", f"{one['megabytes']:.0f}"]

    rows = ([name, method, *cells(one)] for name, found in results.items() for method, one in found.items())
    return markdown(["Graph", "Method", "Parameters", *PARTS.values(), "ms per step", "MB"], rows)


def figure(results: dict[str, Any]) -> Figure:
    drawn = Figure(figsize=(11, 5.6), layout="constrained")
    grid = drawn.subplots(len(PARTS), len(results), sharex=True, squeeze=False)
    for row, (part, title) in zip(grid, PARTS.items(), strict=True):
        for axes, (name, found) in zip(row, results.items(), strict=True):
            for colour, (method, by_share) in enumerate(found.items()):
                means, errors = ([f(one[part]) for one in by_share.values()] for f in (np.mean, spread))
                style = {"color": f"C{colour}", "label": method}
                if len(means) == 1:
                    axes.axhline(means[0], linestyle="--", linewidth=1.2, **style)
                else:
                    axes.errorbar([*map(int, by_share)], means, errors, fmt="o-", markersize=4, **style)
            axes.set(xscale="log", title=name if part == "old" else None)
            axes.set_xticks(SHARES, map(str, SHARES))
        row[0].set_ylabel(f"AUC, {title.lower()}")
    drawn.supxlabel(
        "Rows, in per cent of the old nodes. Dashed lines have a row for each.", fontsize="medium"
    )
    drawn.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return drawn


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--datasets", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=3)
    output.add_write_flag(parser)
    args, results = parser.parse_args(), {}
    torch.set_num_threads(1)
    change_over()  # Or the timings would depend on how much of the work was cached.
    for name in args.datasets:
        data = datasets.ppi(args.data_dir) if name == "PPI" else datasets.citation_graph(name, args.data_dir)
        results[name] = {
            method: {str(share): scores(name, data, method, share, args.seeds) for share in shares}
            for method, shares in METHODS.items()
        }
        for method, cost in costs(data, TABULATED).items():
            results[name][method][str(TABULATED[method])] |= cost
    print(table(results))
    if args.write:
        output.save(results, output.RESULTS / "embedding.json")
        output.update_pages("pyg", {"embedding": table(results)})
        figure(results).savefig(Path(__file__).with_name("embedding.png"), dpi=100)


if __name__ == "__main__":
    main()
