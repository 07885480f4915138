"""A report's scores as a figure, with a panel for each measure. It needs Matplotlib, which is optional."""

import math
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, StorageError, require
from ..utils.atomic import atomic_path
from .terms import (
    ALL,
    CHANCE,
    FOLD_IN,
    HARMONIC,
    LEAST_SQUARES,
    MEAN,
    MEAN_ROW,
    MEASURES,
    METHODS,
    OURS,
    REFERENCES,
    TRUE_ROWS,
    Row,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKER_AND_COLOUR = {
    OURS: ("o", "#0072B2"),
    MEAN: ("s", "#999999"),
    HARMONIC: ("^", "#E69F00"),
    FOLD_IN: ("D", "#009E73"),
    LEAST_SQUARES: ("v", "#D55E00"),
    MEAN_ROW: ("P", "k"),
}
_PANELS_IN_A_ROW = 4


def save_figure(scores: dict[str, dict[str, Row]], title: str, path: str | os.PathLike[str]) -> None:
    """Draw `scores[measure][range of degrees][method]`, and write the figure in the format of `path`."""
    columns = min(max(len(scores), 2), _PANELS_IN_A_ROW)
    rows = max(math.ceil(len(scores) / _PANELS_IN_A_ROW), 1)
    inches = 3.2 * columns, 1 + 2.9 * rows
    figure = require("matplotlib.figure", "report").Figure(inches, layout="constrained")
    file_type = Path(path).suffix[1:].lower()
    if file_type not in figure.canvas.get_supported_filetypes():
        raise InputError(f"path must end in .png, .svg, .pdf or the like, but is {os.fspath(path)!r}.")

    handle_of_label: dict[str, object] = {}
    for place, (measure, by_group) in enumerate(scores.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=MEASURES[measure], xlabel="degree")
        _draw_panel(axes, by_group)
        handles, labels = axes.get_legend_handles_labels()
        handle_of_label.update(zip(labels, handles, strict=True))
    figure.supylabel("scores, with 95 % intervals", fontsize="medium")
    figure.legend(
        handle_of_label.values(), handle_of_label.keys(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.suptitle(textwrap.fill(title, 40 * columns), fontsize="medium")
    try:
        with atomic_path(path) as scratch:
            figure.savefig(scratch, format=file_type, dpi=120)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _draw_panel(axes: "Axes", by_group: dict[str, Row]) -> None:
    """Draw each method's mean and interval by range of degrees, and the true rows and chance as lines."""
    places = np.arange(len(by_group))
    methods = [method for method in METHODS if method in by_group[ALL]]
    for method, offset in zip(methods, np.linspace(-0.22, 0.22, len(methods)), strict=True):
        marker, colour = _MARKER_AND_COLOUR[method]
        means = np.array([row[method].mean for row in by_group.values()])
        highs = np.array([row[method].high for row in by_group.values()])
        axes.errorbar(
            places + offset, means, highs - means, fmt=marker, color=colour, ms=4, label=METHODS[method]
        )
    for reference, line_style in ((TRUE_ROWS, "--"), (CHANCE, ":")):
        if reference in by_group[ALL]:
            mean = by_group[ALL][reference].mean
            axes.axhline(mean, color="k", ls=line_style, linewidth=0.8, label=REFERENCES[reference])
    axes.axvline(0.5, color="0.85", linewidth=0.8)  # It sets the group of all degrees apart.
    axes.set_xticks(places, list(by_group))
    axes.spines[["top", "right"]].set_visible(False)
