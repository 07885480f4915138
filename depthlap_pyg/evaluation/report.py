"""The result of an evaluation, as text, JSON and a figure."""

import json
import math
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, StorageError, require
from ..utils.atomic import atomic_path
from .terms import ALL, CHANCE, LEAD, MEASURES, METHODS, OURS, REFERENCES, TRUE_ROWS, Estimate, Row

FORMAT_VERSION = 1

_LOOKS = [
    ("o", "#0072B2"),
    ("s", "#999999"),
    ("^", "#E69F00"),
    ("D", "#009E73"),
    ("v", "#D55E00"),
    ("P", "k"),
]
_PANELS_IN_A_ROW = 4
_LEAK = (
    "If the embedding was trained on this graph, the neighbours' rows have seen each hidden node.\n"
    "That flatters every method, and the rivals most: really new nodes will score lower. A stand-in is\n"
    "a table made from the graph without the hidden nodes, so its scores are largely free of that leak."
)


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. `print` gives a table that ends in the verdict.

    Attributes:
        setup: How many nodes were trusted and hidden, the rounds, the seed, and what was given.
        scores: `scores[measure][degrees][method]` has a `mean`, its 95 % interval from `low` to `high`, and
            the number of `nodes`. Except for "rmse", scores are in percent, and higher is better.
        outcome: The verdict as a key, for programs.
        verdict: A sentence or two, for people.
    """

    setup: dict[str, Any]
    scores: dict[str, dict[str, Row]]
    outcome: str
    verdict: str

    def __repr__(self) -> str:
        setup = self.setup
        head = (
            f"Hid {setup['hidden']:,} of {setup['nodes']:,} nodes, {setup['hidden'] // setup['rounds']:,} at "
            f"a time. DepthLap had {'the' if setup['features'] else 'no'} node features.\n"
            "Scores in percent, with 95 % intervals. The lead is DepthLap's over the best rival."
        )
        if "rmse" in self.scores:
            head += (
                "\nThe edges' numbers were taken for ratings. The RMSE is in their unit, and lower is better."
            )
        return "\n\n".join([head, *map(self._block, self._shown), _LEAK, self.verdict])

    @property
    def _shown(self) -> dict[str, dict[str, Row]]:
        """The scores to print and to draw. The link AUC is left out where it is the stand-in's."""
        shown = dict(self.scores)
        own = shown.get("link_auc")
        stand_in = shown.get("stand_in_auc")
        if own and stand_in and own[ALL][OURS] == stand_in[ALL][OURS]:
            del shown["link_auc"]
        return shown

    def _block(self, measure: str) -> str:
        overall, digits = self.scores[measure][ALL], 3 if measure == "rmse" else 1
        methods = {method: title for method, title in METHODS.items() if method in overall}
        lines = [_line(MEASURES[measure], "nodes", [*methods.values(), LEAD])]
        for group, row in self.scores[measure].items():
            cells = [*(_cell(row[method], digits) for method in methods), _cell(row[LEAD], digits, "+")]
            lines.append(
                _line("  all" if group == ALL else f"  degree {group}", f"{row[LEAD].nodes:,}", cells)
            )
        beside = [f"{title} {overall[k].mean:.{digits}f}" for k, title in REFERENCES.items() if k in overall]
        true, chance = overall.get(TRUE_ROWS), overall.get(CHANCE)
        if true and chance and measure != "rmse" and true.low <= chance.high:
            beside.append("so even the true rows fail this test")
        return "\n".join([*lines, f"  ({', '.join(beside)})"])

    def to_json(self) -> str:
        scores = {
            measure: {
                group: {
                    name: {k: round(v, 3) for k, v in found._asdict().items()} for name, found in row.items()
                }
                for group, row in by_group.items()
            }
            for measure, by_group in self.scores.items()
        }
        content = {"outcome": self.outcome, "verdict": self.verdict, "setup": self.setup, "scores": scores}
        return json.dumps({"format_version": FORMAT_VERSION} | content, indent=2, allow_nan=False)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the scores by degree. The extension sets the format, such as .png, .svg or .pdf."""
        columns = min(max(len(self._shown), 2), _PANELS_IN_A_ROW)
        rows = max(math.ceil(len(self._shown) / _PANELS_IN_A_ROW), 1)
        size = 3.2 * columns, 1 + 2.9 * rows
        figure = require("matplotlib.figure", "report").Figure(size, layout="constrained")
        if (kind := Path(path).suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
            raise InputError(f"path must end in .png, .svg, .pdf or the like, but is {os.fspath(path)!r}.")
        legend: dict[str, Any] = {}
        for place, (measure, by_group) in enumerate(self._shown.items(), start=1):
            axes = figure.add_subplot(rows, columns, place, title=MEASURES[measure], xlabel="degree")
            _panel(axes, by_group)
            legend |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        figure.supylabel("scores, with 95 % intervals", fontsize="medium")
        figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=6, frameon=False)
        figure.suptitle(textwrap.fill(self.verdict, 40 * columns), fontsize="medium")
        try:
            with atomic_path(path) as scratch:
                figure.savefig(scratch, format=kind, dpi=120)
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _line(title: str, nodes: str, cells: list[str]) -> str:
    return f"{title:22}{nodes:>7}" + "".join(f"{cell:>16}" for cell in cells)


def _cell(found: Estimate, digits: int, sign: str = "") -> str:
    return f"{found.mean:{sign}z.{digits}f} +- {found.high - found.mean:.{digits}f}"


def _panel(axes: Any, by_group: dict[str, Row]) -> None:
    places = np.arange(len(by_group))
    looks = {method: look for method, look in zip(METHODS, _LOOKS, strict=True) if method in by_group[ALL]}
    for at, (method, (mark, colour)) in zip(np.linspace(-0.22, 0.22, len(looks)), looks.items(), strict=True):
        mean, _, high, _ = np.array([row[method] for row in by_group.values()]).T
        axes.errorbar(places + at, mean, high - mean, fmt=mark, color=colour, ms=4, label=METHODS[method])
    for reference, style in ((TRUE_ROWS, "--"), (CHANCE, ":")):
        if found := by_group[ALL].get(reference):
            axes.axhline(found.mean, color="k", ls=style, linewidth=0.8, label=REFERENCES[reference])
    axes.axvline(0.5, color="0.85", linewidth=0.8)
    axes.set_xticks(places, list(by_group))
    axes.spines[["top", "right"]].set_visible(False)
