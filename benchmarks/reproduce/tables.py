"""Markdown tables of the results."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ..common.tables import markdown, mean_and_spread
from .results import BASELINES, MEASURES, Result, shortfalls

COMPARED = (*BASELINES, "hLGP", "DepthLGP", "default", "rerun")


def tables(results: list[Result]) -> dict[str, str]:
    return {name: table(results) for name, table in TABLES.items()}


def _by_row(results: Iterable[Result], columns: Iterable[str], cells: Callable[[Result], list[str]]) -> str:
    return markdown(["Graph", "Embedder", *columns], ([r.graph, r.embedder, *cells(r)] for r in results))


def _cell(result: Result, values: np.ndarray, published: float | None = None, sign: str = "") -> str:
    text = "not run"
    if len(values):
        text = mean_and_spread(values, sign)
        text += f"<sup>{len(values)}</sup>" if len(values) < result.seeds else ""
    return text if published is None else f"{text} ({published:{sign}z.1f})"


def _beside_paper(result: Result, method: str, measure: str) -> str:
    return _cell(result, result.values(method, measure), result.published(method, measure))


def _margin(result: Result, method: str, measure: str) -> str:
    return _cell(result, result.margin(method, measure), result.published_margin(method, measure), "+")


def _in_paper(results: list[Result]) -> list[Result]:
    return [result for result in results if result.published("rerun", "auc")]


def _scores(measure: str, results: list[Result]) -> str:
    return _by_row(results, COMPARED, lambda r: [_beside_paper(r, method, measure) for method in COMPARED])


def _seconds(results: list[Result]) -> str:
    def cell(result: Result, method: str) -> str:
        parts = [result.values(method, part) for part in ("fit_seconds", "seconds")]
        return " + ".join(f"{float(f'{np.median(part):.2g}'):g}" for part in parts if len(part)) or "not run"

    return _by_row(results, COMPARED, lambda r: [cell(r, method) for method in COMPARED])


def _settings(results: list[Result]) -> str:
    def cells(result: Result) -> list[str]:
        settings = ", ".join(f"{name}={value:_}" for name, value in result.settings.items())
        return [f"`{settings}`", str(result.seeds)]

    return _by_row(results, ["Settings", "Seeds"], cells)


def _margins(results: list[Result]) -> str:
    pairs = [
        (method, measure) for measure in ("micro_f1", "auc") for method in ("DepthLGP", "default", "rerun")
    ]
    columns = [f"{MEASURES[measure]}: {method}" for method, measure in pairs]
    return _by_row(results, columns, lambda r: [_margin(r, *pair) for pair in pairs])


def _causes(results: list[Result]) -> str:
    def cells(r: Result) -> list[str]:
        return [
            _beside_paper(r, "LocalAvg", "micro_f1"),
            _beside_paper(r, "zero-filled mean", "micro_f1"),
            *(
                _cell(r, r.values(method, "auc_inner"), r.published(method, "auc"))
                for method in ("LocalAvg", "LabelProp", "DepthLGP", "default")
            ),
        ]

    columns = [
        "Micro-F1: LocalAvg",
        "zero-filled mean",
        "Inner-product AUC: LocalAvg",
        "LabelProp",
        "DepthLGP",
        "default",
    ]
    return _by_row(_in_paper(results), columns, cells)


def _shortfalls(results: list[Result]) -> str:
    rows = [
        [r.graph, r.embedder, MEASURES[measure], r.best_baseline(measure), _margin(r, "default", measure)]
        for r, measure in shortfalls(results)
    ]
    header = ["Graph", "Embedder", "Measure", "Best baseline", "Margin"]
    return markdown(header, rows) if rows else "There is none."


def _end_to_end(results: list[Result]) -> str:
    rows = [
        [r.graph, *(_beside_paper(r, "node2vec++", measure) for measure in [*MEASURES, "fit_seconds"])]
        for r in results
        if "node2vec++" in r.methods or r.published("node2vec++", "auc")
    ]
    return markdown(["Graph", *MEASURES.values(), "CPU seconds to train"], rows)


def _ablation(model: str, more: dict[str, str], results: list[Result]) -> str:
    """The change in Micro-F1 and link AUC under each of the model's variants, and those in `more`."""
    prefix = f"{model}, "
    results = [r for r in results if any(method.startswith(prefix) for method in r.methods)]
    variants = {m.removeprefix(prefix): m for r in results for m in r.methods if m.startswith(prefix)} | more

    def cell(r: Result, method: str) -> str:
        changes = [
            _cell(r, r.margin(method, measure, over=model), sign="+") for measure in ("micro_f1", "auc")
        ]
        return " / ".join(changes) if method in r.methods else ""

    rows = ([change, *(cell(r, method) for r in results)] for change, method in variants.items())
    return markdown([f"Change to {model}", *(f"{r.graph}, {r.embedder}" for r in results)], rows)


TABLES = {
    **{measure: partial(_scores, measure) for measure in MEASURES},
    "seconds": _seconds,
    "settings": _settings,
    "margins": _margins,
    "causes": _causes,
    "shortfalls": _shortfalls,
    "end_to_end": _end_to_end,
    "published_ablation": partial(_ablation, "DepthLGP", {"no g (hLGP)": "hLGP"}),
    "default_ablation": partial(_ablation, "default", {}),
}
