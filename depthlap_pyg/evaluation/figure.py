"""The report's figure."""

import math
import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, StorageError, require
from ..utils.atomic import atomic_path
from .estimate import Estimate
from .terms import ALL, CHANCE, MEASURES, METHODS, REFERENCES, TRUE_ROWS

_LOOKS = [("o", "#0072B2"), ("s", "#999999"), ("^", "#E69F00"), ("D", "#009E73")]
_PANELS_IN_A_ROW = 4


def save_figure(
    scores: dict[str, dict[str, dict[str, Estimate]]], verdict: str, path: str | os.PathLike[str]
) -> None:
    columns, rows = (
        min(max(len(scores), 2), _PANELS_IN_A_ROW),
        max(math.ceil(len(scores) / _PANELS_IN_A_ROW), 1),
    )
    figure = require("matplotlib.figure", "report").Figure(
        (3.2 * columns, 1 + 2.9 * rows), layout="constrained"
    )
    kind, kinds = Path(path).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if kind not in kinds:
        raise InputError(f"path must end in .png, .svg, .pdf or the like, but is {os.fspath(path)!r}.")
    legend: dict[str, Any] = {}
    for place, measure in enumerate(scores, start=1):
        axes = figure.add_subplot(rows, columns, place)
        _panel(axes, scores[measure])
        axes.set(title=MEASURES[measure], xlabel="degree")
        legend |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    figure.supylabel("percent, with 95 % intervals", fontsize="medium")
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle(textwrap.fill(verdict, 40 * columns), fontsize="medium")
    try:
        with atomic_path(path) as scratch:
            figure.savefig(scratch, format=kind, dpi=120)
    except OSError as error:
        raise StorageError(
            f"Cannot write {os.fspath(path)}: {error.strerror}. Choose another path."
        ) from error


def _panel(axes: Any, by_group: dict[str, dict[str, Estimate]]) -> None:
    places = np.arange(len(by_group))
    methods = {method: title for method, title in METHODS.items() if method in by_group[ALL]}
    shifts = np.linspace(-0.22, 0.22, len(methods))
    for shift, (method, title), (marker, colour) in zip(shifts, methods.items(), _LOOKS, strict=False):
        mean, _, high, _ = np.array([row[method] for row in by_group.values()]).T
        axes.errorbar(places + shift, mean, high - mean, fmt=marker, color=colour, markersize=4, label=title)
    for reference, style in ((TRUE_ROWS, "--"), (CHANCE, ":")):
        if found := by_group[ALL].get(reference):
            axes.axhline(
                found.mean, color="black", linestyle=style, linewidth=0.8, label=REFERENCES[reference]
            )
    axes.axvline(0.5, color="0.85", linewidth=0.8)
    axes.set_xticks(places, list(by_group))
    axes.spines[["top", "right"]].set_visible(False)
