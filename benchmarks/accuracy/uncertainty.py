"""Predicted against observed error, and accuracy as the least certain nodes are set aside.

Updates benchmarks/results/uncertainty.json, docs/figures/uncertainty.png and this folder's README.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ..common import output
from ..common.cases import Case
from ..common.tables import markdown
from .cases import GRAPHS, SEEDS, draw_case
from .measures import confidence, frozen
from .methods import aligned, prediction

PERCENT, BINS = 50, 8
KEPT, SHOWN = np.arange(100, 19, -10), 70
DOUBTS = {"degree": ":", "variance": "o-", "confidence": "--"}
INPUTS = {"graph only": "#0072B2", "with features": "#D55E00"}
PANELS = {"hidden": "hidden old nodes", "new": "new nodes, against retraining"}


def measure(case: Case, features: bool) -> dict[str, np.ndarray]:
    """Errors are in units of the old rows' variance, so the mean row would score about 1."""
    retrained = case.embed(case.split.grown_edges)[0]

    def with_rows_hidden(*_: Any, **__: Any) -> Tensor:
        return retrained * ~case.split.new_mask[:, None]

    hidden = replace(case, embedder=with_rows_hidden)
    new, has_row = case.split.new_mask.numpy(), retrained.any(1).numpy()
    found = {}
    for name, given in (("hidden", hidden), ("new", case)):
        result, x, known = (
            prediction(given, case.split.grown_edges, features),
            given.x.numpy(),
            given.known.numpy(),
        )
        true = retrained.numpy() if given is hidden else aligned(retrained.numpy(), x, known)
        pairs = np.stack([result.variance.numpy(), np.square(result.x.numpy() - true).mean(1)])
        found[name] = pairs[:, new & has_row] / x[known].var(0).mean()
    found["floor"] = np.square(x - true)[known].mean() / x[known].var(0).mean()
    right, degree = frozen(case, result.x), np.bincount(case.split.grown_edges[0], minlength=len(new))
    doubts = {"variance": result.variance.numpy(), "degree": np.where(result.reached, -degree, 1)}
    doubts["confidence"] = -confidence(case, result.x)
    for name, doubt in doubts.items():
        shuffled = np.random.default_rng(0).permutation(len(right))  # Ids must not break ties.
        ranked = right[shuffled[doubt[new][shuffled].argsort(kind="stable")]]
        found[f"kept by {name}"] = np.array(
            [100 * ranked[: len(ranked) * kept // 100].mean() for kept in KEPT]
        )
    return found


def pooled(runs: list[dict[str, np.ndarray]]) -> dict[str, Any]:
    summary = {key: np.mean([run[key] for run in runs], 0) for key in runs[0] if key not in PANELS}
    for key in PANELS:
        pairs = np.hstack([run[key] for run in runs])
        bins = np.array_split(pairs[:, pairs[0].argsort()], BINS, axis=1)
        summary[key] = np.stack([part.mean(1) for part in bins], 1)
    return {key: np.round(value.astype(float), 3).tolist() for key, value in summary.items()}


def table(results: dict[str, Any]) -> str:
    header = [
        "Graph",
        "Input",
        "Predicted / observed, hidden",
        "Predicted / observed, new",
        "Old rows' own error",
    ]
    rows = [
        [
            graph,
            given,
            *("{:.2f} / {:.2f}".format(*np.mean(found[key], 1)) for key in PANELS),
            f"{found['floor']:.2f}",
            *(f"{found[f'kept by {name}'][list(KEPT).index(SHOWN)]:.1f}" for name in DOUBTS),
        ]
        for graph, by_input in results.items()
        for given, found in by_input.items()
    ]
    return markdown([*header, *(f"{SHOWN} % kept, by {name}" for name in DOUBTS)], rows)


def draw(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    for (*errors, kept), (graph, by_input) in zip(
        figure.subplots(len(results), 3), results.items(), strict=True
    ):
        for given, found in by_input.items():
            for axes, key in zip(errors, PANELS, strict=True):
                axes.plot(*found[key], "o-", color=INPUTS[given], markersize=4)
            for name, style in DOUBTS.items():
                label = f"{given}, by {name}"
                kept.plot(100 - KEPT, found[f"kept by {name}"], style, color=INPUTS[given], ms=4, label=label)
        for axes, title in zip(errors, PANELS.values(), strict=True):
            top = max(axes.get_xlim()[1], axes.get_ylim()[1])
            axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
            axes.set(xlim=(0, top), ylim=(0, top), xlabel="predicted squared error", ylabel="observed")
            axes.set_title(f"{graph}: {title}", size=10)
        kept.set(xlabel="least certain nodes set aside, %", ylabel="accuracy on the rest, %")
        kept.set_title(f"{graph}: new nodes, frozen classifier", size=10)
    figure.legend(*kept.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    data_dir, results = output.argument_parser(__doc__).parse_args().data_dir, {}
    for graph, given in product(GRAPHS, INPUTS):
        runs = [
            measure(draw_case(graph, PERCENT, seed, data_dir), given != "graph only") for seed in range(SEEDS)
        ]
        results.setdefault(graph, {})[given] = pooled(runs)
    print(table(results))
    output.save(results, output.RESULTS / "uncertainty.json")
    output.update_pages("accuracy", {"uncertainty": table(results)})
    output.FIGURES.mkdir(exist_ok=True)
    draw(results).savefig(output.FIGURES / "uncertainty.png", dpi=100)


if __name__ == "__main__":
    main()
