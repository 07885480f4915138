"""Figures of the results."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..common.tables import spread
from .results import MEASURES, Result, mean
from .tables import COMPARED


def draw(results: list[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _margins(results).savefig(folder / "reproduction_margins.png", dpi=110)
    _cost([r for r in results if r.graph == results[0].graph and r.seeds]).savefig(
        folder / "reproduction_cost.png", dpi=110
    )


def _margins(results: list[Result]) -> Figure:
    figure = Figure(figsize=(10, 1.6 + 0.3 * len(results)), layout="constrained")
    lines = np.arange(len(results))
    for axes, (measure, title) in zip(
        figure.subplots(1, len(MEASURES), sharey=True), MEASURES.items(), strict=True
    ):
        axes.axvline(0, color="0.6", linewidth=0.8)
        paper = np.array([r.published_margin("DepthLGP", measure) for r in results], float)
        axes.plot(paper, lines, "x", color="black", label="DepthLGP in the paper")
        for method, shift, marker in (("DepthLGP", -0.15, "s"), ("default", 0.15, "o")):
            margins = [r.margin(method, measure) for r in results]
            means, spreads = [mean(m) for m in margins], [spread(m) for m in margins]
            axes.errorbar(
                means, lines + shift, xerr=spreads, fmt=marker, markersize=4, label=f"{method} here"
            )
        axes.set(title=title, ylim=(len(results) - 0.4, -0.6))
        axes.set_yticks(lines, [f"{r.graph}, {r.embedder}" for r in results])
        axes.grid(axis="y", color="0.93")
    figure.supxlabel("Points ahead of the best of LocalAvg, MRG and LabelProp", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _cost(results: list[Result]) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    legend = {}
    for axes, result in zip(figure.subplots(1, len(results), squeeze=False)[0], results, strict=True):
        for colour, (method, marker) in enumerate(zip(COMPARED, "v^<Dso*", strict=True)):
            if method not in result.methods:
                continue
            seconds = np.median(result.values(method, "seconds"))
            axes.plot(
                seconds,
                result.values(method, "micro_f1").mean(),
                f"C{colour}{marker}",
                markersize=8,
                label=method,
            )
        legend |= {line.get_label(): line for line in axes.lines}
        axes.set(title=f"{result.graph}, {result.embedder}", xscale="log")
    figure.supxlabel("CPU seconds to embed the new nodes, after any fit on the old graph", fontsize="medium")
    figure.supylabel("Micro-F1", fontsize="medium")
    figure.legend(handles=list(legend.values()), loc="outside upper center", ncols=7, frameon=False)
    return figure
